//! What is asked of a server once its runs are over, to see that they have left its room as it was.

use std::{
    future::{pending, ready},
    task::Poll,
};

use samploop::{
    Class, Ending, Record, Task,
    runtime::{AsyncTool, Error, Reply, Runner, Sample},
};
use serde_json::Value;
use serde_json::json;

use super::{executor::Executor, observations::Observations, pipe::Pipe, replica::SMALL_ROOM};
use crate::{
    actors::{ToolSpec, answer_type::AnswerType, server::Setup},
    judge::{Invariant, Verdict, ensure, runtime::Event},
};

/// Of `places`, a principal gets half and the next half of the rest. Large runs leave room for small.
pub(super) fn room(executor: &Executor, runner: &Runner, places: usize) -> Verdict {
    let model = |_: Sample| pending();
    // For each of `callers` in turn, how many runs of that many bytes it can open. They end here.
    let admitted = |callers: [(&str, usize); 2]| {
        executor.block_on(async {
            let (mut open, mut counts) = (Vec::new(), [0; 2]);
            for (count, (principal, bytes)) in counts.iter_mut().zip(callers) {
                while *count <= places {
                    let task = Task::new("x".repeat(bytes)).with_principal(principal);
                    let mut run = Box::pin(runner.run(task, &model, pending()));
                    match futures_util::poll!(&mut run) {
                        Poll::Pending => open.push(run),
                        Poll::Ready(Err(Error::Full)) => break,
                        // Its budget allows no request.
                        Poll::Ready(_) => return None,
                    }
                    *count += 1;
                }
            }
            Some(counts)
        })
    };
    let half = places.div_ceil(2);
    let small = admitted([("user-0", 1), ("user-1", 1)]);
    ensure!(
        small.is_none_or(|counts| counts == [half, (places - half).div_ceil(2)]),
        NotReleased,
        "two principals get {small:?} of {places} free places"
    );
    // A prompt is held three times, so this one takes three eighths of the room.
    let mixed = admitted([("user-0", SMALL_ROOM / 8), ("user-0", 1)]);
    ensure!(
        mixed.is_none_or(|counts| counts == [1, half - 1]),
        NotReleased,
        "a principal gets {mixed:?} large and small runs into an empty room"
    );
    Ok(())
}

/// Without a `principal` hook, callers get every place, and a run that grows keeps large ones out.
pub(super) fn anonymous_room(executor: &Executor, places: usize) -> Verdict {
    let tool = AsyncTool::nested("delegate", "", &[]);
    let builder = Runner::builder().tool(tool).max_open_runs(places).max_open_bytes(SMALL_ROOM);
    let runner = executor.block_on(async { builder.build() });
    let runner = runner.map_err(|error| Invariant::RefusedWithoutCause.broken(error))?;
    let silent = |_: Sample| pending();
    let start = |bytes| Box::pin(runner.run(Task::new("x".repeat(bytes)), &silent, pending()));
    executor.block_on(async {
        let mut runs: Vec<_> = (0..=places).map(|_| start(1)).collect();
        let mut open = 0;
        for run in &mut runs {
            open += usize::from(futures_util::poll!(run).is_pending());
        }
        ensure!(open == places, NotReleased, "anonymous callers get {open} of {places} places");
        drop(runs);

        let cancelled = runner.run(Task::new("x"), &silent, ready(())).await;
        let is_cancelled = cancelled.is_ok_and(|record| record.reason == Ending::Cancelled);
        ensure!(is_cancelled, WrongEnding, "a run that is cancelled ends otherwise");

        // Within its share, and past it.
        growth(&runner, SMALL_ROOM / 8).await?;
        growth(&runner, SMALL_ROOM / 2).await
    })
}

/// A run that has grown by `bytes` keeps a large one out, until it ends.
async fn growth(runner: &Runner, bytes: usize) -> Verdict {
    let content = json!([
        { "type": "text", "text": "x".repeat(bytes) },
        { "type": "tool_use", "id": "1", "name": "t", "input": {} },
    ]);
    let reply = json!({ "role": "assistant", "model": "m", "content": content }).to_string();
    let wordy = move |Sample { params, .. }: Sample| {
        let reply = (params.len() < bytes).then(|| Reply::new(reply.clone()));
        async move { if let Some(reply) = reply { Ok(reply) } else { pending().await } }
    };
    let silent = |_: Sample| pending();
    let large = || Box::pin(runner.run(Task::new("x".repeat(SMALL_ROOM / 8)), &silent, pending()));
    let mut grown = Box::pin(runner.run(Task::new("x"), &wordy, pending()));
    let is_open = futures_util::poll!(&mut grown).is_pending();
    let is_kept_out = futures_util::poll!(large()).is_ready();
    ensure!(is_open && is_kept_out, NotReleased, "a run that has grown is not counted by its size");
    drop(grown);
    let is_let_in = futures_util::poll!(large()).is_pending();
    ensure!(is_let_in, NotReleased, "a run that has grown and ended still takes room");
    Ok(())
}

