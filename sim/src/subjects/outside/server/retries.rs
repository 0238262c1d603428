//! Plays a call on 2026-07-28, where the client sends it again with each answer.

use std::time::Instant;

use samploop::{
    admit::Rule,
    protocol::{Document, Json, SAMPLING_METHOD},
};

use super::{
    call::{Call, Decide},
    judge::uses,
    script::{Answer, Delivery, Move, Opening},
};
use crate::{
    actors::retry::{Change, Effect, Flaw, Retry},
    engine::{Event, Lane},
    judge::{Invariant, safety::Fact},
    mark::{Group, Marks},
};

/// The answers to one response's requests.
#[derive(Default)]
struct Answers {
    /// Each as `"key":reply`.
    members: Vec<String>,
    marks: Marks,
    /// The first fault in a delivery, and the reply that it came with.
    delivery: Option<(Delivery, String)>,
}

impl Call<'_, '_> {
    pub fn retry_to_the_end(&mut self, decide: &mut Decide<'_>) -> anyhow::Result<()> {
        let Opening { revision, declared, tool, arguments, .. } =
            &self.outcome.trial.script.opening;
        let (identity, tool, arguments) = (declared.on(*revision), tool.into(), arguments.clone());
        let (principal, state, key, responses) = Default::default();
        let mut retry = Retry { identity, principal, tool, arguments, state, key, responses };
        let mut polling_since = None;
        while let Some(text) = self.await_response()? {
            let document = Document::parse(&text)?;
            let result = document.root().get("result");
            let [requests, state] = result.fields(["inputRequests", "requestState"]);
            let is_over = !requests.exists() && !state.exists();
            let first = requests.members().next();
            if first.is_none() && !is_over {
                let since = *polling_since.get_or_insert_with(Instant::now);
                if !self.pause(since) {
                    break;
                }
            } else if let Some(since) = polling_since.take() {
                self.server.pace().note_turn(since.elapsed());
            }
            if is_over {
                break;
            }

            let Some(answers) = self.answers(requests, state.exists(), decide) else { break };
            let Answers { members, mut marks, delivery } = answers;
            retry.state = state.raw().into();
            retry.key = first.map(|(key, _)| key.raw().into()).unwrap_or_default();
            retry.responses = format!("{{{}}}", members.join(","));
            if let Some((Delivery::Changed(change), reply)) = &delivery {
                self.apply(change, &mut retry, reply, &mut marks)?;
            }
            if self.session.is_spent {
                break;
            }
            let (id, text) = retry.write(&mut self.session.client);
            self.state.open = Some(id);
            if let Some((Delivery::Interrupted(fault), _)) = delivery {
                // Any response may have crossed a cancel, so this can only find a crash.
                self.send_aside(text, Marks::new());
                self.interrupt(fault, &mut marks);
                self.abandon();
                return self.catch_up();
            }
            self.send(text, marks);
        }
        Ok(())
    }

    /// `None` if the client does not retry.
    fn answers(
        &mut self,
        requests: Json<'_>,
        has_state: bool,
        decide: &mut Decide<'_>,
    ) -> Option<Answers> {
        let mut answers = Answers::default();
        for (key, request) in requests.members() {
            if !request.get("method").is(SAMPLING_METHOD) {
                return None;
            }
            let step = self.step(request.get("params"), has_state, decide)?;
            answers.marks.extend(step.marks);
            let Move { answer: Answer::Result(reply), delivery } = step.action else {
                let event = Event::note(Lane::Client, Lane::Client, "does not retry");
                self.outcome.trial.output(event.marked(answers.marks));
                return None;
            };
            answers.members.push([key.raw(), ":", &reply].concat());
            answers.delivery = answers.delivery.or(delivery.map(|delivery| (delivery, reply)));
        }
        Some(answers)
    }

    /// Changes `retry`, or sends a changed copy ahead of it. `reply` is among its answers.
    fn apply(
        &mut self,
        change: &Change,
        retry: &mut Retry,
        reply: &str,
        marks: &mut Marks,
    ) -> anyhow::Result<()> {
        let Some(changed) = retry.changed(change) else {
            marks.retain(|mark| mark.group() != Group::Retry);
            return Ok(());
        };
        let effect = change.effect();
        if !matches!(effect, Effect::Answers | Effect::LacksAnswer) {
            // The server may refuse the retry, in any words.
            self.judge.excuse(Rule::PendingToolUse);
        }
        self.judge.is_garbled |= effect == Effect::Flawed(Flaw::Malformed);
        if !matches!(effect, Effect::Repeats | Effect::Forks) && !change.is_forgery() {
            *retry = changed;
            return Ok(());
        }

        // A server need not spend a state, so its tools may run for both.
        self.judge.effects.note(Fact::Garbled);
        let (id, text) = changed.write(&mut self.session.client);
        self.state.open = Some(id);
        self.state.is_aside = true;
        self.send_aside(text, std::mem::take(marks));
        let response = self.await_response()?;
        self.state.is_aside = false;
        if let Some(response) = response
            && change.is_forgery()
            && goes_on_from(Document::parse(reply)?.root(), Document::parse(&response)?.root())
        {
            let why = "the server goes on from a requestState that was altered";
            self.outcome.trial.blame(Invariant::StateMisused.broken(why));
        }
        Ok(())
    }

    fn await_response(&mut self) -> anyhow::Result<Option<String>> {
        self.await_turn()?;
        // It has sent a request, which the judge has reported, and will wait for ever.
        self.session.is_spent |= !self.state.asked.is_empty();
        Ok(self.state.response.take())
    }
}

/// To refuse a state or to start afresh is fine. To go on from `reply` is to trust it.
fn goes_on_from(reply: Json<'_>, response: Json<'_>) -> bool {
    let requests = response.get("result").get("inputRequests").members();
    let history = requests.flat_map(|(_, request)| request.get("params").get("messages").items());
    history.flat_map(uses).any(|(id, _)| uses(reply).any(|(own, _)| own.as_str() == id.as_str()))
}
