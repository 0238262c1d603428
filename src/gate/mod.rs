//! The client's side: admission, the client's own policy, and approval.
//!
//! ```
//! use samploop::{gate::{Decision, Gate, Limits}, protocol::{Document, Revision}};
//!
//! let mut gate = Gate::new("orders-server", Limits { max_tokens: 500, ..Limits::default() });
//! let params = Document::parse(r#"{"messages": [], "maxTokens": 9000}"#)?;
//! let proposal = gate.admit(params.root(), Revision::V2025_11_25, 0)?;
//! assert_eq!(proposal.max_tokens(), 500);
//!
//! let approved = proposal.decide(Decision::Approve)?;
//! // Sample `approved.params()`, then:
//! let reply = Document::parse(r#"{"role": "assistant", "model": "m", "content": []}"#)?;
//! approved.review(reply.root())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod limits;
mod model;
mod proposal;

use std::collections::VecDeque;

pub use limits::Limits;
pub use model::Model;
pub use proposal::{Approved, Decision, Proposal};

use crate::{
    machine::Millis,
    protocol::{Json, Revision, RpcError},
};

/// Guards a client's model from one server.
#[derive(Debug)]
pub struct Gate {
    rules: std::sync::Arc<proposal::Rules>,
    /// When each request of the last minute was admitted.
    admitted: VecDeque<Millis>,
}

impl Gate {
    /// A gate for requests from `server`, the name to show whoever approves them.
    pub fn new(server: &str, limits: Limits) -> Self {
        Self {
            rules: proposal::Rules { server: server.into(), limits }.into(),
            admitted: VecDeque::new(),
        }
    }

    /// Turns the `params` of a sampling request into what the model would really be sent.
    ///
    /// The error is the one to send back: -32602 for a request that breaks the specification,
    /// -32601 if the client does not sample, and -1 for one that the limits forbid.
    pub fn admit<'a>(
        &mut self,
        params: Json<'a>,
        revision: Revision,
        now: Millis,
    ) -> Result<Proposal<'a>, RpcError> {
        let proposal = Proposal::new(self.rules.clone(), params, revision)?;
        while self.admitted.front().is_some_and(|&then| now.saturating_sub(then) >= 60_000) {
            self.admitted.pop_front();
        }
        let max = self.rules.limits.max_requests_per_minute;
        if self.admitted.len() as u64 >= max {
            return Err(RpcError::new(
                RpcError::DENIED,
                format!("This client allows {max} sampling requests a minute."),
            ));
        }
        self.admitted.push_back(now);
        Ok(proposal)
    }
}
