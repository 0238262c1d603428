//! A connection on which the client can be sent requests, as it can before 2026-07-28.

use std::sync::Arc;

use futures_util::FutureExt;
use rmcp::{
    Peer, RoleServer, ServiceError,
    model::{CustomRequest, RequestId, ServerRequest},
    service::{PeerRequestOptions, RequestContext},
};

use super::{input::End, transport};
use crate::{
    machine::Failure,
    runtime::{BoxFuture, Reply, drive::Response, lock},
};

#[derive(Clone)]
pub(super) struct Connection {
    pub peer: Peer<RoleServer>,
    pub end: End,
    takes_text: bool,
}

/// A request on its way. rmcp does not cancel one that is dropped.
pub(super) struct Sent {
    pub id: RequestId,
    pub response: BoxFuture<'static, Response>,
}

impl Connection {
    pub fn of(context: &RequestContext<RoleServer>) -> Self {
        let takes_text = transport::takes_text(context);
        Self { peer: context.peer.clone(), end: End::of(context), takes_text }
    }

    pub async fn send(&self, method: &'static str, params: String) -> Result<Sent, Response> {
        let reply = Arc::default();
        let request = if self.takes_text {
            transport::text_request(method, params, &reply)
        } else {
            // Untyped, since rmcp's types would drop fields and round the temperature.
            let tree = serde_json::from_str(&params).map_err(|_| UNUSABLE)?;
            drop(params);
            CustomRequest::new(method, Some(tree))
        };
        let (request, options) =
            (ServerRequest::CustomRequest(request), PeerRequestOptions::no_options());
        let sent = self.peer.send_cancellable_request(request, options).await.map_err(failure)?;
        let id = sent.id.clone();
        let response = sent.await_response().map(move |response| match response {
            Ok(result) => {
                let text = lock(&reply).take().map_or_else(|| serde_json::to_string(&result), Ok);
                text.map_or(UNUSABLE, |text| Response::Reply(Reply::new(text)))
            }
            Err(error) => failure(error),
        });
        Ok(Sent { id, response: response.boxed() })
    }
}

/// Whether the client has declared what is at `pointer` in its capability `tasks`.
pub(super) fn declares_for_tasks(peer: &Peer<RoleServer>, pointer: &str) -> bool {
    peer.peer_info().is_some_and(|info| {
        let tasks = info.capabilities.extra.get("tasks");
        tasks.and_then(|tasks| tasks.pointer(pointer)).is_some_and(|it| it.is_object())
    })
}

const UNUSABLE: Response = Response::Failed(Failure::Permanent);

fn failure(error: ServiceError) -> Response {
    match error {
        ServiceError::McpError(error) => {
            Response::Failed(Failure::from_error(error.code.0.into(), &error.message))
        }
        ServiceError::TransportClosed | ServiceError::TransportSend(_) => Response::Lost,
        _ => UNUSABLE,
    }
}
