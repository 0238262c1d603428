//! The rules of a sampling exchange: a message in, findings out.
//!
//! ```
//! use samploop::{admit::{self, Context, Rule}, protocol::Document};
//!
//! let params = Document::parse(r#"{"maxTokens": 100, "messages": [
//!     {"role": "assistant", "content": {"type": "tool_use", "id": "a", "name": "sum", "input": {}}}
//! ]}"#)?;
//! let findings = admit::request(params.root(), &Context::default());
//! assert_eq!(findings[0].rule, Rule::MissingToolResult);
//! assert_eq!(params.root().pointer_to(findings[0].offset), "/messages/0/content");
//! # Ok::<(), serde_json::Error>(())
//! ```

mod fields;
mod finding;
mod history;
mod reply;
mod request;
mod results;
mod rule;
mod shape;
mod tools;

pub use finding::{Finding, Level, Party};
#[doc(hidden)]
pub use history::History;
pub use reply::reply;
#[doc(hidden)]
pub use request::continuation;
pub use request::request;
pub use rule::{Explanation, Rule};

use crate::{
    policy::Policy,
    protocol::{Capabilities, Peer, Revision},
};

/// What is known beside the message. A rule that needs something unknown is skipped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    /// The negotiated revision.
    pub revision: Option<Revision>,
    /// What the client declared.
    pub capabilities: Option<Capabilities>,
    /// The ceilings on one request, and the credentials to look for in tool results.
    pub policy: Option<&'a Policy>,
}

impl From<Peer> for Context<'_> {
    fn from(peer: Peer) -> Self {
        Self { revision: Some(peer.revision), capabilities: Some(peer.capabilities), policy: None }
    }
}
