//! The same traffic gets the same verdict, whichever tool wrote it and however it was saved.

use std::io::Read;

use samploop::admit::Rule;
use samploop_sim::logs::{self, Judged};
use serde_json::{Value, json};

use crate::{corpus_lines, corpus_text, index, json, wire::*};

/// Each message, and whether the server sent it.
type Traffic = [(bool, Value)];

fn directed(messages: Vec<Value>) -> Vec<(bool, Value)> {
    let by_server = |message: &Value| match message["method"].as_str() {
        Some(method) => {
            method.starts_with("sampling/")
                || method.ends_with("/message")
                || method.ends_with("/progress")
        }
        None => {
            message["result"]["role"].is_null()
                && !matches!(message["error"]["code"].as_i64(), Some(-1 | -32601 | -32602 | -32603))
        }
    };
    messages.into_iter().map(|message| (by_server(&message), message)).collect()
}

fn each(traffic: &Traffic, line: impl Fn(bool, &Value) -> String) -> String {
    traffic.iter().map(|(by_server, message)| line(*by_server, message) + "\n").collect()
}

fn vcr_entry(by_server: bool, message: &Value) -> Value {
    json!({"t": 1, "dir": if by_server { "s2c" } else { "c2s" }, "payload": message})
}

fn vs_code(by_server: bool, message: &Value) -> String {
    let arrow = if by_server { "server -> editor" } else { "editor -> server" };
    format!(
        "2026-07-24 02:03:14.089 [debug] [{arrow}] {message}\n2026-07-24 02:03:14.090 [warning] [server stderr] saw {message}"
    )
}

pub fn claude(name: &str, by_server: bool, message: &Value) -> String {
    let from = if by_server { "server" } else { "client" };
    format!(
        "2026-01-02T03:04:05.006Z [{name}] [info] Message from {from}: {message} {{ metadata: undefined }}"
    )
}

/// Messages are `step` milliseconds apart.
fn inspector(traffic: &Traffic, step: usize) -> Value {
    let mut entries: Vec<(usize, Value)> = Vec::new();
    for (index, (by_server, message)) in traffic.iter().enumerate() {
        let (now, origin) = (index * step, if *by_server { "server" } else { "client" });
        let request = entries.iter_mut().rev().find(|(_, entry)| {
            message["method"].is_null()
                && entry["message"]["id"] == message["id"]
                && entry["origin"] != origin
        });
        if let Some((sent, entry)) = request {
            (entry["response"], entry["duration"]) = (message.clone(), json!(now - *sent));
            continue;
        }
        let timestamp = format!("2026-07-24T02:03:{:02}.{:03}Z", now / 1000, now % 1000);
        let direction = if message["id"].is_null() { "notification" } else { "request" };
        entries.push((now, json!({"id": "e", "timestamp": timestamp, "direction": direction, "origin": origin, "message": message})));
    }
    entries.into_iter().map(|(_, entry)| entry).collect()
}

const NOISE: &str = r#"
[info] starting {workers=2}
{"level":"info","method":"GET","id":1,"error":"none"}
{"level":"debug","method":"tools/call","id":2,"messages":3,"role":"worker","model":"m"}
received {'jsonrpc': '2.0', 'id': 1}
loaded {"name": "x"} in 3 ms
{
  retries: 3,
  hosts: [ 'a' ]
}
[
  1, 2
]
---
"#;

