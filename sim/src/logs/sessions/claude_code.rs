//! Claude Code's `~/.claude/projects/*/*.jsonl`.
//!
//! Each block of a reply is an entry of its own, and a result is the child of its call. So parallel
//! calls fork the tree, and some of their results lie beside the path to the latest message.

use std::{collections::BTreeMap, io};

use rustc_hash::{FxHashMap, FxHashSet};
use samploop::{
    admit::Level,
    protocol::{Json, Kind},
};

use super::{
    Branch, Producer, Role, Store, Stored, Written,
    tree::{Id, Node, Tree, id},
    turns::{SOME_TEXT, Turns},
};
use crate::{formats::Format, logs::Message};

pub(super) fn wrote(entry: Json<'_>) -> bool {
    let [parent, uuid, side] = entry.fields(["parentUuid", "uuid", "isSidechain"]);
    parent.exists()
        && uuid.exists()
        && (side.exists() || entry.get("message").get("content").exists())
}

#[derive(Default)]
pub(super) struct ClaudeCode {
    tree: Tree,
    /// Numbers the replies, by their ids.
    replies: FxHashMap<Id, u32>,
    /// The latest message of the conversation itself, and whether it reports a failed request.
    leaf: Option<(usize, bool)>,
    /// The same of a subagent's, which may be all that the file holds.
    side_leaf: Option<(usize, bool)>,
    /// How many conversations start in the file, other than after a compaction.
    starts: usize,
    /// The messages that the latest compaction kept.
    preserved: Option<Preserved>,
    /// Whether the latest reply is Claude's. Other models are reached through gateways.
    is_claude: bool,
    /// The ids of the calls in earlier windows.
    calls: FxHashSet<Id>,
}

struct Preserved {
    /// The entry that they now follow.
    anchor: Id,
    /// They, in order. Where the file names only the first and the last, the rest stay linked.
    listed: Vec<Id>,
    last: Id,
}

impl Preserved {
    fn read(metadata: Json<'_>) -> Option<Self> {
        let [messages, segment] = metadata.fields(["preservedMessages", "preservedSegment"]);
        let listed: Vec<_> = messages.get("uuids").items().filter_map(id).collect();
        if let Some(&last) = listed.last() {
            return Some(Self { anchor: id(messages.get("anchorUuid"))?, listed, last });
        }
        let [anchor, head, tail] = segment.fields(["anchorUuid", "headUuid", "tailUuid"]).map(id);
        Some(Self { anchor: anchor?, listed: vec![head?], last: tail? })
    }

    /// Puts them between the anchor and what followed it.
    fn relink(&self, tree: &mut Tree) {
        if self.listed.iter().chain([&self.last]).any(|&id| tree.find(id).is_none()) {
            return;
        }
        for node in tree.nodes.iter_mut().filter(|node| node.parent == Some(self.anchor)) {
            node.parent = Some(self.last);
        }
        let parents = [&self.anchor].into_iter().chain(&self.listed);
        for (&parent, &child) in parents.zip(&self.listed) {
            if let Some(index) = tree.find(child) {
                tree.nodes[index].parent = Some(parent);
            }
        }
    }
}

