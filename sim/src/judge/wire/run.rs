//! What is remembered of a run, and the verdict on it. No payload is kept.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use samploop::{
    admit::{History, Level, Party, Rule},
    protocol::Json,
};
use serde::Serialize;

use super::{Audit, Unjudged, answers::answers_in, ids::Id, lineage::Prefix, uses::PendingUse};

pub(super) type RunKey = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ThreadKey {
    pub run: RunKey,
    pub serial: u64,
}

#[derive(Default)]
pub(super) struct Run {
    /// The hash of `_meta["samploop/run"]`.
    pub stamp: Option<u64>,
    /// Whether its outer call is known, which will close it.
    pub owned: bool,
    /// Whether its requests may have been taken for another run's.
    pub confused: bool,
    /// Whether they may have been at another round, too, so that its counts mean nothing.
    pub uncounted: bool,
    pub cancelled: bool,
    /// Whether its caller got an error, whatever the model had said.
    pub failed: bool,
    /// Those without a final answer.
    pub threads: Vec<Thread>,
    pub last: Outcome,
    pub requests: u64,
    /// The number of the request that last started an outermost thread.
    pub restart: u64,
    /// The audit's serial number when its last reply came.
    pub replied_at: u64,
    pub tokens: u64,
    pub calls: u64,
    pub calls_per_tool: BTreeMap<u64, u64>,
    pub waiting: Option<super::stateless::Waiting>,
    pub retry: super::resend::Retry,
    /// The hash of its latest `input_required`, and how often in a row that has been answered.
    pub repeats: (u64, u32),
    /// The run that holds another answer to the same retry. The client need go on from only one.
    pub spare_for: Option<RunKey>,
}

#[derive(Default)]
pub(super) struct Thread {
    pub serial: u64,
    pub depth: i64,
    pub prefix: Prefix,
    pub history: History,
    pub last: Outcome,
    /// The id of the request that got the last reply.
    pub answered: Option<Id>,
    /// Whether the last reply came after a cancel.
    pub late: bool,
    /// How many requests the run had sent when the last reply came.
    pub replied_after: u64,
    /// The uses of the last reply, sorted by id.
    pub uses: Vec<PendingUse>,
}

/// What became of the last request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Outcome {
    #[default]
    Waiting,
    Uses,
    Answered,
    Denied,
    Failed,
    Cancelled,
}

/// Why traffic that broke no rule has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    /// A person, or the client's policy, refused a request.
    Denied,
    /// Either side cancelled.
    Cancelled,
    /// The client answered with another error.
    ProviderError,
    /// The run just stops or its call fails. That is also how a denial looks on 2026-07-28.
    Abandoned,
    /// No sampling request was sent.
    NoSampling,
}

impl std::fmt::Display for Stop {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Default)]
pub(super) struct Tally {
    sampled: bool,
    requested: bool,
    /// Whether anything but requests was seen. If not, no answer was to be expected.
    pub two_way: bool,
    earliest: Option<(RunKey, Stop)>,
}

impl Tally {
    pub fn lone_reply(&mut self) {
        self.sampled = true;
    }

    pub fn request(&mut self) {
        self.sampled = true;
        self.requested = true;
    }

    pub fn has_only_requests(&self) -> bool {
        self.requested && !self.two_way
    }

    pub fn stop(self) -> Option<Stop> {
        match self.earliest {
            _ if !self.sampled => Some(Stop::NoSampling),
            Some((_, stop)) if self.two_way => Some(stop),
            _ => None,
        }
    }
}

impl Run {
    pub fn thread(&mut self, serial: u64) -> Option<&mut Thread> {
        self.threads.iter_mut().rev().find(|thread| thread.serial == serial)
    }

    /// Whether the run's answer depends on `thread`. A nested loop may fail alone, and a server may
    /// put a reply aside and start over with another history.
    fn needs(&self, thread: &Thread) -> bool {
        thread.depth <= 1
            && (thread.last == Outcome::Waiting
                || thread.last == Outcome::Uses && thread.replied_after >= self.restart)
    }

    /// The name of a use that is left unanswered if the outer call succeeds now. `is_returned`
    /// tells whether the caller got the value with a given hash.
    pub fn dropped_use(&self, is_returned: impl Fn(u64) -> bool) -> Option<CompactString> {
        // After a denial or a failure, success is a fallback and claims nothing about the calls.
        if self.confused || !matches!(self.last, Outcome::Uses | Outcome::Answered) {
            return None;
        }
        let is_answer = |tool_use: &PendingUse| tool_use.answer.iter().copied().any(&is_returned);
        let thread = self.threads.iter().find(|thread| {
            let is_pending = thread.last == Outcome::Uses && !thread.late && self.needs(thread);
            is_pending && !thread.uses.iter().any(is_answer)
        })?;
        Some(thread.uses.first()?.name.clone())
    }

