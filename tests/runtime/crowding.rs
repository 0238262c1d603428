//! What one caller can and cannot do to the others.

use samploop::{
    Ending,
    binding::stateless::MemoryLedger,
    runtime::{Builder, Runner},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Duration, sleep, timeout},
};

use crate::{fixture::*, wire::*};

fn with_users(builder: Builder) -> Runner {
    builder.principal(|context| Ok(format!("{:?}", context.meta.get("user")))).build().unwrap()
}

fn prompted(mut params: Value, bytes: usize) -> Value {
    params["arguments"]["prompt"] = "x".repeat(bytes).into();
    params
}

fn sent_by(mut params: Value, user: &str) -> Value {
    params["_meta"]["user"] = user.into();
    params
}

/// Sends `params` until it is refused, and returns how often it was not.
async fn fill(wire: &mut Wire, params: Value) -> usize {
    for admitted in 0..1000 {
        if wire.call(params.clone()).await["error"]["code"] == -32603 {
            return admitted;
        }
    }
    panic!("there is no limit");
}

#[tokio::test(start_paused = true)]
async fn large_prompts_leave_room_for_small_ones_and_one_principal_for_another() {
    let ledger = MemoryLedger::with_capacity(1 << 20);
    let runner = with_users(Probe::default().builder().local_ledger(ledger));
    let mut wire = Wire::to(server(&runner));
    let large = prompted(first(with_tools()), 20_000);
    assert_eq!(fill(&mut wire, large.clone()).await, 9);
    assert!(fill(&mut wire, first(with_tools())).await > 300);
    assert_eq!(fill(&mut wire, sent_by(large, "another")).await, 2);
}

#[tokio::test(start_paused = true)]
async fn admitted_runs_finish_however_large_they_grow() {
    let probe = Probe::default();
    let builder = probe.builder().local_ledger(MemoryLedger::with_capacity(200_000));
    let mut wire = Wire::to(server(&builder.approver(async |_| true).build().unwrap()));
    let mut reply = uses(&["commit"]);
    reply["content"][0]["input"]["padding"] = "x".repeat(40_000).into();
    let mut grown = Vec::new();
    for _ in 0..10 {
        let response = wire.call(first(with_tools())).await;
        grown.push(wire.call(retry(&response, reply.clone())).await);
    }
    for response in &grown[1..9] {
        let answer = wire.call(retry(response, text("Done."))).await;
        assert_eq!(answer["result"]["content"][0]["text"], "Done.");
    }

    // Only the run that is abandoned past its share has less than a whole record.
    sleep(Duration::from_secs(301)).await;
    let records = probe.records.all();
    let mut told: Vec<_> = records
        .iter()
        .map(|record| {
            (record.reason.name(), record.commits.len(), record.transcript.len() > 40_000)
        })
        .collect();
    told.sort();
    told.dedup();
    assert_eq!(records.len(), 10);
    assert_eq!(told, [("abandoned", 1, false), ("abandoned", 1, true), ("answered", 1, true)]);
}

#[tokio::test(start_paused = true)]
async fn one_principal_takes_half_of_the_places_and_an_anonymous_server_has_all() {
    let builder = || Probe::default().builder().max_open_runs(8);
    let mut wire = Wire::session(server(&with_users(builder())), "2025-11-25", with_tools()).await;
    assert_eq!(fill(&mut wire, call()).await, 4);
    assert_eq!(fill(&mut wire, sent_by(call(), "another")).await, 2);
    let anonymous = server(&builder().build().unwrap());
    let mut wire = Wire::session(anonymous, "2025-11-25", with_tools()).await;
    assert_eq!(fill(&mut wire, call()).await, 8);
}

#[tokio::test(start_paused = true)]
async fn open_runs_count_by_size_as_they_start_and_as_they_grow() {
    let probe = Probe::default();
    let runner = with_users(probe.builder().max_open_bytes(2 << 20));
    let mut wire = Wire::session(server(&runner), "2025-11-25", with_tools()).await;
    let mut reply = uses(&["add"]);
    reply["content"][0]["input"]["padding"] = "x".repeat(1 << 20).into();
    let request = wire.call(call()).await;
    let request = wire.reply(&request, reply).await;
    assert_eq!(fill(&mut wire, prompted(call(), 100_000)).await, 0);

    // It has outgrown the whole room, and keeps nobody else out.
    let other = wire.call(sent_by(prompted(call(), 100_000), "another")).await;
    wire.reply(&other, text("Done.")).await;
    wire.reply(&request, text("Done.")).await;
    assert_eq!(probe.endings(), [Ending::Answered; 2]);
    assert_eq!(fill(&mut wire, prompted(call(), 100_000)).await, 3);
    assert!(fill(&mut wire, call()).await > 100);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_does_not_read_is_not_read_and_loses_nothing() {
    const CALLS: usize = 60;
    let (mut output, mut input) = tokio::io::split(pipe(server(&Probe::default().runner())));
    let mut writing = tokio::spawn(async move {
        let params = first(with_tools());
        for id in 0..CALLS {
            // The response repeats the id.
            let id = format!("{id}{}", "x".repeat(1 << 20));
            let line =
                json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params });
            input.write_all(format!("{line}\n").as_bytes()).await.unwrap();
            settle().await;
        }
        input.shutdown().await.unwrap();
    });
    assert!(timeout(Duration::from_secs(60), &mut writing).await.is_err());
    let mut responses = String::new();
    output.read_to_string(&mut responses).await.unwrap();
    assert_eq!(responses.lines().count(), CALLS);
}
