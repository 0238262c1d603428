//! What a server asks for on 2026-07-28, and two ways in which its asking leads nowhere.

use samploop::{
    admit::{Context, Level, Party, Rule},
    protocol::{Document, Json, SAMPLING_METHOD},
};

use super::{
    Audit,
    answers::join,
    hash_of,
    run::RunKey,
    sampling::{Asked, Origin},
    skip::Skip,
};

/// How often a server may ask the same again, with the same state, after it was answered. Fewer
/// times may be retries that it counts on its own side.
const MAX_REPEATS: u32 = 3;

pub(super) fn is_finished_text(reply: Json<'_>) -> bool {
    let [content, stop] = reply.fields(["content", "stopReason"]);
    let mut texts = content.one_or_many().filter_map(|block| block.get("text").as_str());
    (stop.is("endTurn") || !stop.exists()) && texts.any(|text| !text.trim().is_empty())
}

impl Audit {
    /// A framework that does not know `input_required` takes it for a tool's own output.
    pub(super) fn input_required_as_text(&mut self, result: Json<'_>) {
        let text = result.get("content").items().next().map_or(Json::ABSENT, |it| it.get("text"));
        if !text.raw().contains("input_required") {
            return;
        }
        let decoded = text.as_str().unwrap_or_default();
        let Ok(document) = Document::parse(&decoded) else { return };
        let [kind, requests] = document.root().fields(["resultType", "inputRequests"]);
        if kind.is("input_required") && requests.exists() {
            let cause = "this text holds an input_required result, which no client will act on";
            self.report(Party::Server, Rule::InputRequiredAsText, Level::Policy, text, cause);
        }
    }

    /// Judges one of the `inputRequests` of `run`, and returns it if it asks for sampling.
    pub(super) fn input_request(
        &mut self,
        request: Json<'_>,
        context: Context<'_>,
        run: RunKey,
        skip: Option<&Skip<'_>>,
    ) -> Option<Asked> {
        let [method, params] = request.fields(["method", "params"]);
        if method.is(SAMPLING_METHOD) {
            return Some(self.sampling_request(request, params, context, Origin::Run(run), skip));
        }
        if method.as_str().is_some_and(|method| method.starts_with("sampling/")) {
            let cause = "the only sampling method is sampling/createMessage";
            self.report(Party::Server, Rule::WrongMethod, Level::Must, method, cause);
        }
        None
    }

    /// Counts how often in a row a run has asked the same, although it was answered.
    pub(super) fn count_repeat(
        &mut self,
        key: RunKey,
        was_answered: bool,
        token: u64,
        requests: Json<'_>,
    ) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        // A part of the history may have been skipped, but its thread has the hash of it all.
        let keys = requests.members().filter_map(|(name, _)| hash_of(name));
        let histories = run.threads.last().map(|thread| thread.prefix.whole as u64);
        let question = keys.chain(histories).fold(token, join);
        let is_repeat = was_answered && !run.confused && run.repeats.0 == question;
        run.repeats = (question, if is_repeat { run.repeats.1.saturating_add(1) } else { 0 });
        if run.repeats.1 == MAX_REPEATS + 1 && !run.threads.is_empty() {
            let cause = format_args!(
                "this was answered {} times, and is asked again with the same state",
                MAX_REPEATS + 1
            );
            self.report(Party::Server, Rule::AnswerIgnored, Level::Policy, requests, cause);
        }
    }
}
