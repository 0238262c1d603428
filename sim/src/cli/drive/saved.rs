//! The body of a drive's failure file.

use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    cli::{output::note, replay::Args},
    engine::file::{CONCEALED, FailureFile},
    report::command,
    text::Plain,
};

#[derive(Serialize, Deserialize)]
pub struct Saved<Subject, Script> {
    /// What to run, and how: a `command` or a `url`, with any secret in it concealed.
    pub subject: Subject,
    pub(super) timeout_ms: u64,
    pub steps: Script,
}

impl<Subject: DeserializeOwned, Script: DeserializeOwned> Saved<Subject, Script> {
    /// With the command or URL of `args`, if they give one, in place of the file's.
    pub fn read(file: &FailureFile, args: &Args) -> anyhow::Result<Self> {
        let mut file = file.clone();
        let arguments = file.body["steps"]["arguments"].as_str().unwrap_or_default();
        let mut again = args.command_line();
        if arguments.contains(CONCEALED) {
            again = format!("{again} {}", command(["--args", arguments]));
        }
        let subject = file.body.get_mut("subject").and_then(Value::as_object_mut);
        let Some(subject) = subject else { return file.read() };
        if let Some(url) = &args.url {
            ensure!(file.kind == super::server::KIND, "--url applies only to a server's failure");
            subject.remove("command");
            subject.insert("url".into(), json!(url));
        } else if !args.command.is_empty() {
            subject.remove("url");
            subject.insert("command".into(), json!(args.command));
        } else {
            let words = subject.get("command").and_then(Value::as_array).into_iter().flatten();
            let (option, against) = match subject.get("url").and_then(Value::as_str) {
                Some(url) => ("--url", command([url])),
                None => ("--", command(words.filter_map(Value::as_str))),
            };
            ensure!(
                !against.contains(CONCEALED),
                "a secret was left out of this file. Put it back in place of {CONCEALED}:\n  {again} {option} {against}"
            );
            // It comes from a file, so the user has to see it.
            note(&format!("replaying against: {}", Plain(&against)));
        }
        file.read()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.clamp(1, 86_400_000))
    }
}
