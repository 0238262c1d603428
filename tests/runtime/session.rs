//! Revision 2025-11-25, line by line.

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{CallToolRequestParams, CallToolResponse},
    service::RequestContext,
};
use samploop::{Ending, Policy, Task, admit::Rule, machine::Timeout, runtime::Runner};
use serde_json::{Value, json};
use tokio::time::{Duration, sleep, timeout};

use crate::{fixture::*, wire::*};

/// A session whose run has sent its first request.
async fn started(server: impl ServerHandler) -> (Wire, Value) {
    let mut wire = Wire::session(server, "2025-11-25", with_tools()).await;
    let request = wire.call(call()).await;
    assert_eq!(request["method"], "sampling/createMessage");
    (wire, request)
}

fn assert_cancels(notification: &Value, request: &Value) {
    assert_eq!(notification["method"], "notifications/cancelled");
    assert_eq!(notification["params"]["requestId"], request["id"]);
}

#[tokio::test(start_paused = true)]
async fn a_denial_and_a_provider_error_are_told_apart() {
    for (code, ending) in [(-1, Ending::Denied), (-32603, Ending::ProviderError)] {
        let probe = Probe::default();
        let (mut wire, request) = started(server(&probe.runner())).await;
        wire.send(json!({ "id": request["id"], "error": { "code": code, "message": "No." } }))
            .await;
        let result = &wire.receive().await["result"];
        assert_eq!(result["isError"], true);
        assert_eq!(result["_meta"]["samploop/reason"], ending.name());
        assert_eq!(probe.endings(), [ending]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_cancels_the_request_and_a_late_reply_runs_nothing() {
    let probe = Probe::default();
    let (mut wire, request) = started(server(&probe.runner())).await;
    wire.cancel_last().await;
    assert_cancels(&wire.reply(&request, uses(&["add"])).await, &request);
    assert_eq!(wire.try_receive().await, None);
    assert!(probe.effects.all().is_empty());
    assert_eq!(probe.endings(), [Ending::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_drops_running_tools_and_starts_no_more() {
    let probe = Probe::default();
    let runner = probe.builder().approver(async |_| true).build().unwrap();
    let (mut wire, request) = started(server(&runner)).await;
    wire.answer(&request, uses(&["hang", "commit"])).await;
    settle().await;
    wire.cancel_last().await;
    assert_eq!(wire.try_receive().await, None);
    assert_eq!(probe.effects.all(), ["hang", "dropped"]);
    assert_eq!(probe.endings(), [Ending::Cancelled]);
}

/// A handler of the author's own, which drops the loop's future after a second.
pub struct Impatient(pub Runner);

impl ServerHandler for Impatient {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let run = self.0.call_tool(Task::new("Go."), &request, &context);
        timeout(Duration::from_secs(1), run)
            .await
            .map_err(|_| ErrorData::internal_error("Too slow.", None))?
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_future_cancels_the_request() {
    let probe = Probe::default();
    let (mut wire, request) = started(Impatient(probe.runner())).await;
    let mut messages = [wire.receive().await, wire.receive().await];
    messages.sort_by_key(|message| message["error"].is_object());
    assert_cancels(&messages[0], &request);
    assert_eq!(probe.endings(), [Ending::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_cancels_the_request_before_the_result() {
    let probe = Probe::default();
    let policy = Policy::from_toml("budget.request_timeout_ms = 500").unwrap();
    let (mut wire, request) =
        started(server(&probe.builder().policy(policy).build().unwrap())).await;
    assert_cancels(&wire.receive().await, &request);
    assert_eq!(wire.receive().await["result"]["isError"], true);
    assert_eq!(probe.endings(), [Ending::TimedOut(Timeout::Request)]);
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_ends_the_run_whatever_it_waits_for() {
    for in_a_tool in [false, true] {
        let probe = Probe::default();
        let (mut wire, request) = started(server(&probe.runner())).await;
        if in_a_tool {
            wire.answer(&request, uses(&["hang"])).await;
            settle().await;
        }
        drop(wire);
        sleep(Duration::from_secs(10)).await;
        assert_eq!(probe.endings(), [Ending::Disconnected]);
        assert_eq!(probe.effects.all().len(), if in_a_tool { 2 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn no_commit_starts_after_the_input_has_ended() {
    let probe = Probe::default();
    let (mut wire, request) = started(server(&probe.slow_to_approve())).await;
    wire.answer(&request, uses(&["commit"])).await;
    settle().await;
    wire.hang_up().await;
    sleep(Duration::from_secs(10)).await;
    assert!(probe.effects.all().is_empty());
    assert_eq!(probe.endings(), [Ending::Disconnected]);
}

#[tokio::test(start_paused = true)]
async fn a_run_beyond_the_ceiling_is_refused_until_another_ends() {
    let runner = Probe::default().builder().max_open_runs(1).build().unwrap();
    let (mut wire, request) = started(server(&runner)).await;
    let error = &wire.call(call()).await["error"];
    assert_eq!(error["code"], -32603);
    assert!(error["message"].as_str().unwrap().contains("too many open runs"));
    assert_eq!(wire.reply(&request, text("Done.")).await["result"]["content"][0]["text"], "Done.");
    assert_eq!(wire.call(call()).await["method"], "sampling/createMessage");
}

#[tokio::test(start_paused = true)]
async fn a_malformed_or_unreadable_reply_ends_the_run_at_once() {
    let with_input = |input: &str| {
        let block = format!(r#"{{"type":"tool_use","id":"1","name":"add","input":{input}}}"#);
        format!(r#""result":{{"role":"assistant","model":"m","content":{block}}}"#).into_bytes()
    };
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    let bodies = [
        br#""result":{}"#.to_vec(),
        br#""result":null"#.to_vec(),
        br#""result":[1]"#.to_vec(),
        br#""result":{"roots":[]}"#.to_vec(),
        br#""result":{"role":"assistant","content":[]}"#.to_vec(),
        br#""error":"no""#.to_vec(),
        br#""error":{"message":"no code"}"#.to_vec(),
        br#""neither":1"#.to_vec(),
        b"\"result\":\"\xff\"".to_vec(),
        with_input("null"),
        with_input(r#"{"a":"\ud83d"}"#),
        with_input(r#"{"a":1e999}"#),
        with_input(&deep),
    ];
    for body in bodies {
        let probe = Probe::default();
        let (mut wire, request) = started(server(&probe.runner())).await;
        let head = format!(r#"{{"jsonrpc":"2.0","id":{},"#, request["id"]);
        wire.send_raw(&[head.as_bytes(), &body, b"}"].concat()).await;
        let (response, body) = (wire.receive().await, String::from_utf8_lossy(&body));
        assert_eq!(response["result"]["isError"], true, "{body}: {response}");
        assert_eq!(probe.endings(), [Ending::Rejected(Rule::MalformedMessage)], "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_longer_than_rmcp_reads_ends_the_run() {
    let probe = Probe::default();
    let (mut wire, request) = started(server(&probe.runner())).await;
    let filler = "x".repeat(17 << 20);
    wire.send_raw(
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":"{filler}"}}"#, request["id"]).as_bytes(),
    )
    .await;
    assert_eq!(wire.receive().await["result"]["isError"], true);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_cannot_use_tools_gets_no_request() {
    for (revision, capabilities, rule) in [
        ("2025-11-25", json!({}), Rule::MissingSamplingCapability),
        ("2025-11-25", json!({ "sampling": {} }), Rule::MissingToolsCapability),
        ("2025-06-18", with_tools(), Rule::ProtocolVersion),
    ] {
        let probe = Probe::default();
        let mut wire = Wire::session(server(&probe.runner()), revision, capabilities).await;
        assert_eq!(wire.call(call()).await["result"]["isError"], true);
        assert_eq!(probe.endings(), [Ending::Unsupported(rule)]);
    }
}

#[tokio::test(start_paused = true)]
async fn progress_rises_with_the_rounds_of_tools_and_is_limited_in_rate() {
    let mut wire =
        Wire::session(server(&Probe::default().runner()), "2025-11-25", with_tools()).await;
    let mut params = call();
    params["_meta"] = json!({ "progressToken": "p" });
    let mut request = wire.call(params).await;
    for expected in [3.0, 7.0] {
        request = wire.reply(&request, uses(&["add"])).await;
        assert_eq!(request["method"], "sampling/createMessage");
        // The later of two rounds within the limit stands for both.
        request = wire.reply(&request, uses(&["add"])).await;
        let progress = wire.receive().await;
        assert_eq!(progress["method"], "notifications/progress");
        assert_eq!(progress["params"]["progressToken"], "p");
        assert_eq!(progress["params"]["progress"].as_f64(), Some(expected));
    }
    assert_eq!(wire.reply(&request, text("Done.")).await["result"]["content"][0]["text"], "Done.");
    assert_eq!(wire.try_receive().await, None);
}

#[tokio::test(start_paused = true)]
async fn progress_that_comes_too_soon_is_sent_later() {
    let mut wire =
        Wire::session(server(&Probe::default().runner()), "2025-11-25", with_tools()).await;
    let mut params = call();
    params["_meta"] = json!({ "progressToken": "p" });
    let request = wire.call(params).await;
    assert_eq!(wire.reply(&request, uses(&["add"])).await["method"], "sampling/createMessage");
    assert_eq!(wire.receive().await["params"]["progress"].as_f64(), Some(1.0));
    assert_eq!(wire.try_receive().await, None);
}

#[tokio::test(start_paused = true)]
async fn the_outer_tool_declares_and_checks_its_arguments() {
    let tool = || samploop::runtime::AsyncTool::new("look", "", async |_: Nothing, _| "");
    let stated = Runner::builder().tool(tool().class(samploop::Class::Read)).build().unwrap();
    let unstated = Runner::builder().tool(tool()).build().unwrap();
    for (runner, hint) in [(stated, true), (unstated, false), (Probe::default().runner(), false)] {
        let mut wire = Wire::session(server(&runner), "2025-11-25", with_tools()).await;
        wire.request("tools/list", json!({})).await;
        let tool = &wire.receive().await["result"]["tools"][0];
        assert_eq!(tool["annotations"]["readOnlyHint"], hint);
        assert_eq!(tool["inputSchema"]["required"], json!(["prompt"]));
        assert_eq!(wire.call(json!({ "name": "ask" })).await["result"]["isError"], true);
        assert_eq!(wire.call(json!({ "name": "other" })).await["error"]["code"], -32602);
    }
}

#[tokio::test(start_paused = true)]
async fn the_record_of_the_servers_own_sampler_keeps_the_real_client() {
    let (probe, (model, _)) = (Probe::default(), script([uses(&["add"]), text("Direct.")]));
    let runner = probe.builder().fallback_sampler(model).build().unwrap();
    let mut wire = Wire::session(server(&runner), "2025-06-18", json!({})).await;
    assert_eq!(wire.call(call()).await["result"]["content"][0]["text"], "Direct.");
    let record = &probe.records.all()[0];
    assert!(record.server_sampler && !record.capabilities.sampling);
    assert_eq!(record.revision, samploop::protocol::Revision::V2025_06_18);
}
