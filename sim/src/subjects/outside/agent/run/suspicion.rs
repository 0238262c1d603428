//! Judges how a turn ended.
//!
//! An agent may stop at a limit of its own, or refuse a call for a reason of its own, and neither
//! can be seen from outside. So a stop or a refusal is only a suspicion, which holds if the agent
//! gets further when the same replies are sent plainly.

use samploop::admit::{Level, Rule};

use super::{Ending, Run, Script};
use crate::{
    actors::hosted::{Input, Role, Standing, is_upset, role},
    engine::Violation,
    judge::{Invariant, agent::Issued},
    mark::{Mark, MarkSet},
    subjects::outside::process::lock,
};

/// An agent may refuse a call with one of these, but not report success without answering it.
const FLAWS: [Mark; 4] =
    [Mark::UnknownTool, Mark::InvalidInput, Mark::BadArguments, Mark::NoArguments];

/// After these an agent may back off for as long as it likes.
const PROVIDER_FAILURES: [Mark; 11] = [
    Mark::RateLimited,
    Mark::ErrorBurst,
    Mark::ContextOverflow,
    Mark::StreamError,
    Mark::StreamEnds,
    Mark::StreamDropped,
    Mark::StreamHangs,
    Mark::BlankAnswer,
    Mark::ToolStopWithoutUse,
    Mark::EmptyReply,
    Mark::OnlyReasoning,
];

pub struct Suspicion {
    pub violation: Violation,
    /// How many events there had been.
    pub events: usize,
    /// The steps up to then, and the same steps sent plainly.
    pub script: Script,
    pub plain: Script,
    claim: Claim,
    /// The tool whose call was refused, if that is the suspicion.
    pub refusing: Option<String>,
}

/// What did not happen.
#[derive(Clone, Copy)]
enum Claim {
    /// A result for the call of this number, and one that is no failure.
    Result(usize),
    Success(usize),
    /// An answer in the turn of this number.
    Answer(usize),
    /// A failure of the turn of this number.
    Failure(usize),
}

/// How far a run got.
pub struct Progress {
    /// For each call, whether the model was told that it failed, if it was told anything.
    failures: Vec<Option<bool>>,
    endings: Vec<Ending>,
}

impl Progress {
    pub(super) fn of(calls: &[Issued], endings: &[Ending]) -> Self {
        Self {
            failures: calls.iter().map(|call| call.told_failure).collect(),
            endings: endings.into(),
        }
    }

    /// Whether this run, made without the suspects, got further.
    pub fn confirms(&self, suspicion: &Suspicion) -> bool {
        match suspicion.claim {
            Claim::Result(call) => self.failures.get(call).is_some_and(Option::is_some),
            Claim::Success(call) => self.failures.get(call) == Some(&Some(false)),
            Claim::Answer(turn) => self.endings.get(turn) == Some(&Ending::Answered),
            Claim::Failure(turn) => matches!(self.endings.get(turn), Some(Ending::Failed(_))),
        }
    }
}

impl Run<'_, '_> {
    pub(super) fn judge_ending(&mut self, ending: &Ending) {
        let last = self.turn.last.as_ref().map(Input::faults).unwrap_or_default();
        match ending {
            _ if self.is_over => {}
            Ending::Exited => {
                self.blame_for(Invariant::Crash, "the worker exits in the middle of a conversation")
            }
            // It got plain text where it may have wanted JSON, and may be backing off.
            Ending::Silent
                if self.agent.subject.acp && self.turn.asked_aside && self.turn.requests > 1 => {}
            Ending::Failed(_) if self.turn.chose_to_stop => self.learn_limits(),
            Ending::Silent if self.turn.faults.contains(Mark::SummaryFails) => {
                lock(&self.agent.shared.seen).aim.slow.insert(Mark::SummaryFails);
            }
            Ending::Silent if PROVIDER_FAILURES.iter().any(|&mark| last.contains(mark)) => {
                lock(&self.agent.shared.seen)
                    .aim
                    .slow
                    .extend(last.iter().filter(|&it| is_upset(it)));
            }
            Ending::Silent => {
                let timeout = humantime::format_duration(self.agent.timeout);
                let message =
                    format!("it neither goes on nor ends its turn within {timeout} (--timeout)");
                self.blame_for(Invariant::NeverEnds, message);
            }
            Ending::Failed(error) if self.turn.all_requests == 0 => self.judge_stuck(error),
            Ending::Answered | Ending::Failed(_) if !self.turn.is_cancelled => {
                self.learn_limits();
                self.suspect_stop(ending, last);
                self.suspect_refusal();
            }
            _ => {}
        }
    }

