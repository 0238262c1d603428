//! Plays client and model to an outside server.

mod actor;
mod arguments;
mod call;
mod drill;
mod driver;
mod judge;
mod manners;
mod pace;
mod probe;
mod restarts;
mod rounds;
mod script;
mod session;
mod study;

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use actor::{FAULTS, RETRY_FAULTS, SESSION_FAULTS};
use anyhow::ensure;
pub(crate) use driver::Driver;
use pace::Pace;
use probe::Target;
pub(crate) use probe::Wishes;
use restarts::Restarts;
pub(crate) use script::Script;
use script::{Declared, IdStyle, Opening};
use session::Session;

use super::{
    consent::{Consent, listed},
    link::Address,
    process::lock,
};
use crate::{engine::Violation, judge::Invariant, mark::Mark, text::count};

/// A process that has not sampled for this many calls is restarted.
const MAX_BARREN: usize = 16;

const LACKS: [Declared; 2] = [Declared::Sampling, Declared::Nothing];

/// The subject, and the connections to it that all threads share.
pub(crate) struct Server {
    address: Address,
    consent: Consent,
    /// The inner tools that were offered, and not called for want of consent.
    withheld: Mutex<BTreeSet<String>>,
    timeout: Duration,
    targets: Vec<Target>,
    idle: Mutex<Vec<Session>>,
    /// Started ahead of their first use, and not yet greeted.
    warm: Mutex<Vec<Session>>,
    /// Held while a 2025-11-25 session that lacks a capability is in use, so that there is one each.
    rare: [Mutex<()>; 2],
    pace: Mutex<Pace>,
    restarts: Restarts,
}

impl Server {
    pub fn new(address: Address, consent: Consent, timeout: Duration) -> Self {
        let (withheld, targets, idle, warm, rare, pace, restarts) = Default::default();
        Self { address, consent, withheld, timeout, targets, idle, warm, rare, pace, restarts }
    }

    /// Starts the processes for the 2025-11-25 clients that lack a capability, so that no run waits
    /// for them.
    pub fn warm_up(&self) -> anyhow::Result<()> {
        let revisions = self.targets.iter().map(|target| target.opening.revision);
        if let Some(revision) = revisions.min().filter(|oldest| !oldest.is_stateless()) {
            for declared in LACKS {
                lock(&self.warm).push(Session::start(
                    &self.address,
                    revision,
                    declared,
                    self.timeout,
                )?);
            }
        }
        Ok(())
    }

    /// Each tool and revision under test.
    pub fn targets(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.targets
            .iter()
            .map(|target| (target.opening.tool.as_str(), target.opening.revision.name()))
    }

    /// The faults that can be delivered.
    pub fn faults(&self) -> Vec<Mark> {
        let own = |target: &Target| {
            if target.opening.revision.is_stateless() { RETRY_FAULTS } else { SESSION_FAULTS }
        };
        let is_open = |mark: &Mark| {
            FAULTS.contains(mark) || self.targets.iter().any(|target| own(target).contains(mark))
        };
        Mark::ALL.iter().copied().filter(is_open).collect()
    }

    /// Fails if a search that found nothing has also shown nothing.
    pub fn ensure_tested(&self) -> anyhow::Result<()> {
        ensure!(
            self.pace().loops > 0,
            "no sampling request with tools was reached after the probe, so nothing was tested: the runs were too few, or the server samples only at first"
        );
        for Target { opening, health, .. } in &self.targets {
            let health = lock(health);
            ensure!(
                health.was_answered,
                "{} on {} never gave an answer, even in runs with no fault, so its loop was not tested. It {}",
                opening.tool,
                opening.revision,
                health.first_trouble.as_deref().unwrap_or("had no such run"),
            );
        }
        Ok(())
    }

    pub fn conceal(&self, text: &str) -> String {
        match &self.address {
            Address::Url(endpoint) => endpoint.conceal(text),
            Address::Command(_) => text.into(),
        }
    }

    /// Ends every connection, and returns remarks on how the server bore the search.
    pub fn close(&self) -> Vec<String> {
        let (mut sessions, mut remarks) = (std::mem::take(&mut *lock(&self.idle)), Vec::new());
        let pace = self.pace();
        let costly: Vec<_> = self.restarts.too_costly().into_iter().map(Mark::name).collect();
        if !costly.is_empty() {
            remarks.push(format!(
                "Left out once the server had to be restarted after them: {}.",
                costly.join(", ")
            ));
        }
        let withheld = Vec::from_iter(lock(&self.withheld).iter().cloned());
        if !withheld.is_empty() {
            remarks.push(format!("Not called without --call: {}.", listed(&withheld)));
        }
        if pace.given_up > 0 {
            remarks.push(format!(
                "Not judged: whether {} would have ended. The server fell silent after repeated errors or a malformed message, which may be a back-off.",
                count(pace.given_up, "call")
            ));
        }
        if pace.worn_out > 0 {
            remarks.push(format!("The server stopped sampling, and was restarted, {} times. Is a counter shared between calls, or are answers cached?", pace.worn_out));
        }
        sessions.iter_mut().for_each(|session| session.link.hang_up());
        let deadline = Instant::now() + self.timeout.min(Duration::from_secs(3));
        // One that is only slow to exit leaves the others to show it.
        let lingering =
            sessions.iter_mut().filter_map(|session| session.link.outlasts(deadline).then_some(()));
        if lingering.count() == sessions.len() && !sessions.is_empty() {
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

    fn acquire(&self, opening: &Opening) -> anyhow::Result<Session> {
        let Opening { revision, id, .. } = *opening;
        let declared = if revision.is_stateless() { Declared::Tools } else { opening.declared };
        let fits = |session: &Session| {
            (session.revision, session.declared) == (revision, declared)
                && !(id == IdStyle::Zero && session.has_used_zero)
        };
        let take = |pool: &Mutex<Vec<Session>>| {
            let mut pool = lock(pool);
            pool.iter().rposition(fits).map(|index| pool.remove(index))
        };
        let start = || Session::start(&self.address, revision, declared, self.timeout);
        take(&self.idle)
            .map_or_else(|| take(&self.warm).map_or_else(start, Ok)?.greet(self.startup()), Ok)
    }

    fn release(&self, session: Session) {
        if session.barren >= MAX_BARREN {
            self.pace().worn_out += 1;
        } else if !session.is_spent {
            lock(&self.idle).push(session);
        }
    }
}

fn is_fatal(violation: &Violation) -> bool {
    [Invariant::Crash, Invariant::NeverEnds]
        .iter()
        .any(|fatal| fatal.explain().code == violation.code)
}
