//! The simulator's in-process server with a planted bug, on stdio and in real time.

use std::{
    collections::VecDeque,
    io::{self, BufRead, Read, Write},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use samploop::{
    Policy, ToolResult,
    protocol::{Revision, RpcError},
};
use serde_json::{Value, json};

use super::tools::{LOOKUP_FACT, SUM_VALUES, lookup_fact, sum_values};
use crate::{
    actors::{
        Execution, Input, Output,
        client::response,
        server::{Base, Factory},
    },
    subjects::{machine::Subject, planted::Bug},
};

const MAX_LINE_BYTES: u64 = 16 << 20;

/// The default, except that a client can reach a retry and the ceiling on calls.
pub fn policy() -> Policy {
    let mut policy = Policy::default();
    (policy.budget.max_retries, policy.budget.max_tool_calls) = (1, 8);
    policy
}

pub fn serve(bug: &Bug, policy: Policy) -> anyhow::Result<()> {
    // The plainest scenario has the two reference tools, and serves both revisions.
    let mut kit = Factory::new(Base::Stock(Some(policy)))?;
    let mut server = (bug.wrap)(kit.setup(&kit.scenario(Revision::V2025_11_25))?);
    let (lines, started, mut stdout) = (lines(), Instant::now(), io::stdout().lock());
    let now = || started.elapsed().as_millis() as u64;
    loop {
        let wait = server.wake_at().unwrap_or(u64::MAX).saturating_sub(now());
        let input = match lines.recv_timeout(Duration::from_millis(wait)) {
            Ok(text) => {
                let text = text?;
                if let Some(answer) = describe(&text) {
                    writeln!(stdout, "{answer}")?;
                    continue;
                }
                Input::Wire { text, principal: Default::default(), replica: 0 }
            }
            Err(RecvTimeoutError::Timeout) => Input::Tick,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        let (mut inputs, mut outputs) = (VecDeque::from([input]), Vec::new());
        while let Some(input) = inputs.pop_front() {
            server.handle(now(), &input, &mut outputs);
            for output in outputs.drain(..) {
                match output {
                    Output::Wire(text) => writeln!(stdout, "{text}")?,
                    Output::Execute(call) => inputs
                        .push_back(Input::ToolDone { handle: call.handle, result: run(&call) }),
                    _ => {}
                }
            }
        }
        server.host.forget_finished();
    }
}

/// Standard input, from a thread of its own, since a read has no timeout.
fn lines() -> Receiver<io::Result<String>> {
    let (sender, receiver) = mpsc::sync_channel(16);
    std::thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let line = match stdin.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                Ok(0) => return,
                Ok(read) if read as u64 == MAX_LINE_BYTES => {
                    Err(io::Error::other("a message is 16 MiB or longer"))
                }
                read => read.map(|_| String::from_utf8_lossy(&line).into_owned()),
            };
            if sender.send(line).is_err() {
                return;
            }
        }
    });
    receiver
}

/// Answers the requests that the simulator never sends.
fn describe(line: &str) -> Option<String> {
    let request: Value = serde_json::from_str(line).ok()?;
    let id = request.get("id")?.to_string();
    let mut result = match request["method"].as_str()? {
        "server/discover" => json!({
            "supportedVersions": [Revision::V2025_11_25, Revision::V2026_07_28],
            "capabilities": { "tools": {} },
        }),
        "tools/list" => json!({ "tools": [{
            "name": "run_loop",
            "description": "Answer a prompt with the client's model, and with a planted bug",
            "inputSchema": {
                "type": "object",
                "properties": { "prompt": { "type": "string" } },
                "required": ["prompt"],
            },
            "annotations": { "readOnlyHint": true },
        }] }),
        "tools/call" if request["params"]["name"] != "run_loop" => {
            let error = RpcError::new(RpcError::INVALID_PARAMS, "The only tool is run_loop.");
            return Some(response(&id, "error", &json!(error).to_string()));
        }
        _ => return None,
    };
    (result["resultType"], result["ttlMs"]) = ("complete".into(), 0.into());
    result["cacheScope"] = "private".into();
    Some(response(&id, "result", &result.to_string()))
}

fn run(call: &Execution) -> ToolResult {
    let input: Value = serde_json::from_str(&call.input).unwrap_or_default();
    let values = serde_json::from_value::<Vec<f64>>(input["values"].clone());
    match (call.tool.as_str(), values, input["key"].as_str()) {
        (SUM_VALUES, Ok(values), _) => sum_values(&values),
        (LOOKUP_FACT, _, Some(key)) => lookup_fact(key),
        // Only a bug lets such a call through.
        _ => ToolResult::Error("there is no such tool, or the input does not fit it".into()),
    }
}
