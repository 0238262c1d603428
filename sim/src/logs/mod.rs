//! Reads MCP traffic, requests to providers and agents' sessions as other tools save them, and has
//! the [`Audit`](crate::judge::wire::Audit) judge them.
//!
//! ```
//! use samploop::admit::Rule;
//! use samploop_sim::{audit::Audit, logs};
//!
//! let log = r#"09:00:01 [debug] [server -> editor] {"jsonrpc":"2.0","id":0,"method":"sampling/create"}"#;
//! let judged = logs::judge(log.as_bytes(), &Audit::unlimited_policy());
//! assert_eq!(judged.findings[0].rule, Rule::WrongMethod);
//! ```

mod arrays;
mod excerpt;
mod head;
mod input;
mod inspector;
mod layout;
mod lines;
mod message;
mod placeholders;
mod recordings;
mod sessions;
mod traffic;
mod unread;
mod wrappers;
mod yaml;
mod yaml_json;

use std::{collections::BTreeSet, io::Read};

pub use excerpt::Excerpt;
pub(crate) use excerpt::{SHOWN, is_data};
pub use input::MAX_BYTES;
pub use message::{Message, Place};
use samploop::Policy;

use crate::judge::wire::{Finding, Stop, Unjudged};

/// What a log holds, in the order of the wire.
pub enum Event<'a> {
    /// A message and the rules that it breaks. A finding's `line` is that of the faulty value.
    Message(&'a Message<'a>, &'a [Finding]),
    /// Something that could not be judged, so that no verdict holds for the whole log.
    Problem(Problem),
}

/// A damaged message, a limit that was passed, or a failure to read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Problem {
    pub line: u64,
    pub cause: String,
}

/// What is known at the end of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// What the file was recognised as.
    pub format: Option<String>,
    /// How many messages were judged.
    pub messages: u64,
    /// If none was, what the file holds instead.
    pub instead: Option<String>,
    /// Why some rules were not judged.
    pub unjudged: BTreeSet<Unjudged>,
    /// How many findings were dropped, since the provider is recorded to have accepted the request.
    pub overruled: u64,
    /// How many other lines quote a message, as a server's own debug output does.
    pub echoes: u64,
    /// Why the earliest run without an answer stopped.
    pub stop: Option<Stop>,
}

/// All that [`read`] tells of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Judged {
    pub findings: Vec<Finding>,
    pub problems: Vec<Problem>,
    pub summary: Summary,
}

/// Judges a log in any known format as a stream, in memory that does not grow with its length.
pub fn read(mut log: impl Read, policy: &Policy, mut sink: impl FnMut(Event<'_>)) -> Summary {
    let mut traffic = traffic::Traffic::new(policy, &mut sink);
    let read = lines::read(&mut input::Input::new(&mut log), &mut traffic);
    traffic.finish(read)
}

/// [`read`], for a log whose findings fit in memory.
pub fn judge(log: &[u8], policy: &Policy) -> Judged {
    let (mut findings, mut problems) = (Vec::new(), Vec::new());
    let summary = read(log, policy, |event| match event {
        Event::Message(_, found) => findings.extend_from_slice(found),
        Event::Problem(problem) => problems.push(problem),
    });
    Judged { findings, problems, summary }
}

/// `text` in UTF-8, whichever encoding its byte-order mark names.
pub fn decoded<R: Read>(text: R) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(text)
}

impl Problem {
    fn new(line: u64, cause: impl ToString) -> Self {
        Self { line, cause: cause.to_string() }
    }

    /// `error` is from parsing a text that starts at `start`.
    fn damaged(start: Place, error: &serde_json::Error) -> Self {
        let line = start.line + error.line().saturating_sub(1) as u64;
        let column = error.column() + if line == start.line { start.column } else { 0 };
        let text = error.to_string();
        let cause = text.split(" at line ").next().unwrap_or_default();
        match cause {
            // The end of a file is on the line after its last.
            _ if error.is_eof() => {
                Self::new(start.line.max(line - u64::from(error.column() == 0)), CUT_SHORT)
            }
            "recursion limit exceeded" => Self::new(line, TOO_DEEP),
            _ => Self::new(line, format_args!("the message is damaged at byte {column}: {cause}")),
        }
    }
}

const TOO_DEEP: &str = "the message nests over 127 levels deep";
const CUT_SHORT: &str = "the message is cut short";
