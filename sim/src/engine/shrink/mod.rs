//! Makes a failing run smaller: by its script where the subject knows how, and by its choices.

mod tape;

pub(crate) use tape::last_rows;

use super::{
    Cause, RealTime, Tester, Trial,
    causes::Failing,
    choice::{Choices, Tape},
    interrupt::{Allowance, interrupted},
};

/// For one failure, in each of the two ways.
const MAX_ATTEMPTS: usize = 50_000;

/// A slow subject gets extra time until it has had this many attempts, and while its run has more
/// steps than can be read at a glance.
const LEAST_ATTEMPTS: usize = 12;
const READABLE: usize = 8;

/// Goes through the candidates of the `best` so far, and takes each that still fails, until none
/// does. `attempt` tries the nth, and gives `None` past the last.
pub(crate) fn greedily<T>(
    mut best: T,
    mut attempt: impl FnMut(&T, usize) -> Option<Option<T>>,
) -> T {
    let (mut nth, mut has_shrunk) = (0, false);
    for _ in 0..MAX_ATTEMPTS {
        match attempt(&best, nth) {
            Some(Some(smaller)) => (best, has_shrunk) = (smaller, true),
            Some(None) => nth += 1,
            None if has_shrunk => (nth, has_shrunk) = (0, false),
            None => break,
        }
    }
    best
}

pub(super) struct Shrinking<'a, T: Tester> {
    tester: &'a mut T,
    code: &'a str,
    /// The rule's other causes, which this one must not turn into.
    others: &'a [&'a Cause],
    /// `None` in virtual time, where the same choices always give the same run.
    real_time: Option<&'a RealTime>,
    time: Allowance,
    /// The smallest run so far, in real time.
    best: Option<Trial<T::Script>>,
}

impl<'a, T: Tester> Shrinking<'a, T> {
    pub fn new(
        tester: &'a mut T,
        code: &'a str,
        others: &'a [&'a Cause],
        real_time: Option<&'a RealTime>,
    ) -> Self {
        let time = Allowance::new(real_time.map(|real_time| real_time.effort));
        Self { tester, code, others, real_time, time, best: None }
    }

    pub fn run(mut self, first: &Failing<T::Script>) -> anyhow::Result<Trial<T::Script>> {
        let steps = first.trial.steps(self.code);
        let Some(real_time) = self.real_time else {
            let tape = tape::shrink(first.tape.clone(), steps, &mut self);
            let trial = self.tester.play(&mut Choices::replaying(&tape))?;
            return Ok(self.by_script(trial));
        };
        let best = self.by_script(first.trial.clone());
        if !real_time.shrinks_choices {
            return Ok(best);
        }
        self.best = Some(best);
        let (tape, steps) = self.two_rows(&first.tape).unwrap_or((first.tape.clone(), steps));
        tape::shrink(tape, steps, &mut self);
        Ok(self.best.unwrap_or_else(|| first.trial.clone()))
    }

    fn by_script(&mut self, first: Trial<T::Script>) -> Trial<T::Script> {
        let overtime = Allowance::new(self.real_time.map(|real_time| 4 * real_time.effort));
        let mut attempts = 0;
        greedily(first, |best, nth| {
            let is_worth_more = attempts < LEAST_ATTEMPTS || best.steps(self.code) > READABLE;
            let time = if is_worth_more { overtime } else { self.time };
            let script = self.tester.smaller(&best.script, nth).filter(|_| !time.is_spent())?;
            attempts += 1;
            Some(self.tester.replay(&script).ok().flatten().filter(|trial| self.fails_alike(trial)))
        })
    }

    /// Attempts in real time are dear, and most faults need only the opening and one later row.
    fn two_rows(&mut self, tape: &Tape) -> Option<(Tape, usize)> {
        let rows: Vec<_> = tape.rows().collect();
        let mut later = rows.iter().skip(2).rev().take(8).chain(rows.get(1));
        later.find_map(|row| tape::Judge::attempt(self, &Tape([rows[0], row].concat())))
    }

    fn fails_alike(&self, trial: &Trial<T::Script>) -> bool {
        let is_other = || self.others.iter().any(|other| other.explains(trial));
        trial.find(self.code).is_some() && !is_other() && !interrupted()
    }
}

impl<T: Tester> tape::Judge for Shrinking<'_, T> {
    fn attempt(&mut self, tape: &Tape) -> Option<(Tape, usize)> {
        if self.is_over() {
            return None;
        }
        let mut choices = Choices::replaying(tape);
        let trial = self.tester.play_quickly(&mut choices).ok()?;
        if !self.fails_alike(&trial) {
            return None;
        }
        let code = self.code;
        let steps = trial.steps(code);
        let size =
            |trial: &Trial<_>| (trial.steps(code), trial.marks().count(), trial.events.len());
        if let Some(best) = self.best.as_mut().filter(|best| size(&trial) <= size(best)) {
            *best = trial;
        }
        Some((choices.into_tape(), steps))
    }

    fn without_part(&self, tape: &Tape, nth: usize) -> Option<Tape> {
        self.tester.without_part(tape, nth)
    }

    fn edits(&self, tape: &Tape, steps: usize) -> Vec<Tape> {
        self.tester.edits(tape, steps)
    }

    fn is_over(&self) -> bool {
        self.time.is_spent()
    }
}
