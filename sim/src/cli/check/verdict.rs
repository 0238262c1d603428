//! What is kept of each file, and the verdict on one or on all.

use std::{cmp::Reverse, collections::BTreeSet, fmt};

use samploop::admit::Rule;
use serde::Serialize;

use crate::{
    judge::wire::{Stop, Unjudged},
    logs::Summary,
    text::count,
};

#[derive(Default)]
pub struct FileReport {
    pub name: String,
    pub summary: Summary,
    pub findings: u64,
    /// The rule of the first finding.
    pub blocker: Option<Rule>,
    /// How many errors there were, of which `errors` holds the first.
    pub damaged: u64,
    pub errors: Vec<Unreadable>,
}

#[derive(Serialize)]
pub struct Unreadable {
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Ready,
    Stopped(Stop),
    /// Nothing was found, but not everything was read.
    Unknown,
    Blocked(Rule),
}

impl FileReport {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.summary.messages == 0 && self.damaged == 0
    }

    pub fn verdict(&self) -> Verdict {
        match (self.blocker, self.summary.stop) {
            (Some(rule), _) => Verdict::Blocked(rule),
            _ if self.damaged > 0 => Verdict::Unknown,
            (_, Some(stop)) => Verdict::Stopped(stop),
            _ => Verdict::Ready,
        }
    }
}

/// What the files were read as, and what was not judged in any of them, as labelled sentences.
pub fn coverage(files: &[FileReport]) -> Vec<(&'static str, String)> {
    let summaries = files.iter().map(|file| &file.summary);
    let formats: BTreeSet<_> = summaries.clone().flat_map(|it| it.format.as_deref()).collect();
    let unjudged: BTreeSet<_> = summaries.flat_map(|it| &it.unjudged).collect();
    let formats = formats.into_iter().map(|format| ("read as", format.into()));
    formats.chain(unjudged.into_iter().map(|&it| ("not judged", sentence(it)))).collect()
}

fn sentence(unjudged: Unjudged) -> String {
    let codes: Vec<_> = unjudged.rules().iter().map(|rule| rule.code()).collect();
    match codes[..] {
        [] => unjudged.reason().into(),
        _ => format!("{} ({})", codes.join(", "), unjudged.reason()),
    }
}

/// How many findings, messages and files there were.
pub fn totals(files: &[FileReport]) -> String {
    let mut totals = vec![
        count(files.iter().map(|file| file.findings).sum(), "finding"),
        count(files.iter().map(|file| file.summary.messages).sum(), "message"),
    ];
    totals.extend((files.len() > 1).then(|| count(files.len() as u64, "file")));
    totals.join(", ")
}

impl Verdict {
    /// The worst, with its earliest reason. A run that stopped says more than a file without runs.
    pub fn of(files: &[FileReport]) -> Self {
        let worst = files.iter().map(FileReport::verdict).min_by_key(|verdict| {
            Reverse(match verdict {
                Self::Ready => 0,
                Self::Stopped(Stop::NoSampling) => 1,
                Self::Stopped(_) => 2,
                Self::Unknown => 3,
                Self::Blocked(_) => 4,
            })
        });
        worst.unwrap_or(Self::Unknown)
    }

    pub fn passes(self) -> bool {
        matches!(self, Self::Ready | Self::Stopped(_))
    }

    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Ready => Some("ready"),
            Self::Stopped(_) => Some("stopped"),
            Self::Unknown => None,
            Self::Blocked(_) => Some("blocked"),
        }
    }

    pub fn reason(self) -> Option<String> {
        match self {
            Self::Stopped(stop) => Some(stop.to_string()),
            Self::Blocked(rule) => Some(rule.to_string()),
            Self::Ready | Self::Unknown => None,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name().unwrap_or("no verdict"))?;
        self.reason().map_or(Ok(()), |reason| write!(formatter, ": {reason}"))
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(formatter, "{}{line}: {}", self.file, self.message)
    }
}
