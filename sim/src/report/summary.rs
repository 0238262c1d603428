//! The outcome of a whole search, as text and as JSON.

use std::{fmt, time::Duration};

use serde_json::{Map, Value, json};

use super::{BOLD, DIM, Failure, Failures, GREEN, RED, WIDTH, YELLOW, wrap};
use crate::{
    engine::search::Tally,
    mark::{Group, Mark},
    text::count,
};

#[derive(Default)]
pub(crate) struct Summary {
    pub tally: Tally,
    pub failures: Vec<Failure>,
    /// The marks that this search could have reached.
    pub reachable: Vec<Mark>,
    /// Whether it was large enough that a mark not reached is a failure.
    pub must_reach_all: bool,
    /// Why the job was not done, if it was not.
    pub shortfall: Option<String>,
    pub elapsed: Duration,
    /// Whether the subject asks a provider, and not an MCP client.
    pub asks_a_provider: bool,
    /// Sentences for the end of the text.
    pub remarks: Vec<String>,
    /// Further fields of the JSON.
    pub extra: Map<String, Value>,
}

impl Summary {
    pub fn unreached(&self) -> Vec<&'static str> {
        self.reachable
            .iter()
            .filter(|&&mark| self.tally.counts[mark] == 0)
            .map(|mark| mark.name())
            .collect()
    }

    pub fn passed(&self) -> bool {
        let has_reached_all = !self.must_reach_all || self.unreached().is_empty();
        self.failures.is_empty() && self.shortfall.is_none() && has_reached_all
    }

    /// How many runs and requests there were.
    pub(super) fn work(&self) -> String {
        let Tally { runs, sampling_requests, .. } = self.tally;
        let request = if self.asks_a_provider { "request" } else { "sampling request" };
        format!("{}, {}", count(runs, "run"), count(sampling_requests, request))
    }

    pub fn to_json(&self) -> Value {
        let failure = |failure: &Failure| {
            let mut fields = json!({
                "seed": failure.seed,
                "code": failure.violation.code,
                "level": failure.violation.level,
                "message": failure.violation.message,
                "faults": failure.faults,
                "count": failure.count,
                "steps": failure.steps,
                "file": failure.file.as_ref().map(|file| file.to_string_lossy()),
                "replay": failure.replay,
            });
            for (label, text) in &failure.notes {
                fields[label] = text.as_str().into();
            }
            fields
        };
        let reached: Map<_, _> = self
            .reachable
            .iter()
            .map(|&mark| (mark.name().into(), self.tally.counts[mark].into()))
            .collect();
        let mut document = json!({
            "version": 1,
            "runs": self.tally.runs,
            "sampling_requests": self.tally.sampling_requests,
            "digest": self.tally.digest(),
            "reached": reached,
            "unreached": self.unreached(),
            "failures": self.failures.iter().map(failure).collect::<Vec<_>>(),
        });
        if let Some(shortfall) = &self.shortfall {
            document["not_done"] = shortfall.as_str().into();
        }
        if !self.remarks.is_empty() {
            document["remarks"] = self.remarks.clone().into();
        }
        for (key, value) in &self.extra {
            document[key] = value.clone();
        }
        document
    }

    fn write_marks(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const COLUMNS: usize = 3;
        for group in self.reachable.chunk_by(|left, right| left.group() == right.group()) {
            writeln!(out, "{BOLD}{}{BOLD:#}", group[0].group().title())?;
            let width = |column| {
                let names =
                    group.iter().skip(column).step_by(COLUMNS).map(|mark| mark.name().len());
                names.fold(WIDTH / COLUMNS - 7, usize::max)
            };
            for row in group.chunks(COLUMNS) {
                for (column, &mark) in row.iter().enumerate() {
                    let count = self.tally.counts[mark];
                    let style = if count == 0 { YELLOW } else { DIM };
                    write!(
                        out,
                        "{style}{:>6}{style:#} {mark:width$}",
                        short(count),
                        width = if row.last() == Some(&mark) { 0 } else { width(column) }
                    )?;
                }
                writeln!(out)?;
            }
        }
        Ok(())
    }
}

impl Group {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Server => "Server faults",
            Self::Client => "Client faults",
            Self::Tasks => "Task faults",
            Self::Retry => "Retry faults (2026-07-28)",
            Self::User => "User faults",
            Self::Stream => "Stream faults",
            Self::Request => "Request faults",
            Self::Provider => "Provider faults",
            Self::Model => "Model faults",
            Self::Tool => "Tool faults",
            Self::Time => "Timing faults",
            Self::Size => "Sizes",
            Self::Input => "Inputs to one part",
            Self::Decision => "Decisions",
            Self::Ending => "Endings",
        }
    }
}

/// A count in at most five characters.
fn short(count: u64) -> String {
    match count {
        0..100_000 => count.to_string(),
        100_000..10_000_000 => format!("{}k", count / 1_000),
        10_000_000..10_000_000_000 => format!("{}M", count / 1_000_000),
        _ => format!("{}G", count / 1_000_000_000),
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.failures.is_empty() {
            self.write_marks(out)?;
            writeln!(out)?;
        }
        write!(out, "{}", Failures(&self.failures))?;
        let unreached = self.unreached();
        if self.must_reach_all && !unreached.is_empty() {
            writeln!(out, "{}", wrap(&unreached.join(", "), "never reached: ", "  "))?;
        }
        self.remarks.iter().try_for_each(|remark| writeln!(out, "{}", wrap(remark, "", "")))?;
        let (style, verdict) = match self.shortfall {
            _ if self.passed() => (GREEN, "ok"),
            Some(_) if self.failures.is_empty() => (YELLOW, "NOT DONE"),
            _ => (RED, "FAILED"),
        };
        let failures = count(self.failures.len() as u64, "distinct failure");
        writeln!(
            out,
            "{style}{verdict}{style:#}: {}, {failures} in {:.1} s",
            self.work(),
            self.elapsed.as_secs_f64()
        )?;
        writeln!(out, "{DIM}digest {}{DIM:#}", self.tally.digest())
    }
}
