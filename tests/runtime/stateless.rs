//! Revision 2026-07-28, line by line.

use std::sync::{Arc, Mutex};

use samploop::{
    Ending, Policy,
    binding::stateless::{Keyring, MemoryLedger},
    runtime::Ledger,
};
use serde_json::{Value, json};
use tokio::time::{Duration, sleep};

use crate::{fixture::*, session::Impatient, wire::*};

/// A connection, and the retry that asks its run for `tools`.
async fn started(server: impl rmcp::ServerHandler, tools: &[&str]) -> (Wire, Value) {
    let mut wire = Wire::to(server);
    let response = wire.call(first(with_tools())).await;
    (wire, retry(&response, uses(tools)))
}

#[tokio::test(start_paused = true)]
async fn a_state_replayed_a_hundred_times_runs_its_tools_once() {
    let probe = Probe::default();
    let (mut wire, params) = started(server(&probe.runner()), &["add"]).await;
    let response = wire.call(params.clone()).await;
    assert_eq!(results(sampling(&response)), ["5"]);
    let last = retry(&response, text("Done."));
    let answer = wire.call(last.clone()).await;
    for _ in 0..100 {
        assert_eq!(wire.call(params.clone()).await["result"], response["result"]);
        assert_eq!(wire.call(last.clone()).await["result"], answer["result"]);
    }
    assert_eq!(wire.call(retry(&response, uses(&["add"]))).await["error"]["code"], -32602);
    assert_eq!(probe.effects.all(), ["add 2 3"]);
    assert_eq!(probe.endings(), [Ending::Answered]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_given_at_the_last_moment_is_kept_for_a_whole_timeout() {
    let probe = Probe::default();
    let (mut wire, params) = started(server(&probe.runner()), &["add"]).await;
    sleep(Duration::from_millis(299_600)).await;
    let response = wire.call(params.clone()).await;
    sleep(Duration::from_secs(299)).await;
    assert_eq!(wire.call(params.clone()).await["result"], response["result"]);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(wire.call(params).await["error"]["code"], -32602);
    assert_eq!(probe.effects.all(), ["add 2 3"]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_beside_an_unfinished_one_is_interrupted() {
    let probe = Probe::default();
    let (mut wire, params) = started(server(&probe.runner()), &["hang"]).await;
    wire.request("tools/call", params.clone()).await;
    settle().await;
    assert_eq!(wire.call(params).await["result"]["_meta"]["samploop/reason"], "interrupted");
    assert_eq!(probe.effects.all(), ["hang"]);
}

#[tokio::test(start_paused = true)]
async fn a_changed_state_request_or_principal_is_refused_and_spends_nothing() {
    let probe = Probe::default();
    let builder =
        probe.builder().principal(|context| Ok(format!("{:?}", context.meta.get("user"))));
    let (mut wire, params) = started(server(&builder.build().unwrap()), &["add"]).await;
    let state = params["requestState"].as_str().unwrap();
    let changed = |pointer: &str, key: &str, value: &str| {
        let mut params = params.clone();
        params.pointer_mut(pointer).unwrap()[key] = value.into();
        params
    };
    let flipped = (0..state.len()).step_by(7).map(|at| {
        let other = if &state[at..=at] == "A" { "B" } else { "A" };
        changed("", "requestState", &[&state[..at], other, &state[at + 1..]].concat())
    });
    let others = [
        changed("", "requestState", ""),
        changed("", "requestState", &state[..state.len() - 4]),
        changed("/arguments", "prompt", "Something else."),
        changed("/_meta", "user", "another"),
        started(server(&Probe::default().runner()), &["add"]).await.1,
    ];
    for params in flipped.chain(others) {
        assert_eq!(wire.call(params).await["error"]["code"], -32602);
    }
    assert!(probe.effects.all().is_empty());
    assert_eq!(results(sampling(&wire.call(params).await)), ["5"]);
}

#[tokio::test(start_paused = true)]
async fn capabilities_are_checked_on_every_request() {
    let probe = Probe::default();
    let (mut wire, mut params) = started(server(&probe.runner()), &["add"]).await;
    params["_meta"] = first(json!({ "sampling": {} }))["_meta"].take();
    for params in [first(json!({})), params] {
        let error = &wire.call(params).await["error"];
        assert_eq!(error["code"], -32021);
        assert_eq!(error["data"]["requiredCapabilities"], with_tools());
    }
    assert!(probe.effects.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_missing_answer_is_asked_for_again_and_a_malformed_one_ends_the_run() {
    let (mut wire, mut params) = started(server(&Probe::default().runner()), &[]).await;
    params.as_object_mut().unwrap().remove("inputResponses");
    let again = wire.call(params).await;
    assert_eq!(sampling(&again)["messages"].as_array().unwrap().len(), 1);
    let response = wire.call(retry(&again, json!({ "role": 1 }))).await;
    assert_eq!(response["result"]["_meta"]["samploop/reason"], "rejected");
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_client_never_returns_gets_one_record() {
    let probe = Probe::default();
    let (mut wire, params) = started(server(&probe.runner()), &["add"]).await;
    sleep(Duration::from_secs(299)).await;
    assert_eq!(probe.endings(), []);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(probe.endings(), [Ending::Abandoned]);
    assert_eq!(wire.call(params).await["error"]["code"], -32602);
    drop(wire);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(probe.endings(), [Ending::Abandoned]);
}

#[tokio::test(start_paused = true)]
async fn open_runs_get_their_records_when_the_runner_goes() {
    let probe = Probe::default();
    drop(started(server(&probe.runner()), &[]).await);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(probe.endings(), [Ending::Abandoned]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_drops_the_tools_and_gets_no_response() {
    let probe = Probe::default();
    let (mut wire, params) = started(server(&probe.runner()), &["hang"]).await;
    wire.request("tools/call", params).await;
    settle().await;
    wire.cancel_last().await;
    assert_eq!(wire.try_receive().await, None);
    sleep(Duration::from_secs(1000)).await;
    assert_eq!(probe.effects.all(), ["hang", "dropped"]);
    assert_eq!(probe.endings(), [Ending::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_turn_is_cancelled_and_its_state_stays_spent() {
    let probe = Probe::default();
    let (mut wire, params) = started(Impatient(probe.runner()), &["hang"]).await;
    assert_eq!(wire.call(params.clone()).await["error"]["message"], "Too slow.");
    settle().await;
    assert_eq!(wire.call(params).await["result"]["_meta"]["samploop/reason"], "cancelled");
    sleep(Duration::from_secs(1000)).await;
    assert_eq!(probe.effects.all(), ["hang", "dropped"]);
    assert_eq!(probe.endings(), [Ending::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn progress_comes_before_the_response() {
    let (mut wire, mut params) = started(server(&Probe::default().runner()), &["add"]).await;
    params["_meta"]["progressToken"] = 7.into();
    sleep(Duration::from_millis(10)).await;
    assert_eq!(wire.call(params).await["params"]["progressToken"], 7);
    assert_eq!(results(sampling(&wire.receive().await)), ["5"]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_comes_at_once_gets_no_progress() {
    let (mut wire, mut params) = started(server(&Probe::default().runner()), &["add"]).await;
    params["_meta"]["progressToken"] = 7.into();
    assert_eq!(results(sampling(&wire.call(params).await)), ["5"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_ledger_refuses_new_runs() {
    let probe = Probe::default();
    let runner = probe.builder().local_ledger(MemoryLedger::with_capacity(100)).build().unwrap();
    assert_eq!(Wire::to(server(&runner)).call(first(with_tools())).await["error"]["code"], -32603);
    assert_eq!(probe.endings(), [Ending::Interrupted]);
}

/// Two replicas, one of which seals with the next key, race for each state.
async fn replicas_share_runs(ledger: impl Ledger + Clone + 'static) {
    let probe = Probe::default();
    let replica = |keys: Keyring, policy: &str| {
        let builder = probe.builder().policy(Policy::from_toml(policy).unwrap());
        Wire::to(server(&builder.shared_ledger(keys, ledger.clone()).build().unwrap()))
    };
    let keys = |sealing, other| Keyring::new([sealing; 32]).accepting([other; 32]);
    let (mut old, mut new) = (replica(keys(1, 2), ""), replica(keys(2, 1), ""));

    let params = retry(&old.call(first(with_tools())).await, uses(&["add"]));
    tokio::join!(new.call(params.clone()), old.call(params.clone()));
    let response = old.call(params).await;
    let answer = new.call(retry(&response, text("Done."))).await;
    assert_eq!(answer["result"]["content"][0]["text"], "Done.");
    assert_eq!(probe.effects.all(), ["add 2 3"]);

    // The replica that began this run is gone when it expires.
    replica(keys(1, 2), "budget.request_timeout_ms = 50").call(first(with_tools())).await;
    while probe.endings().len() < 2 {
        sleep(Duration::from_millis(20)).await;
    }
    sleep(Duration::from_millis(300)).await;
    assert_eq!(probe.endings(), [Ending::Answered, Ending::Abandoned]);
}

#[tokio::test]
async fn replicas_share_runs_in_memory() {
    let shared = replicas_share_runs(Arc::new(Mutex::new(MemoryLedger::default())));
    tokio::time::timeout(Duration::from_secs(60), shared).await.unwrap();
}

#[cfg(feature = "redis")]
#[tokio::test]
#[ignore = "needs SAMPLOOP_REDIS_URL"]
async fn replicas_share_runs_on_redis() {
    let shared = replicas_share_runs(crate::ledger::on_redis::connect().await.0);
    tokio::time::timeout(Duration::from_secs(60), shared).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_commit_starts_after_the_input_has_ended() {
    let probe = Probe::default();
    let (mut wire, params) = started(server(&probe.slow_to_approve()), &["commit"]).await;
    wire.request("tools/call", params).await;
    settle().await;
    wire.hang_up().await;
    sleep(Duration::from_secs(10)).await;
    assert!(probe.effects.all().is_empty());
    assert_eq!(probe.endings(), [Ending::Disconnected]);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_hangs_up_at_once_gets_what_needs_no_waiting() {
    let runner = Probe::default().runner();
    let once = async |params| {
        let mut wire = Wire::to(server(&runner));
        wire.request("tools/call", params).await;
        wire.hang_up().await;
        wire.receive().await
    };
    let response = once(first(with_tools())).await;
    let answer = once(retry(&response, text("Done."))).await;
    assert_eq!(answer["result"]["content"][0]["text"], "Done.");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_retry_gets_an_error_and_spends_nothing() {
    let runner = Probe::default().runner();
    let mut used = Wire::to(server(&runner));
    let params = retry(&used.call(first(with_tools())).await, text("Done."));
    let line = json!({ "jsonrpc": "2.0", "id": "bad", "method": "tools/call", "params": params });
    for mut wire in [used, Wire::to(server(&runner))] {
        wire.send_raw(line.to_string().replace("Done.", r"\ud83d").as_bytes()).await;
        let response = wire.receive().await;
        assert_eq!(response["id"], "bad");
        assert_eq!(response["error"]["code"], -32602, "{response}");
        assert_eq!(wire.call(params.clone()).await["result"]["content"][0]["text"], "Done.");
    }
}
