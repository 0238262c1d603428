//! The server: two loops that can be tasks, and three tools that are no loops.

use std::{
    future::pending,
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use rmcp::{
    ErrorData,
    handler::server::router::tool::ToolRoute,
    model::{CallToolResult, ContentBlock, JsonObject, Tool},
};
use samploop::{
    Call, Class, Policy, Task,
    machine::{Failure, Millis},
    runtime::{
        AsyncTool, Builder, Error, Reply, Runner, Sample, Server, mend_replies, transport,
        watch_input,
    },
};

use crate::{
    actors::{
        Execution,
        tasks::{self, Called, Client, lines},
    },
    judge::{
        runtime::Event,
        tasks::{DEADLINE_MS, EPOCH, MAX_REQUESTS, REQUEST_TIMEOUT_MS},
    },
    subjects::runtime::{observations::Observations, pipe::Pipe, replica::serve},
};

pub(super) struct Connected {
    /// Until the client closes it.
    pub pipe: Option<Pipe>,
    /// Gets the server's lines.
    pub observations: Observations,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Input {
    run: usize,
}

impl Connected {
    pub fn new(server: Server, client: Client) -> Self {
        let observations = Observations::default();
        let (pipe, end) = Pipe::new(&observations, usize::MAX);
        if client.on_rmcp_transport {
            serve(server, watch_input((mend_replies(end.clone()), end)));
        } else {
            serve(server, transport(end.clone(), end));
        }
        Self { pipe: Some(pipe), observations }
    }
}

/// It has to be called within the runtime. `observations` gets the tools' calls and the records.
pub(super) fn server(observations: &Observations, max_open_bytes: usize) -> Result<Server, Error> {
    let drawn = Arc::default();
    let runner = builder(observations, &drawn).max_open_bytes(max_open_bytes).build()?;
    let own = builder(observations, &drawn).sampler(own_model).build()?;
    let looping = |input: Input| Task::new(lines::prompt(input.run));
    Ok(Server::new("samploop", "1")
        .with_task_route(&runner, runner.route(Called::Loop.name(), "", looping))
        .with_task_route(&own, own.route(Called::LoopOnOwnModel.name(), "", looping))
        .with_task_route(&runner, other_route(Called::Panicking))
        .with_task_route(&runner, other_route(Called::Deaf))
        .with_route(other_route(Called::Quick)))
}

async fn own_model(sample: Sample) -> Result<Reply, Failure> {
    let run = (0..9).find(|&run| sample.params.contains(&lines::prompt(run)));
    let run = run.filter(|_| !sample.params.contains(r#""task":"#)).ok_or(Failure::Permanent)?;
    Ok(Reply::new(tasks::Reply::Answer.result(run, 0, "").to_string()))
}

/// `drawn` counts the random values so far, so that none comes twice.
fn builder(observations: &Observations, drawn: &Arc<AtomicU64>) -> Builder {
    let mut policy = Policy::default();
    policy.budget.max_requests = MAX_REQUESTS;
    policy.budget.request_timeout_ms = REQUEST_TIMEOUT_MS;
    policy.budget.deadline_ms = DEADLINE_MS;
    let (start, drawn, records) =
        (tokio::time::Instant::now(), drawn.clone(), observations.clone());
    Runner::builder()
        .policy(policy)
        .configure(|config| config.with_elicitation())
        .tool(played(observations, "read").class(Class::Read))
        .tool(played(observations, "commit").class(Class::Commit))
        .clock(move || EPOCH + start.elapsed().as_millis() as Millis)
        .random(move |bytes| {
            let drawn = drawn.fetch_add(1, Ordering::Relaxed).to_le_bytes();
            bytes.iter_mut().zip(drawn.iter().cycle()).for_each(|(byte, drawn)| *byte = *drawn);
        })
        .principal(|context| {
            let user = context.meta.get(lines::USER_KEY).and_then(|user| user.as_str());
            user.map(String::from).ok_or_else(|| ErrorData::invalid_request("Sign in first.", None))
        })
        .on_record(move |record| records.push(Event::Record(record.clone().into())))
}

fn played(observations: &Observations, name: &str) -> AsyncTool {
    let observations = observations.clone();
    let body = move |_: Input, call: Call| {
        let answer = observations.ask(move |handle| {
            let (principal, id, tool) =
                (call.principal().into(), call.id().into(), call.tool().into());
            let (prompt, input) = ("".into(), call.input().into());
            let execution = Execution { handle, prompt, principal, id, tool, input };
            Event::Called { run: call.run(), call: execution, only_asks: false }
        });
        async { answer.await.map_or("", |_| "done") }
    };
    AsyncTool::new(name, "", body).trusted()
}

fn other_route(tool: Called) -> ToolRoute<Server> {
    ToolRoute::new_dyn(Tool::new(tool.name(), "", JsonObject::new()), move |_| {
        Box::pin(async move {
            match tool {
                Called::Panicking => resume_unwind(Box::new("a simulated panic")),
                Called::Deaf => pending().await,
                _ => Ok(CallToolResult::success(vec![ContentBlock::text("quick")]).into()),
            }
        })
    })
}
