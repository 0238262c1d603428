//! Every sequence of choices within a small scope.

use std::sync::{Mutex, mpsc};

use super::{
    Batch, MAX_BATCH, Search,
    ordered::{self, Then},
};
use crate::engine::{
    Tester,
    choice::{Choices, Enumerator},
};

/// How many branches are out at once. It is not the number of jobs, so that the order is not either.
const WIDTH: usize = 64;

/// Hands out branches of the tree of choices, each under a number.
struct Branches {
    queue: mpsc::Sender<(u64, Enumerator)>,
    waiting: Vec<Enumerator>,
    sent: u64,
    out: usize,
}

impl Branches {
    fn hand_out(&mut self) -> anyhow::Result<()> {
        while self.out < WIDTH
            && let Some(branch) = self.waiting.pop()
        {
            self.queue.send((self.sent, branch))?;
            self.sent += 1;
            self.out += 1;
        }
        Ok(())
    }

    /// Takes back what a thread has left of a branch, and halves it.
    fn take_back(&mut self, rest: Option<Enumerator>) {
        self.out -= 1;
        if let Some(mut rest) = rest {
            self.waiting.extend(rest.split_off());
            self.waiting.push(rest);
        }
    }
}

impl Search<'_> {
    /// Returns whether it finished.
    pub(super) fn enumerate<T: Tester>(
        &self,
        faults: usize,
        tester: impl Fn() -> anyhow::Result<T> + Sync,
        mut take: impl FnMut(Batch<T>) -> anyhow::Result<Then>,
    ) -> anyhow::Result<bool> {
        let (queue, queued) = mpsc::channel();
        let mut branches =
            Branches { queue, waiting: vec![Enumerator::new(faults)], sent: 0, out: 0 };
        branches.hand_out()?;
        let queued = Mutex::new(queued);
        let next = |tester: &mut T| {
            let branch = queued.lock().ok().and_then(|queued| queued.recv().ok());
            let Some((number, enumerator)) = branch else { return Ok(None) };
            Ok(Some((number, self.follow(tester, enumerator)?)))
        };
        let mut finished = false;
        let is_done = &mut finished;
        let take = move |(batch, rest)| {
            branches.take_back(rest);
            branches.hand_out()?;
            *is_done = branches.out == 0;
            let goes_on = matches!(take(batch)?, Then::GoOn) && !*is_done;
            Ok(if goes_on { Then::GoOn } else { Then::Stop })
        };
        ordered::run(self.jobs.min(WIDTH), tester, next, take)?;
        Ok(finished)
    }

    /// Plays the first runs of a branch, and returns the rest of it too.
    fn follow<T: Tester>(
        &self,
        tester: &mut T,
        mut enumerator: Enumerator,
    ) -> anyhow::Result<(Batch<T>, Option<Enumerator>)> {
        let mut batch = Batch::new();
        loop {
            let mut choices = Choices::enumerating(&mut enumerator);
            let trial = self.play(tester, &mut choices)?;
            batch.add(0, trial, choices.into_tape());
            if !enumerator.advance() {
                return Ok((batch, None));
            }
            if batch.len() as u64 == MAX_BATCH || self.until_first_failure && batch.has_failure() {
                return Ok((batch, Some(enumerator)));
            }
        }
    }
}
