//! What only a harness can see go wrong. The rules of the wire are [`Rule`]'s.

use samploop::admit::{Explanation, Level, Rule};

use crate::{engine::Violation, judge::wire::Finding};

/// A loop that asks the model more often than this is [`Invariant::UnboundedLoop`].
pub(crate) const MAX_ROUNDS: usize = 256;

impl From<Finding> for Violation {
    fn from(finding: Finding) -> Self {
        Self::new(finding.rule.code(), finding.level, finding.message).at(finding.pointer)
    }
}

/// Every code that a report can hold, rules of the wire first.
pub(crate) fn explanations() -> impl Iterator<Item = Explanation> {
    Rule::ALL
        .iter()
        .map(|rule| rule.explain())
        .chain(Invariant::ALL.iter().map(|invariant| invariant.explain()))
}

impl AsRef<str> for Invariant {
    fn as_ref(&self) -> &str {
        self.explain().code
    }
}

macro_rules! invariants {
    ($($name:ident $code:literal $level:ident $clause:expr, $rule:literal, $cause:literal, $fix:literal;)*) => {
        /// What a loop must hold to, beyond the rules of the wire.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Invariant { $(#[doc = $rule] $name,)* }

        impl Invariant {
            const ALL: &[Self] = &[$(Self::$name,)*];

            /// Its code, cause and fix.
            pub fn explain(self) -> Explanation {
                match self {
                    $(Self::$name => Explanation { code: $code, rule: $rule, cause: $cause, fix: $fix, clause: $clause },)*
                }
            }

            #[cold]
            pub(crate) fn broken(self, message: impl ToString) -> Violation {
                let level = match self { $(Self::$name => Level::$level,)* };
                Violation::new(self.explain().code, level, message.to_string())
            }
        }
    };
}

