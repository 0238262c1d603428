//! Turns what the subject asks for into the actors' next steps.

use compact_str::CompactString;
use samploop::{
    ToolResult,
    machine::Failure,
    protocol::{DEPTH_KEY, RpcError},
};
use smallvec::SmallVec;

use super::{
    gate::{Answer, Question},
    scheduler::{Actors, Pending},
};
use crate::{
    actors::{
        Act, Execution, Input, Response,
        client::{self, OUTER_TOOL, response},
        form,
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
        match demand {
            Demand::Sample(sampling) => self.hear(&sampling, counts)?,
            Demand::Execute(run, call) => self.execute(run, call)?,
            Demand::Approve(run, call) => self.approve(run, call.handle),
        }
        Ok(())
    }

    fn execute(&mut self, run: usize, call: &Execution) -> Result<(), Violation> {
        self.choices.row("tool", run);
        let timing = self.choices.undiluted(tools::timing);
        let result = match self.own.run(call)? {
            Some(result) => result,
            None => self.play_tool(),
        };
        self.own.check_call(call, &result)?;
        let handle = call.handle;
        let second = match result {
            ToolResult::Error(_) => ToolResult::Text("on second thoughts, it worked".into()),
            _ => ToolResult::Error("on second thoughts, it failed".into()),
        };
        let next = self.local(run, Input::ToolDone { handle, result });
        self.queue(next, timing, |again| again.input = Input::ToolDone { handle, result: second });
        Ok(())
    }

    fn play_tool(&mut self) -> ToolResult {
        let limit =
            usize::try_from(self.setup.scenario.budget.max_result_bytes).unwrap_or(usize::MAX);
        let own_pattern = self.setup.own_pattern;
        let mut result =
            self.choices.undiluted(|choices| tools::result(choices, limit, own_pattern));
        self.large.grow(self.choices, &mut result);
        result
    }

    fn approve(&mut self, run: usize, handle: u64) {
        self.choices.row("approval", run);
        let (granted, timing) = self.choices.undiluted(tools::approve);
        let next = self.local(run, Input::Approval { handle, granted });
        self.queue(next, timing, |again| {
            again.input = Input::Approval { handle, granted: !granted }
        });
    }

    /// `reconsider` makes a different second answer of `next`. Either may arrive first.
    fn queue(&mut self, next: Pending, timing: Timing, reconsider: impl FnOnce(&mut Pending)) {
        match timing {
            Timing::Prompt => self.ready.push(next),
            Timing::Late => self.late.push(next),
            Timing::Twice => {
                let is_repeat =
                    |mark: &Mark| matches!(mark, Mark::DuplicateReply | Mark::ToolRepeats);
                let (repeat, marks) = next.marks.iter().copied().partition(is_repeat);
                self.ready.push(Pending { marks, ..next.clone() });
                let mut again = Pending { marks: repeat, ..next };
                if self.choices.undiluted(|choices| choices.strikes(Mark::SecondThoughts, 70)) {
                    reconsider(&mut again);
                    again.marks.extend(self.choices.take_marks());
                }
                self.queue_soon_or_late(again);
            }
        }
    }

    fn queue_soon_or_late(&mut self, next: Pending) {
        match self.choices.chance("much later", 30) {
            true => self.late.push(next),
            false => self.ready.push(next),
        }
    }

    fn hear(&mut self, heard: &Sampling<'_>, counts: &mut Counts) -> Result<(), Violation> {
        let Sampling { run, request, params, id, is_form, .. } = *heard;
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
        let in_outage = self.large.of(Mark::ManyErrors).is_some_and(|errors| {
            (0..errors).contains(&(request as usize).wrapping_sub(self.large.from_reply))
        });
        let is_nested = params.get("_meta").get(DEPTH_KEY).exists();
        caller.model.answer_type = self.setup.scenario.task.answer_type.filter(|_| !is_nested);
        let answer = match self.setup.scenario.provider {
            _ if is_form => match self.choices.undiluted(form::fill_in) {
                Some(result) => Answer::Form(result),
                None => RpcError::new(RpcError::INTERNAL, "The model is busy.").into(),
            },
            _ if in_outage => super::provider::failed(Failure::Provider),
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
            if is_form { 30 } else { 10 },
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
            Answer::Form(result) => {
                (response(id.raw(), "result", result), Response::Form(result == form::YES))
            }
            Answer::Error(error, failure) => {
                (response(id.raw(), "error", &error), Response::Error(failure))
            }
        };
        let was_yes = response == Response::Form(true);
        let next = self.wire(run, text, Some(Act::Respond { run, request, response }));
        let denial = RpcError::new(RpcError::DENIED, "On second thoughts, no.");
        let is_direct = self.setup.scenario.provider.is_some();
        self.queue(next, timing, |again| {
            let (field, body, response) = match () {
                () if is_form && !was_yes => ("result", form::YES.into(), Response::Form(true)),
                () if is_direct => return,
                () => (
                    "error",
                    serde_json::json!(denial).to_string(),
                    Response::Error(Failure::Denied),
                ),
            };
            if let Input::Wire { text, .. } = &mut again.input {
                *text = client::response(id.raw(), field, &body);
                again.act = Some(Act::Respond { run, request, response });
            }
        });
        if let Some((request, id)) = self.replayed_form(heard) {
            let act = Act::Respond { run, request, response: Response::Form(true) };
            let stale = self.wire(run, client::response(&id, "result", form::YES), Some(act));
            self.ready.push(stale);
        }
        Ok(())
    }

    /// The form before `heard`, if the client now says yes to that one.
    fn replayed_form(&mut self, heard: &Sampling<'_>) -> Option<(u64, CompactString)> {
        let own = heard.is_form.then(|| (heard.request, heard.id.raw().into()))?;
        let last = self.callers[heard.run].last_form.replace(own)?;
        self.choices.strikes(Mark::ReplayedYes, 40).then_some(last)
    }

    /// Retries the call with `answer`, as 2026-07-28 has it.
    fn come_back(&mut self, heard: &Sampling<'_>, answer: Answer, counts: &mut Counts) {
        let Sampling { run, request, id: key, state, params, is_form } = *heard;
        let (result, mut response) = match answer {
            Answer::Reply(result, turn, _) => (result, Response::Reply(turn, None)),
            Answer::Form(result) => (result.into(), Response::Form(result == form::YES)),
            // There is no way to send an error, but to stay away.
            Answer::Error(..) => return counts.add(self.choices.take_marks()),
        };
        let caller = &mut self.callers[run];
        if caller.identity.peer.capabilities.elicitation
            && self.choices.strikes(Mark::DroppedElicitation, 8)
        {
            caller.identity.peer.capabilities.elicitation = false;
            caller.identity.elicitation = "";
        }
        // One that has left a form out may well do so again.
        let is_forgetful = is_form && caller.left_out;
        let mut retry = Retry {
            identity: caller.identity,
            principal: self.setup.principal(run),
            tool: OUTER_TOOL.into(),
            arguments: caller.arguments.clone(),
            state: state.raw().into(),
            key: key.raw().into(),
            responses: ["{", key.raw(), ":", &result, "}"].concat(),
        };
        let needs_tools = is_form || params.get("tools").exists();
        let change = |choices: &mut Choices<'_>, retry: &Retry, fault: Option<Mark>| {
            let change = Change::choose(choices, fault?, needs_tools, false)?;
            Some((retry.changed(&change)?, change.effect()))
        };
        let fault =
            self.choices.fault("answers", if is_forgetful { 90 } else { 12 }, &retry::ANSWERS);
        if let Some((changed, effect)) = change(self.choices, &retry, fault) {
            retry = changed;
            if effect == Effect::LacksAnswer {
                response = Response::Missing;
            }
        }
        if let Some((_, stale)) = self.replayed_form(heard) {
            retry.responses = ["{", &stale, ":", form::YES, "}"].concat();
            response = Response::Missing;
        }
        self.callers[run].left_out = response == Response::Missing;
        let act = |response, variant, flaw| Act::Retry { run, request, response, variant, flaw };

        let is_silent = self.choices.strikes(Mark::Silence, 5);
        let genuine = self.retry(run, &retry, act(response.clone(), 0, None));
        let near_miss = (Mark::NearMiss, 4 * u32::from(self.profile.varies_server));
        let flaws = retry::FLAWS.into_iter().chain([near_miss]).filter(|_| state.exists());
        let fault = self.choices.fault("flaw", 18, &flaws.collect::<SmallVec<[_; 8]>>());
        if let Some((spoilt, Effect::Flawed(flaw))) = change(self.choices, &retry, fault) {
            let first = self.retry(run, &spoilt, act(response.clone(), 0, Some(flaw)));
            self.ready.push(first);
        }
        self.queue(genuine, if is_silent { Timing::Late } else { Timing::Prompt }, |_| {});

        let may_fork =
            response != Response::Missing && !params.get("toolChoice").get("mode").is("required");
        let fault = self.choices.fault("again", 16, &retry::repeats(may_fork));
        if let Some((mut again, effect)) = change(self.choices, &retry, fault) {
            let act = match effect {
                Effect::Forks | Effect::ForksAlike if is_form => {
                    let is_yes = response != Response::Form(true);
                    let other = if is_yes { form::YES } else { form::NO };
                    again.responses = ["{", key.raw(), ":", other, "}"].concat();
                    act(Response::Form(is_yes), 1, None)
                }
                Effect::Forks => act(Response::Reply(Turn::Answer, None), 1, None),
                Effect::ForksAlike => act(response.clone(), 1, None),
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
