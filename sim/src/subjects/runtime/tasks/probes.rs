//! What the moves cannot show: a server's room for tasks, and a sampling task across a suspension.

use std::sync::Arc;

use samploop::{
    Action, Catalog, Ending, Event, Loop, Run, Task,
    machine::{AuditEvent, Key},
    protocol::{Document, Hex, Peer, Revision},
};
use serde::{Deserialize, Serialize};

use super::{
    Script,
    server::{Connected, server},
};
use crate::{
    actors::tasks::{Called, Client, Reply},
    engine::{self, Lane, Trial},
    judge::{
        Invariant, Verdict, ensure, runtime,
        tasks::{DEADLINE_MS, REQUEST_TIMEOUT_MS},
        unparsable,
    },
    mark::Mark,
    subjects::runtime::{executor::Executor, observations::Observations},
};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Probe {
    Room,
    Suspension,
}

impl Probe {
    pub fn trial(self) -> anyhow::Result<Trial<Script>> {
        let (gist, mark, verdict) = match self {
            Self::Room => ("starts tasks until it is refused", Mark::FewPlaces, room()?),
            Self::Suspension => ("makes a task of a request", Mark::Suspended, suspension()),
        };
        let script = Script { probe: Some(self), ..Script::default() };
        let mut trial = Trial { script, ..Trial::default() };
        trial.input(engine::Event::note(Lane::Client, Lane::Server, gist).marked([mark]));
        if let Err(violation) = verdict {
            trial.blame(violation);
        }
        Ok(trial)
    }
}

/// A task counts as 4 KiB and its result. A principal gets half of the room, the next half of the
/// rest, and both get it back when their tasks expire.
fn room() -> anyhow::Result<Verdict> {
    let observations = Observations::default();
    let executor = Executor::new(&observations)?;
    let client = Client {
        revision: Revision::V2026_07_28,
        on_rmcp_transport: false,
        has_tools: true,
        elicits: true,
        defers: false,
        cancels: false,
    };
    let server = executor.settle_after(|| server(&observations, 48 << 10))?;
    let connected = executor.settle_after(|| Connected::new(server, client));
    let mut ids = 0..;
    let mut admitted = |user, tool| {
        for id in ids.by_ref().take(8) {
            let call = client.call(id, tool, 0, user, Some(0)).to_string();
            executor.settle_after(|| connected.pipe.iter().for_each(|pipe| pipe.send(&call)));
        }
        let is_task =
            |event: &_| matches!(event, runtime::Event::Line(line) if line.contains("taskId"));
        connected.observations.take().into_iter().filter(is_task).count()
    };
    let first = [admitted("ann", Called::Deaf), admitted("bob", Called::Deaf)];
    executor.run_until(DEADLINE_MS + REQUEST_TIMEOUT_MS);
    let with_results = admitted("ann", Called::LoopWithWrongArguments);
    executor.run_until(2 * (DEADLINE_MS + REQUEST_TIMEOUT_MS));
    let counts = (first, with_results, admitted("ann", Called::Deaf));
    let message = format_args!("in room for 12 tasks, callers get {counts:?}");
    Ok(if counts == ([6, 3], 5, 6) { Ok(()) } else { Err(Invariant::NotReleased.broken(message)) })
}

/// The machine alone, saved and resumed after every event.
fn suspension() -> Verdict {
    let config = Arc::new(Loop::new(Catalog::default()));
    let timeout = config.policy().budget.request_timeout_ms;
    let start = |task: Task, revision| {
        Run::start(config.clone(), task, Peer::with_tools(revision), Hex([0; 16]), 0)
    };
    let tell = |run: &mut Run, now, event: Event<'_>| {
        run.handle(now, event);
        let actions: Vec<_> = std::iter::from_fn(|| run.poll()).collect();
        let resumed = Run::resume(config.clone(), &run.suspend());
        *run = resumed.map_err(|error| Invariant::WrongTask.broken(error))?;
        Verdict::Ok(actions)
    };
    let texts = [Reply::Task, Reply::Answer].map(|reply| reply.result(0, 0, "t").to_string());
    let long = Reply::Task.result(0, 0, &"t".repeat(1_025)).to_string();
    let [created, answer, long] = [&texts[0], &texts[1], &long].map(|text| Document::parse(text));
    let (created, answer) = (created.map_err(unparsable)?, answer.map_err(unparsable)?);
    let long = long.map_err(unparsable)?;
    let reply = |request, result| Event::Reply { request, result, usage: None };
    let ending = |actions: &[Action]| match actions.last() {
        Some(Action::Finish(record)) => Some((record.reason, record.counters.requests)),
        _ => None,
    };

    let deferring = Task::new("Go.").with_sampling_tasks();
    for (task, revision, result) in [
        (Task::new("Go."), Revision::V2025_11_25, &created),
        (deferring.clone(), Revision::V2026_07_28, &created),
        (deferring.clone().with_server_sampler(), Revision::V2025_11_25, &created),
        (deferring.clone(), Revision::V2025_11_25, &long),
    ] {
        let actions = tell(&mut start(task, revision), 0, reply(Key(0), result.root()))?;
        let is_rejected = matches!(ending(&actions), Some((Ending::Rejected(_), _)));
        ensure!(is_rejected, WrongTask, "a task is taken for a reply that cannot be one");
    }

    let mut run = start(deferring, Revision::V2025_11_25);
    tell(&mut run, 0, Event::Tick)?;
    let logged = tell(&mut run, 1, reply(Key(0), created.root()))?;
    let fetch = run.sampling_task().map_or(Key(0), |(key, _)| key);
    let deferred = AuditEvent::Deferred { request: Key(0), fetch };
    let is_logged = matches!(&logged[..], [Action::Audit(audit)] if audit.event == deferred);
    ensure!(is_logged, WrongRecord, "a sampling task is not logged");
    for event in [reply(Key(0), created.root()), Event::Unanswered { request: fetch }] {
        let is_waiting = tell(&mut run, 2, event)?.is_empty() && run.wake_at() == Some(timeout);
        let is_kept = run.sampling_task() == Some((fetch, "t"));
        ensure!(
            is_waiting && is_kept,
            WrongTask,
            "a run does not go on waiting for its sampling task"
        );
    }
    let saved = run.suspend();
    let answered = ending(&tell(&mut run, 3, reply(fetch, answer.root()))?);
    let is_over = answered == Some((Ending::Answered, 1)) && run.sampling_task().is_none();
    ensure!(is_over, WrongEnding, "a run does not end with its sampling task's answer");
    let mut run =
        Run::resume(config.clone(), &saved).map_err(|it| Invariant::WrongTask.broken(it))?;
    let cancels = tell(&mut run, timeout, Event::Tick)?.contains(&Action::CancelRequest(fetch));
    ensure!(cancels, LeftRunning, "a run times out and does not cancel its sampling task");
    Ok(())
}