fn forms(traffic: &Traffic) -> Vec<(&'static str, String)> {
    let messages: Value = traffic.iter().map(|(_, message)| message.clone()).collect();
    let entries: Value =
        traffic.iter().map(|(by_server, message)| vcr_entry(*by_server, message)).collect();
    let recording = json!({"meta": {"server_command": ["server"]}, "messages": entries});
    vec![
        ("noise", each(traffic, |_, message| format!("{NOISE}{message}"))),
        ("pretty", each(traffic, |_, message| format!("{message:#}"))),
        ("one line", each(traffic, |_, message| message.to_string()).replace('\n', "")),
        ("array", messages.to_string()),
        ("pretty array", format!("{messages:#}")),
        (
            "prefixed",
            each(traffic, |_, message| format!("\x1b[2mDEBUG\x1b[0m rpc{{n=1}}: {message} (3 ms)")),
        ),
        (
            "events",
            each(traffic, |by_server, message| {
                format!("{}{message}\n", if by_server { "event: message\ndata: " } else { "" })
            }),
        ),
        (
            "structured",
            each(traffic, |_, message| json!({"level": "debug", "data": message}).to_string()),
        ),
        (
            "container",
            each(traffic, |_, message| json!({"log": format!("{message}\n")}).to_string()),
        ),
        (
            "vcr",
            each(traffic, |by_server, message| {
                format!(
                    r#"{{"t": 1, "dir": {}, "payload": {message}}}"#,
                    vcr_entry(by_server, message)["dir"]
                )
            }),
        ),
        (
            "vcr sorted",
            each(traffic, |by_server, message| vcr_entry(by_server, message).to_string()),
        ),
        ("vcr yaml", yaml_serde::to_string(&recording).unwrap()),
        ("vcr json", format!("{recording:#}")),
        ("vs code", each(traffic, vs_code)),
        (
            "claude",
            each(traffic, |by_server, message| {
                format!("{}\n{message}", claude("s", by_server, message))
            }),
        ),
        ("inspector", format!("{:#}", inspector(traffic, 300))),
        ("inspector within a millisecond", inspector(traffic, 0).to_string()),
    ]
}

fn gist(judged: Judged) -> impl PartialEq + std::fmt::Debug {
    let findings: Vec<_> = judged
        .findings
        .into_iter()
        .map(|found| (found.rule, found.level, found.party, found.pointer))
        .collect();
    (findings, judged.problems, judged.summary.stop, judged.summary.messages)
}

#[test]
fn every_format_gives_the_findings_of_the_bare_log() {
    let drill = index("drill").into_iter().map(|row| format!("drill/{}", row[0]));
    let captures = index("captures").into_iter().map(|row| format!("captures/{}", row[0]));
    // Their senders cannot be told by the simple means of `directed`.
    let plain = |file: &String| {
        !["cancel", "captures/mcp2-2025-11-25/no_", "captures/mcp2-2026-07-28/no_"]
            .iter()
            .any(|word| file.contains(word))
    };
    for file in drill.chain(captures.filter(|file| file.contains("mcp2"))).filter(plain) {
        let expected = gist(judge(corpus_text(&file)));
        for (form, log) in forms(&directed(corpus_lines(&file))) {
            assert_eq!(gist(judge(&log)), expected, "{file} as {form}");
        }
    }
}

/// Gives its bytes a few at a time, as a pipe may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let few = buffer.len().min(7);
        self.0.read(&mut buffer[..few])
    }
}

#[test]
fn saving_a_log_another_way_moves_no_finding() {
    let mut messages = corpus_lines("drill/14-missing-result.jsonl");
    messages[4]["params"]["temperature"] = json!(-1.5e-30);
    messages[4]["params"]["systemPrompt"] = json!("Grüße 🙂");
    let places = |judged: Judged| {
        assert_eq!(judged.problems, []);
        judged.findings.into_iter().map(|found| (found.rule, found.line)).collect::<Vec<_>>()
    };
    for (form, log) in forms(&directed(messages)) {
        let windows = format!("\u{feff}{}", log.replace('\n', "\r\n"));
        let saved = [
            windows.clone().into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            log.trim_end().into(),
            log.replace('\n', "  \n").into(),
            [log.as_bytes(), b"\ncaf\xe9\n"].concat(),
        ];
        let expected = places(judge(&log));
        assert_eq!(expected[0].0, Rule::MissingToolResult, "{form}");
        for bytes in saved {
            assert_eq!(places(judge(&bytes)), expected, "{form}");
        }
        let mut trickled = Vec::new();
        logs::read(Trickle(log.as_bytes()), &policy(""), |event| match event {
            logs::Event::Message(_, found) => {
                trickled.extend(found.iter().map(|found| (found.rule, found.line)))
            }
            logs::Event::Problem(problem) => panic!("{form}: {problem:?}"),
        });
        assert_eq!(trickled, expected, "{form}");
    }
}

