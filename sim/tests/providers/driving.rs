//! `samploop drive agent`, on agents that this very binary plays.

#![cfg(all(feature = "cli", unix))]

use std::{
    env,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Command, Output},
};

use samploop::{
    Task,
    runtime::{AsyncTool, Provider, Runner},
};

use super::*;

/// Sends `line` and `body` to the host and port in the URL that `variable` holds.
fn send(variable: &str, line: &str, body: &Value) -> Value {
    let (url, body) = (env::var(variable).unwrap(), body.to_string());
    let mut stream = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    let head = format!("{line} HTTP/1.0\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all((head + &body).as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    value(response.split_once("\r\n\r\n").unwrap().1)
}

/// A loop on the Anthropic format. It panics on an error, which is no fault.
fn by_hand(bug: &str) {
    let schema = json!({ "type": "object", "properties": { "n": {} }, "required": ["n"] });
    let tool = |name| json!({ "name": name, "input_schema": schema });
    let tools = match bug {
        "no-tools" => vec![],
        "renamed" => vec![tool("triple")],
        _ => vec![tool("double"), tool("launch")],
    };
    let mut messages = vec![user("Go.")];
    for _ in 0..if bug == "forever" { u64::MAX } else { 10 } {
        let body = json!({ "model": "m", "max_tokens": 9, "messages": messages, "tools": tools });
        let reply = send("ANTHROPIC_BASE_URL", "POST /v1/messages", &body);
        let uses = reply["content"].as_array().unwrap().iter().filter(|it| it["id"].is_string());
        if uses.clone().count() == 0 || reply["stop_reason"] != "tool_use" || bug == "one-shot" {
            return;
        }
        let results = uses.filter_map(|it| {
            let is_known = tools.iter().any(|tool| tool["name"] == it["name"]);
            let failed = !is_known || it["input"].get("n").is_none();
            let content = if it["name"] == "launch" && bug == "leak" { "xoxb-0123456789" } else { "2" };
            let is_error = failed && bug != "no-flag";
            let result = json!({ "type": "tool_result", "tool_use_id": it["id"], "content": content, "is_error": is_error });
            (!failed || bug != "drop").then_some(result)
        });
        let results: Vec<_> = results.chain([text("Go on.")]).collect();
        messages.extend([assistant(reply["content"].clone()), user(results)]);
    }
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
    runner.run(Task::new("Go."), &provider, std::future::pending()).await.unwrap();
}

#[test]
#[ignore = "the agent that the other tests here start"]
fn agent() {
    // A file, so that a test can change the agent behind a saved command.
    let Ok(kind) = std::fs::read_to_string("agent") else { return };
    match kind.split_once(' ').unwrap_or((&kind, "")) {
        ("anthropic", model) => ours(Api::Anthropic, model),
        ("openai", model) => ours(Api::OpenAi, model),
        ("responses", _) => drop(send("OPENAI_BASE_URL", "POST /v1/responses?key=1", &json!({}))),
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

struct Bench(tempfile::TempDir);

impl Bench {
    fn with(agent: &str) -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        bench.change_to(agent);
        bench
    }

    fn change_to(&self, agent: &str) {
        std::fs::write(self.0.path().join("agent"), agent).unwrap();
    }

    fn samploop(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_samploop"));
        command.current_dir(self.0.path());
        command
    }

    fn command(&self, options: &str) -> Command {
        let mut command = self.samploop();
        command.args(["drive", "agent", "--format", "json"]).args(options.split_whitespace());
        command.args((!options.contains("--call")).then_some("--call-all"));
        command.arg("--").arg(env::current_exe().unwrap());
        command.args(["--exact", "driving::agent", "--ignored", "--nocapture"]);
        command
    }

    fn report(&self, options: &str) -> Value {
        let Output { status, stdout, stderr } = self.command(options).output().unwrap();
        let report: Value = serde_json::from_slice(&stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&stderr)));
        assert_eq!(status.code(), Some(i32::from(report["failures"] != json!([]))));
        report
    }

    fn codes(&self, options: &str) -> Vec<String> {
        let failures = self.report(options)["failures"].as_array().unwrap().clone();
        let mut codes =
            Vec::from_iter(failures.iter().map(|it| it["code"].as_str().unwrap().into()));
        codes.sort();
        codes
    }

    fn refusal(&self, options: &str) -> String {
        let output = self.command(options).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn replay(&self, file: &Value) -> Option<i32> {
        self.samploop().args(["replay", file.as_str().unwrap()]).output().unwrap().status.code()
    }

    fn read(&self, file: impl AsRef<Path>) -> Value {
        value(&std::fs::read_to_string(self.0.path().join(file)).unwrap())
    }
}

#[test]
fn our_own_loop_is_clean_under_each_kind_of_provider() {
    for (agent, unheard_of) in [
        ("anthropic claude", &["bad-arguments", "reused-id", "uses-under-end-turn"][..]),
        ("openai gpt-4.1", &["reused-id"]),
        ("openai qwen", &[]),
    ] {
        let report = Bench::with(agent).report("--seeds 30");
        assert_eq!(report["failures"], json!([]));
        for fault in
            ["bad-arguments", "reused-id", "uses-under-end-turn", "never-stops", "unknown-tool"]
        {
            assert_eq!(
                report["reached"][fault] == 0,
                unheard_of.contains(&fault),
                "{agent} {fault}"
            );
        }
    }
}

#[test]
fn an_agent_that_gives_up_is_not_at_fault_and_jobs_change_nothing() {
    let [one, three] =
        [1, 3].map(|jobs| Bench::with("").report(&format!("--seeds 20 --jobs {jobs}")));
    assert_eq!((&one["failures"], &one["digest"]), (&json!([]), &three["digest"]));
    assert_ne!(one["reached"]["rate-limited"], 0);
}

#[test]
fn a_dropped_result_is_found_early_shrunk_and_replayed() {
    let bench = Bench::with("drop");
    let report = bench.report("--seeds 4");
    let [failure] = &report["failures"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&failure["code"], &failure["steps"]), (&json!("missing-tool-result"), &json!(1)));
    let evidence = &bench.read(failure["file"].as_str().unwrap())["steps"]["last_request"];
    assert_eq!(evidence["messages"][2], user([text("Go on.")]));

    assert_eq!(bench.replay(&failure["file"]), Some(1));
    bench.change_to("");
    assert_eq!(bench.replay(&failure["file"]), Some(0));
    bench.change_to("drop");
    assert!(bench.codes("--seeds 4 --allow missing-tool-result").is_empty());
}

