//! The simulation as a subject of the engine.

use anyhow::{Context, bail};
use samploop::Policy;
use serde::{Deserialize, Serialize};

use super::{Plan, Target, Trace, World, edits, events};
use crate::{
    actors::{
        Step,
        server::{Base, Scenario},
    },
    engine::{
        Tester, Trial,
        choice::{Choices, Tape},
    },
    subjects::planted::Bug,
};

/// What, beside its script, a run depends on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub plant: Option<String>,
    /// The text of the policy file.
    pub policy: Option<String>,
}

impl Origin {
    pub fn plan(&self) -> anyhow::Result<Plan> {
        let policy = self.policy.as_deref().map(Policy::from_toml).transpose();
        let policy = policy.context("cannot use the policy")?;
        let bug = self.plant.as_deref().map(Bug::named).transpose()?;
        Ok(Plan { base: Base::Stock(policy), target: Target::Real(bug), ..Plan::default() })
    }
}

/// A run as concrete, timed inputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Script {
    pub(super) scenario: Scenario,
    /// Whether the violation is that nothing more happened.
    pub(super) whole: bool,
    /// Whether there was a fault that no step shows, such as a ledger that is down.
    #[serde(default)]
    pub(super) disturbed: bool,
    pub(super) steps: Vec<Step>,
    /// The states that the steps return. Each stands for whatever the loop gives out in its place.
    pub(super) states: Vec<String>,
}

impl From<Trace> for Script {
    fn from(trace: Trace) -> Self {
        let Trace { scenario, whole, disturbed, exchanges, states, .. } = trace;
        let steps = exchanges.into_iter().map(|exchange| exchange.step).collect();
        Self { scenario, whole, disturbed, steps, states }
    }
}

impl Tester for World {
    type Script = Script;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let trace = self.trace(choices, true);
        Ok(self.whole_trial(trace))
    }

    fn play_quickly(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let trace = self.trace(choices, false);
        Ok(Trial {
            unkept_steps: trace.steps,
            violations: trace.violation.map(|violation| (violation, 0)).into_iter().collect(),
            reached: std::mem::take(&mut self.counts),
            facts: trace.calls,
            sampling_requests: trace.sampling_requests,
            digest: trace.digest,
            ..Trial::default()
        })
    }

    fn replay(&mut self, script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        match self.rerun(script) {
            (trace, None) => Ok(Some(self.whole_trial(trace))),
            (_, Some(diverged)) => bail!(
                "this file NO LONGER APPLIES: step {} answers something that the loop did not ask",
                diverged.step
            ),
        }
    }

    fn without_part(&self, tape: &Tape, nth: usize) -> Option<Tape> {
        edits::without_run(tape, nth)
    }

    fn edits(&self, tape: &Tape, steps: usize) -> Vec<Tape> {
        edits::of(tape, steps)
    }
}

impl World {
    fn whole_trial(&mut self, trace: Trace) -> Trial<Script> {
        let mut trial = Trial {
            sampling_requests: trace.sampling_requests,
            digest: trace.digest,
            budget: Some(trace.scenario.budget.into()),
            ..Trial::default()
        };
        events::record(&trace, &self.plan.target, &mut trial);
        let on_events = trial.marks().collect();
        let reached = std::mem::take(&mut self.counts);
        trial.reached.add(reached.marks().except(on_events).iter());
        trial.notes.extend(trace.scenario.peculiarities().map(|server| ("server", server)));
        Trial { script: trace.into(), ..trial }
    }
}
