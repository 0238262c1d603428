//! How a run goes from one request to the next, and how it ends.

use samploop::machine::Millis;

use super::{
    Abandoned, DEADLINE_MS, Deed, MAX_REQUESTS, Model, Outcome, REQUEST_TIMEOUT_MS, Run,
    responses::Expected,
};
use crate::{
    actors::tasks::{Called, Need, Reply},
    mark::Mark,
};

/// How long the server waits for the id of a task that it no longer wants.
const TASK_WAIT_MS: Millis = 10_000;

/// How long a cancelled tool has to end by itself.
const CANCEL_WAIT_MS: Millis = 2_000;

const MAX_ASKS: u8 = 3;

impl Model {
    pub fn next_timeout(&self) -> Option<Millis> {
        self.runs.iter().filter_map(Run::next_timeout).min()
    }

    /// `now` may not be past the next timeout.
    pub fn pass_time(&mut self, now: Millis) {
        self.now = now;
        for run in 0..self.runs.len() {
            let known = &mut self.runs[run];
            if known.next_timeout() != Some(now) {
                continue;
            }
            if known.tool == Called::Deaf {
                self.finish(run, Outcome::RpcError);
            } else if known.poll_at.take_if(|at| *at == now).is_some() {
                self.send(run);
            } else if known.need == Some(Need::Approval) && now < known.started + DEADLINE_MS {
                self.abandon_request(run);
                self.next_round(run);
            } else {
                self.end(run, "timed-out");
            }
        }
    }

    pub(super) fn sample(&mut self, run: usize) {
        let known = &mut self.runs[run];
        if known.requests == MAX_REQUESTS {
            return self.end(run, "exhausted");
        }
        known.requests += 1;
        known.expires = self.now + REQUEST_TIMEOUT_MS;
        self.need(run, Need::Sample);
    }

    pub(super) fn next_round(&mut self, run: usize) {
        self.runs[run].rounds += 1;
        self.sample(run);
    }

    /// `task` is the id in it, if it names a task.
    pub(super) fn reply(&mut self, run: usize, reply: Reply, task: String) {
        let known = &mut self.runs[run];
        match (known.need, reply) {
            (Some(Need::Approval), Reply::Approve) => self.need(run, Need::Tool),
            (Some(Need::Approval), _) => self.next_round(run),
            (Some(Need::Sample), Reply::Task) if known.defers() => {
                known.client_task = Some(task);
                known.client_task_on = known.last_connection;
                self.need(run, Need::Fetch);
            }
            (Some(Need::Fetch), Reply::Error) => self.need(run, Need::Poll),
            (Some(Need::Poll), Reply::Working(interval)) => {
                known.poll_at = Some(self.now + interval.unwrap_or(250).clamp(10, 60_000));
            }
            (Some(Need::Poll), Reply::Over) => self.need(run, Need::LastFetch),
            (Some(Need::Poll), Reply::Error) if known.may_have_been_forgotten() => {
                known.client_task = None;
                self.sample(run);
            }
            _ => {
                known.client_task = None;
                self.sampled(run, reply);
            }
        }
    }

    fn sampled(&mut self, run: usize, reply: Reply) {
        match reply {
            Reply::Answer => self.end(run, "answered"),
            Reply::Read => self.need(run, Need::Tool),
            Reply::Commit => {
                self.runs[run].asks = 0;
                self.ask_approval(run);
            }
            Reply::Deny => self.end(run, "denied"),
            Reply::Error => self.end(run, "provider-error"),
            _ => self.end(run, "rejected"),
        }
    }

    fn ask_approval(&mut self, run: usize) {
        let known = &mut self.runs[run];
        if known.asks == MAX_ASKS {
            return self.next_round(run);
        }
        known.asks += 1;
        known.expires = self.now + REQUEST_TIMEOUT_MS;
        self.need(run, Need::Approval);
    }

    fn need(&mut self, run: usize, need: Need) {
        self.change(run, |known| known.need = Some(need));
        match need {
            Need::Tool => self.owed.push(Deed::Tool(run)),
            _ => self.send(run),
        }
    }

