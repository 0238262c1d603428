//! Puts a loop of your own through the simulator, by implementing `Subject`.
//!
//! `cargo run --example own_loop` shows what is found when it forgets its failed calls.

use std::sync::Arc;

use samploop::{Catalog, Loop, Tool, ToolResult};
use samploop_sim::{Execution, Input, Mark, Output, Sim, Subject};
use serde_json::{Value, json};

const MAX_REQUESTS: usize = 4;
const FINISHED: [&str; 3] = ["endTurn", "stopSequence", "toolUse"];

/// A small loop over one tool, without its I/O.
#[derive(Default)]
struct MyServer {
    forgets_failures: bool,
    has_tools: bool,
    next_id: u64,
    runs: Vec<MyRun>,
}

#[derive(Default)]
struct MyRun {
    call: Value,
    prompt: Arc<str>,
    principal: String,
    messages: Vec<Value>,
    requests: usize,
    awaited: Option<u64>,
    /// The handle and the tool-use id of each call that is running.
    running: Vec<(u64, Value)>,
    results: Vec<Value>,
}

fn echo_schema() -> Value {
    json!({ "type": "object", "properties": { "text": { "type": "string" } }, "required": ["text"] })
}

fn result(id: &Value, text: &str, is_error: bool) -> Value {
    json!({ "type": "tool_result", "toolUseId": id, "content": [{ "type": "text", "text": text }], "isError": is_error })
}

fn respond(id: &Value, result: Value) -> Output {
    Output::Wire(json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string())
}

fn give_up(id: &Value) -> Output {
    respond(id, json!({ "content": [{ "type": "text", "text": "No answer." }], "isError": true }))
}

impl MyServer {
    fn message(&mut self, message: &Value, principal: &str, outputs: &mut Vec<Output>) {
        let (id, params) = (&message["id"], &message["params"]);
        match message["method"].as_str() {
            Some("initialize") => {
                self.has_tools = params["protocolVersion"] == "2025-11-25"
                    && params["capabilities"]["sampling"]["tools"].is_object();
                outputs.push(respond(id, json!({ "protocolVersion": params["protocolVersion"], "capabilities": { "tools": {} } })));
            }
            Some("ping") => outputs.push(respond(id, json!({}))),
            Some("tools/call") if !self.has_tools => outputs.push(give_up(id)),
            Some("tools/call") => {
                let prompt = params["arguments"]["prompt"].as_str().unwrap_or_default();
                let messages =
                    vec![json!({ "role": "user", "content": { "type": "text", "text": prompt } })];
                self.ask(
                    MyRun {
                        call: id.clone(),
                        prompt: prompt.into(),
                        principal: principal.into(),
                        messages,
                        ..MyRun::default()
                    },
                    outputs,
                );
            }
            Some("notifications/cancelled") => {
                self.runs.retain(|run| run.call != params["requestId"])
            }
            None if id.is_u64() => {
                if let Some(index) = self.runs.iter().position(|run| run.awaited == id.as_u64()) {
                    let run = self.runs.remove(index);
                    self.reply(run, &message["result"], outputs);
                }
            }
            _ => {}
        }
    }

    fn ask(&mut self, mut run: MyRun, outputs: &mut Vec<Output>) {
        (self.next_id, run.requests) = (self.next_id + 1, run.requests + 1);
        let mode = if run.requests == MAX_REQUESTS { "none" } else { "auto" };
        let tools = [json!({ "name": "echo", "inputSchema": echo_schema() })];
        let params = json!({ "messages": run.messages, "maxTokens": 100, "tools": tools, "toolChoice": { "mode": mode } });
        outputs.push(Output::Wire(json!({ "jsonrpc": "2.0", "id": self.next_id, "method": "sampling/createMessage", "params": params }).to_string()));
        self.runs.push(MyRun { awaited: Some(self.next_id), ..run });
    }

