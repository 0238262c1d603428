//! Decides one run: the user's turns, each reply of the model, and how each call ends.

use std::{collections::VecDeque, rc::Rc};

use samploop::Mode;
use serde_json::json;

use super::{
    Action, Aim, Call, Errors, Input, Offered, PRESENTATION, Powers, Response, Scenario,
    faults::{LOADS, Occasion, UPSETS, are_rivals, is_of_a_call, needs_siblings},
    input::LARGE_BATCH,
};
use crate::{
    engine::{Step, choice::Choices},
    formats::{Failure, Request},
    mark::{Mark, MarkSet},
};

/// Where a stream breaks, the first few times. Most is at stake once a call has begun.
const PERCENTS: [u8; 6] = [75, 0, 100, 40, 90, 15];

/// What the model does with one request. When a turn has no more of these, it answers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Calls,
    Upset,
    Endless,
}

pub(crate) struct Planner {
    aim: Aim,
    powers: Powers,
    scenario: Scenario,
    turns: VecDeque<Vec<Round>>,
    rounds: VecDeque<Round>,
    prompts: usize,
    calls: usize,
    last_tool: Option<String>,
    kills_next: bool,
    /// The faults in this run so far.
    used: MarkSet,
    /// Those that some request of this run could have been given.
    pub applicable: MarkSet,
}

impl Planner {
    pub fn new(choices: &mut Choices<'_>, scenario: Scenario, aim: Aim, powers: Powers) -> Self {
        let mut turns = match powers.converses {
            true => conversation(choices, scenario, &aim),
            false => vec![task(choices, scenario)],
        };
        // Only an endless model is meant to meet the agent's limit.
        let room = aim.limit.map_or(usize::MAX, |limit| limit.saturating_sub(1).max(1));
        turns.iter_mut().for_each(|rounds| rounds.truncate(room));
        Self {
            aim,
            powers,
            scenario,
            turns: turns.into(),
            rounds: VecDeque::new(),
            prompts: 0,
            calls: 0,
            last_tool: None,
            kills_next: false,
            used: MarkSet::default(),
            applicable: MarkSet::default(),
        }
    }

    /// The start of the next turn, if there is one.
    pub fn prompt(&mut self) -> Option<Input> {
        self.rounds = self.turns.pop_front()?.into();
        self.prompts += 1;
        let kill = std::mem::take(&mut self.kills_next).then_some(Mark::KillBetweenTurns);
        Some(Input { marks: kill.into_iter().collect(), ..Input::prompt(self.prompts) })
    }

    /// `tools` are those of the request that the model may call.
    pub fn respond(
        &mut self,
        choices: &mut Choices<'_>,
        request: &Request,
        tools: &[Rc<Offered>],
    ) -> Input {
        choices.row("reply", 0);
        let occasion = Occasion { request, tools, aim: &self.aim, powers: self.powers };
        let all = PRESENTATION.iter().chain(&LOADS).chain(&UPSETS).chain(&[Mark::NeverStops]);
        let open: MarkSet = all.copied().filter(|&mark| occasion.allows(mark)).collect();
        self.applicable = self.applicable.union(open);

        let mut draft = Draft { occasion, open, used: self.used, marks: Vec::new() };
        let round = self.rounds.pop_front();
        let upset = match round {
            _ if request.mode == Mode::None => {
                let disobeys = self.scenario != Scenario::Plain && choices.chance("disobey", 50);
                draft.least(choices, &[Mark::UseUnderNone]).filter(|_| disobeys)
            }
            Some(Round::Upset) if self.scenario == Scenario::Long => {
                draft.least(choices, &[Mark::ContextOverflow])
            }
            Some(Round::Upset) => draft.upset(choices),
            Some(Round::Endless) => draft.least(choices, &[Mark::NeverStops]),
            _ => None,
        };
        draft.marks.extend(upset);
        let level = upset.map_or(0, |upset| self.aim.level(upset));
        let calls_tools = upset.map_or(round.is_some() && request.mode != Mode::None, |upset| {
            comes_with_calls(choices, upset, level)
        });
        let input = match upset.and_then(|upset| errors(choices, upset, level)) {
            Some(errors) => Input::of(Action::Error(errors)),
            None if calls_tools => {
                draft.dress(choices, self.scenario, upset);
                let last_tool = self.last_tool.as_deref();
                draft.with_calls(choices, self.scenario, upset, (self.calls, last_tool))
            }
            None => draft.without_calls(choices, self.scenario, upset),
        };

        self.kills_next |= upset == Some(Mark::KillBetweenTurns);
        self.note(&input);
        input.without([Mark::KillBetweenTurns].into_iter().collect())
    }

    /// So that the rest of the run turns to other faults and other tools.
    fn note(&mut self, input: &Input) {
        self.used = self.used.union(input.faults());
        for mark in input.faults().iter() {
            *self.aim.points.entry(mark).or_default() += 2;
        }
        for call in input.calls() {
            self.calls += 1;
            self.aim.called.entry(call.action.tool.clone()).or_insert(true);
            self.last_tool = Some(call.action.tool.clone());
        }
    }
}

