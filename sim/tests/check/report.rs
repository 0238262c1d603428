//! The three forms of the report, and the options.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::{check, corpus_dir, corpus_text, json, wire::*};

const FILES: [&str; 3] =
    ["cases/bad-input-null.json", "drill/07-denied.jsonl", "drill/13-duplicate-call-id.jsonl"];

#[test]
fn each_format_has_its_snapshot() {
    for format in ["text", "json", "junit"] {
        let checked = check(&[&FILES[..], &["--format", format]].concat(), "");
        assert_eq!((checked.status, &*checked.stderr), (1, ""));
        insta::assert_snapshot!(format, checked.stdout);
    }
}

#[test]
fn the_worst_verdict_wins_with_its_earliest_reason() {
    let [ready, denied, cancelled] = ["01-parallel-baseline", "07-denied", "08-cancelled"]
        .map(|name| format!("drill/{name}.jsonl"));
    let joined = [&ready, &cancelled, &denied].map(|file| corpus_text(file)).join("\u{feff}");
    for (status, report) in [json(&[&ready, &cancelled, &denied], ""), json(&["-"], joined)] {
        assert_eq!(
            (status, &report["verdict"], &report["reason"]),
            (0, &json!("stopped"), &json!("cancelled"))
        );
    }
}

#[test]
fn text_fits_eighty_columns_however_long_the_line() {
    let id = "long ".repeat(100_000);
    let request = sample(1, params(&[user(text(&id)), assistant(json!([tool_use(&id)]))]));
    let report =
        check(&["-", "drill", "--policy", "drill/policy.toml"], request.to_string()).stdout;
    assert_eq!(report.lines().find(|line| line.chars().count() > 80), None);
    assert!(report.starts_with("must[missing-tool-result]"));
}

#[test]
fn no_report_shows_a_credential_or_obeys_the_log() {
    let token = format!("ghp_{}", "Z".repeat(36));
    let hostile = "\u{1b}[2J\u{9b}\u{202e}]]><b>";
    let result = json!({"type": "tool_result", "toolUseId": token, "content": "hunter2", "structuredContent": {&token: token, "id": "hunter2"}});
    let input = with(tool_use(hostile), json!({"input": {"name": "hunter2"}}));
    let log = lines(&[sample(
        1,
        params(&[assistant(json!([input])), user(json!([result, text("hunter2")]))]),
    )]);
    for format in ["text", "json", "junit"] {
        let checked = check(&["-", "--format", format], &log);
        assert_eq!(checked.status, 1);
        for banned in ["ZZZZ", "hunter2", "\u{1b}", "\u{9b}", "\u{202e}"] {
            assert!(!checked.stdout.contains(banned), "{}", checked.stdout);
        }
        assert_eq!(checked.stdout.contains("<b>"), format != "junit");
    }
}

#[test]
fn allow_waives_all_but_a_must() {
    let (status, report) = json(&["drill/18-final-as-user.jsonl", "--allow", "wrong-role"], "");
    assert_eq!((status, &report["verdict"], &report["findings"]), (0, &json!("ready"), &json!([])));
    let must = check(&["drill/17-results-as-assistant.jsonl", "--allow", "wrong-role"], "");
    assert_eq!(
        (must.status, &*must.stderr),
        (1, "note: --allow wrong-role does not waive a must\n")
    );
    let unknown = check(&[FILES[0], "--allow", "wrong-roll"], "");
    assert!(unknown.status == 2 && unknown.stderr.contains("wrong-roll"));
}

#[test]
fn a_policy_survives_windows_and_names_a_misspelt_key() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let under = |policy: Vec<u8>| {
        std::fs::write(&file, policy).unwrap();
        check(&["drill/20-fourth-request.jsonl", "--policy", file.path().to_str().unwrap()], "")
    };
    let windows = format!("\u{feff}{}", corpus_text("drill/policy.toml").replace('\n', "\r\n"));
    assert!(
        under(windows.encode_utf16().flat_map(u16::to_le_bytes).collect())
            .stdout
            .contains("blocked: request-budget")
    );
    assert!(under(windows.into()).stdout.contains("blocked: request-budget"));
    assert!(under("\n".into()).stderr.ends_with("the file is empty\n"));
    let misspelt = under("[budget]\nmax_request = 3".into());
    assert!(misspelt.status == 2 && misspelt.stderr.contains("`max_request`"));
}

#[test]
fn a_closed_pipe_leaves_the_status_to_give_the_verdict() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_samploop"));
    command.arg("check").arg(corpus_dir().join("drill")).stdin(Stdio::null());
    let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!(status.code(), Some(1));
}
