//! Translation between sampling and the formats of Anthropic and OpenAI.
//!
//! To call a provider, make an [`Outgoing`] request and give it the [`Response`]. To play one, or
//! to judge a saved request body, read an [`Incoming`] request. Nothing here does any I/O.
//!
//! ```
//! use samploop::{machine::Usage, protocol::Document, provider::*};
//!
//! let params = Document::parse(r#"{"maxTokens": 50, "messages": [
//!     {"role": "user", "content": {"type": "text", "text": "Hello"}}
//! ]}"#)?;
//! let request = Outgoing::new(Api::Responses, "small", params.root())?;
//!
//! // The provider's side.
//! let incoming = Incoming::read(Api::Responses, Document::parse(&request.body)?.root());
//! assert!(incoming.findings.is_empty());
//! let result = r#"{"role":"assistant","model":"small","content":{"type":"text","text":"Hi"},"stopReason":"endTurn"}"#;
//! let body = incoming.respond(Document::parse(result)?.root(), Usage::default())?;
//!
//! assert_eq!(request.outcome(&Response::new(200, &body))?.result, result);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[allow(missing_docs)]
mod answer;
mod anthropic;
mod api;
mod carried;
#[allow(missing_docs)]
mod conversation;
mod error;
mod from_sampling;
mod incoming;
#[allow(missing_docs)]
mod judge;
mod marks;
mod names;
mod openai;
mod outgoing;
mod response;
mod responses;
mod schema;
#[allow(missing_docs)]
mod source;
mod stop;
mod to_sampling;
mod verdict;

pub use api::Api;
pub use error::{Error, Unsupported};
pub use incoming::Incoming;
pub use outgoing::{Outgoing, Reply};
pub use response::Response;

/// What the harness builds further formats from. It is no part of the stable API.
#[doc(hidden)]
pub mod format {
    pub use super::{
        answer::{Event, halves},
        conversation::{
            Answer, Content, Conversation, Part, Reasoning, Text, Tool, Turn, Use, given, joined,
            text,
        },
        judge::Judge,
        responses::is_reference,
        source::Source,
        verdict::Judged,
    };
}
