//! What the reference model knows of credentials, which is less than the redactor does.

use samploop::Policy;

use crate::actors::tools::secrets::{COMMON, LOOK_ALIKES};

/// Whether `text` surely holds one: a secret that tools plant, or a match of a stated pattern.
pub(super) fn holds_credential(text: &str, policy: &Policy) -> bool {
    let padded = format!(" {text} ");
    COMMON.iter().any(|planted| padded.contains(&format!(" {} ", planted.concat())))
        || policy.redactor.patterns().iter().any(|pattern| pattern.is_match(text))
}

/// Whether `text` surely has none of a common shape: it is a known look-alike, or short words.
pub(crate) fn is_harmless(text: &str) -> bool {
    let is_plain = |word: &str| {
        word.len() < 16 && word.chars().all(char::is_alphanumeric) && word != "password"
    };
    LOOK_ALIKES.contains(&text) || text.split_whitespace().all(is_plain)
}
