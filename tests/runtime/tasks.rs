//! Tasks on 2026-07-28, under rmcp's own client. `interop/` has the other official clients.

use rmcp::{
    RoleClient,
    model::{
        CallToolResponse, CancelTaskParams, ClientCapabilities, ClientConfig, GetTaskParams,
        ProtocolVersion, UpdateTaskParams,
    },
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
};
use samploop::{
    Ending, Task,
    runtime::{Runner, Server},
};
use serde_json::{Value, json};

use crate::fixture::*;

type Client = RunningService<RoleClient, ClientConfig>;

fn with_tasks(runner: &Runner) -> Server {
    let route = runner.route("ask", "", |_: Nothing| Task::new("Go."));
    Server::new("test", "1").with_task_route(runner, route)
}

async fn connect(server: &Server) -> Client {
    let declared = json!({ "sampling": { "tools": {} }, "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let mut config = ClientConfig::default();
    config.capabilities = serde_json::from_value::<ClientCapabilities>(declared).unwrap();
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let lifecycle = ClientLifecycleMode::Discover { preferred_versions };
    config.serve_with_lifecycle(pipe(server.clone()), lifecycle).await.unwrap()
}

async fn start(client: &Client) -> String {
    match client.call_tool_once(serde_json::from_value(call()).unwrap()).await.unwrap() {
        CallToolResponse::Task(created) => created.task.task_id,
        other => panic!("{other:?}"),
    }
}

async fn poll(client: &Client, id: &str) -> Value {
    settle().await;
    json!(client.get_task(GetTaskParams::new(id)).await.unwrap())
}

/// Answers the task's one request with `reply`, and returns that request's params.
async fn answer(client: &Client, id: &str, reply: Value) -> Value {
    let task = poll(client, id).await;
    let (key, request) = task["inputRequests"].as_object().unwrap().iter().next().unwrap();
    client.update_task(UpdateTaskParams::new(id, [(key.clone(), reply)].into())).await.unwrap();
    request["params"].clone()
}

#[tokio::test(start_paused = true)]
async fn a_task_goes_on_when_its_client_comes_back() {
    let probe = Probe::default();
    let server = with_tasks(&probe.runner());
    let first = connect(&server).await;
    let id = start(&first).await;
    answer(&first, &id, uses(&["add"])).await;
    first.cancel().await.unwrap();

    let second = connect(&server).await;
    assert_eq!(results(&answer(&second, &id, text("Five.")).await), ["5"]);
    let task = poll(&second, &id).await;
    assert_eq!(task["status"], "completed");
    assert_eq!(task["result"]["content"][0]["text"], "Five.");
    assert_eq!(probe.effects.all(), ["add 2 3"]);
    assert_eq!(probe.endings(), [Ending::Answered]);
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_task_drops_its_tools() {
    let probe = Probe::default();
    let client = connect(&with_tasks(&probe.runner())).await;
    let id = start(&client).await;
    answer(&client, &id, uses(&["hang"])).await;
    assert_eq!(poll(&client, &id).await["status"], "working");
    client.cancel_task(CancelTaskParams::new(&id)).await.unwrap();
    assert_eq!(poll(&client, &id).await["status"], "cancelled");
    assert_eq!(probe.effects.all(), ["hang", "dropped"]);
    assert_eq!(probe.endings(), [Ending::Cancelled]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_task_names_the_commits_that_it_began() {
    let runner = Probe::default().builder().approver(async |_| true).build().unwrap();
    let client = connect(&with_tasks(&runner)).await;
    let id = start(&client).await;
    answer(&client, &id, uses(&["commit"])).await;
    settle().await;
    client.cancel_task(CancelTaskParams::new(&id)).await.unwrap();
    let task = poll(&client, &id).await;
    assert!(task["statusMessage"].as_str().unwrap().ends_with("not undone: commit."), "{task}");
}

#[tokio::test(start_paused = true)]
async fn a_task_on_the_servers_own_model_needs_no_client_until_it_is_over() {
    let (probe, (model, _)) = (Probe::default(), script([uses(&["add"]), text("Five.")]));
    let server = with_tasks(&probe.builder().sampler(model).build().unwrap());
    let id = start(&connect(&server).await).await;
    settle().await;
    assert_eq!(probe.endings(), [Ending::Answered]);
    let task = poll(&connect(&server).await, &id).await;
    assert_eq!(task["result"]["content"][0]["text"], "Five.");
    // The runner's own clock starts at 0.
    assert!(task["createdAt"].as_str().unwrap() > "2025");
}
