//! One task: its owner, its status, and what it is asking of the client.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use rmcp::{
    ErrorData,
    model::{self, CallToolResponse, TaskStatus},
};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::{
    machine::Millis,
    protocol::{Digest, Peer},
    runtime::{
        Reply, Runner,
        clock::Clock,
        mcp::{
            call::{defers, peer_of},
            connection::Connection,
            error_data, unrepresentable,
        },
    },
};

/// Each round waits for a poll, so this is short.
const POLL_INTERVAL_MS: Millis = 100;

/// How long a cancelled call has to say what it had begun. Then it is dropped.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

/// How much of an error's text a status repeats.
const MAX_MESSAGE_BYTES: usize = 2 << 10;

pub(in crate::runtime::mcp) struct Hosted {
    pub id: String,
    pub(super) runner: Runner,
    pub(super) owner: Digest,
    /// The client, as it was when it called.
    pub(super) peer: Peer,
    pub(super) defers: bool,
    pub(super) cancellation: CancellationToken,
    pub(super) state: watch::Sender<State>,
    /// Reads the time of day.
    clock: Clock,
    created_at: Millis,
    ttl: Millis,
}

#[derive(Default)]
pub(super) struct State {
    updated_at: Millis,
    /// How far the run has come.
    pub progress: Option<String>,
    /// The requests that wait for the client, by a key that is never used again.
    pub asked: BTreeMap<String, Option<Question>>,
    pub asked_so_far: u64,
    /// Where requests go on 2025-11-25.
    pub connection: Option<Connection>,
    is_cancelled: bool,
    pub outcome: Option<Outcome>,
}

/// A request on 2026-07-28, which the client finds when it polls.
pub(super) struct Question {
    pub method: &'static str,
    pub params: String,
    pub answer: oneshot::Sender<Reply>,
}

/// What the call would have got without a task.
pub(super) type Outcome = Result<Finished, ErrorData>;

#[derive(Clone)]
pub(super) struct Finished {
    pub json: Arc<str>,
    /// If it has `isError`, why.
    error: Option<Arc<str>>,
}

impl Hosted {
    pub(super) fn new(runner: &Runner, context: &Context, ttl: Millis) -> Result<Self, ErrorData> {
        let owner = runner.principal_of(context)?.unwrap_or_default();
        // Not the run's id, which is logged.
        let id = runner.0.hooks.random::<16>().map_err(error_data)?;
        let created_at = runner.0.time.of_day();
        Ok(Self {
            id: const_hex::encode(id),
            runner: runner.clone(),
            owner: Digest::of(owner),
            peer: peer_of(context),
            defers: defers(context),
            cancellation: CancellationToken::new(),
            state: watch::Sender::new(State { updated_at: created_at, ..State::default() }),
            clock: Clock::starting_at(created_at),
            created_at,
            ttl,
        })
    }

    pub(super) fn is_owned_by(&self, context: &Context) -> bool {
        let principal = self.runner.principal_of(context);
        principal.is_ok_and(|principal| Digest::of(principal.unwrap_or_default()) == self.owner)
    }

    pub(super) fn update<T: Default>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut changed = T::default();
        self.state.send_modify(|state| {
            if !self.status(state).is_terminal() {
                state.updated_at = self.clock.now();
            }
            changed = change(state);
        });
        changed
    }

    /// Returns false if the task is over already.
    pub(super) fn cancel(&self) -> bool {
        let was_open = self.update(|state| {
            let is_open = !self.status(state).is_terminal();
            state.is_cancelled |= is_open;
            is_open
        });
        self.cancellation.cancel();
        was_open
    }

    pub(super) fn finish(&self, outcome: Outcome) {
        self.update(|state| {
            state.outcome.get_or_insert(outcome);
            state.connection = None;
        });
    }

    pub(super) async fn outcome_of(
        &self,
        call: impl Future<Output = Result<CallToolResponse, ErrorData>>,
    ) -> Outcome {
        let failed = |why: &'static str| ErrorData::internal_error(why, None);
        let mut call = pin!(AssertUnwindSafe(call).catch_unwind());
        let response = match self.cancellation.run_until_cancelled(&mut call).await {
            Some(response) => response,
            None => {
                let response = tokio::time::timeout(CANCEL_WAIT, call).await;
                response.map_err(|_| failed("The task was cancelled."))?
            }
        };
        let CallToolResponse::Complete(result) =
            response.map_err(|_| failed("The tool panicked."))??
        else {
            return Err(failed("The tool gave no final result."));
        };
        let json = serde_json::to_string(&result).map_err(unrepresentable).map_err(error_data)?;
        let why = || {
            let text = result.content.iter().find_map(|block| block.as_text()).map(|it| &*it.text);
            let text = text.unwrap_or("The call failed.");
            text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].into()
        };
        Ok(Finished { json: json.into(), error: (result.is_error == Some(true)).then(why) })
    }

    /// The task as it was created, whatever its run has done since.
    pub(super) fn as_created(&self) -> model::Task {
        self.described(&State { updated_at: self.created_at, ..State::default() })
    }

    pub(super) fn described(&self, state: &State) -> model::Task {
        let (created_at, updated_at) = (timestamp(self.created_at), timestamp(state.updated_at));
        let mut task = model::Task::new(&self.id, self.status(state), created_at, updated_at)
            .with_ttl_ms(self.ttl)
            .with_poll_interval_ms(POLL_INTERVAL_MS);
        task.status_message = match &state.outcome {
            Some(Err(error)) => Some(error.message.to_string()),
            // On 2026-07-28 a cancelled task has no result, so only this names the commits it began.
            Some(Ok(result)) => result.error.as_deref().map(String::from),
            None => state.progress.clone().filter(|_| !state.is_cancelled),
        };
        task
    }

    fn status(&self, state: &State) -> TaskStatus {
        match &state.outcome {
            _ if state.is_cancelled => TaskStatus::Cancelled,
            // On 2026-07-28 only an error of the protocol's is a failure.
            Some(Ok(result)) if result.error.is_none() || self.peer.revision.is_stateless() => {
                TaskStatus::Completed
            }
            Some(_) => TaskStatus::Failed,
            None if state.asked.is_empty() => TaskStatus::Working,
            None => TaskStatus::InputRequired,
        }
    }
}

fn timestamp(time: Millis) -> String {
    let time = time.try_into().ok().and_then(chrono::DateTime::from_timestamp_millis);
    time.unwrap_or_default().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}
