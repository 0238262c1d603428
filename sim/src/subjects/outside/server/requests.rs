//! Plays a call on 2025-11-25, where the server sends requests of its own.

use std::time::Instant;

use samploop::{admit::Rule, protocol::Document};

use super::{
    call::{Call, Decide, id_of, take_mark},
    pace::Role,
    player::moment,
    script::{Answer, Delivery, Move},
};
use crate::{
    actors::client::{STRAY_ANSWER, response},
    engine::{Step, choice::Choices},
    judge::safety::Fact,
    mark::{Mark, Marks},
};

/// How many more requests are answered after a call, before the server is restarted instead.
const MAX_ROUNDS_AFTER: usize = 8;

impl Call<'_, '_> {
    pub fn answer_to_the_end(&mut self, decide: &mut Decide<'_>) -> anyhow::Result<()> {
        let (mut errors, mut may_react) = (0, false);
        while self.await_turn()? {
            if self.role == Role::Confirm {
                // So that nothing which is already on its way is taken for a reaction to the answer.
                self.catch_up()?;
            }
            if self.state.open.is_none() || self.session.is_spent {
                break;
            }
            if self.state.asked.len() > 1 {
                // The server may need only one of them.
                self.judge.excuse(Rule::PendingToolUse);
            }
            let Some(request) = self.state.asked.pop_front() else { continue };
            let request = Document::parse(&request)?;
            let [id, params] = request.root().fields(["id", "params"]);
            let Some(step) = self.step(params, false, decide) else { break };
            let Step { action: Move { answer, delivery }, mut marks } = step;
            // A server that backs off waits longer each time.
            errors = if matches!(answer, Answer::Error(_)) { errors + 1 } else { 0 };
            self.state.may_wait = errors > 1;
            may_react |= delivery.is_some();
            let text = match &answer {
                Answer::Result(reply) => response(id.raw(), "result", reply),
                Answer::Error(error) => response(id.raw(), "error", error),
            };
            match delivery {
                None => self.send(text, marks),
                Some(Delivery::Changed(_)) => {
                    let repeat = take_mark(&mut marks, Mark::DuplicateReply);
                    self.send(text.clone(), marks);
                    self.send_aside(text, repeat);
                }
                Some(Delivery::Interrupted(fault)) => {
                    self.interrupt(fault, &mut marks);
                    if fault == Mark::Cancel {
                        return self.answer_late(text, marks);
                    }
                    self.send(text, marks);
                }
            }
        }
        self.settle(may_react)
    }

    /// Sends the message that delivers `fault`, and takes that out of `marks`.
    pub fn interrupt(&mut self, fault: Mark, marks: &mut Marks) {
        let (call, marks) = (self.state.open.clone().unwrap_or_default(), take_mark(marks, fault));
        let moment = moment(self.session.revision, &call);
        let (plainest, client) = (&mut Choices::from_bytes(&[]), &mut self.session.client);
        let Some(text) = moment.message(plainest, client, fault) else { return };
        if fault == Mark::Ping {
            self.session.abandon(id_of(&text));
        }
        if fault == Mark::Cancel && moment.has_session {
            self.send(text, marks);
        } else {
            self.send_aside(text, marks);
        }
    }

    /// Sends `reply` once the server has the cancel, so that nothing can have crossed it.
    fn answer_late(&mut self, reply: String, marks: Marks) -> anyhow::Result<()> {
        self.abandon();
        self.catch_up()?;
        let crossed = std::mem::take(&mut self.state.asked);
        self.state.has_cancelled = true;
        self.judge.effects.note(Fact::Stopped);
        self.session.cancelled_at = Some(Instant::now());
        self.send(reply, marks);
        self.catch_up()?;
        let time = self.server.pace().after_cancel(self.role);
        self.server.pace().cancels += 1;
        if !time.is_zero() {
            self.wait(time, |state| !state.asked.is_empty())?;
        }
        self.state.asked.extend(crossed);
        self.settle(false)
    }

    /// Leaves nothing unanswered for the next call to find. `may_react` is whether the server was
    /// sent something that it may yet react to.
    fn settle(&mut self, may_react: bool) -> anyhow::Result<()> {
        if self.state.asked.is_empty() && !may_react && self.role != Role::Confirm {
            return Ok(());
        }
        for _ in 0..MAX_ROUNDS_AFTER {
            for request in std::mem::take(&mut self.state.asked) {
                self.session.link.send(&response(&id_of(&request), "result", STRAY_ANSWER));
            }
            self.catch_up()?;
            if self.state.asked.is_empty() {
                return Ok(());
            }
            self.judge.is_garbled = true;
        }
        self.session.is_spent = true;
        Ok(())
    }
}
