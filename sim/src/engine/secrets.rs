//! Keeps credentials out of reports and failure files.

use std::cmp::Reverse;

use samploop::policy::{Redactor, is_secret_name};
use serde_json::Value;

/// What stands in for a secret. It is also the redactor's mark.
pub(crate) const CONCEALED: &str = "[redacted]";

/// A shorter value cannot be told from ordinary text, so it is concealed only beside its name.
const DISTINCT: usize = 6;

/// A word of this many mixed letters and digits is taken for a key, whatever it is called.
const OPAQUE: usize = 16;

/// The default conceals nothing, for runs in which every secret is made up.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    redactor: Option<Redactor>,
    /// Each text and what replaces it, longest first.
    known: Vec<(String, String)>,
    /// Whole words of the command, however short.
    words: Vec<String>,
}

impl Secrets {
    /// Those in the `words` of a command line and in its environment, and any that has a
    /// credential's shape.
    pub fn of(words: &[String], variables: impl Iterator<Item = (String, String)>) -> Self {
        let mut secrets = Self { redactor: Some(Redactor::default()), ..Self::default() };
        for (_, value) in variables.filter(|(name, _)| is_secret_name(name)) {
            secrets.add_value(&value);
        }
        secrets.add_words(words);
        // A word may be a command for a shell.
        for inner in words.iter().filter_map(|word| shlex::split(word)) {
            secrets.add_words(&inner);
        }
        secrets.known.sort_by_key(|(text, _)| Reverse(text.len()));
        secrets
    }

    fn add_words(&mut self, words: &[String]) {
        let mut option = "";
        for word in words {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let is_login = ["-u", "--user"].contains(&option) && word.contains(':');
            if is_header_option(option) {
                self.add_header(word);
            } else if is_header_option(name) {
                self.add_header(value);
            } else if is_secret_name(option) && !word.starts_with('-') || is_login {
                self.add_value(word);
                self.words.push(word.clone());
            } else if is_name(name) && (is_secret_name(name) || is_opaque(value)) {
                self.add_pair(name, value);
            } else if is_name(word) && !word.contains('.') && is_opaque(word) {
                self.add_value(word);
            }
            if let Ok(json) = serde_json::from_str(if value.is_empty() { word } else { value }) {
                self.add_json(&json);
            }
            if let Some((_, address)) = word.split_once("://") {
                self.add_address(address);
            }
            option = if word.starts_with('-') && value.is_empty() { word } else { "" };
        }
    }

    /// Its field's name says enough here, whatever the value looks like.
    fn add_json(&mut self, json: &Value) {
        for (name, value) in json.as_object().into_iter().flatten() {
            match value.as_str() {
                Some(text) if is_secret_name(name) => self.add_value(text),
                _ => self.add_json(value),
            }
        }
    }

    fn add_header(&mut self, header: &str) {
        let value = header.split_once(':').map_or(header, |(_, value)| value).trim();
        self.add_value(value);
        self.known.extend((value.len() > 3).then(|| (value.into(), CONCEALED.into())));
        // The first of several words is the scheme, such as `Bearer`.
        value.split([' ', '=', ';']).skip(1).for_each(|part| self.add_value(part));
    }

    /// `address` is a URL without its scheme.
    fn add_address(&mut self, address: &str) {
        let authority = address.split(['/', '?']).next().unwrap_or_default();
        if let Some((user, _)) = authority.rsplit_once('@') {
            self.known.push((format!("://{user}@"), format!("://{CONCEALED}@")));
            self.add_value(user.rsplit(':').next().unwrap_or_default());
        }
        let query = address.split_once('?').map_or("", |(_, query)| query);
        for pair in query.split(['&', '#', ' ']) {
            match pair.split_once('=') {
                Some((name, value)) if is_secret_name(name) || is_opaque(value) => {
                    self.add_pair(name, value)
                }
                // It may be an ordinary word, which has to stay wherever else it stands.
                Some((name, _)) => self.known.push((pair.into(), format!("{name}={CONCEALED}"))),
                None => self.add_value(pair),
            }
        }
    }

