//! An HTTP response, and each provider's errors.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Request;
use crate::formats::{Format, bedrock, gemini};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// The body. A stream can stall or end after any frame.
    pub frames: Vec<Vec<u8>>,
    /// For each call that a stream sends to its end, how many frames that takes.
    pub call_ends: Vec<usize>,
}

/// An error that is not the agent's fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Failure {
    RateLimit,
    Overloaded,
    Server,
    ContextOverflow,
}

impl Response {
    pub(super) fn new(status: u16, media_type: &str) -> Self {
        let headers = vec![("content-type", media_type.into()), ("x-amzn-requestid", "0".into())];
        Self { status, headers, frames: Vec::new(), call_ends: Vec::new() }
    }

    pub(super) fn json(status: u16, body: String) -> Self {
        Self { frames: vec![body.into()], ..Self::new(status, "application/json") }
    }
}

impl Format {
    /// An error in this format. It asks for the shortest wait that the official SDKs honour.
    pub fn error(self, status: u16, message: &str) -> Response {
        let body = match self.api() {
            Some(api) => api.error_body(status, message),
            None if self == Self::Gemini => gemini::write::error(status, message),
            None => json!({ "message": message }).to_string(),
        };
        let mut response = Response::json(status, body);
        if self == Self::Bedrock {
            response.headers.push(("x-amzn-errortype", bedrock::write::error_type(status).into()));
            response.headers.push(("x-amz-retry-after", "1".into()));
        } else {
            response.headers.push(("retry-after-ms", "1".into()));
        }
        response
    }
}

impl Request {
    /// `failure` in the provider's own words, since frameworks match on them.
    pub fn fail(&self, failure: Failure) -> Response {
        let format = self.format;
        let (status, message) = match (failure, format) {
            (Failure::RateLimit, _) => (429, "Too many requests: the rate limit was reached."),
            (Failure::Overloaded, Format::Anthropic) => (529, "Overloaded"),
            (Failure::Overloaded, _) => (503, "The model is overloaded. Please try again later."),
            (Failure::Server, _) => (500, "Internal server error"),
            (Failure::ContextOverflow, Format::Anthropic) => {
                (400, "prompt is too long: 210000 tokens > 200000 maximum")
            }
            (Failure::ContextOverflow, Format::Gemini) => (
                400,
                "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576).",
            ),
            (Failure::ContextOverflow, Format::Bedrock) => {
                (400, "Input is too long for requested model.")
            }
            (Failure::ContextOverflow, Format::Chat) => {
                let message = "This model's maximum context length is 128000 tokens. However, your \
                    messages resulted in 131072 tokens. Please reduce the length of the messages.";
                return context_length_exceeded("messages", message);
            }
            (Failure::ContextOverflow, Format::Responses) => {
                let message = "Your input exceeds the context window of this model. Please adjust \
                    your input and try again.";
                return context_length_exceeded("input", message);
            }
        };
        format.error(status, message)
    }
}

fn context_length_exceeded(param: &str, message: &str) -> Response {
    let (kind, code) = ("invalid_request_error", "context_length_exceeded");
    let error = json!({ "type": kind, "code": code, "param": param, "message": message });
    Response::json(400, json!({ "error": error }).to_string())
}
