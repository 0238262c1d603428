//! Tools with bodies.

use std::fmt;

use futures_util::FutureExt;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::BoxFuture;
use crate::{
    machine::{Call, ToolResult},
    policy::{CatalogError, Class, Tool},
};

pub(super) type Body = Box<dyn Fn(Call) -> BoxFuture<'static, ToolResult> + Send + Sync>;

/// A [`Tool`] and the async closure that runs it.
///
/// The calls of one run share its task, so move blocking work to `spawn_blocking`. A call is
/// stopped by dropping its future. A panic becomes an error result.
pub struct AsyncTool {
    pub(super) declared: Result<Tool, CatalogError>,
    pub(super) body: Option<Body>,
}

/// What a tool may return: text, JSON, a [`ToolResult`], rmcp's `CallToolResult`, or a `Result` of
/// one of those.
///
/// The text of an `Err` stays on the server. To tell the model why, use [`ToolResult::Error`].
pub trait IntoToolResult {
    /// Converts it.
    fn into_tool_result(self) -> ToolResult;
}

impl AsyncTool {
    /// As [`Tool::new`], with the schema of `Input`. A faulty name or schema fails
    /// [`Builder::build`](super::Builder::build).
    pub fn new<Input, Work>(
        name: &str,
        description: &str,
        body: impl Fn(Input, Call) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema,
        Work: Future<Output: IntoToolResult> + Send + 'static,
    {
        let declared = Tool::new(name, description, &schema_of::<Input>());
        Self { declared, body: Some(typed(body)) }
    }

    /// Gives a body to a tool that is already declared, with a schema of your own.
    pub fn declared<Input, Work>(
        tool: Tool,
        body: impl Fn(Input, Call) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned,
        Work: Future<Output: IntoToolResult> + Send + 'static,
    {
        Self { declared: Ok(tool), body: Some(typed(body)) }
    }

    /// As [`Tool::nested`].
    pub fn nested(name: &str, description: &str, tools: &[&str]) -> Self {
        Self { declared: Tool::nested(name, description, tools), body: None }
    }

    /// The name that the model calls it by.
    pub fn name(&self) -> &str {
        match &self.declared {
            Ok(tool) => tool.name(),
            Err(
                CatalogError::Name(name)
                | CatalogError::Schema(name, _)
                | CatalogError::Repeated(name)
                | CatalogError::Unlisted(name, _),
            ) => name,
        }
    }

    /// As [`Tool::class`].
    pub fn class(self, class: Class) -> Self {
        self.map(|tool| tool.class(class))
    }

    /// As [`Tool::cost`].
    pub fn cost(self, cost: u64) -> Self {
        self.map(|tool| tool.cost(cost))
    }

    /// As [`Tool::max_calls`].
    pub fn max_calls(self, max_calls: u64) -> Self {
        self.map(|tool| tool.max_calls(max_calls))
    }

    /// As [`Tool::trusted`].
    pub fn trusted(self) -> Self {
        self.map(Tool::trusted)
    }

    /// As [`Tool::ask_after_untrusted`].
    pub fn ask_after_untrusted(self) -> Self {
        self.map(Tool::ask_after_untrusted)
    }

    /// As [`Tool::exclusive`].
    pub fn exclusive(self) -> Self {
        self.map(Tool::exclusive)
    }

    fn map(self, change: impl FnOnce(Tool) -> Tool) -> Self {
        Self { declared: self.declared.map(change), ..self }
    }
}

impl fmt::Debug for AsyncTool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("AsyncTool").field(&self.declared).finish()
    }
}

impl IntoToolResult for ToolResult {
    fn into_tool_result(self) -> ToolResult {
        self
    }
}

impl IntoToolResult for String {
    fn into_tool_result(self) -> ToolResult {
        ToolResult::Text(self)
    }
}

impl IntoToolResult for &str {
    fn into_tool_result(self) -> ToolResult {
        ToolResult::Text(self.into())
    }
}

impl IntoToolResult for Value {
    fn into_tool_result(self) -> ToolResult {
        ToolResult::Json(self)
    }
}

impl<T: IntoToolResult, E: fmt::Display> IntoToolResult for Result<T, E> {
    fn into_tool_result(self) -> ToolResult {
        self.map_or_else(|error| ToolResult::Internal(format!("{error:#}")), T::into_tool_result)
    }
}

/// Without the dialect, which is MCP's default, or the Rust type's name: each request repeats it.
pub(super) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.meta_schema = None);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

fn typed<Input, Work>(body: impl Fn(Input, Call) -> Work + Send + Sync + 'static) -> Body
where
    Input: DeserializeOwned,
    Work: Future<Output: IntoToolResult> + Send + 'static,
{
    Box::new(move |call| match call.parse() {
        Ok(input) => body(input, call).map(IntoToolResult::into_tool_result).boxed(),
        Err(error) => {
            let why = format!("The input does not fit the tool: {error}");
            std::future::ready(ToolResult::Error(why)).boxed()
        }
    })
}
