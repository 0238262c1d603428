//! What the runs have shown between them, when that is enough, and how to say it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Subject,
    run::{Ending, Outcome},
};
use crate::{
    actors::hosted::{Aim, KILLS, OPENING, is_upset},
    judge::Invariant,
    mark::{Mark, MarkSet},
    text::count,
};

const MAX_STRAYS: usize = 8;
/// A rule that is broken in more ways than the search reports must not cut every run short.
const MAX_SURPRISES: usize = 12;
/// In how many runs each fault is to be delivered, and in how many while that costs little.
const GOAL: usize = 3;
const CHEAP_GOAL: usize = 36;
const CHEAP_TIME: Duration = Duration::from_secs(30);
/// After this many runs in a row that bring the goal no nearer, no run will.
const MAX_IDLE_RUNS: u64 = 16;

#[derive(Default)]
pub(crate) struct Seen {
    pub(super) aim: Aim,
    /// The names of all tools that were offered, and whether any could be called.
    pub(super) offered: BTreeSet<String>,
    pub(super) may_call: bool,
    /// Whether a conversation that had the tools went on without them after a kill.
    pub(super) loses_tools: bool,
    /// Why a conversation with an answered turn could not be loaded.
    pub(super) load_error: Option<String>,
    pub(super) has_run_a_tool: bool,
    /// Those that the model may not call, or can make no input for.
    pub(super) withheld: BTreeSet<String>,
    /// The tools whose calls fail however they are sent.
    pub(super) refusing: BTreeSet<String>,
    /// The rule and the faults of each known failure.
    failures: Vec<(String, MarkSet)>,
    /// How many runs were wound down for each rule.
    surprises: BTreeMap<String, usize>,
    applicable: MarkSet,
    delivered: MarkSet,
    /// Requests for something that is not served.
    strays: BTreeSet<String>,
    endings: BTreeMap<&'static str, u64>,
    runs: u64,
    /// The last run that brought each of the two goals nearer.
    last_gain: [u64; 2],
}

impl Seen {
    pub(super) fn note_stray(&mut self, stray: String) {
        self.strays.extend((self.strays.len() < MAX_STRAYS).then_some(stray));
    }

    pub(super) fn note_failure(&mut self, code: &str, faults: MarkSet) {
        self.failures.push((code.into(), faults));
        if !self.has_reported_once(code) {
            // The planner knows only of those that it chooses.
            self.aim.failures.push(faults.without([Mark::LongConversation, Mark::OwnError]));
        }
    }

    /// Whether `faults` include those of a known failure of this rule.
    pub(super) fn knows(&self, code: &str, faults: MarkSet) -> bool {
        let is_same =
            |(known, needed): &(String, MarkSet)| known == code && faults.includes(*needed);
        let is_frequent = self.surprises.get(code).is_some_and(|&runs| runs >= MAX_SURPRISES);
        is_frequent || self.has_reported_once(code) || self.failures.iter().any(is_same)
    }

    /// A missing error flag is one finding, whatever leads to it.
    pub(super) fn has_reported_once(&self, code: &str) -> bool {
        code == Invariant::UnflaggedError.explain().code
            && self.failures.iter().any(|(known, _)| known == code)
    }

    pub(super) fn note_ending(&mut self, ending: &Ending, is_cancelled: bool) {
        let name = match ending {
            Ending::Answered | Ending::Failed(_) if is_cancelled => "cancelled",
            Ending::Answered => "answered",
            Ending::Failed(_) => "failed",
            Ending::Exited => "crashed",
            Ending::Silent => "silent",
            Ending::Killed => "killed",
            Ending::Abandoned => "stopped at a failure",
        };
        *self.endings.entry(name).or_default() += 1;
    }

    pub(super) fn note_run(&mut self, outcome: &Outcome, applicable: MarkSet) {
        self.runs += 1;
        self.applicable = self.applicable.union(applicable);
        let before = [GOAL, CHEAP_GOAL].map(|goal| self.distance(goal));
        let delivered: MarkSet = outcome.trial.marks().collect();
        self.delivered = self.delivered.union(delivered);
        for (violation, _) in &outcome.trial.violations {
            let is_new = !self.knows(&violation.code, delivered);
            *self.surprises.entry(violation.code.clone()).or_default() += usize::from(is_new);
        }
        // How a reply is sent is not put to the test if the agent gives up on that reply.
        let mut followed = MarkSet::default();
        for faults in outcome.trial.script.inputs.iter().map(|input| input.faults()) {
            let upsets: MarkSet = faults.iter().filter(|&mark| is_upset(mark)).collect();
            followed = followed.union(if upsets == MarkSet::default() { faults } else { upsets });
        }
        for mark in followed.iter() {
            let is_tested = delivered.contains(mark) && !outcome.was_cut_short;
            *self.aim.points.entry(mark).or_default() += 1 + usize::from(is_tested);
        }
        for (index, goal) in [GOAL, CHEAP_GOAL].into_iter().enumerate() {
            if self.distance(goal) < before[index] {
                self.last_gain[index] = self.runs;
            }
        }
    }

    /// The faults that this agent can be given.
    pub fn reachable(&self) -> Vec<Mark> {
        let forgets = self.aim.remembers == Some(false);
        let is_reachable = |&mark: &Mark| match self.delivered.contains(mark) {
            true => true,
            // One that was tried in vain, such as an order of results where calls never overlap.
            false => self.aim.level(mark) == 0 && !(forgets && KILLS.contains(&mark)),
        };
        let mut marks: Vec<_> =
            self.applicable.union(self.delivered).iter().filter(is_reachable).collect();
        marks.sort_by_key(|mark| mark.group() as usize);
        marks
    }

