//! Checks, starts and collects the calls of one turn. Each use gets exactly one result.

use std::{borrow::Cow, mem};

use super::{
    Action, AuditEvent, Call, Commit, Execution, Key, Payload, Refusal, Run, ToolResult,
    approval::Consent,
    result,
    state::{Awaiting, Frame, Parent, Turn},
};
use crate::{
    policy::{Limit, Tool},
    protocol::{Document, Mode, WriteJson},
};

/// A refusal, and what the model is told.
type Refused = (Refusal, Cow<'static, str>);

impl Run {
    /// Starts every call that may start, and sends the next request once all have a result.
    pub(super) fn advance(&mut self, mut turn: Turn) {
        let config = self.config.clone();
        while let Some(next) = turn.uses.get(turn.next).filter(|_| turn.approval.is_none()) {
            let tool = config.catalog.get(&next.tool).filter(|tool| self.is_in_scope(tool));
            let crowded = turn.running >= config.policy.budget.max_parallel_calls;
            if turn.running > 0 && (crowded || turn.alone || tool.is_some_and(Tool::runs_alone)) {
                break;
            }
            match self.start_next(turn, tool, Consent::Unasked) {
                Some(rest) => turn = rest,
                None => return,
            }
        }
        while turn.uses.get(turn.oldest).is_some_and(|tool_use| tool_use.result.is_some()) {
            turn.oldest += 1;
        }
        if turn.oldest < turn.uses.len() {
            self.state.awaiting = Awaiting::Calls(turn);
            return;
        }
        let history = self
            .state
            .frame
            .history
            .raw(",")
            .raw(&turn.message)
            .raw(r#",{"role":"user","content":"#);
        history.array(turn.uses.iter().flat_map(|tool_use| &tool_use.result), |history, result| {
            history.raw(result)
        });
        history.raw("}");
        if self.state.parents.is_empty() {
            self.state.has_unreported_commit = false;
        }
        self.request();
    }

    pub(super) fn tool_done(&mut self, call: Key, result: ToolResult) {
        let running = |turn: &Turn| {
            turn.index(call).filter(|&index| {
                turn.uses.get(index).is_some_and(|tool_use| tool_use.expires.is_some())
            })
        };
        let Some(mut turn) = self.take_turn(|turn| running(turn).is_some()) else { return };
        if let Some(index) = running(&turn) {
            self.collect(&mut turn, index, Some(result));
        }
        self.advance(turn);
    }

    /// Times out the approval, or every call, that is due.
    pub(super) fn expire_calls(&mut self) {
        let Some(mut turn) = self.take_turn(|_| true) else { return };
        if turn.approval.is_some() {
            self.stop_asking(&turn);
            return self.go_on(turn, Consent::Refused);
        }
        for index in turn.oldest..turn.next {
            match turn.uses.get(index).and_then(|tool_use| tool_use.expires) {
                Some(expires) if expires > self.state.now => break,
                Some(_) => {
                    self.actions.push_back(Action::Abort(turn.key(index)));
                    self.collect(&mut turn, index, None);
                }
                None => {}
            }
        }
        self.advance(turn);
    }

    /// Hands a nested loop's answer to the loop around it, as the result of the call.
    pub(super) fn nested_answer(&mut self, text: String) {
        let Some(Parent { frame, mut turn, .. }) = self.state.parents.pop() else { return };
        self.state.frame = frame;
        let index = turn.next.saturating_sub(1);
        self.collect(&mut turn, index, Some(ToolResult::Text(text)));
        self.advance(turn);
    }

    pub(super) fn abort_calls(&mut self, turn: &Turn) {
        if turn.approval.is_some() {
            self.stop_asking(turn);
        }
        for (index, tool_use) in
            turn.uses.iter().enumerate().filter(|(_, tool_use)| tool_use.expires.is_some())
        {
            self.actions.push_back(Action::Abort(turn.key(index)));
            self.audit(aborted(&tool_use.id));
        }
    }

    pub(super) fn abort_nested_calls(&mut self) {
        let turns = self.state.parents.iter().rev().map(|parent| &parent.turn);
        let events: Vec<_> = turns
            .filter_map(|turn| turn.uses.get(turn.oldest))
            .map(|tool_use| aborted(&tool_use.id))
            .collect();
        events.into_iter().for_each(|event| self.audit(event));
    }

    pub(super) fn take_turn(&mut self, wanted: impl FnOnce(&Turn) -> bool) -> Option<Turn> {
        match mem::take(&mut self.state.awaiting) {
            Awaiting::Calls(turn) if wanted(&turn) => Some(turn),
            other => {
                self.state.awaiting = other;
                None
            }
        }
    }

    /// Refuses the turn's next use, asks for its approval or starts it. Returns the turn, unless
    /// a nested loop has put it on the stack.
    pub(super) fn start_next(
        &mut self,
        mut turn: Turn,
        tool: Option<&Tool>,
        consent: Consent,
    ) -> Option<Turn> {
        let asks = self.close_question();
        let (index, key) = (turn.next, turn.key(turn.next));
        let Some(next) = turn.uses.get_mut(index) else { return Some(turn) };
        let (id, name, input) = (next.id.clone(), next.tool.clone(), mem::take(&mut next.input));
        let commits = tool.is_some_and(Tool::is_commit);
        let untrusted = self.state.trust.untrusted.iter().take_while(|_| commits);
        let call = Call {
            run: self.state.id,
            key,
            id,
            tool: name,
            input,
            principal: self.state.principal.clone(),
            untrusted: untrusted.cloned().collect(),
            elicitation: None,
        };
        let verdict = self.check(&call, tool, consent);
        if verdict.is_ok() && commits && consent != Consent::Given {
            next.input.clone_from(&call.input);
            self.ask(&mut turn, call, consent, asks);
            return Some(turn);
        }

        let expires = self.state.now.saturating_add(self.config.policy.budget.call_timeout_ms);
        turn.next += 1;
        self.audit(AuditEvent::Checked {
            tool_use_id: call.id.clone(),
            tool: call.tool.clone(),
            refusal: verdict.as_ref().err().map(|(refusal, _)| *refusal),
            input: Payload::of(&call.input, &self.config.policy),
        });
        let tool = match verdict {
            Ok(tool) => tool,
            Err((_, why)) => {
                self.state.counters.refused_calls += 1;
                next.result = Some(result::of_loop(&call.id, &why, &self.config.policy));
                return Some(turn);
            }
        };

        let used = &mut self.state.counters;
        used.tool_calls += 1;
        used.spend = used.spend.saturating_add(tool.cost);
        *self.state.calls_per_tool.entry(call.tool.clone()).or_default() += 1;
        turn.running += 1;
        turn.alone = tool.runs_alone();
        if tool.traits().nested.is_none() {
            next.expires = Some(expires);
            if commits {
                let (tool, idempotency_key) = (call.tool.to_string(), call.idempotency_key());
                self.state.has_unreported_commit = true;
                self.state.commits.push(Commit {
                    tool,
                    idempotency_key,
                    outcome: Execution::Aborted,
                });
            }
            self.actions.push_back(Action::Execute(call));
            return Some(turn);
        }
        let prompt = Document::parse(&call.input)
            .ok()
            .and_then(|input| Some(input.root().get("prompt").as_str()?.into_owned()));
        let frame = mem::replace(
            &mut self.state.frame,
            Frame::new(String::new(), &[], &prompt.unwrap_or_default(), Mode::Auto),
        );
        turn.oldest = index;
        self.state.parents.push(Parent { frame, turn, tool: call.tool });
        self.state.counters.depth = self.state.counters.depth.max(self.state.depth());
        self.request();
        None
    }

    /// Runs again after an approval, since the authorizer's answer may have changed meanwhile.
    fn check<'t>(
        &self,
        call: &Call,
        tool: Option<&'t Tool>,
        consent: Consent,
    ) -> Result<&'t Tool, Refused> {
        let refuse = |refusal, why: &'static str| Err((refusal, why.into()));
        let Some(tool) = tool else {
            return refuse(Refusal::UnknownTool, "There is no such tool in this loop.");
        };
        if !tool.schema().accepts(&call.input) {
            let why = tool.schema().objection(&call.input).unwrap_or_default();
            return Err((
                Refusal::InvalidInput,
                format!("The input does not fit the tool's schema: {why}").into(),
            ));
        }
        if self.state.trust.withdraws(tool) {
            return refuse(
                Refusal::Withdrawn,
                "This tool was withdrawn after an untrusted result or a change of unknown outcome.",
            );
        }
        if !self.config.authorizes(call) {
            return refuse(Refusal::Unauthorized, "This call is not authorized.");
        }
        if let Some(limit) = self.limit_reached(tool) {
            return Err((
                Refusal::Budget(limit),
                format!("This call would exceed the run's {}.", limit.name()).into(),
            ));
        }
        if let Some(why) = self.disapproval(consent).filter(|_| tool.is_commit()) {
            return refuse(Refusal::NotApproved, why);
        }
        Ok(tool)
    }

    fn limit_reached(&self, tool: &Tool) -> Option<Limit> {
        let (budget, state) = (&self.config.policy.budget, &self.state);
        let nested = tool.traits().nested.is_some();
        // A tool's own ceiling replaces the policy's, and not the task's.
        let max_calls = tool.max_calls.unwrap_or(budget.max_calls_per_tool);
        let max_calls = max_calls.min(state.settings.ceiling(Limit::CallsPerTool.name()));
        if state.counters.tool_calls >= budget.max_tool_calls {
            Some(Limit::ToolCalls)
        } else if state.calls_per_tool.get(tool.name()).map_or(0, |calls| *calls) >= max_calls {
            Some(Limit::CallsPerTool)
        } else if nested && state.depth() >= budget.max_depth {
            Some(Limit::Depth)
        } else {
            // A result is useless without a request to carry it, and a nested loop needs one more.
            let (left, tightest) = self.requests_left(tool.cost);
            (left <= u64::from(nested)).then_some(tightest)
        }
    }

    /// Gives a running call its result; `None` is a timeout.
    fn collect(&mut self, turn: &mut Turn, index: usize, result: Option<ToolResult>) {
        let Some(tool_use) = turn.uses.get_mut(index) else { return };
        let policy = &self.config.policy;
        let tool = self.config.catalog.get(&tool_use.tool);
        let commits = tool.is_some_and(|tool| tool.is_commit() && tool.traits().nested.is_none());
        // Trying again could make the change twice, under two idempotency keys.
        self.state.trust.in_doubt |=
            commits && matches!(result, None | Some(ToolResult::Internal(_)));
        let lost = |what: &str| {
            let doubt = if commits { " Its change may have been made." } else { "" };
            result::of_loop(&tool_use.id, &[what, doubt].concat(), policy)
        };
        let (outcome, block, payload) = match result {
            None => (Execution::TimedOut, lost("The tool did not finish in time."), None),
            Some(ToolResult::Internal(text)) => {
                (Execution::Failed, lost("The tool failed."), Some(Payload::of(&text, policy)))
            }
            Some(result) => {
                // A nested loop's answer may repeat whatever its model has read.
                let nests = tool.is_some_and(|tool| tool.traits().nested.is_some());
                let trusted = match nests {
                    true => self.state.trust.is_intact(),
                    false => tool.is_some_and(|tool| tool.trusted),
                };
                if !trusted && !nests {
                    self.state.trust.read_untrusted(&tool_use.tool);
                }
                let (block, failed) = result::of_tool(
                    &tool_use.id,
                    &tool_use.tool,
                    trusted,
                    result,
                    policy,
                    &mut self.state.media_left,
                );
                let payload = Payload::of(&block, policy);
                (
                    if failed { Execution::Failed } else { Execution::Succeeded },
                    block,
                    Some(payload),
                )
            }
        };
        // A commit runs alone, so it is the last to have started.
        if let Some(commit) = self.state.commits.last_mut().filter(|_| commits) {
            commit.outcome = outcome;
        }
        (tool_use.expires, tool_use.result) = (None, Some(block));
        turn.running = turn.running.saturating_sub(1);
        self.audit(AuditEvent::Executed {
            tool_use_id: tool_use.id.clone(),
            outcome,
            result: payload,
        });
    }
}

fn aborted(id: &str) -> AuditEvent {
    AuditEvent::Executed { tool_use_id: id.into(), outcome: Execution::Aborted, result: None }
}
