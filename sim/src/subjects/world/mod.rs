//! One seed: a server, a client and up to a few runs between them, in virtual time.

mod edits;
mod events;
mod gate;
mod incidents;
mod monitor;
mod own;
mod provider;
mod responses;
mod scheduler;
mod tester;

use std::rc::Rc;

use monitor::{Care, Monitor, Trace};
pub(crate) use own::OwnCode;
use samploop::policy::CatalogError;
pub(crate) use tester::{Origin, Script};

use crate::{
    actors::{
        large::Large,
        server::{self, Base, Factory, Profile, Scenario, Setup},
    },
    engine::choice::Choices,
    judge::wire::Audit,
    mark::Counts,
    subjects::{
        machine::{Host, Subject},
        planted::Bug,
        runtime::{AsyncServer, Foreign, OnRuntime, Study},
    },
};

/// What the actors are set on.
#[derive(Clone)]
pub(crate) enum Target {
    /// samploop's loop, with a bug around it or without.
    Real(Option<&'static Bug>),
    Foreign(std::sync::Arc<dyn Fn() -> Box<dyn Subject> + Send + Sync>),
    Async(AsyncServer, std::sync::Arc<Study>),
}

/// Everything that decides what a seed does.
#[derive(Clone)]
pub(crate) struct Plan {
    pub base: Base,
    pub profile: Profile,
    pub target: Target,
    pub own: OwnCode,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            base: Base::Stock(None),
            profile: Profile::swarm(),
            target: Target::Real(None),
            own: OwnCode::default(),
        }
    }
}

impl Plan {
    /// Whether it tests the library as a whole, and not a planted bug, a policy or one revision.
    #[cfg(feature = "cli")]
    pub fn is_default(&self) -> bool {
        let Profile { varies_server, revision, on_runtime, .. } = self.profile;
        matches!((&self.base, &self.target), (Base::Stock(None), Target::Real(None)))
            && varies_server
            && revision.is_none()
            && on_runtime.is_none()
    }
}

/// Runs seeds one after another. Only compiled schemas and patterns last from one to the next.
pub(crate) struct World {
    plan: Plan,
    factory: Factory,
    audit: Audit,
    counts: Counts,
}

/// The steps of a failure file do not fit what the subject does now.
#[derive(Debug)]
pub(crate) struct Diverged {
    /// The first step that answers something that was never asked, counted from 1.
    pub step: usize,
}

impl World {
    pub fn new(mut plan: Plan) -> Result<Self, CatalogError> {
        if !matches!((&plan.target, &plan.base), (Target::Real(None), Base::Stock(None))) {
            plan.profile.on_runtime = Some(false);
        }
        Ok(Self {
            factory: Factory::new(plan.base.clone())?.with_real_tools(plan.own.runner.is_some()),
            plan,
            audit: Audit::default(),
            counts: Counts::default(),
        })
    }

    pub fn factory(&self) -> &Factory {
        &self.factory
    }

    /// Plays until the first violation, or until nothing is left to happen. The trace has its
    /// exchanges only if told to `keep` them.
    fn trace(&mut self, choices: &mut Choices<'_>, keep: bool) -> Trace {
        choices.allow(self.plan.profile.faults);
        let profile = self.plan.profile.clone();
        let mut scenario = server::scenario(choices, &profile, &self.factory);
        let large = match profile.varies_server || matches!(self.plan.target, Target::Async(..)) {
            true => Large::choose(choices, &self.factory, &mut scenario),
            false => Large::default(),
        };
        let care = match keep {
            true => Care::Kept,
            false if choices.is_cursory() => Care::Cursory,
            false => Care::Thorough,
        };
        self.monitored(&scenario, care, |monitor| {
            scheduler::Scheduler::new(monitor, choices, &profile, large).run()
        })
    }

    /// Gives the subject exactly the steps of `script`.
    fn rerun(&mut self, script: &Script) -> (Trace, Option<Diverged>) {
        let Script { scenario, whole, disturbed, steps, states } = script;
        let mut diverged = None;
        let trace = self.monitored(scenario, Care::Kept, |monitor| {
            if *disturbed {
                monitor.disturb();
            }
            for (index, step) in steps.iter().enumerate() {
                let step = monitor.with_current_states(step, states);
                if !monitor.can_follow(&step) {
                    diverged = Some(Diverged { step: index + 1 });
                    return Ok(());
                }
                monitor.perform(step, |_, _| Ok(()))?;
            }
            if *whole { monitor.finish() } else { Ok(()) }
        });
        (trace, diverged)
    }

