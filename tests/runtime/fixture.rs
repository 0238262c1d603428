//! A server whose tools note what happens to them, and a scripted model.

use std::{
    io,
    sync::{Arc, LazyLock, Mutex},
};

use rmcp::{
    RoleClient, ServerHandler, ServiceExt,
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
};
use samploop::{
    Call, Class, Ending, Record, Task, ToolResult,
    gate::{Decision, Limits},
    protocol::Revision,
    runtime::{AsyncTool, Builder, GatedClient, Reply, Runner, Sample, Sampler, Server, transport},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::DuplexStream, sync::Barrier, time::Duration};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

pub const SESSION: Revision = Revision::V2025_11_25;
pub const STATELESS: Revision = Revision::V2026_07_28;

/// A list that clones share.
#[derive(Clone)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone> Log<T> {
    pub fn push(&self, item: impl Into<T>) {
        self.0.lock().unwrap().push(item.into());
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl io::Write for Log<String> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// All that is traced, by any test. Global, since `tracing` caches across threads whether anybody listens.
pub fn traced() -> Log<String> {
    static LINES: LazyLock<Log<String>> = LazyLock::new(|| {
        let all = Targets::new().with_default(LevelFilter::TRACE);
        let lines = tracing_subscriber::fmt::layer().with_writer(traced);
        tracing_subscriber::registry()
            .with(lines)
            .with(all.with_target("rmcp", LevelFilter::OFF))
            .init();
        Log::default()
    });
    LINES.clone()
}

#[derive(Clone, Default)]
pub struct Probe {
    /// What the tools did.
    pub effects: Log<String>,
    pub records: Log<Record>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct Pair {
    a: u8,
    b: u8,
}

#[derive(Deserialize, JsonSchema)]
struct Ask {
    prompt: String,
}

struct NoteDrop(Log<String>);

impl Drop for NoteDrop {
    fn drop(&mut self) {
        self.0.push("dropped");
    }
}

impl Probe {
    pub fn builder(&self) -> Builder {
        let (records, both) = (self.records.clone(), Arc::new(Barrier::new(2)));
        let [added, hung, committed] = [(); 3].map(|()| self.effects.clone());
        let add = move |Pair { a, b }, _| {
            added.push(format!("add {a} {b}"));
            async move { (a + b).to_string() }
        };
        // Finishes only if two calls overlap.
        let meet = move |_: Nothing, _| {
            let both = both.clone();
            async move {
                both.wait().await;
                "met"
            }
        };
        let hang = move |_: Nothing, _| {
            hung.push("hang");
            let note = NoteDrop(hung.clone());
            async move {
                let _note = note;
                std::future::pending::<String>().await
            }
        };
        let commit = move |_: Nothing, _| {
            committed.push("commit");
            async { "committed" }
        };
        let tools = [
            AsyncTool::new("add", "", add),
            AsyncTool::new("meet", "", meet),
            AsyncTool::new("hang", "", hang),
            AsyncTool::new("commit", "", commit).class(Class::Commit),
            AsyncTool::new("refuse", "", async |_: Nothing, _| {
                ToolResult::Error("no such order".into())
            }),
            AsyncTool::new("fail", "", async |_: Nothing, _| Err::<String, _>("db-7 is down")),
            AsyncTool::new("panic", "", async |_: Nothing, _| -> String {
                panic!("db-7 is on fire")
            }),
            AsyncTool::new("whoami", "", async |_: Nothing, call: Call| {
                format!("{} {}", call.principal(), call.idempotency_key())
            }),
            AsyncTool::nested("delegate", "", &["add"]),
        ];
        let builder = Runner::builder().on_record(move |record| records.push(record.clone()));
        tools.into_iter().map(AsyncTool::trusted).fold(builder, Builder::tool)
    }

    pub fn runner(&self) -> Runner {
        self.builder().build().unwrap()
    }

    /// Approves each commit, after a second.
    pub fn slow_to_approve(&self) -> Runner {
        let approver = async |_| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            true
        };
        self.builder().approver(approver).build().unwrap()
    }

    pub fn endings(&self) -> Vec<Ending> {
        self.records.all().iter().map(|record| record.reason).collect()
    }
}

pub fn server(runner: &Runner) -> Server {
    Server::new("test", "1").with_route(runner.route("ask", "", |ask: Ask| Task::new(ask.prompt)))
}

/// The client's end of a pipe to `server`.
pub fn pipe(server: impl ServerHandler) -> DuplexStream {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(far);
    tokio::spawn(async { server.serve(transport(input, output)).await.unwrap().waiting().await });
    near
}

pub type Client = RunningService<RoleClient, GatedClient>;

pub async fn connect(client: GatedClient, pipe: DuplexStream, revision: Revision) -> Client {
    let lifecycle = match revision {
        STATELESS => ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        },
        _ => ClientLifecycleMode::Initialize,
    };
    client.serve_with_lifecycle(pipe, lifecycle).await.unwrap()
}

pub fn approving(limits: Limits, model: impl Sampler + 'static) -> GatedClient {
    GatedClient::new("test", limits, model, |_| async { Decision::Approve })
}

pub async fn ask(client: &Client) -> Result<Value, rmcp::ServiceError> {
    let request: CallToolRequestParams = serde_json::from_value(call()).unwrap();
    client.call_tool(request).await.map(|result| json!(result))
}

pub fn call() -> Value {
    json!({ "name": "ask", "arguments": { "prompt": "Go." } })
}

/// A model that gives `replies` in order, and the requests that it got.
pub fn script(replies: impl Into<Vec<Value>>) -> (impl Sampler + 'static, Log<Value>) {
    let (replies, seen) = (replies.into(), Log::<Value>::default());
    let log = seen.clone();
    let model = move |sample: Sample| {
        let reply = Reply::new(replies[log.all().len()].to_string());
        log.push(serde_json::from_str::<Value>(&sample.params).unwrap());
        async { Ok(reply) }
    };
    (model, seen)
}

pub fn text(text: &str) -> Value {
    json!({ "role": "assistant", "model": "m", "content": { "type": "text", "text": text } })
}

/// One use of each tool, with an input that `add` accepts too.
pub fn uses(tools: &[&str]) -> Value {
    let uses = tools.iter().enumerate().map(|(index, tool)| {
        json!({ "type": "tool_use", "id": format!("{tool}-{index}"), "name": tool, "input": { "a": 2, "b": 3 } })
    });
    json!({ "role": "assistant", "model": "m", "content": Value::from_iter(uses), "stopReason": "toolUse" })
}

/// The results that end a request's history, each as its text, after `!` if it is an error.
pub fn results(params: &Value) -> Vec<String> {
    let last = params["messages"].as_array().unwrap().last().unwrap();
    let show = |result: &Value| {
        let mark = if result["isError"] == true { "!" } else { "" };
        format!("{mark}{}", result["content"][0]["text"].as_str().unwrap())
    };
    last["content"].as_array().unwrap().iter().map(show).collect()
}

/// With time paused, this returns once every other task is idle.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
