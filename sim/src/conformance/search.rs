//! The suite as a subject of the engine, which draws transcripts and shrinks one that fails.

use std::sync::mpsc;

use super::{Adapter, Pass, Violation, check, generate::transcript};
use crate::engine::{
    Tester, Trial,
    choice::Choices,
    search::{Runs, Search, Seeds},
};

/// A transcript, and where to say what the adapter did wrong with it.
type Question = (String, mpsc::Sender<Option<Violation>>);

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
        if let Some(violation) = answer.recv()? {
            trial.blame(violation);
        }
        Ok(trial)
    }
}

/// Checks `adapter` on the first `cases` generated transcripts. Gives how each passed, or the first
/// violation, with its transcript shrunk.
pub fn run(adapter: &impl Adapter, cases: u64) -> Result<Vec<Pass>, Violation> {
    let (mut passes, mut first) = (Vec::new(), None);
    let shrunk = std::thread::scope(|scope| {
        let (asker, questions) = mpsc::channel();
        let search = scope.spawn(move || {
            let runs = Runs::Seeds(Seeds::new(0, cases, 0, 1));
            let search = Search { jobs: 1, until_first_failure: true, ..Search::new(runs) };
            search.run_quietly(|| Ok(Asker(asker.clone()))).ok()?.causes.pop()
        });
        for (transcript, answerer) in questions {
            let checked = check(adapter, &transcript);
            passes.extend(checked.as_ref().ok());
            first = first.take().or_else(|| checked.clone().err());
            answerer.send(checked.err()).ok();
        }
        search.join().ok()?
    });
    // An adapter that does not repeat itself leaves the search with nothing to shrink.
    shrunk.map(|cause| cause.violation).or(first).map_or(Ok(passes), Err)
}
