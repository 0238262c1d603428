//! Both APIs on loopback. It doubles as a proxy that lets nothing through.

use std::time::Duration;

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{self, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use samploop::provider::Api;
use tokio::{
    net::TcpListener,
    runtime::Runtime,
    sync::{mpsc, oneshot},
};

pub(super) const MAX_BODY: usize = 64 << 20;
pub(super) const SERVED: &str = "only POST /v1/chat/completions and POST /v1/messages are served, \
                                 at OPENAI_BASE_URL and ANTHROPIC_BASE_URL";

pub(super) struct Endpoint {
    pub url: String,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
    runtime: Runtime,
}

pub(super) enum Arrival {
    Request(Request),
    /// Anything else, by its method and target. It has been refused.
    Stray(String),
    TooLarge,
}

pub(super) struct Request {
    pub api: Api,
    pub body: Vec<u8>,
    pub responder: oneshot::Sender<Response>,
}

impl Endpoint {
    pub fn open() -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        let (sender, arrivals) = mpsc::unbounded_channel();
        let router = Router::new().fallback(serve).with_state(sender);
        runtime.spawn(axum::serve(listener, router).into_future());
        Ok(Self { url, arrivals, runtime })
    }

    /// Serves until something arrives, or for a moment.
    pub fn receive(&mut self) -> Option<Arrival> {
        let moment = Duration::from_millis(5);
        self.runtime
            .block_on(async { tokio::time::timeout(moment, self.arrivals.recv()).await.ok()? })
    }
}

async fn serve(
    State(arrivals): State<mpsc::UnboundedSender<Arrival>>,
    request: http::Request<Body>,
) -> Response {
    let (head, body) = request.into_parts();
    let mut chunks = body.into_data_stream();
    let mut body = Vec::new();
    // Read first, since a client that is still writing would miss a refusal.
    while let Some(chunk) = chunks.next().await {
        let Ok(chunk) = chunk else { return StatusCode::BAD_REQUEST.into_response() };
        if body.len() + chunk.len() > MAX_BODY {
            arrivals.send(Arrival::TooLarge).ok();
            return StatusCode::PAYLOAD_TOO_LARGE.into_response();
        }
        body.extend_from_slice(&chunk);
    }

    // Only a request to a proxy names a host. The query is left out, as it may hold a key.
    let host = head.uri.host().unwrap_or_default();
    let is_encoded = head.headers.contains_key(header::CONTENT_ENCODING);
    let is_served = head.method == Method::POST && matches!(host, "" | "127.0.0.1") && !is_encoded;
    let Some(api) = Api::at(head.uri.path()).filter(|_| is_served) else {
        let encoded = if is_encoded { " with a compressed body" } else { "" };
        let stray = format!("{} {host:.80}{:.80}{encoded}", head.method, head.uri.path());
        let message = format!("samploop does not serve {stray}: {SERVED}");
        arrivals.send(Arrival::Stray(stray)).ok();
        return error(Api::Anthropic, 404, &message);
    };
    let (responder, response) = oneshot::channel();
    arrivals.send(Arrival::Request(Request { api, body, responder })).ok();
    response.await.unwrap_or_else(|_| StatusCode::BAD_REQUEST.into_response())
}

/// It asks for the shortest wait that the official SDKs honour.
pub(super) fn error(api: Api, status: u16, message: &str) -> Response {
    let code = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = [("content-type", "application/json"), ("retry-after-ms", "1")];
    (code, headers, api.error_body(status, message)).into_response()
}
