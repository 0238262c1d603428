//! The default search. After its simulated run, a seed may give one of the fuzz targets an input,
//! since a right loop never shows admission, the gate or a parser anything broken. Or it may go on
//! to a server with tasks, which needs several connections.

mod grammar;
mod inputs;
mod parts;
mod stored;

use serde::{Deserialize, Serialize};

use super::{TARGETS, Target};
use crate::{
    engine::{
        Event, Lane, Tester, Trial,
        choice::{Choices, Tape},
    },
    judge::Invariant,
    mark::{Mark, MarkSet, Marks},
    subjects::{
        runtime::tasks,
        world::{self, Plan, World},
    },
};

pub(crate) struct Simulation {
    world: World,
    gives_inputs: bool,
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
        Ok(Self { gives_inputs: plan.is_default(), world: World::new(plan.clone())? })
    }

    /// Follows a `run` that has passed with an input. If that fails, it is all that the trial holds.
    fn go_on(
        &self,
        run: Trial<world::Script>,
        choices: &mut Choices<'_>,
    ) -> anyhow::Result<Trial<Script>> {
        let mut trial = run.map(|run| Script { run, ..Script::default() });
        if !self.gives_inputs || !trial.violations.is_empty() {
            return Ok(trial);
        }
        choices.row("input", 0);
        choices.allow(MarkSet::ALL);
        choices.dilute(1);
        choices.take_marks();
        if choices.strikes(Mark::UsesTasks, 10) {
            let played = tasks::play(choices)?;
            if !played.violations.is_empty() {
                return Ok(of_tasks(played));
            }
            trial.reached.add(played.marks().chain(played.reached.marks().iter()));
            return Ok(trial);
        }
        let Some((target, input)) = inputs::choose(choices) else { return Ok(trial) };
        let marks = choices.take_marks();
        trial.reached.add(marks.iter().copied());
        Ok(failure(&target, &input, marks).unwrap_or(trial))
    }
}

fn of_tasks(trial: Trial<tasks::Script>) -> Trial<Script> {
    trial.map(|tasks| Script { tasks: Some(tasks), ..Script::default() })
}

fn failure(target: &Target, input: &[u8], marks: Marks) -> Option<Trial<Script>> {
    let violation = target.run(input).err()?;
    let given = Given { target: target.name.into(), hex: const_hex::encode(input) };
    let script = Script { input: Some(given), ..Script::default() };
    let mut trial = Trial { script, ..Trial::default() };
    let gist = format!("an input for the check of {}", target.name);
    trial.input(Event::note(Lane::Client, Lane::Server, gist).marked(marks));
    let steps = Some(target.steps(input)).filter(|steps| !steps.is_empty());
    trial.notes.extend(steps.map(|steps| ("input", steps.join("\n"))));
    trial.blame(Invariant::PartMisbehaves.broken(format_args!("{:.2000}", violation.to_string())));
    Some(trial)
}

impl Tester for Simulation {
    type Script = Script;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let run = self.world.play(choices)?;
        self.go_on(run, choices)
    }

    fn play_quickly(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let run = self.world.play_quickly(choices)?;
        self.go_on(run, choices)
    }

    fn replay(&mut self, script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        if let Some(script) = &script.tasks {
            return Ok(tasks::replay(script)?.map(of_tasks));
        }
        let Some(Given { target, hex }) = &script.input else {
            let run = self.world.replay(&script.run)?;
            return Ok(run.map(|run| run.map(|run| Script { run, ..Script::default() })));
        };
        let mut known = TARGETS.iter().copied().chain(parts::ALL);
        let Some(target) = known.find(|known| known.name == target) else {
            anyhow::bail!("this release has no fuzz target named {target:?}");
        };
        let passed = || Trial { unkept_steps: 1, ..Trial::default() };
        Ok(Some(failure(&target, &const_hex::decode(hex)?, Marks::new()).unwrap_or_else(passed)))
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
        let trial = failure(&target, b"{}", Marks::new()).unwrap();
        assert!(trial.find("part-misbehaves").unwrap().0.message.contains("let through"));

        let saved = serde_json::from_value(serde_json::json!(trial.script)).unwrap();
        let again = Simulation::new(&Plan::default()).unwrap().replay(&saved).unwrap().unwrap();
        assert_eq!((again.steps(""), again.violations), (1, vec![]));
    }
}
