//! Where async code leaves what it has done, and waits for the simulator's answers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use samploop::{ToolResult, gate::Decision, machine::Failure, runtime::Reply};
use tokio::sync::{Notify, oneshot};

use crate::{engine::Violation, judge::runtime::Event};

#[derive(Clone, Default)]
pub(super) struct Observations(Arc<Shared>);

#[derive(Default)]
struct Shared {
    events: Mutex<Vec<Event>>,
    /// By handle.
    waiting: Mutex<Vec<Option<oneshot::Sender<Answer>>>>,
    pushed: Notify,
}

pub(super) enum Answer {
    Tool(ToolResult),
    Decision(Decision),
    Sample(Result<Reply, Failure>),
}

/// Records how a wait has ended.
struct Wait {
    observations: Observations,
    handle: u64,
    is_answered: bool,
}

impl Observations {
    pub fn push(&self, event: Event) {
        lock(&self.0.events).push(event);
        self.0.pushed.notify_waiters();
    }

    pub fn blame(&self, violation: Violation) {
        self.push(Event::Broken(violation));
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut lock(&self.0.events))
    }

    /// Completes at the next event.
    pub async fn changed(&self) {
        self.0.pushed.notified().await;
    }

    /// Pushes `question`, which is given a new handle, and waits for its [`answer`](Self::answer).
    pub fn ask<Question: FnOnce(u64) -> Event>(
        &self,
        question: Question,
    ) -> impl Future<Output = Option<Answer>> + use<Question> {
        let (sender, receiver) = oneshot::channel();
        let handle = {
            let mut waiting = lock(&self.0.waiting);
            waiting.push(Some(sender));
            waiting.len() as u64 - 1
        };
        self.push(question(handle));
        Wait { observations: self.clone(), handle, is_answered: false }.until(receiver)
    }

    /// Does nothing if nobody waits any more.
    pub fn answer(&self, handle: u64, answer: Answer) {
        let sender = lock(&self.0.waiting).get_mut(handle as usize).and_then(Option::take);
        if let Some(sender) = sender {
            let _ = sender.send(answer);
        }
    }
}

impl Wait {
    async fn until(mut self, receiver: oneshot::Receiver<Answer>) -> Option<Answer> {
        let answer = receiver.await.ok();
        self.is_answered = true;
        answer
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let event = if self.is_answered { Event::Finished } else { Event::Dropped };
        self.observations.push(event(self.handle));
    }
}

/// Panics are part of the simulation, and leave nothing half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
