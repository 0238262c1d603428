//! Puts a [`Runner`] together.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};

use tokio::sync::Semaphore;

use super::{
    AsyncTool, Error, Ledger, Runner,
    clock::Clock,
    runner::{Hooks, Shared, random},
    stateless::Store,
};
use crate::{
    binding::stateless::{Keyring, MemoryLedger},
    machine::{Call, Loop, Record},
    policy::{Catalog, Policy},
};

const DEFAULT_MAX_OPEN_RUNS: usize = 50_000;

/// The settings of a [`Runner`].
#[must_use]
pub struct Builder {
    config: Loop,
    tools: Vec<AsyncTool>,
    /// `None` stands for a key of this process alone.
    keys: Option<Keyring>,
    ledger: Box<dyn Ledger>,
    max_open_runs: usize,
    pub(super) hooks: Hooks,
}

impl Runner {
    /// Starts with no tools, the default policy, a random key and a ledger in memory.
    pub fn builder() -> Builder {
        Builder {
            config: Loop::new(Catalog::default()),
            tools: Vec::new(),
            keys: None,
            ledger: Box::new(Mutex::new(MemoryLedger::default())),
            max_open_runs: DEFAULT_MAX_OPEN_RUNS,
            hooks: Hooks::default(),
        }
    }
}

impl Builder {
    /// Adds a tool to the catalog.
    pub fn tool(mut self, tool: AsyncTool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Replaces the policy.
    pub fn policy(self, policy: Policy) -> Self {
        self.configure(|config| config.with_policy(policy))
    }

    /// Sets anything else of the [`Loop`], such as its system prompt or authorizer. Its catalog
    /// always comes from [`tool`](Self::tool).
    pub fn configure(self, change: impl FnOnce(Loop) -> Loop) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// Asks `approver` before each commit runs. Without one, commits are refused.
    pub fn approver<Verdict>(
        mut self,
        approver: impl Fn(Call) -> Verdict + Send + Sync + 'static,
    ) -> Self
    where
        Verdict: Future<Output = bool> + Send + 'static,
    {
        self.hooks.approver = Some(Box::new(move |call| Box::pin(approver(call))));
        self.configure(Loop::with_approval)
    }

    /// Hands `hook` the terminal record of each run. It must not block.
    pub fn on_record(mut self, hook: impl Fn(&Record) + Send + Sync + 'static) -> Self {
        self.hooks.on_record = Some(Box::new(hook));
        self
    }

    /// Refuses a new run while this many are open in memory: 50,000 by default. A run that samples
    /// its client on 2026-07-28 takes room in the ledger instead.
    pub fn max_open_runs(self, max_open_runs: usize) -> Self {
        Self { max_open_runs, ..self }
    }

    /// Keeps 2026-07-28 runs in `ledger`, under a random key that never leaves this runner.
    pub fn local_ledger(self, ledger: MemoryLedger) -> Self {
        Self { keys: None, ledger: Box::new(Mutex::new(ledger)), ..self }
    }

    /// Lets every replica with these `keys` and this `ledger` continue a 2026-07-28 run. They come
    /// together because a key alone would let each replica accept the same state once.
    pub fn shared_ledger(self, keys: Keyring, ledger: impl Ledger + 'static) -> Self {
        Self { keys: Some(keys), ledger: Box::new(ledger), ..self }
    }

    /// Checks the tools. Build once and clone: a run resumes only on a runner that has its key.
    pub fn build(self) -> Result<Runner, Error> {
        let (mut declared, mut bodies) = (Vec::new(), BTreeMap::new());
        for AsyncTool { declared: tool, body } in self.tools {
            let tool = tool?;
            bodies.extend(body.map(|body| (tool.name().into(), body)));
            declared.push(tool);
        }
        let config = self.config.with_catalog(Catalog::new(declared)?);
        let is_shared = self.keys.is_some();
        let keys = self.keys.map_or_else(|| random().map(Keyring::new), Ok)?;
        let runner = Runner(Arc::new(Shared {
            config: config.into(),
            bodies,
            hooks: self.hooks,
            room: Semaphore::new(self.max_open_runs.min(Semaphore::MAX_PERMITS)),
            clock: if is_shared { Clock::Wall } else { Clock::monotonic() },
            store: Store { keys, ledger: self.ledger, is_shared, sweeper: Mutex::default() },
        }));
        // Other replicas may have left runs behind.
        if is_shared {
            runner.keep_sweeping();
        }
        Ok(runner)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").field("tools", &self.tools).finish_non_exhaustive()
    }
}
