//! `samploop serve --records`.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used)]

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Output, Stdio},
};

use serde_json::{Value, json};

/// Starts a run for each prompt and hangs up. `blocks` of 512 bytes limit the file's size.
fn serve(records: &Path, blocks: &str, prompts: &[&str]) -> Output {
    let script = r#"trap '' XFSZ; ulimit -f "$2"; exec "$0" serve --records "$1""#;
    let mut command = Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_samploop")]).arg(records).arg(blocks);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": { "sampling": { "tools": {} } },
    });
    for (id, prompt) in prompts.iter().enumerate() {
        let params =
            json!({ "name": "run_loop", "arguments": { "prompt": prompt }, "_meta": meta });
        let call = json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params });
        writeln!(server.stdin.as_ref().unwrap(), "{call}").unwrap();
    }
    drop(server.stdin.take());
    server.wait_with_output().unwrap()
}

fn goal(line: &str) -> Value {
    serde_json::from_str::<Value>(line).unwrap()["unresolved_goal"].take()
}

#[test]
fn a_record_that_does_not_fit_leaves_no_part_and_fails_the_server() {
    let folder = tempfile::tempdir().unwrap();
    let records = folder.path().join("records.jsonl");
    let output = serve(&records, "8", &["first", &"x".repeat(10_000), "last"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("lacks 1 of"), "{output:?}");
    let mut goals: Vec<_> = fs::read_to_string(&records).unwrap().lines().map(goal).collect();
    goals.sort_by_key(Value::to_string);
    assert_eq!(goals, ["first", "last"]);
    assert_eq!(records.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_record_never_joins_a_torn_line() {
    let folder = tempfile::tempdir().unwrap();
    let records = folder.path().join("records.jsonl");
    fs::write(&records, r#"{"version":1,"ru"#).unwrap();
    assert_eq!(serve(&records, "unlimited", &["next"]).status.code(), Some(0));
    let lines = fs::read_to_string(&records).unwrap();
    assert_eq!(lines.lines().skip(1).map(goal).collect::<Vec<_>>(), ["next"]);
    assert_eq!(records.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
