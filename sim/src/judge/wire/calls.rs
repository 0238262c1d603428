//! The outer calls of a session, and which runs they own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use samploop::protocol::Json;
use smallvec::SmallVec;

use super::{
    Audit,
    run::{Outcome, RunKey, ThreadKey},
};

/// How many runs that seem to be over are watched for going on.
const MAX_LINGERING: usize = 1024;

#[derive(Default)]
pub(super) struct Calls {
    open: BTreeMap<u64, SmallVec<[RunKey; 1]>>,
    /// Whether a cancelled call may still send a first request, which would look like another's.
    ghost: bool,
    /// Runs that belong to one of the calls open at their start. Keys and calls share one order.
    orphans: BTreeSet<RunKey>,
    /// With how many requests each had sent.
    lingering: VecDeque<(RunKey, u64)>,
}

impl Calls {
    pub fn open(&mut self, call: u64) {
        self.open.insert(call, SmallVec::new());
    }

    pub fn is_open(&self, call: u64) -> bool {
        self.open.contains_key(&call)
    }

    /// The runs of the only call that can be sampling.
    pub fn sole(&self) -> Option<&[RunKey]> {
        self.open
            .first_key_value()
            .filter(|_| self.open.len() == 1 && !self.ghost)
            .map(|(_, runs)| &runs[..])
    }

    /// The latest run of the oldest call. No other call can own one.
    pub fn latest_owned(&self) -> Option<RunKey> {
        self.open.first_key_value()?.1.last().copied()
    }

    /// Gives a new run to its call. Returns false if the call is unknown.
    pub fn adopt(&mut self, run: RunKey) -> bool {
        let known = self.sole().is_some();
        self.ghost = false;
        match self.open.first_entry() {
            Some(mut call) if known => call.get_mut().push(run),
            Some(_) => drop(self.orphans.insert(run)),
            None => {}
        }
        known
    }

    pub fn forget(&mut self, run: RunKey) {
        self.orphans.remove(&run);
    }
}

impl Audit {
    pub(super) fn close_call(&mut self, call: u64, result: Json<'_>) {
        for run in self.calls.open.remove(&call).unwrap_or_default() {
            self.outer_result(run, result);
        }
        self.release_orphans();
    }

    /// `namesake` is a sampling request with the call's id, which the cancel may have meant instead.
    pub(super) fn cancel_call(&mut self, call: u64, namesake: Option<ThreadKey>) {
        let runs = self.calls.open.remove(&call).unwrap_or_default();
        self.calls.ghost |= runs.is_empty() || namesake.is_some();
        for &key in &runs {
            match (namesake, self.runs.get_mut(&key)) {
                // Under either reading, a late reply to that request must not be used.
                (Some(thread), _) if thread.run == key => self.cancel_request(thread),
                (Some(_), Some(run)) => run.last = Outcome::Cancelled,
                _ => self.cancel_run(key),
            }
            if namesake.is_some() {
                self.linger(key);
            }
        }
        self.release_orphans();
    }

    /// Keeps a run that seems to be over for a while, in case it goes on.
    pub(super) fn linger(&mut self, key: RunKey) {
        let Some(run) = self.runs.get(&key) else { return };
        self.calls.lingering.push_back((key, run.requests));
        while self.calls.lingering.len() > MAX_LINGERING
            && let Some((oldest, requests)) = self.calls.lingering.pop_front()
        {
            match self.runs.get(&oldest).map(|run| run.requests) {
                Some(now) if now > requests => self.calls.lingering.push_back((oldest, now)),
                _ => self.close_run(oldest),
            }
        }
    }

    /// Like `linger`, unless the run has a call to close it.
    pub(super) fn linger_if_unowned(&mut self, key: RunKey) {
        if self.runs.get(&key).is_some_and(|run| !run.owned) {
            self.linger(key);
        }
    }

    fn release_orphans(&mut self) {
        let oldest_call = self.calls.open.first_key_value().map_or(u64::MAX, |(&call, _)| call);
        while let Some(&run) = self.calls.orphans.first().filter(|&&run| run < oldest_call) {
            self.calls.orphans.remove(&run);
            self.linger(run);
        }
    }
}
