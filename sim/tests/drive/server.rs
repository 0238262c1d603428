//! What is reported of a server, and which of its tools are called.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::Stdio,
};

use crate::{Folder, SAMPLOOP, SERVER};

const DRIVE: &str = "drive server --format json --jobs 2 --timeout 30s";

#[test]
fn the_reference_server_is_clean_on_both_revisions_and_transports() {
    let folder = Folder::new();
    let mut http = folder.command("serve --http", &[]).stderr(Stdio::piped()).spawn().unwrap();
    let listening = BufReader::new(http.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let url = format!("{DRIVE} --seeds 150 --url {}", listening.rsplit(' ').next().unwrap());
    let (unchosen, chosen) =
        (folder.run(&url, &[]), folder.run(&format!("{url} --tool run_loop"), &[]));
    http.kill().and_then(|()| http.wait()).unwrap();

    unchosen.gives_up("the tools are: run_loop");
    let stdio = folder.run(&format!("{DRIVE} --seeds 150"), &[SAMPLOOP, "serve"]).finds(&[]);
    assert_eq!(stdio["tested"].as_array().unwrap().len(), 2);
    assert!(stdio["reached"]["cancel"] != 0 && stdio["reached"]["tampered-state"] != 0);
    assert_eq!(chosen.finds(&[])["digest"], stdio["digest"]);
}

#[test]
fn a_fault_is_shrunk_confirmed_and_saved_and_replays_until_it_is_fixed() {
    for (bug, code, steps) in [
        ("stop-reason-trusted", "pending-tool-use", 2),
        ("late-reply-resumes", "resumed-after-cancel", 3),
    ] {
        let (folder, subject) = (Folder::new(), [SAMPLOOP, "serve", "--plant", bug]);
        let drive = format!("{DRIVE} --seeds 100 --revision 2025-11-25");
        let failure = &folder.run(&drive, &subject).finds(&[code])["failures"][0];
        assert!(
            failure["steps"].as_u64().unwrap() >= steps
                && failure["recurs"].as_str().unwrap() != "in 0 of 5 replays"
        );
        folder.run(&format!("{drive} --allow {code}"), &subject).finds(&[]);

        let file = failure["file"].as_str().unwrap();
        let replay = folder.run(&format!("replay {file} --format json"), &[]);
        replay.finds(&[code]);
        assert!(replay.stderr.contains(&format!("serve --plant {bug}")));
        let mut saved: serde_json::Value = serde_json::from_str(&folder.read(file)).unwrap();
        saved["subject"]["command"] = vec![SAMPLOOP, "serve"].into();
        std::fs::write(folder.0.path().join("fixed.json"), saved.to_string()).unwrap();
        let fixed = folder.run("replay fixed.json", &[]);
        assert!(
            fixed.status == Some(0) && fixed.stdout.contains("NO LONGER FAIL"),
            "{}",
            fixed.stdout
        );
    }
}

#[test]
fn a_crash_a_hang_and_junk_are_faults() {
    let drive = "drive server --format json --jobs 1 --seeds 150";
    let crash = Folder::new().run(drive, &["sh", SERVER, "crash"]).finds(&["crash"]);
    assert_eq!(crash["failures"][0]["stderr"], "KeyError: result");
    Folder::new()
        .run(&format!("{drive} --timeout 1s"), &["sh", SERVER, "hang"])
        .finds(&["never-ends"]);
    Folder::new().run(drive, &["sh", SERVER, "banner"]).finds(&["bad-framing"]);
}

#[test]
fn a_hang_that_no_replay_shows_does_not_pass() {
    let drive = "drive server --jobs 1 --seeds 100 --timeout 2s --revision 2025-11-25";
    let ran = Folder::new().run(drive, &["sh", SERVER, "rare"]);
    assert!(ran.status == Some(2) && (ran.stdout + &ran.stderr).contains("never-ends"));
}

#[test]
fn a_cancel_that_is_lost_for_its_odd_id_is_found() {
    let ran = Folder::new().run(&format!("{DRIVE} --seeds 20"), &["sh", SERVER, "falsy"]);
    let failure = &ran.finds(&["resumed-after-cancel"])["failures"][0];
    assert_eq!(failure["faults"], serde_json::json!(["odd-client-ids", "cancel"]));
}

#[test]
fn only_tools_that_are_safe_to_call_are_called() {
    let tool = |name: &str, hints: &str| {
        format!(
            r#"{{"name":"{name}","inputSchema":{{"type":"object"}},"annotations":{{{hints}}}}}"#
        )
    };
    let (read, plain) = (tool("read", r#""readOnlyHint":true"#), tool("plain", ""));
    let drop = tool("drop", r#""destructiveHint":true"#);
    for (flag, tools) in
        [("", &plain), ("--call-all", &drop), ("--call-all", &format!("{plain},{drop}"))]
    {
        let folder = Folder::new();
        folder
            .run(&format!("{DRIVE} {flag}"), &["sh", SERVER, "plain", tools])
            .gives_up("choose a tool with --tool");
        assert_eq!(folder.read("calls"), "");
    }

    let (folder, all) = (Folder::new(), [read, plain, drop].join(","));
    folder.run(&format!("{DRIVE} --seeds 200"), &["sh", SERVER, "plain", &all]).finds(&[]);
    assert!(folder.read("calls").lines().all(|call| call.contains(r#""name":"read""#)));
    let replies = folder.read("replies");
    assert!(replies.contains("peek") && !replies.contains("mail") && !replies.contains("wipe"));

    let folder = Folder::new();
    let recorded = [SAMPLOOP, "record", "--out", "log", "--", SAMPLOOP, "serve"];
    folder.run(&format!("{DRIVE} --seeds 150 --skip-tool sum_values"), &recorded).finds(&[]);
    let log = folder.read("log").to_lowercase();
    let sent: String = log.lines().filter(|line| line.contains(r#""dir":"c2s""#)).collect();
    assert!(sent.contains("lookup_fact") && !sent.contains("sum_values"));
}

#[test]
fn an_inner_tool_that_is_not_read_only_needs_consent() {
    let (folder, subject) = (Folder::new(), ["sh", SERVER, "unmarked"]);
    let refused = folder.run("drive server --seeds 50", &subject);
    refused.gives_up("mail, wipe");
    assert!(!folder.read("replies").contains("tool_use"));
    let advised = refused.stderr.lines().find_map(|line| line.trim().strip_prefix("samploop "));
    assert_eq!(folder.run(advised.unwrap(), &[]).status, Some(0));
    assert!(folder.read("replies").contains("mail"));

    for (flags, expected) in [
        ("--call-all", [true, false]),
        ("--call wipe", [false, true]),
        ("--call-all --call wipe --skip-tool mail", [false, true]),
    ] {
        let folder = Folder::new();
        folder.run(&format!("{DRIVE} --seeds 50 {flags}"), &subject).finds(&[]);
        assert_eq!(["mail", "wipe"].map(|name| folder.read("replies").contains(name)), expected);
    }
}

#[test]
fn a_slip_in_the_flags_runs_nothing_that_was_to_be_skipped() {
    let (folder, subject) = (Folder::new(), ["sh", SERVER, "plain"]);
    let run = |flags| folder.run(&format!("{DRIVE} --seeds 20 {flags}"), &subject);
    run("--tool ask --skip-tool ask").gives_up("both --tool and --skip-tool");
    run("--call-all --skip-tool Mial").gives_up(r#"Did you mean "mail"?"#);
    assert!(!folder.read("replies").contains("mail"));
    let remarks = &run("--call later --skip-tool mail").finds(&[])["remarks"];
    assert!(remarks.to_string().contains("never offered: later."));
}

#[test]
fn a_replay_does_not_call_an_outer_tool_that_is_no_longer_safe() {
    let folder = Folder::new();
    let report = folder.run(&format!("{DRIVE} --seeds 1"), &["sh", SERVER, "banner"]);
    let report = report.finds(&["bad-framing"]);
    let (file, calls) = (report["failures"][0]["file"].as_str().unwrap(), folder.read("calls"));
    let tool = r#"{"name":"ask","annotations":{"destructiveHint":true},"inputSchema":{}}"#;
    let replay = folder.run(&format!("replay {file}"), &["sh", SERVER, "plain", tool]);
    replay.gives_up("no longer marked as safe");
    assert_eq!(folder.read("calls"), calls);
}

#[test]
fn a_file_from_before_consent_replays_and_calls_only_what_its_steps_name() {
    let reply = r#"{"role":"assistant","model":"m","content":{"type":"tool_use","id":"a","name":"NAME","input":{}}}"#;
    let replay = |name: &str| {
        let file = serde_json::json!({
            "version": 1, "kind": "drive-server", "seed": 1, "code": "crash", "level": "policy",
            "message": "", "subject": { "command": ["sh", SERVER, "plain"] }, "timeout_ms": 30_000,
            "steps": {
                "revision": "2025-11-25", "declared": "tools", "tool": "ask", "arguments": "{}",
                "id": "number", "answers": [{ "result": reply.replace("NAME", name) }, { "error": "{}" }],
            },
        });
        let folder = Folder::new();
        std::fs::write(folder.0.path().join("old.json"), file.to_string()).unwrap();
        (folder.run("replay old.json", &[]), folder.read("replies"))
    };
    let (ran, replies) = replay("peek");
    assert!(ran.status == Some(0) && replies.contains("peek") && !replies.contains("mail"));
    let (ran, replies) = replay("mail");
    assert!(ran.status == Some(0) && replies.contains("mail"));
    let (ran, replies) = replay("wipe");
    ran.gives_up("no longer marked as safe");
    assert!(!replies.contains("wipe"));
}

#[test]
fn a_server_that_never_samples_is_called_once_and_does_not_pass() {
    let folder = Folder::new();
    let ran = folder.run(DRIVE, &["sh", SERVER, "idle"]);
    ran.gives_up("no sampling request with tools was reached");
    ran.gives_up(r#"may need other --args: "no luck""#);
    assert_eq!(folder.read("calls").lines().count(), 1);
}

#[test]
fn a_header_is_sent_and_its_value_is_never_shown() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let token: String =
                lines.filter_map(|line| Some(line.split_once("Bearer ")?.1.to_owned())).collect();
            let body = format!("{token} has expired");
            write!(stream, "HTTP/1.1 401 Unauthorized\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
            stream.read_to_end(&mut Vec::new()).ok();
        }
    });
    for (header, shown) in [
        ("Authorization: Bearer opensesame", "[redacted] has expired"),
        ("Bearer opensesame", "Name: value"),
    ] {
        let ran = Folder::new().run(&format!("{DRIVE} --url {url} --header '{header}'"), &[]);
        ran.gives_up(shown);
        assert!(!ran.stderr.contains("opensesame"));
    }
}