#[test]
fn a_finding_names_the_line_of_its_value_in_every_format() {
    let mut request = ask(1, &[tool_use("a")]);
    request["params"]["messages"][2]["role"] = json!("wizard");
    let mut logs = forms(&directed(session(&[request.clone()])));
    logs.push(("params", format!("\n\n{:#}", request["params"])));
    logs.push(("history", format!("\n{:#}", request["params"]["messages"])));
    for (form, log) in logs {
        let findings = judge(&log).findings;
        let line = log.lines().position(|line| line.contains("wizard")).unwrap() as u64 + 1;
        let found: Vec<_> = findings.iter().map(|found| (found.rule, found.line)).collect();
        assert_eq!(found, [(Rule::WrongRole, line)], "{form}");
        assert!(findings[0].pointer.ends_with("/2/role"), "{form}");
    }
}

#[test]
fn each_of_many_findings_names_its_own_line_in_yaml() {
    let yaml = r#"messages:
- t: 1
  dir: s2c
  payload:
    jsonrpc: '2.0'
    id: 1
    method: sampling/createMessage
    params:
      maxTokens: 9
      messages:
      - role: wizard # here
        content: {type: text, text: Hi}
      - content: {type: text, text: Hi}
        role:
          'witch' # here
      - role: "el\x66" # here
        content: {type: text, text: Hi}
      - role: &name
          imp # here
        content: {type: text, text: Hi}
      - role: user
        content:
        - type: text # here
        - {
          "type": text }
        - 5 # here
        - {} # here
        - type: text
          text: # of the wrong type
            - a # here
"#;
    let mut lines: Vec<_> = judge(yaml).findings.iter().map(|found| found.line).collect();
    lines.sort_unstable();
    let marked = (1..)
        .zip(yaml.lines())
        .filter(|(_, line)| line.ends_with("# here") || line.ends_with("- {"));
    assert_eq!(lines, marked.map(|(number, _)| number).collect::<Vec<u64>>());
}

#[test]
fn clean_parts_of_a_request_are_ready() {
    let request = ask(1, &[tool_use("a")]);
    let embedded = json!({"method": request["method"], "params": request["params"]});
    for part in [
        &request,
        &embedded,
        &request["params"],
        &request["params"]["messages"],
        &sampled(text("5")),
    ] {
        let (status, report) = json(&["-"], format!("{part:#}"));
        assert_eq!(
            (status, &report["verdict"], &report["reason"]),
            (0, &json!("ready"), &Value::Null),
            "{part}"
        );
    }
}

#[test]
fn a_first_yaml_entry_with_odd_spacing_is_still_read() {
    let yaml = corpus_text("logs/ok-vcr-2025.yaml").replacen("dir: c2s", "dir:   'c2s'", 1);
    assert_eq!(judge(yaml).summary.messages, 9);
}

#[test]
fn servers_that_share_a_log_are_judged_apart() {
    let traffic = directed(corpus_lines("drill/01-parallel-baseline.jsonl"));
    let judged = judge(each(&traffic, |by_server, message| {
        ["a", "b"].map(|name| claude(name, by_server, message)).join("\n")
    }));
    assert_eq!((judged.findings, judged.summary.stop), (vec![], None));
}

#[test]
fn a_providers_request_body_is_judged_by_its_rules() {
    let function = |id: &str| json!({"id": id, "type": "function", "function": {"name": "sum", "arguments": "{}"}});
    let openai = |model, id: &str, answered: &str, result| {
        json!({"model": model, "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": null, "tool_calls": [function(id)]},
            {"role": "tool", "tool_call_id": answered, "content": result},
        ]})
    };
    let anthropic = |last| {
        json!({"model": "claude-x", "max_tokens": 9, "messages": [
            user(json!("Hi")), assistant(json!([tool_use("a")])), user(last),
        ]})
    };
    let long = "c".repeat(45);
    for (body, expected) in [
        (openai("gpt-5", "a", "a", "5"), "ready"),
        (
            openai("gpt-5", "a", "b", "5"),
            "must server missing-tool-result, must server unexpected-tool-result",
        ),
        (openai("gpt-5", &long, &long, "5"), "must server malformed-message"),
        (openai("qwen3", &long, &long, "5"), "ready"),
        (openai("gpt-5", "a", "a", "redis://u:hunter2@db"), "policy server sensitive-data"),
        (
            anthropic(
                json!([{"type": "tool_result", "tool_use_id": "a", "content": "5"}, text("Go on")]),
            ),
            "ready",
        ),
        (anthropic(json!("Go on")), "must server missing-tool-result"),
    ] {
        assert_eq!(outcome(std::slice::from_ref(&body)), expected, "{body}");
    }
}