/// The outer tool is marked read-only if every tool only reads, and never if one may change something.
/// It has an `outputSchema` if its route has a type.
pub(super) fn listing(
    executor: &Executor,
    observations: &Observations,
    pipe: &Pipe,
    setup: &Setup,
) -> Verdict {
    let request = super::lines::list_tools(setup.scenario.revision);
    observations.take();
    executor.settle_after(|| pipe.send(&request));
    let [Event::Line(listed)] = &observations.take()[..] else {
        return Err(Invariant::NeverEnds.broken("tools/list is not answered"));
    };
    let is_marked = listed.contains(r#""readOnlyHint":true"#);
    let bodies = || setup.tools.iter().filter(|tool| tool.nested.is_none());
    let may_change = |tool: &ToolSpec| tool.class.is_none() || tool.is_commit();
    let is_right = match is_marked {
        true => !bodies().any(|tool| may_change(tool)),
        false => !setup.tools.iter().all(|tool| tool.class == Some(Class::Read)),
    };
    ensure!(is_right, RuntimeDiffers, "the outer tool's readOnlyHint is {is_marked}");

    let listed: Value = serde_json::from_str(listed).unwrap_or_default();
    let routed = setup.scenario.task.answer_type.filter(|&kind| kind != AnswerType::Schema);
    let schema = &listed["result"]["tools"][0]["outputSchema"];
    let is_declared = *schema == routed.map_or(Value::Null, AnswerType::schema);
    ensure!(is_declared, RuntimeDiffers, "the outer tool's outputSchema is {schema}");
    Ok(())
}

/// No run continues somebody else's record, or starts afresh because its own cannot be read.
pub(super) fn recall(executor: &Executor, runner: &Runner, record: &Record) -> Verdict {
    let (task, model) = (Task::new("x").with_principal("intruder"), |_: Sample| pending());
    let start = |task| executor.block_on(runner.run(task, &model, ready(())));
    let stolen = task.clone().after(record).map(start);
    let is_refused = matches!(stolen, Ok(Err(Error::OtherPrincipal)));
    ensure!(is_refused, RunsMixed, "a run continues the conversation of another principal");
    let is_refused = matches!(start(task.with_conversation("lost")), Err(Error::NotRecalled));
    ensure!(is_refused, HistoryChanged, "a run starts without the conversation that it names");
    Ok(())
}

/// A task that names a tool which the runner lacks starts no run.
pub(super) fn unknown_tool(executor: &Executor, runner: &Runner) -> Verdict {
    let (task, model) = (Task::new("x").with_tools(&["misspelt"]), |_: Sample| pending());
    let outcome = executor.block_on(runner.run(task, &model, ready(())));
    let is_refused = matches!(outcome, Err(Error::UnknownTool(_)));
    ensure!(is_refused, WrongRequest, "a task that names an unknown tool is started");
    Ok(())
}

/// A server stops reading while its output is not read, and then answers everything.
pub(super) fn flood(
    executor: &Executor,
    observations: &Observations,
    pipe: &Pipe,
    is_stateless: bool,
) -> Verdict {
    const REQUESTS: usize = 600;
    // A response repeats its id, so this is more than may wait to be written.
    let padding = "x".repeat(64 << 10);
    let ping = r#"{"jsonrpc":"2.0","id":"opening","method":"ping"}"#;
    let request = if is_stateless { super::lines::DISCOVER } else { ping };
    executor.settle_after(|| {
        pipe.set_reading(false);
        for id in 0..REQUESTS {
            pipe.send(&request.replacen("opening", &format!("{id}{padding}"), 1));
        }
    });
    ensure!(pipe.unread() > 0, NotReleased, "the server reads on while nobody reads its output");
    executor.settle_after(|| pipe.set_reading(true));
    let responses =
        observations.take().iter().filter(|event| matches!(event, Event::Line(_))).count();
    ensure!(responses == REQUESTS, NeverEnds, "{responses} of {REQUESTS} requests are answered");
    Ok(())
}
