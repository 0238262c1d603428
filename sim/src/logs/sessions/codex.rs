//! Codex's `~/.codex/sessions/**/rollout-*.jsonl`: Responses items in order, among other events.

use std::io;

use samploop::{admit::Level, protocol::Json};

use super::{Branch, Producer, Role, Store, Stored, Written};
use crate::{formats::Format, logs::Message};

pub(super) fn wrote(entry: Json<'_>) -> bool {
    let [kind, payload, record] = entry.fields(["type", "payload", "record_type"]);
    (kind.is("session_meta") || kind.is("response_item")) && payload.exists() || record.is("state")
}

#[derive(Default)]
pub(super) struct Codex {
    items: Vec<Stored>,
    /// Where in `items` each of the user's turns starts.
    turns: Vec<usize>,
    /// Numbers the replies. One lasts until its calls have their outputs, or the user speaks.
    reply: u32,
    unanswered: usize,
    has_start: bool,
    failed: bool,
}

impl Producer for Codex {
    fn read<'a>(
        &mut self,
        store: &mut Store,
        outer: &Message<'a>,
        entry: Json<'a>,
    ) -> io::Result<()> {
        let [kind, payload] = entry.fields(["type", "payload"]);
        match &*kind.as_str().unwrap_or_default() {
            "response_item" => return self.item(store, &outer.part(payload, None), payload),
            // Without a replacement, only the user's messages and a summary are left.
            "compacted" => {
                self.items = Vec::new();
                self.turns = Vec::new();
                self.has_start = true;
                for (item, message) in outer.parts(payload.get("replacement_history").items()) {
                    self.item(store, &message, item)?;
                }
            }
            "event_msg" if payload.get("type").is("thread_rolled_back") => {
                self.roll_back(payload.get("num_turns").as_i64().unwrap_or(0));
            }
            "event_msg" => self.failed |= payload.get("type").is("error"),
            "session_meta" | "" => self.has_start |= self.items.is_empty(),
            // Early versions wrote each item bare.
            _ if !payload.exists() => return self.item(store, outer, entry),
            _ => {}
        }
        Ok(())
    }

    fn live_branch(&mut self) -> Branch {
        let messages = std::mem::take(&mut self.items);
        Branch { messages, is_excerpt: !self.has_start, has_unlinked: false, failed: self.failed }
    }

    fn write(&mut self, items: &[Json<'_>], out: &mut Written) -> Format {
        out.json.push('[');
        for (index, &item) in items.iter().enumerate() {
            out.separate();
            out.copy(index, item);
        }
        out.json.push(']');
        Format::Responses
    }

    /// Codex saves fields that it does not send, and may send to any provider.
    fn is_native(&self) -> bool {
        false
    }

    /// For some kinds of call, Codex itself logs this as an error.
    fn level_once_filled_in(&self) -> Option<Level> {
        Some(Level::Policy)
    }
}

impl Codex {
    /// `message` is the text of `item`.
    fn item(&mut self, store: &mut Store, message: &Message<'_>, item: Json<'_>) -> io::Result<()> {
        let [kind, speaker, call] = item.fields(["type", "role", "call_id"]);
        let kind = kind.as_str().unwrap_or_default();
        let role = match &*kind {
            "message" if speaker.is("assistant") => Role::Assistant,
            "message" => Role::User,
            _ if kind.ends_with("_output") => Role::Result,
            _ if kind.ends_with("_call") => Role::Assistant,
            _ => return Ok(()),
        };
        let after_assistant = self.items.last().is_some_and(|last| last.role == Role::Assistant);
        match role {
            Role::Assistant => {
                let is_new = self.unanswered == 0 && !after_assistant;
                self.reply = self.reply.wrapping_add(is_new.into());
                self.unanswered += usize::from(call.as_str().is_some());
                self.failed = false;
            }
            Role::Result => self.unanswered = self.unanswered.saturating_sub(1),
            Role::User if speaker.is("user") && !is_context(item) => {
                self.turns.push(self.items.len());
                self.unanswered = 0;
            }
            Role::User => {}
        }
        self.items.push(store.put(message, role, self.reply)?);
        Ok(())
    }

    fn roll_back(&mut self, turns: i64) {
        let kept = self.turns.len().saturating_sub(usize::try_from(turns).unwrap_or(0));
        if let Some(&start) = self.turns.get(kept) {
            self.items.truncate(start);
            self.turns.truncate(kept);
            self.unanswered = 0;
            self.failed = false;
        }
    }
}

/// Whether Codex wrote this message in the user's name, so that it starts no turn.
fn is_context(message: Json<'_>) -> bool {
    let first = message.get("content").items().next();
    let text = first.and_then(|part| part.get("text").as_str()).unwrap_or_default();
    let text = text.trim();
    let tag = text.strip_prefix('<').and_then(|rest| rest.split(['>', ' ']).next());
    let is_element = tag.is_some_and(|tag| text.ends_with(&format!("</{tag}>")));
    is_element || text.starts_with("# AGENTS.md instructions")
}
