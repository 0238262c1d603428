//! The client's own policy.

use super::Model;
use crate::protocol::Capabilities;

/// What a client lets one server ask for.
#[derive(Clone, Debug)]
pub struct Limits {
    /// What the client declares. Default: `sampling` and `sampling.tools`.
    pub capabilities: Capabilities,
    /// The only tools that the model may see and use. Default: `None`, which allows any.
    pub allowed_tools: Option<Vec<String>>,
    /// A larger `maxTokens` is lowered to this. Default: 8,192.
    pub max_tokens: u64,
    /// A history with this many rounds of tool use may only ask for an answer. Default: 32.
    pub max_rounds: u64,
    /// Requests in any 60 seconds. Default: 120.
    pub max_requests_per_minute: u64,
    /// The models to choose from; the first wins a tie. Default: none, which leaves the choice open.
    pub models: Vec<Model>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            capabilities: Capabilities::TOOLS,
            allowed_tools: None,
            max_tokens: 8_192,
            max_rounds: 32,
            max_requests_per_minute: 120,
            models: Vec::new(),
        }
    }
}

impl Limits {
    pub(super) fn allows(&self, name: crate::protocol::Json<'_>) -> bool {
        self.allowed_tools
            .as_ref()
            .is_none_or(|allowed| allowed.iter().any(|allowed| name.is(allowed)))
    }
}
