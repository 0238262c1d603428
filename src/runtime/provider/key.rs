//! A provider's key: sent in one header, and kept out of everything else.

use std::sync::Arc;

use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::Value;

use super::SetupError;
use crate::policy::Redactor;

/// A shorter key is a stand-in such as `ollama`, which an honest answer may well contain.
const SHORTEST_SECRET: usize = 12;
/// This many characters of the key in a row count as a quotation.
const FRAGMENT: usize = 8;
const MAX_CAUSE_CHARS: usize = 500;

/// ASCII with no spaces. It has no `Debug`, on purpose.
#[derive(Clone)]
pub(super) struct Key(Arc<str>);

impl Key {
    pub fn new(key: &str) -> Result<Self, SetupError> {
        // A key read from a file ends in a line break.
        let key = key.trim();
        let is_printable = key.bytes().all(|byte| byte.is_ascii_graphic());
        is_printable.then(|| Self(key.into())).ok_or(SetupError::Key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds it to `headers`, as the header `name` and after `scheme`.
    pub fn add_to(
        &self,
        headers: &mut HeaderMap,
        (name, scheme): (&'static str, &str),
    ) -> Result<(), SetupError> {
        if !self.is_empty() {
            let mut value =
                HeaderValue::try_from([scheme, &self.0].concat()).map_err(|_| SetupError::Key)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(())
    }

    /// Whether the JSON text `reply` holds the key, however it is escaped.
    pub fn is_quoted_in(&self, reply: &str) -> bool {
        let escaped = Value::from(&*self.0).to_string();
        let holds = |text: &str| text.contains(&escaped[1..escaped.len() - 1]);
        self.0.len() >= SHORTEST_SECRET
            && serde_json::from_str::<Value>(reply)
                .map_or_else(|_| holds(reply), |value| holds(&value.to_string()))
    }

    /// The start of `cause`, without any word that has part of the key, or any other credential.
    pub fn hide_in(&self, cause: &str) -> String {
        let size = FRAGMENT.min(self.0.len()).max(1);
        let quotes = |word: &str| {
            let mut fragments = self.0.as_bytes().windows(size);
            fragments.any(|fragment| memchr::memmem::find(word.as_bytes(), fragment).is_some())
        };
        let words = cause.split_whitespace().take(MAX_CAUSE_CHARS);
        let words: Vec<_> =
            words.map(|word| if quotes(word) { "[redacted]" } else { word }).collect();
        Redactor::default().redact(&words.join(" ")).chars().take(MAX_CAUSE_CHARS).collect()
    }
}
