//! The tools of another MCP server, as tools of a loop.

use std::sync::Arc;

use futures_util::FutureExt;
use rmcp::{
    RoleClient, Service, ServiceError,
    model::{self, CallToolRequestParams, CallToolResult, ErrorCode},
    service::RunningService,
};
use serde_json::Value;

use crate::{
    machine::{Call, ToolResult},
    policy::{Class, Tool},
    runtime::{AsyncTool, IntoToolResult},
};

impl AsyncTool {
    /// Every tool that the server behind `client` lists now, with `prefix` before its name.
    ///
    /// One that the server marks `readOnlyHint` is a [`Class::Read`], and any other is a
    /// [`Class::Commit`]. Their results are untrusted. A call that is stopped is cancelled there.
    /// The tools keep the connection open.
    pub async fn all_from<S: Service<RoleClient>>(
        client: impl Into<Arc<RunningService<RoleClient, S>>>,
        prefix: &str,
    ) -> Result<Vec<Self>, ServiceError> {
        let client = client.into();
        let listed = client.list_all_tools().await?;
        Ok(listed.into_iter().map(|tool| forwarding(client.clone(), tool, prefix)).collect())
    }
}

fn forwarding<S: Service<RoleClient>>(
    client: Arc<RunningService<RoleClient, S>>,
    tool: model::Tool,
    prefix: &str,
) -> AsyncTool {
    // MCP only recommends its alphabet for names, and some servers use slashes or spaces.
    let is_odd = |letter: char| !letter.is_ascii_alphanumeric() && !"_-.".contains(letter);
    let name = [prefix, &tool.name.replace(is_odd, "_")].concat();
    let is_read = tool.annotations.is_some_and(|hints| hints.read_only_hint == Some(true));
    let mut schema = Arc::unwrap_or_clone(tool.input_schema);
    schema.entry("type").or_insert("object".into());
    let declared = Tool::new(&name, &tool.description.unwrap_or_default(), &Value::from(schema));
    let body = move |call: Call| {
        let mut request = CallToolRequestParams::new(tool.name.clone());
        request.arguments = call.parse().ok();
        let client = client.clone();
        async move { outcome(client.call_tool(request).await) }.boxed()
    };
    let class = if is_read { Class::Read } else { Class::Commit };
    AsyncTool { declared, body: Some(Box::new(body)) }.class(class)
}

fn outcome(response: Result<CallToolResult, ServiceError>) -> ToolResult {
    match response {
        // The model can mend its input. After any other error, a change may have been made.
        Err(ServiceError::McpError(error)) if error.code == ErrorCode::INVALID_PARAMS => {
            ToolResult::Error(error.message.into())
        }
        response => response.into_tool_result(),
    }
}

impl IntoToolResult for CallToolResult {
    fn into_tool_result(self) -> ToolResult {
        serde_json::to_value(self).map(ToolResult::Mcp).into_tool_result()
    }
}
