//! What cannot be read is named, and never passes.

use std::io::{Read, repeat};

use samploop_sim::{audit::MAX_OPEN, logs};
use serde_json::{Value, json};

use crate::{check, corpus_text, formats::claude, json, wire::*};

fn problems(log: impl AsRef<[u8]>) -> Vec<String> {
    judge(log)
        .problems
        .iter()
        .map(|problem| format!("{}: {}", problem.line, problem.cause))
        .collect()
}

#[test]
fn a_message_cut_anywhere_is_reported_on_its_line() {
    let log = corpus_text("drill/01-parallel-baseline.jsonl");
    let lines: Vec<_> = log.lines().collect();
    let (before, line, after) = (lines[..5].join("\n"), lines[5], lines[6..].join("\n"));
    for cut in 1..line.len() {
        let mut damaged = vec![
            format!("{before}\n{}", &line[..cut]),
            format!("{before}\n{}\n{after}", &line[..cut]),
        ];
        // The last few bytes alone could be the end of anything.
        damaged
            .extend((cut < line.len() - 3).then(|| format!("{before}\n{}\n{after}", &line[cut..])));
        for log in damaged {
            let judged = judge(&log);
            let line = judged.problems.first().map(|problem| problem.line);
            assert_eq!(line, Some(6), "{log}\n{judged:?}");
            assert_eq!(judged.findings, [], "{log}");
        }
    }
}

#[test]
fn a_document_cut_anywhere_is_not_ready() {
    let request = ask(1, &[tool_use("a")]);
    for document in [format!("{request:#}"), format!("{:#}", json!([request, reply(1, text("5"))]))]
    {
        for cut in 0..document.len() {
            let judged = judge(&document[..cut]);
            assert!(
                !judged.problems.is_empty() || judged.summary.messages == 0,
                "{}",
                &document[..cut]
            );
        }
    }
    let yaml = corpus_text("logs/ok-vcr-2025.yaml");
    let (first, end) = (yaml.rfind("- dir").unwrap(), yaml.rfind("t: 9").unwrap());
    for cut in first + 1..end {
        assert_eq!(problems(&yaml[..cut]).len(), 1, "{}", &yaml[first..cut]);
    }
}

#[test]
fn each_kind_of_damage_has_its_line_and_cause() {
    let request = ask(1, &[]);
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":1,"result":{}{}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let cut = claude("s", true, &request).replace("Hi", "H...[90 chars truncated]...i");
    let all = [
        problems(format!("\n{request:#}").replace("99,", "99")),
        problems(deep),
        problems(b"{\"jsonrpc\":\"2.0\",\"method\":\"caf\xe9\"}"),
        problems(request.to_string().replace("Hi", "\\ud800")),
        problems(cut),
        problems(
            "2026-09-29T04:39:29.578Z [s] [info] Message from client: method=\"initialize\" id=0 params",
        ),
        problems(format!("[{request}\n{request}]")),
        problems(format!("- dir: c2s\n  payload: {}", "[".repeat(100_000))),
        problems("- dir: c2s\n  payload:\n    id: 'x\n  t: 1\n"),
    ];
    insta::assert_snapshot!(all.map(|problems| problems.join(" | ")).join("\n"));
}

#[test]
fn findings_on_both_sides_of_the_damage_are_listed() {
    let log = corpus_text("drill/14-missing-result.jsonl");
    let (status, report) = json(&["-"], format!("{log}{{\"jsonrpc\":\n{log}"));
    let lines: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|found| &found["line"]).collect();
    assert_eq!((status, json!(lines)), (2, json!([7, 8, 17, 18])));
    assert_eq!(
        report["errors"],
        json!([{"file": "-", "line": 10, "message": "the message is cut short"}])
    );
}

#[test]
fn no_traffic_is_an_error_and_no_verdict() {
    for input in ["", "\n", "hello", "{}", "[]", r#"{"name": "x"}"#, "\0\0\0"] {
        let (status, report) = json(&["-"], input);
        assert_eq!((status, &report["verdict"]), (2, &Value::Null), "{input}");
    }
    let folder = tempfile::tempdir().unwrap();
    for path in ["drill/index.tsv", "missing.jsonl", folder.path().to_str().unwrap()] {
        let checked = check(&["drill/02-plain-sampling.jsonl", path], "");
        assert!(checked.status == 2 && checked.stderr.contains(path), "{}", checked.stderr);
    }
}

#[test]
fn an_endless_line_is_refused_at_the_limit() {
    let mut endless = (&b"\n{\"jsonrpc\":\""[..]).chain(repeat(b'a')).take(u64::MAX);
    let mut problems = Vec::new();
    logs::read(&mut endless, &policy(""), |event| match event {
        logs::Event::Problem(problem) => problems.push((problem.line, problem.cause)),
        logs::Event::Message(..) => panic!("there is no message"),
    });
    assert_eq!(problems, [(2, "this line or message is over the limit of 64 MiB".into())]);
    assert!(u64::MAX - endless.limit() <= logs::MAX_BYTES as u64 + 1);
}

#[test]
fn too_many_open_requests_are_refused() {
    let ping = |id| format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"ping\"}}\n");
    let problems = problems((0..MAX_OPEN + 9).map(ping).collect::<String>());
    assert_eq!(
        problems,
        [format!("{}: more than {MAX_OPEN} runs or requests are open at once", MAX_OPEN + 2)]
    );
}

#[test]
fn a_message_that_does_not_open_as_json_is_damaged() {
    let log = corpus_text("drill/01-parallel-baseline.jsonl");
    for (index, line) in log.lines().enumerate() {
        for garbled in [line.replacen('"', "", 1), line.replace('"', "'")] {
            let mut lines: Vec<_> = log.lines().collect();
            lines[index] = &garbled;
            let expected = format!("{}: the message is not JSON", index + 1);
            assert_eq!(problems(lines.join("\n")), [expected]);
        }
    }
    let prefixed = judge(format!("{{main}} {}\n{{'level': 'info'}}", ask(1, &[])));
    assert_eq!((prefixed.problems, prefixed.summary.messages), (vec![], 1));
}