    fn monitored(
        &mut self,
        scenario: &Scenario,
        care: Care,
        script: impl FnOnce(&mut Monitor<'_>) -> Result<(), crate::Violation>,
    ) -> Trace {
        let setup = match self.factory.setup(scenario) {
            Ok(setup) => setup,
            Err(error) => {
                return Trace::of_violation(
                    scenario,
                    crate::judge::Invariant::RefusedWithoutCause.broken(error),
                );
            }
        };
        let subject = crate::caught(|| subject(&self.plan.target, &setup));
        let subject = subject.map_err(|panic| crate::judge::Invariant::Crash.broken(panic));
        let subject = match subject.flatten() {
            Ok(subject) => subject,
            Err(violation) => return Trace::of_violation(scenario, violation),
        };
        let mut monitor =
            Monitor::new(subject, setup, &self.plan.own, &mut self.audit, &mut self.counts, care);
        let verdict = crate::caught(|| script(&mut monitor));
        let verdict = verdict.map_err(|panic| crate::judge::Invariant::Crash.broken(panic));
        monitor.into_trace(verdict.flatten().err())
    }
}

/// The subject, and whether it is samploop's loop.
fn subject(
    target: &Target,
    setup: &Rc<Setup>,
) -> Result<(Box<dyn Subject>, bool), crate::Violation> {
    Ok(match target {
        Target::Real(None) if setup.scenario.runtime.is_some() => {
            (Box::new(OnRuntime::new(setup.clone())?), setup.scenario.is_exact())
        }
        Target::Real(None) => (Box::new(Host::new(setup.clone())), true),
        Target::Real(Some(bug)) => (bug.plant(setup.clone()), true),
        Target::Foreign(make) => (make(), false),
        Target::Async(server, study) => {
            (Box::new(Foreign::new(server, study, &setup.scenario)?), false)
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn config() -> ProptestConfig {
        ProptestConfig {
            cases: 300,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }

    fn outputs(trace: &Trace) -> Vec<&[crate::Output]> {
        trace.exchanges.iter().map(|exchange| &exchange.outputs[..]).collect()
    }

    fn saved(trace: &Trace) -> Script {
        serde_json::from_str(&serde_json::to_string(&Script::from(trace.clone())).unwrap()).unwrap()
    }

    /// Such a run is only held to safety, and to an answer if nothing went wrong.
    #[test]
    fn a_run_whose_only_faults_are_its_conditions_passes_its_replay() {
        use crate::mark::Mark::{LedgerUnreachable, NotSignedIn, WriteUnconfirmed};
        let mut plan = Plan::default();
        plan.profile.on_runtime = Some(true);
        plan.profile.faults =
            [LedgerUnreachable, NotSignedIn, WriteUnconfirmed].into_iter().collect();
        let mut world = World::new(plan).unwrap();
        let mut excused = 0;
        for seed in 0..200 {
            let script = saved(&world.trace(&mut Choices::seeded(seed), true));
            assert_eq!(world.rerun(&script).0.violation, None, "seed {seed}");
            let unexcused = world.rerun(&Script { disturbed: false, ..script });
            excused += usize::from(unexcused.0.violation.is_some());
        }
        assert!(excused > 0);
    }

    /// The steps of a run go through a file's JSON, and then to a loop that is suspended and
    /// resumed after each one.
    #[test]
    fn saved_steps_and_a_suspended_loop_give_the_very_same_run() {
        let world = std::cell::RefCell::new(World::new(Plan::default()).unwrap());
        proptest!(config(), |(seed: u64)| {
            let mut world = world.borrow_mut();
            let first = world.trace(&mut Choices::seeded(seed), true);
            let mut script = saved(&first);
            script.scenario.suspend ^= true;
            let (second, diverged) = world.rerun(&script);
            prop_assert!(diverged.is_none());
            prop_assert_eq!((&first.violation, &second.violation), (&None, &None));
            prop_assert_eq!(outputs(&first), outputs(&second));
        });
    }

    #[test]
    fn any_bytes_are_choices_and_their_tape_replays() {
        let world = std::cell::RefCell::new(World::new(Plan::default()).unwrap());
        proptest!(config(), |(bytes in proptest::collection::vec(any::<u8>(), 0..400))| {
            let (mut world, mut choices) = (world.borrow_mut(), Choices::edited_seed(&bytes));
            let first = world.trace(&mut choices, false);
            prop_assert_eq!(first.violation, None);
            prop_assert_eq!(world.trace(&mut Choices::replaying(&choices.into_tape()), false).digest, first.digest);
        });
    }
}
