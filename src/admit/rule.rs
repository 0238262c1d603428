//! The table of rules.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a code means.
#[derive(Clone, Copy, Debug)]
pub struct Explanation {
    /// The stable name, as in `--allow` and JSON reports.
    pub code: &'static str,
    /// The rule, in one sentence.
    pub rule: &'static str,
    /// The usual cause.
    pub cause: &'static str,
    /// What to change.
    pub fix: &'static str,
    /// The clause, as a path under `https://modelcontextprotocol.io/specification/`.
    pub clause: Option<&'static str>,
}

macro_rules! rules {
    ($($name:ident $code:literal $clause:expr, $rule:literal, $cause:literal, $fix:literal;)*) => {
        /// A rule of the wire. Within one message, an earlier rule is the first blocker.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Rule {
            $(#[doc = $rule] #[serde(rename = $code)] $name,)*
        }

        impl Rule {
            /// Every rule, in order.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The rule's row of the table.
            pub fn explain(self) -> Explanation {
                match self {
                    $(Self::$name => Explanation { code: $code, rule: $rule, cause: $cause, fix: $fix, clause: $clause },)*
                }
            }
        }
    };
}

impl Rule {
    /// The stable name, such as `missing-tool-result`.
    pub fn code(self) -> &'static str {
        self.explain().code
    }

    /// The rule that has this [`code`](Self::code).
    pub fn from_code(code: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|rule| rule.code() == code)
    }
}

impl AsRef<str> for Rule {
    fn as_ref(&self) -> &str {
        self.code()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.code())
    }
}

const BALANCE: Option<&str> = Some("2025-11-25/client/sampling#tool-use-and-result-balance");
const CAPABILITIES: Option<&str> = Some("2025-11-25/client/sampling#capabilities");
const MODES: Option<&str> = Some("2025-11-25/client/sampling#tool-choice-modes");
const SECURITY: Option<&str> = Some("2025-11-25/client/sampling#security-considerations");
const TOOL_SECURITY: Option<&str> = Some("2025-11-25/server/tools#security-considerations");
const TOOL_USE: Option<&str> = Some("2025-11-25/schema#toolusecontent");
const RETRIES: Option<&str> = Some("2026-07-28/basic/patterns/mrtr#basic-workflow");

