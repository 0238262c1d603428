//! Tests of `samploop check`, through the real command and through the library under it.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used, clippy::panic)]

mod commands;
mod corpus;
mod crowds;
mod damage;
mod formats;
mod recordings;
mod report;
mod runs;
mod sessions;
mod streams;
mod tasks;
mod traps;
mod unread;
mod wire;

use std::{
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::Value;

struct Checked {
    status: i32,
    stdout: String,
    stderr: String,
}

/// Runs `samploop check` in `corpus/`.
fn check(args: &[&str], stdin: impl AsRef<[u8]>) -> Checked {
    samploop(&[&["check"], args].concat(), stdin)
}

fn samploop(args: &[&str], stdin: impl AsRef<[u8]>) -> Checked {
    let mut child = Command::new(env!("CARGO_BIN_EXE_samploop"))
        .current_dir(corpus_dir())
        .env_remove("CLICOLOR_FORCE")
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut pipe, stdin) = (child.stdin.take().unwrap(), stdin.as_ref());
    let output = std::thread::scope(|scope| {
        // The command may refuse its input before it has read all of it.
        scope.spawn(move || pipe.write_all(stdin));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Checked {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// The exit status and the JSON report.
fn json(args: &[&str], stdin: impl AsRef<[u8]>) -> (i32, Value) {
    let checked = check(&[args, &["--format", "json"]].concat(), stdin);
    (checked.status, serde_json::from_str(&checked.stdout).unwrap())
}

fn corpus_dir() -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus")
}

fn corpus_text(path: &str) -> String {
    std::fs::read_to_string(corpus_dir().join(path)).unwrap()
}

fn corpus_lines(path: &str) -> Vec<Value> {
    corpus_text(path).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn index(folder: &str) -> Vec<Vec<String>> {
    let text = corpus_text(&format!("{folder}/index.tsv"));
    text.lines().skip(1).map(|row| row.split('\t').map(String::from).collect()).collect()
}
