//! A bar on the terminal while a search runs.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::{
    engine::{interrupt::interrupted, search::Tally},
    text::{count, thousands},
};

pub struct Progress {
    bar: ProgressBar,
    started: Instant,
    is_timed: bool,
}

impl Progress {
    /// `runs` is how many there will be, if that is known.
    pub fn new(runs: Option<u64>, duration: Option<Duration>) -> Self {
        let length = duration.map(|duration| duration.as_millis() as u64).or(runs);
        let template = if length.is_some() {
            "{bar:20} {percent:>3}% {elapsed_precise}  {wide_msg}"
        } else {
            "{spinner} {elapsed_precise}  {wide_msg}"
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(length.unwrap_or(u64::MAX)).with_style(style);
        Self { bar, started: Instant::now(), is_timed: duration.is_some() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn update(&self, tally: &Tally) {
        if self.bar.is_hidden() {
            return;
        }
        if interrupted() {
            // The echo of ^C has moved the cursor, so the bar can no longer be redrawn in place.
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
            return super::output::note(" stopping");
        }
        let elapsed = self.elapsed();
        let rate = (tally.runs as f64 / elapsed.as_secs_f64()) as u64;
        let [runs, rate] = [tally.runs, rate].map(thousands);
        let failures = count(tally.causes as u64, "failure");
        self.bar.set_message(format!("{runs} runs, {rate}/s, {failures}"));
        self.bar.set_position(if self.is_timed { elapsed.as_millis() as u64 } else { tally.runs });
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