    /// A budget that is spent may end a conversation for good, but a turn that went wrong may not,
    /// and nor may one plain turn.
    fn judge_stuck(&mut self, error: &str) {
        let faults = self.trial.script.faults();
        let spends = [Mark::LargeUsage, Mark::LongText, Mark::HugeResult, Mark::NeverStops];
        let is_second_plain_turn =
            faults == MarkSet::default() && self.endings == [Ending::Answered];
        let has_spent = spends.iter().any(|&mark| faults.contains(mark));
        if is_second_plain_turn || faults.iter().any(is_upset) && !has_spent {
            let message = format!("the next turn fails before it asks the model: {error}");
            self.blame_for(Invariant::ConversationStuck, message);
            self.is_over = true;
        }
    }

    /// The calls of the last reply, if no request has followed it.
    fn unanswered(&self) -> std::ops::Range<usize> {
        let (count, end) = (
            self.turn.last.as_ref().map_or(0, |last| last.calls().len()),
            self.observer.calls.len(),
        );
        let last = end.saturating_sub(count)..end;
        let is_answered =
            self.observer.calls[last.clone()].iter().any(|call| call.told_failure.is_some());
        if is_answered { end..end } else { last }
    }

    /// Notes which tools give results back, and after how many plain replies the agent stops.
    fn learn_limits(&mut self) {
        let aim = &mut lock(&self.agent.shared.seen).aim;
        for call in self.observer.calls.iter().filter(|call| call.told_failure.is_some()) {
            aim.called.insert(call.sent.tool.clone(), true);
        }
        let calls = &self.observer.calls[self.unanswered()];
        let last = self.turn.last.as_ref().map(Input::faults).unwrap_or_default();
        let is_plain = last.iter().all(|mark| {
            matches!(mark, Mark::NeverStops | Mark::ParallelCalls | Mark::SameToolTwice)
        });
        if calls.is_empty() || !is_plain {
            return;
        }
        let is_endless = last.contains(Mark::NeverStops);
        // An endless model shows the limit best. Until then, a turn with no fault has to do.
        let has_gone_well =
            self.trial.violations.is_empty() && !self.turn.faults.iter().any(is_upset);
        let mut is_limit =
            self.turn.replies > 1 && (is_endless || has_gone_well && aim.limit.is_none());
        for call in calls {
            is_limit &= *aim.called.entry(call.sent.tool.clone()).or_insert(false);
        }
        if is_limit {
            aim.limit = Some(self.turn.replies);
        }
    }

