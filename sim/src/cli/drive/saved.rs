//! The failure file of a drive, and its replay.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::hunt::{REPLAYS, failure, outcome};
use crate::{
    cli::{
        Exit,
        output::{Format, note, print},
        replay,
    },
    engine::{Tester, Violation, interrupt::interrupted, search::Tally},
    report::Summary,
    text::Plain,
};

pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Saved<Subject, Script> {
    pub(super) version: u32,
    pub(super) kind: String,
    pub(super) seed: u64,
    #[serde(flatten)]
    pub(super) violation: Violation,
    /// What to run, and how. It holds no credential.
    pub subject: Subject,
    pub(super) timeout_ms: u64,
    pub(super) steps: Script,
}

/// `against` is the command or the URL. It comes from a file, so the user has to see it.
pub(super) fn announce(against: &str) {
    note(&format!("replaying against: {}", Plain(against)));
}

impl<Subject: DeserializeOwned, Script: DeserializeOwned> Saved<Subject, Script> {
    pub fn read(file: &serde_json::Value) -> anyhow::Result<Self> {
        let version = &file["version"];
        ensure!(
            *version == VERSION,
            "this release reads failure files of version {VERSION}, not {version}"
        );
        Self::deserialize(file).context("cannot read the failure file")
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.clamp(1, 86_400_000))
    }

    /// Says what is about to run, and then [`play`](Self::play)s.
    pub fn replay(
        &self,
        against: &str,
        tester: impl Tester<Script = Script>,
        args: &replay::Args,
    ) -> anyhow::Result<Exit> {
        announce(against);
        self.play(tester, args)
    }

    /// Plays the steps until they fail, a few times at most.
    pub fn play(
        &self,
        mut tester: impl Tester<Script = Script>,
        args: &replay::Args,
    ) -> anyhow::Result<Exit> {
        let (started, code) = (Instant::now(), self.violation.code.as_str());
        let (mut tally, mut last) = (Tally::default(), None);
        for _ in 0..REPLAYS {
            let trial = tester.replay(&self.steps)?;
            ensure!(!interrupted(), "interrupted");
            let Some(trial) = trial else { continue };
            tally.add(self.seed, outcome(&trial));
            if last.insert(trial).find(code).is_some() {
                break;
            }
        }
        let Some(trial) = last else {
            bail!(
                "this file NO LONGER APPLIES: it answers something that the subject did not ask, so it says nothing about {code}"
            )
        };

        let file = PathBuf::from(&args.what);
        let failures: Vec<_> = failure(self.seed, code, &trial, Some(file)).into_iter().collect();
        let mut remarks = Vec::new();
        if failures.is_empty() {
            remarks.push(format!(
                "These steps NO LONGER FAIL with {code}, for which they were saved."
            ));
            if args.output.format == Format::Text {
                print(&trial.timeline(code).to_string())?;
            }
        }
        // They may have been waived when the file was saved, so they do not decide the exit status.
        let others = trial.violations.iter().filter(|(violation, _)| violation.code != code);
        remarks.extend(
            others.map(|(other, _)| format!("They also show {}: {}", other.code, other.message)),
        );
        let (reachable, elapsed, extra) = (Vec::new(), started.elapsed(), Default::default());
        Summary { tally, failures, reachable, must_reach_all: false, elapsed, remarks, extra }
            .publish("replay", &args.output)
    }
}