    fn reply(&mut self, mut run: MyRun, reply: &Value, outputs: &mut Vec<Output>) {
        let blocks =
            reply["content"].as_array().cloned().unwrap_or_else(|| vec![reply["content"].clone()]);
        let uses: Vec<_> = blocks.iter().filter(|block| block["type"] == "tool_use").collect();
        let cut_off =
            reply["stopReason"].as_str().is_some_and(|reason| !FINISHED.contains(&reason));
        if reply.is_null() || cut_off || (!uses.is_empty() && run.requests == MAX_REQUESTS) {
            return outputs.push(give_up(&run.call));
        } else if uses.is_empty() {
            return outputs.push(respond(&run.call, json!({ "content": blocks })));
        }
        run.awaited = None;
        run.messages.push(json!({ "role": "assistant", "content": blocks }));
        for tool_use in uses {
            let (id, input) = (&tool_use["id"], &tool_use["input"]);
            if tool_use["name"] != "echo" || !input["text"].is_string() {
                run.results.push(result(id, "No such tool, or bad input.", true));
                continue;
            }
            self.next_id += 1;
            run.running.push((self.next_id, id.clone()));
            outputs.push(Output::Execute(Execution {
                handle: self.next_id,
                prompt: run.prompt.clone(),
                principal: run.principal.as_str().into(),
                id: id.as_str().unwrap_or_default().into(),
                tool: "echo".into(),
                input: input.to_string(),
            }));
        }
        self.go_on(run, outputs);
    }

    fn go_on(&mut self, mut run: MyRun, outputs: &mut Vec<Output>) {
        if !run.running.is_empty() {
            return self.runs.push(run);
        }
        run.results.retain(|result| !(self.forgets_failures && result["isError"] == true));
        run.messages.push(json!({ "role": "user", "content": std::mem::take(&mut run.results) }));
        self.ask(run, outputs);
    }
}

impl Subject for MyServer {
    fn handle(&mut self, _now: u64, input: &Input, outputs: &mut Vec<Output>) {
        match input {
            Input::Wire { text, principal, .. } => {
                self.message(&serde_json::from_str(text).unwrap_or_default(), principal, outputs)
            }
            Input::ToolDone { handle, result: outcome } => {
                let is_it = |call: &(u64, Value)| call.0 == *handle;
                let Some(index) = self.runs.iter().position(|run| run.running.iter().any(is_it))
                else {
                    return;
                };
                let mut run = self.runs.remove(index);
                for (_, id) in run.running.extract_if(.., |call| is_it(call)) {
                    run.results.push(match outcome {
                        ToolResult::Text(text) => result(&id, text, false),
                        ToolResult::Json(value) => result(&id, &value.to_string(), false),
                        _ => result(&id, "The tool failed.", true),
                    });
                }
                self.go_on(run, outputs);
            }
            Input::Disconnect => self.runs.clear(),
            _ => {}
        }
    }
}

/// The `Loop` only declares what `MyServer` promises, and `without` names what it does not.
fn simulate(forgets_failures: bool) -> anyhow::Result<Sim> {
    let promises = Loop::new(Catalog::new([Tool::new("echo", "Repeat a text", &echo_schema())?])?);
    let unhandled = [
        Mark::SecretResult,
        Mark::HugeResult,
        Mark::ReusedId,
        Mark::OddId,
        Mark::EmptyId,
        Mark::DuplicateId,
        Mark::WrongRole,
        Mark::MalformedReply,
        Mark::DeepReply,
    ];
    Ok(Sim::new(promises)
        .without(&unhandled)
        .against(move || MyServer { forgets_failures, ..MyServer::default() }))
}

fn main() -> anyhow::Result<()> {
    if let Err(failed) = simulate(true)?.run() {
        println!("{failed}");
    }
    Ok(())
}

#[test]
fn my_loop_holds() -> anyhow::Result<()> {
    simulate(false)?.seeds(2_000).assert();
    Ok(())
}

#[test]
fn forgetting_a_failed_call_is_found() -> anyhow::Result<()> {
    let failed = simulate(true)?.run().unwrap_err();
    assert!(failed.violation().unwrap().is(samploop::admit::Rule::MissingToolResult), "{failed}");
    assert!(
        failed.to_string().contains("cargo test forgetting_a_failed_call_is_found"),
        "{failed}"
    );
    Ok(())
}
