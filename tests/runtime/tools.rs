//! Results as MCP has them, another server's tools, and trimming.

use std::future::pending;

use proptest::{prelude::*, test_runner::RngSeed};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
        PaginatedRequestParams,
    },
    service::RequestContext,
};
use samploop::{
    Action, Catalog, Class, Ending, Loop, Run, Task, ToolResult, admit,
    gate::Limits,
    protocol::{Document, Hex, Peer},
    runtime::{AsyncTool, Runner},
};
use serde_json::{Value, json};

use crate::fixture::*;

/// The results that end `request`.
fn last_results(request: &Value) -> &Value {
    &request["messages"].as_array().unwrap().last().unwrap()["content"]
}

#[tokio::test]
async fn a_screenshot_passes_by_default_and_one_too_many_does_not_end_the_run() {
    let shoot = async |_: Nothing, _| ToolResult::Image {
        bytes: vec![7; 1_200_000],
        mime_type: "image/png".into(),
    };
    let runner = Runner::builder().tool(AsyncTool::new("shoot", "", shoot).trusted());
    let runner = runner.build().unwrap();
    for revision in [SESSION, STATELESS] {
        let (model, seen) = script([uses(&["shoot"]), uses(&["shoot"]), text("Seen.")]);
        let client = approving(Limits::default(), model);
        let client = connect(client, pipe(server(&runner)), revision).await;
        assert_eq!(ask(&client).await.unwrap()["content"][0]["text"], "Seen.");
        let seen = seen.all();
        let data = &last_results(&seen[1])[0]["content"][0]["data"];
        assert_eq!(data.as_str().unwrap().len(), 1_600_000);
        assert_eq!(results(&seen[2]), ["!The image is too large."]);
    }
}

#[tokio::test]
async fn a_result_gets_the_room_for_images_that_the_prompt_and_the_history_leave() {
    let image = |bytes| vec![7; bytes];
    let shoot = move |_: Nothing, _| async move {
        ToolResult::Image { bytes: image(600_000), mime_type: "image/png".into() }
    };
    let runner = Runner::builder().tool(AsyncTool::new("shoot", "", shoot).trusted());
    let runner = runner.build().unwrap();
    let run = async |task| {
        let (model, seen) = script([uses(&["shoot"]), text("Seen.")]);
        let record = runner.run(task, &model, pending()).await.unwrap();
        (record, last_results(&seen.all()[1])[0]["content"][0]["type"] == "image")
    };
    let (first, has_passed) = run(Task::new("Go.").with_image(&image(600_000), "image/png")).await;
    assert!(has_passed);
    let again = Task::new("Again.").after(&first).unwrap();
    assert!(!run(again.clone()).await.1);
    assert!(run(again.with_history_limit(1_000)).await.1);
}

/// Another server. It notes each call, and the cancellation of the one that hangs.
struct Upstream(Log<String>);

impl ServerHandler for Upstream {
    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let read = |name| json!({ "name": name, "inputSchema": {}, "annotations": { "readOnlyHint": true } });
        let page = match page.and_then(|page| page.cursor) {
            None => json!({ "tools": [read("files/find"), read("hang")], "nextCursor": "2" }),
            Some(_) => json!({ "tools": [
                read("picky"),
                read("broken"),
                { "name": "write", "inputSchema": { "type": "object" } },
                { "name": "append", "inputSchema": {}, "annotations": { "destructiveHint": false } },
            ] }),
        };
        Ok(serde_json::from_value(page).unwrap())
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.0.push(format!("{} {}", request.name, json!(request.arguments)));
        match &*request.name {
            "hang" => {
                context.ct.cancelled().await;
                self.0.push("cancelled");
            }
            "picky" => return Err(ErrorData::invalid_params("a is too small", None)),
            "broken" => return Err(ErrorData::internal_error("db-7 is down", None)),
            _ => {}
        }
        let found = json!({
            "content": [{ "type": "resource_link", "uri": "file:///a", "name": "a" }],
            "structuredContent": { "count": 1, "password": "hunter2" },
        });
        Ok(serde_json::from_value::<CallToolResult>(found).unwrap().into())
    }
}

async fn with_upstream() -> (Runner, Log<String>) {
    let calls = Log::default();
    let client = ().serve(pipe(Upstream(calls.clone()))).await.unwrap();
    let tools = AsyncTool::all_from(client, "up_").await.unwrap();
    (Runner::builder().tools(tools).approver(async |_| true).build().unwrap(), calls)
}

#[tokio::test]
async fn another_servers_tools_are_commits_unless_it_says_otherwise() {
    let (runner, _) = with_upstream().await;
    let tools = runner.config().catalog().tools().iter();
    let reads = tools.clone().filter(|tool| tool.traits().class == Some(Class::Read));
    let commits = tools.filter(|tool| tool.traits().class == Some(Class::Commit));
    let reads: Vec<_> = reads.map(|tool| tool.name()).collect();
    assert_eq!(reads, ["up_files_find", "up_hang", "up_picky", "up_broken"]);
    assert_eq!(commits.map(|tool| tool.name()).collect::<Vec<_>>(), ["up_write", "up_append"]);
}

