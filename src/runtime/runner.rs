//! A loop that can run.

use std::{
    collections::BTreeMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
};

use compact_str::CompactString;
use futures_util::FutureExt;

use super::{
    BoxFuture, Sampler,
    clock::{Clock, Time},
    drive::{Caller, Machine, Stop, drive},
    log,
    room::{Place, Room},
    stateless::Store,
    tool::Body,
};
use crate::{
    machine::{Action, Call, Event, Key, Loop, Millis, Record, Run, Task, ToolResult},
    policy::CatalogError,
    protocol::{Hex, Peer, Revision, RpcError},
};

/// A [`Loop`], the bodies of its tools, and its ledger. Clones share all three.
///
/// Dropping the future of any of its methods cancels that run, which still gets its record.
#[derive(Clone)]
pub struct Runner(pub(super) Arc<Shared>);

/// Why a [`Runner`] could not be built, or could not start a run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error("the system gave no random bytes: {0}")]
    Random(String),
    #[error("the server has too many open runs; try again later")]
    Full,
    #[error("the task names the tool {0:?}, which the runner lacks")]
    UnknownTool(String),
    #[error("the conversation so far cannot be read")]
    NotRecalled,
    #[error("the task continues the conversation of another principal")]
    OtherPrincipal,
    #[error("the run stopped without a record, which is a bug in samploop")]
    Unfinished,
}

pub(super) struct Shared {
    pub config: Arc<Loop>,
    pub bodies: BTreeMap<CompactString, Body>,
    pub hooks: Hooks,
    pub time: Time,
    pub store: Store,
    pub room: Room,
}

type Approver = dyn Fn(Call) -> BoxFuture<'static, bool> + Send + Sync;
type Recall =
    dyn Fn(String, String) -> BoxFuture<'static, Result<Option<Record>, String>> + Send + Sync;
type RecordHook = dyn Fn(&Record) + Send + Sync;
type Random = dyn Fn(&mut [u8]) + Send + Sync;

#[derive(Default)]
pub(super) struct Hooks {
    pub approver: Option<Box<Approver>>,
    pub recall: Option<Box<Recall>>,
    pub on_record: Option<Box<RecordHook>>,
    pub random: Option<Box<Random>>,
    #[cfg(feature = "rmcp")]
    pub mcp: super::mcp::Hooks,
}

impl Runner {
    /// Runs `task` against `sampler`, until it ends or `cancel` completes.
    pub async fn run(
        &self,
        task: Task,
        sampler: &dyn Sampler,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<Record, Error> {
        let peer = Peer::with_tools(Revision::V2025_11_25);
        self.run_for(task, peer, Some(sampler), &(), cancel.map(|()| Stop::Cancel)).await
    }

    /// The catalog, policy and settings, as a simulator takes them.
    pub fn config(&self) -> &Arc<Loop> {
        &self.0.config
    }

    /// The body of the call's tool, with no check before it and no guard around it.
    #[doc(hidden)]
    pub fn body(&self, call: Call) -> Option<BoxFuture<'static, ToolResult>> {
        Some(self.0.bodies.get(call.tool())?(call))
    }

    /// Gives `task` its conversation so far, and checks that it may start.
    pub(super) async fn prepare(
        &self,
        mut task: Task,
        stop: impl Future<Output = Stop>,
    ) -> Result<Task, Error> {
        if let Some(name) = task.unknown_tool(self.config()) {
            return Err(Error::UnknownTool(name.into()));
        }
        let recalled = tokio::select! {
            biased;
            recalled = self.0.recall(&task) => recalled?,
            // No run starts, since its record would replace the conversation with an empty one.
            _ = stop => return Err(Error::NotRecalled),
        };
        if let Some(record) = recalled {
            task = task.after(&record).map_err(|error| self.0.not_recalled(&error.to_string()))?;
        }
        match &task.earlier_principal {
            Some(earlier) if earlier != task.principal() => Err(Error::OtherPrincipal),
            _ => Ok(task),
        }
    }

