//! One run's requests to the client, before 2026-07-28. What it leaves unanswered is cancelled.

use std::{sync::Mutex, time::Duration};

use futures_util::future::join_all;
use rmcp::model::{CancelledNotificationParam, MetaObject};
use serde_json::json;
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{
    connection::{Connection, Sent, declares_for_tasks},
    input::End,
};
use crate::{
    machine::Failure,
    protocol::{Document, Json, RELATED_TASK_KEY, SAMPLING_METHOD, created_task, naming_task},
    runtime::{
        drive::{FETCH_METHOD, Response},
        lock, try_spawn,
    },
};

/// How long the outer result waits for a cancellation to be written ahead of it.
const CANCEL_WAIT: Duration = Duration::from_secs(1);

/// How long a task that is no longer wanted has to be named, and then to be cancelled.
const TASK_WAIT: Duration = Duration::from_secs(10);

/// The pause between two polls of a client that suggests none, and the bounds on what it suggests.
const POLL_MS: i64 = 250;
const LEAST_POLL_MS: i64 = 10;
const MOST_POLL_MS: i64 = 60_000;

pub(super) struct Session {
    connection: Mutex<Connection>,
    /// Whether the client is asked to make a task of each sampling request.
    defers: bool,
    /// The id of the server's own task, if the run is one.
    outer_task: Option<String>,
    /// The client's task whose result has not come yet, and the connection on which it was made.
    open_task: Mutex<Option<(String, End)>>,
    /// Completes once the last cancellation is written.
    cancelling: Mutex<Option<JoinHandle<()>>>,
}

/// Cancels its request, unless that has been answered.
struct InFlight<'a> {
    session: &'a Session,
    connection: Connection,
    sent: Option<Sent>,
    is_for_task: bool,
}

impl Session {
    pub fn new(connection: Connection, defers: bool, outer_task: Option<String>) -> Self {
        let (open_task, cancelling) = Default::default();
        Self { connection: connection.into(), defers, outer_task, open_task, cancelling }
    }

    /// Sends all further requests on `connection`.
    pub fn move_to(&self, connection: Connection) {
        *lock(&self.connection) = connection;
    }

    /// Sends the client a request. Dropping the future cancels it.
    pub async fn request(&self, method: &'static str, params: String) -> Response {
        if method != FETCH_METHOD {
            return self.exchange(method, params).await;
        }
        let response = self.fetch(params).await;
        if !matches!(response, Response::Lost) {
            *lock(&self.open_task) = None;
        }
        response
    }

    /// Waits for the cancellation of whatever a finished run has left unanswered.
    pub async fn close(&self) {
        let cancelling = [lock(&self.cancelling).take(), self.cancel_open_task()];
        if cancelling.iter().any(Option::is_some) {
            let _ = timeout(CANCEL_WAIT, join_all(cancelling.into_iter().flatten())).await;
        }
    }

    /// `tasks/result` has to wait for the task. Some clients answer with an error until they have
    /// been polled to the end, so an error counts only once the task is known to be over.
    /// A denial counts at once: a lost connection must not lead to asking again.
    async fn fetch(&self, task: String) -> Response {
        let first = self.exchange(FETCH_METHOD, task.clone()).await;
        if !matches!(first, Response::Failed(failure) if failure != Failure::Denied) {
            return first;
        }
        loop {
            match self.exchange("tasks/get", task.clone()).await {
                denial @ Response::Failed(Failure::Denied) => return denial,
                // A client that has restarted has forgotten its tasks, so it is asked again.
                Response::Failed(_) if self.has_moved() => {
                    return Response::Failed(Failure::Busy { retry_after_ms: 0 });
                }
                Response::Failed(_) => return first,
                Response::Lost => return Response::Lost,
                state => match read(&state, pause_before_poll) {
                    Some(pause) => sleep(pause).await,
                    None => return self.exchange(FETCH_METHOD, task).await,
                },
            }
        }
    }

    /// Whether the open task was made on another connection.
    fn has_moved(&self) -> bool {
        let end = lock(&self.connection).end.clone();
        lock(&self.open_task).as_ref().is_some_and(|(_, made_on)| *made_on != end)
    }

    async fn exchange(&self, method: &'static str, params: String) -> Response {
        let connection = lock(&self.connection).clone();
        let sent = match connection.send(method, params).await {
            Ok(sent) => sent,
            Err(unsent) => return unsent,
        };
        let is_for_task = self.defers && method == SAMPLING_METHOD;
        let mut in_flight = InFlight { session: self, connection, sent: None, is_for_task };
        let response = in_flight.sent.insert(sent).response.as_mut().await;
        in_flight.sent = None;
        if is_for_task {
            *lock(&self.open_task) =
                task_in(&response).map(|id| (id, in_flight.connection.end.clone()));
        }
        response
    }

    fn cancel_open_task(&self) -> Option<JoinHandle<()>> {
        let (id, _) = lock(&self.open_task).take()?;
        try_spawn(cancel_task(lock(&self.connection).clone(), id))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.cancel_open_task();
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let Some(Sent { id, response }) = self.sent.take() else { return };
        if self.connection.end.is_reached() {
            return;
        }
        let connection = self.connection.clone();
        // The notification may not be used for it, so its task has to be named first.
        if self.is_for_task {
            try_spawn(async move {
                let response = timeout(TASK_WAIT, response).await;
                if let Some(id) = response.ok().as_ref().and_then(task_in) {
                    cancel_task(connection, id).await;
                }
            });
            return;
        }
        let reason = "The answer is no longer wanted.";
        let mut cancel = CancelledNotificationParam::new(Some(id), Some(reason.into()));
        cancel.meta = self.session.outer_task.as_ref().map(|id| {
            let related = (RELATED_TASK_KEY.into(), json!({ "taskId": id }));
            MetaObject([related].into_iter().collect()).into()
        });
        // It can only fail if the client has gone.
        *lock(&self.session.cancelling) =
            try_spawn(async move { drop(connection.peer.notify_cancelled(cancel).await) });
    }
}

/// A client that cannot be told lets the task go at its `ttl`.
async fn cancel_task(connection: Connection, id: String) {
    if declares_for_tasks(&connection.peer, "/cancel")
        && !connection.end.is_reached()
        && let Ok(sent) = connection.send("tasks/cancel", naming_task(&id)).await
    {
        let _ = timeout(TASK_WAIT, sent.response).await;
    }
}

fn task_in(response: &Response) -> Option<String> {
    read(response, |result| created_task(result).map(String::from))
}

/// `None` once the task is over.
fn pause_before_poll(task: Json<'_>) -> Option<Duration> {
    let [status, interval] = task.fields(["status", "pollInterval"]);
    let pause = interval.as_i64().unwrap_or(POLL_MS).clamp(LEAST_POLL_MS, MOST_POLL_MS);
    (status.is("working") || status.is("input_required"))
        .then(|| Duration::from_millis(pause.unsigned_abs()))
}

fn read<T>(response: &Response, pick: impl FnOnce(Json<'_>) -> Option<T>) -> Option<T> {
    let Response::Reply(reply) = response else { return None };
    pick(Document::parse(&reply.result).ok()?.root())
}
