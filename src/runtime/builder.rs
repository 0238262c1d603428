//! Puts a [`Runner`] together.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};

use super::{
    AsyncTool, Error, Ledger, Runner,
    clock::{Clock, Time},
    room::{Limits, Room},
    runner::{Hooks, Shared},
    stateless::Store,
};
use crate::{
    binding::stateless::{Keyring, MemoryLedger},
    machine::{Call, Loop, Millis, Record},
    policy::{Catalog, Policy},
};

const DEFAULT_ROOM: Limits = Limits { runs: 50_000, bytes: 512 << 20, names_callers: false };

/// The settings of a [`Runner`].
#[must_use]
pub struct Builder {
    config: Loop,
    tools: Vec<AsyncTool>,
    /// `None` stands for a key of this process alone.
    keys: Option<Keyring>,
    ledger: Box<dyn Ledger>,
    time: Option<Time>,
    pub(super) room: Limits,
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
            time: None,
            room: DEFAULT_ROOM,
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

    /// Adds each of `tools`, such as those of another server.
    pub fn tools(self, tools: impl IntoIterator<Item = AsyncTool>) -> Self {
        tools.into_iter().fold(self, Self::tool)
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

    /// Asks `approver` before each commit runs. Without one, and without
    /// [elicitation](Loop::with_elicitation), commits are refused.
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

    /// Asks `hook`, with the principal and the name, for the last record of a task's
    /// [conversation](crate::Task::with_conversation), once before the run. The run goes on
    /// [after](crate::Task::after) it. `None` starts afresh, and an error or a panic refuses the call.
    /// If the call is cancelled meanwhile, the hook's future is dropped and no run starts.
    pub fn recall<Found, Cause>(
        mut self,
        hook: impl Fn(String, String) -> Found + Send + Sync + 'static,
    ) -> Self
    where
        Found: Future<Output = Result<Option<Record>, Cause>> + Send + 'static,
        Cause: fmt::Display,
    {
        self.hooks.recall = Some(Box::new(move |principal, name| {
            let found = hook(principal, name);
            Box::pin(async { found.await.map_err(|cause| format!("{cause:#}")) })
        }));
        self
    }

    /// Refuses a new run while this many are open in memory: 50,000 by default. A run that samples
    /// its client on 2026-07-28 takes room in the ledger instead.
    ///
    /// A principal is also refused while it holds as many as are left free, unless it is the
    /// anonymous one of a server without a `principal` hook.
    pub fn max_open_runs(mut self, runs: usize) -> Self {
        self.room.runs = runs;
        self
    }

    /// Shares this much memory among those runs: 512 MiB by default. A new run is refused if its
    /// principal would then hold more than is left free. An open run may grow past that.
    pub fn max_open_bytes(mut self, bytes: usize) -> Self {
        self.room.bytes = bytes;
        self
    }

    /// Reads the time that replicas share from `clock`, in place of the system's. It is read as a
    /// request arrives, and tokio's clock counts on from there.
    pub fn clock(mut self, clock: impl Fn() -> Millis + Send + Sync + 'static) -> Self {
        self.time = Some(Time::Wall(Box::new(clock)));
        self
    }

    /// Draws run ids, nonces and the default key from `fill`, in place of the system's source.
    /// Outside a simulation, its bytes must be unpredictable.
    pub fn random(mut self, fill: impl Fn(&mut [u8]) + Send + Sync + 'static) -> Self {
        self.hooks.random = Some(Box::new(fill));
        self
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
        let keys = self.keys.map_or_else(|| self.hooks.random().map(Keyring::new), Ok)?;
        let default_time =
            if is_shared { Time::system() } else { Time::Own(Clock::starting_at(0)) };
        let runner = Runner(Arc::new(Shared {
            config: config.into(),
            bodies,
            hooks: self.hooks,
            room: Room::new(self.room),
            time: self.time.unwrap_or(default_time),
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
