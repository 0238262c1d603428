//! Subjects that misbehave as processes.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use crate::{Folder, Ran, SERVER};

fn eventually(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Those in the file `pids` that still run.
fn survivors(folder: &Folder) -> Vec<String> {
    let is_running = |pid: &&str| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        stat.is_ok_and(|stat| !stat.contains(") Z"))
    };
    folder.read("pids").split_whitespace().filter(is_running).map(Into::into).collect()
}

#[test]
fn one_that_does_not_serve_gets_a_clear_message() {
    let drive = "drive server --revision 2025-11-25";
    Folder::new().run(drive, &["./absent"]).gives_up(r#"cannot start "./absent""#);
    let junit = Folder::new().run(&format!("{drive} --format junit"), &["./absent"]);
    assert!(junit.status == Some(2) && junit.stdout.contains(r#"errors="1""#), "{}", junit.stdout);
    for (script, timeout, words) in [
        (
            "echo No module named mcp >&2; exit 1",
            "30s",
            "(exit status: 1), and does not answer initialize\nits standard error ends:\n  No module named mcp",
        ),
        (r"printf 'Usage: \033[2J\n'", "30s", r"junk, which is not JSON-RPC: Usage: \u{1b}[2J"),
        ("yes", "30s", "floods its output with over 50000 lines"),
        ("cat /dev/zero", "30s", "floods its output with a line of over 32 MiB"),
        ("sleep 600", "50ms", "stalls for 300ms"),
        ("yes >&2", "50ms", "stalls for 300ms"),
        ("sleep 600 & exit", "30s", "ended (exit status: 0)"),
    ] {
        let ran = Folder::new().run(&format!("{drive} --timeout {timeout}"), &["sh", "-c", script]);
        ran.gives_up(words);
        assert!(ran.stderr.len() < 4096);
    }
    Folder::new()
        .run(&format!("{drive} --timeout 60s --jobs 1"), &["sh", SERVER, "flood"])
        .gives_up("floods its output");
}

#[test]
fn a_private_key_longer_than_the_tail_is_concealed() {
    let script = "{ echo '-----BEGIN PRIVATE KEY-----'
        for n in $(seq 10 59); do echo MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8c$n; done
        echo '-----END PRIVATE KEY-----'; echo it broke; } >&2";
    let ran = Folder::new().run("drive server --timeout 30s", &["sh", "-c", script]);
    ran.gives_up("it broke");
    assert!(!ran.stderr.contains("MIIE"), "{}", ran.stderr);
}

#[test]
#[cfg(target_os = "linux")]
fn one_that_ignores_the_end_of_input_and_forks_is_killed_with_all_its_children() {
    let script =
        r#"sleep 600 & echo $$ $! >>pids; (setsid sleep 600 & echo $! >>pids); exec sh "$0" deaf"#;
    let folder = Folder::new();
    let ran = folder
        .run("drive server --seeds 5 --timeout 2s --format json", &["sh", "-c", script, SERVER]);
    assert!(ran.finds(&[])["remarks"].to_string().contains("did not exit at the end of its input"));
    assert!(!folder.read("pids").is_empty());
    assert_eq!(survivors(&folder), [""; 0]);
}

#[test]
#[cfg(target_os = "linux")]
fn no_child_outlives_a_signal() {
    let script = r#"trap '' INT TERM; sleep 600 & echo $$ $! >>pids; exec sh "$0" deaf"#;
    for signal in ["INT", "TERM", "KILL"] {
        let folder = Folder::new();
        let mut drive = folder.command(
            "drive server --for 1h --jobs 1 --timeout 30s --format json",
            &["sh", "-c", script, SERVER],
        );
        let drive = drive.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        eventually(|| folder.read("calls").lines().count() > 100);
        Command::new("sh")
            .args(["-c", &format!("kill -s {signal} {}", drive.id())])
            .status()
            .unwrap();
        let ran = Ran::from(drive.wait_with_output().unwrap());
        if signal == "KILL" {
            eventually(|| survivors(&folder).is_empty());
        } else {
            // What ran is reported, and the killing is not taken for a crash.
            ran.gives_up("a signal ended it");
            let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
            assert!(report["runs"].as_u64() > Some(0) && report["failures"][0].is_null());
            assert_eq!(survivors(&folder), [""; 0]);
        }
    }
}
