//! Tasks on 2025-11-25: replies that the client keeps until they are fetched, and the task that the
//! run itself may be.

use serde::{Deserialize, Serialize};

use super::{AuditEvent, Key, Run, state::Awaiting};
use crate::protocol::{Json, RELATED_TASK_KEY, Revision, WriteJson, created_task, naming_task};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tasks {
    /// Whether the client is asked to make a task of each sampling request.
    pub defers: bool,
    /// The last that it made, and the key under which its result is awaited.
    sampling: Option<(Key, String)>,
    /// The server's own task, if the run is one.
    pub outer: Option<String>,
}

impl Tasks {
    /// Appends the entry of a request's `_meta` that names the outer task, after a comma.
    pub fn write_related(&self, meta: &mut String) {
        if let Some(id) = &self.outer {
            meta.raw(",").string(RELATED_TASK_KEY).raw(":").raw(&naming_task(id));
        }
    }
}

impl Run {
    /// The client's task that holds the awaited reply, under
    /// [`with_sampling_tasks`](super::Task::with_sampling_tasks): a key, and the task's id.
    ///
    /// Send `tasks/result`, on this connection or a later one, and report its response under that
    /// key. Carry out a [`CancelRequest`](super::Action::CancelRequest) for it with `tasks/cancel`.
    pub fn sampling_task(&self) -> Option<(Key, &str)> {
        let (key, id) = self.state.tasks.sampling.as_ref()?;
        (self.state.request() == Some(*key)).then_some((*key, id))
    }

    pub(super) fn defers(&self) -> bool {
        let state = &self.state;
        state.tasks.defers && state.peer.revision == Revision::V2025_11_25 && !state.server_sampler
    }

    pub(super) fn is_fetch(&self, request: Key) -> bool {
        self.sampling_task().is_some_and(|(key, _)| key == request)
    }

    /// Goes on waiting, to the same timeout, if `result` only names a task. The fetch gets a key of
    /// its own, so that a repeat of `result` cannot pass for the reply.
    pub(super) fn defer(&mut self, request: Key, result: Json<'_>) -> bool {
        let may_defer =
            self.defers() && self.state.request() == Some(request) && !self.is_fetch(request);
        let Some(id) = may_defer.then(|| created_task(result)).flatten() else { return false };
        let fetch = Key(self.state.take_keys(1));
        if let Awaiting::Reply { request, .. } = &mut self.state.awaiting {
            *request = fetch;
        }
        self.state.tasks.sampling = Some((fetch, id.into()));
        self.audit(AuditEvent::Deferred { request, fetch });
        true
    }
}
