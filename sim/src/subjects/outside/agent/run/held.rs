//! Holds back results and replies, to choose their order and the moment of a cancel or a kill.
//!
//! Each is let go only when the agent has dealt with the last, so a busy machine changes nothing.

use std::time::Duration;

use samploop::ToolResult;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{Ending, Run, timeline};
use crate::{
    actors::hosted::{CANCELS, KILLS, OF_PERMISSIONS, Response, Standing, is_of_a_result, result},
    engine::{Event, Lane},
    formats::Request,
    mark::{Mark, MarkSet},
    subjects::outside::{
        agent::{
            acp::{Decision, Permission},
            endpoint::{Responder, Stream},
            program::Next,
        },
        process::lock,
        tools,
    },
};

/// Before a cancel or a kill, and after a turn, for an agent whose work waits on a short timer.
const QUIET: Duration = Duration::from_millis(15);
/// After a cancel, for an agent that stops at once. One that first waits for its call then gets it.
const GRACE: Duration = Duration::from_millis(100);
/// For a tool or a stream that hangs, so that a short timeout of the agent's can pass.
const HANG: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Held {
    pub pause: Option<Pause>,
    /// Tools that are running, by the number of their call.
    calls: Vec<(usize, oneshot::Sender<ToolResult>)>,
    /// Whether the calls of this round are held, and whether they finish last first.
    is_paced: bool,
    is_reversed: bool,
    /// Whether something has happened in this round that lets the agent stop waiting.
    pub is_disturbed: bool,
    pub denies_all: bool,
    /// Whether the agent has been idle since a cancel.
    pub has_heard_cancel: bool,
    pub is_after_the_end: bool,
}

/// Each with the fault that it waits for.
pub(super) enum Pause {
    Request(Mark, Box<Request>, Responder),
    Stream(Mark, Stream),
    /// With the calls that it may be for.
    Permission(Mark, Box<Permission>, Vec<usize>),
    /// The first prompt of a conversation waits for the agent to have its tools.
    Prompt,
}

/// Whether the fault happens after its reply, if at all.
pub(super) fn comes_later(mark: Mark) -> bool {
    is_of_a_result(mark)
        || mark == Mark::OutOfOrder
        || OF_PERMISSIONS.contains(&mark)
        || is_interruption(mark)
}

fn is_interruption(mark: Mark) -> bool {
    CANCELS.contains(&mark) || KILLS.contains(&mark)
}

fn stays_to_the_last(mark: Mark) -> bool {
    mark == Mark::ToolHangs || is_interruption(mark)
}

impl Held {
    pub fn begin_round(&mut self, faults: MarkSet, calls: usize) {
        let fails = faults.contains(Mark::ToolError);
        self.is_reversed = faults.contains(Mark::OutOfOrder);
        self.is_paced =
            calls > 1 && (fails || self.is_reversed) || faults.iter().any(stays_to_the_last);
        self.is_disturbed = false;
        self.denies_all = faults.contains(Mark::DenyAll);
    }

    fn is_empty(&self) -> bool {
        self.pause.is_none() && self.calls.is_empty()
    }
}

impl Run<'_, '_> {
    pub(super) fn tool_started(&mut self, call: tools::Call) {
        let tools::Call { name, arguments, responder } = call;
        if self.is_invalid_and_passed_on(&name, &arguments) {
            let refusal = ToolResult::Error("Invalid arguments.".into());
            let gist = timeline::result(&name, &refusal);
            self.trial.output(Event::note(Lane::Tool, Lane::Agent, gist));
            responder.send(refusal).ok();
            return;
        }
        let number = self.observer.started(&name, &arguments);
        if self.turn.repeats == 0 || !self.observer.violations.is_empty() {
            self.trial.output(Event::note(
                Lane::Agent,
                Lane::Tool,
                format!("runs {name} {arguments}"),
            ));
        }
        self.blame_observed();
        let Some(number) = number else {
            responder.send(ToolResult::Text("Done.".into())).ok();
            return;
        };
        self.judge_start(number);
        lock(&self.agent.shared.seen).has_run_a_tool = true;
        let tool = &self.observer.calls[number].sent.tool;
        lock(&self.agent.shared.seen).aim.served.insert(tool.clone(), tools::is_stock(tool));
        if self.marks_of(number).contains(&Mark::ToolHangs) {
            self.observer.hangs(number);
            self.trial
                .output(Event::note(Lane::Tool, Lane::Tool, "hangs").marked([Mark::ToolHangs]));
        }
        self.held.calls.push((number, responder));
        if !self.held.is_paced {
            self.finish_call(self.held.calls.len() - 1);
        }
    }