rules! {
    ProtocolVersion "protocol-version" Some("2025-11-25/basic/lifecycle#operation"),
        "A message uses only what the negotiated revision has.",
        "Tools are sent on a revision before 2025-11-25, or a server sends requests on 2026-07-28.",
        "check the negotiated revision before building the request";
    WrongMethod "wrong-method" Some("2025-11-25/client/sampling#creating-messages"),
        "The only sampling method is sampling/createMessage, sent as a request by the server.",
        "A misspelt method name.",
        "send sampling/createMessage, with an id";
    MissingSamplingCapability "missing-sampling-capability" CAPABILITIES,
        "Only a client that declared sampling is asked to sample.",
        "The capability is assumed, or remembered from another client or request.",
        "check the client's capabilities first, and fail with a clear error";
    MissingToolsCapability "missing-tools-capability" Some("2025-11-25/client/sampling#tools-in-sampling"),
        "Only a client that declared sampling.tools is sent tools or toolChoice, or accepts them.",
        "Only sampling is checked, or a fallback drops tools and keeps toolChoice.",
        "check sampling.tools; without it, send neither tools nor toolChoice";
    DuplicateRequestId "duplicate-request-id" Some("2025-11-25/basic#requests"),
        "A sender does not reuse a request id.",
        "A fixed id, or a retry that keeps the first attempt's id.",
        "give every request, retries included, a new id";
    UnmatchedResponse "unmatched-response" Some("2025-11-25/basic#responses"),
        "A response repeats the id of one unanswered request, with the same type.",
        "An id turned from a number into a string, or a request answered twice.",
        "echo the id exactly as it came, once";
    MalformedMessage "malformed-message" Some("2025-11-25/schema#createmessagerequestparams"),
        "Every field has the type that the schema gives it.",
        "A provider's own format leaking through, or null written for an absent field.",
        "send the field as the schema defines it, and omit optional fields that have no value";
    WrongRole "wrong-role" Some("2025-11-25/client/sampling#message-roles"),
        "Tool uses and answers come from the assistant, and tool results from the user.",
        "Results appended to the assistant's turn, or a provider's system or tool role.",
        "put uses under assistant, results under user, and instructions in systemPrompt";
    DuplicateToolUseId "duplicate-tool-use-id" TOOL_USE,
        "The tool uses of one message have different ids.",
        "An adapter that uses a constant or the tool's name as the id.",
        "give each use its own id, and do not run a turn whose ids collide";
    EmptyToolUseId "empty-tool-use-id" TOOL_USE,
        "A tool use has an id that is not empty.",
        "A provider that sends no id, and an adapter that fills in an empty one.",
        "make up a unique id when the provider gives none";
    ReusedToolUseId "reused-tool-use-id" TOOL_USE,
        "A tool use does not take the id of one in an earlier round.",
        "A model that numbers its calls from call_0 in every turn.",
        "rename the id, in the use and in its result, before it enters the history";
    MixedToolResult "mixed-tool-result" Some("2025-11-25/client/sampling#tool-result-messages"),
        "A message with a tool result holds only tool results.",
        "A note to the model appended beside the results.",
        "move the other content into a result, or into a message of its own after them";
    MissingToolResult "missing-tool-result" BALANCE,
        "Every tool use is answered in the very next message.",
        "A failed, cancelled or refused call is skipped, or each result gets its own message.",
        "answer every use in the one next message, with isError if it failed";
    UnexpectedToolResult "unexpected-tool-result" Some("2025-11-25/schema#toolresultcontent"),
        "Every tool result answers an earlier tool use.",
        "Trimming cut a use from its result, or only one of the two ids was rewritten.",
        "trim a use and its results together, and copy the id unchanged";
    DuplicateToolResult "duplicate-tool-result" BALANCE,
        "A tool use has only one result.",
        "A retry or a late finish appended a second result.",
        "keep the first result for each id and discard the rest";
    ToolUseUnderNone "tool-use-under-none" MODES,
        "Under toolChoice none, the model uses no tool.",
        "The client does not pass toolChoice on to the provider.",
        "pass the mode to the provider, and refuse a reply that ignores it";
    TextUnderRequired "text-under-required" MODES,
        "Under toolChoice required, the model uses at least one tool.",
        "The client does not pass toolChoice on to the provider.",
        "pass the mode to the provider, and refuse a reply that ignores it";
    UnknownTool "unknown-tool" TOOL_SECURITY,
        "A call to a tool that was not offered does not succeed.",
        "Dispatch by name over every tool that the server has.",
        "dispatch through the request's own allowlist, and answer the rest with isError";
    InvalidToolInput "invalid-tool-input" TOOL_SECURITY,
        "A call whose input fails the tool's schema does not succeed.",
        "The model's input is trusted because the model was shown the schema.",
        "validate before running, and answer with isError";
    RequestBudget "request-budget" SECURITY,
        "A run sends at most max_requests sampling requests.",
        "The final turn or retries are not counted.",
        "count every request, and make the last permitted one use toolChoice none";
    CallBudget "call-budget" SECURITY,
        "A run makes at most max_tool_calls calls, and max_calls_per_tool of one tool.",
        "Rounds are counted, and the parallel calls within them are not.",
        "count each call before it runs, and answer the rest with isError";
    TokenBudget "token-budget" None,
        "A request asks for at most max_tokens_per_request, and a run for max_total_tokens.",
        "maxTokens is taken from the caller without a ceiling.",
        "lower maxTokens to what the policy allows";
    DepthBudget "depth-budget" None,
        "Loops nest at most max_depth deep.",
        "A tool starts a loop that can call that tool again.",
        "pass the depth down, and refuse the call at the ceiling";
    ResultBudget "result-budget" None,
        "A tool result holds at most max_result_bytes.",
        "A whole file or response is returned to the model.",
        "cut the result, and say that it was cut";
    SensitiveData "sensitive-data" SECURITY,
        "A tool result holds no credential.",
        "A raw record, environment or error text is returned to the model.",
        "redact results before they enter the history";
    PendingToolUse "pending-tool-use" BALANCE,
        "The outer call does not report success while a tool use is unanswered.",
        "stopReason is trusted over the content, or the last reply is not inspected.",
        "look for tool uses in every reply, whatever its stopReason";
    ToolStopWithoutUse "tool-stop-without-use" None,
        "A reply that stops for toolUse holds a tool use.",
        "An adapter dropped a call that it could not parse.",
        "report the lost call as an error; the text is not a final answer";
    TruncatedCall "truncated-call" None,
        "A call from a reply that was cut off, by maxTokens, a filter or an error, is not run.",
        "stopReason is never read, so half-written input runs.",
        "run nothing from a reply that stopped for maxTokens";
    CallUnderNone "call-under-none" MODES,
        "A call that the model made under toolChoice none is not run.",
        "The server relies on the client to enforce the mode.",
        "check the reply against the mode that was asked for";
    UnfinishedAnswer "unfinished-answer" None,
        "A final answer is not blank, and stopped for an accepted reason.",
        "The model ran out of tokens, refused, or stopped for a reason of its provider's own.",
        "after maxTokens, raise max_tokens_per_request; list a provider's own word in extra_stop_reasons";
    MetaDropped "meta-dropped" TOOL_USE,
        "The _meta of a tool use comes back with it in later requests.",
        "The use is rebuilt from its id, name and input, which loses a provider's signature.",
        "append the block as it came";
    ReasoningDropped "reasoning-dropped" None,
        "A provider's reasoning comes back unchanged and in its place, with its signature or id.",
        "The history keeps only text and calls, or a stream reader misses the signature's own delta.",
        "keep every block of a reply as it came, and trim reasoning together with what follows it";
    ResumedAfterCancel "resumed-after-cancel" Some("2025-11-25/basic/utilities/cancellation#behavior-requirements"),
        "A reply that arrives after a cancel does not continue the run.",
        "The cancel stops the waiting, and the loop's own task keeps going.",
        "mark the run as ended, and discard what arrives for it later";
    ResubmittedAfterDenial "resubmitted-after-denial" Some("2025-11-25/client/sampling#user-interaction-model"),
        "A request that was denied is not sent again.",
        "One retry wrapper for every error, -1 included.",
        "treat error -1 as final";
    ContextWithoutCapability "context-without-capability" CAPABILITIES,
        "includeContext is absent or none unless the client declared sampling.context.",
        "A default carried over from an earlier revision.",
        "leave includeContext out, and put the context in the messages";
    AlteredState "altered-state" RETRIES,
        "A retry returns requestState exactly as it was given.",
        "The state is parsed and rewritten, cut short or left out.",
        "treat requestState as opaque, and copy it into the retry";
    LateCancel "late-cancel" Some("2025-11-25/basic/utilities/cancellation#behavior-requirements"),
        "A sender cancels only a request that it believes to be still running.",
        "An abort listener or a timer outlives its request, and fires for every earlier round.",
        "remove the listener and the timer when the response arrives";
    AnswerIgnored "answer-ignored" RETRIES,
        "A server does not keep asking what a retry has answered.",
        "inputResponses is never read, or is read under another key.",
        "look for the answer under the key that was asked, before asking again";
    InputRequiredAsText "input-required-as-text" RETRIES,
        "An input_required result is the call's result, and not text inside one.",
        "A wrapper or a proxy takes it for the tool's own output, and serialises it.",
        "pass a result whose resultType is input_required on unchanged";
}
