//! A `Server` with tasks and no hooks: what it says of its routes, and connections that fail it.

use std::future::ready;

use futures_util::FutureExt;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    handler::server::router::tool::ToolRoute,
    model::{CallToolRequestParams, CallToolResponse, CallToolResult, InputRequiredResult, Tool},
    service::RequestContext,
};
use samploop::{
    Policy, Record, Task,
    machine::Millis,
    protocol::{Revision, SAMPLING_METHOD},
    runtime::{Runner, Server, transport},
};
use serde_json::{Value, json};

use super::{
    fixture::{Input, List, block_on, recording, saying, sleep},
    wire::{Wire, call, serve, with_tools},
};
use crate::{
    engine::choice::Choices,
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
};

const SESSION: Revision = Revision::V2025_11_25;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Question {
    text: String,
}

struct Impatient(Runner);

/// Any rmcp route can be a task. This one's result is its argument, or else not a final one.
fn echo() -> Result<ToolRoute<Server>, serde_json::Error> {
    let tool = json!({ "name": "echo", "inputSchema": {}, "_meta": { "own": 1 } });
    Ok(ToolRoute::new_dyn(serde_json::from_value::<Tool>(tool)?, |call| {
        let result = call.arguments.and_then(|mut all| all.remove("result"));
        let result = result.and_then(|it| serde_json::from_value::<CallToolResult>(it).ok());
        let unfinished = || InputRequiredResult::new(None, Some("state".into())).into();
        ready(Ok(result.map_or_else(unfinished, CallToolResponse::from))).boxed()
    }))
}

pub(super) fn routes(choices: &mut Choices<'_>) -> Verdict {
    // A status repeats 2 KiB of an error, in whole characters.
    let lead = "x".repeat(choices.vary("lead", 2));
    let (long, cut) =
        (lead.clone() + &"é".repeat(1_100), lead.clone() + &"é".repeat(1_024 - lead.len()));
    let mut policy = Policy::default();
    policy.budget.deadline_ms = choices.one_of("deadline", [900_000, 3_400_000, 86_400_000]);
    let ttl = (policy.budget.deadline_ms + policy.budget.request_timeout_ms).max(2_000_000);
    block_on(async {
        let runner = Runner::builder().policy(policy).build().map_err(unusable)?;
        let ask = runner.route("ask", "Asks.", |question: Question| Task::new(question.text));
        let server = Server::new("orders", "7").with_route(ask);
        let server = server.with_task_route(&runner, echo().map_err(unusable)?);
        let (mut wire, input, output) = Wire::new(SESSION, with_tools());
        serve(server.clone(), transport(input, output));
        let (opening, listed) = (wire.open().await, wire.ask("tools/list", json!({})).await);
        let (info, tools) = (&opening["result"]["serverInfo"], &listed["result"]["tools"]);
        let is_described = (info["name"] == "orders" && info["version"] == "7")
            && opening["result"]["capabilities"]["tools"].is_object()
            && (tools[0]["description"] == "Asks."
                && tools[0]["inputSchema"]["required"][0] == "text")
            && tools[1]["_meta"] == json!({ "own": 1 })
            && server.get_tool("ask").is_some();
        ensure!(is_described, "hosting": "listing", "{opening} and {listed}");

        let result = |text: &str, is_error| json!({ "content": [{ "type": "text", "text": text }], "isError": is_error, "_meta": { "own": 2 } });
        for (result, status, message) in [
            (result("Fine.", false), "completed", Value::Null),
            (result(&long, true), "failed", cut.into()),
            (Value::Null, "failed", "The tool gave no final result.".into()),
        ] {
            let call = json!({ "name": "echo", "arguments": { "result": result }, "task": { "ttl": 2e6 } });
            let id = wire.ask("tools/call", call).await["result"]["task"]["taskId"].clone();
            let fetched = wire.ask("tasks/result", json!({ "taskId": id })).await["result"].take();
            let task = wire.ask("tasks/get", json!({ "taskId": id })).await["result"].take();
            let is_right = (task["status"] == status && task["statusMessage"] == message)
                && (task["ttl"] == ttl && task["createdAt"].as_str() > Some("2020"))
                && (fetched["content"] == result["content"]
                    && fetched["_meta"]["own"] == result["_meta"]["own"]);
            ensure!(
                is_right,
                "hosting": "task",
                "one that is {status} is {:.300}", task["statusMessage"].to_string()
            );
            let is_shown = id.as_str().is_none_or(|id| format!("{server:?}").contains(id));
            ensure!(!is_shown, "hosting": "id", "a server's Debug shows a task's id");
        }

        let call = json!({ "name": "echo", "arguments": { "result": result("Now.", false) }, "task": null });
        let direct = wire.ask("tools/call", call).await;
        ensure!(
            direct["result"]["content"][0]["text"] == "Now.",
            "hosting": "task",
            "a null one gives {direct}"
        );

        for (method, params, code) in [
            ("tasks/list", json!({}), -32601),
            ("tools/call", json!({ "name": "none", "task": {} }), -32602),
        ] {
            let response = wire.ask(method, params).await;
            ensure!(
                response["error"]["code"] == code,
                "hosting": "error",
                "{method} gets {response}"
            );
        }
        Ok(())
    })
}

