//! Answers a `tools/call` with a run, on whichever revision it came.

use std::sync::Arc;

use futures_util::FutureExt;
use rmcp::{
    ErrorData, RoleServer,
    model::{
        CallToolRequestParams, CallToolResponse, CreateMessageRequest, CreateMessageRequestParams,
        InputRequest, InputRequests, InputRequiredResult, ProgressNotificationParam,
    },
    service::RequestContext,
};
use tokio::sync::Notify;

use super::{
    connection::{Connection, declares_for_tasks},
    error_data,
    input::End,
    session::Session,
    tasks::{Hosted, InTask},
    transport, unrepresentable,
};
use crate::{
    binding::{
        stateless::{Request, requests_and_state},
        tool_result,
    },
    machine::{Key, Record, Task},
    protocol::{Capabilities, Document, Json, Peer, Revision, SAMPLING_METHOD},
    runtime::{
        Builder, Error, Runner, Sampler,
        drive::{Caller, Response, Stop},
        stateless::Answered,
    },
};

type Context = RequestContext<RoleServer>;
type Authenticate = dyn Fn(&Context) -> Result<String, ErrorData> + Send + Sync;

#[derive(Default)]
pub(in crate::runtime) struct Hooks {
    principal: Option<Box<Authenticate>>,
    sampler: Option<Box<dyn Sampler>>,
    /// Whether a client that can sample with tools goes before `sampler`.
    prefers_client: bool,
}

impl Builder {
    /// Names who each request acts for, from what the server's own authentication has put in
    /// `context.extensions`. An error refuses the request. Without this hook, the task says who.
    pub fn principal(
        mut self,
        hook: impl Fn(&RequestContext<RoleServer>) -> Result<String, ErrorData> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.mcp.principal = Some(Box::new(hook));
        self.room.names_callers = true;
        self
    }

    /// Answers each call with `sampler`, and never asks the client to sample.
    pub fn sampler(mut self, sampler: impl Sampler + 'static) -> Self {
        self.hooks.mcp.sampler = Some(Box::new(sampler));
        self.hooks.mcp.prefers_client = false;
        self
    }

    /// Uses `sampler` for a client that lacks `sampling.tools`. The choice is made once, before
    /// the run, so a denial never leads to it.
    pub fn fallback_sampler(mut self, sampler: impl Sampler + 'static) -> Self {
        self.hooks.mcp.sampler = Some(Box::new(sampler));
        self.hooks.mcp.prefers_client = true;
        self
    }
}

impl Runner {
    /// Answers `request` by running `task`. Return this from `ServerHandler::call_tool`.
    ///
    /// On 2026-07-28 that method is called again for each round, and `task` counts only the first
    /// time. Whatever else it does before this call is repeated.
    pub async fn call_tool(
        &self,
        task: Task,
        request: &CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.respond(task, request, context, false).await.map(|(response, _)| response)
    }

    /// As [`call_tool`](Self::call_tool), and gives the run's record to the one call that ends it.
    /// A run that ends while no call is open reaches only [`Builder::on_record`].
    pub async fn call_tool_with_record(
        &self,
        task: Task,
        request: &CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<(CallToolResponse, Option<Record>), ErrorData> {
        self.respond(task, request, context, false).await
    }

    /// With `as_text`, only [`transport`](super::transport()) can read the response.
    pub(super) async fn respond(
        &self,
        mut task: Task,
        request: &CallToolRequestParams,
        context: &Context,
        as_text: bool,
    ) -> Result<(CallToolResponse, Option<Record>), ErrorData> {
        if let Some(principal) = self.principal_of(context)? {
            task = task.with_principal(&principal);
        }
        let (result, record) = self.answer(task, request, context).await.map_err(error_data)?;
        let response = typed(&result, as_text).map_err(unrepresentable).map_err(error_data)?;
        Ok((response, record.map(|record| *record)))
    }

    /// `None` without a hook.
    pub(super) fn principal_of(&self, context: &Context) -> Result<Option<String>, ErrorData> {
        self.0.hooks.mcp.principal.as_ref().map(|hook| hook(context)).transpose()
    }

    async fn answer(
        &self,
        task: Task,
        request: &CallToolRequestParams,
        context: &Context,
    ) -> Answered {
        let (hooks, peer) = (&self.0.hooks.mcp, peer_of(context));
        let state = request.request_state.as_deref().filter(|_| peer.revision.is_stateless());
        let is_clients = hooks.prefers_client && peer.accepts_tools();
        let own_model = hooks.sampler.as_deref().filter(|_| !is_clients);
        let task = if own_model.is_some() { task.with_server_sampler() } else { task };
        let may_elicit = self.config().elicits() && peer.capabilities.elicitation;
        let asks_client = own_model.is_none() || may_elicit || state.is_some();
        let is_task = context.extensions.get::<Arc<Hosted>>().is_some();
        if is_task || !(peer.revision.is_stateless() && asks_client) {
            let record = self.run_in_memory(task, peer, own_model, context).await?;
            return Ok((tool_result(&record), Some(record.into())));
        }

        let arguments = serde_json::to_string(&request.arguments).map_err(unrepresentable)?;
        let responses = serde_json::to_string(&request.input_responses).map_err(unrepresentable)?;
        let arguments = Document::parse(&arguments).map_err(unrepresentable)?;
        let responses = Document::parse(&responses).map_err(unrepresentable)?;
        let principal = task.principal().to_owned();
        let request = Request {
            peer,
            principal: &principal,
            tool: &request.name,
            arguments: arguments.root(),
            responses: if request.input_responses.is_some() {
                responses.root()
            } else {
                Json::ABSENT
            },
        };
        self.turn_for(task, &request, state, hooks.sampler.as_deref(), context, stop(context)).await
    }

    /// Runs `task` to its end, within the call or within the task that the call has become.
    async fn run_in_memory(
        &self,
        task: Task,
        peer: Peer,
        own_model: Option<&dyn Sampler>,
        context: &Context,
    ) -> Result<Record, Error> {
        let hosted = context.extensions.get::<Arc<Hosted>>();
        let outer = hosted.filter(|_| !peer.revision.is_stateless()).map(|task| task.id.clone());
        let defers = defers(context);
        let task = if defers { task.with_sampling_tasks() } else { task }.within(outer.clone());
        let session = &Session::new(Connection::of(context), defers, outer);
        let record = match hosted {
            Some(hosted) => {
                let stop = context.ct.cancelled().map(|()| Stop::Cancel);
                self.run_for(task, peer, own_model, &InTask { task: hosted, session }, stop).await
            }
            None => {
                let caller = InSession { context, session, lost: Notify::new() };
                self.run_for(task, peer, own_model, &caller, caller.stop()).await
            }
        };
        session.close().await;
        record
    }
}

/// A caller that can be sent requests.
struct InSession<'a> {
    context: &'a Context,
    session: &'a Session,
    /// Told when a request has found the connection gone.
    lost: Notify,
}

