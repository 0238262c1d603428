//! The failure file: a shrunk run as concrete, timed inputs, which outlives the actors that made it.

use anyhow::{Context, bail};
use samploop::Policy;
use serde::{Deserialize, Serialize};

use crate::{
    engine::Violation,
    subjects::{
        planted::Bug,
        world::{Base, Plan, Scenario, Step, Target, Trace, World},
    },
};

const VERSION: u32 = 1;

/// What, beside its steps, a run depends on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub plant: Option<String>,
    /// The text of the policy file.
    pub policy: Option<String>,
}

impl Origin {
    pub fn plan(&self) -> anyhow::Result<Plan> {
        let policy = self
            .policy
            .as_deref()
            .map(Policy::from_toml)
            .transpose()
            .context("cannot use the policy")?;
        let bug = self.plant.as_deref().map(Bug::named).transpose()?;
        Ok(Plan { base: Base::Stock(policy), target: Target::Real(bug), ..Plan::default() })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Saved {
    version: u32,
    /// Tells it from the failure files of other commands.
    kind: String,
    pub seed: u64,
    #[serde(flatten)]
    pub violation: Violation,
    #[serde(flatten)]
    pub origin: Origin,
    scenario: Scenario,
    /// Whether the violation is that nothing more happened.
    whole: bool,
    steps: Vec<Step>,
    /// The states that the steps return. Each stands for whatever the loop gives out in its place.
    states: Vec<String>,
}

/// How the steps of a failure file went this time.
pub(crate) enum Replayed {
    /// They break a rule; the trace says which.
    Fails(Trace),
    Passes(Trace),
    /// This step, counted from 1, answers something that the loop no longer asks.
    NoLongerApplies(Trace, usize),
}

impl Saved {
    /// `None` if the trace has no violation.
    pub fn new(seed: u64, origin: &Origin, trace: &Trace) -> Option<Self> {
        Some(Self {
            version: VERSION,
            kind: "sim".into(),
            seed,
            violation: trace.violation.clone()?,
            origin: origin.clone(),
            scenario: trace.scenario.clone(),
            whole: trace.whole,
            steps: trace.exchanges.iter().map(|exchange| exchange.step.clone()).collect(),
            states: trace.states.clone(),
        })
    }

    pub fn from_json(file: serde_json::Value) -> anyhow::Result<Self> {
        if file["version"] != VERSION {
            bail!("this release reads failure files of version {VERSION}, not {}", file["version"]);
        }
        Ok(serde_json::from_value(file)?)
    }

    pub fn replay(&self) -> anyhow::Result<Replayed> {
        let (trace, diverged) = World::new(self.origin.plan()?)?.rerun(
            &self.scenario,
            &self.steps,
            &self.states,
            self.whole,
        );
        Ok(match diverged {
            Some(diverged) => Replayed::NoLongerApplies(trace, diverged.step),
            None if trace.violation.is_some() => Replayed::Fails(trace),
            None => Replayed::Passes(trace),
        })
    }
}
