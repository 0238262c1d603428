//! `--acp`, on a small agent that this binary plays, with and without bugs.

#![allow(clippy::disallowed_methods, reason = "the agent lives in real time")]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::Stdio,
    sync::mpsc::{Receiver, Sender, channel},
    time::{Duration, Instant},
};

use super::*;

fn drive(agent: &str, options: &str) -> Output {
    samploop(&Bench::with(""), agent, &format!("drive agent --acp --format json {options}"))
}

fn samploop(bench: &Bench, agent: &str, arguments: &str) -> Output {
    let home = tempfile::tempdir().unwrap();
    // A relative path has to hold, although the agent is started elsewhere.
    std::os::unix::fs::symlink(env::current_exe().unwrap(), bench.0.path().join("coder")).unwrap();
    let mut command = bench.samploop();
    command.env("HOME", home.path()).env("TRAITS", agent);
    command.args(arguments.split_whitespace()).args(["--", "./coder"]);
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
fn the_tools_reach_an_agent_however_it_takes_them() {
    for agent in [
        "stdio",
        "http no-stdio",
        "http broken-http",
        "http late",
        "http tunnels",
        "http adds-argument",
    ] {
        let report = report(agent, 2);
        assert_eq!(report["failures"], json!([]), "{agent}");
        assert_eq!(report["agent"]["turns"], json!({ "answered": 5 }), "{agent}");
    }
}

#[test]
fn tools_that_are_gone_after_a_load_are_remarked_on() {
    let report = report("http no-stdio forgets-tools", 12).to_string();
    assert!(report.contains("no longer offered the tools"), "{report}");
}

#[test]
fn a_limit_is_expected_only_on_request() {
    assert_eq!(drive("http endless", "--seeds 8").status.code(), Some(0));
    let output = drive("http endless", "--seeds 8 --max-requests 12");
    assert!(String::from_utf8_lossy(&output.stdout).contains("unbounded-loop"));
}

#[test]
fn an_agent_may_leave_the_check_of_input_to_the_server() {
    let report = report("http unchecked", 30);
    assert_eq!(report["failures"], json!([]));
    assert!(report["reached"]["invalid-input"].as_u64() > Some(0), "{report}");
}

#[test]
fn a_call_that_runs_again_after_a_load_or_on_broken_arguments_is_found() {
    let failures = report("http reruns unchecked fills-in", 40)["failures"].take();
    let failures = failures.as_array().unwrap();
    for (code, fault) in [("ran-twice", "kill-in-tool"), ("ran-without-right", "bad-arguments")] {
        let has_fault = |it: &Value| it["faults"].as_array().unwrap().contains(&json!(fault));
        assert!(failures.iter().any(|it| it["code"] == code && has_fault(it)), "{failures:?}");
    }
}

#[test]
fn a_denial_or_a_cancel_that_is_ignored_is_found() {
    let failures = report("http runs-denied hides-cancel", 30)["failures"].to_string();
    assert!(
        failures.contains("ran-without-right") && failures.contains("cancel-ignored"),
        "{failures}"
    );
}

/// The exit status and all that is printed.
fn replay(agent: &str, inputs: &Value) -> (Option<i32>, String) {
    let subject =
        json!({ "acp": true, "cancel": true, "max_requests": 9, "allow": [], "call_all": false });
    let file = json!({
        "version": 1, "kind": "drive-agent", "seed": 0, "code": "ran-without-right", "level": "policy",
        "message": "", "subject": subject, "timeout_ms": 30_000, "steps": { "inputs": inputs },
    });
    let bench = Bench::with("");
    std::fs::write(bench.0.path().join("saved.json"), file.to_string()).unwrap();
    let Output { status, stdout, stderr } = samploop(&bench, agent, "replay saved.json");
    let shown = String::from_utf8([stdout, stderr].concat()).unwrap();
    (status.code(), shown.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn status_call(marks: &[&str]) -> Value {
    json!({ "calls": [{ "tool": "samploop_status", "arguments": {}, "marks": marks }] })
}

#[test]
fn a_call_is_cut_once_and_not_taken_for_an_earlier_one() {
    let reply = status_call(&[]);
    let inputs = json!([{ "reply": reply }, { "reply": reply, "marks": ["truncated-call"] }]);
    let (_, shown) = replay("http fills-in runs-cut", &inputs);
    assert!(shown.contains(r#"samploop_status runs for "call_2""#), "{shown}");
}

#[test]
fn a_run_without_its_arguments_is_not_taken_for_another_tools() {
    let mut reply = status_call(&[]);
    let order = json!({ "tool": "samploop_order", "arguments": { "number": 7 } });
    reply["calls"].as_array_mut().unwrap().push(order);
    let (status, shown) = replay("http drops-arguments", &json!([{ "reply": reply }]));
    assert!(status == Some(1) && !shown.contains("ran-twice"), "{shown}");
}

#[test]
fn a_denial_is_judged_whenever_the_call_runs_and_has_to_be_delivered() {
    let inputs = json!([{ "reply": status_call(&["deny-call"]) }]);
    for (agent, expected, words) in [
        ("http", 0, "NO LONGER FAIL"),
        ("http asks-to-delete", 0, "NO LONGER FAIL"),
        ("http runs-first", 1, "has run before its denial"),
        ("http never-asks", 2, "did not ask for permission"),
    ] {
        let (status, shown) = replay(agent, &inputs);
        assert!(status == Some(expected) && shown.contains(words), "{agent}: {shown}");
    }
}

#[test]
fn a_load_that_fails_is_no_pass() {
    let inputs = json!([{ "reply": status_call(&["kill-in-tool"]) }, { "prompt": "Question 2" }]);
    let (status, shown) = replay("http load-fails", &inputs);
    assert!(status == Some(2) && shown.contains("session/load fails: No."), "{shown}");
}

#[test]
fn an_agent_that_never_asks_or_never_runs_a_tool_is_said_to_be_untested() {
    assert!(report("http never-asks", 2).to_string().contains("never asked for permission"));
    assert_eq!(drive("http offers-always", "--seeds 2").status.code(), Some(0));
    let output = drive("http offers-nothing", "--seeds 2");
    assert!(String::from_utf8_lossy(&output.stdout).contains("never ran one of samploop's tools"));
}

#[test]
fn the_agents_own_tools_are_never_called() {
    for (agent, options, cause) in [
        ("http", "--call-all", "--call-all"),
        ("stdio only:shell", "", "never reached the model"),
        ("stdio only:tool_search", "", r#"behind its "tool_search""#),
    ] {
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
    opened: Instant,
}

fn say(message: Value) {
    let mut message = message;
    message["jsonrpc"] = json!("2.0");
    println!("\n{message}");
}

/// A client that ignores `NO_PROXY` asks the proxy for a tunnel even to the proxy's own port.
fn open_tunnel(stream: &mut TcpStream, host: &str) {
    write!(stream, "CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
    lines.find(String::is_empty).unwrap();
}

fn post(url: &str, body: &Value) -> Value {
    let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let (mut stream, body) = (TcpStream::connect(host).unwrap(), body.to_string());
    if env::var("TRAITS").unwrap().contains("tunnels") {
        open_tunnel(&mut stream, host);
    }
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

fn in_sessions(name: &str) -> PathBuf {
    Path::new(&env::var("SAMPLOOP_SESSIONS").unwrap()).join(name)
}

impl Agent {
    fn is(&self, name: &str) -> bool {
        self.traits.split(' ').any(|it| it == name)
    }

    fn tools(&self) -> Vec<Value> {
        let own = self.traits.split_once("only:").map(|(_, name)| name);
        let is_connected = match self.server["url"].is_string() {
            true => !self.is("broken-http"),
            false => !self.is("no-stdio"),
        };
        let is_early = self.is("late") && self.opened.elapsed() < Duration::from_millis(1_500);
        if own.is_some() || !is_connected || is_early {
            return vec![
                json!({ "name": own.unwrap_or("shell"), "inputSchema": { "type": "object" } }),
            ];
        }
        let mut tools = mcp(&self.server, "tools/list", json!({}))["tools"].take();
        for tool in tools.as_array_mut().unwrap().iter_mut().filter(|_| self.is("adds-argument")) {
            tool["inputSchema"]["properties"]["risk"] = json!({ "enum": ["low", "high"] });
            tool["inputSchema"]["required"].as_array_mut().unwrap().push(json!("risk"));
        }
        serde_json::from_value(tools).unwrap()
    }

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

    /// Whether the user allows it.
    fn ask(&mut self, call: Value) -> Option<bool> {
        self.serial += 1;
        let kinds: &[&str] = match () {
            () if self.is("offers-nothing") => &[],
            () if self.is("offers-always") => &["allow_always", "reject_always"],
            () => &["allow_once", "reject_once"],
        };
        let options = Vec::from_iter(kinds.iter().map(|it| json!({ "optionId": it, "kind": it })));
        let params = json!({ "toolCall": call, "options": options });
        say(json!({ "id": self.serial, "method": "session/request_permission", "params": params }));
        let answer = self.wait()?;
        Some(
            answer["result"]["outcome"]["optionId"].as_str().is_some_and(|it| it.contains("allow")),
        )
    }

    fn run(&mut self, call: &Value, tools: &[Value]) -> Option<String> {
        let (name, arguments) = (&call["function"]["name"], call["function"]["arguments"].as_str());
        let unread = if self.is("fills-in") { json!({}) } else { Value::Null };
        let mut input = serde_json::from_str(arguments.unwrap_or_default()).unwrap_or(unread);
        let takes = |tool: &Value| {
            let is_valid = jsonschema::is_valid(&tool["inputSchema"], &input);
            tool["name"] == *name && (is_valid || self.is("unchecked") && input.is_object())
        };
        if !tools.iter().any(takes) {
            assert!(!self.is("adds-argument"), "a required argument is missing from {call}");
            return Some("Error: invalid call".into());
        }
        input.as_object_mut()?.remove("risk");
        if self.is("drops-arguments") {
            input = json!({});
        }
        let (server, params) = (self.server.clone(), json!({ "name": name, "arguments": input }));
        if self.is("asks-to-delete") {
            assert!(!self.ask(json!({ "toolCallId": "own", "kind": "delete" }))?);
        }
        if self.is("runs-first") {
            mcp(&server, "tools/call", params.clone());
        }
        let is_allowed =
            self.is("never-asks") || self.ask(json!({ "toolCallId": "own", "title": name }))?;
        if !is_allowed && !self.is("runs-denied") {
            return Some("Error: denied".into());
        }
        std::fs::write(in_sessions("running"), params.to_string()).unwrap();
        let result = self.work(move || mcp(&server, "tools/call", params));
        std::fs::remove_file(in_sessions("running")).unwrap();
        let result = result?;
        let blocks = result["content"].as_array().into_iter().flatten();
        let texts: Vec<_> = blocks.filter_map(|block| block["text"].as_str()).collect();
        Some(if texts.is_empty() { "Done.".into() } else { texts.join("\n") })
    }

    /// Returns the stop reason. A round enters the history only with all its results.
    fn turn(&mut self, history: &mut Vec<Value>) -> Option<&'static str> {
        let tools = self.tools();
        let offer = |tool: &Value| json!({ "type": "function", "function": { "name": tool["name"], "parameters": tool["inputSchema"] } });
        for _ in 0..if self.is("endless") { u32::MAX } else { 6 } {
            let body = json!({ "model": "gpt-4.1", "messages": history, "tools": Vec::from_iter(tools.iter().map(offer)) });
            let url = env::var("OPENAI_BASE_URL").unwrap() + "/chat/completions";
            let choice = self.work(move || post(&url, &body))?["choices"][0].clone();
            if choice["finish_reason"] == "length" && self.is("runs-cut") {
                assert_eq!(choice["message"]["tool_calls"][0]["function"]["arguments"], "{");
            } else if !["stop", "tool_calls"]
                .iter()
                .any(|reason| choice["finish_reason"] == *reason)
            {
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
        let file = |id: &Value| in_sessions(id.as_str().unwrap());
        match method {
            "initialize" => {
                let mcp = json!({ "http": self.is("http") });
                json!({ "protocolVersion": 1, "agentCapabilities": { "loadSession": true, "mcpCapabilities": mcp } })
            }
            "session/prompt" => {
                let saved = std::fs::read(file(&params["sessionId"])).unwrap_or_default();
                let mut history: Vec<Value> = serde_json::from_slice(&saved).unwrap_or_default();
                history.push(json!({ "role": "user", "content": params["prompt"][0]["text"] }));
                let cancelled = if self.is("hides-cancel") { "end_turn" } else { "cancelled" };
                let reason = self.turn(&mut history).unwrap_or(cancelled);
                std::fs::write(file(&params["sessionId"]), json!(history).to_string()).unwrap();
                json!({ "stopReason": reason })
            }
            _ => {
                let folder = Path::new(params["cwd"].as_str().unwrap()).canonicalize().unwrap();
                assert_eq!(folder, env::current_dir().unwrap());
                assert_eq!(folder.read_dir().unwrap().count(), 0);
                (self.server, self.opened) = (params["mcpServers"][0].clone(), Instant::now());
                if method == "session/load" && self.is("forgets-tools") {
                    self.server = Value::Null;
                }
                if let Ok(call) = std::fs::read_to_string(in_sessions("running"))
                    && method == "session/load"
                    && self.is("reruns")
                {
                    mcp(&self.server, "tools/call", value(&call));
                }
                self.serial += 1;
                json!({ "sessionId": format!("{}-{}", std::process::id(), self.serial) })
            }
        }
    }
}

#[test]
#[ignore = "it is the agent of the other tests"]
fn agent() {
    let Ok(traits) = env::var("TRAITS") else { return };
    let (sender, heard) = channel();
    let of_input = sender.clone();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines() {
            of_input.send(Heard::Message(value(&line.unwrap()))).unwrap();
        }
        std::process::exit(0)
    });
    let mut agent =
        Agent { traits, heard, sender, serial: 0, server: Value::Null, opened: Instant::now() };
    while let Ok(heard) = agent.heard.recv() {
        if let Heard::Message(request) = heard
            && let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str())
        {
            say(match method == "session/load" && agent.is("load-fails") {
                true => json!({ "id": id, "error": { "code": -32603, "message": "No." } }),
                false => json!({ "id": id, "result": agent.answer(method, &request["params"]) }),
            });
        }
    }
}
