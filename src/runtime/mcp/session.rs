//! The client as a [`Sampler`], within a 2025-11-25 session.

use std::{sync::Mutex, time::Duration};

use rmcp::{
    Peer, RoleServer, ServiceError,
    model::{CancelledNotificationParam, ClientResult, CustomRequest, RequestId, ServerRequest},
    service::PeerRequestOptions,
};
use tokio::{sync::Notify, task::JoinHandle};

use crate::{
    machine::Failure,
    protocol::SAMPLING_METHOD,
    runtime::{BoxFuture, Reply, Sample, Sampler, lock, try_spawn},
};

/// How long the outer result waits for a cancellation to be written ahead of it.
const CANCEL_WAIT: Duration = Duration::from_secs(1);

/// rmcp does not cancel a request whose future is dropped, so this does.
pub(super) struct Session<'a> {
    peer: &'a Peer<RoleServer>,
    in_flight: Mutex<Option<RequestId>>,
    lost: Notify,
}

impl<'a> Session<'a> {
    pub fn new(peer: &'a Peer<RoleServer>) -> Self {
        Self { peer, in_flight: Mutex::default(), lost: Notify::new() }
    }

    /// Completes once a request has found the connection gone.
    pub async fn lost(&self) {
        self.lost.notified().await;
    }

    /// Cancels the request that a finished run has left unanswered, if there is one.
    pub async fn close(self) {
        if let Some(sent) = self.cancel() {
            let _ = tokio::time::timeout(CANCEL_WAIT, sent).await;
        }
    }

    fn cancel(&self) -> Option<JoinHandle<()>> {
        let (id, peer) = (lock(&self.in_flight).take()?, self.peer.clone());
        let cancel = CancelledNotificationParam::new(Some(id), Some("The run has ended.".into()));
        // It can only fail if the client has gone.
        try_spawn(async move { drop(peer.notify_cancelled(cancel).await) })
    }

    async fn exchange(&self, params: serde_json::Value) -> Result<ClientResult, ServiceError> {
        // Untyped, since rmcp's types would drop fields and round the temperature.
        let request =
            ServerRequest::CustomRequest(CustomRequest::new(SAMPLING_METHOD, Some(params)));
        let sent =
            self.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
        *lock(&self.in_flight) = Some(sent.id.clone());
        let response = sent.await_response().await;
        *lock(&self.in_flight) = None;
        response
    }
}

impl Sampler for Session<'_> {
    fn sample(&self, Sample { params, .. }: Sample) -> BoxFuture<'_, Result<Reply, Failure>> {
        let params = serde_json::from_str(&params);
        Box::pin(async move {
            match self.exchange(params.map_err(|_| Failure::Permanent)?).await {
                Ok(result) => {
                    serde_json::to_string(&result).map(Reply::new).map_err(|_| Failure::Permanent)
                }
                Err(ServiceError::McpError(error)) => Err(Failure::from_code(error.code.0.into())),
                Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => {
                    self.lost.notify_one();
                    std::future::pending().await
                }
                Err(_) => Err(Failure::Permanent),
            }
        })
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.cancel();
    }
}
