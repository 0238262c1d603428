//! The session files of coding agents, judged as the history that the agent would send next.
//!
//! Which messages are in that history is known only at the end of the file, after every rewind and
//! compaction. So they wait in a [`Store`], and are then judged a window at a time.

mod claude_code;
mod codex;
mod pi;
mod store;
mod tree;
mod turns;
mod window;

use std::io;

use samploop::{
    admit::{Level, Rule},
    protocol::Json,
};

use self::{
    store::{Role, Store, Stored},
    window::Written,
};
use super::{Message, Problem, layout::Layout, traffic::Traffic};
use crate::formats::Format;

/// What is particular to the program that wrote a session.
trait Producer {
    /// Takes the next `entry`, a value in the text of `outer`.
    fn read<'a>(
        &mut self,
        store: &mut Store,
        outer: &Message<'a>,
        entry: Json<'a>,
    ) -> io::Result<()>;

    fn live_branch(&mut self) -> Branch;

    /// Writes some whole rounds of the branch as an array of messages, and returns its format.
    fn write(&mut self, messages: &[Json<'_>], out: &mut Written) -> Format;

    /// Whether the provider is known to hold the session to more than the pairing of calls.
    fn is_native(&self) -> bool;

    /// How grave a missing result is if the provider has replied since, so that the agent must have
    /// filled one in. `None` if it always does.
    fn level_once_filled_in(&self) -> Option<Level>;
}

#[derive(Default)]
struct Branch {
    messages: Vec<Stored>,
    /// Whether the file is only the later part of a session.
    is_excerpt: bool,
    /// Whether it has entries that may be of this conversation, and are not linked to it.
    has_unlinked: bool,
    /// Whether the last request failed.
    failed: bool,
}

pub(super) struct Session {
    producer: Box<dyn Producer>,
    store: Store,
    /// Where it starts.
    line: u64,
}

/// The rules that hold whichever provider gets the history.
fn is_universal(rule: Rule) -> bool {
    use Rule::*;
    matches!(
        rule,
        DuplicateToolUseId
            | EmptyToolUseId
            | MissingToolResult
            | UnexpectedToolResult
            | DuplicateToolResult
            | ResultBudget
            | SensitiveData
    )
}

fn producer_of(entry: Json<'_>) -> Option<(Layout, Box<dyn Producer>)> {
    if claude_code::wrote(entry) {
        Some((Layout::ClaudeCode, Box::<claude_code::ClaudeCode>::default()))
    } else if codex::wrote(entry) {
        Some((Layout::Codex, Box::<codex::Codex>::default()))
    } else if pi::wrote(entry) {
        Some((Layout::Pi, Box::<pi::Pi>::default()))
    } else {
        None
    }
}

impl Traffic<'_> {
    /// Returns false unless `entry` starts a session, or follows the start of one and is no request.
    pub(super) fn session_entry<'a>(
        &mut self,
        outer: &Message<'a>,
        entry: Json<'a>,
    ) -> Result<bool, Problem> {
        let line = outer.start.line;
        let is_request = !entry.get("type").exists() && Format::of(entry).is_some();
        if is_request || entry.get("jsonrpc").exists() {
            return Ok(false);
        }
        if pi::is_header(entry) {
            self.end_session()?;
        }
        if self.session.is_none()
            && let Some((layout, producer)) = producer_of(entry)
        {
            self.layout = Some(layout);
            self.session = Some(Session { producer, store: Store::default(), line });
        }
        let Some(Session { producer, store, .. }) = &mut self.session else { return Ok(false) };
        producer.read(store, outer, entry).map_err(|error| not_stored(line, &error))?;
        Ok(true)
    }

    pub(super) fn end_session(&mut self) -> Result<(), Problem> {
        let Some(Session { mut producer, store, line }) = self.session.take() else {
            return Ok(());
        };
        window::judge(self, &mut *producer, store).map_err(|error| not_stored(line, &error))
    }
}

fn not_stored(line: u64, error: &io::Error) -> Problem {
    Problem::new(line, format_args!("a session this long needs a temporary file: {error}"))
}
