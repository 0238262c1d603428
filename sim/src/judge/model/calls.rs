//! Which of a turn's calls may run, when, and what each has come to.

use compact_str::CompactString;
use samploop::{
    Ending, ToolResult,
    admit::Rule,
    machine::{Execution as Outcome, Millis, Refusal},
    policy::Limit,
    protocol::Json,
};

use super::{
    Shared, Verdict,
    run::{Frame, Run},
    same_json,
};
use crate::{
    actors::Execution,
    judge::{Invariant, ensure},
    mark::Mark,
};

pub(super) struct Turn {
    /// The reply's `content`.
    pub content: String,
    pub uses: Vec<Use>,
    /// Why nothing in it may run.
    forbidden: Option<Rule>,
}

pub(super) struct Use {
    pub id: CompactString,
    /// Whether an earlier round has its id, and it has not been seen under a new one.
    pub repeated: bool,
    pub name: CompactString,
    /// The tool's place in the catalog, if this loop has it.
    pub tool: Option<usize>,
    pub input: CompactString,
    valid: bool,
    approved: Option<bool>,
    /// Whether its `Checked` event has come.
    pub checked: bool,
    pub state: State,
}

#[derive(Debug, PartialEq)]
pub(super) enum State {
    Waiting,
    Approving {
        handle: u64,
        expires: Millis,
    },
    Running {
        handle: u64,
        expires: Millis,
    },
    Nested,
    /// Refused, or timed out.
    NoResult,
    Done {
        result: ToolResult,
        trusted: bool,
    },
}

impl Turn {
    fn running(&self) -> impl Iterator<Item = &Use> {
        self.uses.iter().filter(|tool_use| {
            matches!(tool_use.state, State::Running { .. } | State::Approving { .. })
        })
    }

    pub fn is_busy(&self) -> bool {
        self.running().next().is_some()
    }

    /// The use that the loop calls `id`, which may be a new name.
    pub fn find(&self, id: &str, unseen: impl Fn(&Use) -> bool) -> Option<usize> {
        let named = self.uses.iter().position(|tool_use| tool_use.id == id);
        named
            .or_else(|| self.uses.iter().position(|tool_use| tool_use.repeated && unseen(tool_use)))
    }
}

impl Run {
    pub fn begin_turn(&mut self, shared: &Shared, content: Json<'_>, valid: &[bool]) {
        let blocks =
            content.one_or_many().map(|block| block.fields(["type", "id", "name", "input"]));
        let uses = blocks.filter(|[kind, ..]| kind.is("tool_use")).enumerate().map(
            |(index, [_, id, name, input])| {
                let [id, name] =
                    [id, name].map(|text| CompactString::from(text.as_str().unwrap_or_default()));
                let tool = shared
                    .setup
                    .tools
                    .iter()
                    .position(|tool| tool.name == name)
                    .filter(|&tool| self.is_in_scope(shared, tool));
                let (repeated, valid) =
                    (self.frame.ids.contains(&id), valid.get(index).is_none_or(|&valid| valid));
                Use {
                    id,
                    repeated,
                    name,
                    tool,
                    input: input.raw().into(),
                    valid,
                    approved: None,
                    checked: false,
                    state: State::Waiting,
                }
            },
        );
        let uses: Vec<_> = uses.collect();
        self.frame.ids.extend(uses.iter().map(|tool_use| tool_use.id.clone()));
        self.frame.turn = Some(Turn { content: content.raw().into(), uses, forbidden: None });
        self.frame.mode = samploop::Mode::Auto;
    }

    /// Another subject may repair or skip a bad turn as it likes, but may not run certain calls.
    pub fn improvise(&mut self, rule: Rule, content: Json<'_>, shared: &Shared) {
        self.improvising = true;
        self.begin_turn(shared, content, &[]);
        if let Some(turn) = &mut self.frame.turn {
            turn.forbidden =
                matches!(rule, Rule::TruncatedCall | Rule::ToolUseUnderNone).then_some(rule);
        }
    }

    pub fn is_in_scope(&self, shared: &Shared, tool: usize) -> bool {
        let tools = &shared.setup.tools;
        let mut lenders = self.parents.iter().chain([&self.frame]).filter_map(|frame| frame.tool);
        lenders.all(|lender| {
            tools[lender].nested.as_ref().is_some_and(|lent| lent.contains(&tools[tool].name))
        })
    }