    fn stop(&self) -> Option<Stop> {
        let busy = self.threads.iter().any(|thread| self.needs(thread));
        match self.last {
            _ if self.spare_for.is_some() => None,
            Outcome::Answered if !busy && !self.failed => None,
            Outcome::Denied => Some(Stop::Denied),
            Outcome::Cancelled => Some(Stop::Cancelled),
            _ if self.cancelled => Some(Stop::Cancelled),
            Outcome::Failed => Some(Stop::ProviderError),
            _ => Some(Stop::Abandoned),
        }
    }
}

/// Whether a call's `result`, which is absent for an error, leaves the caller without an answer.
pub(super) fn is_failure(result: Json<'_>) -> bool {
    !result.exists() || result.get("isError").is_true()
}

impl Audit {
    pub(super) fn open_run(&mut self, run: Run) -> RunKey {
        let key = self.next_serial();
        self.lineage.enter(key, &run);
        self.runs.insert(key, Box::new(run));
        key
    }

    pub(super) fn close_run(&mut self, key: RunKey) {
        let Some(run) = self.runs.remove(&key) else { return };
        self.lineage.forget(key, &run);
        self.calls.forget(key);
        self.suspended.forget(key, &run);
        let is_unsure = run.confused || !run.owned && self.depends_on_owner(&run);
        if run.requests > 0 && self.tally.two_way && is_unsure {
            self.coverage.unjudged.insert(Unjudged::UnknownCall);
        }
        if let Some(stop) = run.stop().filter(|_| run.requests > 0)
            && self.tally.earliest.is_none_or(|(earliest, _)| key < earliest)
        {
            self.tally.earliest = Some((key, stop));
        }
    }

    /// Whether a rule would have been judged if the run's call were known.
    fn depends_on_owner(&self, run: &Run) -> bool {
        !run.threads.is_empty() || self.policy.budget != samploop::Budget::UNLIMITED
    }

    /// Closes a run that has no part in the verdict.
    pub(super) fn dismiss(&mut self, key: RunKey) {
        if let Some(run) = self.runs.get_mut(&key) {
            run.requests = 0;
        }
        self.close_run(key);
    }

    pub(super) fn cancel_run(&mut self, key: RunKey) {
        self.tally.two_way = true;
        if let Some(run) = self.runs.get_mut(&key) {
            run.cancelled = true;
            self.linger(key);
        }
    }

    pub(super) fn cancel_request(&mut self, key: ThreadKey) {
        self.tally.two_way = true;
        let Some(run) = self.runs.get_mut(&key.run) else { return };
        run.last = Outcome::Cancelled;
        if let Some(thread) = run.thread(key.serial) {
            thread.last = Outcome::Cancelled;
        }
        self.linger_if_unowned(key.run);
    }

    /// Ends a run with its outer call's `result`, which is absent for an error.
    pub(super) fn outer_result(&mut self, key: RunKey, result: Json<'_>) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        run.failed = is_failure(result);
        // If it starts over while another call is open, the new run is nobody's in particular.
        let may_have_started_over =
            run.stamp.is_none() && self.calls.latest_shared > run.replied_at;
        let may_have_dropped = !run.failed && !run.threads.is_empty() && !may_have_started_over;
        let answers = may_have_dropped.then(|| BTreeSet::from_iter(answers_in(result)));
        let dropped = answers.and_then(|answers| run.dropped_use(|hash| answers.contains(&hash)));
        // A confused run may hold the thread of a call that is still open.
        let may_go_on = run.cancelled
            || run.last == Outcome::Cancelled
            || run.failed && run.retry.may_be_resent()
            || run.confused && !run.threads.is_empty();
        if let Some(name) = dropped {
            self.report_dropped_use(&name, result);
        }
        if may_go_on { self.linger(key) } else { self.close_run(key) }
    }

    pub(super) fn report_dropped_use(&mut self, name: &str, result: Json<'_>) {
        let cause = format_args!(
            "the call succeeds, but the model's call to {name:.60?} was never answered"
        );
        self.report(Party::Server, Rule::PendingToolUse, Level::Policy, result, cause);
    }
}