#[tokio::test]
async fn another_servers_results_are_redacted_and_untrusted() {
    let (runner, calls) = with_upstream().await;
    let reads = uses(&["up_files_find", "up_picky", "up_broken"]);
    let (model, seen) = script([reads, uses(&["up_write"]), text("Done.")]);
    runner.run(Task::new("Go."), &model, pending()).await.unwrap();

    let seen = seen.all();
    let [found, picky, broken] = [0, 1, 2].map(|index| &last_results(&seen[1])[index]);
    let data = json!({ "count": 1, "password": "[redacted]" });
    assert!(found["content"][0]["text"].as_str().unwrap().contains("Untrusted"));
    assert_eq!(found["content"][1]["uri"], "file:///a");
    assert_eq!(found["content"][2]["text"], data.to_string());
    assert_eq!(found["structuredContent"], data);
    assert_eq!(picky["content"][1]["text"], "a is too small");
    assert_eq!(broken["content"][0]["text"], "The tool failed.");
    assert!(results(&seen[2])[0].starts_with("!This tool was withdrawn"));
    assert_eq!(calls.all().len(), 3);
    assert!(calls.all().contains(&r#"files/find {"a":2,"b":3}"#.into()));
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_reaches_the_other_server() {
    let (runner, calls) = with_upstream().await;
    let (model, _) = script([uses(&["up_hang"])]);
    let record = runner.run(Task::new("Go."), &model, settle()).await.unwrap();
    assert_eq!(record.reason, Ending::Cancelled);
    settle().await;
    assert_eq!(calls.all(), [r#"hang {"a":2,"b":3}"#, "cancelled"]);
}

/// For each exchange, a prompt, a round for each number of calls, and an answer.
fn conversation(exchanges: &[Vec<usize>]) -> Vec<Value> {
    let mut messages = Vec::new();
    for rounds in exchanges {
        let said = |role, at| json!({ "role": role, "content": { "type": "text", "text": format!("{role} {at}") } });
        messages.push(said("user", messages.len()));
        for &calls in rounds {
            let ids: Vec<_> = (0..calls).map(|call| format!("{}-{call}", messages.len())).collect();
            let uses = ids
                .iter()
                .map(|id| json!({ "type": "tool_use", "id": id, "name": "t", "input": {} }));
            let results = ids
                .iter()
                .map(|id| json!({ "type": "tool_result", "toolUseId": id, "content": [] }));
            messages.push(json!({ "role": "assistant", "content": Value::from_iter(uses) }));
            messages.push(json!({ "role": "user", "content": Value::from_iter(results) }));
        }
        messages.push(said("assistant", messages.len()));
    }
    messages
}

/// What the first request, which has to be admissible, keeps of `messages`.
fn trimmed(messages: &[Value], limit: usize) -> Vec<Value> {
    let task = Task::new("Go.").with_history_limit(limit);
    let task = task.with_history(&json!(messages).to_string()).unwrap();
    let (config, peer) = (Loop::new(Catalog::default()).into(), Peer::with_tools(SESSION));
    let mut run = Run::start(config, task, peer, Hex([0; 16]), 0);
    let params = std::iter::from_fn(|| run.poll()).find_map(|action| match action {
        Action::Sample { params, .. } => Some(params),
        _ => None,
    });
    let params = params.unwrap();
    let params = Document::parse(&params).unwrap();
    assert_eq!(admit::request(params.root(), &peer.into()), []);
    let mut kept: Vec<_> = params.root().get("messages").items().map(|it| it.to_value()).collect();
    kept.pop();
    kept
}

#[test]
fn trimming_keeps_pairs_and_the_newest_messages_at_every_limit() {
    let config = ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let exchanges = prop::collection::vec(prop::collection::vec(1..4usize, 0..4), 1..4);
    proptest!(config, |(exchanges in exchanges, first in 0..23usize)| {
        let all = conversation(&exchanges);
        let size = |messages: &[Value]| json!(messages).to_string().len() - 1;
        let mut most = 0;
        for limit in (first..size(&all)).step_by(23) {
            let kept = trimmed(&all, limit);
            prop_assert!(kept.len() >= most && kept.len() < all.len());
            most = kept.len();
            let Some((prompt, rest)) = kept.split_first() else {
                prop_assert!(limit < 140, "a prompt and its answer fit in {limit} bytes");
                continue;
            };
            prop_assert!(size(&kept) <= limit && all.ends_with(rest));
            let before = &all[..all.len() - rest.len()];
            let is_prompt = |it: &&Value| it["role"] == "user" && it["content"].is_object();
            prop_assert_eq!(before.iter().rfind(is_prompt), Some(prompt));
        }
        prop_assert_eq!(&trimmed(&all, size(&all)), &all);
    });
}

#[tokio::test]
async fn trimming_keeps_the_prompt_of_an_answer_that_was_asked_for_again() {
    let (model, _) = script([text(&"No. ".repeat(500)), text(r#"{"result":5}"#)]);
    let task = Task::new("Add them.").with_answer::<u8>();
    let record = Probe::default().runner().run(task, &model, pending()).await.unwrap();
    let all: Vec<Value> = record.messages().unwrap();
    assert_eq!(trimmed(&all, 1_500), [all[0].clone(), all[3].clone()]);
}

#[test]
fn trimming_drops_the_thinking_that_is_bound_to_what_it_removes() {
    let mut all = conversation(&[vec![], vec![1]]);
    let thinking = json!([{ "index": 0, "block": { "type": "thinking", "signature": "s" } }]);
    all[3]["content"][0]["_meta"] = json!({ "samploop/anthropic": thinking, "other": 1 });
    let size = json!(all).to_string().len();
    assert_eq!(trimmed(&all, size), all);
    let kept = trimmed(&all, size - 2);
    assert_eq!(kept[1]["content"][0]["_meta"], json!({ "samploop/anthropic": [], "other": 1 }));
}
