//! What rmcp's types drop of 2025-11-25's tasks, carried beside them. Our transport uses it on a
//! connection whose `initialize` result has declared tasks.

use rmcp::{
    RoleServer,
    model::{
        CallToolResponse, CallToolResult, ClientRequest, CustomRequest, CustomResult, MetaObject,
        ServerResult, Tool,
    },
    service::RequestContext,
};
use serde_json::{Value, json};

use crate::{
    machine::Millis,
    protocol::{Json, Kind},
    runtime::drive::FETCH_METHOD,
};

/// The `_meta` key under which a result brings what is to be sent in its place. It is never sent.
const RESULT_KEY: &str = "samploop/task";

/// The `_meta` key that marks a listed tool as one that can be a task. It is never sent.
const SUPPORT_KEY: &str = "samploop/taskSupport";

/// On each request of such a connection.
#[derive(Clone, Copy)]
pub(super) struct HasTasks;

/// On a `tools/call` that has `task`.
#[derive(Clone, Copy)]
pub(super) struct AsTask {
    pub ttl: Millis,
}

impl AsTask {
    pub fn read(params: Json<'_>) -> Option<Self> {
        let task = params.get("task");
        let ttl = task.get("ttl").raw().parse::<f64>().unwrap_or_default() as Millis;
        (task.kind() == Kind::Object).then_some(Self { ttl })
    }
}

pub(super) fn has_tasks(context: &RequestContext<RoleServer>) -> bool {
    context.extensions.get::<HasTasks>().is_some()
}

pub(super) fn is_about_task(method: &str) -> bool {
    ["tasks/get", FETCH_METHOD, "tasks/cancel"].contains(&method)
}

/// `request` as a custom one, if rmcp has taken it for the extension's, which it would refuse.
pub(super) fn restore(request: &mut ClientRequest) {
    let (method, id, extensions) = match request {
        ClientRequest::GetTaskRequest(get) => {
            ("tasks/get", &get.params.task_id, &mut get.extensions)
        }
        ClientRequest::CancelTaskRequest(cancel) => {
            ("tasks/cancel", &cancel.params.task_id, &mut cancel.extensions)
        }
        _ => return,
    };
    let mut custom = CustomRequest::new(method, Some(json!({ "taskId": id })));
    custom.extensions = std::mem::take(extensions);
    *request = ClientRequest::CustomRequest(custom);
}

/// A response that is sent as `result`.
pub(super) fn result(result: Value) -> CallToolResponse {
    let mut carrier = CallToolResult::success(Vec::new());
    carrier.meta = Some(MetaObject([(RESULT_KEY.into(), result)].into_iter().collect()));
    carrier.into()
}

pub(super) fn mark_support(tool: &mut Tool) {
    tool.meta.get_or_insert_default().0.insert(SUPPORT_KEY.into(), true.into());
}

/// Puts what `result` has carried in its place.
pub(super) fn unpack(result: &mut ServerResult) {
    let take = |meta: &mut Option<MetaObject>, key| {
        let carried = meta.as_mut()?.0.remove(key)?;
        meta.take_if(|meta| meta.0.is_empty());
        Some(carried)
    };
    let unpacked = match result {
        ServerResult::CallToolResult(carrier) => take(&mut carrier.meta, RESULT_KEY),
        ServerResult::ListToolsResult(list) => {
            let tools = list.tools.iter_mut();
            let marks: Vec<_> = tools.map(|tool| take(&mut tool.meta, SUPPORT_KEY)).collect();
            let mut list = json!(list);
            for (index, _) in marks.iter().enumerate().filter(|(_, mark)| mark.is_some()) {
                list["tools"][index]["execution"] = json!({ "taskSupport": "optional" });
            }
            Some(list)
        }
        _ => None,
    };
    if let Some(unpacked) = unpacked {
        *result = ServerResult::CustomResult(CustomResult(unpacked));
    }
}