    fn add_pair(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            self.known.push((format!("{name}={value}"), format!("{name}={CONCEALED}")));
            self.add_value(value);
        }
    }

    fn add_value(&mut self, value: &str) {
        if value.len() >= DISTINCT {
            let quoted = Value::from(value).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            self.known.extend([value, escaped].map(|text| (text.into(), CONCEALED.into())));
        }
    }

    pub fn conceal(&self, text: &str) -> String {
        let Some(redactor) = &self.redactor else { return text.into() };
        let replace = |text: String, (secret, mark): &(String, String)| text.replace(secret, mark);
        let text = self.known.iter().fold(text.into(), replace);
        redactor.redact(&text).into()
    }

    /// Conceals within each string, so that the JSON keeps its shape.
    pub fn conceal_json(&self, json: &mut Value) {
        match json {
            Value::String(text) if self.words.contains(text) => *text = CONCEALED.into(),
            Value::String(text) => *text = self.conceal(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.conceal_json(item)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    self.conceal_member(name, value);
                }
            }
            _ => {}
        }
    }

    /// Some values are known for secrets only by their names.
    fn conceal_member(&self, name: &str, value: &mut Value) {
        self.conceal_json(value);
        let is_named = |redactor: &Redactor| redactor.finds(&format!("{name:?}: {value}"));
        if value.is_string() && is_secret_name(name) && self.redactor.as_ref().is_some_and(is_named)
        {
            *value = CONCEALED.into();
        }
    }
}

fn is_header_option(word: &str) -> bool {
    word == "-H" || word.starts_with("--header") && !word.contains('=')
}

fn is_name(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_opaque(value: &str) -> bool {
    let is_mixed =
        |word: &str| word.contains(char::is_numeric) && word.contains(char::is_alphabetic);
    let mut words = value.split(|character: char| !character.is_ascii_alphanumeric());
    !value.starts_with('/') && words.any(|word| word.len() >= OPAQUE && is_mixed(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(command: &str) -> String {
        let words = shlex::split(command).unwrap();
        let mut json = Value::from(words.clone());
        Secrets::of(&words, std::iter::empty()).conceal_json(&mut json);
        serde_json::from_value::<Vec<String>>(json).unwrap().join(" ")
    }

    #[test]
    fn a_command_loses_its_secrets_and_nothing_else() {
        for (command, expected) in [
            ("env DB_PASSWORD=pw MODE=strict x", "env DB_PASSWORD=[redacted] MODE=strict x"),
            ("env A=0a1b2c3d4e5f6a7b x", "env A=[redacted] x"),
            ("x --api-key=abc --token abd -v 1", "x --api-key=[redacted] --token [redacted] -v 1"),
            ("sh -c 'cd a; x --token \"a b c d\"'", "sh -c cd a; x --token \"[redacted]\""),
            ("x -u bob:pw --headers 'X-A: value'", "x -u [redacted] --headers X-A: [redacted]"),
            ("x 0a1b2c3d4e5f6a7b 0a1b2c3d4e5f6a7c.py", "x [redacted] 0a1b2c3d4e5f6a7c.py"),
            (r#"x '{"a":{"token":"simple"}}'"#, r#"x {"a":{"token":"[redacted]"}}"#),
            (
                "--url http://h/mcp?k=v1&team=blue",
                "--url http://h/mcp?k=[redacted]&team=[redacted]",
            ),
            ("--url http://me:pw@h/mcp", "--url http://[redacted]@h/mcp"),
            ("x --max-tokens 100 --model=gpt-4o-mini", "x --max-tokens 100 --model=gpt-4o-mini"),
        ] {
            assert_eq!(saved(command), expected);
        }
    }

    #[test]
    fn a_known_value_is_concealed_wherever_it_is_quoted() {
        let words = ["--header".into(), "Authorization: Bearer open\"sesame".into()];
        let variables = [("SECRET_KEY_BASE", "plain words"), ("LANG", "English")];
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        let secrets = Secrets::of(&words, variables.into_iter());
        assert_eq!(
            secrets.conceal(r#"no open\"sesame, but plain words in English"#),
            "no [redacted], but [redacted] in English"
        );
    }
}
