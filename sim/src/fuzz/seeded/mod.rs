//! The default search. Half of its seeds are simulated runs. Most others give an input to one part
//! of the library, since a right loop never shows admission, the gate or a parser anything broken.
//! A few are for a server with tasks, which needs several connections.

mod grammar;
mod inputs;
mod parts;
mod stored;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{TARGETS, Target};
use crate::{
    engine::{
        Event, Lane, Tester, Trial,
        choice::{Choices, Tape},
    },
    judge::Invariant,
    mark::{Counts, Mark, Marks},
    subjects::{
        runtime::tasks,
        world::{self, Plan, World},
    },
};

/// What a seed is for, in thousandths. The shares follow how many cases each has, and what one costs.
const KINDS: [(Option<Mark>, u32); 15] = [
    (None, 500),
    (Some(Mark::OddTranscript), 50),
    (Some(Mark::OddTranslation), 70),
    (Some(Mark::OddJson), 20),
    (Some(Mark::OddPolicy), 10),
    (Some(Mark::OddEvents), 70),
    (Some(Mark::DamagedState), 15),
    (Some(Mark::StoredInput), 70),
    (Some(Mark::OddCatalog), 10),
    (Some(Mark::OddUse), 110),
    (Some(Mark::OddSecret), 12),
    (Some(Mark::OddResponse), 12),
    (Some(Mark::OddRunner), 20),
    (Some(Mark::LongOutage), 6),
    (Some(Mark::UsesTasks), 25),
];

pub(crate) struct Simulation {
    world: World,
    has_every_kind: bool,
}

/// The steps of a run, or else an input to a target, or else the moves of clients with tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Script {
    #[serde(flatten)]
    run: world::Script,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    input: Option<Given>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tasks: Option<tasks::Script>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Given {
    target: String,
    /// The input's bytes.
    hex: String,
}

impl Simulation {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        Ok(Self { has_every_kind: plan.is_default(), world: World::new(plan.clone())? })
    }

    /// `run` is how to play a seed that is a simulated run.
    fn play_any_kind(
        &mut self,
        choices: &mut Choices<'_>,
        run: impl FnOnce(&mut World, &mut Choices<'_>) -> anyhow::Result<Trial<world::Script>>,
    ) -> anyhow::Result<Trial<Script>> {
        let kind = self.has_every_kind.then(|| {
            choices.row("kind", 0);
            KINDS[choices.pick("kind", &KINDS.map(|(_, share)| share))].0
        });
        match kind.flatten() {
            None => run(&mut self.world, choices).map(of_run),
            Some(Mark::UsesTasks) => {
                let mut trial = of_tasks(tasks::play(choices)?);
                trial.reached.add([Mark::UsesTasks]);
                Ok(trial)
            }
            Some(kind) => {
                let (target, input) = inputs::choose(choices, kind);
                Ok(of_input(&target, &input, Marks::from_iter([kind])))
            }
        }
    }
}

fn of_run(trial: Trial<world::Script>) -> Trial<Script> {
    trial.map(|run| Script { run, ..Script::default() })
}

fn of_tasks(trial: Trial<tasks::Script>) -> Trial<Script> {
    trial.map(|tasks| Script { tasks: Some(tasks), ..Script::default() })
}

/// Only a trial that fails holds its input.
fn of_input(target: &Target, input: &[u8], marks: Marks) -> Trial<Script> {
    let mut trial = Trial::<Script> { digest: XxHash3_64::oneshot(input), ..Trial::default() };
    let gist = ["an input for the check of ", target.name].concat();
    trial.input(Event::note(Lane::Client, Lane::Server, gist).marked(marks));
    let Err(violation) = target.run(input) else { return trial };
    trial.script.input = Some(Given { target: target.name.into(), hex: const_hex::encode(input) });
    let steps = Some(target.steps(input)).filter(|steps| !steps.is_empty());
    trial.notes.extend(steps.map(|steps| ("input", steps.join("\n"))));
    trial.blame(Invariant::PartMisbehaves.broken(format_args!("{:.2000}", violation.to_string())));
    trial
}

/// Runs these seeds of the default search, up to the first violation, and counts the marks reached.
#[doc(hidden)]
pub fn seeds(seeds: Range<u64>) -> anyhow::Result<Counts> {
    let (mut simulation, mut counts) = (Simulation::new(&Plan::default())?, Counts::default());
    for seed in seeds {
        let trial = simulation.play_quickly(&mut Choices::seeded(seed).unrecorded())?;
        if let Some((violation, _)) = trial.violations.first() {
            anyhow::bail!("seed {seed}: {violation}");
        }
        counts.merge(&trial.reached);
        counts.add(trial.marks());
    }
    Ok(counts)
}

impl Tester for Simulation {
    type Script = Script;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        self.play_any_kind(choices, World::play)
    }

    fn play_quickly(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        self.play_any_kind(choices, World::play_quickly)
    }

    fn replay(&mut self, script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        if let Some(script) = &script.tasks {
            return Ok(tasks::replay(script)?.map(of_tasks));
        }
        let Some(Given { target, hex }) = &script.input else {
            return Ok(self.world.replay(&script.run)?.map(of_run));
        };
        let mut known = TARGETS.iter().copied().chain(parts::ALL);
        let Some(target) = known.find(|known| known.name == target) else {
            anyhow::bail!("this release has no fuzz target named {target:?}");
        };
        Ok(Some(of_input(&target, &const_hex::decode(hex)?, Marks::new())))
    }

    fn without_part(&self, tape: &Tape, nth: usize) -> Option<Tape> {
        self.world.without_part(tape, nth)
    }

    fn edits(&self, tape: &Tape, steps: usize) -> Vec<Tape> {
        self.world.edits(tape, steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{Input, broken};

    #[test]
    fn a_failing_input_is_all_that_its_script_holds() {
        let check = |_: &[u8]| Err(broken("false-pass", "", "it was let through"));
        let target = Target { name: "transcript", input: Input::Json, check };
        let trial = of_input(&target, b"{}", Marks::new());
        assert!(trial.find("part-misbehaves").unwrap().0.message.contains("let through"));

        let saved = serde_json::from_value(serde_json::json!(trial.script)).unwrap();
        let again = Simulation::new(&Plan::default()).unwrap().replay(&saved).unwrap().unwrap();
        assert_eq!((again.steps(""), again.violations), (1, vec![]));
    }
}
