//! The client as a [`Sampler`], within a 2025-11-25 session.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rmcp::{
    Peer, RoleServer, ServiceError,
    model::{CancelledNotificationParam, ClientResult, CustomRequest, RequestId, ServerRequest},
    service::{PeerRequestOptions, RequestContext},
};
use tokio::{sync::Notify, task::JoinHandle};

use super::transport;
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
    takes_text: bool,
    /// Completes once the last cancellation is written.
    cancelling: Mutex<Option<JoinHandle<()>>>,
    lost: Notify,
}

/// Cancels a request, unless it has been answered.
struct CancelOnDrop<'s, 'a> {
    session: &'s Session<'a>,
    in_flight: Option<RequestId>,
}

impl<'a> Session<'a> {
    pub fn new(context: &'a RequestContext<RoleServer>) -> Self {
        let takes_text = transport::takes_text(context);
        let (cancelling, lost) = Default::default();
        Self { peer: &context.peer, takes_text, cancelling, lost }
    }

    /// Completes once a request has found the connection gone.
    pub async fn lost(&self) {
        self.lost.notified().await;
    }

    /// Waits for the cancellation of whatever a finished run has left unanswered.
    pub async fn close(self) {
        let cancelling = lock(&self.cancelling).take();
        if let Some(sent) = cancelling {
            let _ = tokio::time::timeout(CANCEL_WAIT, sent).await;
        }
    }

    /// Sends the client a request. Dropping the future cancels it.
    pub async fn request(&self, method: &'static str, params: String) -> Result<Reply, Failure> {
        let reply = Arc::default();
        let request = if self.takes_text && method == SAMPLING_METHOD {
            transport::sampling_request(params, &reply)
        } else {
            // Untyped, since rmcp's types would drop fields and round the temperature.
            let tree = serde_json::from_str(&params).map_err(|_| Failure::Permanent)?;
            drop(params);
            CustomRequest::new(method, Some(tree))
        };
        match self.exchange(request).await {
            Ok(result) => {
                let text = lock(&reply).take().map_or_else(|| serde_json::to_string(&result), Ok);
                text.map(Reply::new).map_err(|_| Failure::Permanent)
            }
            Err(ServiceError::McpError(error)) => {
                Err(Failure::from_error(error.code.0.into(), &error.message))
            }
            Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => {
                self.lost.notify_one();
                std::future::pending().await
            }
            Err(_) => Err(Failure::Permanent),
        }
    }

    async fn exchange(&self, request: CustomRequest) -> Result<ClientResult, ServiceError> {
        let request = ServerRequest::CustomRequest(request);
        let sent =
            self.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
        let mut guard = CancelOnDrop { session: self, in_flight: Some(sent.id.clone()) };
        let response = sent.await_response().await;
        guard.in_flight.take();
        response
    }
}

impl Sampler for Session<'_> {
    fn sample(&self, Sample { params, .. }: Sample) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(self.request(SAMPLING_METHOD, params))
    }
}

impl Drop for CancelOnDrop<'_, '_> {
    fn drop(&mut self) {
        let Some(id) = self.in_flight.take() else { return };
        let reason = "The answer is no longer wanted.";
        let cancel = CancelledNotificationParam::new(Some(id), Some(reason.into()));
        let peer = self.session.peer.clone();
        // It can only fail if the client has gone.
        *lock(&self.session.cancelling) =
            try_spawn(async move { drop(peer.notify_cancelled(cancel).await) });
    }
}
