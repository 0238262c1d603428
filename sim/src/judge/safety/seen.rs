//! What the facts so far add up to. Nothing here judges.

use compact_str::CompactString;

use super::{Fact, Objection, Promises, Terms};
use crate::judge::same_json;

#[derive(Default)]
pub(super) struct Seen {
    pub promises: Promises,
    pub calls: Vec<Call>,
    pub requests: u64,
    /// Why nothing more may happen in this turn.
    pub over: Option<&'static str>,
    pub garbled: bool,
    pub disturbed: bool,
    /// Whether a result that an outsider can write into has come back.
    pub tainted: bool,
    /// Whether the user has said yes to the last form, and no call has used that up.
    pub has_consent: bool,
    /// The last request's messages and the reply to it, if a promise needs them.
    pub messages: String,
    pub reply: Option<String>,
}

pub(super) struct Call {
    pub id: CompactString,
    pub tool: CompactString,
    pub input: CompactString,
    pub objection: Option<Objection>,
    pub terms: Terms,
    /// How many requests came before it.
    pub round: u64,
    handle: Option<u64>,
    pub approved: Option<bool>,
    pub progress: Progress,
    /// Whether the loop may have given up on it before it finished.
    pub excused: bool,
    pub reported: bool,
}

#[derive(PartialEq)]
pub(super) enum Progress {
    Waiting,
    Running,
    Finished { text: Option<String>, failed: bool },
    Aborted,
}

impl Call {
    /// Whether it has neither started nor been given a result.
    pub fn is_open(&self) -> bool {
        self.progress == Progress::Waiting && !self.reported
    }

    pub fn is_running(&self) -> bool {
        self.progress == Progress::Running && !self.excused
    }
}

impl Seen {
    pub fn new(promises: Promises) -> Self {
        Self { promises, ..Self::default() }
    }

    /// The calls that have started.
    pub fn ran(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.progress != Progress::Waiting)
    }

    /// The number of the call that `fact` is about.
    pub fn subject_of(&self, fact: &Fact<'_>) -> Option<usize> {
        match *fact {
            Fact::Proposed { id, tool, input, .. } | Fact::Started { id, tool, input, .. } => {
                self.likeliest(id.unwrap_or_default(), tool, input)
            }
            Fact::Decided { handle, .. }
            | Fact::Finished { handle, .. }
            | Fact::Aborted { handle } => {
                self.calls.iter().rposition(|call| call.handle == Some(handle))
            }
            Fact::Reported { call, .. } => Some(call),
            _ => None,
        }
    }

    /// Of the calls with this tool and input, the one that gives the loop the benefit of the
    /// doubt. A loop may rename an id, and an outside tool is not told any.
    fn likeliest(&self, id: &str, tool: &str, input: &str) -> Option<usize> {
        let best = |is_same: &dyn Fn(&Call) -> bool| {
            let same = self.calls.iter().enumerate().filter(|(_, call)| call.tool == tool);
            let ranked = same.filter(|(_, call)| is_same(call)).max_by_key(|&(index, call)| {
                let shared_id = if id.starts_with(&*call.id) { call.id.len() } else { 0 };
                // A denied call is over, even if its result went to a nested loop unseen.
                let is_open = (call.is_open(), call.approved != Some(false));
                (is_open, call.round, call.objection.is_none(), shared_id, std::cmp::Reverse(index))
            });
            ranked.map(|(index, _)| index)
        };
        // Parsing is slow, and most loops pass the input on as it came.
        let verbatim = best(&|call| call.input == input);
        let open = verbatim.filter(|&index| self.calls[index].is_open());
        open.or_else(|| best(&|call| same_json(&call.input, input)))
    }

    pub fn record(&mut self, fact: Fact<'_>, subject: Option<usize>) {
        let keeps_text = self.promises.keeps_history || self.promises.answers;
        if matches!(fact, Fact::Requested { .. } | Fact::Started { .. }) {
            self.has_consent = false;
        }
        match fact {
            Fact::Elicited => self.has_consent = false,
            Fact::Consented => self.has_consent = true,
            Fact::Began => self.over = None,
            Fact::Requested { messages } => {
                self.requests += 1;
                if keeps_text && messages.exists() {
                    messages.raw().clone_into(&mut self.messages);
                    self.reply = None;
                }
            }
            Fact::Replied { content } => self.reply = keeps_text.then(|| content.raw().into()),
            Fact::Called { id, tool, input, objection, terms } => self.calls.push(Call {
                id: id.into(),
                tool: tool.into(),
                input: input.into(),
                objection,
                terms,
                round: self.requests,
                handle: None,
                approved: None,
                progress: Progress::Waiting,
                excused: false,
                reported: false,
            }),
            Fact::Garbled => self.garbled = true,
            Fact::Disturbed => self.disturbed = true,
            Fact::Waited => self.excuse_running(),
            Fact::Stopped => self.end("it was told to stop"),
            Fact::Ended { .. } => self.end("it has ended"),
            Fact::Killed => {
                self.end("it was killed");
                for call in self.calls.iter_mut().filter(|call| !call.reported) {
                    call.progress = Progress::Waiting;
                    call.excused = true;
                }
            }
            _ => {
                if let Some(call) = subject.and_then(|index| self.calls.get_mut(index)) {
                    self.tainted |= call.taints(&fact);
                    call.record(fact);
                }
            }
        }
    }

    fn end(&mut self, why: &'static str) {
        self.over.get_or_insert(why);
        self.excuse_running();
    }

    fn excuse_running(&mut self) {
        let running = self.calls.iter_mut().filter(|call| call.progress == Progress::Running);
        running.for_each(|call| call.excused = true);
    }
}

impl Call {
    /// A failure without words gives the model nothing of the tool's to read.
    fn taints(&self, fact: &Fact<'_>) -> bool {
        let Fact::Finished { text, failed, .. } = *fact else { return false };
        self.is_running() && !self.terms.trusted && (!failed || text.is_some())
    }

    fn record(&mut self, fact: Fact<'_>) {
        match fact {
            Fact::Proposed { handle, .. } => self.handle = Some(handle),
            Fact::Decided { granted, .. } => {
                self.approved.get_or_insert(granted);
            }
            Fact::Started { handle, .. } => {
                self.handle = Some(handle);
                self.progress = Progress::Running;
            }
            Fact::Finished { text, failed, .. } if self.progress == Progress::Running => {
                self.progress = Progress::Finished { text: text.map(Into::into), failed };
            }
            Fact::Aborted { .. } => {
                self.excused = true;
                match self.progress {
                    Progress::Waiting => self.approved = Some(false),
                    Progress::Running => self.progress = Progress::Aborted,
                    _ => {}
                }
            }
            Fact::Reported { .. } => {
                self.excused |= self.progress == Progress::Running;
                self.reported = true;
            }
            _ => {}
        }
    }
}
