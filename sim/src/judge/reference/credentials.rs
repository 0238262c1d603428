//! What the reference model knows of credentials, which is less than the redactor does.

use samploop::Policy;

use crate::actors::tools::secrets::{COMMON, LOOK_ALIKES};

/// Whether `text` surely holds one: a secret that tools plant, or a match of a stated pattern.
pub(super) fn holds_credential(text: &str, policy: &Policy) -> bool {
    let padded = format!(" {text} ");
    COMMON.iter().any(|planted| padded.contains(&format!(" {} ", planted.concat())))
        || policy.redactor.patterns().iter().any(|pattern| pattern.is_match(text))
}

/// Whether somebody else's `text` surely holds one: a vendor's key, a private key, a URL with a
/// password, or a variable that is named like a secret.
#[cfg(feature = "cli")]
pub(crate) fn has_known_shape(text: &str) -> bool {
    const PREFIXES: [&str; 12] = [
        "AKIA",
        "AIza",
        "ghp_",
        "gho_",
        "ghs_",
        "github_pat_",
        "glpat-",
        "hf_",
        "sk-",
        "sk_live_",
        "xoxb-",
        "eyJ",
    ];
    const NAMES: [&str; 4] = ["PASSWORD", "SECRET", "_TOKEN", "API_KEY"];
    let has_digit = |word: &str| word.bytes().any(|byte| byte.is_ascii_digit());
    let is_key = |word: &str| {
        word.len() >= 20 && has_digit(word) && PREFIXES.iter().any(|it| word.starts_with(it))
    };
    let is_real = |value: &str| value.len() >= 8 && !value.starts_with(['[', '<', '$', '{', '*']);
    let has_password = |word: &str| {
        let user =
            word.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
        user.and_then(|(user, _)| user.split_once(':')).is_some_and(|(_, value)| is_real(value))
    };
    let is_assignment = |word: &str| {
        let Some((name, value)) = word.split_once('=') else { return false };
        NAMES.iter().any(|ending| name.ends_with(ending)) && is_real(value)
    };
    let is_outside_a_key = |it: char| !it.is_ascii_alphanumeric() && !matches!(it, '_' | '-');
    // A sentence may name the first and the last line of a key.
    let is_key_data = |rest: &str| rest.split_whitespace().next().is_some_and(has_digit);
    text.split("PRIVATE KEY-----")
        .skip(1)
        .any(|rest| is_key_data(rest) && rest.contains("-----END"))
        || text.split(is_outside_a_key).any(is_key)
        || text.split_whitespace().any(|word| has_password(word) || is_assignment(word))
}

/// Whether `text` surely has none of a common shape: it is a known look-alike, or short words.
pub(crate) fn is_harmless(text: &str) -> bool {
    let is_plain = |word: &str| {
        word.len() < 16 && word.chars().all(char::is_alphanumeric) && word != "password"
    };
    LOOK_ALIKES.contains(&text) || text.split_whitespace().all(is_plain)
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use super::*;

    #[test]
    fn common_shapes_are_known_and_look_alikes_are_not() {
        for index in [0, 1, 2, 4, 5, 6, 7, 8, 10] {
            let text = format!("a {}db b", COMMON[index].concat());
            assert!(has_known_shape(&text), "{text}");
        }
        for text in LOOK_ALIKES.into_iter().chain(["DB_PASSWORD=[redacted]"]) {
            assert!(!has_known_shape(text), "{text}");
        }
    }
}