    /// MCP has the server check a call's input, so an agent need not.
    fn is_invalid_and_passed_on(&self, tool: &str, arguments: &Value) -> bool {
        let calls = &self.observer.calls;
        let newest =
            calls.iter().filter(|call| Some(call.round) == calls.last().map(|it| it.round));
        tools::is_stock(tool)
            && newest.map(|call| &call.sent).any(|sent| {
                sent.standing == Standing::Invalid
                    && sent.tool.ends_with(tool)
                    && sent.arguments == *arguments
            })
    }

    /// How long the agent has to be idle before the next [`release`](Self::release), if one is due.
    pub(super) fn quiet_before_release(&self) -> Option<Duration> {
        (!self.held.is_empty()).then(|| match self.interruption() {
            _ if self.turn.is_cancelled => GRACE,
            _ if matches!(self.held.pause, Some(Pause::Prompt)) => self.agent.opening.quiet,
            Some(_) => QUIET,
            None if self.hang().is_some() => HANG,
            None => Duration::ZERO,
        })
    }

    /// The fault by which the agent is kept waiting, unless it has given up.
    pub(super) fn hang(&self) -> Option<Mark> {
        let mark = match (&self.held.pause, &self.held.calls[..]) {
            (Some(Pause::Stream(Mark::StreamHangs, _)), _) => Mark::StreamHangs,
            (None, [(number, _)]) if self.marks_of(*number).contains(&Mark::ToolHangs) => {
                Mark::ToolHangs
            }
            _ => return None,
        };
        let is_awaited = self.turn.last.as_ref().is_some_and(|last| last.faults().contains(mark));
        (is_awaited && !self.held.is_after_the_end).then_some(mark)
    }

    /// The cancel or kill that is next, if nothing else has to be let go first.
    fn interruption(&self) -> Option<Mark> {
        let mark = match (&self.held.pause, &self.held.calls[..]) {
            (Some(Pause::Request(mark, ..) | Pause::Stream(mark, _)), _) => *mark,
            (Some(Pause::Permission(mark, ..)), []) => *mark,
            (None, [(number, _)]) => {
                let is_in_tool =
                    |mark: &&Mark| matches!(mark, Mark::CancelInTool | Mark::KillInTool);
                *self.marks_of(*number).iter().find(is_in_tool)?
            }
            _ => return None,
        };
        let is_possible = if CANCELS.contains(&mark) {
            self.agent.subject.cancel
        } else {
            self.agent.subject.converses()
        };
        // A call that is run again in a later turn is not interrupted again.
        let is_due = self.turn.faults.contains(mark)
            && !self.turn.is_cancelled
            && !self.held.is_after_the_end;
        (is_interruption(mark) && is_possible && is_due).then_some(mark)
    }

    fn marks_of(&self, number: usize) -> &[Mark] {
        &self.observer.calls[number].sent.marks
    }

    /// Lets one thing go, or cancels or kills.
    pub(super) fn release(&mut self) -> Option<Ending> {
        self.held.has_heard_cancel = self.turn.is_cancelled;
        // The siblings of a call that waits for permission finish first.
        let is_paused = match self.held.pause {
            Some(Pause::Permission(..)) => self.held.calls.is_empty(),
            _ => self.held.pause.is_some(),
        };
        match (self.interruption(), is_paused) {
            (Some(mark), _) if KILLS.contains(&mark) => {
                self.kill(mark);
                return Some(Ending::Killed);
            }
            (Some(mark), _) => {
                (self.turn.is_cancelled, self.turn.repeats, self.held.is_disturbed) =
                    (true, 0, true);
                self.agent.say(|dialect, out| dialect.cancel(out));
                self.trial.input(Event::note(Lane::User, Lane::Agent, "cancels").marked([mark]));
                if matches!(self.held.pause, Some(Pause::Permission(..))) {
                    self.resume();
                }
            }
            (None, true) => self.resume(),
            (None, false) => {
                // What is to be interrupted stays to the last, and so does a failure.
                let rank = |&index: &usize| {
                    let number = self.held.calls[index].0;
                    let marks = self.marks_of(number);
                    let fails = marks.contains(&Mark::ToolError);
                    let place = if self.held.is_reversed {
                        (false, usize::MAX - number)
                    } else {
                        (fails, number)
                    };
                    (marks.iter().any(|&mark| stays_to_the_last(mark)), place)
                };
                self.finish_call((0..self.held.calls.len()).min_by_key(rank)?);
            }
        }
        None
    }

