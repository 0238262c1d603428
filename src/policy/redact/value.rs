//! Tells a secret from a placeholder, an expression or a word.

use super::{
    name::{Meaning, is_among, words},
    random::{is_generated, is_noise, is_random},
    text::is_word_byte,
};

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setting {
    /// Between quotation marks.
    Quoted,
    /// Where only data can stand: a variable of the environment, a flag, a URL.
    Data,
    /// Alone to the end of its line, as in YAML, and as in code.
    Line,
    /// Among other things, where it is most likely code or prose.
    Inline,
}

/// One of these in a value says that the reader is to put their own there.
const PLACEHOLDERS: &str = "change changeit changeme dummy enter example fake here hidden insert \
    masked mock placeholder redacted removed replace sample todo your";
/// These name a secret or its type, so a value that has one is the name of something.
const NAMES: &str = "access api array auth bool buffer bytes cred credential credentials creds env int key keys \
    pass passphrase passwd password passwords passwort pw pwd refresh secret secrets str string token type uint utf";
/// These say something about a secret.
const STATES: &str = "a an and any are auto bar baz bcrypt be blank boolean default disabled empty \
    enabled encrypted error expired failed false foo for from host if in incorrect invalid is missing \
    must name never nil no none not null number object of off ok on optional or port prompt repo required \
    reset scrypt set text the to true undefined unknown unset user username valid value with yes";

/// Whether `value`, under a name of this `meaning`, is a secret.
pub(super) fn is_secret(value: &str, meaning: Meaning, setting: Setting) -> bool {
    let shortest = if meaning >= Meaning::Secret { 4 } else { 16 };
    if value.len() < shortest || is_masked(value) || is_version(value) {
        return false;
    }
    if meaning >= Meaning::Secret && setting != Setting::Inline && is_generated_secret(value) {
        return setting != Setting::Quoted || !is_outside(value);
    }
    if is_reference(value) || is_outside(value) {
        return false;
    }
    let may_be_code = matches!(setting, Setting::Line | Setting::Inline);
    if may_be_code && is_expression(value) || is_small_number(value) {
        return false;
    }
    if value.len() >= 12 && is_encoded(value) && is_random(value) {
        let is_noun = |word| is_among(word, "key keys secret secrets token tokens");
        let may_be_name = may_be_code || meaning < Meaning::Secret && !is_noise(value);
        let is_name = may_be_name && words(value).any(is_noun);
        return !is_name && (meaning >= Meaning::Secret || !is_public(value));
    }
    if meaning < Meaning::Secret || words(value).any(|word| is_among(word, PLACEHOLDERS)) {
        return false;
    }
    if value.contains(' ') {
        return meaning == Meaning::Password && is_passphrase(value);
    }
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return value.len() >= if meaning == Meaning::Password { 6 } else { 16 };
    }
    if is_mixed(value) {
        let is_chosen = meaning == Meaning::Password || setting == Setting::Data;
        let is_name = (may_be_code || !is_chosen) && is_variable(value, setting);
        return !is_name && value.len() >= if is_chosen { 6 } else { 8 };
    }
    let takes_words = match setting {
        Setting::Data => true,
        Setting::Quoted => meaning == Meaning::Password,
        Setting::Line => meaning == Meaning::Password && value.len() >= 6 && !value.contains('_'),
        Setting::Inline => false,
    };
    takes_words && is_chosen_word(value)
}

/// Whether it is a secret whatever signs it has.
pub(super) fn is_generated_secret(value: &str) -> bool {
    let is_template = value.starts_with("${") || value.starts_with("{{");
    is_generated(value) && !is_template && !is_masked(value)
}

/// Whether somebody has hidden it already.
pub(super) fn is_masked(value: &str) -> bool {
    ["xxxxx", "XXXXX", "***", "...", "…", "•", super::MARK].iter().any(|mask| value.contains(mask))
}

