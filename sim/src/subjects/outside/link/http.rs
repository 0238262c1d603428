//! Streamable HTTP, as a client.

use std::{
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use reqwest::{
    Client, Method, RequestBuilder, Response, Url,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use samploop::protocol::{Document, Envelope, Json, VERSION_KEY};
use sse_stream::SseStream;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::timeout,
};

use super::{Heard, MAX_MESSAGE_BYTES};

const VERSION: &str = "mcp-protocol-version";
const SESSION: &str = "mcp-session-id";
const EVENTS: &str = "text/event-stream";

/// For a step that a server may never finish, and that nothing depends on.
const COURTESY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Endpoint {
    url: Url,
    headers: HeaderMap,
}

impl Endpoint {
    /// No error quotes a header.
    pub fn new(url: &str, headers: &[String]) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("give a URL that starts with http:// or https://")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the URL is saved with each failure, so give credentials with --header"
        );
        let parse = |header: &String| {
            let (name, value) = header.split_once(':')?;
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value.trim()).ok()?))
        };
        let headers: Option<_> = headers.iter().map(parse).collect();
        Ok(Self { url, headers: headers.context("give each --header as 'Name: value'")? })
    }
}

pub(super) struct Streams {
    peer: Peer,
    timeout: Duration,
    inbox: mpsc::Receiver<Heard>,
    mirrored: Vec<(String, String)>,
    /// The responses to requests, until the next call.
    exchanges: JoinSet<()>,
    listener: JoinSet<()>,
}

#[derive(Clone)]
struct Peer {
    client: Client,
    url: Url,
    session: Arc<OnceLock<HeaderValue>>,
    revision: Option<String>,
    heard: mpsc::Sender<Heard>,
}

impl Streams {
    pub fn open(Endpoint { url, headers }: &Endpoint, timeout: Duration) -> anyhow::Result<Self> {
        #[allow(deprecated, reason = "the other provider needs a C build system")]
        rustls::crypto::ring::default_provider().install_default().ok();
        // A redirect could take the headers elsewhere.
        let mut client = Client::builder()
            .default_headers(headers.clone())
            .redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            client = client.tls_certs_only([]).no_proxy();
        }
        let (heard, inbox) = mpsc::channel(4);
        let (client, url, session) = (client.build()?, url.clone(), Arc::default());
        let peer = Peer { client, url, session, revision: None, heard };
        let (exchanges, listener) = Default::default();
        Ok(Self { peer, timeout, inbox, mirrored: Vec::new(), exchanges, listener })
    }

    pub async fn send(&mut self, message: &str) {
        let document = Document::parse(message);
        let Envelope { id, method, params, .. } =
            Envelope::read(document.as_ref().map_or(Json::ABSENT, Document::root));
        let mut post = self.peer.request(Method::POST).body(message.to_owned());
        post = post.header(CONTENT_TYPE, "application/json");
        post = post.header(ACCEPT, "application/json, text/event-stream");
        if let Some(revision) = params.get("_meta").get(VERSION_KEY).as_str() {
            let method = method.as_str().unwrap_or_default();
            post = post.header(VERSION, &*revision).header("mcp-method", &*method);
            if let Some(name) = params.get("name").as_str() {
                post = post.header("mcp-name", encoded(&name));
                for (name, value) in &self.mirrored {
                    post = post.header(format!("mcp-param-{name}"), encoded(value));
                }
            }
        }
        let id = (method.exists() && id.exists()).then(|| id.raw().to_owned());
        let (is_request, (taken, receipt)) = (id.is_some(), oneshot::channel());
        self.exchanges.spawn(self.peer.clone().exchange(post, id, taken));
        if !is_request {
            timeout(self.timeout, receipt).await.ok();
        }
    }

    pub async fn hear(&mut self, patience: Duration) -> Heard {
        timeout(patience, self.inbox.recv()).await.ok().flatten().unwrap_or(Heard::Silence)
    }

    /// Some servers send their requests on the stream that a GET opens.
    pub async fn begin(&mut self, revision: &str, notification: &str) {
        self.peer.revision = Some(revision.into());
        self.send(notification).await;
        let (peer, (opened, receipt)) = (self.peer.clone(), oneshot::channel::<()>());
        self.listener.spawn(async move {
            let response = peer.request(Method::GET).header(ACCEPT, EVENTS).send().await;
            drop(opened);
            if let Ok(response) = response.and_then(Response::error_for_status) {
                peer.events(response, None, Heard::Unrelated).await;
            }
        });
        timeout(COURTESY, receipt).await.ok();
    }

    pub fn next_call(&mut self, mirrored: &[(String, String)]) {
        // The last few may be about to end, which leaves their connections for reuse.
        while self.exchanges.try_join_next().is_some() {}
        if self.exchanges.len() > 8 {
            self.exchanges = JoinSet::new();
        }
        mirrored.clone_into(&mut self.mirrored);
    }

    pub async fn hang_up(&mut self) {
        if self.peer.session.get().is_some() {
            timeout(COURTESY, self.peer.request(Method::DELETE).send()).await.ok();
            self.peer.session = Arc::default();
        }
    }
}

