//! What an error in place of a reply means.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};
use serde::{Deserialize, Serialize};

use crate::protocol::RpcError;

/// Why a sampling request got no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// A person or a policy said no. Never sent again.
    Denied,
    /// The provider failed. Sent again up to `max_retries` times.
    Provider,
    /// The provider is rate-limited or overloaded. Sent again while the budget lasts.
    Busy {
        /// How long to wait first.
        retry_after_ms: u64,
    },
    /// Sending it again cannot help, as with a wrong key, or is not known to.
    Permanent,
}

/// How hosts word a person's no. VS Code sends its under -32000, and MCP Inspector under -32603.
const DENIAL: &str = r"(?x)
    \b(user|approval|sampling(\ request)?)(\ (has|was))?\ (denied|rejected|declined|refused)\b
  | \buser(\ has)?\ cancell?ed\b | \bnot\ approved?\b
  | \b(denied|rejected|declined|refused|cancell?ed)\ by\ (the\ |an?\ )?(user|human|operator|admin)
  | (^|:\ )(request|permission)\ (denied|rejected|declined)\.?$";

/// What may be a no, whatever else the message says.
const REFUSAL: &str =
    r"deni(ed|al)|reject|declin|approv|consent|permi(ssion|tted)|allowed|policy|cancel";

/// How hosts and providers' SDKs word a failure that may pass. A bare timeout is not one, since
/// it may be a person who let the question lapse.
const OUTAGE: &str = r"(?x)
    rate.?limit | too\ many\ requests | overloaded | unavailable | bad\ gateway | gateway\ time
  | internal\ server\ error | \b(api|server)_error\b | fetch\ failed | \bECONN
  | \b(connection|network)\ (error|reset|refused)\b
  | \b(model|provider)\ (failed|error|is\ busy|timed\ out)\b
  | (^|\b(http|status|code|error)[:\ ]+)(408|429|5[02][0-9])\b";

impl Failure {
    /// What a client's JSON-RPC error means.
    ///
    /// Only some hosts deny with the specification's code, so the message counts too. Nobody is
    /// to be asked again after a no, so an error is [`Provider`](Self::Provider) only if it says so.
    ///
    /// ```
    /// use samploop::machine::Failure;
    ///
    /// assert_eq!(Failure::from_error(-32603, "Sampling request rejected"), Failure::Denied);
    /// assert_eq!(Failure::from_error(-32603, "529 Overloaded"), Failure::Provider);
    /// assert_eq!(Failure::from_error(-32603, "Internal error"), Failure::Permanent);
    /// ```
    pub fn from_error(code: i64, message: &str) -> Self {
        static WORDINGS: LazyLock<RegexSet> = LazyLock::new(|| {
            let mut wordings = RegexSetBuilder::new([DENIAL, REFUSAL, OUTAGE]);
            wordings.unicode(false).case_insensitive(true).build().unwrap_or_default()
        });
        if code == i64::from(RpcError::DENIED) {
            return Self::Denied;
        }
        match WORDINGS.matches(message.as_bytes()).iter().next() {
            Some(0) => Self::Denied,
            Some(2) if code != i64::from(RpcError::METHOD_NOT_FOUND) => Self::Provider,
            _ => Self::Permanent,
        }
    }
}
