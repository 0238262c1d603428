//! `samploop drive agent`, on agents that this very binary plays.

#![cfg(all(feature = "cli", unix))]

mod acp;
mod subject;
mod worker;

use std::{
    env,
    net::TcpListener,
    path::Path,
    process::{Command, Output},
};

use super::*;

const AGENT: [&str; 4] = ["--exact", "driving::subject::agent", "--ignored", "--nocapture"];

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
        command.args(AGENT);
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
        codes.dedup();
        codes
    }

    fn refusal(&self, options: &str) -> String {
        let output = self.command(options).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8([output.stderr, output.stdout].concat())
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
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
    for (agent, heard_of) in [
        ("anthropic claude", &[][..]),
        ("openai gpt-4.1", &["bad-arguments", "uses-under-end-turn"]),
        ("openai qwen", &["bad-arguments", "reused-id", "uses-under-end-turn"]),
        ("responses gpt-5", &["bad-arguments", "reasoning"]),
    ] {
        let report = Bench::with(agent).report("--seeds 24");
        assert_eq!(report["failures"], json!([]), "{agent}");
        for fault in ["bad-arguments", "reasoning", "reused-id", "uses-under-end-turn"] {
            let is_delivered = report["reached"][fault].as_u64().is_some_and(|count| count > 0);
            assert_eq!(is_delivered, heard_of.contains(&fault), "{agent} {fault}");
        }
    }
}

#[test]
fn the_opening_gives_a_right_worker_every_fault_and_it_passes() {
    let report = Bench::with("worker").report("--worker --cancel --seeds 24");
    assert_eq!((&report["failures"], &report["unreached"]), (&json!([]), &json!([])));
    for fault in ["cancel-in-tool", "kill-in-tool", "interleaved", "out-of-order", "error-burst"] {
        assert!(report["reached"][fault].as_u64() > Some(0), "{fault}");
    }
    let shown = ["limit", "outlives_a_kill", "history_shrank"].map(|key| &report["agent"][key]);
    assert_eq!(json!(shown), json!([6, true, false]));
}

#[test]
fn stock_tools_need_no_consent() {
    let report = Bench::with("mcp").report("--call other --seeds 12");
    assert_eq!(report["failures"], json!([]));
    assert!(report["reached"]["image-result"].as_u64() > Some(0), "{report}");
}

/// Each failure must be short, recur, and be gone without the bug. Returns them.
#[track_caller]
fn finds(bug: &str, code: &str) -> Vec<Value> {
    let bench = Bench::with(&format!("worker {bug}"));
    let report = bench.report("--worker --cancel --seeds 32");
    let failures = report["failures"].as_array().unwrap();
    let found = Vec::from_iter(failures.iter().filter(|it| it["code"] == code).cloned());
    let first = found.first().unwrap_or_else(|| panic!("{report}"));
    assert!(first["steps"].as_u64() <= Some(8), "{first}");
    assert_eq!(bench.replay(&first["file"]), Some(1));
    bench.change_to("worker");
    assert_eq!(bench.replay(&first["file"]), Some(0));
    found
}

#[test]
fn a_call_left_open_is_found_once_for_each_cause() {
    let failures = finds("saves-early", "missing-tool-result");
    let has = |fault: &str| failures.iter().any(|it| it["faults"] == json!([fault]));
    assert!(has("tool-error") && has("kill-in-tool"), "{failures:?}");
    let advice =
        |words| failures.iter().any(|it| it["fix"].as_str().is_some_and(|fix| fix.contains(words)));
    assert!(advice("tool's failure") && advice("on loading"), "{failures:?}");
}

#[test]
fn a_window_that_cuts_a_pair_is_one_cause() {
    let failures = finds("slices", "unexpected-tool-result");
    let faults = Vec::from_iter(failures.iter().map(|it| &it["faults"]));
    assert_eq!(faults, [&json!(["long-conversation"])]);
}

