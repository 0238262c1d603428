//! The uses of one reply, and why each may or may not run.

use compact_str::CompactString;
use samploop::{
    Mode, ToolResult,
    machine::{Millis, Refusal},
    policy::Limit,
    protocol::Json,
};

use super::{Shared, form::MAX_DECLINED, run::Run};
use crate::{actors::ToolSpec, mark::Mark};

pub(super) struct Turn {
    /// The reply's `content`.
    pub content: String,
    pub uses: Vec<Use>,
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
    /// What the server's approver has said, and the user.
    pub approved: Option<bool>,
    pub consented: Option<bool>,
    /// How often the user has been asked.
    pub forms: u8,
    /// Whether its `Checked` event has come.
    pub checked: bool,
    /// The digest that its `Executed` event gave for its result.
    pub logged: Option<[u8; 32]>,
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
    Refused(Refusal),
    TimedOut,
    Done {
        /// What was left for images when it finished.
        media_left: u64,
        result: ToolResult,
        trusted: bool,
    },
}

impl Use {
    pub fn spec<'s>(&self, shared: &'s Shared) -> Option<&'s ToolSpec> {
        Some(&shared.setup.tools[self.tool?])
    }

    /// Its handle and its timeout, while the loop waits for its approval or its result.
    pub fn awaited(&self) -> Option<(u64, Millis)> {
        match self.state {
            State::Approving { handle, expires } | State::Running { handle, expires } => {
                Some((handle, expires))
            }
            _ => None,
        }
    }
}

impl Turn {
    pub fn is_busy(&self) -> bool {
        self.uses.iter().any(|tool_use| tool_use.awaited().is_some())
    }

    /// The use that the loop calls `id`, which may be a new name.
    pub fn find(&self, id: &str, unseen: impl Fn(&Use) -> bool) -> Option<usize> {
        let named = self.uses.iter().position(|tool_use| tool_use.id == id);
        named
            .or_else(|| self.uses.iter().position(|tool_use| tool_use.repeated && unseen(tool_use)))
    }

    /// Whether what is running keeps `tool_use` from starting.
    pub fn is_crowded(&self, shared: &Shared, tool_use: &Use) -> bool {
        let alone = |tool_use: &Use| tool_use.spec(shared).is_some_and(ToolSpec::runs_alone);
        let running = || self.uses.iter().filter(|other| other.awaited().is_some());
        running().count() as u64 >= shared.setup.scenario.budget.max_parallel_calls
            || running().any(|other| alone(other) || alone(tool_use))
    }
}

impl Run {
    pub fn begin_turn(&mut self, shared: &Shared, content: Json<'_>, valid: &[bool]) {
        let blocks =
            content.one_or_many().map(|block| block.fields(["type", "id", "name", "input"]));
        let blocks = blocks.filter(|[kind, ..]| kind.is("tool_use"));
        let uses = blocks.zip(valid).map(|([_, id, name, input], &valid)| {
            let [id, name] =
                [id, name].map(|text| CompactString::from(text.as_str().unwrap_or_default()));
            let tool = shared.setup.tools.iter().position(|tool| tool.name == name);
            Use {
                repeated: self.frame.ids.contains(&id),
                id,
                name,
                tool: tool.filter(|&tool| self.is_in_scope(shared, tool)),
                input: input.raw().into(),
                valid,
                approved: None,
                consented: None,
                forms: 0,
                checked: false,
                logged: None,
                state: State::Waiting,
            }
        });
        let uses: Vec<_> = uses.collect();
        self.frame.ids.extend(uses.iter().map(|tool_use| tool_use.id.clone()));
        self.frame.turn = Some(Turn { content: content.raw().into(), uses });
        self.frame.mode = Mode::Auto;
    }

    pub fn is_in_scope(&self, shared: &Shared, tool: usize) -> bool {
        let tools = &shared.setup.tools;
        let mut lenders = self.parents.iter().chain([&self.frame]).filter_map(|frame| frame.tool);
        shared.setup.scenario.task.allows(&tools[tool].name)
            && lenders.all(|lender| {
                tools[lender].nested.as_ref().is_some_and(|lent| lent.contains(&tools[tool].name))
            })
    }

    pub fn is_withdrawn(&self, tool: &ToolSpec) -> bool {
        let is_exposed = !self.exposure.untrusted.is_empty() && !tool.asks_after_untrusted;
        tool.is_commit() && (self.exposure.in_doubt || is_exposed)
    }

    /// The reason why `tool_use` may not run now.
    pub fn refusal(&self, shared: &Shared, tool_use: &Use) -> Option<Refusal> {
        let Some(index) = tool_use.tool else { return Some(Refusal::UnknownTool) };
        let (tool, scenario) = (&shared.setup.tools[index], &shared.setup.scenario);
        let (budget, nests) = (&scenario.budget, tool.nested.is_some());
        let (left, tightest) = self.requests_left(shared, tool.cost);
        let is_authorized =
            || (shared.setup.authority)(&self.principal, &tool.name, &tool_use.input);
        let can_ask = match scenario.elicits {
            true if tool_use.consented == Some(true) => true,
            true => self.peer.capabilities.elicitation && self.declined < MAX_DECLINED,
            false => scenario.approver,
        };
        let is_approved =
            can_ask && ![tool_use.approved, tool_use.consented].contains(&Some(false));
        // A tool's own ceiling replaces the policy's, and not the task's.
        let max_calls = match tool.max_calls {
            Some(own) => own.min(scenario.task.task_budget(*budget).max_calls_per_tool),
            None => budget.max_calls_per_tool,
        };
        Some(match () {
            () if !tool_use.valid => Refusal::InvalidInput,
            () if self.is_withdrawn(tool) => Refusal::Withdrawn,
            () if !is_authorized() => Refusal::Unauthorized,
            () if self.used.tool_calls == budget.max_tool_calls => {
                Refusal::Budget(Limit::ToolCalls)
            }
            () if self.per_tool[index] == max_calls => Refusal::Budget(Limit::CallsPerTool),
            () if nests && self.depth() >= budget.max_depth => Refusal::Budget(Limit::Depth),
            () if left < 1 + u64::from(nests) => Refusal::Budget(tightest),
            () if tool.is_commit() && !is_approved => Refusal::NotApproved,
            () => return None,
        })
    }

    /// The use at `index` of the innermost loop's turn.
    pub fn use_mut(&mut self, index: usize) -> Option<&mut Use> {
        self.frame.turn.as_mut()?.uses.get_mut(index)
    }

    pub fn set(&mut self, index: usize, state: State) {
        if let Some(tool_use) = self.use_mut(index) {
            tool_use.state = state;
        }
    }

    /// Notes the name that the loop has given a use whose id was taken.
    pub fn rename(&mut self, shared: &mut Shared, index: usize, id: &str) {
        let Some(tool_use) = self.use_mut(index).filter(|it| it.repeated && it.id != id) else {
            return;
        };
        tool_use.repeated = false;
        let old = std::mem::replace(&mut tool_use.id, id.into());
        self.renamed.push((old.into(), id.into()));
        self.frame.ids.insert(id.into());
        shared.reached.push(Mark::RenamedId);
    }
}