pub(super) fn connections(choices: &mut Choices<'_>) -> Verdict {
    let (play, late) = (choices.vary("play", 4), choices.one_of("late", [9_990, 10_010]));
    block_on(async {
        let mut policy = Policy::default();
        policy.budget.request_timeout_ms = 100;
        let (builder, records) = recording();
        let builder = builder.policy(policy).principal(|context| match context.meta.get("out") {
            Some(_) => Err(ErrorData::invalid_request("Sign in first.", None)),
            None => Ok("ann".into()),
        });
        let runner = builder.build().map_err(unusable)?;
        let route = runner.route("ask", "", |_: Input| Task::new("Go."));
        let server = Server::new("sim", "1").with_task_route(&runner, route);
        match play {
            0 => unwritable(&server).await,
            1 => unwanted(server, &records).await,
            2 => named_late(server, late).await,
            _ => dropped(runner).await,
        }
    })
}

fn deferring() -> Value {
    let mut declared = with_tools();
    declared["tasks"] =
        json!({ "cancel": {}, "requests": { "sampling": { "createMessage": {} } } });
    declared
}

fn created() -> Value {
    json!({ "task": { "taskId": "t", "status": "working" } })
}

/// No task is made for a call that is refused, or cancelled before it is handled.
async fn unwanted(server: Server, records: &List<Record>) -> Verdict {
    let (mut wire, mut call) = (Wire::to(server, SESSION, with_tools()).await, call());
    call["task"] = json!({});
    let request = json!({ "jsonrpc": "2.0", "id": "c", "method": "tools/call", "params": call });
    let cancel =
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"c"}}"#;
    wire.write(&format!("{request}\n{cancel}")).await;
    let is_known = !wire.next(200).await.is_null();
    ensure!(
        is_known || records.take().is_empty(),
        "hosting": "start",
        "a task runs whose id nobody has"
    );

    call["_meta"]["out"] = true.into();
    let response = wire.ask("tools/call", call).await;
    ensure!(response["error"]["code"] == -32600, "hosting": "start", "a stranger gets {response}");
    Ok(())
}

/// The id of a client's task that is no longer wanted has ten seconds to come.
async fn named_late(server: Server, late: Millis) -> Verdict {
    let mut wire = Wire::to(server, SESSION, deferring()).await;
    let request = wire.ask("tools/call", call()).await;
    wire.next(200).await;
    sleep(late).await;
    wire.respond(&request, created()).await;
    let next = wire.next(1).await;
    let is_cancelled = next["method"] == "tasks/cancel";
    ensure!(is_cancelled == (late < 10_000), "hosting": "cancel", "after {late} ms: {next}");
    Ok(())
}

/// A handler that is dropped cancels the client's task that it was waiting for.
async fn dropped(runner: Runner) -> Verdict {
    let mut wire = Wire::to(Impatient(runner), SESSION, deferring()).await;
    let request = wire.ask("tools/call", call()).await;
    wire.respond(&request, created()).await;
    while !wire.next(20).await.is_null() {}
    let cancels = wire.heard_of("tasks/cancel").count();
    ensure!(cancels == 1, "hosting": "cancel", "a dropped call cancels its task {cancels} times");
    Ok(())
}

/// A connection that cannot be written to gives its task up, though its input stays open.
async fn unwritable(server: &Server) -> Verdict {
    let (mut first, mut call) = (Wire::to(server.clone(), SESSION, with_tools()).await, call());
    call["task"] = json!({});
    let id = first.ask("tools/call", call).await["result"]["task"]["taskId"].take();
    first.output = None;
    first.request("tasks/get", json!({ "taskId": id })).await;
    sleep(1).await;

    let mut second = Wire::to(server.clone(), SESSION, with_tools()).await;
    second.request("tasks/get", json!({ "taskId": id })).await;
    second.next(1).await;
    second.next(1).await;
    let request = second.heard_of(SAMPLING_METHOD).next().cloned().map(|(_, request)| request);
    second.respond(&request.unwrap_or_default(), saying("Done.")).await;
    let result = second.ask("tasks/result", json!({ "taskId": id })).await["result"].take();
    let is_answered = result["content"][0]["text"] == "Done.";
    ensure!(
        is_answered,
        "hosting": "move",
        "a task stays with a connection that it cannot write to"
    );
    Ok(())
}

impl ServerHandler for Impatient {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        tokio::select! {
            biased;
            () = sleep(10) => Err(ErrorData::internal_error("It takes too long.", None)),
            response = self.0.call_tool(Task::new("Go."), &request, &context) => response,
        }
    }
}