    /// Whether it streams or has a tool that samploop plays.
    pub fn could_be_kept_waiting(&self) -> bool {
        self.applicable.contains(Mark::StreamDropped) || !self.aim.served.is_empty()
    }

    /// How many deliveries are missing. A fault that is part of a known failure has done its job.
    fn distance(&self, goal: usize) -> usize {
        let forgets = self.aim.remembers == Some(false);
        let is_due = |mark: &Mark| {
            let is_known = self.aim.failures.iter().any(|faults| faults.contains(*mark));
            !(is_known && self.aim.level(*mark) > 0 || forgets && KILLS.contains(mark))
        };
        self.applicable
            .iter()
            .filter(is_due)
            .map(|mark| goal.saturating_sub(self.aim.level(mark)))
            .sum()
    }

    /// Whether a search that has taken this long may stop.
    pub fn is_enough(&self, elapsed: Duration) -> bool {
        let index = usize::from(elapsed < CHEAP_TIME);
        let is_stuck = self.runs - self.last_gain[index] >= MAX_IDLE_RUNS << (2 * index);
        is_stuck || self.runs >= OPENING && self.distance([GOAL, CHEAP_GOAL][index]) == 0
    }

    /// Why finding nothing would say too little. `is_counted` is whether the user said how many runs.
    pub fn shortfall(&self, subject: &Subject, is_counted: bool) -> Option<String> {
        let missing = self.undelivered();
        if !self.aim.called.values().any(|&has_answered| has_answered) {
            Some("the agent never sent a tool's result back, so there was no loop to test".into())
        } else if subject.acp && !self.has_run_a_tool {
            Some("the agent never ran one of samploop's tools, so there was no loop to test".into())
        } else if !self.endings.contains_key("answered") {
            Some("the agent never ended a turn with an answer, even when nothing went wrong".into())
        } else if !missing.is_empty() && (!is_counted || self.delivered == MarkSet::default()) {
            Some(format!(
                "these faults were never delivered: {missing}. Give it longer with --for or --seeds"
            ))
        } else {
            None
        }
    }

    pub fn undelivered(&self) -> String {
        let missing = self.reachable().into_iter().filter(|&mark| !self.delivered.contains(mark));
        missing.map(Mark::name).collect::<Vec<_>>().join(", ")
    }

    /// Sentences on what was reached and what was not.
    pub fn remarks(&self, subject: &Subject) -> Vec<String> {
        let Aim { limit, remembers, has_shrunk_history, served, .. } = &self.aim;
        let endings = self.endings.iter().map(|(name, times)| format!("{times}\u{a0}{name}"));
        let mut shown = vec![format!("Turns: {}.", endings.collect::<Vec<_>>().join(", "))];
        shown
            .extend(limit.map(|limit| format!("It stops after {}.", count(limit as u64, "round"))));
        shown.push(format!(
            "Its history {}.",
            if *has_shrunk_history { "shrank" } else { "never shrank" }
        ));
        shown.extend(remembers.map(|remembers| {
            format!(
                "A conversation {} a kill.",
                if remembers { "outlives" } else { "does not outlive" }
            )
        }));

        let missing = self.undelivered();
        let withheld = Vec::from_iter(self.withheld.iter().map(String::as_str)).join(", ");
        let gaps = [
            (!missing.is_empty()).then(|| format!("Never delivered: {missing}.")),
            (!subject.converses())
                .then(|| "Not tested: later turns, cancels and kills, which need --worker.".into()),
            (subject.converses() && !subject.cancel)
                .then(|| "Not tested: cancels, which need --cancel.".into()),
            (!self.applicable.contains(Mark::StreamDropped))
                .then(|| "Not tested: streams, as the agent asked for none.".into()),
            (!withheld.is_empty())
                .then(|| format!("Not called, for want of consent or of valid input: {withheld}.")),
            served.is_empty().then(|| {
                "Not tested: what runs, and tools that fail, which need SAMPLOOP_TOOLS_URL.".into()
            }),
            (subject.acp && self.aim.asked_about.is_empty())
                .then(|| "Not tested: denials, since it never asked for permission.".into()),
            self.load_error
                .as_ref()
                .map(|error| format!("Not tested: a loaded conversation, since {error}.")),
            self.loses_tools.then(|| {
                "Not tested: calls after a kill, since it then no longer offered the tools.".into()
            }),
            self.strays().map(|strays| format!("Part of the agent went untested. {strays}.")),
        ];
        [shown.join(" ")].into_iter().chain(gaps.into_iter().flatten()).collect()
    }

    /// The same as [`remarks`](Self::remarks), for a program.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "turns": self.endings,
            "limit": self.aim.limit,
            "history_shrank": self.aim.has_shrunk_history,
            "outlives_a_kill": self.aim.remembers,
            "served_tools": Vec::from_iter(self.aim.served.keys()),
        })
    }

    /// A sentence, less its full stop, on the requests that were not served.
    pub(super) fn strays(&self) -> Option<String> {
        let strays = Vec::from_iter(self.strays.iter().map(String::as_str)).join(", ");
        (!strays.is_empty())
            .then(|| format!("It asked for {strays}, which samploop does not serve"))
    }
}
