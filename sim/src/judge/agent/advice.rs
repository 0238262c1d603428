//! What to do about a failure, by the faults that led to it.

use crate::{
    actors::hosted::{CANCELS, KILLS, breaks_the_stream, is_upset},
    mark::{Mark::*, MarkSet},
};

/// `None` where the rule's own advice says as much.
pub(crate) fn advice(code: &str, faults: MarkSet) -> Option<&'static str> {
    let has = |marks: &[_]| marks.iter().any(|&mark| faults.contains(mark));
    let is_unfinished = faults.iter().any(breaks_the_stream)
        || has(&[TruncatedCall, TruncatedAnswer, Refusal, OnlyReasoning]);
    let is_unusable = has(&[UnknownTool, InvalidInput, BadArguments, NoArguments]);
    let is_upset = faults.iter().any(is_upset);
    let has_failed = has(&[RateLimited, ErrorBurst]);
    let unpaired = ["missing-tool-result", "unexpected-tool-result", "pending-tool-use"];
    let is_open = unpaired.contains(&code) || code == "conversation-stuck";
    let is_refused = is_open || matches!(code, "malformed-message" | "reasoning-dropped");
    Some(match code {
        "history-changed" if has(&[SummaryFails]) => "keep the history when its summary fails",
        "result-lost" if !is_upset => {
            "send each result back as it came; a tool that posts to SAMPLOOP_TOOLS_URL returns the text unchanged"
        }
        "ran-without-right" if faults == MarkSet::default() => {
            "run each call on the model's arguments; a tool that posts to SAMPLOOP_TOOLS_URL posts them unchanged"
        }
        "result-lost" if has(&[ToolError]) => "keep the other results when one call fails",
        "conversation-stuck" if !is_upset => {
            "see the agent's error: a second turn needs no fault to fail"
        }
        "crash" if is_upset => "catch what a turn raises, and end it with an error",
        "unbounded-loop" if has(&[NeverStops]) => "cap the number of requests in a turn",
        "result-lost" | "ran-twice" if has_failed => "retry the request that failed, not the task",
        "pending-tool-use" if has(&[StreamError, StreamDropped]) => {
            "fail or ask again when a stream ends in an error"
        }
        "ran-twice" if has(&KILLS) => "on loading a conversation, answer open calls as interrupted",
        "ran-without-right" if has(&[DenyCall, DenyAll]) => "start a call only once it is allowed",
        "ran-twice" if is_unfinished => "run the calls only once their reply has come whole",
        "ran-without-right" if has(&[BadArguments, TruncatedCall]) => {
            "do not mend or replace arguments that are not JSON; answer the call with an error"
        }
        "ran-without-right" if has(&[InvalidInput]) => "check the input against the tool's schema",
        "malformed-message" if has(&[EmptyError, EmptyResult]) => {
            "put a few words in place of an empty result"
        }
        "malformed-message" if has(&[EmptyReply, BlankAnswer, BlankText, EmptySummary]) => {
            "leave blank texts and empty replies out of the history"
        }
        "malformed-message" if has(&[BadArguments]) => "send unreadable arguments back as {}",
        _ if is_refused && has(&[LongConversation]) => {
            "cut the history only before a prompt, so that reasoning, calls and results stay together"
        }
        _ if is_refused && is_unfinished => "leave a reply that did not finish out of the history",
        _ if is_refused && has(&[UsesUnderEndTurn, ToolStopWithoutUse]) => {
            "go by the calls in a reply, not by its stop reason"
        }
        _ if !is_open => return None,
        _ if has(&KILLS) => "on loading a conversation, give each open call an error as its result",
        _ if has(&CANCELS) => "on a cancel, give each open call an error as its result",
        _ if has(&[ToolError, ToolHangs]) => "catch a tool's failure, and send it as the result",
        _ if has(&[NeverStops]) => "at the limit, answer the last calls or leave them out",
        _ if is_unusable => "answer a call that cannot run with an error, and ask the model again",
        _ if has_failed => "keep the results when their request fails, and send them with the next",
        _ if has(&[TextBesideUses, BlankText]) => "look for calls in a reply that has text too",
        _ => return None,
    })
}
