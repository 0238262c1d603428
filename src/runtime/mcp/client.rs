//! The gate as an rmcp client.

use std::{fmt, sync::Mutex};

use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{
        ClientCapabilities, ClientConfig, CreateMessageRequestParams, CreateMessageResult,
        CustomRequest, CustomResult, Implementation, JsonObject, SamplingCapability,
    },
    service::RequestContext,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{error_data, unrepresentable};
use crate::{
    gate::{Decision, Gate, Limits, Proposal},
    machine::Failure,
    protocol::{Capabilities, Document, Revision, RpcError, SAMPLING_METHOD},
    runtime::{BoxFuture, Sample, Sampler, clock::Clock, lock},
};

type Approve = dyn Fn(&Proposal<'_>) -> BoxFuture<'static, Decision> + Send + Sync;
type Review = dyn Fn(&Proposal<'_>, &str) -> BoxFuture<'static, Decision> + Send + Sync;

/// An rmcp client for one server, whose sampling requests pass a [`Gate`] on every revision.
///
/// A `ClientHandler` of your own can hold one and pass `create_message` on to it.
pub struct GatedClient {
    gate: Mutex<Gate>,
    clock: Clock,
    info: ClientConfig,
    sampler: Box<dyn Sampler>,
    approve: Box<Approve>,
    review: Option<Box<Review>>,
}

impl GatedClient {
    /// Lets `server` use `sampler` within `limits`, for each request that `approve` lets through.
    ///
    /// `server` is your own name for it, which `approve` is shown.
    pub fn new<Verdict>(
        server: &str,
        limits: Limits,
        sampler: impl Sampler + 'static,
        approve: impl Fn(&Proposal<'_>) -> Verdict + Send + Sync + 'static,
    ) -> Self
    where
        Verdict: Future<Output = Decision> + Send + 'static,
    {
        let identity = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        Self {
            info: ClientConfig::new(declared(limits.capabilities), identity),
            gate: Mutex::new(Gate::new(server, limits)),
            clock: Clock::starting_at(0),
            sampler: Box::new(sampler),
            approve: Box::new(move |proposal| Box::pin(approve(proposal))),
            review: None,
        }
    }

    /// Shows `review` each request and its reply, as JSON, before the server sees the reply.
    #[must_use]
    pub fn with_review<Verdict>(
        self,
        review: impl Fn(&Proposal<'_>, &str) -> Verdict + Send + Sync + 'static,
    ) -> Self
    where
        Verdict: Future<Output = Decision> + Send + 'static,
    {
        Self {
            review: Some(Box::new(move |request, reply| Box::pin(review(request, reply)))),
            ..self
        }
    }

    /// Drops the approval or the model's work if the server cancels.
    async fn answer<Reply: DeserializeOwned>(
        &self,
        params: impl Serialize,
        context: RequestContext<RoleClient>,
    ) -> Result<Reply, ErrorData> {
        let version = context
            .peer
            .peer_info()
            .and_then(|info| Revision::parse(info.protocol_version.as_str()));
        let params = serde_json::to_string(&params).map_err(unrepresentable).map_err(error_data)?;
        let reply = tokio::select! {
            biased;
            () = context.ct.cancelled() => Err(RpcError::new(RpcError::INTERNAL, "The request was cancelled.")),
            reply = self.sample(&params, version.unwrap_or(Revision::V2025_11_25)) => reply,
        };
        reply
            .and_then(|reply| serde_json::from_str(&reply).map_err(unrepresentable))
            .map_err(error_data)
    }

    async fn sample(&self, params: &str, revision: Revision) -> Result<String, RpcError> {
        let params = Document::parse(params).map_err(unrepresentable)?;
        let proposal = lock(&self.gate).admit(params.root(), revision, self.clock.now())?;
        let decision = (self.approve)(&proposal).await;
        let approved = proposal.decide(decision)?;

        let model = approved.request().model().map(String::from);
        let request = Sample { params: approved.params().into(), model };
        let reply = self.sampler.sample(request).await.map_err(refusal)?.result;
        approved.review(Document::parse(&reply).map_err(|_| refusal(Failure::Provider))?.root())?;
        let decision = match &self.review {
            Some(review) => review(approved.request(), &reply).await,
            None => Decision::Approve,
        };
        approved.release(reply, decision)
    }
}

impl ClientHandler for GatedClient {
    fn get_info(&self) -> ClientConfig {
        self.info.clone()
    }

    async fn create_message(
        &self,
        params: CreateMessageRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<CreateMessageResult, ErrorData> {
        self.answer(params, context).await
    }

    /// A sampling request that rmcp's types cannot hold comes here. The gate says what is wrong
    /// with it, where rmcp would say that there is no such method.
    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<CustomResult, ErrorData> {
        if request.method != SAMPLING_METHOD {
            return Err(error_data(RpcError::new(RpcError::METHOD_NOT_FOUND, request.method)));
        }
        self.answer(request.params, context).await
    }
}

impl fmt::Debug for GatedClient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GatedClient").field("gate", &self.gate).finish_non_exhaustive()
    }
}

fn declared(capabilities: Capabilities) -> ClientCapabilities {
    let mut sampling = SamplingCapability::default();
    sampling.tools = capabilities.tools.then(JsonObject::new);
    sampling.context = capabilities.context.then(JsonObject::new);
    let mut declared = ClientCapabilities::default();
    declared.sampling = capabilities.sampling.then_some(sampling);
    declared
}

/// The server learns no more than this about the client's provider.
fn refusal(failure: Failure) -> RpcError {
    match failure {
        Failure::Denied => RpcError::new(RpcError::DENIED, "The sampling request was denied."),
        Failure::Busy { .. } => RpcError::new(RpcError::INTERNAL, "The model is busy."),
        _ => RpcError::new(RpcError::INTERNAL, "The model failed."),
    }
}
