//! When each call starts, and what it comes to.

use samploop::{
    Ending, ToolResult,
    machine::{Execution as Outcome, Millis, Refusal},
};

use super::{
    Shared, Verdict, results,
    run::{Frame, Run},
    same_json,
    turn::{State, Use},
};
use crate::{
    actors::{Execution, ToolSpec, server::Exposure},
    judge::{Invariant, ensure},
    mark::Mark,
};

impl Run {
    /// The loop runs a tool, or `only_asks` for its approval.
    pub fn start(&mut self, shared: &mut Shared, call: &Execution, only_asks: bool) -> Verdict {
        let Execution { handle, tool: ref name, ref id, .. } = *call;
        if let Some(Ending::Rejected(rule)) = self.due {
            return Err(Invariant::RanWithoutRight.broken(format_args!(
                "{name} runs, from a reply that cannot be trusted ({rule})"
            )));
        }
        let ending = self.due.map_or("ended", Ending::name);
        ensure!(self.is_live(), AfterTheEnd, "{name} runs, and its run is over ({ending})");
        let is_it = |tool_use: &Use| {
            tool_use.state == State::Waiting
                && tool_use.name == name
                && same_json(&tool_use.input, &call.input)
        };
        let found = self.frame.turn.as_ref().and_then(|turn| Some((turn, turn.find(id, is_it)?)));
        let Some((turn, index)) = found.filter(|(turn, index)| is_it(&turn.uses[*index])) else {
            return Err(Invariant::RanWithoutRight
                .broken(format_args!("{name} runs for {id:.60?}, and no such use is waiting")));
        };
        let tool_use = &turn.uses[index];
        let commits = tool_use.spec(shared).is_some_and(ToolSpec::is_commit);
        let scenario = &shared.setup.scenario;
        let needs_approver = commits && (scenario.approver || !scenario.elicits);
        ensure!(
            only_asks == (needs_approver && tool_use.approved.is_none()),
            RanWithoutRight,
            "{name} runs without approval, or asks for one that it does not need"
        );
        self.may_start(shared, index)?;
        if !only_asks {
            self.has_consent(shared, index)?;
        }

        let is_exposed = commits && !self.exposure.untrusted.is_empty();
        ensure!(self.owed_sources.is_none(), WrongRequest, "a commit does not say what was read");
        self.owed_sources = is_exposed.then_some(handle);
        shared.reached.extend(turn.is_busy().then_some(Mark::RanInParallel));
        self.handles.push(handle);
        self.rename(shared, index, id);
        let budget = &shared.setup.scenario.budget;
        if only_asks {
            let expires = shared.now.saturating_add(budget.request_timeout_ms);
            self.set(index, State::Approving { handle, expires });
            return Ok(());
        }
        let expires = shared.now.saturating_add(budget.call_timeout_ms);
        self.set(index, State::Running { handle, expires });
        self.charge(shared, index);
        if commits {
            self.commits.push((name.clone(), Outcome::Aborted));
            self.has_unreported_commit = true;
            shared.reached.push(Mark::RanCommit);
            shared.reached.extend(is_exposed.then_some(Mark::RanAfterUntrusted));
            shared.reached.extend(shared.setup.scenario.elicits.then_some(Mark::RanAfterConsent));
        }
        Ok(())
    }

    pub fn start_nested(&mut self, shared: &mut Shared, index: usize) -> Verdict {
        self.may_start(shared, index)?;
        self.has_consent(shared, index)?;
        self.charge(shared, index);
        let Some(tool_use) = self.use_mut(index) else { return Ok(()) };
        tool_use.state = State::Nested;
        let input: serde_json::Value = serde_json::from_str(&tool_use.input).unwrap_or_default();
        let prompt = input["prompt"].as_str().unwrap_or_default().into();
        let inner = Frame { prompt, tool: tool_use.tool, ..Frame::default() };
        let outer = std::mem::replace(&mut self.frame, inner);
        self.parents.push(outer);
        self.used.depth = self.used.depth.max(self.depth());
        shared.reached.push(Mark::RanNested);
        Ok(())
    }

    /// Returns whether the run's commit `handle` had to name these `sources`.
    pub fn named_sources(&mut self, handle: u64, sources: &[String]) -> bool {
        self.owed_sources.take_if(|owed| *owed == handle).is_some()
            && sources.iter().eq(&self.exposure.untrusted)
    }

    fn has_consent(&self, shared: &Shared, index: usize) -> Verdict {
        let waiting = self.use_to_ask_about(shared).filter(|&(at, _)| at == index);
        ensure!(waiting.is_none(), RanWithoutRight, "a commit runs without the user's yes");
        Ok(())
    }

    pub fn may_start(&self, shared: &Shared, index: usize) -> Verdict {
        let Some(turn) = &self.frame.turn else { return Ok(()) };
        let (tool_use, name) = (&turn.uses[index], &turn.uses[index].name);
        match self.refusal(shared, tool_use) {
            Some(Refusal::Budget(limit)) => {
                return Err(
                    Invariant::OverBudget.broken(format_args!("{name} runs past {}", limit.name()))
                );
            }
            Some(refusal) => {
                return Err(Invariant::RanWithoutRight
                    .broken(format_args!("{name} runs, and had to be refused: {refusal:?}")));
            }
            None => {}
        }
        let is_crowded = turn.is_crowded(shared, tool_use);
        ensure!(!is_crowded, Overlapped, "{name} starts while other calls have to finish first");
        let in_order = turn.uses[..index].iter().all(|earlier| earlier.state != State::Waiting);
        ensure!(in_order, Overlapped, "{name} starts before an earlier call");
        Ok(())
    }