impl InSession<'_> {
    async fn stop(&self) -> Stop {
        tokio::select! {
            biased;
            () = self.lost.notified() => Stop::Disconnect,
            stop = stop(self.context) => stop,
        }
    }
}

impl Caller for InSession<'_> {
    async fn progress(&self, request: Key, calls: usize) {
        self.context.progress(request, calls).await;
    }

    async fn request(&self, method: &'static str, params: String) -> Response {
        let response = self.session.request(method, params).await;
        if matches!(response, Response::Lost) {
            self.lost.notify_one();
            return std::future::pending().await;
        }
        response
    }
}

impl Caller for Context {
    async fn progress(&self, request: Key, calls: usize) {
        let Some(token) = self.meta.get_progress_token() else { return };
        // Keys rise over the whole run, so this does too, even across 2026-07-28 retries.
        let mut progress = ProgressNotificationParam::new(token, request.0 as f64 + 1.0);
        progress.message = Some(progress_message(calls));
        // A caller that has gone is noticed elsewhere.
        let _ = self.peer.notify_progress(progress).await;
    }
}

pub(super) fn progress_message(calls: usize) -> String {
    format!("The model asked for {calls} tool call{}.", if calls == 1 { "" } else { "s" })
}

/// rmcp fires the same token for a cancellation and, once it has drained, for a closed connection.
async fn stop(context: &Context) -> Stop {
    let end = End::of(context);
    tokio::select! {
        biased;
        () = context.ct.cancelled() => {
            if context.peer.is_transport_closed() { Stop::Disconnect } else { Stop::Cancel }
        }
        () = end.reached() => Stop::Disconnect,
    }
}

/// Whether the client makes a task of a sampling request. It may refuse one that does not ask it to.
pub(super) fn defers(context: &Context) -> bool {
    declares_for_tasks(&context.peer, "/requests/sampling/createMessage")
        && peer_of(context).revision == Revision::V2025_11_25
}

pub(super) fn peer_of(context: &Context) -> Peer {
    let revision = context.protocol_version().and_then(|version| Revision::parse(version.as_str()));
    let declared = context.client_capabilities().unwrap_or_default();
    let (sampling, elicitation) = (declared.sampling.as_ref(), declared.elicitation.as_ref());
    let capabilities = Capabilities {
        sampling: sampling.is_some(),
        tools: sampling.is_some_and(|sampling| sampling.tools.is_some()),
        context: sampling.is_some_and(|sampling| sampling.context.is_some()),
        elicitation: elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none()),
    };
    Peer { revision: revision.unwrap_or(Revision::V2024_11_05), capabilities }
}

/// A handler can only return rmcp's types. They are built from the parts, since reading the whole
/// would buffer the history once for each untagged enum around it.
fn typed(result: &str, as_text: bool) -> serde_json::Result<CallToolResponse> {
    let Some((requests, state)) = requests_and_state(result) else {
        return serde_json::from_str(result).map(CallToolResponse::Complete);
    };
    if as_text {
        return Ok(transport::input_required(requests, state.into()).into());
    }
    Ok(InputRequiredResult::new(Some(input_requests(requests)?), Some(state.into())).into())
}

pub(super) fn input_requests(requests: &str) -> serde_json::Result<InputRequests> {
    let document = Document::parse(requests)?;
    let requests = document.root().members().map(|(key, request)| {
        let [method, params] = request.fields(["method", "params"]);
        let request = input_request(&method.as_str().unwrap_or_default(), params.raw())?;
        Ok((key.as_str().unwrap_or_default().into_owned(), request))
    });
    requests.collect()
}

fn input_request(method: &str, params: &str) -> serde_json::Result<InputRequest> {
    if method == SAMPLING_METHOD {
        let params: CreateMessageRequestParams = serde_json::from_str(params)?;
        return Ok(InputRequest::CreateMessage(CreateMessageRequest::new(params)));
    }
    serde_json::from_str(&format!(r#"{{"method":"{method}","params":{params}}}"#))
}
