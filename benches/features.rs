//! Whole runs that each use one feature of the library, at a small size and at a large one.

use std::{future::ready, sync::Arc};

use criterion::Criterion;
use rmcp::{
    RoleServer, ServiceExt,
    handler::server::router::tool::ToolRoute,
    model::{self, CallToolResult, ContentBlock},
};
use samploop::{
    Action, Catalog, Class, Event, Loop, Run, Task, Tool, ToolResult,
    protocol::{Document, Hex, Peer, Revision},
    runtime::{AsyncTool, Runner, Server},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    runner::{script, scripted, unlimited},
    traffic::{PROSE, reply, text, tools},
};

#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "only reading it is timed")]
struct Row {
    id: usize,
    note: String,
}

fn rows(count: usize) -> Value {
    (0..count).map(|id| json!({ "id": id, "note": PROSE })).collect()
}

/// The reference tools, each of which returns `result`.
fn returning(result: &ToolResult) -> Runner {
    let tools = tools();
    let tools = tools.as_array().unwrap().iter().map(|tool| {
        let result = result.clone();
        let name = tool["name"].as_str().unwrap();
        AsyncTool::new(name, "", move |_: serde_json::Map<String, Value>, _| ready(result.clone()))
    });
    Runner::builder().policy(unlimited()).tools(tools).build().unwrap()
}

/// The same tools, lent by another server over a pipe in memory.
async fn upstream() -> Runner {
    let mut server = Server::new("other", "1");
    for tool in tools().as_array().unwrap() {
        let mut tool: model::Tool = serde_json::from_value(tool.clone()).unwrap();
        tool.annotations = Some(model::ToolAnnotations::new().read_only(true));
        let result = || CallToolResult::success(vec![ContentBlock::text("5")]).into();
        server =
            server.with_route(ToolRoute::new_dyn(tool, move |_| Box::pin(ready(Ok(result())))));
    }
    let (near, far) = tokio::io::duplex(1 << 16);
    tokio::spawn(async {
        ServiceExt::<RoleServer>::serve(server, far).await.unwrap().waiting().await
    });
    let tools = AsyncTool::all_from(().serve(near).await.unwrap(), "").await.unwrap();
    Runner::builder().policy(unlimited()).tools(tools).build().unwrap()
}

/// On the machine alone, since a form needs a client. Returns how many commits ran.
fn with_forms(config: &Arc<Loop>, replies: &[String]) -> usize {
    let mut peer = Peer::with_tools(Revision::V2025_11_25);
    peer.capabilities.elicitation = true;
    let mut run = Run::start(config.clone(), Task::new("Go."), peer, Hex([0; 16]), 0);
    let (mut replies, mut commits) = (replies.iter(), 0);
    while let Some(action) = run.poll() {
        let (request, result) = match action {
            Action::Sample { request, .. } => (request, replies.next().unwrap().as_str()),
            Action::Approve(call) => {
                (call.key(), r#"{"action":"accept","content":{"approve":true}}"#)
            }
            Action::Execute(call) => {
                commits += 1;
                run.handle(
                    0,
                    Event::ToolDone { call: call.key(), result: ToolResult::Text("5".into()) },
                );
                continue;
            }
            _ => continue,
        };
        let result = Document::parse(result).unwrap();
        run.handle(0, Event::Reply { request, result: result.root(), usage: None });
    }
    commits
}

pub fn bench(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut group = criterion.benchmark_group("feature");
    for size in [2, 1000] {
        let mut time = |name, runner: &Runner, task: &dyn Fn() -> Task, replies: &[String]| {
            group.bench_function(format!("{name}/{size}"), |bencher| {
                bencher.iter(|| runtime.block_on(scripted(runner, task(), replies)))
            });
        };
        let (plain, go) = (returning(&ToolResult::Text(PROSE.into())), || Task::new("Go."));

        let answer = reply(text(&json!({ "result": rows(size) }).to_string())).to_string();
        let typed = go().with_answer::<Vec<Row>>();
        time("typed-answer", &plain, &|| typed.clone(), &[answer]);

        let earlier = runtime.block_on(scripted(&plain, go(), &script(size, 2)));
        let continued = || go().after(&earlier).unwrap();
        time("continued", &plain, &continued, &script(0, 0));
        time("trimmed", &plain, &|| continued().with_history_limit(64 << 10), &script(0, 0));

        let result =
            json!({ "content": [text("Rows.")], "structuredContent": { "rows": rows(size) } });
        time("structured-result", &returning(&ToolResult::Mcp(result)), &go, &script(1, 1));
        time("upstream", &runtime.block_on(upstream()), &go, &script(1, size));

        let commit = |name| Tool::new(name, "", &json!({ "type": "object" })).unwrap();
        let commits =
            ["sum_values", "lookup_fact"].map(|it| commit(it).class(Class::Commit).trusted());
        let config = Loop::under(unlimited(), Catalog::new(commits).unwrap()).with_elicitation();
        let (config, replies) = (Arc::new(config), script(1, size));
        group.bench_function(format!("forms/{size}"), |bencher| {
            bencher.iter(|| assert_eq!(with_forms(&config, &replies), size))
        });
    }
}
