//! The driver alone, on a sampler.

use std::{future::pending, sync::Arc};

use samploop::{
    Ending, Task,
    admit::Rule,
    machine::{Failure, Usage},
    runtime::{AsyncTool, Reply, Runner, Sample},
};
use tokio::time::{Duration, sleep, timeout};

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_busy_provider_is_waited_for_and_its_usage_is_charged() {
    let tries = Log::<()>::default();
    let model = move |_: Sample| {
        tries.push(());
        let usage = Some(Usage { input_tokens: 10, output_tokens: 5 });
        std::future::ready(match tries.all().len() {
            1 => Err(Failure::Busy { retry_after_ms: 7_000 }),
            _ => Ok(Reply { result: text("Done.").to_string(), usage }),
        })
    };
    let record = Probe::default().runner().run(Task::new("Go."), &model, pending()).await.unwrap();
    assert_eq!((record.reason, record.counters.elapsed_ms), (Ending::Answered, 7_000));
    assert_eq!(record.counters.tokens % 4_096, 15);
}

#[tokio::test(start_paused = true)]
async fn a_broken_sampler_ends_the_run() {
    let probe = Probe::default();
    let runner = probe.runner();
    runner.run(Task::new("Go."), &async |_: Sample| Ok(Reply::new("{")), pending()).await.unwrap();
    runner.run(Task::new("Go."), &async |_: Sample| panic!("broken"), pending()).await.unwrap();
    assert_eq!(probe.endings(), [Ending::Rejected(Rule::MalformedMessage), Ending::ProviderError]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_comes_with_the_reply_runs_nothing() {
    let (probe, cancel) = (Probe::default(), Arc::new(tokio::sync::Notify::new()));
    let canceller = cancel.clone();
    let model = move |_: Sample| {
        canceller.notify_one();
        async { Ok(Reply::new(uses(&["add"]).to_string())) }
    };
    probe.runner().run(Task::new("Go."), &model, cancel.notified()).await.unwrap();
    assert!(probe.effects.all().is_empty());
    assert_eq!(probe.endings(), [Ending::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn tools_are_dropped_before_the_record_is_written() {
    for by_dropping in [false, true] {
        let probe = Probe::default();
        let effects = probe.effects.clone();
        let runner = probe
            .builder()
            .on_record(move |record| effects.push(record.reason.name()))
            .build()
            .unwrap();
        let (cancel, give_up) = if by_dropping { (2, 1) } else { (1, 2) };
        let (model, _) = script([uses(&["hang"])]);
        let run = runner.run(Task::new("Go."), &model, sleep(Duration::from_secs(cancel)));
        assert_eq!(timeout(Duration::from_secs(give_up), run).await.is_err(), by_dropping);
        assert_eq!(probe.effects.all(), ["hang", "dropped", "cancelled"]);
    }
}

#[test]
fn a_faulty_tool_fails_the_build() {
    let tool = |name| AsyncTool::new(name, "", async |_: Nothing, _| "");
    assert!(Runner::builder().tool(tool("no spaces")).build().is_err());
    assert!(Runner::builder().tool(tool("twice")).tool(tool("twice")).build().is_err());
    assert!(
        Runner::builder().tool(AsyncTool::new("bare", "", async |_: u8, _| "")).build().is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn tracing_gets_each_decision_and_none_of_the_conversation() {
    let lines = traced();
    let (model, _) = script([uses(&["add"]), text("A private answer.")]);
    let record = Probe::default()
        .runner()
        .run(Task::new("A private prompt."), &model, pending())
        .await
        .unwrap();
    let mut lines = lines.all();
    lines.retain(|line| line.contains(&record.run.to_string()));
    let steps = ["requested", "replied", "checked", "executed", "requested", "replied", "answered"];
    assert_eq!(lines.len(), steps.len());
    for (line, step) in lines.iter().zip(steps) {
        assert!(line.contains(&format!("\"{step}\"")) && !line.contains("private"), "{line}");
    }
}