impl Producer for ClaudeCode {
    fn read<'a>(
        &mut self,
        store: &mut Store,
        outer: &Message<'a>,
        entry: Json<'a>,
    ) -> io::Result<()> {
        let [uuid, parent, kind, message] = entry.fields(["uuid", "parentUuid", "type", "message"]);
        let Some(uuid) = id(uuid).filter(|_| parent.exists()) else { return Ok(()) };
        let [content, reply, model] = message.fields(["content", "id", "model"]);
        let role = match &*kind.as_str().unwrap_or_default() {
            "assistant" => Some(Role::Assistant),
            "user" if content.items().any(is_result) => Some(Role::Result),
            "user" => Some(Role::User),
            _ => None,
        };
        // A failed request is shown as a message of the assistant's, and never sent.
        let failed = entry.get("isApiErrorMessage").is_true();
        let mut node = Node { parent: id(parent), message: None };
        if let Some(role) = role.filter(|_| !failed) {
            let next = self.replies.len() as u32;
            let reply = match role {
                Role::Assistant => *self.replies.entry(id(reply).unwrap_or(uuid)).or_insert(next),
                _ => 0,
            };
            node.message = Some(store.put(&outer.part(message, None), role, reply)?);
        }
        let is_side = entry.get("isSidechain").is_true();
        let is_compaction = entry.get("subtype").is("compact_boundary");
        if is_compaction {
            node.parent = None;
            self.preserved = Preserved::read(entry.get("compactMetadata"));
        }
        let is_new = self.tree.find(uuid).is_none();
        self.starts += usize::from(is_new && node.parent.is_none() && !is_compaction && !is_side);
        let index = self.tree.add(uuid, node);
        if role.is_some() {
            *(if is_side { &mut self.side_leaf } else { &mut self.leaf }) = Some((index, failed));
        }
        if let Some(model) = model.as_str().filter(|model| model != "<synthetic>") {
            self.is_claude = model.contains("claude");
        }
        Ok(())
    }

    fn live_branch(&mut self) -> Branch {
        let mut tree = std::mem::take(&mut self.tree);
        let Some((mut leaf, failed)) = self.leaf.or(self.side_leaf) else {
            return Branch::default();
        };
        if let Some(preserved) = &self.preserved {
            preserved.relink(&mut tree);
            if tree.find(preserved.anchor) == Some(leaf) {
                leaf = tree.find(preserved.last).unwrap_or(leaf);
            }
        }
        let path = tree.path(Some(leaf));
        let is_broken = tree.is_broken(&path);
        let is_excerpt = is_broken && self.starts == 0;
        Branch {
            messages: with_parallel_results(&tree, &path),
            is_excerpt,
            has_unlinked: self.starts > 1 || is_broken && path.first() != Some(&0),
            failed,
        }
    }

    fn write(&mut self, messages: &[Json<'_>], out: &mut Written) -> Format {
        out.json.push('[');
        self.recall_calls(messages, out);
        let mut turns = Turns::default();
        let mut reply = None;
        for (index, &message) in messages.iter().enumerate() {
            let by_assistant = message.get("role").is("assistant");
            let is_same_reply = by_assistant && reply.is_some() && reply == id(message.get("id"));
            if by_assistant {
                reply = id(message.get("id"));
            }
            for block in message.get("content").one_or_many() {
                // A tool may finish while later calls of its reply are still arriving.
                match turns.0.iter_mut().rfind(|turn| turn.by_assistant).filter(|_| is_same_reply) {
                    Some(turn) => turn.blocks.push((index, block)),
                    None => turns.add(by_assistant, (index, block)),
                }
            }
        }
        // Claude Code moves results to the front of their turn, and tidies blank texts.
        for turn in &mut turns.0 {
            turn.blocks.sort_by_key(|&(_, block)| !is_result(block));
        }
        turns.write(out, |out, (message, block)| {
            if block.kind() == Kind::String || block.get("type").is("text") {
                out.json.push_str(SOME_TEXT);
            } else {
                out.copy(message, block);
            }
        });
        Format::Anthropic
    }

    fn is_native(&self) -> bool {
        self.is_claude
    }

    /// It saves a result for a call that was interrupted, so a sound file lacks none.
    fn level_once_filled_in(&self) -> Option<Level> {
        Some(Level::Must)
    }
}

impl ClaudeCode {
    /// Ids must differ over the whole history. So for each call that takes the id of one in an
    /// earlier window, this writes a round that stands for that one.
    fn recall_calls(&mut self, messages: &[Json<'_>], out: &mut Written) {
        let blocks = messages.iter().flat_map(|message| message.get("content").items());
        let calls = blocks.filter(|block| block.get("type").is("tool_use"));
        let ids = calls.filter_map(|call| Some((id(call.get("id"))?, call.get("id").raw())));
        for (hash, raw) in BTreeMap::from_iter(ids) {
            let is_new = self.calls.insert(hash);
            if !is_new {
                out.separate();
                out.json += &format!(
                    r#"{{"role":"assistant","content":[{{"type":"tool_use","id":{raw},"name":"earlier","input":{{}}}}]}},{{"role":"user","content":[{{"type":"tool_result","tool_use_id":{raw},"content":"…"}}]}}"#
                );
            }
        }
    }
}

fn is_result(block: Json<'_>) -> bool {
    block.get("type").is("tool_result")
}

/// The messages on `path`, and for each reply on it the calls and results that lie beside it.
fn with_parallel_results(tree: &Tree, path: &[usize]) -> Vec<Stored> {
    let with_role = |index: usize, role| tree.nodes[index].message.filter(|it| it.role == role);
    let mut is_taken = vec![false; tree.nodes.len()];
    path.iter().for_each(|&index| is_taken[index] = true);
    // A call has one result. Another child of its entry is from a branch that was left.
    let mut is_answered = vec![false; tree.nodes.len()];
    for &index in path.iter().filter(|&&index| with_role(index, Role::Result).is_some()) {
        if let Some(parent) = tree.parent(index) {
            is_answered[parent] = true;
        }
    }

    let mut beside: BTreeMap<u32, Vec<Stored>> = BTreeMap::new();
    for index in 0..tree.nodes.len() {
        let Some(result) = with_role(index, Role::Result).filter(|_| !is_taken[index]) else {
            continue;
        };
        let Some(parent) = tree.parent(index).filter(|&parent| !is_answered[parent]) else {
            continue;
        };
        let Some(call) = with_role(parent, Role::Assistant) else { continue };
        let round = beside.entry(call.reply).or_default();
        if !is_taken[parent] {
            round.push(call);
        }
        round.push(result);
        is_taken[parent] = true;
        is_answered[parent] = true;
    }

    let mut messages = Vec::with_capacity(path.len());
    for message in path.iter().rev().filter_map(|&index| tree.nodes[index].message) {
        if message.role == Role::Assistant {
            messages.extend(beside.remove(&message.reply).into_iter().flatten().rev());
        }
        messages.push(message);
    }
    messages.reverse();
    messages
}
