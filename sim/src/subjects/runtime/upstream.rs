//! A loop whose tools are another MCP server's, held to what that server listed and answered.

use std::{
    future::ready,
    sync::{Arc, Mutex},
    time::Duration,
};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
        PaginatedRequestParams,
    },
    service::RequestContext,
};
use samploop::{
    Class, Ending, Task,
    runtime::{AsyncTool, Reply, Runner, Sample},
};
use serde_json::{Value, json};

use super::{observations::lock, replica::serve};
use crate::{
    actors::server::{Hints, Upstream, UpstreamOutcome as Outcome},
    judge::{Invariant, Verdict, ensure},
};

/// Its one tool is on the second page, under a name that a catalog would refuse.
const NAME: &str = "files/find-all v1.é";
const LOCAL_NAME: &str = "up_files_find-all_v1._";

#[derive(Clone)]
struct Played {
    upstream: Upstream,
    /// Each call's name and arguments, and each cancellation.
    heard: Arc<Mutex<Vec<Value>>>,
}

/// The model calls the other server's tool once, and then answers.
pub(super) async fn check(upstream: Upstream) -> Verdict {
    let played = Played { upstream, heard: Arc::default() };
    let runner = connect(played.clone()).await;
    let runner = runner.map_err(|error| Invariant::RefusedWithoutCause.broken(error))?;
    let class = if upstream.hints == Hints::ReadOnly { Class::Read } else { Class::Commit };
    let tool = runner.config().catalog().tools().iter().find(|tool| tool.name() == LOCAL_NAME);
    let stated = tool.and_then(|tool| tool.traits().class);
    ensure!(
        stated == Some(class),
        RanWithoutRight,
        "a tool with {:?} is {stated:?}",
        upstream.hints
    );

    let requests = Arc::<Mutex<Vec<Value>>>::default();
    let model = |sample: Sample| {
        let mut requests = lock(&requests);
        requests.push(sample.parse().unwrap_or_default());
        let content = match requests.len() {
            1 => json!({ "type": "tool_use", "id": "a", "name": LOCAL_NAME, "input": { "n": 1 } }),
            _ => json!({ "type": "text", "text": "done" }),
        };
        ready(Ok(Reply::new(
            json!({ "role": "assistant", "model": "sim", "content": content }).to_string(),
        )))
    };
    let pause = || tokio::time::sleep(Duration::from_millis(1));
    let record = runner.run(Task::new("Go."), &model, pause()).await;
    let record = record.map_err(|error| Invariant::RefusedWithoutCause.broken(error))?;
    pause().await;

    let (heard, call) = (lock(&played.heard), json!([NAME, { "n": 1 }]));
    if upstream.outcome == Outcome::Hangs {
        let is_stopped = record.reason == Ending::Cancelled && *heard == [call, json!("cancelled")];
        ensure!(
            is_stopped,
            LeftRunning,
            "after a cancellation, the other server has heard {heard:?}"
        );
        return Ok(());
    }
    ensure!(*heard == [call], RuntimeDiffers, "the other server has heard {heard:?}");
    let requests = lock(&requests);
    let last = requests.last().unwrap_or(&Value::Null);
    let offered = &last["tools"][0];
    let is_offered =
        offered["description"] == "Finds." && offered["inputSchema"]["required"][0] == "n";
    ensure!(is_offered, WrongRequest, "the other server's tool is offered as {offered}");
    let result = &last["messages"][2]["content"][0];
    let is_right = is_shown(upstream.outcome, result);
    ensure!(is_right, WrongResult, "the outcome {:?} is shown as {result}", upstream.outcome);
    let is_in_doubt = record.trust.is_some_and(|trust| trust.in_doubt);
    let may_have_changed = upstream.outcome == Outcome::Breaks && class == Class::Commit;
    ensure!(is_in_doubt == may_have_changed, WrongRecord, "a commit's outcome is misjudged");
    Ok(())
}

async fn connect(played: Played) -> anyhow::Result<Runner> {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(far);
    serve(played, samploop::runtime::transport(input, output));
    let tools = AsyncTool::all_from(().serve(near).await?, "up_").await?;
    anyhow::ensure!(tools.iter().map(AsyncTool::name).eq([LOCAL_NAME]), "it lists {tools:?}");
    Ok(Runner::builder().tools(tools).approver(async |_| true).build()?)
}

fn is_shown(outcome: Outcome, result: &Value) -> bool {
    let (content, failed) = (&result["content"], result["isError"] == true);
    let is_untrusted = result["_meta"]["samploop/source"]["trusted"] == false;
    match outcome {
        Outcome::Succeeds => {
            let is_whole =
                content[1]["uri"] == "file:///a" && result["structuredContent"]["n"] == 2;
            is_whole && is_untrusted && !failed
        }
        Outcome::Fails | Outcome::RefusesInput => {
            failed && is_untrusted && content[1]["text"] == "n is too small"
        }
        _ => failed && !result.to_string().contains("db-7"),
    }
}

impl ServerHandler for Played {
    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let annotations = match self.upstream.hints {
            Hints::ReadOnly => json!({ "readOnlyHint": true }),
            Hints::None => Value::Null,
            Hints::Writes => json!({ "readOnlyHint": false }),
            Hints::Harmless => json!({ "destructiveHint": false, "idempotentHint": true }),
        };
        let schema = json!({ "required": ["n"] });
        let tool = json!({ "name": NAME, "description": "Finds.", "inputSchema": schema, "annotations": annotations });
        parsed(match page.and_then(|page| page.cursor) {
            None => json!({ "tools": [], "nextCursor": "2" }),
            Some(_) => json!({ "tools": [tool] }),
        })
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        lock(&self.heard).push(json!([request.name, request.arguments]));
        let link = json!({ "type": "resource_link", "uri": "file:///a", "name": "a" });
        let result = match self.upstream.outcome {
            Outcome::Succeeds => json!({ "content": [link], "structuredContent": { "n": 2 } }),
            Outcome::Fails => {
                json!({ "content": [{ "type": "text", "text": "n is too small" }], "isError": true })
            }
            Outcome::RefusesInput => return Err(ErrorData::invalid_params("n is too small", None)),
            Outcome::Breaks => return Err(ErrorData::internal_error("db-7 is down", None)),
            Outcome::Hangs => {
                context.ct.cancelled().await;
                lock(&self.heard).push("cancelled".into());
                json!({ "content": [] })
            }
        };
        parsed::<CallToolResult>(result).map(Into::into)
    }
}

fn parsed<T: serde::de::DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value)
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
}