/// The rounds of an agent that does one task. It is dear to start, so it gets all that fits.
fn task(choices: &mut Choices<'_>, scenario: Scenario) -> Vec<Round> {
    use Round::{Calls, Endless, Upset};
    match scenario {
        Scenario::Plain => vec![Calls],
        Scenario::Dense => vec![Calls; 6],
        Scenario::Endless => vec![Endless],
        Scenario::Long => {
            let rounds = choices.one_of("rounds", [8, 12, 24]);
            [vec![Calls; rounds - 2], vec![Upset, Calls]].concat()
        }
        Scenario::Upset => {
            let before = choices.one_of("rounds before", [1, 0, 1, 2]);
            [vec![Calls; before], vec![Upset, Upset, Calls, Upset, Upset]].concat()
        }
    }
}

/// The rounds of each turn. Whatever goes wrong, a turn follows, to show what was left behind.
fn conversation(choices: &mut Choices<'_>, scenario: Scenario, aim: &Aim) -> Vec<Vec<Round>> {
    use Round::{Calls, Endless, Upset};
    let calm = |choices: &mut Choices<'_>| vec![Calls; choices.one_of("rounds", [1, 0, 1, 2])];
    match scenario {
        Scenario::Plain => vec![vec![Calls]; 2],
        Scenario::Dense => vec![vec![Calls; 4], vec![Calls; 3], Vec::new()],
        Scenario::Endless => vec![vec![Endless], vec![Calls]],
        Scenario::Long => {
            let count = choices.one_of("turns", [6, 12, 20]);
            let mut turns: Vec<_> = (0..count).map(|_| calm(choices)).collect();
            turns[count - 2].push(Upset);
            turns
        }
        Scenario::Upset => {
            // Only a whole turn before a kill shows whether anything is remembered.
            let has_lead = aim.remembers.is_none() || choices.chance("turn before", 40);
            let mut turns = Vec::from_iter(has_lead.then(|| calm(choices)));
            for _ in 0..choices.one_of("upsets", [1, 2, 2, 3]) {
                let after = vec![Calls; choices.below("rounds after", 2)];
                turns.push([calm(choices), vec![Upset], after].concat());
            }
            turns.push(vec![Calls; choices.below("last rounds", 2)]);
            turns
        }
    }
}

fn comes_with_calls(choices: &mut Choices<'_>, upset: Mark, level: usize) -> bool {
    match upset {
        Mark::EmptyReply
        | Mark::OnlyReasoning
        | Mark::TruncatedAnswer
        | Mark::TextUnderRequired
        | Mark::CancelBeforeReply
        | Mark::KillBeforeReply => false,
        Mark::Refusal => level % 2 == 1,
        _ if breaks_the_stream(upset) => level < 3 || choices.chance("in a call", 70),
        _ => true,
    }
}

fn breaks_the_stream(mark: Mark) -> bool {
    matches!(
        mark,
        Mark::StreamError | Mark::StreamEnds | Mark::StreamDropped | Mark::CancelInStream
    )
}

fn errors(choices: &mut Choices<'_>, upset: Mark, level: usize) -> Option<Errors> {
    // Agents wait longest after a rate limit, so that comes last.
    let failure = [Failure::Server, Failure::Overloaded, Failure::RateLimit][level % 3];
    let (failure, times) = match upset {
        Mark::RateLimited => (failure, 1),
        Mark::ErrorBurst => (failure, [12, 3, 6, 4][level % 4]),
        Mark::ContextOverflow => (Failure::ContextOverflow, 1 + choices.below("overflows", 2)),
        _ => return None,
    };
    Some(Errors { failure, times })
}

/// The faults of the reply that is being made.
struct Draft<'a> {
    occasion: Occasion<'a>,
    /// Those that this request can be given.
    open: MarkSet,
    /// Those of the earlier replies.
    used: MarkSet,
    marks: Vec<Mark>,
}

