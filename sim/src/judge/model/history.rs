//! Holds a request's messages, or a record's, to what the model said and the tools returned.

use samploop::protocol::Json;
use serde_json::Value;

use super::{Shared, Verdict, results, run::Run};
use crate::judge::ensure;

impl Run {
    /// Checks that `messages` are the innermost loop's so far and its finished turn, if it has one,
    /// and makes them its history.
    pub fn extend_history(&mut self, shared: &mut Shared, messages: Json<'_>) -> Verdict {
        let mut added = self.after_history(shared, messages)?;
        self.check_misfit(shared, &mut added)?;
        if self.frame.turn.is_some() {
            let [said, results] = [added.next(), added.next()]
                .map(|message| message.unwrap_or(Json::ABSENT).get("content"));
            ensure!(said.exists(), HistoryChanged, "the model's last message is left out");
            self.check_turn(shared, said, results)?;
        }
        ensure!(
            added.next().is_none(),
            HistoryChanged,
            "the history has a message that nobody sent"
        );
        self.frame.messages = messages.items().count();
        messages.raw().clone_into(&mut self.frame.history);
        self.frame.turn = None;
        self.has_unreported_commit &= !self.parents.is_empty();
        Ok(())
    }

    /// Checks that `messages` start with the innermost loop's history, and returns the rest.
    pub fn after_history<'a>(
        &self,
        shared: &Shared,
        messages: Json<'a>,
    ) -> Verdict<impl Iterator<Item = Json<'a>> + use<'a>> {
        let frame = &self.frame;
        let mut known = frame.messages;
        if known > 0 {
            let same = messages.raw().starts_with(&frame.history[..frame.history.len() - 1])
                || starts_with(messages, &frame.history);
            ensure!(same, HistoryChanged, "the messages of the last request are not repeated");
        } else {
            let seeded =
                shared.setup.history.as_ref().filter(|_| !self.plain && frame.tool.is_none());
            ensure!(
                seeded.is_none_or(|seeded| starts_with(messages, &seeded.messages)),
                HistoryChanged,
                "the earlier messages are left out"
            );
            known = seeded.map_or(0, |seeded| seeded.count);
            known += self.check_prompt(shared, messages.items().skip(known))?;
        }
        Ok(messages.items().skip(known))
    }

    fn check_turn(&mut self, shared: &mut Shared, said: Json<'_>, results: Json<'_>) -> Verdict {
        let uses = || said.one_or_many().filter(|block| block.get("type").is("tool_use"));
        for (index, block) in uses().enumerate() {
            self.rename(shared, index, &block.get("id").as_str().unwrap_or_default());
        }
        let Some(turn) = &self.frame.turn else { return Ok(()) };
        if said.raw() != turn.content {
            let blocks = |content: Value| {
                if let Value::Array(blocks) = content { blocks } else { vec![content] }
            };
            let mut expected = blocks(serde_json::from_str(&turn.content).unwrap_or_default());
            for (block, tool_use) in
                expected.iter_mut().filter(|block| block["type"] == "tool_use").zip(&turn.uses)
            {
                block["id"] = tool_use.id.as_str().into();
            }
            ensure!(
                blocks(said.to_value()) == expected,
                HistoryChanged,
                "the model's last message does not come back as it was"
            );
        }
        let mut results = results.one_or_many();
        for tool_use in &turn.uses {
            let result = results.next().filter(|result| result.get("toolUseId").is(&tool_use.id));
            results::check(shared, tool_use, result.unwrap_or(Json::ABSENT))?;
        }
        Ok(())
    }
}

fn starts_with(messages: Json<'_>, earlier: &str) -> bool {
    let (all, earlier) = (messages.to_value(), serde_json::from_str::<Vec<Value>>(earlier));
    all.as_array().zip(earlier.ok()).is_some_and(|(all, earlier)| all.starts_with(&earlier))
}
