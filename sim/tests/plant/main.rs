//! Tests that the harness finds the planted bugs, through the real command.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used, clippy::panic)]

mod detection;
mod regressions;
mod serving;

use std::process::Command;

use serde_json::Value;

/// A line of `samploop list bugs`.
struct Bug {
    name: String,
    code: String,
}

fn samploop() -> Command {
    Command::new(env!("CARGO_BIN_EXE_samploop"))
}

fn bugs() -> Vec<Bug> {
    let list = samploop().args(["list", "bugs"]).output().unwrap().stdout;
    let bug = |line: &str| Bug {
        name: line.split(' ').next().unwrap().into(),
        code: line.rsplit('[').next().unwrap().split(',').next().unwrap().into(),
    };
    String::from_utf8(list).unwrap().lines().map(bug).collect()
}

/// The report of a command, which runs in a folder of its own.
fn report(arguments: &[&str]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let output = samploop()
        .args(arguments)
        .args(["--format", "json"])
        .current_dir(&folder)
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{arguments:?}: {}", String::from_utf8_lossy(&output.stderr)))
}
