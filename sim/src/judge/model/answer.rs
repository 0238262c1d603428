//! Holds the outermost loop's answer to its type, and the caller's content to that answer.

use samploop::{Ending, machine::Answer, policy::Limit, protocol::Json};
use serde_json::{Value, json};

use super::{Shared, Verdict, run::Run, same_json};
use crate::{actors::model::Turn, judge::ensure, mark::Mark};

/// An objection may quote the answer, but not all of a long one.
const MAX_OBJECTION_BYTES: usize = 2_000;

/// The reply that has ended a run.
pub(super) struct Final {
    pub content: String,
    /// The object in it, if the task has a type.
    object: Option<String>,
    pub forced_by: Option<Limit>,
}

/// An answer that has to be asked for again.
pub(super) struct Misfit {
    content: String,
    /// A word of the reason.
    word: String,
}

/// What the caller has to get.
pub(super) struct Delivered {
    /// As a JSON array.
    pub blocks: String,
    pub object: Option<String>,
    pub is_fallback: bool,
}

impl Run {
    /// The model has answered the outermost loop.
    pub fn answered(
        &mut self,
        shared: &Shared,
        turn: &Turn,
        content: &str,
        forced_by: Option<Limit>,
    ) {
        let content = content.into();
        let object = match turn {
            Turn::Typed(object) => Some(object.clone()),
            _ if shared.setup.scenario.task.answer_type.is_none() => None,
            _ => {
                let word = if let Turn::Misfit(word) = turn { word } else { "JSON" };
                self.misfit = Some(Misfit { content, word: word.into() });
                self.log.misfit = true;
                return;
            }
        };
        self.answer = Some(Final { content, object, forced_by });
        self.must_end(Ending::Answered);
    }

    /// Checks the messages that follow an answer that did not fit, if the last did not.
    pub fn check_misfit<'a>(
        &mut self,
        shared: &mut Shared,
        added: &mut impl Iterator<Item = Json<'a>>,
    ) -> Verdict {
        let Some(Misfit { content, word }) = self.misfit.take() else { return Ok(()) };
        self.check_answer_message(added.next().unwrap_or(Json::ABSENT), &content)?;
        let [role, objection] = added.next().unwrap_or(Json::ABSENT).fields(["role", "content"]);
        let objection = objection.get("text").as_str().unwrap_or_default();
        // Its fixed words hold "JSON" too.
        let reason = objection.rsplit_once(". ").map_or("", |(reason, _)| reason);
        ensure!(
            role.is("user") && reason.contains(&word) && objection.len() <= MAX_OBJECTION_BYTES,
            WrongRequest,
            "the model is not told, briefly, why its answer does not fit: {objection:.200?}"
        );
        shared.reached.push(Mark::AskedModelAgain);
        Ok(())
    }

    /// An answer after an untrusted result may repeat it, so it is labelled for the next run.
    pub fn check_answer_message(&self, message: Json<'_>, answer: &str) -> Verdict {
        let [role, content, meta] = message.fields(["role", "content", "_meta"]);
        let is_kept = role.is("assistant") && same_json(content.raw(), answer);
        ensure!(is_kept, HistoryChanged, "the model's answer is not kept as it was");
        let is_labelled = meta.get("samploop/source").get("trusted").raw() == "false";
        ensure!(
            is_labelled != self.exposure.untrusted.is_empty(),
            HistoryChanged,
            "the answer's label does not say whether an untrusted result came before it"
        );
        Ok(())
    }

    pub fn delivered(&self, shared: &Shared) -> Option<Delivered> {
        let scenario = &shared.setup.scenario;
        let of_text = |text: &str| json!([{ "type": "text", "text": text }]).to_string();
        let Some(Final { content, object, .. }) = &self.answer else {
            let task = &scenario.task;
            let fits = task.answer_type.is_none() || task.typed_fallback;
            let is_due = self.due == Some(Ending::Denied) && scenario.fallback_answer && fits;
            let text = is_due.then(|| task.fallback_answer())?;
            let object = task.answer_type.map(|_| text.clone());
            return Some(Delivered { blocks: of_text(&text), object, is_fallback: true });
        };
        let blocks = match object {
            Some(object) => of_text(object),
            None if content.starts_with('[') => content.clone(),
            None => ["[", content, "]"].concat(),
        };
        Some(Delivered { blocks, object: object.clone(), is_fallback: self.plain })
    }

    pub fn forced_by(&self) -> Option<Limit> {
        self.answer.as_ref()?.forced_by
    }

    /// Whether `answer` is what the record has to hold.
    pub fn is_answer(&self, shared: &Shared, answer: Option<&Answer>) -> bool {
        let (answer, expected) = match (answer, self.delivered(shared)) {
            (Some(answer), Some(expected)) => (answer, expected),
            (answer, expected) => return answer.is_none() && expected.is_none(),
        };
        let task = &shared.setup.scenario.task;
        let reads_well = match task.answer_type.zip(expected.object.as_ref()) {
            Some((kind, object)) => kind.read(answer) == object.parse::<Value>().ok(),
            None => self.answer.is_some() || answer.text() == task.fallback_answer(),
        };
        same_json(&answer.content, &expected.blocks)
            && answer.structured == expected.object
            && (answer.forced_by, answer.fallback) == (self.forced_by(), expected.is_fallback)
            && reads_well
    }
}
