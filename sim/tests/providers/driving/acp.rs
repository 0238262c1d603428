//! `--acp`, on a small agent that this binary plays, with and without bugs.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Stdio,
    sync::mpsc::{Receiver, Sender, channel},
};

use super::*;

fn drive(agent: &str, options: &str) -> Output {
    let bench = Bench::with(agent);
    let mut command = bench.samploop();
    command.env("HOME", bench.0.path()).args(["drive", "agent", "--acp", "--format", "json"]);
    command.args(options.split_whitespace()).arg("--").arg(env::current_exe().unwrap());
    command.args(["--exact", "driving::acp::agent", "--ignored", "--nocapture"]).output().unwrap()
}

fn report(agent: &str, seeds: u32) -> Value {
    let Output { stdout, stderr, .. } = drive(agent, &format!("--seeds {seeds}"));
    serde_json::from_slice(&stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&stderr)))
}

#[test]
fn a_right_agent_is_denied_cancelled_and_killed_and_passes() {
    let report = report("http", 40);
    assert_eq!(report["failures"], json!([]));
    for fault in ["deny-call", "deny-all", "cancel-in-permission", "kill-in-permission"] {
        assert!(report["reached"][fault].as_u64() > Some(0), "{fault}: {report}");
    }
    assert_eq!(report["agent"]["outlives_a_kill"], true);
}

#[test]
fn an_agent_without_http_gets_the_tools_on_stdio() {
    let report = report("stdio", 2);
    assert_eq!(report["failures"], json!([]));
    assert_ne!(report["agent"]["served_tools"], json!([]), "{report}");
}

#[test]
fn a_denial_or_a_cancel_that_is_ignored_is_found() {
    let failures = report("http runs-denied hides-cancel", 30)["failures"].to_string();
    assert!(
        failures.contains("ran-without-right") && failures.contains("cancel-ignored"),
        "{failures}"
    );
}

#[test]
fn the_agents_own_tools_are_never_called() {
    for (agent, options, cause) in
        [("http", "--call-all", "--call-all"), ("http only-shell", "", "never reached the model")]
    {
        let Output { status, stderr, .. } = drive(agent, options);
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(status.code() == Some(2) && stderr.contains(cause), "{stderr}");
    }
}

enum Heard {
    Message(Value),
    /// The outcome of the piece of work with this number.
    Done(u64, Value),
}

struct Agent {
    traits: String,
    heard: Receiver<Heard>,
    sender: Sender<Heard>,
    serial: u64,
    server: Value,
}

fn say(message: Value) {
    let mut message = message;
    message["jsonrpc"] = json!("2.0");
    println!("\n{message}");
}

fn post(url: &str, body: &Value) -> Value {
    let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let (mut stream, body) = (TcpStream::connect(host).unwrap(), body.to_string());
    let head = "Content-Type: application/json\r\nAccept: application/json, text/event-stream";
    let length = body.len();
    let request = format!(
        "POST /{path} HTTP/1.0\r\nHost: {host}\r\n{head}\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).ok();
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap_or_default().1).unwrap_or_default()
}

