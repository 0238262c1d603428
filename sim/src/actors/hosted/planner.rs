//! Decides one run: the user's turns, and what kind of reply each request gets.

use std::{collections::VecDeque, rc::Rc};

use samploop::Mode;

use super::{
    Action, Aim, Errors, Input, Offered, PRESENTATION, Powers, Scenario,
    draft::Draft,
    faults::{LOADS, Occasion, UPSETS, breaks_the_stream},
};
use crate::{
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
        draft.marks.extend((upset == Some(Mark::EmptyError)).then_some(Mark::ToolError));
        let level = upset.map_or(0, |upset| self.aim.deliveries(upset));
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
        Scenario::Endless | Scenario::AtTheLimit => vec![Endless],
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
        _ if breaks_the_stream(upset) => level < 5 || choices.chance("in a call", 70),
        _ => true,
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