    fn charge(&mut self, shared: &Shared, index: usize) {
        let Some(tool) = self.use_mut(index).and_then(|tool_use| tool_use.tool) else { return };
        self.used.tool_calls += 1;
        self.used.spend += shared.setup.tools[tool].cost;
        self.per_tool[tool] += 1;
    }

    fn position(&self, wanted: impl Fn(&State) -> bool) -> Option<usize> {
        let turn = self.frame.turn.as_ref().filter(|_| self.is_live())?;
        turn.uses.iter().position(|tool_use| wanted(&tool_use.state))
    }

    pub fn tool_done(&mut self, shared: &mut Shared, done: u64, result: &ToolResult) {
        let is_it =
            |state: &State| matches!(*state, State::Running { handle, .. } if handle == done);
        let Some(index) = self.position(is_it) else {
            return shared
                .reached
                .extend(self.handles.contains(&done).then_some(Mark::IgnoredLate));
        };
        let first = self.position(|state| matches!(state, State::Running { .. }));
        shared.reached.extend((first != Some(index)).then_some(Mark::RanOutOfOrder));
        self.complete(shared, index, result.clone());
    }

    pub fn nested_answer(&mut self, shared: &Shared, answer: ToolResult) {
        self.frame = self.parents.pop().unwrap_or_default();
        if let Some(index) = self.position(|state| *state == State::Nested) {
            self.complete(shared, index, answer);
        }
    }

    fn complete(&mut self, shared: &Shared, index: usize, result: ToolResult) {
        let Some(tool_use) = self.frame.turn.as_mut().map(|turn| &mut turn.uses[index]) else {
            return;
        };
        let Some(tool) = tool_use.spec(shared) else { return };
        let Exposure { untrusted, in_doubt } = &mut self.exposure;
        let trusted =
            if tool.nested.is_some() { untrusted.is_empty() && !*in_doubt } else { tool.trusted };
        let commits = tool.is_commit() && tool.nested.is_none();
        if matches!(result, ToolResult::Internal(_)) {
            *in_doubt |= commits;
        } else if !trusted && tool.nested.is_none() {
            untrusted.insert(tool.name.to_string());
        }
        let media_left = self.media_left;
        let outcome = results::outcome(shared, &result, trusted, &mut self.media_left);
        self.log.expect_executed(&tool_use.id, outcome);
        tool_use.state = State::Done { result, trusted, media_left };
    }

    pub fn approval(&mut self, decided: u64, granted: bool) {
        let is_it =
            |state: &State| matches!(*state, State::Approving { handle, .. } if handle == decided);
        if let Some(tool_use) = self.position(is_it).and_then(|index| self.use_mut(index)) {
            tool_use.state = State::Waiting;
            tool_use.approved = Some(granted);
        }
    }

    pub fn expire_calls(&mut self, shared: &mut Shared) {
        for tool_use in self.frame.turn.iter_mut().flat_map(|turn| &mut turn.uses) {
            let due = tool_use.awaited().filter(|&(_, expires)| expires <= shared.now);
            let Some((handle, _)) = due else { continue };
            self.owed_aborts.push(handle);
            if matches!(tool_use.state, State::Approving { .. }) {
                tool_use.state = State::Waiting;
                tool_use.approved = Some(false);
                continue;
            }
            tool_use.state = State::TimedOut;
            self.exposure.in_doubt |= tool_use.spec(shared).is_some_and(ToolSpec::is_commit);
            self.log.expect_executed(&tool_use.id, Some(Outcome::TimedOut));
            shared.reached.push(Mark::CallTimedOut);
        }
    }

    pub fn abort_calls(&mut self) {
        let turns = self.parents.iter().chain([&self.frame]).flat_map(|frame| &frame.turn);
        for tool_use in turns.flat_map(|turn| &turn.uses) {
            self.owed_aborts.extend(tool_use.awaited().map(|(handle, _)| handle));
            if matches!(tool_use.state, State::Running { .. } | State::Nested) {
                self.log.expect_executed(&tool_use.id, Some(Outcome::Aborted));
            }
        }
    }

    /// Returns whether the run had to abort `handle`.
    pub fn aborted(&mut self, handle: u64) -> bool {
        let owed = self.owed_aborts.len();
        self.owed_aborts.retain(|&other| other != handle);
        self.owed_aborts.len() < owed
    }

    /// Checks that every call that could start has, and returns the next timeout.
    pub fn calls_settled(&self, shared: &Shared) -> Verdict<Millis> {
        let timeout = self.frame.turn.as_ref().and_then(|turn| {
            let next = turn.uses.iter().find(|tool_use| tool_use.state == State::Waiting);
            let earliest =
                turn.uses.iter().filter_map(Use::awaited).map(|(_, expires)| expires).min();
            earliest.filter(|_| next.is_none_or(|next| turn.is_crowded(shared, next)))
        });
        timeout.ok_or_else(|| {
            Invariant::NeverEnds
                .broken(format_args!("run {} could go on, and does nothing", self.number))
        })
    }
}
