//! `samploop serve --plant`, from outside.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Stdio},
};

use serde_json::{Value, json};

use crate::samploop;

struct Server(Child, Lines<BufReader<ChildStdout>>);

impl Server {
    fn with(bug: &str) -> Self {
        let mut command = samploop();
        command.args(["serve", "--plant", bug]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    fn send(&mut self, mut message: Value) -> Value {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.0.stdin.as_mut().unwrap(), "{message}").unwrap();
        serde_json::from_str(&self.1.next().unwrap().unwrap()).unwrap()
    }

    fn ask(&mut self, id: u64, method: &str, params: &Value) -> Value {
        self.send(json!({ "id": id, "method": method, "params": params }))
    }

    fn ends_with_its_input(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

fn reply(content: Value) -> Value {
    json!({ "role": "assistant", "model": "m", "content": content })
}

fn one_call_fails() -> Value {
    reply(json!([
        { "type": "tool_use", "id": "a", "name": "lookup_fact", "input": { "key": "nothing" } },
        { "type": "tool_use", "id": "b", "name": "sum_values", "input": { "values": [2, 3] } },
    ]))
}

fn assert_only_the_sum(request: &Value) {
    let results = request["params"]["messages"][2]["content"].as_array().unwrap();
    let texts: Vec<_> = results.iter().map(|result| &result["content"][0]["text"]).collect();
    assert_eq!(texts, ["5"]);
}

#[test]
fn the_bug_shows_in_every_run_of_a_session() {
    let mut server = Server::with("drop-failed-result");
    let client =
        json!({ "protocolVersion": "2025-11-25", "capabilities": { "sampling": { "tools": {} } } });
    server.ask(1, "initialize", &client);
    assert_eq!(server.ask(2, "tools/list", &json!({}))["result"]["tools"][0]["name"], "run_loop");
    for run in 0..3 {
        let call = json!({ "name": "run_loop", "arguments": { "prompt": "go" } });
        let first = server.ask(3 + run, "tools/call", &call);
        assert_eq!(first["id"], 2 * run + 1, "ids go on when finished runs are forgotten");
        let second = server.send(json!({ "id": first["id"], "result": one_call_fails() }));
        assert_only_the_sum(&second);
        let answer = reply(json!({ "type": "text", "text": "five" }));
        let done = server.send(json!({ "id": second["id"], "result": answer }));
        assert_eq!(done["result"]["content"][0]["text"], "five");
    }
    server.ends_with_its_input();
}

#[test]
fn the_bug_shows_without_a_session() {
    let mut server = Server::with("drop-failed-result");
    let mut params = json!({ "name": "run_loop", "arguments": { "prompt": "go" }, "_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": { "sampling": { "tools": {} } },
    } });
    let found = server.ask(1, "server/discover", &json!({ "_meta": params["_meta"] }));
    assert_eq!(found["result"]["supportedVersions"], json!(["2025-11-25", "2026-07-28"]));
    params["requestState"] = server.ask(2, "tools/call", &params)["result"]["requestState"].take();
    params["inputResponses"] = json!({ "sample-0": one_call_fails() });
    let second = server.ask(3, "tools/call", &params);
    assert_only_the_sum(
        second["result"]["inputRequests"].as_object().unwrap().values().next().unwrap(),
    );
    server.ends_with_its_input();
}
