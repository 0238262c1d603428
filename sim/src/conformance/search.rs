//! The suite as a subject of the engine, which draws transcripts and shrinks one that fails.

use std::sync::mpsc;

use samploop::admit::Level;

use super::{Adapter, Fault, Pass, Violation, check, generate::transcript};
use crate::engine::{
    self, Tester, Trial,
    choice::Choices,
    search::{Runs, Search, Seeds},
};

/// A transcript, and where to say what the adapter did wrong with it.
type Question = (String, mpsc::Sender<Option<Fault>>);

/// An adapter need not be `Sync`, so it stays on the caller's thread and is asked from the search's.
struct Asker(mpsc::Sender<Question>);

impl Tester for Asker {
    type Script = String;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<String>> {
        self.ask(transcript(choices))
    }

    fn replay(&mut self, script: &String) -> anyhow::Result<Option<Trial<String>>> {
        self.ask(script.clone()).map(Some)
    }
}

impl Asker {
    fn ask(&self, script: String) -> anyhow::Result<Trial<String>> {
        let (answerer, answer) = mpsc::channel();
        self.0.send((script.clone(), answerer))?;
        // Shrinking prefers fewer steps, which here are bytes.
        let mut trial = Trial { unkept_steps: script.len(), script, ..Trial::default() };
        if let Some(fault) = answer.recv()? {
            trial.blame(engine::Violation::new(format!("{fault:?}"), Level::Must, ""));
        }
        Ok(trial)
    }
}

/// Checks `adapter` on the first `cases` generated transcripts. Gives how each passed, or the first
/// violation, with its transcript shrunk.
pub fn run(adapter: &impl Adapter, cases: u64) -> Result<Vec<Pass>, Violation> {
    let (mut passes, mut shortest) = (Vec::new(), None::<Violation>);
    std::thread::scope(|scope| {
        let (asker, questions) = mpsc::channel();
        scope.spawn(move || {
            let runs = Runs::Seeds(Seeds::new(0, cases, 0, 1));
            let search = Search { jobs: 1, until_first_failure: true, ..Search::new(runs) };
            // It fails only if the adapter panics, or does not repeat a violation that is on record.
            search.run_quietly(|| Ok(Asker(asker.clone()))).ok();
        });
        for (transcript, answerer) in questions {
            let checked = check(adapter, &transcript);
            answerer.send(checked.as_ref().err().map(|violation| violation.fault)).ok();
            let is_better = |new: &Violation, old: &Violation| {
                new.fault == old.fault && new.transcript.len() < old.transcript.len()
            };
            match checked {
                Ok(pass) => passes.push(pass),
                Err(new) if shortest.as_ref().is_none_or(|old| is_better(&new, old)) => {
                    shortest = Some(new);
                }
                Err(_) => {}
            }
        }
    });
    shortest.map_or(Ok(passes), Err)
}