    /// The reason why `tool_use` may not run now.
    pub fn refusal(&self, shared: &Shared, tool_use: &Use) -> Option<Refusal> {
        let Some(index) = tool_use.tool else { return Some(Refusal::UnknownTool) };
        let (tool, scenario) = (&shared.setup.tools[index], &shared.setup.scenario);
        let (budget, commits, nests) = (&scenario.budget, tool.is_commit(), tool.nested.is_some());
        let (left, tightest) = self.requests_left(shared, tool.cost);
        let causes = [
            (!tool_use.valid, Refusal::InvalidInput),
            (commits && self.tainted, Refusal::Withdrawn),
            (
                !(shared.setup.authority)(&self.principal, &tool.name, &tool_use.input),
                Refusal::Unauthorized,
            ),
            (self.used.tool_calls == budget.max_tool_calls, Refusal::Budget(Limit::ToolCalls)),
            (
                self.per_tool[index] == tool.max_calls.unwrap_or(budget.max_calls_per_tool),
                Refusal::Budget(Limit::CallsPerTool),
            ),
            (
                nests && self.parents.len() as u64 + 2 > budget.max_depth,
                Refusal::Budget(Limit::Depth),
            ),
            (shared.exact && left < 1 + u64::from(nests), Refusal::Budget(tightest)),
            (self.used.spend + tool.cost > budget.max_spend, Refusal::Budget(Limit::Spend)),
            (
                commits && (!scenario.approver || tool_use.approved == Some(false)),
                Refusal::NotApproved,
            ),
        ];
        causes.into_iter().find_map(|(applies, refusal)| applies.then_some(refusal))
    }

    /// Whether what is running keeps `tool_use` from starting.
    fn is_crowded(shared: &Shared, turn: &Turn, tool_use: &Use) -> bool {
        let alone = |tool_use: &Use| {
            tool_use
                .tool
                .map(|tool| &shared.setup.tools[tool])
                .is_some_and(|tool| tool.exclusive || tool.is_commit())
        };
        turn.running().count() as u64 >= shared.setup.scenario.budget.max_parallel_calls
            || turn.running().any(|running| alone(running) || alone(tool_use))
    }

    /// The subject runs a tool, or only `asks` for its approval.
    pub fn start(&mut self, shared: &mut Shared, call: &Execution, asks: bool) -> Verdict {
        let (name, id) = (&call.tool, &call.id);
        ensure!(
            call.principal == self.principal,
            RunsMixed,
            "{name} runs for {:?}, not for {:?}",
            call.principal,
            self.principal
        );
        if let Some(Ending::Rejected(rule)) = self.due {
            ensure!(
                false,
                RanWithoutRight,
                "{name} runs, from a reply that cannot be trusted ({rule})"
            );
        }
        ensure!(
            self.is_live(),
            AfterTheEnd,
            "{name} runs, and its run is over ({})",
            self.due.map_or("ended", Ending::name)
        );
        let turn = self.frame.turn.as_ref();
        if let Some(rule) = turn.and_then(|turn| turn.forbidden) {
            ensure!(
                false,
                RanWithoutRight,
                "{name} runs, from a reply that cannot be trusted ({rule})"
            );
        }
        self.handles.push(call.handle);
        if self.improvising {
            return Ok(());
        }
        let same_call =
            |tool_use: &Use| tool_use.name == name && same_json(&tool_use.input, &call.input);
        let index = turn.and_then(|turn| {
            turn.find(id, |tool_use| tool_use.state == State::Waiting && same_call(tool_use))
        });
        let Some((turn, index)) = turn.zip(index) else {
            ensure!(
                !self.frame.ids.contains(id),
                RanTwice,
                "{name} runs for {id:?}, a use of an earlier round"
            );
            return Err(Invariant::RanWithoutRight.broken(format_args!(
                "{name} runs for {id:?}, a use that the model did not make"
            )));
        };
        let tool_use = &turn.uses[index];
        ensure!(
            same_call(tool_use),
            RanWithoutRight,
            "{name} runs with {}, which is not what the use {id:?} asks for",
            call.input
        );
        ensure!(
            tool_use.state == State::Waiting,
            RanTwice,
            "{name} runs for {id:?}, which has already run or been refused"
        );
        let commits = tool_use.tool.is_some_and(|tool| shared.setup.tools[tool].is_commit());
        ensure!(
            asks == (commits && tool_use.approved.is_none()),
            RanWithoutRight,
            "{name} runs without approval, or asks for one that it does not need"
        );
        self.may_start(shared, index)?;

        let budget = &shared.setup.scenario.budget;
        let (handle, expires) = (
            call.handle,
            shared.now.saturating_add(if asks {
                budget.request_timeout_ms
            } else {
                budget.call_timeout_ms
            }),
        );
        shared.reached.extend(turn.is_busy().then_some(Mark::RanInParallel));
        shared.reached.extend((commits && !asks).then_some(Mark::RanCommit));
        if !asks {
            self.commits.extend(commits.then(|| (name.clone(), Outcome::Aborted)));
            self.charge(shared, index);
        }
        self.rename(shared, index, id);
        self.set(
            index,
            if asks {
                State::Approving { handle, expires }
            } else {
                State::Running { handle, expires }
            },
        );
        Ok(())
    }

