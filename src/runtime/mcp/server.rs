//! A loop as a tool of an rmcp server.

use std::{any::TypeId, collections::BTreeMap, sync::Arc};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    handler::server::{
        router::tool::{ToolRoute, ToolRouter},
        tool::ToolCallContext,
    },
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, ContentBlock,
        CustomRequest, CustomResult, ErrorCode, GetTaskParams, GetTaskResult, Implementation,
        InitializeRequestParams, InitializeResult, ListToolsResult, PaginatedRequestParams,
        ServerCapabilities, ServerConfig, Tool, ToolAnnotations, UpdateTaskParams,
    },
    service::RequestContext,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    task_messages::{self, AsTask},
    tasks::{Hosted, Tasks, extension, legacy},
    transport::takes_text,
};
use crate::{
    machine::{Millis, Task},
    runtime::{Runner, tool::schema_of, typed::answer_type},
};

/// An rmcp server that has tools and nothing else. Clones share them, and their tasks.
#[derive(Clone, Debug)]
pub struct Server {
    info: Arc<ServerConfig>,
    tools: Arc<ToolRouter<Self>>,
    /// For each tool that can be a task, the runner whose hooks and limits apply.
    task_runners: Arc<BTreeMap<String, Runner>>,
    tasks: Arc<Tasks>,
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
        let (task_runners, tasks) = Default::default();
        Self { info: info.into(), tools: ToolRouter::new().into(), task_runners, tasks }
    }

    /// Adds a tool: one from [`Runner::route`], or any of rmcp's own.
    #[must_use]
    pub fn with_route(mut self, route: ToolRoute<Self>) -> Self {
        Arc::make_mut(&mut self.tools).add_route(route);
        self
    }

    /// Adds a tool whose calls can be tasks: the client gets an id at once and the result later, on
    /// any connection to a clone of this server. `runner` says who owns each, and for how long.
    #[must_use]
    pub fn with_task_route(mut self, runner: &Runner, route: ToolRoute<Self>) -> Self {
        Arc::make_mut(&mut self.task_runners).insert(route.name().into(), runner.clone());
        let capabilities = &mut Arc::make_mut(&mut self.info).capabilities;
        capabilities.extensions = ServerCapabilities::builder().enable_tasks().build().extensions;
        self.with_route(route)
    }

    fn start_task(
        &self,
        runner: &Runner,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
        asked_ttl: Millis,
    ) -> Result<Arc<Hosted>, ErrorData> {
        // Without the tasks, which would otherwise keep themselves alive.
        let server = Self { tasks: Arc::default(), ..self.clone() };
        self.tasks.start(runner, context, asked_ttl, |context| async move {
            server.tools.call(ToolCallContext::new(&server, request, context)).await
        })
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::clone(&self.info)
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        let mut result = self.negotiate_initialize(&request)?;
        context.peer.set_peer_info(request);
        if !self.task_runners.is_empty() {
            legacy::declare(&mut result, &context);
        }
        Ok(result)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.tools.get(name).cloned()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut tools = self.tools.list_all();
        if task_messages::has_tasks(&context) {
            let is_task = |tool: &&mut Tool| self.task_runners.contains_key(&*tool.name);
            tools.iter_mut().filter(is_task).for_each(task_messages::mark_support);
        }
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        match (self.task_runners.get(&*request.name), context.extensions.get().copied()) {
            (Some(runner), Some(AsTask { ttl })) => {
                Ok(legacy::created(&*self.start_task(runner, request, context, ttl)?))
            }
            (Some(runner), None) if extension::allows_task(&request, &context) => {
                Ok(extension::created(&*self.start_task(runner, request, context, 0)?))
            }
            (None, Some(_)) if self.tools.has_route(&request.name) => {
                Err(legacy::not_a_task(&request.name))
            }
            _ => self.tools.call(ToolCallContext::new(self, request, context)).await,
        }
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        extension::get(&self.tasks, &request.task_id, &context)
    }

    async fn update_task(
        &self,
        request: UpdateTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        extension::update(&self.tasks, request, &context)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        extension::cancel(&self.tasks, &request.task_id, &context)
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        if !(task_messages::has_tasks(&context) && task_messages::is_about_task(&request.method)) {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None));
        }
        legacy::answer(&self.tasks, &request, &context).await.map(CustomResult)
    }
}