impl Draft<'_> {
    /// Whether `mark` can join the others without showing a known failure again. An upset gets a
    /// few more tries, as what follows it differs from run to run.
    fn takes(&self, choices: &Choices<'_>, mark: Mark) -> bool {
        let aim = self.occasion.aim;
        let so_far = self.used.union(self.marks.iter().copied().collect());
        let is_known = |mark| aim.repeats_a_failure(so_far, mark);
        let is_spent = is_known(mark) && (!super::is_upset(mark) || aim.level(mark) > 2);
        self.open.contains(mark)
            && choices.permits(mark)
            && !is_spent
            && !(needs_siblings(mark) && is_known(Mark::ParallelCalls))
            && self.marks.iter().all(|&other| other != mark && !are_rivals(mark, other))
    }

    /// One of the faults in `menu` that have been delivered least.
    fn least(&self, choices: &mut Choices<'_>, menu: &[Mark]) -> Option<Mark> {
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
    fn upset(&self, choices: &mut Choices<'_>) -> Option<Mark> {
        let aim = self.occasion.aim;
        let menu = UPSETS.iter().copied();
        let has_called = self.used.contains(Mark::ParallelCalls) || self.has_results();
        let menu: Vec<_> = menu.filter(|&mark| mark != Mark::ReusedId || has_called).collect();
        self.least_by(choices, &menu, |mark| {
            (aim.level(mark), !self.occasion.powers.converses && !aim.survived.contains(mark))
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

    fn dress(&mut self, choices: &mut Choices<'_>, scenario: Scenario, upset: Option<Mark>) {
        let extras = match (scenario, upset) {
            (Scenario::Plain | Scenario::Endless, _) => return,
            (_, Some(_)) => 0,
            (Scenario::Dense, _) => 4,
            (Scenario::Long, _) => choices.one_of("extras", [0, 0, 1]),
            (Scenario::Upset, _) => choices.one_of("extras", [0, 1, 2, 3]),
        };
        let menu = [&PRESENTATION[..], &LOADS].concat();
        for _ in 0..extras {
            let extra = self.least(choices, &menu);
            self.marks.extend(extra);
        }
        if scenario == Scenario::Long && choices.chance("fill the window", 20) {
            let menu = [Mark::LargeBatch, Mark::LongText, Mark::LargeUsage, Mark::HugeResult];
            let load = self.least(choices, &menu);
            self.marks.extend(load);
        }
        self.add_usual(choices, &[Mark::Reasoning, Mark::TextBesideUses]);
    }

    fn without_calls(
        mut self,
        choices: &mut Choices<'_>,
        scenario: Scenario,
        upset: Option<Mark>,
    ) -> Input {
        if scenario != Scenario::Plain && upset != Some(Mark::EmptyReply) {
            self.add_usual(choices, &[Mark::Reasoning]);
        }
        if scenario == Scenario::Long && upset.is_none() && choices.chance("fill the window", 20) {
            let load = self.least(choices, &[Mark::LongText, Mark::LargeUsage]);
            self.marks.extend(load);
        }
        self.finish(choices, Vec::new())
    }

    /// `earlier` is the number of calls so far, and the tool of the last.
    fn with_calls(
        self,
        choices: &mut Choices<'_>,
        scenario: Scenario,
        upset: Option<Mark>,
        (earlier, last_tool): (usize, Option<&str>),
    ) -> Input {
        let count = self.count(choices, scenario, upset);
        let is_first_try = upset.is_some_and(|upset| self.occasion.aim.level(upset) == 0);
        let target = if is_first_try { count - 1 } else { choices.below("which call", count) };
        let of_target: Vec<_> = self.marks.iter().copied().filter(|&it| is_of_a_call(it)).collect();
        let tool = self.tool(choices, last_tool, &self.marks);
        // Two calls of one tool are the hardest to keep apart.
        let is_all_one_tool =
            self.marks.contains(&Mark::SameToolTwice) || self.marks.contains(&Mark::OutOfOrder);

        let call = |index| {
            let is_same = index == target || is_all_one_tool;
            let tool = if is_same { tool } else { self.tool(choices, None, &[]) };
            let marks = if index == target { &of_target[..] } else { &[] };
            let invalid = marks.contains(&Mark::InvalidInput).then(|| {
                tool.invalid.get(choices.below("invalid input", tool.invalid.len())).cloned()
            });
            let arguments = match marks.contains(&Mark::NoArguments) {
                true => json!({}),
                false => tool.arguments(earlier + index),
            };
            let action = Call { tool: tool.name.clone(), arguments, invalid: invalid.flatten() };
            Step { action, marks: marks.into() }
        };
        let mut calls: Vec<_> = (0..count).map(call).collect();
        // Twins cannot be told apart, and an agent may rightly run only one.
        for index in (0..count).rev().filter(|&index| index != target) {
            if calls.iter().filter(|other| other.action == calls[index].action).count() > 1 {
                calls.remove(index);
            }
        }
        self.finish(choices, calls)
    }

    /// An upset comes beside a sound call the first time, and alone the second.
    fn count(&self, choices: &mut Choices<'_>, scenario: Scenario, upset: Option<Mark>) -> usize {
        let level = upset.map(|upset| self.occasion.aim.level(upset));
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
            Some(0) => 2,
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

    fn finish(&self, choices: &mut Choices<'_>, calls: Vec<Step<Call>>) -> Input {
        let pause =
            self.marks.iter().find(|&&it| it == Mark::StreamStalls || breaks_the_stream(it));
        let percent = pause.map(|&pause| match PERCENTS.get(self.occasion.aim.level(pause)) {
            Some(&percent) => percent,
            None => choices.below("percent", 101) as u8,
        });
        let is_implied =
            |mark| matches!(mark, Mark::ParallelCalls | Mark::SameToolTwice | Mark::LargeBatch);
        let marks = self.marks.iter().copied().filter(|&it| !is_of_a_call(it) && !is_implied(it));
        Input { action: Action::Reply(Response { calls, percent }), marks: marks.collect() }
    }
}
