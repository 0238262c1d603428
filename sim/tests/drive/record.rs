//! The stdio tap.

use std::{io::Write, process::Stdio};

use serde_json::Value;

use crate::{Folder, SAMPLOOP};

#[test]
fn every_byte_and_the_exit_status_pass_through() {
    let input = [&b"{\"a\": 1}\r\n\n\xff junk\n"[..], &vec![b'x'; 1 << 20], b"\n{\"cut"].concat();
    let folder = Folder::new();
    let mut record =
        folder.command("record --out log", &["sh", "-c", "cat; echo done >&2; exit 7"]);
    let mut record =
        record.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, sent) = (record.stdin.take().unwrap(), input.clone());
    std::thread::spawn(move || stdin.write_all(&sent));
    let output = record.wait_with_output().unwrap();
    assert!(output.stdout == input);
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(7), &b"done\n"[..]));
    assert_eq!(
        folder.run("record --out log", &["sh", "-c", "sleep 5 2>&- & kill $$"]).status,
        Some(143)
    );
}

#[test]
fn check_reads_the_log_of_several_sessions() {
    let folder = Folder::new();
    let params = r#"{"messages":[{"role":"assistant","content":{"type":"tool_use","id":"a","name":"n","input":{}}}],"maxTokens":9}"#;
    let unbalanced = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"sampling/createMessage","params":{params}}}"#
    );
    let initialize = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"n","version":"1"}}}"#;
    for _ in 0..2 {
        let mut record = folder.command("record --out log", &[SAMPLOOP, "serve"]);
        let mut record = record.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(record.stdin.as_mut().unwrap(), "{initialize}").unwrap();
        assert!(record.wait_with_output().unwrap().status.success());
    }
    folder.run("record --out log", &["printf", r"%s\n", "Server started", &unbalanced]);
    let report: Value =
        serde_json::from_str(&folder.run("check log --format json", &[]).stdout).unwrap();
    assert_eq!(report["reason"], "missing-tool-result");
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    assert_eq!(report["findings"][0]["line"], folder.read("log").lines().count());
}
