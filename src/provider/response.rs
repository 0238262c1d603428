//! An HTTP response, and whether its error is worth a retry.

use std::fmt;

use super::conversation::{count, given, text};
use crate::{
    machine::Failure,
    protocol::{Document, Json},
};

const DEFAULT_DELAY_MS: u64 = 2000;

/// A provider's HTTP response.
#[derive(Clone, Copy)]
pub struct Response<'a> {
    /// The status code.
    pub status: u16,
    /// The `retry-after` header, in seconds. A date counts as no header, since there is no clock here.
    pub retry_after: Option<&'a str>,
    /// The `retry-after-ms` header, which is preferred.
    pub retry_after_ms: Option<&'a str>,
    /// The whole body.
    pub body: &'a str,
}

impl<'a> Response<'a> {
    /// A response with no headers.
    pub fn new(status: u16, body: &'a str) -> Self {
        Self { status, retry_after: None, retry_after_ms: None, body }
    }

    /// The provider's own words for an error. They may quote the key: redact before showing them.
    pub fn message(&self) -> Option<String> {
        let document = Document::parse(self.body).ok()?;
        let error = error_in(document.root());
        Some(error.as_str().or_else(|| error.get("message").as_str())?.into())
    }

    /// What the response means, given that it is an error with the parsed `body`.
    pub(super) fn failure(&self, body: Json<'_>) -> Failure {
        let [kind, code, details] = error_in(body).fields(["type", "code", "details"]);
        // An exhausted quota is a 429 too.
        let is_spent = |word| {
            let word = text(word);
            ["quota", "billing", "spend_limit", "usage_limit", "credit_balance"]
                .iter()
                .any(|sign| word.contains(sign))
        };
        // Gateways that have already sent 200 put the real status in the body.
        let status = match self.status {
            200..300 if kind.is("overloaded_error") || kind.is("rate_limit_error") => 429,
            200..300 => count(code).unwrap_or(500),
            status => status.into(),
        };
        match status {
            _ if [kind, code, details.get("error_code")].into_iter().any(is_spent) => {
                Failure::Permanent
            }
            429 | 503 | 529 => {
                Failure::Busy { retry_after_ms: self.delay().unwrap_or(DEFAULT_DELAY_MS) }
            }
            408 | 409 | 500.. => self
                .delay()
                .filter(|&delay| delay > 0)
                .map_or(Failure::Provider, |retry_after_ms| Failure::Busy { retry_after_ms }),
            _ => Failure::Permanent,
        }
    }

    fn delay(&self) -> Option<u64> {
        let read = |header: Option<&str>, scale: f64| {
            let value = header?.trim().parse::<f64>().ok().filter(|value| *value >= 0.0)?;
            Some((value * scale).ceil() as u64)
        };
        read(self.retry_after_ms, 1.0).or_else(|| read(self.retry_after, 1000.0))
    }
}

/// The body is left out, since it may quote the key.
impl fmt::Debug for Response<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Response").field("status", &self.status).finish_non_exhaustive()
    }
}

/// Some servers do not wrap their error, and Gemini's compatible endpoint wraps it in an array.
fn error_in(body: Json<'_>) -> Json<'_> {
    let body = body.items().next().unwrap_or(body);
    given(body.get("error")).unwrap_or(body)
}
