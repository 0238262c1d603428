//! Seeds through the real rmcp handler and tokio driver, over an in-memory pipe.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use rmcp::ServiceExt;
use samploop::{
    Call, Task, Tool, ToolResult,
    protocol::Revision,
    runtime::{AsyncTool, Runner, Server, mend_replies},
};
use samploop_sim::{Execution, Input, Mark, Output, Sim, Subject};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, WriteHalf},
    runtime::Runtime,
    sync::oneshot,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Ask {
    prompt: String,
}

/// What the server's tasks and the simulator pass each other.
#[derive(Default)]
struct Desk {
    sender: String,
    prompts: BTreeMap<String, Arc<str>>,
    outputs: Vec<Output>,
    calls: Vec<Option<oneshot::Sender<ToolResult>>>,
}

type Shared = Arc<Mutex<Desk>>;

fn runner(desk: &Shared) -> Runner {
    static ECHO: LazyLock<Tool> = LazyLock::new(|| {
        let schema = json!({ "type": "object", "properties": { "text": { "type": "string" } }, "required": ["text"] });
        Tool::new("echo", "Repeat a text", &schema).unwrap()
    });
    let (tools, senders) = (desk.clone(), desk.clone());
    let played = move |_: Value, call: Call| {
        let (mut desk, (finish, finished)) = (tools.lock().unwrap(), oneshot::channel());
        let (handle, prompt) = (desk.calls.len() as u64, desk.prompts[call.principal()].clone());
        let (principal, id, tool) = (call.principal().into(), call.id().into(), call.tool().into());
        desk.outputs.push(Output::Execute(Execution {
            handle,
            prompt,
            principal,
            id,
            tool,
            input: call.input().into(),
        }));
        desk.calls.push(Some(finish));
        finished
    };
    let builder = Runner::builder().tool(AsyncTool::declared(ECHO.clone(), played));
    builder.principal(move |_| Ok(senders.lock().unwrap().sender.clone())).build().unwrap()
}

struct OnRmcp {
    desk: Shared,
    pipe: WriteHalf<DuplexStream>,
    runtime: Runtime,
}

impl OnRmcp {
    fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let (desk, (near, far)) = (Shared::default(), tokio::io::duplex(1 << 20));
        let ((heard, pipe), (input, output)) = (tokio::io::split(near), tokio::io::split(far));
        let (served, listening) = (desk.clone(), desk.clone());
        runtime.spawn(async move {
            let route = runner(&served).route("run_loop", "", |ask: Ask| Task::new(ask.prompt));
            let server = Server::new("test", "1").with_route(route);
            drop(server.serve((mend_replies(input), output)).await.unwrap().waiting().await);
        });
        runtime.spawn(async move {
            let mut lines = BufReader::new(heard).lines();
            while let Some(line) = lines.next_line().await.unwrap() {
                listening.lock().unwrap().outputs.push(Output::Wire(line));
            }
        });
        Self { desk, pipe, runtime }
    }
}

impl Subject for OnRmcp {
    fn handle(&mut self, _: u64, input: &Input, outputs: &mut Vec<Output>) {
        match input {
            Input::Wire { text, principal, .. } => {
                let mut desk = self.desk.lock().unwrap();
                desk.sender = principal.to_string();
                let message: Value = serde_json::from_str(text).unwrap_or_default();
                if let Some(prompt) = message["params"]["arguments"]["prompt"].as_str() {
                    desk.prompts.entry(principal.to_string()).or_insert(prompt.into());
                }
                drop(desk);
                self.runtime
                    .block_on(
                        self.pipe.write_all(format!("{}\n", text.replace("\r\n", " ")).as_bytes()),
                    )
                    .unwrap();
            }
            Input::ToolDone { handle, result } => {
                let finish = self.desk.lock().unwrap().calls[*handle as usize].take();
                // The receiver has gone if the call was aborted.
                drop(finish.map(|finish| finish.send(result.clone())));
            }
            _ => {}
        }
        // With time paused, this returns once every task is idle.
        self.runtime.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        outputs.append(&mut self.desk.lock().unwrap().outputs);
    }
}

fn simulate(revision: Revision) -> samploop_sim::Passed {
    // A closed pipe would hide what the server does next, and rmcp's types drop the unknown field
    // of a block before the loop sees it.
    let sim = Sim::new(runner(&Shared::default()).config().clone())
        .without(&[Mark::Disconnect, Mark::DeepReply]);
    sim.revision(revision).seeds(400).against(OnRmcp::start).assert()
}

#[test]
fn seeds_pass_through_rmcp_in_a_session() {
    let reached = simulate(Revision::V2025_11_25).reached;
    assert!(
        [Mark::Answered, Mark::Cancel, Mark::RanInParallel, Mark::RenamedId]
            .iter()
            .all(|&mark| reached[mark] > 0)
    );
}

#[test]
fn seeds_pass_through_rmcp_without_a_session() {
    let reached = simulate(Revision::V2026_07_28).reached;
    assert!(
        [Mark::Answered, Mark::Cancel, Mark::RepeatedRetry, Mark::RefusedState]
            .iter()
            .all(|&mark| reached[mark] > 0)
    );
}