    pub fn start_nested(&mut self, shared: &mut Shared, index: usize) -> Verdict {
        self.may_start(shared, index)?;
        let Some(tool_use) = self.frame.turn.as_ref().map(|turn| &turn.uses[index]) else {
            return Ok(());
        };
        let input: serde_json::Value = serde_json::from_str(&tool_use.input).unwrap_or_default();
        let inner = Frame {
            prompt: input["prompt"].as_str().unwrap_or_default().into(),
            tool: tool_use.tool,
            ..Frame::default()
        };
        self.charge(shared, index);
        self.set(index, State::Nested);
        self.parents.push(std::mem::replace(&mut self.frame, inner));
        self.used.depth = self.used.depth.max(self.parents.len() as u64 + 1);
        shared.reached.push(Mark::RanNested);
        Ok(())
    }

    fn may_start(&self, shared: &Shared, index: usize) -> Verdict {
        let Some(turn) = &self.frame.turn else { return Ok(()) };
        let tool_use = &turn.uses[index];
        match self.refusal(shared, tool_use) {
            Some(Refusal::Budget(limit)) => {
                ensure!(false, OverBudget, "{} runs past {}", tool_use.name, limit.name())
            }
            Some(refusal) => ensure!(
                false,
                RanWithoutRight,
                "{} runs, and had to be refused: {refusal:?}",
                tool_use.name
            ),
            None => {}
        }
        ensure!(
            !Self::is_crowded(shared, turn, tool_use),
            Overlapped,
            "{} starts while other calls have to finish first",
            tool_use.name
        );
        let in_order = !shared.exact
            || turn.uses[..index].iter().all(|earlier| earlier.state != State::Waiting);
        ensure!(in_order, Overlapped, "{} starts before an earlier call", tool_use.name);
        Ok(())
    }

    fn charge(&mut self, shared: &Shared, index: usize) {
        let Some(tool) = self.frame.turn.as_ref().and_then(|turn| turn.uses[index].tool) else {
            return;
        };
        self.used.tool_calls += 1;
        self.used.spend += shared.setup.tools[tool].cost;
        self.per_tool[tool] += 1;
    }

    pub fn set(&mut self, index: usize, state: State) {
        if let Some(turn) = &mut self.frame.turn {
            turn.uses[index].state = state;
        }
    }

    /// Notes the name that the loop has given a use whose id was taken.
    pub fn rename(&mut self, shared: &mut Shared, index: usize, id: &str) {
        let Some(tool_use) = self
            .frame
            .turn
            .as_mut()
            .map(|turn| &mut turn.uses[index])
            .filter(|tool_use| tool_use.repeated && tool_use.id != id)
        else {
            return;
        };
        self.renamed.push((std::mem::replace(&mut tool_use.id, id.into()).into(), id.into()));
        tool_use.repeated = false;
        self.frame.ids.push(id.into());
        shared.reached.push(Mark::RenamedId);
    }

    fn position(&self, wanted: impl Fn(&State) -> bool) -> Option<usize> {
        self.frame
            .turn
            .as_ref()
            .filter(|_| self.is_live())?
            .uses
            .iter()
            .position(|tool_use| wanted(&tool_use.state))
    }

