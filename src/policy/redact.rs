//! Finds and removes credentials.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use regex::Regex;
use serde_json::Value;

const MARK: &str = "[redacted]";

/// Each starts with a literal, so that text without one is passed over at memory speed.
const CREDENTIALS: &[&str] = &[
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\z)",
    // AWS
    r"(?:AKIA|ASIA)[0-9A-Z]{16}(?-u:\b)",
    // GitHub, GitLab, Slack, Google, Stripe, npm
    r"gh[pousr]_[0-9A-Za-z]{36,}",
    r"github_pat_[0-9A-Za-z_]{22,}",
    r"glpat-[0-9A-Za-z_-]{20,}",
    r"xox[abeprs]-[0-9A-Za-z-]{10,}",
    r"AIza[0-9A-Za-z_-]{35}",
    r"[rs]k_(?:live|test)_[0-9A-Za-z]{16,}",
    r"npm_[0-9A-Za-z]{36,}",
    // OpenAI and Anthropic
    r"sk-(?:proj|ant|svcacct|admin|or)-[0-9A-Za-z_-]{20,}",
    r"(?-u:\b)sk-[0-9A-Za-z]{20,}",
    // JSON Web Tokens, and the Authorization header
    r"eyJ[0-9A-Za-z_-]{8,}\.eyJ[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]*",
    r"[Bb]earer [0-9A-Za-z_.~+/-]{20,}=*",
    r"[Aa]uthorization: Basic [0-9A-Za-z+/]{8,}=*",
    // A password in a URL
    r#"://[^\s/:@"]*:[^\s/@"]+@"#,
];

/// Common credential shapes, plus patterns of your own.
#[derive(Clone, Debug)]
pub struct Redactor {
    /// Apart, because in one expression an earlier match would hide one that overlaps it.
    patterns: Arc<[Regex]>,
}

impl Default for Redactor {
    fn default() -> Self {
        static BUILT_IN: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(&CREDENTIALS.join("|")).ok());
        Self { patterns: BUILT_IN.iter().cloned().collect() }
    }
}

impl Redactor {
    /// The common shapes and `patterns`, in the syntax of the `regex` crate.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, regex::Error> {
        let mut all = Self::default().patterns.to_vec();
        for pattern in patterns {
            all.push(Regex::new(pattern.as_ref())?);
        }
        Ok(Self { patterns: all.into() })
    }

    /// Whether `text` holds a credential.
    pub fn finds(&self, text: &str) -> bool {
        self.matches(text).next().is_some()
    }

    /// `text` with `[redacted]` in place of each credential.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut spans: Vec<_> = self.matches(text).collect();
        if spans.is_empty() {
            return Cow::Borrowed(text);
        }
        spans.sort_unstable();
        let (mut clean, mut from) = (String::with_capacity(text.len()), 0);
        for (start, end) in spans {
            if let Some(kept) = text.get(from..start) {
                clean.extend([kept, MARK]);
            }
            from = from.max(end);
        }
        Cow::Owned(clean + &text[from..])
    }

    /// Redacts each string before it is escaped, which could hide a credential from a pattern.
    pub(crate) fn redact_strings(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_strings(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.redact_strings(item)),
            _ => {}
        }
    }

    fn matches(&self, text: &str) -> impl Iterator<Item = (usize, usize)> {
        let found = self.patterns.iter().flat_map(|pattern| pattern.find_iter(text));
        found.filter(|found| !found.is_empty()).map(|found| (found.start(), found.end()))
    }
}
