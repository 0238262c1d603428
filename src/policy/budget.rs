//! The ceilings of a run.

use serde::{Deserialize, Serialize};

/// Declares each ceiling once, with its default and the least value at which a run can work.
macro_rules! budget {
    ($($(#[$doc:meta])* $name:ident = $default:expr, at least $least:expr;)*) => {
        /// Independent ceilings on one run, nested loops included.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Budget {
            $($(#[$doc])* #[doc = concat!("\n\nDefault: `", stringify!($default), "`.")] pub $name: u64,)*
        }

        impl Default for Budget {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Budget {
            /// No ceiling at all: the base for judging a log by only the limits that a file states.
            pub const UNLIMITED: Self = Self { $($name: u64::MAX,)* };

            /// Each ceiling, after its name. The price is not one: a lower price allows more.
            pub(crate) fn ceilings(&mut self) -> impl Iterator<Item = (&'static str, &mut u64)> {
                let fields = [$((stringify!($name), &mut self.$name),)*];
                fields.into_iter().filter(|(name, _)| *name != "token_price")
            }
        }

        /// The `[budget]` table of a policy file.
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct Stated {
            $($name: Option<u64>,)*
        }

        impl Stated {
            /// Fails with the key and least value of a ceiling that is too low.
            pub(super) fn apply(self, budget: &mut Budget) -> Result<(), (&'static str, u64)> {
                $(match self.$name {
                    Some(value) if ($least..).contains(&value) => budget.$name = value,
                    Some(_) => return Err((stringify!($name), $least)),
                    None => {}
                })*
                Ok(())
            }
        }
    };
}

budget! {
    /// Sampling requests, retries and the final turn included.
    max_requests = 10, at least 1;
    /// Times that a provider error is retried.
    max_retries = 0, at least 0;
    /// Tool calls that run. A refused call does not count.
    max_tool_calls = 32, at least 0;
    /// Calls that run, of any one tool.
    max_calls_per_tool = 16, at least 0;
    /// Calls that run at the same time.
    max_parallel_calls = 8, at least 1;
    /// The `maxTokens` of each request.
    max_tokens_per_request = 4_096, at least 1;
    /// Tokens in all. A request is charged its `maxTokens` unless its usage is reported.
    max_total_tokens = 500_000, at least 1;
    /// Bytes of text in one tool result. A longer one is cut.
    max_result_bytes = 32_768, at least 1;
    /// Bytes of images and audio in the conversation, as base64. A result loses one that exceeds it.
    max_media_bytes = 2_097_152, at least 0;
    /// Bytes of all replies.
    max_bytes_in = 4_194_304, at least 1;
    /// Bytes of all requests, each of which repeats the history.
    max_bytes_out = 67_108_864, at least 1;
    /// Bytes of `requestState`, on 2026-07-28. More than 5 MiB counts as 5 MiB. The default
    /// keeps a retry within the 4 MiB that rmcp's HTTP server reads.
    max_state_bytes = 4_000_000, at least 1;
    /// Tokens times `token_price`, plus the declared cost of each call, in a unit of your choice.
    max_spend = 1_000_000, at least 0;
    /// What one token adds to the spend.
    token_price = 1, at least 0;
    /// Loops within loops. The outermost is 1, so 1 forbids nesting.
    max_depth = 2, at least 1;
    /// Milliseconds that one tool call may take.
    call_timeout_ms = 60_000, at least 1;
    /// Milliseconds that a reply or an approval may take.
    request_timeout_ms = 300_000, at least 1;
    /// Milliseconds that the whole run may take. Nothing extends it.
    deadline_ms = 900_000, at least 1;
}

/// The ceiling that ended a run, forced its answer or refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Limit {
    Requests,
    ToolCalls,
    CallsPerTool,
    Tokens,
    BytesIn,
    BytesOut,
    Spend,
    Depth,
    StateBytes,
}

impl Limit {
    /// The name of the ceiling, as in a policy file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "max_requests",
            Self::ToolCalls => "max_tool_calls",
            Self::CallsPerTool => "max_calls_per_tool",
            Self::Tokens => "max_total_tokens",
            Self::BytesIn => "max_bytes_in",
            Self::BytesOut => "max_bytes_out",
            Self::Spend => "max_spend",
            Self::Depth => "max_depth",
            Self::StateBytes => "max_state_bytes",
        }
    }
}