    pub(super) async fn run_for(
        &self,
        task: Task,
        peer: Peer,
        sampler: Option<&dyn Sampler>,
        caller: &impl Caller,
        stop: impl Future<Output = Stop>,
    ) -> Result<Record, Error> {
        let Shared { config, hooks, time, room, .. } = &*self.0;
        let mut stop = pin!(stop);
        let task = self.prepare(task, &mut stop).await?;
        let clock = time.clock();
        let now = clock.now();
        let principal = CompactString::from(task.principal());
        let run = Run::start(config.clone(), task, peer, Hex(hooks.random()?), now);
        let place = room.admit(&principal, footprint(&run)).ok_or(Error::Full)?;
        let open = Open { run, place };
        let record = drive(self, clock, open, sampler, caller, now, stop).await.flatten();
        record.map(|record| *record).ok_or(Error::Unfinished)
    }
}

/// A run that stays in memory to its end.
struct Open<'a> {
    run: Run,
    place: Place<'a>,
}

impl Machine for Open<'_> {
    type Outcome = Option<Box<Record>>;

    fn handle(&mut self, now: Millis, event: Event<'_>) {
        self.run.handle(now, event);
        self.place.grow_to(footprint(&self.run));
    }

    fn poll(&mut self) -> Option<Action> {
        self.run.poll()
    }

    fn wake_at(&self) -> Option<Millis> {
        self.run.wake_at()
    }

    fn sampling_task(&self) -> Option<(Key, &str)> {
        self.run.sampling_task()
    }

    fn finish(self, runner: &Runner, _: Clock, record: Option<Box<Record>>) -> Self::Outcome {
        record.inspect(|record| runner.0.publish(record))
    }
}

/// A prompt is held three times: in the outer call, as the goal and in the history.
pub(super) fn footprint(run: &Run) -> usize {
    3 * run.state.expected_bytes()
}

impl Hooks {
    pub fn random<const N: usize>(&self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        match &self.random {
            Some(fill) => fill(&mut bytes),
            None => {
                getrandom::fill(&mut bytes).map_err(|error| Error::Random(error.to_string()))?
            }
        }
        Ok(bytes)
    }
}

impl Shared {
    /// Runs the call's tool. Nothing happens before the first poll.
    pub async fn execute(&self, call: Call) -> ToolResult {
        let Some((name, body)) = self.bodies.get_key_value(call.tool()) else {
            return ToolResult::Internal("the tool has no body".into());
        };
        let result = AssertUnwindSafe(async { body(call).await }).catch_unwind().await;
        let result = result.unwrap_or_else(|_| ToolResult::Internal("the tool panicked".into()));
        if let ToolResult::Internal(cause) = &result {
            let redactor = &self.config.policy().redactor;
            tracing::warn!(target: "samploop", tool = %name, cause = ?redactor.redact(cause), "a tool failed");
        }
        result
    }

    /// An approver that panics has not approved.
    pub async fn approve(&self, call: Call) -> bool {
        let Some(approver) = &self.hooks.approver else { return false };
        AssertUnwindSafe(async { approver(call).await }).catch_unwind().await.unwrap_or(false)
    }

    /// The last record of the task's conversation, if it has one.
    async fn recall(&self, task: &Task) -> Result<Option<Record>, Error> {
        let Some((hook, name)) = self.hooks.recall.as_ref().zip(task.conversation.clone()) else {
            return Ok(None);
        };
        let recalled = AssertUnwindSafe(async { hook(task.principal().into(), name).await });
        let recalled = recalled.catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into()));
        recalled.map_err(|cause| self.not_recalled(&cause))
    }

    /// The cause stays on the server.
    fn not_recalled(&self, cause: &str) -> Error {
        let cause = self.config.policy().redactor.redact(cause);
        tracing::warn!(target: "samploop", ?cause, "a conversation cannot be recalled");
        Error::NotRecalled
    }

    pub fn publish(&self, record: &Record) {
        log::record(record);
        // This also runs in destructors and in the sweeper, which a panic must not take down.
        if let Some(hook) = &self.hooks.on_record
            && catch_unwind(AssertUnwindSafe(|| hook(record))).is_err()
        {
            tracing::error!(target: "samploop", run = %record.run, "the record hook panicked");
        }
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Runner").field(&self.0.config).finish()
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        Self::new(Self::INTERNAL, error.to_string())
    }
}
