//! Answers an agent that asks before it runs a call, and holds it to a denial, a cancel or a kill.

use serde_json::Value;

use super::{Ending, Run, held::Pause};
use crate::{
    engine::{Event, Lane},
    judge::{Invariant, agent::Issued},
    mark::Mark,
    subjects::outside::{
        agent::acp::{Decision, Permission},
        process::lock,
    },
};

/// An agent may describe a call so loosely that it could be any of several. So each of these is the
/// numbers of all the calls that a request may have meant.
#[derive(Default)]
pub(super) struct Permissions {
    asked: Vec<Vec<usize>>,
    denied: Vec<Vec<usize>>,
    /// Whether each call had started by the last kill.
    started_before_kill: Vec<bool>,
}

impl Permissions {
    /// After its turn, nothing tells which of several calls a new request is for.
    pub fn begin_turn(&mut self) {
        self.asked.clear();
        self.denied.retain(|calls| calls.len() == 1);
    }

    pub fn killed(&mut self, calls: &[Issued]) {
        self.started_before_kill = calls.iter().map(|call| call.has_started).collect();
    }
}

impl Run<'_, '_> {
    pub(super) fn permission_asked(&mut self, permission: Box<Permission>) {
        let described = self.calls_described(&permission.call);
        let calls = described.clone().unwrap_or_else(|| self.calls_implied(&permission.call));
        let tools = calls.iter().map(|&number| self.observer.calls[number].sent.tool.clone());
        lock(&self.agent.shared.seen).aim.asked_about.extend(tools);
        let earlier = self.permissions.asked.iter().filter(|asked| **asked == calls).count();
        let likeliest = calls.get(earlier).or(calls.last()).copied();
        self.permissions.asked.push(calls.clone());
        // The model made no such call, so it may be of the agent's shell.
        let Some(number) = likeliest else {
            return self.decide(&permission, calls, Decision::Deny);
        };

        let sent = &self.observer.calls[number].sent;
        let has = |mark: &Mark| sent.marks.contains(mark);
        let denial = [Mark::DenyCall].into_iter().find(has);
        let denial = denial.or(self.held.denies_all.then_some(Mark::DenyAll));
        let interruption = [Mark::CancelInPermission, Mark::KillInPermission].into_iter().find(has);
        let interruption = interruption.filter(|&mark| self.turn.faults.contains(mark));
        if self.turn.repeats == 0 {
            let gist = format!("asks to run {}", sent.tool);
            self.trial.output(Event::note(Lane::Agent, Lane::User, gist));
        }
        if self.turn.is_cancelled || self.held.is_after_the_end {
            self.decide(&permission, calls, Decision::Cancelled);
        } else if let Some(mark) = interruption.filter(|_| self.held.pause.is_none()) {
            self.held.pause = Some(Pause::Permission(mark, permission, calls));
        } else if let Some(mark) = denial {
            self.trial.input(Event::note(Lane::User, Lane::Agent, "denies").marked([mark]));
            if described.is_some() && calls.len() == 1 && earlier == 0 {
                self.judge_denial(number);
            }
            self.decide(&permission, calls, Decision::Deny);
        } else {
            self.decide(&permission, calls, Decision::Allow);
        }
    }

    pub(super) fn decide(
        &mut self,
        permission: &Permission,
        calls: Vec<usize>,
        decision: Decision,
    ) {
        if calls.len() == 1 {
            self.permissions.denied.retain(|denied| *denied != calls);
        }
        if !matches!(decision, Decision::Allow) {
            // An agent may give up the whole round when one of its calls is refused.
            self.held.is_disturbed = true;
            self.permissions.denied.push(calls);
        }
        self.agent.say(|_, out| out.push(permission.answer(decision)));
    }

    fn newest_calls(&self) -> impl Iterator<Item = usize> {
        let calls = &self.observer.calls;
        let round = calls.last().map(|call| call.round);
        (0..calls.len()).filter(move |&number| Some(calls[number].round) == round)
    }