    fn suspect_stop(&mut self, ending: &Ending, last: MarkSet) {
        let unanswered = self.unanswered();
        let is_flawed =
            |&number: &usize| self.observer.calls[number].sent.standing != Standing::Sound;
        let flawed = unanswered.clone().find(is_flawed);
        let call = flawed.or(unanswered.clone().next());
        let is_upset_by =
            |faults: MarkSet| faults.iter().any(|mark| is_upset(mark) && !FLAWS.contains(&mark));
        let has_failed = last.contains(Mark::StreamError) || last.contains(Mark::StreamDropped);
        let presentation = presentation();
        match (ending, call) {
            // A coding agent shows an error as text, and ends its turn as usual.
            (Ending::Answered, Some(call)) if has_failed && !self.agent.subject.acp => {
                let message = format!(
                    "it reports success, though the reply with the call {:?} broke off in an error. An error in place of that reply makes it fail",
                    self.observer.calls[call].sent.id
                );
                let violation = Violation::new(Rule::PendingToolUse.code(), Level::Policy, message);
                let plain = self.trial.script.failing_at_the_end();
                self.suspect(violation, plain, Claim::Failure(self.endings.len()));
            }
            _ if is_upset_by(last) => {}
            (Ending::Answered, Some(call)) => {
                let sent = &self.observer.calls[call].sent;
                let message = format!(
                    "it reports success, and the call {:?} of {} is never answered",
                    sent.id, sent.tool
                );
                let violation = Violation::new(Rule::PendingToolUse.code(), Level::Policy, message);
                let suspects = presentation.union(FLAWS.into_iter().collect());
                if last.iter().any(|mark| suspects.contains(mark)) {
                    self.suspect(
                        violation,
                        self.trial.script.without(suspects),
                        Claim::Result(call),
                    );
                }
            }
            (Ending::Failed(error), _)
                if (flawed.is_none() || last.contains(Mark::NoArguments))
                    && !is_upset_by(self.turn.faults) =>
            {
                let message =
                    format!("it fails on what it handles when that is sent plainly: {error}");
                let claim = call.map_or(Claim::Answer(self.endings.len()), Claim::Result);
                let plain = self.trial.script.without(presentation);
                self.suspect(Invariant::ReplyMisread.broken(message), plain, claim);
            }
            _ => {}
        }
    }

    /// A sound call that never ran and is said to have failed.
    fn suspect_refusal(&mut self) {
        let seen = lock(&self.agent.shared.seen);
        let is_refused = |call: &Issued| {
            call.sent.standing == Standing::Sound
                && !call.has_started
                && call.told_failure == Some(true)
                && !seen.refusing.contains(&call.sent.tool)
        };
        let first = self.observer.calls.len() - self.calls_in_turn();
        let refused =
            (first..self.observer.calls.len()).find(|&it| is_refused(&self.observer.calls[it]));
        drop(seen);
        if let Some(call) = refused {
            let sent = &self.observer.calls[call].sent;
            let message = format!(
                "it refuses the call {:?} of {}, and takes it when it is sent plainly",
                sent.id, sent.tool
            );
            self.suspect(
                Invariant::ReplyMisread.broken(message),
                self.trial.script.without(presentation()),
                Claim::Success(call),
            );
        }
    }

    fn calls_in_turn(&self) -> usize {
        let inputs = self.trial.script.inputs.iter().rev();
        let in_turn = inputs.take_while(|input| !input.is_prompt());
        in_turn.map(|input| input.calls().len()).sum::<usize>().min(self.observer.calls.len())
    }

    /// Only the first is followed up, as that takes a run.
    fn suspect(&mut self, violation: Violation, plain: Script, claim: Claim) {
        let script = Script { compares: true, ..Script::of(self.trial.script.inputs.clone()) };
        let is_wanted = !self.agent.subject.allow.contains(&violation.code)
            && (!self.agent.is_searching || self.is_news(&violation.code));
        if is_wanted && plain.inputs != script.inputs {
            let events = self.trial.events.len();
            let refusing = match claim {
                Claim::Success(call) => Some(self.observer.calls[call].sent.tool.clone()),
                _ => None,
            };
            let violation = self.advised(violation);
            self.suspicion.get_or_insert(Suspicion {
                violation,
                events,
                script,
                plain,
                claim,
                refusing,
            });
        }
    }
}

fn presentation() -> MarkSet {
    let usual = MarkSet::ALL.iter().filter(|&mark| role(mark) == Some(Role::Presentation));
    usual
        .chain([Mark::EmptyResult, Mark::ListResult, Mark::StructuredResult, Mark::NoArguments])
        .collect()
}