#[test]
fn a_failure_that_calls_a_tool_which_has_gone_no_longer_applies() {
    let bench = Bench::with("leak");
    let report = bench.report("--seeds 3");
    assert_eq!(report["failures"][0]["code"], "sensitive-data");
    assert!(bench.codes("--seeds 3 --skip-tool launch").is_empty());
    assert!(bench.codes("--seeds 3 --call double").is_empty());
    bench.change_to("renamed");
    assert_eq!(bench.replay(&report["failures"][0]["file"]), Some(2));
}

#[test]
fn a_bad_call_that_is_reported_as_a_success_is_found() {
    assert_eq!(Bench::with("no-flag").codes("--seeds 8"), ["invalid-tool-input", "unknown-tool"]);
}

#[test]
fn an_agent_that_never_stops_is_found() {
    assert_eq!(Bench::with("forever").codes("--seeds 10 --max-requests 12"), ["never-ends"]);
}

#[test]
fn what_cannot_be_driven_says_why() {
    for (agent, options, cause) in [
        ("no-tools", "", "never offered the model a tool"),
        ("", "--skip-tool double --skip-tool launch", "--skip-tool names them all"),
        ("", "--call other", "--call=double"),
        ("one-shot", "--seeds 2", "never sent a tool's result back"),
        ("daemon", "--timeout 1s", "did not exit after a plain answer"),
        ("responses", "", "It asked for POST /v1/responses, and only"),
        ("environment", "", "without a request to a model. It has to read OPENAI_BASE_URL"),
    ] {
        let message = Bench::with(agent).refusal(options);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn inherited_keys_urls_and_proxies_do_not_reach_the_agent() {
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = elsewhere.local_addr().unwrap().to_string();
    let url = format!("http://{host}");
    let secrets = [
        "OPENAI_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "groq_api_key",
        "AWS_BEARER_TOKEN_BEDROCK",
        "DB_PASSWORD",
        "GH_PAT",
        "SECRET_KEY_BASE",
    ];
    let urls =
        ["OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "https_proxy", "ALL_PROXY"];
    let bench = Bench::with("environment");
    let mut command = bench.command("");
    command.envs(secrets.map(|name| (name, "real-secret"))).envs(urls.map(|name| (name, &url)));
    command.env("DATABASE_URL", "postgres://app:real-secret@db/app");
    command.envs([("NO_PROXY", "*"), ("MAX_TOKENS", "9"), ("OPENAI_MODEL", "m")]).output().unwrap();
    let seen = bench.read("environment");
    assert!(!seen.to_string().contains("real-secret") && !seen.to_string().contains(&url));
    assert_eq!(
        ["NO_PROXY", "MAX_TOKENS", "OPENAI_MODEL"].map(|name| seen[name].as_str().unwrap()),
        ["127.0.0.1,localhost", "9", "m"]
    );

    let message = Bench::with(&format!("tunnel {host}")).refusal("");
    assert!(message.contains("It asked for CONNECT 127.0.0.1"), "{message}");
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err());
}