    fn resume(&mut self) {
        match self.held.pause.take() {
            Some(Pause::Stream(Mark::StreamDropped | Mark::StreamHangs, stream)) => stream.abort(),
            Some(Pause::Stream(_, stream)) => stream.finish(),
            // The provider keeps nothing of a request whose sender has gone.
            Some(Pause::Request(..)) if self.held.is_after_the_end => {}
            Some(Pause::Request(Mark::CancelInSummary, request, responder)) => {
                self.summarise(&request, responder);
            }
            Some(Pause::Request(_, request, responder)) => {
                self.reply(&request, &Response::default(), MarkSet::default(), responder, false);
            }
            Some(Pause::Permission(_, permission, calls)) => {
                self.decide(&permission, calls, Decision::Cancelled);
            }
            Some(Pause::Prompt) => {
                self.agent.say(|dialect, out| dialect.go_on(out));
            }
            None => {}
        }
    }

    /// Gives the held call at `index` its result.
    fn finish_call(&mut self, index: usize) {
        let (number, responder) = self.held.calls.remove(index);
        let result = result(number, self.marks_of(number));
        if self.turn.repeats == 0 {
            let overtakes =
                self.held.is_reversed && self.held.calls.iter().any(|(other, _)| *other < number);
            let is_shown = |&mark: &Mark| is_of_a_result(mark) && mark != Mark::ToolHangs;
            let marks = self.marks_of(number).iter().copied().filter(is_shown);
            let marks = marks.chain(overtakes.then_some(Mark::OutOfOrder));
            let gist = timeline::result(&self.observer.calls[number].sent.tool, &result);
            self.trial.output(Event::note(Lane::Tool, Lane::Agent, gist).marked(marks));
        }
        self.observer.finished(number, &result, !self.held.is_disturbed && !responder.is_closed());
        self.held.is_disturbed |= matches!(result, ToolResult::Error(_));
        responder.send(result).ok();
    }

    /// What was on its way when the turn ended is no fault. What the agent starts when the rest is
    /// let go is one.
    pub(super) fn watch_after(&mut self, ending: &Ending) -> anyhow::Result<()> {
        (self.held.is_after_the_end, self.held.is_paced, self.held.is_disturbed) =
            (true, true, true);
        self.turn.repeats = 0;
        let was_in_a_round = self.turn.last.as_ref().is_some_and(|last| !last.calls().is_empty());
        if was_in_a_round || *ending != Ending::Answered {
            self.drain(Duration::ZERO)?;
        }
        self.observer.ended();
        while !self.held.is_empty() && self.agent.program.is_some() {
            self.release();
            self.drain(QUIET)?;
        }
        self.held = Held::default();
        Ok(())
    }

    /// Serves the agent until it is idle. One that goes on for ever is stopped.
    fn drain(&mut self, quiet: Duration) -> anyhow::Result<()> {
        for _ in 0..self.agent.subject.max_requests.max(256) {
            let next = self.agent.start()?.settle(quiet)?;
            if matches!(next, Next::Nothing) {
                return Ok(());
            }
            match self.handle(next)? {
                Some(Ending::Exited) => {
                    self.trial.output(Event::note(Lane::Agent, Lane::Agent, "exits"));
                    self.judge_ending(&Ending::Exited);
                    break;
                }
                Some(Ending::Abandoned) => break,
                _ => {}
            }
        }
        self.is_over = true;
        self.trial.stderr = self.agent.stop();
        Ok(())
    }
}
