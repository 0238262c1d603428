//! Roles, ids and the balance of tool uses and results.

use compact_str::CompactString;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    Context,
    finding::{Findings, Quote, report},
};
use crate::protocol::{Block, Json, Kind};

/// This many uses are searched faster than they are hashed, and need no allocation.
const FEW: usize = 4;

/// What admission remembers of the messages so far, so that only new ones need reading.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct History {
    messages: usize,
    uses: SmallVec<[Uses; FEW]>,
    /// Where in `uses` each id was last used, for those past the first few.
    later: Option<HashMap<CompactString, usize>>,
}

/// The uses of one id in one message, which should be exactly one.
#[derive(Clone, Debug)]
struct Uses {
    id: CompactString,
    message: usize,
    count: usize,
    results: usize,
}

/// A use that the next message has to answer.
pub(super) struct Open<'a> {
    block: Json<'a>,
    id: Json<'a>,
    index: usize,
    /// How many uses before it in its message share its id.
    twins: usize,
}

/// What one message was found to hold.
#[derive(Default)]
pub(super) struct Contents {
    pub uses: bool,
    pub results: bool,
}

impl History {
    /// How many messages have been admitted.
    pub fn messages(&self) -> usize {
        self.messages
    }

    /// Admits the messages that follow those already seen, up to the end of a request.
    pub(super) fn extend<'a>(
        &mut self,
        messages: impl Iterator<Item = Json<'a>>,
        context: &Context<'_>,
        findings: &mut Findings,
    ) {
        let mut open = SmallVec::new();
        for message in messages {
            let owed = std::mem::take(&mut open);
            self.message(message, context, &mut open, findings);
            self.settle(&owed, "in the next message", findings);
        }
        self.settle(&open, "before the request ends", findings);
    }

    pub(super) fn message<'a>(
        &mut self,
        message: Json<'a>,
        context: &Context<'_>,
        open: &mut SmallVec<[Open<'a>; 2]>,
        findings: &mut Findings,
    ) -> Contents {
        self.messages += 1;
        let mut contents = Contents::default();
        if !findings.required(message, "a message", message, Kind::Object) {
            return contents;
        }
        let [role, content, meta] = message.fields(["role", "content", "_meta"]);
        findings.optional("_meta", meta, Kind::Object);
        match content.kind() {
            Kind::Object => {}
            Kind::Array => {
                findings.needs_tools_revision(content, "arrays of content", context.revision)
            }
            _ => findings.mistyped(message, "content", content, "a block or an array of blocks"),
        }

        let mut other = None;
        for block in
            content.one_or_many().filter(|_| matches!(content.kind(), Kind::Object | Kind::Array))
        {
            match findings.block(block, context.revision) {
                Block::ToolResult { id, content, structured, .. } => {
                    contents.results = true;
                    findings.result_content(block, content, structured, context.policy);
                    self.result(block, id, findings);
                    continue;
                }
                Block::ToolUse { id, .. } => {
                    contents.uses = true;
                    open.push(Open { block, id, index: 0, twins: 0 });
                }
                _ => {}
            }
            other = other.or(Some(block));
        }
        // Only now, so that a result cannot answer a use in its own message.
        open.retain(|open| self.register(open, findings));

        if let Some(other) = other.filter(|_| contents.results) {
            report!(
                findings,
                MixedToolResult,
                Must,
                other,
                "this block shares a message with tool results"
            );
        }
        if findings.required(message, "role", role, Kind::String) {
            match (role.is("user"), role.is("assistant")) {
                (true, _) if contents.uses => report!(
                    findings,
                    WrongRole,
                    Must,
                    role,
                    "a tool use is sent under the user role"
                ),
                (_, true) if contents.results => report!(
                    findings,
                    WrongRole,
                    Must,
                    role,
                    "a tool result is sent under the assistant role"
                ),
                (true, _) | (_, true) => {}
                _ => report!(
                    findings,
                    WrongRole,
                    Must,
                    role,
                    "the role {} is neither user nor assistant",
                    Quote(role)
                ),
            }
        }
        contents
    }

    /// Enters a use. Returns false if it has no id that a result could name.
    fn register(&mut self, open: &mut Open<'_>, findings: &mut Findings) -> bool {
        let Some(id) = open.id.as_str() else { return false };
        if id.is_empty() {
            report!(findings, EmptyToolUseId, Policy, open.id, "this tool use has an empty id");
        }
        let earlier = self.find(&id).and_then(|index| Some((index, self.uses.get_mut(index)?)));
        match earlier {
            Some((index, uses)) if uses.message == self.messages => {
                report!(
                    findings,
                    DuplicateToolUseId,
                    Policy,
                    open.id,
                    "two tool uses in this message have the id {}",
                    Quote(open.id)
                );
                (open.index, open.twins) = (index, uses.count);
                uses.count += 1;
                return true;
            }
            Some(_) => report!(
                findings,
                ReusedToolUseId,
                Policy,
                open.id,
                "an earlier round already used the id {}",
                Quote(open.id)
            ),
            None => {}
        }
        let id = CompactString::new(id);
        open.index = self.uses.len();
        if open.index >= FEW {
            self.later.get_or_insert_default().insert(id.clone(), open.index);
        }
        self.uses.push(Uses { id, message: self.messages, count: 1, results: 0 });
        true
    }

    /// Where in `uses` the id was last used.
    fn find(&self, id: &str) -> Option<usize> {
        let later = self.later.as_ref().and_then(|later| later.get(id).copied());
        later.or_else(|| self.uses.iter().take(FEW).rposition(|uses| uses.id == id))
    }

    fn result(&mut self, block: Json<'_>, id: Json<'_>, findings: &mut Findings) {
        let Some(key) = id.as_str() else { return };
        let Some(uses) = self.find(&key).and_then(|index| self.uses.get_mut(index)) else {
            return report!(
                findings,
                UnexpectedToolResult,
                Must,
                block,
                "no earlier tool use has the id {}",
                Quote(id)
            );
        };
        uses.results += 1;
        if uses.results > uses.count {
            report!(
                findings,
                DuplicateToolResult,
                Policy,
                block,
                "tool use {} already has a result",
                Quote(id)
            );
        }
    }

    fn settle(&self, owed: &[Open<'_>], when: &str, findings: &mut Findings) {
        for open in owed {
            match self.uses.get(open.index).map_or(0, |uses| uses.results) {
                0 => report!(
                    findings,
                    MissingToolResult,
                    Must,
                    open.block,
                    "tool use {} has no result {when}",
                    Quote(open.id)
                ),
                results if results <= open.twins => {
                    report!(
                        findings,
                        MissingToolResult,
                        Policy,
                        open.block,
                        "two uses of the id {} share one result",
                        Quote(open.id)
                    );
                }
                _ => {}
            }
        }
    }
}
