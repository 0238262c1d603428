//! A loop as a tool of an rmcp server.

use std::{any::TypeId, sync::Arc};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    handler::server::{
        router::tool::{ToolRoute, ToolRouter},
        tool::ToolCallContext,
    },
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
        ToolAnnotations,
    },
    service::RequestContext,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::transport::takes_text;
use crate::{
    machine::Task,
    runtime::{Runner, tool::schema_of, typed::answer_type},
};

/// An rmcp server that has tools and nothing else. Clones share them.
#[derive(Clone, Debug)]
pub struct Server {
    info: Arc<ServerConfig>,
    tools: Arc<ToolRouter<Self>>,
}

impl Runner {
    /// The outer tool `name`, which makes a [`Task`] of its input and runs it. Add it to a
    /// [`Server`] or to a `ToolRouter` of your own.
    ///
    /// It is marked read-only only if every inner tool is stated to be a read or a preview.
    pub fn route<S, Input>(
        &self,
        name: &str,
        description: &str,
        task: impl Fn(Input) -> Task + Send + Sync + 'static,
    ) -> ToolRoute<S>
    where
        S: Send + Sync + 'static,
        Input: DeserializeOwned + JsonSchema,
    {
        let schema = schema_of::<Input>().as_object().cloned().unwrap_or_default();
        let read_only = self.config().catalog().is_read_only();
        let tool = Tool::new(name.to_owned(), description.to_owned(), schema)
            .annotate(ToolAnnotations::new().read_only(read_only));
        let runner = self.clone();
        ToolRoute::new_dyn(tool, move |call: ToolCallContext<'_, S>| {
            let input = Value::Object(call.arguments.clone().unwrap_or_default());
            let task = Input::deserialize(input).map(&task);
            let mut request = CallToolRequestParams::new(call.name);
            request.arguments = call.arguments;
            request.input_responses = call.input_responses;
            request.request_state = call.request_state;
            let (runner, context) = (runner.clone(), call.request_context);
            // A server of another type may want to look into the response.
            let as_text = TypeId::of::<S>() == TypeId::of::<Server>() && takes_text(&context);
            Box::pin(async move {
                match task {
                    Ok(task) => Ok(runner.respond(task, &request, &context, as_text).await?.0),
                    Err(error) => {
                        let why =
                            ContentBlock::text(format!("The arguments are not valid: {error}"));
                        Ok(CallToolResult::error(vec![why]).into())
                    }
                }
            })
        })
    }

    /// As [`route`](Self::route), for tasks that [answer with](Task::with_answer) an `Output`. Its
    /// schema is the tool's `outputSchema`. Call it as `typed_route::<Output, _, _>`.
    pub fn typed_route<Output, S, Input>(
        &self,
        name: &str,
        description: &str,
        task: impl Fn(Input) -> Task + Send + Sync + 'static,
    ) -> ToolRoute<S>
    where
        Output: DeserializeOwned + JsonSchema,
        S: Send + Sync + 'static,
        Input: DeserializeOwned + JsonSchema,
    {
        let (schema, reader) = answer_type::<Output>();
        let declared = schema.as_object().cloned().map(Arc::new);
        let typed = move |input| task(input).with_answer_type(&schema, Some(reader));
        let mut route = self.route(name, description, typed);
        route.attr.output_schema = declared;
        route
    }
}

impl Server {
    /// A server without tools, which gives clients this name and version.
    pub fn new(name: &str, version: &str) -> Self {
        let info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(name, version));
        Self { info: info.into(), tools: ToolRouter::new().into() }
    }

    /// Adds a tool: one from [`Runner::route`], or any of rmcp's own.
    #[must_use]
    pub fn with_route(mut self, route: ToolRoute<Self>) -> Self {
        Arc::make_mut(&mut self.tools).add_route(route);
        self
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::clone(&self.info)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.tools.get(name).cloned()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.list_all()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.tools.call(ToolCallContext::new(self, request, context)).await
    }
}