/// Whether it says where the secret is: a template, a variable, a path or a URL.
fn is_reference(value: &str) -> bool {
    let is_wrapped = [('<', '>'), ('{', '}'), ('[', ']'), ('(', ')'), ('%', '%'), ('@', '@')]
        .iter()
        .any(|&(open, close)| value.starts_with(open) && value.ends_with(close));
    let is_located = value.starts_with(['$', '%', '/', '.', '~', '<', '{', '[', '(', ':', '\\']);
    let inside =
        ["${", "$(", "{{", "#{", "%(", "{}", "=$", "://"].iter().any(|it| value.contains(it));
    let is_resource =
        ["arn:", "projects/", "vault:", "env:"].iter().any(|it| value.starts_with(it));
    is_wrapped || inside || is_resource || is_located && !is_random(value)
}

/// Whether what seemed to open a string closed one, and this is the code after it.
fn is_outside(value: &str) -> bool {
    matches!(
        value.as_bytes(),
        [b',' | b')' | b';' | b' ', ..] | [b'}' | b']', b',' | b'}' | b']', ..]
    )
}

/// Whether it starts as a call, a path or an operator does.
fn is_expression(value: &str) -> bool {
    let rest = value.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_');
    let goes_on = ["(", "[", "<", "{", ".", "::", "->", "?.", "!(", "!.", "|"];
    let is_operator = rest.len() == value.len();
    (is_operator || goes_on.iter().any(|sign| rest.starts_with(sign))) && !is_noise(value)
}

/// Whether it has letters, and digits or signs that no name has.
fn is_mixed(value: &str) -> bool {
    let is_sign = |byte: u8| byte.is_ascii_digit() || b"!#$%&*+?@^".contains(&byte);
    value.bytes().any(|byte| byte.is_ascii_alphabetic()) && value.bytes().any(is_sign)
}

/// Whether a mixed value is a name in a program, such as `key2` or `Uint8Array`.
fn is_variable(value: &str, setting: Setting) -> bool {
    let is_identifier = value.trim_end_matches(['?', '!', '*', '&']).bytes().all(is_word_byte);
    if !is_identifier && setting != Setting::Inline {
        return false;
    }
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let last_digits = value.bytes().rev().take_while(u8::is_ascii_digit).count();
    let is_named = words(value).any(|word| is_among(word, NAMES));
    let is_snake = setting != Setting::Quoted && value.contains('_');
    digits == 0 || last_digits < 3 && (is_named || is_snake)
}

fn is_chosen_word(value: &str) -> bool {
    let is_plain = value.bytes().all(is_word_byte) && words(value).next().is_some();
    let is_constant = !value.bytes().any(|byte| byte.is_ascii_lowercase());
    let is_camel_case = value.bytes().skip(1).any(|byte| byte.is_ascii_uppercase())
        && value.starts_with(|first: char| first.is_ascii_lowercase());
    is_plain && !is_constant && !is_camel_case && !words(value).any(is_ordinary)
}

fn is_passphrase(value: &str) -> bool {
    let is_word = |word: &str| word.len() >= 3 && word.bytes().all(|it| it.is_ascii_lowercase());
    value.split(' ').count() >= 4 && value.split(' ').all(|it| is_word(it) && !is_ordinary(it))
}

fn is_ordinary(word: &str) -> bool {
    is_among(word, NAMES) || is_among(word, STATES)
}

/// Whether it has only what encodings use. Some writers of JSON escape a slash.
fn is_encoded(value: &str) -> bool {
    let is_plain = |byte| is_word_byte(byte) || b"+/=.~%:|".contains(&byte);
    value.split("\\/").all(|part| part.trim_end_matches('\\').bytes().all(is_plain))
}

fn is_version(value: &str) -> bool {
    let mut parts = value.trim_start_matches(['^', '~', 'v']).split(['.', '-']);
    value.contains('.') && (0..3).all(|_| parts.next().is_some_and(|it| it.parse::<u16>().is_ok()))
}

fn is_small_number(value: &str) -> bool {
    value.starts_with("0x") && value.len() <= 18
}

/// Whether it is the address of a token on a blockchain, or the fingerprint of an OpenPGP key.
fn is_public(value: &str) -> bool {
    let is_capital_hex = value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'));
    value.len() == 42 && value.starts_with("0x") || is_capital_hex && matches!(value.len(), 16 | 40)
}
