//! Plays client and model to an outside server.

mod arguments;
mod calibrate;
mod calibration;
mod call;
mod effects;
mod judge;
mod pace;
mod plan;
mod player;
mod probe;
mod requests;
mod restarts;
mod retries;
mod script;
mod served;
mod session;
mod target;
mod task_restart;
mod tester;
mod toolbox;
mod wait;
mod words;

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use pace::Pace;
use plan::Plan;
pub(crate) use probe::Selection;
use restarts::Restarts;
use script::Opening;
pub(crate) use script::Script;
use session::Session;
use target::Target;
pub(crate) use tester::ServerTester;

use super::{
    consent::{Consent, listed},
    link::Address,
    process::lock,
};
use crate::{
    actors::client::Declared,
    engine::Trial,
    judge::Invariant,
    mark::{Mark, MarkSet},
    text::count,
};

/// A process that has not sampled for this many calls is restarted.
const MAX_BARREN: usize = 16;

/// With this many idle, one that was started for a scarce id is not kept.
const MAX_IDLE_SESSIONS: usize = 8;

const LACKS: [Declared; 2] = [Declared::Sampling, Declared::Nothing];

/// The subject, and the connections to it that all threads share.
pub(crate) struct Server {
    address: Address,
    consent: Consent,
    /// Every tool so far, and whether it is an inner one that was left alone for want of consent.
    offered: Mutex<BTreeMap<String, bool>>,
    timeout: Duration,
    targets: Vec<Target>,
    plans: Vec<Plan>,
    idle: Mutex<Vec<Session>>,
    /// Started ahead of their first use, and not yet greeted.
    warm: Mutex<Vec<Session>>,
    /// Held while a 2025-11-25 session that lacks a capability is in use, so that there is one each.
    lacking: [Mutex<()>; 2],
    pace: Mutex<Pace>,
    restarts: Restarts,
}

impl Server {
    pub fn new(address: Address, consent: Consent, timeout: Duration) -> Self {
        let (offered, targets, plans, idle, warm, lacking, restarts) = Default::default();
        let pace = Mutex::new(Pace::new(timeout));
        Self {
            address,
            consent,
            offered,
            timeout,
            targets,
            plans,
            idle,
            warm,
            lacking,
            pace,
            restarts,
        }
    }

    /// Starts the processes for the 2025-11-25 clients that lack a capability, so that no run waits
    /// for them.
    pub fn warm_up(&self) -> anyhow::Result<()> {
        let mut revisions = self.targets.iter().map(|target| target.opening.revision);
        if let Some(revision) = revisions.find(|revision| !revision.is_stateless()) {
            for declared in LACKS {
                lock(&self.warm).push(Session::start(self, revision, declared)?);
            }
        }
        Ok(())
    }

    /// Each tool and revision under test.
    pub fn targets(&self) -> impl Iterator<Item = (&str, &'static str)> {
        let openings = self.targets.iter().map(|target| &target.opening);
        openings.map(|opening| (opening.tool.as_str(), opening.revision.name()))
    }

    /// The faults that can be delivered.
    pub fn faults(&self) -> Vec<Mark> {
        let each = self.targets.iter().map(|target| {
            let cannot_fail = !target.calibration.can_fail();
            player::faults(target.opening.revision).without(cannot_fail.then_some(Mark::ToolError))
        });
        each.fold(MarkSet::default(), MarkSet::union).iter().collect()
    }

    /// How many runs it takes to deliver each of them.
    pub fn planned_runs(&self) -> u64 {
        self.plans.len() as u64
    }

    /// Fails if a search that found nothing has also shown nothing.
    pub fn ensure_tested(&self) -> anyhow::Result<()> {
        self.targets.iter().try_for_each(Target::ensure_tested)
    }

    /// Ends every connection, and returns remarks on how the server bore the search.
    pub fn close(&self) -> Vec<String> {
        let (pace, mut remarks) = (self.pace(), Vec::new());
        let costly: Vec<_> = self.restarts.too_costly().into_iter().map(Mark::name).collect();
        if !costly.is_empty() {
            let costly = costly.join(", ");
            remarks.push(format!(
                "Left out once the server had to be restarted after them: {costly}."
            ));
        }
        let mut offered = std::mem::take(&mut *lock(&self.offered));
        remarks.extend(self.consent.unused(|name| offered.contains_key(name)));
        offered.retain(|_, is_withheld| *is_withheld);
        let withheld = Vec::from_iter(offered.into_keys());
        if !withheld.is_empty() {
            remarks.push(format!("Not called without --call: {}.", listed(&withheld)));
        }
        if pace.given_up > 0 {
            remarks.push(format!(
                "Not judged: whether {} would have ended. The server fell silent after repeated \
                 errors or a malformed message, which may be a back-off.",
                count(pace.given_up, "call")
            ));
        }
        if pace.stopped_sampling > 0 {
            remarks.push(format!(
                "The server stopped sampling, and was restarted, {}. Is a counter shared between \
                 calls, or are answers cached?",
                count(pace.stopped_sampling, "time")
            ));
        }
        let mut sessions = std::mem::take(&mut *lock(&self.idle));
        sessions.iter_mut().for_each(|session| session.link.hang_up());
        let deadline = Instant::now() + self.timeout.min(Duration::from_secs(3));
        // One that is only slow to exit leaves the others to show it.
        let lingers: Vec<_> = sessions.iter_mut().map(|it| it.link.outlasts(deadline)).collect();
        if !lingers.is_empty() && !lingers.contains(&false) {
            remarks.push("The server did not exit at the end of its input, and was killed.".into());
        }
        remarks
    }

    fn pace(&self) -> MutexGuard<'_, Pace> {
        lock(&self.pace)
    }

    fn startup(&self) -> Duration {
        6 * self.timeout
    }

    /// Has to be held while a session for `opening` is in use.
    fn await_turn(&self, opening: &Opening) -> Option<MutexGuard<'_, ()>> {
        let index = LACKS.iter().position(|&lack| lack == opening.declared)?;
        (!opening.revision.is_stateless()).then(|| lock(&self.lacking[index]))
    }

    fn acquire(&self, opening: &Opening) -> anyhow::Result<Session> {
        let Opening { revision, id, .. } = *opening;
        let declared = if revision.is_stateless() { Declared::Tools } else { opening.declared };
        let fits = |session: &Session| {
            (session.revision, session.declared) == (revision, declared)
                && !session.used_ids.contains(&id)
        };
        let take = |pool: &Mutex<Vec<Session>>| {
            let mut pool = lock(pool);
            let index = pool.iter().rposition(fits)?;
            Some(pool.remove(index))
        };
        if let Some(session) = take(&self.idle) {
            return Ok(session);
        }
        let session =
            take(&self.warm).map_or_else(|| Session::start(self, revision, declared), Ok)?;
        session.greet(self.startup())
    }

    fn release(&self, session: Session) {
        let is_spare = !session.used_ids.is_empty() && lock(&self.idle).len() >= MAX_IDLE_SESSIONS;
        if session.barren >= MAX_BARREN {
            self.pace().stopped_sampling += 1;
        } else if !session.is_spent && !is_spare {
            lock(&self.idle).push(session);
        }
    }
}

fn has_broken_down(trial: &Trial<Script>) -> bool {
    let fatal = [Invariant::Crash, Invariant::NeverEnds];
    fatal.iter().any(|invariant| trial.find(invariant.explain().code).is_some())
}