#[test]
fn a_fault_is_not_reported_beside_its_plainer_part() {
    let report = Bench::with("unthinking").report("--seeds 12");
    let failures = report["failures"].as_array().unwrap();
    let mut faults = Vec::from_iter(failures.iter().map(|it| it["faults"].to_string()));
    faults.sort();
    assert_eq!(faults, [r#"["hidden-reasoning"]"#, r#"["reasoning"]"#]);
}

#[test]
fn a_summary_may_fail_but_its_error_is_no_summary() {
    let report = Bench::with("worker summarises").report("--worker --cancel --seeds 24");
    assert_eq!(report["failures"], json!([]));
    for fault in ["summary-fails", "empty-summary", "cancel-in-summary"] {
        assert!(report["reached"][fault].as_u64() > Some(0), "{fault}");
    }
    let codes = Bench::with("worker summarises-errors").codes("--worker --seeds 24");
    assert_eq!(codes, ["history-changed"]);
}

/// The timeline of a turn in which the model makes this one call.
fn timeline(agent: &str, call: Value) -> String {
    let bench = Bench::with(agent);
    let inputs = json!([{ "prompt": "Question 1" }, { "reply": { "calls": [call] } }]);
    let mut file = value(include_str!("saved/drop.json"));
    file["steps"] = json!({ "inputs": inputs });
    file["subject"]["worker"] = true.into();
    std::fs::write(bench.0.path().join("turn.json"), file.to_string()).unwrap();
    let mut replay = bench.samploop();
    replay.args(["replay", "turn.json", "--"]).arg(env::current_exe().unwrap()).args(AGENT);
    String::from_utf8(replay.output().unwrap().stdout).unwrap()
}

#[test]
fn a_call_that_hangs_may_be_given_up() {
    let call = json!({ "tool": "double", "arguments": { "n": 1 }, "marks": ["tool-hangs"] });
    let text = timeline("worker times-out", call);
    let [asked, returned] = ["history of 3", "double returns"].map(|words| text.find(words));
    assert!(asked.is_some() && asked < returned && !text.contains("also show"), "{text}");
}

#[test]
fn an_argument_may_be_trimmed() {
    let call = json!({ "tool": "double", "arguments": { "n": 1, "note": " a b " } });
    let text = timeline("worker", call);
    assert!(text.contains(r#""note":"a b""#) && !text.contains("also show"), "{text}");
}

#[test]
fn neither_jobs_nor_seeds_change_the_opening() {
    let digest = |options| Bench::with("").report(options)["digest"].clone();
    assert_eq!(digest("--seeds 8 --jobs 1"), digest("--seeds 8 --jobs 3 --start 99"));
}

#[test]
fn what_the_tools_see_is_judged() {
    // Its threads race, so a run that fails by chance need not fail again.
    let codes = Bench::with("worker swaps").codes("--worker --seeds 24");
    assert!(codes.contains(&"wrong-result".into()), "{codes:?}");
    finds("reverses", "wrong-result");
    finds("repeats", "ran-twice");
    finds("mends", "ran-without-right");
}

#[test]
fn a_finished_call_must_not_be_forgotten() {
    finds("loses", "result-lost");
    finds("rolls-back", "result-lost");
    assert_eq!(finds("restarts", "result-lost").len(), 1);
}

#[test]
fn what_needs_no_fault_is_found_at_once() {
    for (bug, code) in [
        ("returns-none", "result-lost"),
        ("shares", "runs-mixed"),
        ("saves-twice", "history-repeated"),
        ("takes-one-turn", "conversation-stuck"),
    ] {
        let codes = Bench::with(&format!("worker {bug}")).codes("--worker --seeds 2");
        assert!(codes.contains(&code.into()), "{codes:?}");
    }
}

#[test]
fn how_a_reply_is_sent_must_not_matter() {
    finds("trusts-text", "pending-tool-use");
    finds("counts-from-0", "reply-misread");
}

#[test]
fn an_error_in_a_stream_is_no_success() {
    assert_eq!(finds("ignores-errors", "pending-tool-use")[0]["faults"], json!(["stream-error"]));
}

#[test]
fn a_turn_must_leave_nothing_behind() {
    finds("goes-on", "after-the-end");
    finds("locks", "conversation-stuck");
}

#[test]
fn a_dropped_result_is_shrunk_to_one_step() {
    let bench = Bench::with("drop");
    let report = bench.report("--seeds 12");
    let failure = &report["failures"][0];
    assert_eq!((&failure["code"], &failure["steps"]), (&json!("missing-tool-result"), &json!(1)));
    let evidence = &bench.read(failure["file"].as_str().unwrap())["steps"]["last_request"];
    assert_eq!(evidence["messages"][2], user([text("Go on.")]));
    assert!(bench.codes("--seeds 12 --allow missing-tool-result").is_empty());
    bench.change_to("no-max-tokens");
    assert_eq!(bench.replay(&failure["file"]), Some(2));
}

#[test]
fn a_failure_that_calls_a_tool_which_has_gone_no_longer_applies() {
    let bench = Bench::with("leak");
    let report = bench.report("--seeds 3");
    assert_eq!(report["failures"][0]["code"], "sensitive-data");
    assert!(bench.codes("--seeds 3 --skip-tool launch").is_empty());
    assert!(bench.codes("--seeds 3 --call double").is_empty());
    assert!(bench.report("--seeds 2 --call double").to_string().contains("valid input: launch."));
    bench.change_to("renamed");
    assert_eq!(bench.replay(&report["failures"][0]["file"]), Some(2));
}

#[test]
fn a_missing_error_flag_is_one_finding() {
    let report = Bench::with("no-flag").report("--seeds 16");
    let [failure] = &report["failures"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(
        (&failure["code"], &failure["level"]),
        (&json!("unflagged-error"), &json!("policy"))
    );
}

#[test]
fn an_agent_that_never_stops_is_found() {
    assert_eq!(Bench::with("forever").codes("--seeds 8 --max-requests 40"), ["unbounded-loop"]);
}

#[test]
fn the_first_releases_failure_files_still_replay() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/providers/driving/saved");
    for bug in ["drop", "no-flag", "forever"] {
        for (agent, status) in [(bug, 1), ("", 0)] {
            let bench = Bench::with(agent);
            let mut replay = bench.samploop();
            replay.arg("replay").arg(files.join(bug).with_extension("json")).arg("--");
            replay.arg(env::current_exe().unwrap()).args(AGENT);
            assert_eq!(replay.output().unwrap().status.code(), Some(status), "{bug}");
        }
    }
}

#[test]
fn what_cannot_be_driven_says_why() {
    for (agent, options, cause) in [
        ("no-tools", "", "never offered the model a tool"),
        ("", "--skip-tool double --skip-tool launch", "--skip-tool names them all"),
        ("", "--call other", "--call=double"),
        ("", "--skip-tool lanuch", "Did you mean \"launch\"?"),
        ("", "--seeds 1", "were never delivered"),
        ("one-shot", "--seeds 2", "never sent a tool's result back"),
        ("daemon", "--timeout 1s", "did not exit after a plain answer"),
        ("daemon", "--worker --timeout 1s", "did not end a plain turn"),
        ("embeddings", "", "It asked for POST /v1/embeddings, which"),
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
