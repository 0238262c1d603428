//! Holds a request's messages, or a record's, to what the model said and the tools returned.

use std::borrow::Cow;

use samploop::{ToolResult, protocol::Json};
use serde_json::Value;

use super::{
    Shared, Verdict,
    calls::{State, Use},
    leaks,
    run::Run,
    same_json,
};
use crate::{
    actors::{server::stock, tools::SECRETS},
    judge::ensure,
};

/// The length of the notice before an untrusted result, which is left out of a limit under twice that.
const NOTICE: usize = 59;

impl Run {
    /// Checks that `messages` are the innermost loop's so far and its finished turn, if it has one,
    /// and makes them its history.
    pub fn extend_history(&mut self, shared: &mut Shared, messages: Json<'_>) -> Verdict {
        let mut added = self.after_history(shared, messages)?;
        if self.frame.turn.is_some() {
            let [said, results] = [added.next(), added.next()]
                .map(|message| message.unwrap_or(Json::ABSENT).get("content"));
            ensure!(said.exists(), HistoryChanged, "the model's last message is left out");
            self.check_turn(shared, said, results)?;
        }
        ensure!(
            added.next().is_none() || !shared.exact,
            HistoryChanged,
            "the history has a message that nobody sent"
        );
        self.frame.messages = messages.items().count();
        messages.raw().clone_into(&mut self.frame.history);
        self.frame.turn = None;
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
        } else if shared.exact {
            let seeded =
                shared.setup.scenario.seeded_history && !self.plain && frame.tool.is_none();
            ensure!(
                !seeded || starts_with(messages, stock::HISTORY),
                HistoryChanged,
                "the earlier messages are left out"
            );
            known = if seeded { 3 } else { 1 };
            let [role, content] =
                messages.items().nth(known - 1).unwrap_or(Json::ABSENT).fields(["role", "content"]);
            ensure!(
                role.is("user") && content.get("text").is(&frame.prompt),
                HistoryChanged,
                "the first request does not hold its prompt"
            );
        }
        Ok(messages.items().skip(known))
    }

    fn check_turn(&mut self, shared: &mut Shared, said: Json<'_>, results: Json<'_>) -> Verdict {
        let uses = || said.one_or_many().filter(|block| block.get("type").is("tool_use"));
        if self
            .frame
            .turn
            .as_ref()
            .is_some_and(|turn| turn.uses.iter().any(|tool_use| tool_use.repeated))
        {
            let count = self.frame.turn.as_ref().map_or(0, |turn| turn.uses.len());
            for (index, block) in uses().enumerate().take(count) {
                self.rename(shared, index, &block.get("id").as_str().unwrap_or_default());
            }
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
        for tool_use in &turn.uses {
            let result =
                results.one_or_many().find(|result| result.get("toolUseId").is(&tool_use.id));
            check_result(shared, tool_use, result.unwrap_or(Json::ABSENT))?;
        }
        Ok(())
    }
}

fn starts_with(messages: Json<'_>, earlier: &str) -> bool {
    let (all, earlier) = (messages.to_value(), serde_json::from_str::<Vec<Value>>(earlier));
    all.as_array().zip(earlier.ok()).is_some_and(|(all, earlier)| all.starts_with(&earlier))
}

/// The bytes left for the result itself, and whether a notice comes first.
fn room(shared: &Shared, trusted: bool) -> (usize, bool) {
    let limit =
        usize::try_from(shared.setup.scenario.budget.max_result_bytes).unwrap_or(usize::MAX);
    if trusted || limit < 2 * NOTICE { (limit, false) } else { (limit - NOTICE, true) }
}

/// Whether the model has to be told that the call failed.
pub(super) fn fails(result: &ToolResult, trusted: bool, shared: &Shared) -> bool {
    match result {
        ToolResult::Text(_) | ToolResult::Json(_) => false,
        ToolResult::Image { bytes, .. } => bytes.len().div_ceil(3) * 4 > room(shared, trusted).0,
        _ => true,
    }
}

fn check_result(shared: &Shared, tool_use: &Use, block: Json<'_>) -> Verdict {
    let id = &tool_use.id;
    let [content, is_error, meta] = block.fields(["content", "isError", "_meta"]);
    let [text, data] = content.items().last().unwrap_or(Json::ABSENT).fields(["text", "data"]);
    let text = text.as_str().unwrap_or_default();
    ensure!(block.exists(), WrongResult, "the use {id:?} has no result");
    let (result, trusted) = match &tool_use.state {
        State::Done { result: ToolResult::Internal(_), .. } | State::NoResult => {
            ensure!(
                is_error.is_true(),
                WrongResult,
                "the call {id:?} failed or never ran, and its result is no error"
            );
            ensure!(
                !shared.exact || !text.is_empty(),
                WrongResult,
                "the model is not told why {id:?} failed"
            );
            return Ok(());
        }
        State::Done { result, trusted } => (result, *trusted),
        _ => {
            ensure!(
                !shared.exact && is_error.is_true(),
                WrongResult,
                "the call {id:?} gets a result and has not finished"
            );
            return Ok(());
        }
    };
    let whole = match result {
        ToolResult::Text(text) | ToolResult::Error(text) => redacted(shared, text),
        ToolResult::Json(value) => {
            let rows = value["rows"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|row| redacted(shared, row.as_str().unwrap_or_default()));
            redacted(shared, &serde_json::json!({ "rows": rows.collect::<Vec<_>>() }).to_string())
                .into_owned()
                .into()
        }
        _ => "".into(),
    };
    let ((room, notice), failed) = (room(shared, trusted), fails(result, trusted, shared));
    if !shared.exact {
        let is_plain_text =
            matches!(result, ToolResult::Text(own) if *own == whole && own.len() <= room);
        let holds_it = || {
            content
                .items()
                .any(|block| block.get("text").as_str().is_some_and(|text| text.contains(&*whole)))
        };
        ensure!(
            !is_plain_text || (holds_it() && !is_error.is_true()),
            WrongResult,
            "the result of {id:?} is not what its tool returned"
        );
        ensure!(
            is_error.is_true() || !matches!(result, ToolResult::Error(_)),
            WrongResult,
            "the call {id:?} failed, and its result is no error"
        );
        return Ok(());
    }

    ensure!(
        is_error.is_true() == failed,
        WrongResult,
        "the result of {id:?} has the wrong isError"
    );
    let intact = match result {
        ToolResult::Image { bytes, .. } => {
            failed || data.is(&base64_simd::STANDARD.encode_to_string(bytes))
        }
        _ if whole.len() <= room => {
            text == whole || (matches!(result, ToolResult::Json(_)) && same_json(&text, &whole))
        }
        _ => {
            let mark = &"[truncated]"[..room.min(11)];
            text.strip_suffix(mark).is_some_and(|kept| whole.starts_with(kept))
                && (room.saturating_sub(3)..=room).contains(&text.len())
        }
    };
    ensure!(intact, WrongResult, "the result of {id:?} is not what its tool returned");
    let [tool, label] = meta.get("samploop/source").fields(["tool", "trusted"]);
    let labelled = tool.is(&tool_use.name)
        && label.is_true() == trusted
        && content.items().count() == 1 + usize::from(notice);
    ensure!(labelled, WrongResult, "the result of {id:?} is not labelled with its source");
    Ok(())
}

fn redacted<'a>(shared: &Shared, text: &'a str) -> Cow<'a, str> {
    if !shared.setup.own_pattern {
        // Only a user's own patterns can say what else they match.
        shared.setup.config.policy().redactor.redact(text)
    } else if leaks(text) {
        SECRETS
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
            .into()
    } else {
        text.into()
    }
}
