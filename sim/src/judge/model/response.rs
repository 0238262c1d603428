//! Holds the response to the outer call to how the run had to end.

use samploop::{
    Ending,
    machine::Timeout,
    policy::Limit,
    protocol::{Envelope, RUN_KEY},
};

use super::{Shared, Verdict, answer::Delivered, run::Run, run_id, same_json};
use crate::judge::{Invariant, ensure, reference::stop};

impl Run {
    pub fn outer_response(
        &self,
        shared: &Shared,
        Envelope { result, error, .. }: Envelope<'_>,
    ) -> Verdict {
        let number = self.number;
        let [content, is_error, meta] = result.fields(["content", "isError", "_meta"]);
        let succeeded = result.exists() && !is_error.is_true();
        let [run, reason, forced_by, fallback] =
            meta.fields([RUN_KEY, "samploop/reason", "samploop/forcedBy", "samploop/fallback"]);
        let Some(ending) = self.due.filter(|_| self.ended) else {
            return Err(Invariant::WrongEnding.broken(format_args!(
                "the call of run {number} is answered, and the run has not ended"
            )));
        };
        if ending == Ending::Interrupted {
            ensure!(
                error.exists(),
                WrongEnding,
                "run {number} could not be stored, and its caller gets no error"
            );
            return Ok(());
        }
        let expected = self.delivered(shared);
        let told = match &expected {
            Some(Delivered { blocks, .. }) => succeeded && same_json(content.raw(), blocks),
            None => {
                is_error.is_true()
                    && content.items().any(|block| {
                        block.get("text").as_str().is_some_and(|text| {
                            text.contains(explains(ending))
                                && self
                                    .bad_stop
                                    .as_deref()
                                    .is_none_or(|word| names_stop(&text, word))
                                && names_commits(&text)
                                    .eq(self.commits.iter().map(|(tool, _)| tool))
                        })
                    })
            }
        };
        ensure!(
            told,
            WrongEnding,
            "run {number} ended as {ending:?}, and its caller is told otherwise"
        );
        let object = expected.as_ref().and_then(|expected| expected.object.as_deref());
        ensure!(
            same_json(result.get("structuredContent").raw(), object.unwrap_or_default()),
            WrongEnding,
            "the structuredContent of run {number} is not its typed answer"
        );
        let labelled = reason.is(reason_name(ending))
            && run_id(run) == self.id
            && fallback.is_true() == expected.is_some_and(|expected| expected.is_fallback)
            && self.forced_by().map_or(!forced_by.exists(), |limit| forced_by.is(limit_key(limit)))
            && result.get("resultType").exists() == self.peer.revision.is_stateless();
        ensure!(
            labelled,
            WrongEnding,
            "the _meta of the result does not say how run {number} ended"
        );
        Ok(())
    }
}

fn reason_name(ending: Ending) -> &'static str {
    match ending {
        Ending::Answered => "answered",
        Ending::Unsupported(_) => "unsupported",
        Ending::Denied => "denied",
        Ending::TimedOut(_) => "timed-out",
        Ending::Exhausted(_) => "exhausted",
        Ending::Rejected(_) => "rejected",
        _ => "provider-error",
    }
}

/// A word without which the caller could not act on the error.
fn explains(ending: Ending) -> &'static str {
    match ending {
        Ending::Unsupported(samploop::admit::Rule::ProtocolVersion) => "2025-11-25",
        Ending::Unsupported(_) => r#"{"sampling":{"tools":{}}}"#,
        Ending::Denied => "denied",
        Ending::TimedOut(Timeout::Request) => "in time",
        Ending::TimedOut(Timeout::Deadline) => "deadline",
        Ending::Exhausted(limit) => limit_key(limit),
        Ending::Rejected(rule) => rule.explain().code,
        _ => "model",
    }
}

fn names_commits(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split_once("not undone: ").and_then(|(_, names)| names.strip_suffix('.'));
    names.into_iter().flat_map(|names| names.split(", "))
}

/// Whether `text` has the stop reason `word`, and the setting that would have helped.
fn names_stop(text: &str, word: &str) -> bool {
    let setting = match stop::meaning(word) {
        Some("maxTokens") => "max_tokens_per_request",
        Some(_) => "",
        None => "extra_stop_reasons",
    };
    text.contains(word) && text.contains(setting)
}

pub(super) fn limit_key(limit: Limit) -> &'static str {
    match limit {
        Limit::Requests => "max_requests",
        Limit::ToolCalls => "max_tool_calls",
        Limit::Tokens => "max_total_tokens",
        Limit::Spend => "max_spend",
        Limit::BytesIn => "max_bytes_in",
        Limit::BytesOut => "max_bytes_out",
        Limit::CallsPerTool => "max_calls_per_tool",
        Limit::Depth => "max_depth",
        Limit::StateBytes => "max_state_bytes",
    }
}