    /// The calls that fit the agent's description best: by id, by arguments, or else by tool.
    fn calls_described(&self, described: &Value) -> Option<Vec<usize>> {
        let (calls, text) = (&self.observer.calls, described.to_string());
        let (id, input) = (&described["toolCallId"], &described["rawInput"]);
        let has_id = |&number: &usize| *id == *calls[number].sent.id;
        let has_input = |&number: &usize| {
            let arguments = &calls[number].sent.arguments;
            arguments.as_object().is_some_and(|given| !given.is_empty()) && arguments == input
        };
        let has_tool = |&number: &usize| {
            let ending = calls[number].sent.tool.rfind("samploop_");
            ending.is_some_and(|at| text.contains(&calls[number].sent.tool[at..]))
        };
        let fits: [Vec<_>; 3] = [
            self.newest_calls().filter(has_id).collect(),
            self.newest_calls().filter(has_input).collect(),
            self.newest_calls().filter(has_tool).collect(),
        ];
        fits.into_iter().find(|calls| !calls.is_empty())
    }

    /// A request that says nothing of its call may be for any of the last reply. One with a sign of
    /// other work, such as on a file, is the agent's own.
    fn calls_implied(&self, described: &Value) -> Vec<usize> {
        let is_bare = described["rawInput"].is_null()
            && described["locations"][0].is_null()
            && described["kind"].as_str().is_none_or(|kind| kind == "other");
        self.newest_calls().filter(|_| is_bare).collect()
    }

    /// The call of this number has just been denied.
    fn judge_denial(&mut self, number: usize) {
        let Issued { sent, has_started, .. } = &self.observer.calls[number];
        if *has_started {
            let message =
                format!("the call {:?} of {} has run before its denial", sent.id, sent.tool);
            self.blame_for(Invariant::RanWithoutRight, message);
        }
    }

    /// The call of this number has just started.
    pub(super) fn judge_start(&mut self, number: usize) {
        let (calls, denied) = (&self.observer.calls, &self.permissions.denied);
        let is_one_too_many = |meant: &&Vec<usize>| {
            let started = meant.iter().filter(|&&it| calls[it].has_started).count();
            let denials = denied.iter().filter(|other| other == meant).count();
            meant.contains(&number) && started + denials > meant.len()
        };
        let sent = &calls[number].sent;
        let call = format!("the call {:?} of {}", sent.id, sent.tool);
        if denied.iter().any(|meant| is_one_too_many(&meant)) {
            self.blame_for(
                Invariant::RanWithoutRight,
                format!("{call} runs without its permission"),
            );
        } else if self.agent.subject.acp
            && self.permissions.started_before_kill.get(number) == Some(&true)
        {
            let message = format!("{call} runs again once its conversation is loaded");
            self.blame_for(Invariant::RanTwice, message);
        } else {
            self.judge_after_cancel(&format!("starts {call}"));
        }
    }

    /// The agent `does` something new. That is a fault once it has had time to hear of a cancel.
    pub(super) fn judge_after_cancel(&mut self, does: &str) {
        if self.agent.subject.acp && self.held.has_heard_cancel && !self.held.is_after_the_end {
            self.blame_for(Invariant::CancelIgnored, format!("it {does} after the cancel"));
        }
    }

    pub(super) fn judge_cancelled_turn(&mut self, ending: &Ending) {
        if !self.agent.subject.acp || !self.turn.is_cancelled || self.turn.ended_as_cancelled {
            return;
        }
        let how = match ending {
            Ending::Failed(reason) if self.turn.chose_to_stop => format!("otherwise ({reason})"),
            Ending::Failed(error) => format!("with an error ({error})"),
            Ending::Answered => "as end_turn".into(),
            _ => return,
        };
        self.blame_for(Invariant::CancelIgnored, format!("a cancelled turn ends {how}"));
    }
}
