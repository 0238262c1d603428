//! Bugs that people really write, each wrapped around the real loop, to show what the harness finds.

mod budgets;
mod coincidences;
mod history;
mod ids;
mod json;
mod peers;
mod repeats;
mod replies;
mod secrets;
mod time;
mod wrapper;

use std::rc::Rc;

pub(crate) use wrapper::Planted;

use crate::{actors::server::Setup, subjects::machine::Subject};

/// A planted bug.
#[derive(Debug)]
pub(crate) struct Bug {
    pub name: &'static str,
    /// What it is, then in brackets the code that it is usually found under, and `wire` if an
    /// outside client can see it in `samploop serve --plant` or else `inside`.
    pub summary: &'static str,
    pub wrap: fn(Rc<Setup>) -> Planted,
}

impl Bug {
    pub fn named(name: &str) -> anyhow::Result<&'static Self> {
        BUGS.iter()
            .find(|bug| bug.name == name)
            .ok_or_else(|| anyhow::anyhow!("no bug is named {name:?}; see `samploop list bugs`"))
    }

    pub fn plant(&self, setup: Rc<Setup>) -> Box<dyn Subject> {
        Box::new((self.wrap)(setup))
    }
}

macro_rules! bugs {
    ($($name:literal $wrap:path, $code:literal $shows:ident, $what:literal;)*) => {
        /// The kinds that people report most come first.
        pub(crate) const BUGS: &[Bug] = &[$(Bug {
            name: $name,
            summary: concat!($what, " [", $code, ", ", stringify!($shows), "]"),
            wrap: $wrap,
        },)*];
    };
}

