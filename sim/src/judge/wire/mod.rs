//! The judge that reads wire traffic alone, as a stream: `admit`, plus the rules that span messages.
//!
//! A *run* is what one outer call sampled. A *thread* is one growing history within it. Where the
//! traffic does not show which run or thread a request belongs to, the rules that need to know are
//! skipped rather than guessed, and the [`Coverage`] says so.

mod answers;
mod calls;
mod cancels;
mod coverage;
mod examples;
mod fragment;
mod idle;
mod ids;
mod input_requests;
mod lineage;
mod overlap;
mod resend;
mod responses;
mod room;
mod rpc;
mod run;
mod sampling;
mod skip;
mod stateless;
mod tasks;
mod tools;
mod uses;

use std::{collections::BTreeMap, fmt};

pub use coverage::{Coverage, Unjudged};
pub use examples::Example;
pub(crate) use fragment::starts_history;
pub(crate) use rpc::is_call;
pub use run::Stop;
#[cfg(feature = "cli")]
pub(crate) use sampling::is_denial;
use samploop::{
    Budget, Policy,
    admit::{self, Level, Party, Rule},
    protocol::{Document, Json},
};

/// The most runs and unanswered requests that may be open at once.
pub const MAX_OPEN: usize = 50_000;

/// One message yields at most this many findings of one rule and level, as in `admit`.
const MAX_REPEATS: usize = 100;

/// Follows one connection, or one log.
pub struct Audit {
    policy: Policy,
    session: rpc::Session,
    calls: calls::Calls,
    suspended: stateless::Suspended,
    runs: BTreeMap<run::RunKey, Box<run::Run>>,
    lineage: lineage::Lineage,
    tasks: tasks::Tasks,
    /// The states, uses and tasks of runs for which there was no more room.
    forgotten: ids::Recent,
    coverage: Coverage,
    /// Why the current message shows that the log cannot be judged.
    refusal: Option<Error>,
    tools: tools::ToolSets,
    tally: run::Tally,
    /// Names runs, threads and calls in the order of their start.
    serial: u64,
    line: u64,
    /// Whether the current message is an agent's request to a provider.
    pub(crate) by_agent: bool,
    /// What the current message has broken, by offset, before pointers are worked out.
    fresh: Vec<(Party, admit::Finding)>,
    findings: Vec<Finding>,
}

/// A broken rule, and who broke it where.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Finding {
    pub rule: Rule,
    pub level: Level,
    pub party: Party,
    /// The number that the message was observed under.
    pub line: u64,
    /// Where the faulty value starts, in bytes from the start of the message's document.
    pub offset: usize,
    /// The JSON Pointer to that value from the message.
    pub pointer: String,
    pub message: String,
}

/// Why a message could not be judged.
#[derive(Debug)]
pub enum Error {
    /// It is not JSON.
    Json(serde_json::Error),
    /// More than [`MAX_OPEN`] runs or requests are open.
    TooManyOpen,
    /// An earlier session goes on after another has begun.
    Overlap,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Json(error) => error.fmt(formatter),
            Self::TooManyOpen => {
                write!(formatter, "more than {MAX_OPEN} runs or requests are open at once")
            }
            Self::Overlap => formatter
                .write_str("two sessions seem to overlap here; log each to a file of its own"),
        }
    }
}

impl std::error::Error for Error {}

impl Default for Audit {
    /// An audit with no numeric budget, which looks for the common shapes of credentials.
    fn default() -> Self {
        Self::new(Self::unlimited_policy())
    }
}

impl Audit {
    /// An audit that also holds the traffic to `policy`.
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            session: Default::default(),
            calls: Default::default(),
            suspended: Default::default(),
            runs: Default::default(),
            lineage: Default::default(),
            tasks: Default::default(),
            forgotten: Default::default(),
            coverage: Default::default(),
            refusal: None,
            tools: Default::default(),
            tally: Default::default(),
            serial: 0,
            line: 0,
            by_agent: false,
            fresh: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// The base on which to read a policy file, so that only the limits that it states apply.
    pub fn unlimited_policy() -> Policy {
        let mut policy = Policy::default();
        policy.budget = Budget::UNLIMITED;
        policy
    }

    /// The policy, to change between connections.
    pub fn policy_mut(&mut self) -> &mut Policy {
        &mut self.policy
    }

    /// Judges the next message. `from` is its sender, if the log says.
    ///
    /// Beside JSON-RPC it takes a bare `params` object, history or result, or the body of a request
    /// to a provider. Returns whether it was any of those.
    pub fn observe(
        &mut self,
        line: u64,
        from: Option<Party>,
        message: Json<'_>,
    ) -> Result<bool, Error> {
        let recognised = self.judge(line, from, message, None)?;
        if !self.fresh.is_empty() {
            self.locate(message);
        }
        Ok(recognised)
    }

