//! Calls that go on as tasks, whatever becomes of the request and the connection that began them.

mod caller;
pub(super) mod extension;
mod hosted;
pub(super) mod legacy;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

pub(super) use caller::InTask;
pub(super) use hosted::Hosted;
use hosted::Outcome;
use rmcp::{ErrorData, RoleServer, model::CallToolResponse, service::RequestContext};
use tokio_util::sync::CancellationToken;

use super::{call::peer_of, error_data};
use crate::{
    binding::shares::{Account, Shares},
    machine::Millis,
    runtime::{Error, Runner, lock},
};

type Context = RequestContext<RoleServer>;

/// The longest that a client can have a task kept, unless its run may take longer.
const MAX_ASKED_TTL_MS: Millis = 3_600_000;

/// What a task counts as, beside its result.
const TASK_BYTES: usize = 4 << 10;

/// A server's tasks. Dropping it cancels their runs.
#[derive(Default)]
pub(super) struct Tasks {
    table: Mutex<Table>,
    dropped: CancellationToken,
}

#[derive(Default)]
struct Table {
    by_id: BTreeMap<String, Arc<Hosted>>,
    bytes: Shares,
}

/// A task's place in the table, until it is dropped.
struct Listing {
    tasks: Weak<Tasks>,
    task: Arc<Hosted>,
    bytes: usize,
}

impl Tasks {
    /// Lists a task, and spawns `call` with a context that lasts as long as that task.
    pub fn start<Call>(
        self: &Arc<Self>,
        runner: &Runner,
        mut context: Context,
        asked_ttl: Millis,
        call: impl FnOnce(Context) -> Call,
    ) -> Result<Arc<Hosted>, ErrorData>
    where
        Call: Future<Output = Result<CallToolResponse, ErrorData>> + Send + 'static,
    {
        // rmcp would send no response, so nobody could learn the id.
        if context.ct.is_cancelled() {
            return Err(ErrorData::invalid_request("The call was cancelled.", None));
        }
        // A client has as long to fetch the result as it has to answer a request.
        let budget = &runner.config().policy().budget;
        let least_ttl = budget.deadline_ms.saturating_add(budget.request_timeout_ms);
        let ttl = asked_ttl.min(MAX_ASKED_TTL_MS).max(least_ttl);
        let task = Arc::new(Hosted::new(runner, &context, ttl)?);
        let mut listing = self.list(&task).ok_or(Error::Full).map_err(error_data)?;

        context.ct = task.cancellation.clone();
        context.extensions.insert(task.clone());
        let (call, dropped) = (call(context), self.dropped.clone());
        let expiry = tokio::time::sleep(Duration::from_millis(ttl));
        tokio::spawn(async move {
            let kept = async {
                let outcome = listing.task.outcome_of(call).await;
                listing.finish(outcome);
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = dropped.cancelled() => {}
                () = expiry => {}
                () = kept => {}
            }
        });
        Ok(task)
    }

    /// Somebody else's task gets the same error as one that does not exist.
    fn find(&self, id: &str, context: &Context) -> Result<Arc<Hosted>, ErrorData> {
        let task = lock(&self.table).by_id.get(id).cloned();
        let revision = peer_of(context).revision;
        task.filter(|task| task.peer.revision == revision && task.is_owned_by(context))
            .ok_or_else(unknown_task)
    }

    fn list(self: &Arc<Self>, task: &Arc<Hosted>) -> Option<Listing> {
        let mut table = lock(&self.table);
        if !table.bytes.fits(account(task), TASK_BYTES, task.runner.0.room.bytes()) {
            return None;
        }
        table.bytes.add(account(task), TASK_BYTES);
        table.by_id.insert(task.id.clone(), task.clone());
        Some(Listing { tasks: Arc::downgrade(self), task: task.clone(), bytes: TASK_BYTES })
    }
}

impl Listing {
    /// A result is always kept. If it is too large, it keeps out its owner's next tasks.
    fn finish(&mut self, outcome: Outcome) {
        if let Some(tasks) = self.tasks.upgrade() {
            let bytes = outcome.as_ref().map_or(0, |result| result.json.len());
            lock(&tasks.table).bytes.add(account(&self.task), bytes);
            self.bytes += bytes;
        }
        self.task.finish(outcome);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if let Some(tasks) = self.tasks.upgrade() {
            let mut table = lock(&tasks.table);
            table.by_id.remove(&self.task.id);
            table.bytes.remove(account(&self.task), self.bytes);
        }
        // Somebody may still be waiting for its result.
        self.task.finish(Err(unknown_task()));
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

/// It leaves out the ids, which may be all that guards the tasks.
impl fmt::Debug for Tasks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tasks").finish_non_exhaustive()
    }
}

fn account(task: &Hosted) -> Account {
    Account::of(task.owner, TASK_BYTES)
}

fn unknown_task() -> ErrorData {
    ErrorData::invalid_params("There is no such task, or it has expired.", None)
}
