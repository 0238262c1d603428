//! Decides one run: the user's turns, and what kind of reply each request gets.

use std::{collections::VecDeque, rc::Rc};

use samploop::Mode;

use super::{
    Action, Aim, Errors, Input, Offered, Powers, Scenario,
    draft::Draft,
    faults::{ALL, OF_SUMMARIES, Occasion, PERSISTENT, breaks_the_stream},
};
use crate::{
    actors::model::needs_calls,
    engine::choice::Choices,
    formats::{Failure, Request},
    mark::{Mark, MarkSet},
};

const MAX_ROUNDS_TO_A_LIMIT: usize = 64;

/// What the model does with one request. When a turn has no more of these, it answers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Calls,
    Upset,
    /// The last upset once more, if it is one that can persist.
    Again,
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
    last_upset: Option<Mark>,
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
            false => vec![task(choices, scenario, &aim)],
        };
        // Only two scenarios are meant to meet the agent's limit.
        let room = aim.limit.map_or(usize::MAX, |limit| limit.saturating_sub(1).max(1));
        turns.iter_mut().for_each(|rounds| rounds.truncate(room));
        if scenario == Scenario::AtTheLimit {
            turns[0] =
                [vec![Round::Calls; room.min(MAX_ROUNDS_TO_A_LIMIT)], vec![Round::Upset]].concat();
        }
        Self {
            aim,
            powers,
            scenario,
            turns: turns.into(),
            rounds: VecDeque::new(),
            prompts: 0,
            calls: 0,
            last_tool: None,
            last_upset: None,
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
        let open: MarkSet = ALL.iter().copied().filter(|&mark| occasion.allows(mark)).collect();
        self.applicable = self.applicable.union(open);

        let mut draft = Draft { occasion, open, used: self.used, marks: Vec::new() };
        let round = self.rounds.pop_front();
        let upset = match round {
            _ if request.mode == Mode::None => {
                let disobeys = self.scenario != Scenario::Plain && choices.chance("disobey", 50);
                draft.least(choices, &[Mark::UseUnderNone]).filter(|_| disobeys)
            }
            Some(Round::Upset) if self.overflows(choices) => {
                draft.least(choices, &[Mark::ContextOverflow])
            }
            Some(Round::Upset) => draft.upset(choices),
            Some(Round::Again) => {
                let last = self.last_upset.filter(|last| PERSISTENT.contains(last));
                last.and_then(|last| draft.least(choices, &[last]))
            }
            Some(Round::Endless) => draft.least(choices, &[Mark::NeverStops]),
            _ => None,
        };
        draft.marks.extend(upset);
        draft.marks.extend((upset == Some(Mark::EmptyError)).then_some(Mark::ToolError));
        let level = upset.map_or(0, |upset| self.aim.deliveries(upset));
        let is_cut_off = upset == Some(Mark::OnlyReasoning) && level % 2 == 1;
        draft.marks.extend(is_cut_off.then_some(Mark::TruncatedAnswer));
        let calls_tools = upset.map_or(round.is_some() && request.mode != Mode::None, |upset| {
            comes_with_calls(choices, upset, level)
        });
        let input = match upset.and_then(|upset| errors(choices, upset, level)) {
            Some(errors) => Input::of(Action::Error(errors)),
            None if calls_tools => {
                draft.add_extras(choices, self.scenario, upset);
                let last_tool = self.last_tool.as_deref();
                draft.with_calls(choices, self.scenario, upset, (self.calls, last_tool))
            }
            None => draft.without_calls(choices, self.scenario, upset),
        };

        self.last_upset = upset;
        self.kills_next |= upset == Some(Mark::KillBetweenTurns);
        self.note(&input);
        input.without([Mark::KillBetweenTurns].into_iter().collect())
    }

    /// A long run's upsets force a trim, until the agent has shown one. Then others come beside it.
    fn overflows(&self, choices: &mut Choices<'_>) -> bool {
        let has_window = self.aim.has_shrunk_history && !self.aim.is_early();
        self.scenario == Scenario::Long && !(has_window && choices.chance("at the window", 60))
    }

    /// What goes wrong with the run's first request for a summary. A request without tools counts as
    /// one only from an agent whose history has shrunk before.
    pub fn summarise(&mut self, choices: &mut Choices<'_>) -> Option<Input> {
        choices.row("summary", 0);
        let is_open = |&mark: &Mark| {
            self.aim.has_shrunk_history && (self.powers.cancels || mark != Mark::CancelInSummary)
        };
        let open: MarkSet = OF_SUMMARIES.into_iter().filter(is_open).collect();
        self.applicable = self.applicable.union(open);
        let is_new = |&mark: &Mark| !self.aim.repeats_a_failure(self.used, mark);
        let menu = open.iter().filter(|&mark| choices.permits(mark)).filter(is_new);
        let fault = menu.min_by_key(|&mark| self.aim.level(mark))?;
        let is_due = self.aim.level(fault) == 0 && !self.aim.is_early();
        if !is_due && !choices.chance("upset", 30) {
            return None;
        }
        let input = Input { action: Action::Summary {}, marks: [fault].into_iter().collect() };
        self.note(&input);
        Some(input)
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
fn task(choices: &mut Choices<'_>, scenario: Scenario, aim: &Aim) -> Vec<Round> {
    use Round::{Calls, Endless, Upset};
    match scenario {
        Scenario::Plain => vec![Calls],
        Scenario::Dense => vec![Calls; 6],
        Scenario::Endless | Scenario::AtTheLimit => vec![Endless],
        Scenario::Long => {
            let rounds = choices.one_of("rounds", [8, 12, 24]);
            [vec![Calls; rounds - 2], vec![Upset, Calls]].concat()
        }
        Scenario::Upset => {
            let before = choices.one_of("rounds before", [1, 0, 1, 2]);
            let rest = vec![Upset, Calls, Upset, Upset];
            [vec![Calls; before], upset(choices, aim), rest].concat()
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
        Scenario::Endless | Scenario::AtTheLimit => vec![vec![Endless], vec![Calls]],
        Scenario::Long => {
            let count = choices.one_of("turns", [6, 12, 20]);
            let mut turns: Vec<_> = (0..count).map(|_| calm(choices)).collect();
            for (index, rounds) in turns.iter_mut().enumerate().skip(2) {
                rounds.extend(
                    (index == count - 2 || choices.chance("overflow", 15)).then_some(Upset),
                );
            }
            turns
        }
        Scenario::Upset => {
            // Only a whole turn before a kill shows whether anything is remembered.
            let has_lead = aim.remembers.is_none() || choices.chance("turn before", 40);
            let mut turns = Vec::from_iter(has_lead.then(|| calm(choices)));
            let upsets = if aim.is_opening() { 4 } else { choices.one_of("upsets", [1, 1, 2, 3]) };
            for _ in 0..upsets {
                let after = vec![Calls; choices.below("rounds after", 2)];
                turns.push([calm(choices), upset(choices, aim), after].concat());
            }
            turns.push(vec![Calls; choices.below("last rounds", 2)]);
            turns
        }
    }
}

fn upset(choices: &mut Choices<'_>, aim: &Aim) -> Vec<Round> {
    let persists = !aim.is_early() && choices.chance("persists", 20);
    [vec![Round::Upset], vec![Round::Again; if persists { 3 } else { 0 }]].concat()
}

fn comes_with_calls(choices: &mut Choices<'_>, upset: Mark, level: usize) -> bool {
    match upset {
        Mark::EmptyReply
        | Mark::OnlyReasoning
        | Mark::CancelBeforeReply
        | Mark::KillBeforeReply => false,
        Mark::Refusal => level % 2 == 1,
        _ if breaks_the_stream(upset) => level < 5 || choices.chance("in a call", 70),
        _ => needs_calls(upset).unwrap_or(true),
    }
}

fn errors(choices: &mut Choices<'_>, upset: Mark, level: usize) -> Option<Errors> {
    // Agents wait longest after a rate limit, so that comes last.
    let failure = [Failure::Server, Failure::Overloaded, Failure::RateLimit][level % 3];
    let (failure, times) = match upset {
        Mark::RateLimited => (failure, 1),
        Mark::ErrorBurst => (failure, [12, 3, 6, 4][level % 4]),
        Mark::ContextOverflow => (Failure::ContextOverflow, 1 + choices.below("overflows", 3)),
        _ => return None,
    };
    Some(Errors { failure, times })
}