    /// Has the server ask for what the run needs, if it has somebody to ask.
    pub(super) fn send(&mut self, run: usize) {
        let known = &mut self.runs[run];
        if let Some(on) = known.connection.filter(|_| known.need != Some(Need::Tool)) {
            known.last_connection = on;
            self.owed.push(Deed::Request { on, run });
        }
    }

    /// The run's connection has gone, or another has taken over.
    pub(super) fn lose_request(&mut self, run: usize) {
        self.abandon_request(run);
        match self.runs[run].need {
            Some(Need::Sample) => {
                self.reached.push(Mark::AskedAgain);
                self.sample(run);
            }
            Some(Need::Approval) => self.ask_approval(run),
            Some(Need::Fetch | Need::Poll | Need::LastFetch) => self.need(run, Need::Fetch),
            _ => {}
        }
    }

    fn abandon_request(&mut self, run: usize) {
        let known = &mut self.runs[run];
        known.poll_at = None;
        let Some((on, id)) = known.sent.take() else { return };
        if known.client.revision.is_stateless() {
            return known.task.iter_mut().for_each(|task| task.old_keys.push(id.clone()));
        }
        let is_for_task = known.defers() && known.need == Some(Need::Sample);
        if !self.is_open(on) {
            return;
        }
        if !is_for_task {
            self.owed.push(Deed::Cancel { on, id: id.clone(), run });
        }
        let cancels_until = if is_for_task { self.now + TASK_WAIT_MS } else { 0 };
        self.abandoned.push(Abandoned { on, id, run, cancels_until });
    }

    pub(super) fn cancel_client_task(&mut self, on: usize, task: String) {
        if self.connections[on].is_some_and(|client| client.cancels) {
            self.reached.push(Mark::CancelledSamplingTask);
            self.owed.push(Deed::CancelTask { on, task });
        }
    }

    pub(super) fn end(&mut self, run: usize, ending: &'static str) {
        self.abandon_request(run);
        let known = &mut self.runs[run];
        self.owed.extend(known.handle.take().map(Deed::Abort));
        self.owed.push(Deed::Record(run));
        if let Some(task) = known.client_task.take() {
            let on = known.last_connection;
            self.cancel_client_task(on, task);
        }
        self.finish(run, Outcome::Ended(ending));
    }

    fn finish(&mut self, run: usize, outcome: Outcome) {
        self.change(run, |known| (known.need, known.outcome) = (None, Some(outcome)));
        let known = &mut self.runs[run];
        let is_wanted = !matches!(outcome, Outcome::Ended("cancelled" | "disconnected"));
        let has_expired = Some(self.now) >= known.expiry();
        let (waiting, expected) = match &mut known.task {
            Some(task) => {
                task.is_fetched |= !task.waiting.is_empty();
                let expected = if has_expired { Expected::Unknown } else { Expected::Result(run) };
                (std::mem::take(&mut task.waiting), expected)
            }
            None => (Vec::from_iter(is_wanted.then_some(known.call)), Expected::Result(run)),
        };
        self.owed.extend(waiting.into_iter().map(|(on, id)| Deed::Response { on, id, expected }));
    }

    fn change(&mut self, run: usize, change: impl FnOnce(&mut Run)) {
        let known = &mut self.runs[run];
        let before = known.status();
        change(known);
        let has_changed = known.status() != before;
        if let Some(task) = known.task.as_mut().filter(|_| has_changed) {
            task.changed_at = self.now;
        }
    }
}

impl Run {
    pub(super) fn defers(&self) -> bool {
        self.client.defers && !self.client.revision.is_stateless()
    }

    /// Whether its client may have restarted since it made its task, and can be asked again.
    fn may_have_been_forgotten(&self) -> bool {
        self.client_task_on != self.last_connection && self.requests < MAX_REQUESTS
    }

    fn next_timeout(&self) -> Option<Millis> {
        if self.tool == Called::Deaf && self.outcome.is_none() {
            let given_up = self.task.as_ref()?.cancelled_at.map(|at| at + CANCEL_WAIT_MS);
            return given_up.into_iter().chain(self.expiry()).min();
        }
        let expires = (self.need? != Need::Tool).then_some(self.expires);
        [expires, self.poll_at, Some(self.started + DEADLINE_MS)].into_iter().flatten().min()
    }
}
