//! Tasks on 2025-11-25. rmcp has no types for them, so they need our own
//! [`transport`](crate::runtime::transport()).

use rmcp::{
    ErrorData,
    model::{self, CallToolResponse, CustomRequest, ErrorCode, InitializeResult, ProtocolVersion},
};
use serde_json::{Value, json};

use super::{
    Context, Hosted, Tasks,
    hosted::{Finished, State},
};
use crate::{
    protocol::{Capabilities, RELATED_TASK_KEY},
    runtime::{
        drive::FETCH_METHOD,
        mcp::{
            call::{defers, peer_of},
            connection::Connection,
            error_data,
            input::End,
            task_messages, transport, unrepresentable,
        },
    },
};

/// Has `result` declare tasks in the way of its revision, if this connection can have them.
pub fn declare(result: &mut InitializeResult, context: &Context) {
    result.capabilities.extensions = None;
    if result.protocol_version == ProtocolVersion::V_2025_11_25 && transport::takes_text(context) {
        let tasks = json!({ "cancel": {}, "requests": { "tools": { "call": {} } } });
        result.capabilities.extra.insert("tasks".into(), tasks);
    }
}

pub fn created(task: &Hosted) -> CallToolResponse {
    let result = json!({ "task": written(task.as_created()), "_meta": related(task) });
    task_messages::result(result)
}

pub fn not_a_task(tool: &str) -> ErrorData {
    let message = format!("The tool {tool:?} cannot be called as a task.");
    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, message, None)
}

/// Answers `tasks/get`, `tasks/result` or `tasks/cancel`.
pub async fn answer(
    tasks: &Tasks,
    request: &CustomRequest,
    context: &Context,
) -> Result<Value, ErrorData> {
    let id = request.params.as_ref().and_then(|params| params["taskId"].as_str());
    let task = tasks.find(id.unwrap_or_default(), context)?;
    match &*request.method {
        FETCH_METHOD => {
            connect(&task, context, true);
            return result(&task, context).await;
        }
        "tasks/get" => connect(&task, context, false),
        _ if task.cancel() => {}
        _ => return Err(ErrorData::invalid_params("The task is over already.", None)),
    }
    Ok(written(task.described(&task.state.borrow())))
}

/// Sends the task's requests to this client from now on, if it can answer them.
///
/// None is sent before the client has asked about the task, or it could overtake the task's id.
fn connect(task: &Hosted, context: &Context, takes_over: bool) {
    let connection = Connection::of(context);
    let can_answer = covers(peer_of(context).capabilities, task.peer.capabilities)
        && (defers(context) || !task.defers);
    task.state.send_if_modified(|state| {
        let is_free = state.open_connection().is_none();
        let connects = can_answer && state.outcome.is_none() && (is_free || takes_over);
        if connects {
            state.connection = Some(connection);
        }
        connects
    });
}

fn covers(has: Capabilities, needs: Capabilities) -> bool {
    (has.sampling || !needs.sampling)
        && (has.tools || !needs.tools)
        && (has.elicitation || !needs.elicitation)
}

/// Giving up on it leaves the task as it is.
async fn result(task: &Hosted, context: &Context) -> Result<Value, ErrorData> {
    let (mut states, end) = (task.state.subscribe(), End::of(context));
    let outcome = tokio::select! {
        biased;
        state = states.wait_for(|state| state.outcome.is_some()) => {
            state.ok().and_then(|state| state.outcome.clone())
        }
        () = context.ct.cancelled() => None,
        () = end.reached() => None,
    };
    let gone = || ErrorData::invalid_request("The request was withdrawn.", None);
    let Finished { json, .. } = outcome.ok_or_else(gone)??;
    let mut result: Value =
        serde_json::from_str(&json).map_err(unrepresentable).map_err(error_data)?;
    if let Some(fields) = result.as_object_mut() {
        fields.remove("resultType");
    }
    result["_meta"][RELATED_TASK_KEY] = json!({ "taskId": task.id });
    Ok(result)
}

fn related(task: &Hosted) -> Value {
    json!({ RELATED_TASK_KEY: { "taskId": task.id } })
}

fn written(task: model::Task) -> Value {
    let mut written = json!({
        "taskId": task.task_id,
        "status": task.status,
        "createdAt": task.created_at,
        "lastUpdatedAt": task.last_updated_at,
        "ttl": task.ttl_ms,
        "pollInterval": task.poll_interval_ms,
    });
    if let Some(message) = task.status_message {
        written["statusMessage"] = message.into();
    }
    written
}

impl State {
    pub fn open_connection(&self) -> Option<&Connection> {
        self.connection.as_ref().filter(|connection| !connection.end.is_reached())
    }

    pub fn is_on(&self, end: &End) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.end == *end)
    }
}
