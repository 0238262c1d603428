//! The client, as a run within a task reaches it.

use tokio::sync::oneshot;

use super::{Hosted, hosted::Question};
use crate::{
    machine::Key,
    runtime::{
        drive::{Caller, Response},
        mcp::{call::progress_message, session::Session},
    },
};

pub(in crate::runtime::mcp) struct InTask<'a> {
    pub task: &'a Hosted,
    pub session: &'a Session,
}

/// Keeps the task `input_required`, until it is dropped.
struct Asking<'a> {
    task: &'a Hosted,
    key: String,
}

impl Caller for InTask<'_> {
    async fn progress(&self, _: Key, calls: usize) {
        self.task.update(|state| state.progress = Some(progress_message(calls)));
    }

    async fn request(&self, method: &'static str, params: String) -> Response {
        if self.task.peer.revision.is_stateless() {
            self.ask_when_polled(method, params).await
        } else {
            self.ask_when_connected(method, params).await
        }
    }
}

impl InTask<'_> {
    async fn ask_when_polled(&self, method: &'static str, params: String) -> Response {
        let (answer, answered) = oneshot::channel();
        let _asking = Asking::new(self.task, Some(Question { method, params, answer }));
        answered.await.map_or(Response::Lost, Response::Reply)
    }

    /// The request is lost if its connection ends, or another takes the task over.
    async fn ask_when_connected(&self, method: &'static str, params: String) -> Response {
        let _asking = Asking::new(self.task, None);
        let mut states = self.task.state.subscribe();
        let connected = states.wait_for(|state| state.open_connection().is_some()).await;
        let Some(connection) = connected.ok().and_then(|state| state.connection.clone()) else {
            return Response::Lost;
        };
        self.session.move_to(connection.clone());
        let end = &connection.end;
        let response = tokio::select! {
            biased;
            response = self.session.request(method, params) => response,
            () = end.reached() => Response::Lost,
            _ = states.wait_for(|state| !state.is_on(end)) => Response::Lost,
        };
        // A connection that cannot be written to may never reach the end of its input.
        if matches!(response, Response::Lost) {
            self.task.update(|state| state.connection.take_if(|it| it.end == *end));
        }
        response
    }
}

impl<'a> Asking<'a> {
    fn new(task: &'a Hosted, question: Option<Question>) -> Self {
        let key = task.update(|state| {
            state.asked_so_far += 1;
            let key = format!("request-{}", state.asked_so_far);
            state.asked.insert(key.clone(), question);
            key
        });
        Self { task, key }
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.task.update(|state| state.asked.remove(&self.key));
    }
}