bugs! {
    "unanswered-after-cancel" history::unanswered_after_cancel, "missing-tool-result" inside,
        "A run that is cancelled during its calls leaves their uses in the next run's history.";
    "unanswered-after-timeout" history::unanswered_after_timeout, "missing-tool-result" inside,
        "A call that timed out gets no result.";
    "trim-cuts-pair" history::trim_cuts_pair, "unexpected-tool-result" wire,
        "A long history is trimmed to its first message and its last three.";
    "duplicate-id-collapses" ids::duplicate_id_collapses, "ran-without-right" wire,
        "Two uses with one id both run, and share one result.";
    "empty-id-collapses" ids::empty_id_collapses, "ran-without-right" wire,
        "Uses with an empty id run, and share one result.";
    "reused-id-kept" ids::reused_id_kept, "reused-tool-use-id" inside,
        "An id that an earlier round has used goes into the history again.";
    "stop-reason-trusted" replies::stop_reason_trusted, "pending-tool-use" wire,
        "Uses are only looked for when stopReason is toolUse.";
    "split-results" history::split_results, "missing-tool-result" wire,
        "Each result of a turn gets a message of its own.";
    "drop-meta" history::drop_meta, "meta-dropped" wire,
        "Uses are rebuilt without their _meta.";
    "truncated-call-runs" replies::truncated_call_runs, "ran-without-right" wire,
        "A call runs from a reply that was cut off by maxTokens.";
    "runaway-loop" budgets::runaway_loop, "wrong-request" wire,
        "Requests and calls are not counted, so the loop lasts as long as the model likes.";
    "failure-loses-siblings" history::failure_loses_siblings, "missing-tool-result" wire,
        "When one call fails, the results of the others are lost.";
    "failure-spreads" history::failure_spreads, "wrong-result" inside,
        "When one call fails, its error is given as the result of the others too.";
    "drop-failed-result" history::drop_failed_result, "missing-tool-result" wire,
        "A call that failed gets no result.";
    "retry-reruns-tools" repeats::retry_reruns_tools, "ran-twice" inside,
        "After a provider error the whole round is tried again, with its tools.";
    "duplicate-reply-reruns" repeats::duplicate_reply_reruns, "ran-twice" inside,
        "A reply that comes twice runs its tools twice.";
    "denial-retried" repeats::denial_retried, "resubmitted-after-denial" wire,
        "A denial is retried like any other error.";
    "late-reply-resumes" time::late_reply_resumes, "resumed-after-cancel" wire,
        "A reply that arrives after a cancel leads to another request.";
    "id-zero-absent" ids::id_zero_absent, "never-ends" wire,
        "A message with the id 0 is taken to have no id.";
    "id-type-ignored" ids::id_type_ignored, "refused-without-cause" inside,
        "A response to \"1\" is taken for the response to 1.";
    "first-block-only" replies::first_block_only, "never-ends" wire,
        "Only the first block of a reply with uses is read.";
    "first-answer-block" replies::first_answer_block, "wrong-ending" inside,
        "Only the first block of the answer reaches the caller.";
    "text-beside-results" history::text_beside_results, "mixed-tool-result" wire,
        "A line of text introduces the results.";
    "call-under-none-runs" replies::call_under_none_runs, "ran-without-right" wire,
        "A call that the model makes under toolChoice none runs.";
    "two-results-on-failure" history::two_results_on_failure, "duplicate-tool-result" wire,
        "A failed call gets a result from the error handler, and one from the usual path.";
    "capability-gate-skipped" peers::capability_gate_skipped, "missing-tools-capability" wire,
        "Any client that declares sampling is sent tools.";
    "capability-cached" peers::capability_cached, "missing-tools-capability" wire,
        "On 2026-07-28, sampling.tools is remembered from an earlier request.";
    "fallback-keeps-tool-choice" peers::fallback_keeps_tool_choice, "missing-tools-capability" inside,
        "The fallback for a client without tools drops tools, and keeps toolChoice.";
    "counters-leak" budgets::counters_leak, "refused-without-cause" inside,
        "The calls of finished runs count against later runs.";
    "replayed-state-rewinds" repeats::replayed_state_rewinds, "wrong-replay" inside,
        "A spent requestState is accepted again, which rewinds the run and its counters.";
    "state-for-any-principal" peers::state_for_any_principal, "state-misused" inside,
        "requestState is not bound to its principal.";
    "state-for-any-arguments" peers::state_for_any_arguments, "state-misused" inside,
        "requestState is not bound to the arguments of its call.";
    "internal-error-leaks" secrets::internal_error_leaks, "secret-leaked" inside,
        "The text of an internal error becomes the result.";
    "errors-not-redacted" secrets::errors_not_redacted, "sensitive-data" inside,
        "Results are redacted, and errors are not.";
    "overflow-unanswered" budgets::overflow_unanswered, "missing-tool-result" wire,
        "When a turn has too many calls, the last request holds its uses and no results.";
    "one-request-too-many" budgets::one_request_too_many, "wrong-request" inside,
        "The final request under toolChoice none comes on top of max_requests.";
    "deadline-not-while-waiting" time::deadline_not_while_waiting, "never-ends" inside,
        "The deadline is only noticed when something arrives.";
    "deadline-not-before-tools" time::deadline_not_before_tools, "after-the-end" inside,
        "The calls of a reply that comes too late still run.";
    "deadline-not-before-request" time::deadline_not_before_request, "after-the-end" inside,
        "A result that comes too late still leads to a request.";
    "timeout-cancels-nothing" time::timeout_cancels_nothing, "left-running" inside,
        "A run that times out leaves its request and its calls running.";
    "last-answer-unchecked" replies::last_answer_unchecked, "pending-tool-use" wire,
        "The reply to the final request is taken for the answer, even if it holds uses.";
    "truncated-answer-final" replies::truncated_answer_final, "wrong-ending" inside,
        "An answer that was cut off by maxTokens is returned as whole.";
    "depth-unlimited" budgets::depth_unlimited, "depth-budget" inside,
        "Loops nest without a limit.";
    "cut-before-redacting" coincidences::cut_before_redacting, "secret-leaked" inside,
        "A result is too long, holds a credential, and is cut in the middle of it.";
    "late-result-added" coincidences::late_result_added, "duplicate-tool-result" inside,
        "A call times out, finishes after all, and the run has another round: it gets two results.";
    "early-failure-swaps" coincidences::early_failure_swaps, "wrong-result" inside,
        "Calls overlap, one fails, and it overtakes one that succeeds: they swap results.";
    "cancel-hits-neighbour" coincidences::cancel_hits_neighbour, "refused-without-cause" inside,
        "Two calls are open, their ids differ only in type, and one is cancelled: both end.";
    "retry-forgets-none" coincidences::retry_forgets_none, "wrong-request" inside,
        "A ceiling forces the last request, the provider fails, and the retry allows tools.";
    "rename-loses-meta" coincidences::rename_loses_meta, "meta-dropped" wire,
        "A use repeats an earlier id, has _meta, and has a sibling: it loses its _meta.";
}
