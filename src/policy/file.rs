//! The policy file.

use serde::Deserialize;

use super::{Policy, Redactor, budget::Stated};

/// Why a policy file was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// It is not TOML, or has an unknown key or a value of the wrong type.
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    /// A ceiling is too low for any run.
    #[error("budget.{0} must be at least {1}")]
    TooLow(&'static str, u64),
    /// A pattern is not a regular expression.
    #[error("sensitive.patterns: {0}")]
    Pattern(#[from] regex::Error),
    /// It was written for a later release.
    #[error("this release reads policy format 1, not {0}")]
    Format(u32),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// The format's version.
    version: Option<u32>,
    name: Option<String>,
    owner: Option<String>,
    audit_payloads: Option<bool>,
    extra_stop_reasons: Option<Vec<String>>,
    budget: Option<Stated>,
    sensitive: Option<Sensitive>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sensitive {
    #[serde(default)]
    patterns: Vec<String>,
}

impl Policy {
    /// Reads a policy file. What it leaves out keeps its default.
    pub fn from_toml(text: &str) -> Result<Self, PolicyError> {
        Self::default().with_toml(text)
    }

    /// This policy, with what a policy file states in place of its own values.
    pub fn with_toml(mut self, text: &str) -> Result<Self, PolicyError> {
        let file: File = toml::from_str(text)?;
        if let Some(version) = file.version.filter(|&version| version != 1) {
            return Err(PolicyError::Format(version));
        }
        let stated = file.budget.unwrap_or_default();
        stated.apply(&mut self.budget).map_err(|(key, least)| PolicyError::TooLow(key, least))?;
        if let Some(sensitive) = file.sensitive {
            self.redactor = Redactor::new(sensitive.patterns)?;
        }
        self.version = file.name.map_or(self.version, Into::into);
        self.owner = file.owner.map_or(self.owner, Into::into);
        self.audit_payloads = file.audit_payloads.unwrap_or(self.audit_payloads);
        self.extra_stop_reasons = file.extra_stop_reasons.unwrap_or(self.extra_stop_reasons);
        Ok(self)
    }
}
