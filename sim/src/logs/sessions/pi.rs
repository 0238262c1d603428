//! pi's `~/.pi/agent/sessions/*/*.jsonl`, which OpenClaw writes too.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use samploop::{
    admit::Level,
    protocol::{Json, Kind, WriteJson},
};

use super::{
    Branch, Producer, Role, Store, Stored, Written,
    tree::{Id, Node, Tree, id},
    turns::{Block, SOME_TEXT, Turns},
};
use crate::{formats::Format, logs::Message};

pub(super) fn is_header(entry: Json<'_>) -> bool {
    let [kind, id, folder] = entry.fields(["type", "id", "cwd"]);
    kind.is("session") && id.exists() && folder.exists()
}

pub(super) fn wrote(entry: Json<'_>) -> bool {
    let [kind, parent, message] = entry.fields(["type", "parentId", "message"]);
    let is_own = message.get("role").is("toolResult") || message.get("stopReason").exists();
    is_header(entry) || kind.is("message") && parent.exists() && is_own
}

#[derive(Default)]
pub(super) struct Pi {
    tree: Tree,
    /// How many entries there have been, the header among them.
    entries: u64,
    last: Option<(Id, usize)>,
    has_header: bool,
    /// These are all by the index of their node.
    compactions: BTreeMap<usize, Compaction>,
    /// Edits, each with the entry that it changes and whether it leaves that out.
    edits: BTreeMap<usize, (Id, bool)>,
    failures: BTreeSet<usize>,
}

/// A compaction names the first entry that it keeps, or holds copies of those messages.
struct Compaction {
    first_kept: Option<Id>,
    retained: Vec<Stored>,
}

/// Entries of version 1 have no ids, and are known by their number in the file.
fn id_of_number(number: u64) -> Id {
    Id::MIN.saturating_add(number)
}

impl Producer for Pi {
    fn read<'a>(
        &mut self,
        store: &mut Store,
        outer: &Message<'a>,
        entry: Json<'a>,
    ) -> io::Result<()> {
        let [kind, own, parent, target] = entry.fields(["type", "id", "parentId", "targetId"]);
        let own = id(own).unwrap_or(id_of_number(self.entries));
        self.entries += 1;
        let kind = kind.as_str().unwrap_or_default();
        let mut node = Node { parent: self.last.map(|(last, _)| last), message: None };
        if parent.exists() {
            node.parent = id(parent);
        }
        match &*kind {
            "session" => {
                self.has_header = true;
                return Ok(());
            }
            "message" => {
                let message = entry.get("message");
                node.message =
                    keep(store, &outer.part(message, None), message, self.entries as u32)?;
            }
            "custom_message" | "branch_summary" => {
                node.message = Some(store.put(&outer.part(entry, None), Role::User, 0)?);
            }
            "leaf" => node.parent = id(target),
            _ => {}
        }
        let index = self.tree.add(own, node);
        self.last = Some((own, index));
        if kind == "compaction" {
            self.compactions.insert(index, Compaction::read(store, outer, entry)?);
        } else if let Some(target) = id(target).filter(|_| kind == "context_edit") {
            self.edits.insert(index, (target, entry.get("replacement").kind() == Kind::Null));
        } else if entry.get("message").get("stopReason").is("error") {
            self.failures.insert(index);
        }
        Ok(())
    }

    fn live_branch(&mut self) -> Branch {
        let tree = std::mem::take(&mut self.tree);
        let path = tree.path(self.last.map(|(_, index)| index));
        let (mut live, mut messages) = (&path[..], Vec::new());
        if let Some(at) = path.iter().rposition(|index| self.compactions.contains_key(index))
            && let Some(Compaction { first_kept, retained }) = self.compactions.remove(&path[at])
        {
            let first = first_kept.and_then(|id| tree.find(id)).filter(|_| retained.is_empty());
            let start = path[..at].iter().position(|&index| Some(index) == first);
            live = &path[start.unwrap_or(at)..];
            messages = retained;
        }
        let edits = live.iter().filter_map(|index| self.edits.get(index));
        let left_out: BTreeMap<_, _> = edits.map(|&(id, is_out)| (tree.find(id), is_out)).collect();
        let sent = live.iter().filter(|&&index| left_out.get(&Some(index)) != Some(&true));
        messages.reserve_exact(live.len());
        messages.extend(sent.filter_map(|&index| tree.nodes[index].message));

        let is_said =
            |index: &&usize| tree.nodes[**index].message.is_some() || self.failures.contains(index);
        let is_broken = tree.is_broken(live) && live.len() == path.len();
        Branch {
            messages,
            is_excerpt: !self.has_header,
            has_unlinked: is_broken && self.has_header,
            failed: live.iter().rfind(is_said).is_some_and(|index| self.failures.contains(index)),
        }
    }

    fn write(&mut self, messages: &[Json<'_>], out: &mut Written) -> Format {
        let mut turns = Turns::default();
        for (index, &message) in messages.iter().enumerate() {
            let by_assistant = message.get("role").is("assistant");
            // Once the user has spoken, pi has closed the round, and a result belongs to none.
            let follows_user = index > 0 && !is_in_round(messages[index - 1]);
            if follows_user && message.get("role").is("toolResult") {
                turns.add(true, (index, Json::ABSENT));
            }
            let blocks = message.get("content").items().filter(|_| by_assistant);
            let mut calls = blocks.filter(|block| block.get("type").is("toolCall")).peekable();
            if calls.peek().is_none() {
                turns.add(by_assistant, (index, message));
            }
            calls.for_each(|call| turns.add(true, (index, call)));
        }
        out.json.push('[');
        turns.write(out, write_block);
        Format::Anthropic
    }

    /// pi translates its messages for whichever provider is chosen.
    fn is_native(&self) -> bool {
        false
    }

    fn level_once_filled_in(&self) -> Option<Level> {
        None
    }
}

