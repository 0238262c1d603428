//! Holds a provider adapter to lossless translation.
//!
//! The suite plays the provider. A balanced transcript must come back intact, unless the format
//! cannot hold it, and a malformed one must not come out admitted.
//!
//! ```
//! use samploop::provider::Api;
//! use samploop_sim::conformance::{self, Adapter};
//!
//! /// Wraps the built-in adapter, and forgets the tool choice.
//! struct Mine;
//!
//! impl Adapter for Mine {
//!     fn api(&self) -> Api {
//!         Api::OpenAi
//!     }
//!     fn request(&self, params: &str) -> Result<String, String> {
//!         Api::OpenAi.request(&params.replace("toolChoice", "ignored"))
//!     }
//!     fn result(&self, params: &str, response: &str) -> Result<String, String> {
//!         Api::OpenAi.result(params, response)
//!     }
//! }
//!
//! assert!(conformance::run(&Api::OpenAi, 200).is_ok());
//! assert!(conformance::run(&Mine, 200).is_err());
//! ```

mod generate;
mod obstacles;
mod outline;
mod reply;
mod request;
mod schema;
mod search;

use std::fmt;

pub use generate::generate;
pub use obstacles::obstacles;
use samploop::{
    admit::Level,
    protocol::Document,
    provider::{Api, Incoming, Outgoing, Response},
};
pub use search::run;

pub use crate::engine::Violation;

/// Named so that OpenAI's own limits hold.
const MODEL: &str = "gpt-5";

/// A translation between sampling and one provider's format. All arguments are JSON text, and an
/// error is the adapter's reason for refusing. [`Api`] itself is the built-in adapter.
pub trait Adapter {
    /// The format.
    fn api(&self) -> Api;

    /// The request body for sampling `params`, not streamed.
    fn request(&self, params: &str) -> Result<String, String>;

    /// The sampling result for the `response` body that answered those `params`.
    fn result(&self, params: &str, response: &str) -> Result<String, String>;

    /// The sampling params that a request `body` stands for. Override this if the adapter has its
    /// own way to write what the format lacks, such as a failed result in Chat Completions.
    fn params(&self, body: &str) -> Result<String, String> {
        Ok(Incoming::read(self.api(), Document::parse(body).map_err(words)?.root()).params)
    }
}

impl Adapter for Api {
    fn api(&self) -> Api {
        *self
    }

    fn request(&self, params: &str) -> Result<String, String> {
        Ok(outgoing(*self, params)?.body)
    }

    fn result(&self, params: &str, response: &str) -> Result<String, String> {
        Ok(outgoing(*self, params)?.outcome(&Response::new(200, response)).map_err(words)?.result)
    }
}

fn outgoing(api: Api, params: &str) -> Result<Outgoing, String> {
    Outgoing::new(api, MODEL, Document::parse(params).map_err(words)?.root()).map_err(words)
}

fn words(error: impl fmt::Display) -> String {
    error.to_string()
}

/// How a transcript passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// It came back as it went.
    Intact,
    /// The format cannot hold it.
    Unsupported,
    /// It was malformed, and did not come out admitted.
    Rejected,
    /// It is not JSON, or is a reply that no provider could send.
    Skipped,
}

/// What an adapter did wrong. [`Violation::is`] takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It refused a transcript that the format can hold.
    Refused,
    /// It wrote something that the provider or a sampling server would refuse.
    Invalid,
    /// A role, id, name, setting, stop reason, or the content or its order changed.
    Changed,
    /// It made a malformed transcript into an admitted one.
    Laundered,
    /// Reasoning or a signature did not go back to the provider.
    ReasoningLost,
}

impl AsRef<str> for Fault {
    /// The code of its [`Violation`].
    fn as_ref(&self) -> &str {
        match self {
            Self::Refused => "adapter-refused",
            Self::Invalid => "adapter-invalid",
            Self::Changed => "adapter-changed",
            Self::Laundered => "adapter-laundered",
            Self::ReasoningLost => "adapter-reasoning-lost",
        }
    }
}

impl Fault {
    fn violation(self, api: Api, detail: &str, transcript: &str) -> Violation {
        let message = format!("{api}: {detail}\n  transcript: {transcript}");
        Violation::new(self.as_ref(), Level::Must, message)
    }
}

type Judged<T> = Result<T, (Fault, String)>;

/// Checks `adapter` on one `transcript`: a sampling result if it has a `role`, and otherwise the
/// params of a sampling request.
pub fn check(adapter: &impl Adapter, transcript: &str) -> Result<Pass, Violation> {
    let Ok(document) = Document::parse(transcript) else { return Ok(Pass::Skipped) };
    let root = document.root();
    let trip = if root.get("role").exists() { reply::trip } else { request::trip };
    trip(adapter, root)
        .map_err(|(fault, detail)| fault.violation(adapter.api(), &detail, transcript))
}

/// Checks every built-in adapter on any `text`, and also has each read it as a provider's request
/// and response. This is the body of a fuzz target.
pub fn check_built_in(text: &str) -> Result<(), Violation> {
    for api in Api::ALL {
        check(&api, text)?;
        let read = [api.params(text), api.result(&reply::question(&[]), text)];
        if let Some(bad) = read.into_iter().flatten().find(|json| Document::parse(json).is_err()) {
            let detail = format!("it was read as {bad}, which is not JSON");
            return Err(Fault::Invalid.violation(api, &detail, text));
        }
    }
    Ok(())
}

fn parse(text: &str) -> Judged<Document<'_>> {
    Document::parse(text).map_err(|error| (Fault::Invalid, format!("{error} in {text}")))
}