fn mcp(server: &Value, method: &str, params: Value) -> Value {
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    if let Some(url) = server["url"].as_str() {
        return post(url, &request)["result"].take();
    }
    let mut relay = Command::new(server["command"].as_str().unwrap());
    relay.args(server["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
    let mut relay = relay.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(relay.stdin.take().unwrap(), "{request}").unwrap();
    serde_json::from_slice::<Value>(&relay.wait_with_output().unwrap().stdout).unwrap()["result"]
        .take()
}

impl Agent {
    /// The outcome of the latest work or request, or `None` if a cancel comes first.
    fn wait(&self) -> Option<Value> {
        loop {
            match self.heard.recv().unwrap() {
                Heard::Message(message) if message["method"] == "session/cancel" => return None,
                Heard::Message(message) if message["id"] == self.serial => return Some(message),
                Heard::Done(serial, outcome) if serial == self.serial => return Some(outcome),
                _ => {}
            }
        }
    }

    fn work(&mut self, work: impl FnOnce() -> Value + Send + 'static) -> Option<Value> {
        self.serial += 1;
        let (serial, sender) = (self.serial, self.sender.clone());
        std::thread::spawn(move || sender.send(Heard::Done(serial, work())).ok());
        self.wait()
    }

    fn run(&mut self, call: &Value, tools: &[Value]) -> Option<String> {
        let (name, arguments) = (&call["function"]["name"], call["function"]["arguments"].as_str());
        let input: Value = serde_json::from_str(arguments.unwrap_or_default()).unwrap_or_default();
        let tool = tools.iter().find(|tool| tool["name"] == *name);
        if !tool.is_some_and(|tool| jsonschema::is_valid(&tool["inputSchema"], &input)) {
            return Some("Error: invalid call".into());
        }
        self.serial += 1;
        let options = ["allow_once", "reject_once"].map(|it| json!({ "optionId": it, "kind": it }));
        let params =
            json!({ "toolCall": { "toolCallId": "own", "title": name }, "options": options });
        say(json!({ "id": self.serial, "method": "session/request_permission", "params": params }));
        let is_allowed = self.wait()?["result"]["outcome"]["optionId"] == "allow_once";
        if !is_allowed && !self.traits.contains("runs-denied") {
            return Some("Error: denied".into());
        }
        let (server, params) = (self.server.clone(), json!({ "name": name, "arguments": input }));
        let result = self.work(move || mcp(&server, "tools/call", params))?;
        let blocks = result["content"].as_array().into_iter().flatten();
        let texts: Vec<_> = blocks.filter_map(|block| block["text"].as_str()).collect();
        Some(if texts.is_empty() { "Done.".into() } else { texts.join("\n") })
    }

    /// Returns the stop reason. A round enters the history only with all its results.
    fn turn(&mut self, history: &mut Vec<Value>) -> Option<&'static str> {
        let mut tools =
            mcp(&self.server, "tools/list", json!({}))["tools"].as_array().unwrap().clone();
        if self.traits.contains("only-shell") {
            tools = vec![json!({ "name": "shell", "inputSchema": { "type": "object" } })];
        }
        let offer = |tool: &Value| json!({ "type": "function", "function": { "name": tool["name"], "parameters": tool["inputSchema"] } });
        for _ in 0..6 {
            let body = json!({ "model": "gpt-4.1", "messages": history, "tools": Vec::from_iter(tools.iter().map(offer)) });
            let url = env::var("OPENAI_BASE_URL").unwrap() + "/chat/completions";
            let choice = self.work(move || post(&url, &body))?["choices"][0].clone();
            if !["stop", "tool_calls"].iter().any(|reason| choice["finish_reason"] == *reason) {
                return Some("refusal");
            }
            let calls = choice["message"]["tool_calls"].as_array().cloned().unwrap_or_default();
            if calls.is_empty() {
                history.push(json!({ "role": "assistant", "content": "Yes." }));
                return Some("end_turn");
            }
            history.push(choice["message"].clone());
            let mut is_cancelled = false;
            for call in &calls {
                let result = if is_cancelled { None } else { self.run(call, &tools) };
                is_cancelled = result.is_none();
                let content = result.unwrap_or("Error: cancelled".into());
                history.push(
                    json!({ "role": "tool", "tool_call_id": call["id"], "content": content }),
                );
            }
            if is_cancelled {
                return None;
            }
        }
        Some("max_turn_requests")
    }

    fn answer(&mut self, method: &str, params: &Value) -> Value {
        let file = |id: &Value| {
            Path::new(&env::var("SAMPLOOP_SESSIONS").unwrap()).join(id.as_str().unwrap())
        };
        match method {
            "initialize" => {
                let mcp = json!({ "http": self.traits.contains("http") });
                json!({ "protocolVersion": 1, "agentCapabilities": { "loadSession": true, "mcpCapabilities": mcp } })
            }
            "session/prompt" => {
                let saved = std::fs::read(file(&params["sessionId"])).unwrap_or_default();
                let mut history: Vec<Value> = serde_json::from_slice(&saved).unwrap_or_default();
                history.push(json!({ "role": "user", "content": params["prompt"][0]["text"] }));
                let cancelled =
                    if self.traits.contains("hides-cancel") { "end_turn" } else { "cancelled" };
                let reason = self.turn(&mut history).unwrap_or(cancelled);
                std::fs::write(file(&params["sessionId"]), json!(history).to_string()).unwrap();
                json!({ "stopReason": reason })
            }
            _ => {
                self.server = params["mcpServers"][0].clone();
                self.serial += 1;
                json!({ "sessionId": format!("{}-{}", std::process::id(), self.serial) })
            }
        }
    }
}

#[test]
#[ignore = "it is the agent of the other tests"]
fn agent() {
    let Ok(traits) = std::fs::read_to_string("agent") else { return };
    let (sender, heard) = channel();
    let of_input = sender.clone();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines() {
            of_input.send(Heard::Message(value(&line.unwrap()))).unwrap();
        }
        std::process::exit(0)
    });
    let mut agent = Agent { traits, heard, sender, serial: 0, server: Value::Null };
    while let Ok(heard) = agent.heard.recv() {
        if let Heard::Message(request) = heard
            && let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str())
        {
            say(json!({ "id": id, "result": agent.answer(method, &request["params"]) }));
        }
    }
}
