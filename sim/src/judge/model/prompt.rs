//! Holds a loop's first message to its task: the words, the images and the answer's type.

use samploop::protocol::Json;
use serde_json::Value;

use super::{Shared, Verdict, run::Run};
use crate::{actors::server::TaskSpec, judge::ensure};

impl Run {
    /// Checks the start of `messages`, and returns how many hold the prompt.
    pub fn check_prompt<'a>(
        &self,
        shared: &Shared,
        messages: impl Iterator<Item = Json<'a>>,
    ) -> Verdict<usize> {
        let untouched = TaskSpec::default();
        let task = if self.frame.tool.is_none() { &shared.setup.scenario.task } else { &untouched };
        // A client without tools may not know arrays of blocks.
        let count = if self.plain { task.images.len() + 1 } else { 1 };
        let contents = messages.take(count).filter(|message| message.get("role").is("user"));
        let mut blocks = contents.flat_map(|message| message.get("content").one_or_many());
        for (bytes, mime_type) in task.images() {
            let block = blocks.next().unwrap_or(Json::ABSENT);
            let [kind, data, stated] = block.fields(["type", "data", "mimeType"]);
            let encoded = base64_simd::STANDARD.encode_to_string(bytes);
            let is_whole = kind.is("image") && stated.is(mime_type) && data.is(&encoded);
            ensure!(is_whole, HistoryChanged, "the first request lacks an image of its prompt");
        }
        let text = blocks.next().and_then(|block| block.get("text").as_str());
        let rest = text.as_ref().and_then(|text| text.strip_prefix(&self.frame.prompt));
        let is_whole = rest.is_some_and(|rest| rest.is_empty() || task.answer_type.is_some());
        ensure!(
            is_whole && blocks.next().is_none(),
            HistoryChanged,
            "the first request does not hold its prompt"
        );
        let shown = rest.and_then(|rest| rest[rest.find('{')?..].parse::<Value>().ok());
        let schema = task.answer_type.map(|kind| kind.schema());
        ensure!(shown == schema, WrongRequest, "the prompt does not end in the answer's schema");
        Ok(count)
    }
}
