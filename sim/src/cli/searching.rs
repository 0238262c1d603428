//! What `sim` and `drive` share: which seeds, for how long, and what becomes of the results.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use quick_junit::{NonSuccessKind, TestCaseStatus};

use super::{
    Exit,
    output::{Format, Output, print},
};
use crate::{
    engine::{
        Violation,
        interrupt::{catch_signals, interrupted},
        search::{Seeds, Tally, all_cores},
    },
    report::{Summary, Timeline, junit},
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
    /// How many to run at once [default: all cores]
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

    pub fn jobs(&self) -> usize {
        self.jobs.map_or_else(all_cores, usize::from).min(1024)
    }
}

/// Writes a failure file into `folder`, named for its rule and its content, so that no other is lost.
pub fn save(folder: &Path, code: &str, failure: &impl serde::Serialize) -> anyhow::Result<PathBuf> {
    let text = serde_json::to_string_pretty(failure)? + "\n";
    let file = folder
        .join(format!("{code}-{:08x}.json", twox_hash::XxHash3_64::oneshot(text.as_bytes()) >> 32));
    let write = || std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&file, text));
    write().with_context(|| format!("cannot save the failure as {}", file.display()))?;
    Ok(file)
}

/// A bar on the terminal, and the clock and the key that end a search.
pub struct Progress {
    bar: ProgressBar,
    started: Instant,
    duration: Option<Duration>,
}

impl Progress {
    /// `runs` is how many there will be, if that is known.
    pub fn new(runs: Option<u64>, duration: Option<Duration>) -> Self {
        catch_signals();
        let length = duration.map(|duration| duration.as_millis() as u64).or(runs);
        let template = if length.is_some() {
            "{bar:20} {percent:>3}% {elapsed_precise}  {wide_msg}"
        } else {
            "{spinner} {elapsed_precise}  {wide_msg}"
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::new(length.unwrap_or(u64::MAX)).with_style(style),
            started: Instant::now(),
            duration,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Returns whether to go on.
    pub fn update(&self, tally: &Tally) -> bool {
        let elapsed = self.elapsed();
        if interrupted() && !self.bar.is_hidden() {
            // The echo of ^C has moved the cursor, so the bar can no longer be redrawn in place.
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
            super::output::note(" stopping");
        }
        if !self.bar.is_hidden() {
            let (runs, rate) = (tally.runs, (tally.runs as f64 / elapsed.as_secs_f64()) as u64);
            let [runs, rate] = [runs, rate].map(crate::text::thousands);
            let failures = crate::text::count(tally.causes.len() as u64, "failure");
            self.bar.set_message(format!("{runs} runs, {rate}/s, {failures}"));
            self.bar.set_position(if self.duration.is_some() {
                elapsed.as_millis() as u64
            } else {
                tally.runs
            });
        }
        !interrupted() && self.duration.is_none_or(|duration| elapsed < duration)
    }

    /// Prints a line to standard error, above the bar.
    pub fn say(&self, line: &str) {
        self.bar.suspend(|| super::output::note(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Summary {
    /// Says where to go on, if the search stopped before its last seed.
    pub fn note_next_start(&mut self, seeds: &Seeds) {
        if self.tally.runs < seeds.count {
            let start = seeds.nth(self.tally.runs);
            self.remarks.push(format!("To continue, add --start {start}"));
            self.extra.insert("next_start".into(), start.into());
        }
    }

    /// Prints it as `output` asks. `command` names the suite in JUnit.
    pub fn publish(&self, command: &str, output: &Output) -> anyhow::Result<Exit> {
        self.publish_run(command, None, output)
    }

    /// Like `publish`, for one replayed run, which is shown even if it passes.
    pub fn publish_replay(&self, run: &Timeline, output: &Output) -> anyhow::Result<Exit> {
        self.publish_run("replay", self.failures.is_empty().then_some(run), output)
    }

    fn publish_run(
        &self,
        command: &str,
        passing: Option<&Timeline>,
        output: &Output,
    ) -> anyhow::Result<Exit> {
        print(&match output.format {
            Format::Text => {
                format!("{}{self}", passing.map(Timeline::to_string).unwrap_or_default())
            }
            Format::Json => format!("{:#}\n", self.to_json()),
            Format::Junit => self.to_junit(command)?,
        })?;
        output.write_page(|| self.to_html(command, passing))?;
        Ok(if self.passed() { Exit::Clean } else { Exit::Found })
    }

    /// One case for each distinct failure, or else one for the search.
    fn to_junit(&self, command: &str) -> anyhow::Result<String> {
        let failed = || TestCaseStatus::non_success(NonSuccessKind::Failure);
        let failures = self.failures.iter().map(|failure| {
            let Violation { code, message, .. } = &failure.violation;
            junit::case(code, failed(), [code, message, &failure.to_string()])
        });
        let search = self.failures.is_empty().then(|| {
            let status = if self.passed() { TestCaseStatus::success() } else { failed() };
            let message = "some faults or endings were never reached";
            junit::case("search", status, ["unreached", message, &self.unreached().join(", ")])
        });
        junit::document(command, Some(self.elapsed), failures.chain(search))
    }
}
