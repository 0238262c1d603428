//! The providers' APIs and the tools, on loopback. It doubles as a proxy that lets nothing through.

use std::{io, os::fd::OwnedFd, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request as HttpRequest, State},
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response as HttpResponse},
    serve::ListenerExt,
};
use hyper::server::conn::http1;
use hyper_util::service::TowerToHyperService;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{TcpListener, unix::pipe},
    runtime::Runtime,
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
        oneshot,
    },
};

use crate::{
    formats::{Format, Response},
    subjects::outside::tools,
};

/// For a request's body, and for a line of output.
pub(super) const MAX_BYTES: usize = 64 << 20;

/// It serves only while somebody is in [`receive`](Self::receive).
pub(super) struct Endpoint {
    pub url: String,
    sender: UnboundedSender<Arrival>,
    arrivals: UnboundedReceiver<Arrival>,
    runtime: Runtime,
}

pub(super) enum Arrival {
    Request(Asked),
    Tool(tools::Call),
    /// From the agent's standard output.
    Line(String),
    /// A request for another host, by its method and target. It has been refused.
    Stray(String),
    TooLarge,
}

pub(super) struct Asked {
    pub method: String,
    /// With its query.
    pub target: String,
    pub body: String,
    pub responder: Responder,
}

pub(super) struct Responder(oneshot::Sender<HttpResponse>);

/// A response that has been sent in part.
pub(super) struct Stream {
    body: UnboundedSender<io::Result<Vec<u8>>>,
    rest: Vec<u8>,
}

impl Endpoint {
    pub fn open() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?.to_string();
        let url = format!("http://{address}");
        // A small write would wait 40 ms for the last one's ACK.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (sender, arrivals) = unbounded_channel();
        let of_tools = sender.clone();
        let router = Router::new().fallback(serve).with_state(sender.clone());
        let tools = tools::router(move |call| drop(of_tools.send(Arrival::Tool(call))));
        let router = router.merge(tools);
        let tunnels = middleware::from_fn_with_state((address, router.clone()), open_tunnel);
        runtime.spawn(axum::serve(listener, router.layer(tunnels)).into_future());
        Ok(Self { url, sender, arrivals, runtime })
    }

    /// Makes each line of `output` an arrival.
    pub fn listen_to(&self, output: OwnedFd) -> io::Result<()> {
        let _context = self.runtime.enter();
        let mut output = BufReader::new(pipe::Receiver::from_owned_fd(output)?);
        let sender = self.sender.clone();
        self.runtime.spawn(async move {
            let mut line = Vec::new();
            while let Ok(1..) =
                (&mut output).take(MAX_BYTES as u64).read_until(b'\n', &mut line).await
            {
                sender.send(Arrival::Line(String::from_utf8_lossy(&line).into())).ok();
                line.clear();
            }
        });
        Ok(())
    }

    /// Serves until something arrives, or for as long as `wait`.
    pub fn receive(&mut self, wait: Duration) -> Option<Arrival> {
        self.runtime
            .block_on(async { tokio::time::timeout(wait, self.arrivals.recv()).await.ok()? })
    }

    /// Writes what is due and reads what is there, without waiting for the timer's millisecond.
    pub fn poll(&mut self) -> Option<Arrival> {
        // A message passes through several tasks, and each yield lets all of them take a step.
        self.runtime.block_on(async {
            for _ in 0..6 {
                tokio::task::yield_now().await;
            }
        });
        self.arrivals.try_recv().ok()
    }
}

/// A client that ignores `NO_PROXY` asks this proxy for a tunnel to this very endpoint.
async fn open_tunnel(
    State((address, router)): State<(String, Router)>,
    request: HttpRequest,
    next: middleware::Next,
) -> HttpResponse {
    if request.method() != "CONNECT" || *request.uri() != *address {
        return next.run(request).await;
    }
    tokio::spawn(async move {
        let tunnel = hyper::upgrade::on(request).await?;
        http1::Builder::new().serve_connection(tunnel, TowerToHyperService::new(router)).await
    });
    StatusCode::OK.into_response()
}

async fn serve(
    State(arrivals): State<UnboundedSender<Arrival>>,
    request: HttpRequest,
) -> HttpResponse {
    let (head, body) = request.into_parts();
    // Read first, since a client that is still writing would miss a refusal.
    let body = match to_bytes(body, MAX_BYTES).await {
        Ok(body) => body,
        Err(error) => {
            if error.to_string().contains("length limit") {
                arrivals.send(Arrival::TooLarge).ok();
            }
            return StatusCode::PAYLOAD_TOO_LARGE.into_response();
        }
    };

    // HTTP/2 and requests to a proxy name a host. The query is left out, as it may hold a key.
    let host = head.uri.host().unwrap_or_default();
    let is_encoded = head.headers.contains_key(header::CONTENT_ENCODING);
    if !matches!(host, "" | "127.0.0.1") || head.method == "CONNECT" || is_encoded {
        let encoded = if is_encoded { " with a compressed body" } else { "" };
        let stray = format!("{} {host}{}{encoded}", head.method, head.uri.path());
        let refusal = whole(not_served(&stray));
        arrivals.send(Arrival::Stray(stray)).ok();
        return refusal;
    }
    let (responder, response) = oneshot::channel();
    let asked = Asked {
        method: head.method.to_string(),
        target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        // What is not UTF-8 is refused as any other body that is not JSON.
        body: String::from_utf8(body.into()).unwrap_or_default(),
        responder: Responder(responder),
    };
    arrivals.send(Arrival::Request(asked)).ok();
    response.await.unwrap_or_else(|_| StatusCode::BAD_REQUEST.into_response())
}

pub(super) fn not_served(stray: &str) -> Response {
    Format::Anthropic.error(404, &format!("samploop does not serve {stray}"))
}

fn whole(response: Response) -> HttpResponse {
    let body = response.frames.concat().into();
    with_body(response, body)
}

fn with_body(Response { status, headers, .. }: Response, body: Body) -> HttpResponse {
    let head = HttpResponse::builder().status(status);
    let head = headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
    head.body(body).unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl Responder {
    pub fn send(self, response: Response) {
        self.0.send(whole(response)).ok();
    }

    /// Sends the first `percent` of its frames, and part of the next.
    pub fn begin(self, response: Response, percent: u8) -> Stream {
        let count = response.frames.len() * usize::from(percent.min(100)) / 100;
        let (first, rest) = response.frames.split_at(count);
        let (body, mut chunks) = unbounded_channel();
        // Within a character if it can be, as a packet may end there.
        let part = rest.first().map_or(0, |next| {
            next.iter().position(|byte| !byte.is_ascii()).map_or(next.len() / 2, |at| at + 1)
        });
        let (mut first, mut rest) = (first.concat(), rest.concat());
        first.extend(rest.drain(..part));
        body.send(Ok(first)).ok();
        let stream = Stream { body, rest };
        let chunks = futures_util::stream::poll_fn(move |context| chunks.poll_recv(context));
        self.0.send(with_body(response, Body::from_stream(chunks))).ok();
        stream
    }
}

impl Stream {
    pub fn finish(self) {
        self.body.send(Ok(self.rest)).ok();
    }

    /// Closes the connection without ending the response.
    pub fn abort(self) {
        self.body.send(Err(io::ErrorKind::ConnectionAborted.into())).ok();
    }
}
