//! A client that makes a task of a sampling request, under a driver of the server's own.

use samploop::{
    Ending, Event, Run, Task,
    machine::{AuditEvent, Timeout},
    protocol::Revision,
};
use serde_json::json;

use super::{
    driver::{Driver, LOOP, RUN, peer, text},
    refused, same,
};
use crate::{engine::choice::Choices, fuzz::Verdict};

const CREATED: &str = r#"{"task":{"taskId":"t","status":"working"}}"#;

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let plain = Task::new("go").with_budget(|budget| budget.request_timeout_ms = 50);
    let task = plain.clone().with_sampling_tasks();
    let (task, revision, defers) = match choices.vary("driver", 8) {
        0 => (plain, Revision::V2025_11_25, false),
        1 => (task, Revision::V2026_07_28, false),
        2 => (task.with_server_sampler(), Revision::V2025_11_25, false),
        _ => (task, Revision::V2025_11_25, true),
    };
    let mut driver = Driver::of(Run::start(LOOP.clone(), task, peer(revision), RUN, 0));
    same("the request's task", driver.sent("task"), json!(defers.then(|| json!({ "ttl": 50 }))))?;
    driver.now = 20;
    driver.respond(CREATED);
    same("a task for a reply ends the run", driver.is_over(), !defers)?;
    if !defers {
        return Ok(());
    }

    driver.run = Run::resume(LOOP.clone(), &driver.run.suspend()).map_err(refused)?;
    let (fetch, id) = driver.run.sampling_task().ok_or_else(|| refused("no task is awaited"))?;
    same("the task and its timeout", (id, driver.run.wake_at()), ("t", Some(50)))?;
    // Neither a repeat nor a lost fetch changes anything.
    driver.respond(CREATED);
    driver.tell(Event::Unanswered { request: fetch });
    let deferred = AuditEvent::Deferred { request: driver.key, fetch };
    same("the events after the request", driver.events.get(1..), Some(&[deferred][..]))?;

    driver.key = fetch;
    match choices.vary("fetched", 3) {
        0 => {
            driver.say(&text("done"));
            same("the ending after a fetch", driver.record()?.reason, Ending::Answered)?;
        }
        1 => {
            driver.respond(CREATED);
            same("the ending after a second task", driver.record()?.reason.name(), "rejected")?;
        }
        _ => {
            driver.now = 50;
            driver.tell(Event::Tick);
            let expected = (Ending::TimedOut(Timeout::Request), Some(fetch));
            same("a fetch that times out", (driver.record()?.reason, driver.cancelled), expected)?;
        }
    }
    same("the task of a run that is over", driver.run.sampling_task(), None)
}