impl Peer {
    fn request(&self, method: Method) -> RequestBuilder {
        let mut request = self.client.request(method, self.url.clone());
        if let Some(session) = self.session.get() {
            request = request.header(SESSION, session);
        }
        self.revision.iter().fold(request, |request, revision| request.header(VERSION, revision))
    }

    /// `taken` is dropped once the server has the message.
    async fn exchange(self, post: RequestBuilder, id: Option<String>, taken: oneshot::Sender<()>) {
        let response = post.send().await;
        drop(taken);
        let heard = match response {
            Ok(response) => {
                if let Some(session) = response.headers().get(SESSION) {
                    self.session.get_or_init(|| session.clone());
                }
                self.read(response, id).await
            }
            Err(error) => Some(self.lost(id, error.without_url().into()).await),
        };
        if let Some(heard) = heard {
            self.heard.send(heard).await.ok();
        }
    }

    async fn read(&self, mut response: Response, id: Option<String>) -> Option<Heard> {
        let status = response.status();
        let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if status.is_success() && kind.is_some_and(|kind| kind.starts_with(EVENTS.as_bytes())) {
            return self.events(response, id, Heard::Text).await;
        }
        let mut body = Vec::new();
        loop {
            match response.chunk().await {
                Ok(Some(chunk)) if body.len() + chunk.len() > MAX_MESSAGE_BYTES => {
                    return Some(Heard::Flood);
                }
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) => break,
                Err(error) => return Some(self.lost(id, error.without_url().into()).await),
            }
        }
        let body = String::from_utf8_lossy(body.trim_ascii()).into_owned();
        match &id {
            Some(id) if status.is_success() && !body.is_empty() || answers(&body, id) => {
                Some(Heard::Text(body))
            }
            _ if status.is_success() => None,
            _ => Some(Heard::Refused(id, format!("HTTP {status} {body}"))),
        }
    }

    /// Passes on a stream, and takes it up again if it breaks off before the response to `id`.
    async fn events(
        &self,
        mut response: Response,
        id: Option<String>,
        heard: fn(String) -> Heard,
    ) -> Option<Heard> {
        let (mut last, mut pause, mut answered) = (None, 0, false);
        loop {
            let unparsed = AtomicUsize::new(0);
            let chunks = stream::try_unfold(response, async |mut response| {
                let chunk = response.chunk().await.map_err(io::Error::other)?;
                Ok::<_, io::Error>(chunk.map(|chunk| (chunk, response)))
            });
            let chunks = chunks.take_while(|chunk| {
                let length = chunk.as_ref().map_or(0, |chunk| chunk.len());
                std::future::ready(unparsed.fetch_add(length, Relaxed) <= MAX_MESSAGE_BYTES)
            });
            let (mut events, mut resumable) =
                (std::pin::pin!(SseStream::from_bytes_stream(chunks)), false);
            let broken = loop {
                let event = match events.next().await {
                    Some(Ok(event)) => event,
                    end => break end.and_then(Result::err),
                };
                unparsed.store(0, Relaxed);
                resumable |= event.id.is_some();
                last = event.id.or(last);
                pause = event.retry.unwrap_or(pause);
                if let Some(data) = event.data.filter(|data| !data.trim().is_empty()) {
                    answered |= id.as_ref().is_some_and(|id| answers(&data, id));
                    self.heard.send(heard(data)).await.ok()?;
                }
            };
            if unparsed.load(Relaxed) > MAX_MESSAGE_BYTES {
                return Some(Heard::Flood);
            }
            let Some(last) = last.as_ref().filter(|_| resumable && !answered) else {
                let error = anyhow::anyhow!("{}", broken.filter(|_| !answered)?);
                return Some(self.lost(id, error).await);
            };
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let resume =
                self.request(Method::GET).header(ACCEPT, EVENTS).header("last-event-id", last);
            response = match resume.send().await {
                Ok(response) => response.error_for_status().ok()?,
                Err(error) => return Some(self.lost(id, error.without_url().into()).await),
            };
        }
    }

    /// One lost connection is no crash, if the server still takes another.
    async fn lost(&self, id: Option<String>, error: anyhow::Error) -> Heard {
        tokio::time::sleep(Duration::from_millis(100)).await;
        match timeout(COURTESY, self.request(Method::HEAD).send()).await {
            Ok(Err(_)) => Heard::Closed(format!("cannot be reached ({})", error.root_cause())),
            _ => Heard::Refused(id, error.root_cause().to_string()),
        }
    }
}

fn answers(message: &str, id: &str) -> bool {
    Document::parse(message).is_ok_and(|document| {
        let envelope = Envelope::read(document.root());
        envelope.id.raw() == id && !envelope.method.exists()
    })
}

/// `text` as the value of a header, in the way that 2026-07-28 prescribes.
fn encoded(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text == text.trim();
    match is_plain && !text.starts_with("=?base64?") {
        true => text.into(),
        false => format!("=?base64?{}?=", base64_simd::STANDARD.encode_to_string(text)),
    }
}