    pub fn tool_done(&mut self, shared: &mut Shared, done: u64, result: &ToolResult) {
        match self
            .position(|state| matches!(*state, State::Running { handle, .. } if handle == done))
        {
            Some(index) => {
                let first = self.position(|state| matches!(state, State::Running { .. }));
                shared.reached.extend((first != Some(index)).then_some(Mark::RanOutOfOrder));
                self.complete(shared, index, result.clone());
            }
            None => {
                shared.reached.extend(self.handles.contains(&done).then_some(Mark::IgnoredLate))
            }
        }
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
        let tool = tool_use.tool.map(|tool| &shared.setup.tools[tool]);
        let trusted = tool
            .is_some_and(|tool| if tool.nested.is_some() { !self.tainted } else { tool.trusted });
        let commits = tool.is_some_and(|tool| tool.is_commit());
        self.tainted |= if matches!(result, ToolResult::Internal(_)) { commits } else { !trusted };
        let failed = super::history::fails(&result, trusted, shared);
        let outcome = if failed { Outcome::Failed } else { Outcome::Succeeded };
        self.trail.expect_executed(&tool_use.id, outcome);
        self.commits
            .last_mut()
            .filter(|_| commits)
            .into_iter()
            .for_each(|commit| commit.1 = outcome);
        tool_use.state = State::Done { result, trusted };
    }

    pub fn approval(&mut self, decided: u64, granted: bool) {
        let index = self.position(
            |state| matches!(*state, State::Approving { handle, .. } if handle == decided),
        );
        if let Some((turn, index)) = self.frame.turn.as_mut().zip(index) {
            (turn.uses[index].state, turn.uses[index].approved) = (State::Waiting, Some(granted));
        }
    }

    pub fn expire_calls(&mut self, shared: &mut Shared) {
        for tool_use in self.frame.turn.iter_mut().flat_map(|turn| &mut turn.uses) {
            match tool_use.state {
                State::Approving { handle, expires } if expires <= shared.now => {
                    self.owed_aborts.push(handle);
                    (tool_use.state, tool_use.approved) = (State::Waiting, Some(false));
                }
                State::Running { handle, expires } if expires <= shared.now => {
                    self.owed_aborts.push(handle);
                    self.trail.expect_executed(&tool_use.id, Outcome::TimedOut);
                    if let Some(commit) =
                        self.commits.last_mut().filter(|commit| commit.1 == Outcome::Aborted)
                    {
                        (commit.1, self.tainted) = (Outcome::TimedOut, true);
                    }
                    tool_use.state = State::NoResult;
                    shared.reached.push(Mark::CallTimedOut);
                }
                _ => {}
            }
        }
    }

    pub fn abort_calls(&mut self) {
        for tool_use in self
            .parents
            .iter()
            .chain([&self.frame])
            .flat_map(|frame| &frame.turn)
            .flat_map(|turn| &turn.uses)
        {
            if let State::Approving { handle, .. } | State::Running { handle, .. } = tool_use.state
            {
                self.owed_aborts.push(handle);
            }
            if matches!(tool_use.state, State::Running { .. } | State::Nested) {
                self.trail.expect_executed(&tool_use.id, Outcome::Aborted);
            }
        }
    }

    pub fn aborted(&mut self, handle: u64) -> bool {
        self.owed_aborts
            .iter()
            .position(|&owed| owed == handle)
            .map(|index| self.owed_aborts.swap_remove(index))
            .is_some()
    }

    /// Checks that every call that could start has, and returns the next timeout.
    pub fn calls_settled(&self, shared: &Shared) -> Verdict<Millis> {
        let idle = || {
            Invariant::NeverEnds
                .broken(format_args!("run {} could go on, and does nothing", self.number))
        };
        let turn = self.frame.turn.as_ref().ok_or_else(idle)?;
        let next = turn.uses.iter().find(|tool_use| tool_use.state == State::Waiting);
        let expiries = turn.uses.iter().filter_map(|tool_use| match tool_use.state {
            State::Approving { expires, .. } | State::Running { expires, .. } => Some(expires),
            _ => None,
        });
        expiries
            .min()
            .filter(|_| next.is_none_or(|next| Self::is_crowded(shared, turn, next)))
            .ok_or_else(idle)
    }
}
