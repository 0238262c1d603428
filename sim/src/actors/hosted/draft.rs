//! Plans one reply: its faults, its calls, and how each of them ends.

use std::rc::Rc;

use serde_json::json;

use super::{
    Action, Call, Input, Offered, Response, Scenario,
    faults::{
        ALL, LIKELIEST, Occasion, RARE, are_rivals, breaks_the_stream, is_of_a_call, is_upset,
        needs_siblings, plainer,
    },
    input::LARGE_BATCH,
};
use crate::{
    engine::{Step, choice::Choices},
    mark::{Mark, MarkSet},
};

/// Where a stream breaks, the first few times. The first is in a call, the second before it.
const PERCENTS: [u8; 6] = [75, 25, 0, 100, 60, 90];

/// How many forms of a fault are tried.
const VARIANTS: usize = 3;

/// The faults of the reply that is being made.
pub(super) struct Draft<'a> {
    pub occasion: Occasion<'a>,
    /// Those that this request can be given.
    pub open: MarkSet,
    /// Those of the earlier replies.
    pub used: MarkSet,
    pub marks: Vec<Mark>,
}

impl Draft<'_> {
    /// Whether `mark` can join the others without showing a known failure again. An upset gets a
    /// few more tries, as what follows it differs from run to run.
    fn takes(&self, choices: &Choices<'_>, mark: Mark) -> bool {
        let aim = self.occasion.aim;
        let so_far = self.used.union(self.marks.iter().copied().collect());
        let is_known = |mark| aim.repeats_a_failure(so_far, mark);
        let is_spent = (is_known(mark) || plainer(mark).is_some_and(is_known))
            && (!is_upset(mark) || aim.level(mark) > 2);
        self.open.contains(mark)
            && choices.permits(mark)
            && !is_spent
            && !(aim.is_early() && RARE.contains(&mark))
            && !(needs_siblings(mark) && is_known(Mark::ParallelCalls))
            && self.marks.iter().all(|&other| other != mark && !are_rivals(mark, other))
    }

    /// One of the faults in `menu` that have been delivered least.
    pub fn least(&self, choices: &mut Choices<'_>, menu: &[Mark]) -> Option<Mark> {
        self.least_by(choices, menu, |mark| self.occasion.aim.level(mark))
    }

    fn least_by<Rank: Ord>(
        &self,
        choices: &mut Choices<'_>,
        menu: &[Mark],
        rank: impl Fn(Mark) -> Rank,
    ) -> Option<Mark> {
        let ranks: Vec<_> =
            menu.iter().map(|&mark| self.takes(choices, mark).then(|| rank(mark))).collect();
        let lowest = ranks.iter().flatten().min()?;
        let weights: Vec<_> =
            ranks.iter().map(|rank| u32::from(rank.as_ref() == Some(lowest))).collect();
        Some(menu[choices.pick("fault", &weights)])
    }

    /// An upset that ends the task goes after those that do not.
    pub fn upset(&self, choices: &mut Choices<'_>) -> Option<Mark> {
        let aim = self.occasion.aim;
        let has_called = self.has_results();
        let is_due = |&mark: &Mark| {
            is_upset(mark) && mark != Mark::NeverStops && (mark != Mark::ReusedId || has_called)
        };
        let menu: Vec<_> = ALL.iter().copied().filter(is_due).collect();
        self.least_by(choices, &menu, |mark| {
            let level = aim.level(mark);
            let ends_it = !self.occasion.powers.converses && !aim.survived.contains(mark);
            let place = LIKELIEST.iter().position(|&it| it == mark && level < 2);
            (level, ends_it, place.unwrap_or(usize::MAX))
        })
    }

    fn has_results(&self) -> bool {
        let mut parts = self.occasion.request.turns.iter().flat_map(|turn| &turn.parts);
        parts.any(|part| part.as_use().is_some())
    }

    /// Adds what real replies nearly always have, each half of the time.
    fn add_usual(&mut self, choices: &mut Choices<'_>, usual: &[Mark]) {
        for &mark in usual {
            if self.takes(choices, mark) && choices.chance(mark.name(), 50) {
                self.marks.push(mark);
            }
        }
    }

    pub fn add_extras(
        &mut self,
        choices: &mut Choices<'_>,
        scenario: Scenario,
        upset: Option<Mark>,
    ) {
        let extras = match (scenario, upset) {
            (Scenario::Plain | Scenario::Endless | Scenario::AtTheLimit, _) => return,
            (_, Some(_)) => 0,
            (Scenario::Dense, _) => 4,
            (Scenario::Long, _) => choices.one_of("extras", [0, 0, 1]),
            (Scenario::Upset, _) => choices.one_of("extras", [0, 1, 2, 3]),
        };
        let menu: Vec<_> = ALL.iter().copied().filter(|&mark| !is_upset(mark)).collect();
        for _ in 0..extras {
            let extra = self.least(choices, &menu);
            self.marks.extend(extra);
        }
        if scenario == Scenario::Long && choices.chance("fill the window", 20) {
            let menu = [Mark::LargeBatch, Mark::LongText, Mark::LargeUsage, Mark::HugeResult];
            let load = self.least(choices, &menu);
            self.marks.extend(load);
        }
        let aim = self.occasion.aim;
        if upset.is_some_and(|upset| breaks_the_stream(upset) && aim.deliveries(upset) == 1) {
            for lead in [Mark::Reasoning, Mark::TextBesideUses] {
                let lead = self.least(choices, &[lead]);
                self.marks.extend(lead);
            }
        }
        // An agent that knows calls by their ids may take the earlier result for this call's.
        if upset.is_some_and(is_of_a_call)
            && aim.survived.contains(Mark::ReusedId)
            && self.has_results()
        {
            self.add_usual(choices, &[Mark::ReusedId]);
        }
        self.add_usual(choices, &[Mark::Reasoning, Mark::UnaskedSummary, Mark::TextBesideUses]);
    }

    pub fn without_calls(
        mut self,
        choices: &mut Choices<'_>,
        scenario: Scenario,
        upset: Option<Mark>,
    ) -> Input {
        if scenario != Scenario::Plain && upset != Some(Mark::EmptyReply) {
            self.add_usual(choices, &[Mark::Reasoning, Mark::UnaskedSummary]);
        }
        if scenario == Scenario::Long && upset.is_none() && choices.chance("fill the window", 20) {
            let load = self.least(choices, &[Mark::LongText, Mark::LargeUsage]);
            self.marks.extend(load);
        }
        self.finish(choices, upset, Vec::new())
    }

    /// `earlier` is the number of calls so far, and the tool of the last.
    pub fn with_calls(
        self,
        choices: &mut Choices<'_>,
        scenario: Scenario,
        upset: Option<Mark>,
        (earlier, last_tool): (usize, Option<&str>),
    ) -> Input {
        let count = self.count(choices, scenario, upset);
        let target = match upset.map(|upset| self.occasion.aim.deliveries(upset)) {
            Some(0) => count - 1,
            Some(2) => 0,
            _ => choices.below("which call", count),
        };
        let of_target: Vec<_> = self.marks.iter().copied().filter(|&it| is_of_a_call(it)).collect();
        let tool = self.tool(choices, last_tool, &self.marks);
        // Two calls of one tool are the hardest to keep apart.
        let is_all_one_tool =
            self.marks.contains(&Mark::SameToolTwice) || self.marks.contains(&Mark::OutOfOrder);

        let call = |index| {
            let is_same = index == target || is_all_one_tool;
            let tool = if is_same { tool } else { self.tool(choices, None, &[]) };
            let marks = if index == target { &of_target[..] } else { &[] };
            let arguments = match marks.contains(&Mark::NoArguments) {
                true => json!({}),
                false => tool.arguments(earlier + index),
            };
            let action = Call { tool: tool.name.clone(), arguments };
            Step { action, marks: marks.into() }
        };
        let mut calls: Vec<_> = (0..count).map(call).collect();
        // Twins cannot be told apart, so they come only on purpose.
        for index in (0..count).rev().filter(|&index| index != target) {
            if calls.iter().filter(|other| other.action == calls[index].action).count() > 1 {
                calls.remove(index);
            }
        }
        if self.marks.contains(&Mark::IdenticalCalls)
            && let Some(twin) = calls.iter().find(|call| call.marks.is_empty())
        {
            calls.push(twin.clone());
        }
        self.finish(choices, upset, calls)
    }

    /// An upset comes after a sound call the first time, then alone, and then before one.
    fn count(&self, choices: &mut Choices<'_>, scenario: Scenario, upset: Option<Mark>) -> usize {
        let level = upset.map(|upset| self.occasion.aim.deliveries(upset));
        match level {
            _ if self.marks.contains(&Mark::LargeBatch) => {
                choices.one_of("batch", [12, 12, 9, LARGE_BATCH])
            }
            _ if self.marks.iter().any(|&mark| needs_siblings(mark)) => {
                2 + choices.below("calls", 2)
            }
            _ if scenario == Scenario::Plain || !self.takes(choices, Mark::ParallelCalls) => 1,
            Some(0) if scenario == Scenario::Endless => 1,
            _ if scenario == Scenario::Endless => 3,
            Some(0 | 2) => 2,
            Some(1) => 1,
            _ => choices.one_of("calls", [1, 1, 1, 2, 2, 3]),
        }
    }

    /// A tool that suits `marks`: a new one, or else often the `last` again, or one that is served.
    fn tool(&self, choices: &mut Choices<'_>, last: Option<&str>, marks: &[Mark]) -> &Offered {
        let Occasion { tools, aim, .. } = self.occasion;
        let weight = |tool: &Rc<Offered>| match aim.called.get(&tool.name) {
            _ if !marks.iter().all(|&mark| self.occasion.suits(tool, mark)) => 0,
            _ if marks.contains(&Mark::NoArguments) && tool.accepts(&json!({})) => 10_000,
            _ if marks.iter().any(|&mark| needs_siblings(mark)) && !tool.varies() => 1,
            None => 1_000,
            Some(false) => 1,
            Some(true) if last == Some(&tool.name) => 100,
            Some(true) if aim.served.contains_key(&tool.name) => 100,
            Some(true) => 40,
        };
        &tools[choices.pick("tool", &tools.iter().map(weight).collect::<Vec<_>>())]
    }

    fn finish(
        &self,
        choices: &mut Choices<'_>,
        upset: Option<Mark>,
        calls: Vec<Step<Call>>,
    ) -> Input {
        let pause =
            self.marks.iter().find(|&&it| it == Mark::StreamStalls || breaks_the_stream(it));
        let percent = pause.map(|&pause| match PERCENTS.get(self.occasion.aim.deliveries(pause)) {
            Some(&percent) => percent,
            None => choices.below("percent", 101) as u8,
        });
        let variant = match upset.map(|upset| self.occasion.aim.deliveries(upset)) {
            Some(deliveries) if deliveries < VARIANTS => deliveries,
            None if self.occasion.aim.is_early() || !self.marks.contains(&Mark::TextBesideUses) => {
                0
            }
            _ => choices.below("variant", VARIANTS),
        };
        let variant = (variant > 0).then_some(variant as u8);
        let is_implied = |mark| matches!(mark, Mark::ParallelCalls | Mark::LargeBatch);
        let marks = self.marks.iter().copied().filter(|&it| !is_of_a_call(it) && !is_implied(it));
        Input {
            action: Action::Reply(Response { calls, percent, variant }),
            marks: marks.collect(),
        }
    }
}
