//! Translation between sampling and the Anthropic Messages and OpenAI Chat Completions formats.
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
//! let request = Outgoing::new(Api::OpenAi, "small", params.root())?;
//!
//! // The provider's side.
//! let incoming = Incoming::read(Api::OpenAi, Document::parse(&request.body)?.root());
//! assert!(incoming.findings.is_empty());
//! let result = r#"{"role":"assistant","model":"small","content":{"type":"text","text":"Hi"},"stopReason":"endTurn"}"#;
//! let body = incoming.respond(Document::parse(result)?.root(), Usage::default())?;
//!
//! assert_eq!(request.outcome(&Response::new(200, &body))?.result, result);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod anthropic;
mod api;
mod chat;
mod error;
mod from_sampling;
mod incoming;
mod judge;
mod names;
mod openai;
mod outgoing;
mod response;
mod stop;
mod to_sampling;

pub use api::Api;
pub use error::{Error, Unsupported};
pub use incoming::Incoming;
pub use outgoing::{Outgoing, Reply};
pub use response::Response;