invariants! {
    Crash "crash" Policy None,
        "The subject does not panic or exit, whatever it is sent.",
        "A field is assumed to be there, or to have one type.",
        "answer bad input with an error";
    BadFraming "bad-framing" Must Some("2025-11-25/basic/transports#stdio"),
        "Each message is one line of JSON, and nothing else is written.",
        "A peer's JSON is passed on with its line breaks, or a log line goes to stdout.",
        "write messages compactly, and log to stderr";
    HistoryChanged "history-changed" Policy None,
        "Each request repeats the history, then the model's message as it came, then its results.",
        "Only the first block is read, the message is rebuilt, or runs share a buffer.",
        "append the reply's whole content, and keep one history per run";
    WrongResult "wrong-result" Policy None,
        "Each use gets the result of its own call, with its error flag and its source.",
        "Results are paired by order of completion, or one failure replaces its siblings' results.",
        "pair results by id, and catch each call's failure by itself";
    ResultLost "result-lost" Policy None,
        "Once a tool has succeeded, the model is not told that it failed, was interrupted or never ran.",
        "A cancel or a sibling's error discards the results that were already in.",
        "save each result as it arrives, and fill in only the missing ones";
    WrongRequest "wrong-request" Policy None,
        "A request offers the run's tools, mode and settings.",
        "required is never lifted, the last turn allows tools, or the list of tools changes within a run.",
        "keep the tools fixed, and work out the mode afresh for each request";
    RanWithoutRight "ran-without-right" Policy None,
        "A call runs only if the model made it in a trusted turn, and it is valid, authorized and approved.",
        "A check is made too early, or skipped on one path.",
        "check each call just before it runs";
    RanTwice "ran-twice" Policy None,
        "A call runs at most once.",
        "A retry, a repeated reply or replayed state goes through the tools again.",
        "keep results across retries, and spend each reply and state once";
    Overlapped "overlapped" Policy None,
        "Calls overlap only as far as the catalog and max_parallel_calls allow.",
        "Every call of a turn is started at once.",
        "start calls in order, and let exclusive ones run alone";
    CancelIgnored "cancel-ignored" Policy None,
        "An ACP agent starts nothing more after a cancel, and ends that turn as cancelled.",
        "The cancel is read only between turns, or the abort surfaces as an error.",
        "check for the cancel before each request and call, and answer with stopReason cancelled";
    AfterTheEnd "after-the-end" Policy None,
        "A run that has ended, or has to, starts nothing and sends nothing.",
        "A late reply or result wakes a run that was cancelled or timed out.",
        "mark the run as ended, and discard what arrives for it later";
    OverBudget "over-budget" Policy None,
        "No ceiling is exceeded.",
        "A counter is checked once per round, or starts again on a retry.",
        "charge before acting, and keep the counters with the run";
    RefusedWithoutCause "refused-without-cause" Policy None,
        "A call, a run or a retry is refused only for a cause.",
        "Counters leak between runs, or a legal oddity is taken for a fault.",
        "keep state per run, and accept what the specification allows";
    SecretLeaked "secret-leaked" Policy None,
        "No credential or internal error reaches the wire, a log or a record.",
        "An exception's text becomes the result, or a result is cut before it is redacted.",
        "redact first, and give the model a fixed sentence for an internal error";
    RunsMixed "runs-mixed" Policy None,
        "Every message and call belongs to one run, and carries that run's principal.",
        "Ids 1 and \"1\" are taken as equal, or state is kept per connection.",
        "key state by the exact id, type included";
    NeverEnds "never-ends" Policy None,
        "Every run makes progress, times out when it should, and ends.",
        "A reply is dropped, as when id 0 is taken for no id, or a wait has no timeout.",
        "put a timeout on every wait, under one deadline";
    LeftRunning "left-running" Policy None,
        "A run that ends or times out cancels what it has in flight.",
        "A timeout only stops the waiting.",
        "cancel the request and abort the tools";
    WrongEnding "wrong-ending" Policy None,
        "A run ends for the reason that it was given, and tells its caller so.",
        "An answer is taken without being admitted, or every failure looks alike.",
        "admit the last reply like any other, and keep the endings apart";
    WrongRecord "wrong-record" Policy None,
        "Each run has one record, and its audit events and record agree with what happened.",
        "Counters or the transcript are updated on only some paths.",
        "write the record in one place, from the run's own state";
    StateMisused "state-misused" Must Some("2026-07-28/basic/patterns/mrtr"),
        "requestState that was altered, has expired or is somebody else's is refused.",
        "The state is only encoded, or is not bound to its principal and request.",
        "seal it with an AEAD, together with the principal, the request and an expiry";
    WrongReplay "wrong-replay" Policy None,
        "An identical retry gets the stored answer or interrupted, and a different one is refused.",
        "Sealed state is taken to be single-use.",
        "claim each state in a ledger before running anything";
    WrongTask "wrong-task" Policy None,
        "A task shows its owner, and nobody else, what its call is doing and what it came to.",
        "A task is tied to its connection and not to its owner, or its status is kept apart from its run.",
        "work the status out from the run, and check the owner on every request";
    RuntimeDiffers "runtime-differs" Policy None,
        "On tokio and rmcp, the loop does just what it does without I/O.",
        "The driver drops, repeats or delays an action, or changes what it passes on.",
        "carry out each action once, and report each outcome as it is";
    NotReleased "not-released" Policy None,
        "When its runs are over, a server has back all that they took: places, ledger room and tasks.",
        "Something is given back on the usual path only, or is never counted.",
        "give it back in a destructor";
    GateMisjudged "gate-misjudged" Policy None,
        "The client's gate refuses what its limits forbid, and nothing else.",
        "A limit is off by one, or applied to the request as sent and not as edited.",
        "apply every limit to the effective request";
    PartMisbehaves "part-misbehaves" Policy None,
        "Each part of the library does what its reference model does, whatever its input.",
        "A rule, a limit or a format is handled in only some of its forms.",
        "compare the two on the input shown; the specification decides";
    InvariantBroken "invariant-broken" Policy None,
        "Every call and record keeps the invariants that were given to Sim.",
        "The authorizer or a tool's body does not do what its author meant.",
        "compare the call or the record shown with the invariant";
    UnboundedLoop "unbounded-loop" Should Some("2025-11-25/client/sampling#security-considerations"),
        "A loop ends within 256 rounds, whatever the model does.",
        "The loop ends only when the model stops using tools, or errors are retried for ever.",
        "count the requests, and make the last one use toolChoice none";
    WrongStream "wrong-stream" Should Some("2025-11-25/basic/transports#listening-for-messages-from-the-server"),
        "On HTTP, a call's sampling requests go on the stream of that call, since a client need not open another.",
        "The request is sent through the session, without the id of the call that it belongs to.",
        "name the related request when sampling, such as with related_request_id or relatedRequestId";
    LegalRefused "legal-input-refused" Policy None,
        "A client samples a request that the specification allows.",
        "A lone block, an unknown field or a failed call is taken for a fault.",
        "accept every form in the schema, and ignore fields that you do not know";
    UnflaggedError "unflagged-error" Policy None,
        "The result of a call that failed or was refused has the error flag, where the API has one.",
        "The error becomes the result's text, and the flag is not set.",
        "set is_error on that result";
    HistoryRepeated "history-repeated" Policy None,
        "A history holds each prompt and each call once.",
        "A retry, a resumed run or stored state adds what is already there.",
        "save each message in one place, and send stored ones only by reference";
    ReplyMisread "reply-misread" Policy None,
        "An agent does the same with a reply, however its provider writes or streams it.",
        "The reader expects one layout: no text beside calls, no empty delta, indexes from 0.",
        "read every block, and join deltas by the id and index of their call";
    ConversationStuck "conversation-stuck" Policy None,
        "A conversation can go on after a turn that went wrong.",
        "The turn left a call without a result, or a lock, and the agent's own check refuses it.",
        "give every open call a result when a turn ends, however it ends";
}

/// `ensure!(condition, Invariant, "format", args…)` returns the violation unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $invariant:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::judge::Invariant::$invariant.broken(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;
