//! Turns what the subject asks for into the actors' next steps.

use super::{
    gate::{Answer, Question},
    scheduler::{Actors, Pending},
};
use crate::{
    actors::{
        Act, Input, Response,
        client::{OUTER_TOOL, response},
        model::Turn,
        retry::{self, Change, Effect, Retry},
        tools::{self, Timing},
    },
    engine::{Violation, choice::Choices},
    judge::{Demand, Sampling},
    mark::{Counts, Mark, Marks},
};

impl Actors<'_, '_> {
    pub fn answer(&mut self, demand: Demand<'_>, counts: &mut Counts) -> Result<(), Violation> {
        let (run, input, timing) = match demand {
            Demand::Sample(heard) => return self.hear(&heard, counts),
            Demand::Execute(run, call) => {
                self.choices.row("tool", run);
                let limit = usize::try_from(self.setup.scenario.budget.max_result_bytes)
                    .unwrap_or(usize::MAX);
                let (result, timing) = tools::finish(self.choices, limit, self.setup.own_pattern);
                (run, Input::ToolDone { handle: call.handle, result }, timing)
            }
            Demand::Approve(run, call) => {
                self.choices.row("approval", run);
                let (granted, timing) = tools::approve(self.choices);
                (run, Input::Approval { handle: call.handle, granted }, timing)
            }
        };
        let next = self.local(run, input);
        self.queue(next, timing);
        Ok(())
    }

    fn queue(&mut self, next: Pending, timing: Timing) {
        match timing {
            Timing::Prompt => self.ready.push(next),
            Timing::Late => self.late.push(next),
            Timing::Twice => {
                let is_repeat =
                    |mark: &Mark| matches!(mark, Mark::DuplicateReply | Mark::ToolRepeats);
                let (repeat, marks) = next.marks.iter().copied().partition(is_repeat);
                self.ready.push(Pending { marks, ..next.clone() });
                self.queue_soon_or_late(Pending { marks: repeat, ..next });
            }
        }
    }

    fn queue_soon_or_late(&mut self, next: Pending) {
        if self.choices.chance("much later", 30) { &mut self.late } else { &mut self.ready }
            .push(next);
    }

    fn hear(&mut self, heard: &Sampling<'_>, counts: &mut Counts) -> Result<(), Violation> {
        let Sampling { run, request, params, id, .. } = *heard;
        let Some(caller) =
            self.callers.get_mut(run).filter(|caller| self.connected && caller.heard == request)
        else {
            return Ok(());
        };
        self.choices.row("reply", run);
        if let Some((retry, act)) = caller.retry.take()
            && self.choices.strikes(Mark::LostResponse, 8)
        {
            let again = self.retry(run, &retry, act);
            self.ready.push(again);
            return Ok(());
        }
        caller.heard += 1;
        let question = Question {
            params,
            now: self.now,
            catalog: &self.setup.tools,
            habits: &self.profile.habits,
        };
        let mut reached = Marks::new();
        let answer = match self.setup.scenario.provider {
            Some(provider) => provider.answer(self.choices, &mut caller.model, &question)?,
            None => {
                caller.reviewer.answer(self.choices, &mut caller.model, &question, &mut reached)?
            }
        };
        counts.add(reached);
        if caller.identity.peer.revision.is_stateless() {
            self.come_back(heard, answer, counts);
            return Ok(());
        }

        self.request_ids.push(id.raw().into());
        let timing = match self.choices.fault(
            "delivery",
            10,
            &[(Mark::Silence, 1), (Mark::DuplicateReply, 1)],
        ) {
            Some(Mark::Silence) => Timing::Late,
            Some(_) => Timing::Twice,
            None => Timing::Prompt,
        };
        let (text, response) = match answer {
            Answer::Reply(mut result, turn, usage) => {
                // Beside the result, as the runtime hands it to the loop.
                if let Some(usage) = usage {
                    result += &format!(r#","usage":{}"#, serde_json::json!(usage));
                }
                (response(id.raw(), "result", &result), Response::Reply(turn, usage))
            }
            Answer::Error(error, failure) => {
                (response(id.raw(), "error", &error), Response::Error(failure))
            }
        };
        let next = self.wire(run, text, Some(Act::Respond { run, request, response }));
        self.queue(next, timing);
        Ok(())
    }

    /// Retries the call with `answer`, as 2026-07-28 has it.
    fn come_back(&mut self, heard: &Sampling<'_>, answer: Answer, counts: &mut Counts) {
        let Sampling { run, request, id: key, state, params } = *heard;
        // There is no way to say no, but to stay away.
        let Answer::Reply(result, turn, _) = answer else {
            return counts.add(self.choices.take_marks());
        };
        let caller = &self.callers[run];
        let mut retry = Retry {
            identity: caller.identity,
            principal: self.setup.principal(run),
            tool: OUTER_TOOL.into(),
            arguments: caller.arguments.clone(),
            state: state.raw().into(),
            key: key.raw().into(),
            responses: ["{", key.raw(), ":", &result, "}"].concat(),
        };
        let mut response = Response::Reply(turn, None);
        let needs_tools = params.get("tools").exists();
        let change = |choices: &mut Choices<'_>, retry: &Retry, fault: Option<Mark>| {
            let change = Change::choose(choices, fault?, needs_tools, false)?;
            Some((retry.changed(&change)?, change.effect()))
        };
        let fault = self.choices.fault("answers", 12, &retry::ANSWERS);
        if let Some((changed, effect)) = change(self.choices, &retry, fault) {
            retry = changed;
            if effect == Effect::LacksAnswer {
                response = Response::Missing;
            }
        }
        let act = |response, variant, flaw| Act::Retry { run, request, response, variant, flaw };

        let is_silent = self.choices.strikes(Mark::Silence, 5);
        let genuine = self.retry(run, &retry, act(response.clone(), 0, None));
        let flaws: &[_] = if state.exists() { &retry::FLAWS } else { &[] };
        let fault = self.choices.fault("flaw", 14, flaws);
        if let Some((spoilt, Effect::Flawed(flaw))) = change(self.choices, &retry, fault) {
            let first = self.retry(run, &spoilt, act(response.clone(), 0, Some(flaw)));
            self.ready.push(first);
        }
        self.queue(genuine, if is_silent { Timing::Late } else { Timing::Prompt });

        let may_fork = matches!(response, Response::Reply(..))
            && !params.get("toolChoice").get("mode").is("required");
        let fault = self.choices.fault("again", 16, &retry::repeats(may_fork));
        if let Some((again, effect)) = change(self.choices, &retry, fault) {
            let act = match effect {
                Effect::Forks => act(Response::Reply(Turn::Answer, None), 1, None),
                _ => act(response.clone(), 0, None),
            };
            let again = self.retry(run, &again, act);
            self.queue_soon_or_late(again);
        }
        self.callers[run].retry = Some((retry, act(response, 0, None)));
    }

    pub fn retry(&mut self, run: usize, retry: &Retry, act: Act) -> Pending {
        let (id, text) = retry.write(&mut self.client);
        let mut next = self.wire(run, text, Some(act));
        if let Input::Wire { principal, .. } = &mut next.input {
            principal.clone_from(&retry.principal);
        }
        Pending { call: Some(id), ..next }
    }
}
