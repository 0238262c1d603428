//! The end of a seed on the real runtime.

use super::OnRuntime;
use crate::{
    actors::server::Condition,
    judge::{Verdict, ensure, runtime::SWEEP_MS},
    subjects::runtime::{observations::lock, own_model, probes, upstream},
};

impl OnRuntime {
    /// Lets every deadline pass, and checks that all that the runs took is back.
    pub(super) fn finish(&mut self) -> Verdict {
        self.catch_up()?;
        let budget = self.setup.scenario.budget;
        // Longer than any clock is off, and often enough for sweeps that fail.
        let wait = budget.deadline_ms + budget.request_timeout_ms + 1_000_000;
        for jump in [SWEEP_MS, wait, SWEEP_MS, SWEEP_MS, SWEEP_MS] {
            self.advance_to(self.now + jump)?;
            if let Some(store) = &self.store {
                lock(store).expire();
            }
            self.twin.as_ref().map_or(Ok(()), |(_, lockstep)| lockstep.settled(self.now, true))?;
        }
        self.promises.finish()?;
        let bytes = self.store.as_ref().map_or(0, |store| lock(store).bytes());
        ensure!(bytes == 0, NotReleased, "the ledger still holds {bytes} bytes");

        let (scenario, replica) = (&self.setup.scenario, &self.replicas[0]);
        let places = scenario.conditions().iter().rev().find_map(|condition| match *condition {
            Condition::MaxOpenRuns(places) => Some(places),
            _ => None,
        });
        if let Some(places) = places {
            probes::room(&self.executor, &replica.runner, places)?;
            probes::anonymous_room(&self.executor, places)?;
        }
        let is_listed = self.has(&Condition::SpareModel) || scenario.task.answer_type.is_some();
        if scenario.elicits && scenario.revision.is_stateless() {
            own_model::check(scenario.approver)?;
        }
        if let Some(record) = scenario.recalled("user-0") {
            probes::recall(&self.executor, &replica.runner, &record)?;
        }
        if scenario.task.task_tools.is_some() {
            probes::unknown_tool(&self.executor, &replica.runner)?;
        }
        if let Some(pipe) = replica.pipe.as_ref().filter(|_| is_listed) {
            probes::listing(&self.executor, &self.played.observations, pipe, &self.setup)?;
        }
        // rmcp's own transport has no limit.
        let is_flooded = self.has(&Condition::Flood) && !self.has(&Condition::RmcpTransport);
        if let Some(pipe) = replica.pipe.as_ref().filter(|_| is_flooded) {
            probes::flood(
                &self.executor,
                &self.played.observations,
                pipe,
                scenario.revision.is_stateless(),
            )?;
        }
        for condition in scenario.conditions() {
            if let &Condition::Upstream(other) = condition {
                self.executor.block_on(upstream::check(other))?;
            }
        }

        self.executor.settle_after(|| {
            self.replicas.clear();
            self.gated = None;
        });
        self.executor.advance_to(self.now + SWEEP_MS);
        let tasks = self.executor.tasks();
        ensure!(tasks == 0, NotReleased, "{tasks} tasks outlive the runner and its connections");
        Ok(())
    }
}
