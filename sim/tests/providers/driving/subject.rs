//! The agents under test, which this very binary plays.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use rmcp::{ServiceExt, model::CallToolRequestParams, transport::StreamableHttpClientTransport};
use samploop::{
    Task,
    runtime::{AsyncTool, Provider, Runner},
};

use super::*;

/// Sends `line` and `body` to the host and port in the URL that `variable` holds. Returns the body
/// of the response, as an error unless its status is 200.
fn send(variable: &str, line: &str, body: &Value) -> Result<String, String> {
    let (url, body) = (env::var(variable).unwrap(), body.to_string());
    let mut stream = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    let head = format!("{line} HTTP/1.0\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all((head + &body).as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).ok();
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    if head.contains(" 200 ") { Ok(body.into()) } else { Err(body.into()) }
}

pub fn post(variable: &str, path: &str, body: &Value) -> Result<String, String> {
    send(variable, &format!("POST {path}"), body)
}

/// One task on the Anthropic format. It panics when it gives up, which is no fault.
fn converse(bug: &str, tools: &[Value], mut run: impl FnMut(&Value) -> Option<(Value, bool)>) {
    let mut messages = vec![user("Go.")];
    let model = if bug == "unthinking" { "claude-opus-5" } else { "m" };
    for _ in 0..if bug == "forever" { u64::MAX } else { 10 } {
        let body = json!({ "model": model, "max_tokens": 9, "messages": messages, "tools": tools });
        let body = if bug == "no-max-tokens" { json!({ "messages": messages }) } else { body };
        let reply = value(&post("ANTHROPIC_BASE_URL", "/v1/messages", &body).unwrap());
        let uses = reply["content"].as_array().unwrap().iter().filter(|it| it["id"].is_string());
        if reply["stop_reason"] != "tool_use" || bug == "one-shot" {
            return assert!(reply["stop_reason"] == "end_turn" || bug == "one-shot");
        }
        let results = uses.filter_map(|it| {
            let (content, is_error) = run(it)?;
            Some(json!({ "type": "tool_result", "tool_use_id": it["id"], "content": content, "is_error": is_error }))
        });
        // Text after the results begins a new turn, which owes no thinking.
        let results: Vec<_> =
            results.chain((bug != "unthinking").then(|| text("Go on."))).collect();
        let mut said = reply["content"].as_array().unwrap().clone();
        said.retain(|block| block["type"] != "thinking");
        messages.extend([assistant(said), user(results)]);
    }
    panic!("too many rounds");
}

fn by_hand(bug: &str) {
    let schema = json!({ "type": "object", "properties": { "n": {} }, "required": ["n"] });
    let tool = |name| json!({ "name": name, "input_schema": schema });
    let tools = match bug {
        "no-tools" => vec![],
        "renamed" => vec![tool("triple")],
        _ => vec![tool("double"), tool("launch")],
    };
    converse(bug, &tools, |call| {
        let is_known = tools.iter().any(|tool| tool["name"] == call["name"]);
        let failed = !is_known || call["input"].get("n").is_none();
        let leaks = call["name"] == "launch" && bug == "leak";
        let content = if leaks { "ghp_x7Kq2mZp9LwR4tVb8NcY3hJd6FsA1gEu5oXi" } else { "2" };
        (!failed || bug != "drop").then_some((content.into(), failed && bug != "no-flag"))
    });
}

/// Takes its tools from samploop, and gives them a prefix as hosts do.
fn over_mcp() {
    #[allow(deprecated, reason = "the other provider needs a C build system")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let url = env::var("SAMPLOOP_TOOLS_URL").unwrap();
    let connect = async { ().serve(StreamableHttpClientTransport::from_uri(url)).await };
    let client = runtime.block_on(connect).unwrap();
    let listed = runtime.block_on(client.list_all_tools()).unwrap();
    let tool = |it: &rmcp::model::Tool| json!({ "name": format!("mcp__{}", it.name), "input_schema": it.input_schema });
    converse("", &Vec::from_iter(listed.iter().map(tool)), |call| {
        let name = call["name"].as_str().unwrap().trim_start_matches("mcp__");
        let is_valid = |tool: &rmcp::model::Tool| {
            tool.name == name && jsonschema::is_valid(&json!(tool.input_schema), &call["input"])
        };
        if !listed.iter().any(is_valid) {
            return Some(("No.".into(), true));
        }
        let mut params = CallToolRequestParams::new(name.to_owned());
        params.arguments = call["input"].as_object().cloned();
        let result = runtime.block_on(client.call_tool(params)).unwrap();
        Some((json!(result.content).to_string().into(), result.is_error == Some(true)))
    });
}

#[tokio::main(flavor = "current_thread")]
async fn ours(api: Api, model: &str) {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Number {
        n: u8,
    }
    let tool =
        AsyncTool::new("double", "", async |it: Number, _| format!("{}", 2 * u16::from(it.n)));
    let runner = Runner::builder().tool(tool).build().unwrap();
    let provider = Provider::from_env(api, model).unwrap();
    let record = runner.run(Task::new("Go."), &provider, std::future::pending()).await.unwrap();
    assert!(record.answer.is_some());
}

#[test]
#[ignore = "the agent that the other tests here start"]
fn agent() {
    // A file, so that a test can change the agent behind a saved command.
    let Ok(kind) = std::fs::read_to_string("agent") else { return };
    match kind.split_once(' ').unwrap_or((&kind, "")) {
        ("worker", bug) => worker::serve(bug),
        ("mcp", _) => over_mcp(),
        ("anthropic", model) => ours(Api::Anthropic, model),
        ("openai", model) => ours(Api::OpenAi, model),
        ("responses", model) => ours(Api::Responses, model),
        ("embeddings", _) => drop(post("OPENAI_BASE_URL", "/v1/embeddings?key=1", &json!({}))),
        ("tunnel", host) => drop(send("HTTPS_PROXY", &format!("CONNECT {host}"), &json!({}))),
        ("environment", _) => {
            let variables: Value = env::vars().collect();
            std::fs::write("environment", variables.to_string()).unwrap();
        }
        ("daemon", _) => {
            by_hand("");
            std::thread::park();
        }
        (bug, _) => by_hand(bug),
    }
}
