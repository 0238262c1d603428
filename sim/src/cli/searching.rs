//! What `sim` and `drive` share: which seeds, for how long, and what becomes of the results.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use serde_json::Value;

use super::progress::Progress;
use crate::{
    engine::{
        Cause, Tester,
        file::FailureFile,
        interrupt::{catch_signals, interrupted},
        search::{Findings, Runs, Search, Seeds, Tally},
    },
    report::{Failure, Summary, command},
    text::{Plain, count},
};

#[derive(clap::Args)]
pub struct Extent {
    /// How many seeds to run
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    pub seeds: Option<NonZeroU64>,
    /// Run for this long instead, such as 90s or 8h
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub duration: Option<Duration>,
    /// The first seed
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    pub start: u64,
    /// Run only this share of the seeds, from 1/N to N/N
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<(u64, u64)>,
    /// How many to run at once [default: all cores, and at most 8 in a drive]. An agent gets one run at a time
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Where to save failures
    // Only text can be printed in the command that replays a failure.
    #[arg(long, value_name = "DIR", default_value = "failures", value_parser = str::parse::<PathBuf>)]
    pub out: PathBuf,
}

fn shard(text: &str) -> Result<(u64, u64), &'static str> {
    let parts = text
        .split_once('/')
        .and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    parts
        .filter(|&(index, count)| count > 0 && index <= count)
        .ok_or("give it as I/N, with I from 1 to N")
}

impl Extent {
    pub fn seeds(&self, default: u64) -> Seeds {
        let count =
            self.seeds.map_or(if self.duration.is_some() { u64::MAX } else { default }, u64::from);
        let (shard, shards) = self.shard.unwrap_or((0, 1));
        Seeds::new(self.start, count, shard, shards)
    }

    /// The same on at most `most` threads, unless `--jobs` says otherwise.
    pub fn on_threads<'a>(&self, search: Search<'a>, most: usize) -> Search<'a> {
        let jobs = self.jobs.map_or(search.jobs.min(most), usize::from);
        Search { jobs: jobs.min(1024), ..search }
    }

    /// Runs `search` under a progress bar, and saves each failure as a file of this `kind`, with the
    /// `body` that its script gives. `is_enough` may end it early, with the job done.
    pub fn run<T: Tester>(
        &self,
        search: &Search<'_>,
        tester: impl Fn() -> anyhow::Result<T> + Sync,
        (kind, body): (&str, impl Fn(&T::Script) -> Value),
        is_enough: impl Fn(&Tally, Duration) -> bool,
    ) -> anyhow::Result<(Summary, Findings)> {
        self.try_folder()?;
        catch_signals();
        let seeds = if let Runs::Seeds(seeds) = search.runs { Some(seeds) } else { None };
        anyhow::ensure!(
            seeds.is_none_or(|seeds| seeds.count > 0),
            "nothing was tested: none of these seeds is in this shard"
        );
        let runs = seeds.map(|seeds| seeds.count).filter(|&count| count < u64::MAX);
        let progress = Progress::new(runs, self.duration);
        let save = |cause: &mut Cause, script: &T::Script| {
            let file = FailureFile::new(kind, cause, body(script), &search.secrets)?;
            let path = file.save(&self.out)?;
            if self.duration.is_some() {
                progress.say(&format!(
                    "seed {}: saved {}",
                    cause.seed,
                    Plain(&path.to_string_lossy())
                ));
            }
            cause.file = Some(path);
            Ok(())
        };
        let goes_on = |tally: &Tally| {
            progress.update(tally);
            let is_late = self.duration.is_some_and(|duration| progress.elapsed() >= duration);
            !interrupted() && !is_late && !is_enough(tally, progress.elapsed())
        };
        let mut findings = search.run(tester, save, goes_on)?;

        let failure = |cause: Cause| {
            let file = cause.file.as_deref().map(operand).unwrap_or_default();
            Failure::new(cause, command(["samploop", "replay", &file]))
        };
        let mut summary = Summary {
            tally: std::mem::take(&mut findings.tally),
            failures: findings.causes.drain(..).map(failure).collect(),
            elapsed: progress.elapsed(),
            ..Summary::default()
        };
        let runs = summary.tally.runs;
        if let Some(error) = &findings.error {
            summary.shortfall = Some(format!("it stopped early: {error:#}"));
        } else if interrupted() && !findings.finished {
            summary.shortfall = Some(format!("a signal ended it after {}", count(runs, "run")));
        }
        let has_its_failure = search.until_first_failure && !summary.failures.is_empty();
        if let Some(seeds) = seeds.filter(|_| !findings.finished && !has_its_failure) {
            summary.remarks.push(format!("To continue, add --start {}", seeds.nth(runs)));
            summary.extra.insert("next_start".into(), seeds.nth(runs).into());
        }
        Ok((summary, findings))
    }

    /// Fails now, and not at the first failure hours later. It leaves nothing behind.
    fn try_folder(&self) -> anyhow::Result<()> {
        let nearest = self.out.ancestors().find(|path| path.symlink_metadata().is_ok());
        let tried = tempfile::tempfile_in(nearest.unwrap_or(Path::new("."))).map(drop);
        tried.with_context(|| format!("cannot save failures in {}; see --out", self.out.display()))
    }
}

/// How to name `file` on the command line, so that it is not taken for an option.
pub fn operand(file: &Path) -> String {
    let name = file.to_string_lossy();
    if name.starts_with('-') { format!("./{name}") } else { name.into() }
}
