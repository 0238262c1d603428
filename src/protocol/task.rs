//! Tasks as 2025-11-25 has them: a request is answered with an id, and its result fetched later.

use std::borrow::Cow;

use super::{Json, WriteJson};

/// The `_meta` key under which a message names the task that it belongs to.
pub(crate) const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";

/// The id goes into the run's state, and into each request about the task.
const MAX_ID_BYTES: usize = 1024;

/// The id of the task that `result` stands in for.
pub(crate) fn created_task(result: Json<'_>) -> Option<Cow<'_, str>> {
    let [task, content] = result.fields(["task", "content"]);
    let has_content = content.one_or_many().next().is_some();
    task.get("taskId").as_str().filter(|id| id.len() <= MAX_ID_BYTES && !has_content)
}

/// The params of a request about the task `id`, and the value under [`RELATED_TASK_KEY`].
pub(crate) fn naming_task(id: &str) -> String {
    let mut object = String::with_capacity(id.len() + 16);
    object.raw(r#"{"taskId":"#).string(id).raw("}");
    object
}
