//! Tasks on 2026-07-28, where they are an extension. The client polls, and answers what it finds.

use std::sync::Arc;

use rmcp::{
    ErrorData,
    model::{
        CallToolRequestParams, CallToolResponse, CreateTaskResult, DetailedTask, GetTaskResult,
        TaskPayload, TaskStatus, UpdateTaskParams,
    },
};

use super::{
    Context, Hosted, Tasks,
    hosted::{Question, State},
    unknown_task,
};
use crate::{
    protocol::WriteJson,
    runtime::{
        Reply,
        mcp::{
            call::{input_requests, peer_of},
            error_data, transport, unrepresentable,
        },
    },
};

/// Whether this very request allows a task. A retry belongs to a run that began without one.
pub fn allows_task(request: &CallToolRequestParams, context: &Context) -> bool {
    let declares = || context.client_capabilities().is_some_and(|it| it.supports_tasks());
    request.request_state.is_none() && peer_of(context).revision.is_stateless() && declares()
}

pub fn created(task: &Hosted) -> CallToolResponse {
    CallToolResponse::Task(CreateTaskResult::new(task.as_created()))
}

pub fn get(tasks: &Tasks, id: &str, context: &Context) -> Result<GetTaskResult, ErrorData> {
    let task = find(tasks, id, context)?;
    let state = task.state.borrow();
    let described = task.described(&state);
    let mut meta = None;
    let payload = match (described.status, &state.outcome) {
        (TaskStatus::Cancelled, _) => Ok(TaskPayload::Cancelled),
        (_, Some(Ok(finished))) => {
            serde_json::from_str(&finished.json).map(|result| TaskPayload::Completed { result })
        }
        (_, Some(Err(error))) => serde_json::to_value(error)
            .and_then(serde_json::from_value)
            .map(|error| TaskPayload::Failed { error }),
        (TaskStatus::InputRequired, None) if transport::takes_text(context) => {
            meta = Some(transport::carrying(requests(&state)));
            Ok(TaskPayload::InputRequired { input_requests: Default::default() })
        }
        (TaskStatus::InputRequired, None) => input_requests(&requests(&state))
            .map(|input_requests| TaskPayload::InputRequired { input_requests }),
        (_, None) => Ok(TaskPayload::Working),
    };
    let payload = payload.map_err(unrepresentable).map_err(error_data)?;
    let mut result = GetTaskResult::new(DetailedTask::new(described, payload));
    result.meta = meta;
    Ok(result)
}

/// The JSON of its `inputRequests`.
fn requests(state: &State) -> String {
    let mut json = String::from("{");
    for (key, question) in &state.asked {
        let Some(Question { method, params, .. }) = question else { continue };
        json.raw(if json.len() > 1 { "," } else { "" }).string(key);
        json.raw(r#":{"method":"#).string(method).raw(r#","params":"#).raw(params).raw("}");
    }
    json + "}"
}

/// An answer under a key that is not waited for changes nothing.
pub fn update(tasks: &Tasks, update: UpdateTaskParams, context: &Context) -> Result<(), ErrorData> {
    let task = find(tasks, &update.task_id, context)?;
    for (key, response) in update.input_responses {
        if let Some(question) = task.update(|state| state.asked.remove(&key)?) {
            // The run may just have ended.
            let _ = question.answer.send(Reply::new(response.to_string()));
        }
    }
    Ok(())
}

/// It is acknowledged even if the task is over.
pub fn cancel(tasks: &Tasks, id: &str, context: &Context) -> Result<(), ErrorData> {
    find(tasks, id, context)?.cancel();
    Ok(())
}

/// rmcp also passes these requests on from an earlier revision, which has no such extension.
fn find(tasks: &Tasks, id: &str, context: &Context) -> Result<Arc<Hosted>, ErrorData> {
    let task = tasks.find(id, context)?;
    if task.peer.revision.is_stateless() { Ok(task) } else { Err(unknown_task()) }
}