    /// Like [`observe`](Self::observe), but a history that has been seen is not even parsed again.
    pub fn observe_text(
        &mut self,
        line: u64,
        from: Option<Party>,
        text: &str,
    ) -> Result<bool, Error> {
        if let Some((skip, shortened)) = self.shorten(text)
            && let Ok(document) = Document::parse(&shortened)
            && skip.suits(document.root())
        {
            let recognised = self.judge(line, from, document.root(), Some(&skip))?;
            if !self.fresh.is_empty() {
                for (index, (_, finding)) in self.fresh.iter_mut().enumerate() {
                    finding.offset = skip.restore(index, finding.offset);
                }
                self.locate(Document::parse(text).map_err(Error::Json)?.root());
            }
            return Ok(recognised);
        }
        self.observe(line, from, Document::parse(text).map_err(Error::Json)?.root())
    }

    /// Judges a request to a provider, or its array of messages, whose `route` is known.
    pub(crate) fn observe_body(&mut self, route: &crate::formats::Route, body: Json<'_>) {
        self.provider_body(route, body);
        self.locate(body);
    }

    /// The findings since the last call, earliest message first and then in the order of the rules.
    pub fn findings(&mut self) -> std::vec::Drain<'_, Finding> {
        self.findings.drain(..)
    }

    /// Notes that a message is missing here. What follows is judged as if the log began there,
    /// with the same revision and capabilities.
    pub fn gap(&mut self) {
        let peer = (self.session.revision, self.session.capabilities);
        self.tasks.clear();
        self.end_session();
        (self.session.revision, self.session.capabilities) = peer;
        self.suspended.mid_session = true;
    }

    /// Ends the traffic, and readies the audit for another connection. Returns why the earliest run
    /// without an answer stopped, or `None` if every run was answered.
    pub fn finish(&mut self) -> Option<Stop> {
        self.conclude().0
    }

    /// Like [`finish`](Self::finish), and also says what the verdict covers.
    pub fn conclude(&mut self) -> (Option<Stop>, Coverage) {
        self.tasks.clear();
        self.end_session();
        self.findings.clear();
        self.forgotten.clear();
        let tally = std::mem::take(&mut self.tally);
        if tally.has_only_requests() {
            self.coverage.unjudged.insert(Unjudged::NoReplies);
        }
        (tally.stop(), std::mem::take(&mut self.coverage))
    }

    fn judge(
        &mut self,
        line: u64,
        from: Option<Party>,
        message: Json<'_>,
        skip: Option<&skip::Skip<'_>>,
    ) -> Result<bool, Error> {
        self.make_room()?;
        self.line = line;
        self.by_agent = false;
        let recognised = self.message(from, message, skip);
        match self.refusal.take() {
            Some(error) => {
                self.fresh.clear();
                Err(error)
            }
            None => Ok(recognised),
        }
    }

    #[cold]
    fn locate(&mut self, message: Json<'_>) {
        self.fresh.sort_by_key(|(_, finding)| finding.rule);
        let mut repeats = BTreeMap::new();
        for (party, admit::Finding { rule, level, offset, message: cause }) in self.fresh.drain(..)
        {
            let count = repeats.entry((rule, level)).or_insert(0);
            *count += 1;
            if *count > MAX_REPEATS {
                continue;
            }
            let pointer = message.pointer_to(offset);
            self.findings.push(Finding {
                rule,
                level,
                party,
                line: self.line,
                offset,
                pointer,
                message: cause,
            });
        }
    }

    #[cold]
    fn report(
        &mut self,
        party: Party,
        rule: Rule,
        level: Level,
        at: Json<'_>,
        message: impl ToString,
    ) {
        self.fresh.push((
            party,
            admit::Finding { rule, level, offset: at.offset(), message: message.to_string() },
        ));
    }

    fn end_session(&mut self) {
        self.keep_only_tasks();
        if self.session.used.iter().any(ids::Used::has_forgotten) {
            self.coverage.unjudged.insert(Unjudged::ForgottenIds);
        }
        self.session.clear();
        self.suspended.clear();
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

fn hash(text: &str) -> u64 {
    twox_hash::XxHash3_64::oneshot(text.as_bytes())
}

/// The hash of a string's decoded text.
fn hash_of(string: Json<'_>) -> Option<u64> {
    string.as_str().map(|text| hash(&text))
}
