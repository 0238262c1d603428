//! The outer calls of a session, and which runs they own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use samploop::protocol::Json;
use smallvec::SmallVec;

use super::{
    Audit,
    answers::answers_in,
    ids::Recent,
    run::{Outcome, RunKey, ThreadKey, is_failure},
};

/// How many runs that seem to be over are watched for going on.
const MAX_LINGERING: usize = 1024;

#[derive(Default)]
pub(super) struct Calls {
    open: BTreeMap<u64, SmallVec<[RunKey; 1]>>,
    /// Whether a cancelled call may still send a first request, which would look like another's.
    cancelled_may_sample: bool,
    /// Runs that belong to one of the calls open at their start. Keys and calls share one order.
    shared: BTreeSet<RunKey>,
    /// Those of `shared` of whose possible owners none has failed or been cancelled.
    shared_unfailed: BTreeSet<RunKey>,
    /// What calls have returned while there were shared runs.
    answers: Recent,
    /// The serial number of the latest unstamped thread. With it a server may have started over.
    pub latest_start: u64,
    /// The same for the latest shared run to begin or be tried again, which may be over.
    pub latest_shared: u64,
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

    /// The only call that can be sampling.
    pub fn sole(&self) -> Option<u64> {
        let is_certain = self.open.len() == 1 && !self.cancelled_may_sample;
        self.open.keys().next().copied().filter(|_| is_certain)
    }

    pub fn runs_of(&self, call: u64) -> &[RunKey] {
        self.open.get(&call).map_or(&[], |runs| runs)
    }

    /// The latest run of the oldest call.
    pub fn latest_owned(&self) -> Option<RunKey> {
        self.open.first_key_value()?.1.last().copied()
    }

    /// Gives a new run to its `owner`, or else to all open calls together. `all_shown` is whether
    /// the log shows every call.
    pub fn adopt(&mut self, run: RunKey, owner: Option<u64>, all_shown: bool) {
        if let Some(runs) = owner.and_then(|call| self.open.get_mut(&call)) {
            runs.push(run);
            return;
        }
        if !self.open.is_empty() {
            self.shared.insert(run);
            self.latest_shared = run;
            if all_shown && !self.cancelled_may_sample {
                self.shared_unfailed.insert(run);
            }
        }
        self.cancelled_may_sample = false;
    }

    pub fn has_shared(&self) -> bool {
        !self.shared.is_empty()
    }

    pub fn is_shared(&self, run: RunKey) -> bool {
        self.shared.contains(&run)
    }

    pub fn forget(&mut self, run: RunKey) {
        self.shared.remove(&run);
        self.excuse(run);
    }

    /// Holds a shared run no longer to the success of its possible owners.
    pub fn excuse(&mut self, run: RunKey) {
        self.shared_unfailed.remove(&run);
    }

    pub fn keep_only(&mut self, calls: &BTreeSet<u64>) {
        self.open.retain(|call, _| calls.contains(call));
        *self = Self { open: std::mem::take(&mut self.open), ..Self::default() };
    }

    /// Notes that `call` claimed no success, and may have owned any shared run that began after it.
    fn excuse_shared(&mut self, call: u64) {
        self.shared_unfailed.split_off(&call);
    }
}

impl Audit {
    pub(super) fn close_call(&mut self, call: u64, result: Json<'_>) {
        let Some(runs) = self.calls.open.remove(&call) else { return };
        for run in runs {
            self.outer_result(run, result);
        }
        if is_failure(result) {
            self.calls.excuse_shared(call);
        } else if !self.calls.shared_unfailed.is_empty() {
            for answer in answers_in(result) {
                self.calls.answers.insert(answer);
            }
        }
        self.release_shared(result);
    }

    /// `namesake` is a sampling request with the call's id, which the cancel may have meant instead.
    pub(super) fn cancel_call(&mut self, call: u64, namesake: Option<ThreadKey>) {
        let runs = self.calls.open.remove(&call).unwrap_or_default();
        self.calls.cancelled_may_sample |= runs.is_empty() || namesake.is_some();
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
        self.calls.excuse_shared(call);
        self.release_shared(Json::ABSENT);
    }

    /// Keeps a run that seems to be over for a while, in case it goes on.
    pub(super) fn linger(&mut self, key: RunKey) {
        let Some(run) = self.runs.get(&key) else { return };
        self.calls.lingering.push_back((key, run.requests));
        while self.calls.lingering.len() > MAX_LINGERING {
            let Some((oldest, requests)) = self.calls.lingering.pop_front() else { break };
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

    /// Ends the shared runs whose possible owners have all ended, the last of them with `result`.
    fn release_shared(&mut self, result: Json<'_>) {
        let oldest_call = self.calls.open.keys().next().copied().unwrap_or(u64::MAX);
        while let Some(&key) = self.calls.shared.first().filter(|&&run| run < oldest_call) {
            let all_succeeded = self.calls.shared_unfailed.contains(&key);
            self.calls.forget(key);
            if all_succeeded {
                self.shared_run_succeeded(key, result);
            }
            self.linger(key);
        }
    }

    /// Whichever call owned the run has reported success.
    fn shared_run_succeeded(&mut self, key: RunKey, result: Json<'_>) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        let may_have_started_over = run.stamp.is_none() && self.calls.latest_start > run.replied_at;
        if may_have_started_over {
            return;
        }
        run.owned = true;
        if let Some(name) = run.dropped_use(|answer| self.calls.answers.contains(answer)) {
            self.report_dropped_use(&name, result);
        }
    }
}
