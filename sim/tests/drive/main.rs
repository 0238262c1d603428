//! `samploop drive` and `samploop record`, on the reference server and on small shell programs.

#![cfg(feature = "cli")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::disallowed_methods)]

mod client;
mod mock;
mod processes;
mod record;
mod secrets;
mod server;
mod verdicts;

use std::process::{Command, Output};

use serde_json::Value;

const SAMPLOOP: &str = env!("CARGO_BIN_EXE_samploop");
const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drive/server.sh");
const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drive/client.sh");

/// An empty folder to run in.
struct Folder(tempfile::TempDir);

struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `samploop`, with the words of `line` and then the `subject`.
    fn command(&self, line: &str, subject: &[&str]) -> Command {
        let mut command = Command::new(SAMPLOOP);
        command.current_dir(self.0.path()).args(shlex::split(line).unwrap());
        command.args(subject.first().map(|_| "--")).args(subject);
        command
    }

    fn run(&self, line: &str, subject: &[&str]) -> Ran {
        self.command(line, subject).output().unwrap().into()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: status.code(), stdout, stderr }
    }
}

impl Ran {
    /// The JSON report, which has to hold failures of exactly these `codes`.
    #[track_caller]
    fn finds(&self, codes: &[&str]) -> Value {
        let report: Value =
            serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr));
        let failures = report["failures"].as_array().unwrap().iter();
        let mut found: Vec<_> = failures.map(|failure| failure["code"].as_str().unwrap()).collect();
        found.sort_unstable();
        // A rule may be broken for several causes.
        found.dedup();
        assert_eq!(found, codes, "{report:#}");
        assert_eq!(self.status, Some(i32::from(!codes.is_empty())));
        report
    }

    #[track_caller]
    fn gives_up(&self, words: &str) {
        assert!(
            self.status == Some(2) && self.stderr.contains(words),
            "{:?} {}{}",
            self.status,
            self.stdout,
            self.stderr
        );
    }
}
