//! What the runs so far have shown, by which the next is aimed.

use std::collections::{BTreeMap, BTreeSet};

use super::KILLS;
use crate::{
    engine::choice::Choices,
    mark::{Mark, MarkSet},
};

/// How many runs at the start of a search are the same whatever the seeds.
pub(crate) const OPENING: u64 = 24;
/// In this many, only the commoner faults come, since each failure takes time to shrink.
const EARLY: u64 = 16;

/// The outline of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scenario {
    /// One call and an answer.
    Plain,
    /// Nothing goes wrong, in as many ways as fit.
    Dense,
    /// Something goes wrong, and the user goes on.
    Upset,
    /// Long enough for the history to be trimmed or summarised.
    Long,
    /// The model calls tools until the agent stops it.
    Endless,
    /// Something goes wrong in the last round that the agent allows.
    AtTheLimit,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Aim {
    /// How many runs of the search come before this one, unless it is played from a tape.
    pub place: Option<u64>,
    /// For each fault, 2 for a delivery that was followed to its end, and 1 for any other attempt.
    pub points: BTreeMap<Mark, usize>,
    /// The faults of each failure that is known.
    pub failures: Vec<MarkSet>,
    /// Those after which the agent has gone on with its turn.
    pub survived: MarkSet,
    /// The tools that samploop serves, and whether over MCP.
    pub served: BTreeMap<String, bool>,
    /// The tools that have been called, and whether a result has ever come back. One that gives
    /// none ends the turn, as a tool for the final answer does.
    pub called: BTreeMap<String, bool>,
    /// After how many replies the agent has ended a turn by itself.
    pub limit: Option<usize>,
    /// Whether a conversation outlives a kill.
    pub remembers: Option<bool>,
    /// The tools for which it has asked the user before running a call.
    pub asked_about: BTreeSet<String>,
    pub has_shrunk_history: bool,
    /// The faults after which it sleeps for seconds.
    pub slow: BTreeSet<Mark>,
    /// The silences that it has not waited out.
    pub timed_out: MarkSet,
}

impl Aim {
    pub(super) fn is_opening(&self) -> bool {
        self.place.is_some_and(|place| place < OPENING)
    }

    pub(super) fn is_early(&self) -> bool {
        self.place.is_some_and(|place| place < EARLY)
    }

    pub(super) fn deliveries(&self, mark: Mark) -> usize {
        self.points.get(&mark).map_or(0, |points| points / 2)
    }

    /// How well `mark` has been tested. After the first few, a slow delivery counts many times.
    pub fn level(&self, mark: Mark) -> usize {
        let deliveries = self.deliveries(mark);
        let (few, weight) = match mark {
            _ if self.slow.contains(&mark) => (1, 100),
            // Only an agent with a timeout does anything but wait.
            Mark::ToolHangs | Mark::StreamHangs if !self.timed_out.contains(mark) => (1, 1_000),
            Mark::ToolHangs | Mark::StreamHangs => (3, 12),
            // These differ by the block that they fall in.
            Mark::CancelInStream | Mark::StreamError => return deliveries.div_ceil(2),
            Mark::NeverStops => (2, 12),
            Mark::HugeResult | Mark::LongText | Mark::LargeBatch => (3, 4),
            _ if KILLS.contains(&mark) => (3, 12),
            _ => (0, 1),
        };
        if deliveries < few { deliveries } else { deliveries * weight }
    }

    /// Whether `mark`, after those `so_far`, would only show a known failure again.
    pub(super) fn repeats_a_failure(&self, so_far: MarkSet, mark: Mark) -> bool {
        let with_it = so_far.union([mark].into_iter().collect());
        self.failures.iter().any(|faults| faults.contains(mark) && with_it.includes(*faults))
    }

    /// The scenario that is due at this place, or else the one on the tape.
    pub fn scenario(&self, choices: &mut Choices<'_>) -> Scenario {
        use Scenario::*;
        let all = [Upset, Plain, Dense, Long, Endless, AtTheLimit];
        let due = self.place.map(|place| self.due(place));
        choices.row("scenario", 0);
        all[choices.pick("scenario", &all.map(|it| u32::from(due.is_none_or(|due| due == it))))]
    }

    fn due(&self, place: u64) -> Scenario {
        let long_every = if place < 64 || self.has_shrunk_history { 4 } else { 16 };
        match place {
            0 => Scenario::Plain,
            _ if place == 1 || place == EARLY || place % 16 == 9 => Scenario::Dense,
            _ if place == 6 || place % 128 == 14 => Scenario::Endless,
            _ if place % 32 == 18 && self.limit.is_some() => Scenario::AtTheLimit,
            _ if place % long_every == 3 => Scenario::Long,
            _ => Scenario::Upset,
        }
    }
}