impl Compaction {
    fn read<'a>(store: &mut Store, outer: &Message<'a>, entry: Json<'a>) -> io::Result<Self> {
        let [first, number, tail] =
            entry.fields(["firstKeptEntryId", "firstKeptEntryIndex", "retainedTail"]);
        let number = number.as_i64().and_then(|number| u64::try_from(number).ok());
        let mut retained = Vec::new();
        for (reply, (message, text)) in (1..u32::MAX).rev().zip(outer.parts(tail.items())) {
            retained.extend(keep(store, &text, message, reply)?);
        }
        Ok(Self { first_kept: id(first).or(number.map(id_of_number)), retained })
    }
}

/// Stores the `text` of `message`, unless pi leaves it out of what it sends.
fn keep(
    store: &mut Store,
    text: &Message<'_>,
    message: Json<'_>,
    reply: u32,
) -> io::Result<Option<Stored>> {
    let [role, stop, excluded] = message.fields(["role", "stopReason", "excludeFromContext"]);
    let role = match &*role.as_str().unwrap_or_default() {
        "assistant" if stop.is("error") || stop.is("aborted") => return Ok(None),
        "assistant" => Role::Assistant,
        "toolResult" => Role::Result,
        "" | "system" => return Ok(None),
        _ if excluded.is_true() => return Ok(None),
        _ => Role::User,
    };
    store.put(text, role, reply).map(Some)
}

fn is_in_round(message: Json<'_>) -> bool {
    message.get("role").is("assistant") || message.get("role").is("toolResult")
}

/// `value` is a call, or any other message.
fn write_block(out: &mut Written, (message, value): Block<'_>) {
    let write_id = |out: &mut Written, id: Json<'_>| match id.kind() {
        Kind::String => out.copy(message, id),
        _ => out.json.push_str(r#""""#),
    };
    if value.get("type").is("toolCall") {
        out.json.raw(r#"{"type":"tool_use","name":"tool","input":{},"id":"#);
        write_id(out, value.get("id"));
        out.json.push('}');
    } else if value.get("role").is("toolResult") {
        out.json.raw(r#"{"type":"tool_result","tool_use_id":"#);
        write_id(out, value.get("toolCallId"));
        out.json.raw(r#","content":["#);
        for text in value.get("content").items().filter(|block| block.get("type").is("text")) {
            out.separate();
            out.copy(message, text);
        }
        out.json.raw("]}");
    } else {
        out.json.raw(SOME_TEXT);
    }
}
