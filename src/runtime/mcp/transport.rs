//! JSON lines, with the loop's own messages passed as text.
//!
//! rmcp builds a tree of each message that it sends, twice, and tries each of its types on each
//! that it receives. Both cost more than the loop does, and grow with the history. So sampling
//! requests and their replies travel beside rmcp's types, and a `tools/call` is read as one at
//! once. Every other line, and any that is odd in the least, is still rmcp's to read.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::{Arc, Mutex, Weak},
    task::Poll,
};

use foldhash::HashMap;
use rmcp::{
    RoleServer,
    model::{
        CallToolRequest, CallToolRequestParams, ClientJsonRpcMessage, ClientResult, CustomRequest,
        InputRequiredResult, JsonRpcError, JsonRpcMessage, JsonRpcRequest, JsonRpcResponse,
        MetaObject, RequestId, ServerJsonRpcMessage, ServerRequest, ServerResult,
    },
    service::RequestContext,
    transport::{Transport, async_rw::AsyncRwTransport},
};
use serde_json::{Value, from_str, to_string};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    mend::Reader,
    output::Output,
    task_messages::{self, AsTask, HasTasks},
    watch_input,
};
use crate::{
    protocol::{Document, Envelope, Kind, WriteJson},
    runtime::lock,
};

/// The `_meta` key under which a result brings the text of its `inputRequests`. It is never sent.
const REQUESTS_KEY: &str = "samploop/inputRequests";

/// The standard streams, as a [`transport()`].
pub fn stdio() -> impl Transport<RoleServer, Error = io::Error> {
    let (input, output) = rmcp::transport::io::stdio_pipes();
    transport(input, output)
}

/// A server's transport for one JSON message a line. It does what
/// [`mend_replies`](super::mend_replies) and [`watch_input`] do, and is faster than rmcp's.
/// It reads no input while 32 MiB of output wait for a client that is not reading.
pub fn transport(
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + 'static,
) -> impl Transport<RoleServer, Error = io::Error> + 'static {
    let (inbox, output) = (Arc::<Mutex<Inbox>>::default(), Output::new(output));
    let shared = inbox.clone();
    let input = Reader::new(input, move |line| {
        let mut inbox = lock(&shared);
        inbox.taken = inbox.read(line);
        inbox.taken.is_some()
    });
    watch_input(Lines { rest: AsyncRwTransport::new(input, output.writer()), inbox, output })
}

/// Whether the request came by this transport, which alone understands the next three functions.
pub(super) fn takes_text(context: &RequestContext<RoleServer>) -> bool {
    context.extensions.get::<TakesText>().is_some()
}

/// A request whose result is put in `reply` as it was written, unless rmcp has to read it.
pub(super) fn text_request(method: &str, params: String, reply: &Arc<Slot>) -> CustomRequest {
    let mut request = CustomRequest::new(method, None);
    request.extensions.insert(Text { params, reply: Arc::downgrade(reply) });
    request
}

pub(super) fn input_required(requests: &str, state: String) -> InputRequiredResult {
    let mut result = InputRequiredResult::new(None, Some(state));
    result.meta = Some(carrying(requests.into()));
    result
}

/// The `_meta` of a result that is to have this JSON as its `inputRequests`.
pub(super) fn carrying(requests: String) -> MetaObject {
    MetaObject([(REQUESTS_KEY.into(), requests.into())].into_iter().collect())
}

/// Takes out what [`carrying`] has put in.
fn carried(meta: &mut Option<MetaObject>) -> Option<String> {
    let requests = meta.as_mut()?.0.remove(REQUESTS_KEY)?;
    meta.take_if(|meta| meta.0.is_empty());
    if let Value::String(requests) = requests { Some(requests) } else { None }
}

pub(super) type Slot = Mutex<Option<String>>;

#[derive(Clone)]
struct TakesText;

#[derive(Clone)]
struct Text {
    params: String,
    reply: Weak<Slot>,
}

struct Lines<T> {
    /// Reads the lines that the inbox leaves, and refuses those that it must.
    rest: T,
    inbox: Arc<Mutex<Inbox>>,
    output: Output,
}

#[derive(Default)]
struct Inbox {
    waiting: HashMap<RequestId, Weak<Slot>>,
    /// What the reader has just kept from rmcp.
    taken: Option<ClientJsonRpcMessage>,
    /// Whether the server has declared the tasks of 2025-11-25.
    has_tasks: bool,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Lines<T> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let writing = self.line(message).map(|line| self.output.write((line + "\n").into_bytes()));
        async move { writing?.await }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.output.has_room().await;
        let mut rest = pin!(self.rest.receive());
        let mut message = poll_fn(|context| match rest.as_mut().poll(context) {
            Poll::Pending => {
                lock(&self.inbox).taken.take().map(Some).map_or(Poll::Pending, Poll::Ready)
            }
            read => read,
        })
        .await?;
        // A reply that rmcp had to read is the first all the same, and a repeat must not replace it.
        if let JsonRpcMessage::Response(JsonRpcResponse { id, .. })
        | JsonRpcMessage::Error(JsonRpcError { id: Some(id), .. }) = &message
        {
            lock(&self.inbox).settle(id);
        }
        if let JsonRpcMessage::Request(JsonRpcRequest { request, .. }) = &mut message
            && lock(&self.inbox).has_tasks
        {
            task_messages::restore(request);
            message.insert_extension(HasTasks);
        }
        message.insert_extension(TakesText);
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await;
        Ok(())
    }
}

impl<T> Lines<T> {
    fn line(&self, mut message: ServerJsonRpcMessage) -> serde_json::Result<String> {
        let open = |id: &RequestId, bytes: usize| {
            let mut line = String::with_capacity(bytes + 128);
            line.raw(r#"{"jsonrpc":"2.0","id":"#).raw(&to_string(id)?);
            serde_json::Result::Ok(line)
        };
        match &mut message {
            JsonRpcMessage::Request(JsonRpcRequest {
                id,
                request: ServerRequest::CustomRequest(request),
                ..
            }) => {
                if let Some(Text { params, reply }) = request.extensions.remove() {
                    lock(&self.inbox).expect(id.clone(), reply);
                    let mut line = open(id, params.len())?;
                    line.raw(r#","method":"#).string(&request.method);
                    line.raw(r#","params":"#).unbroken(&params).raw("}");
                    return Ok(line);
                }
            }
            JsonRpcMessage::Response(JsonRpcResponse {
                id,
                result: ServerResult::InputRequiredResult(result),
                ..
            }) if result.input_requests.is_none() => {
                if let Some(requests) = carried(&mut result.meta) {
                    // Another tool may be passing on a stranger's result.
                    Document::parse(&requests)?;
                    // serde_json would look at each of its bytes in turn.
                    let state = result.request_state.take();
                    let fields = to_string(result)?;
                    let bytes =
                        requests.len() + fields.len() + state.as_ref().map_or(0, String::len);
                    let mut line = open(id, bytes)?;
                    // `resultType` stays first: a reader that tries each type in turn stops there.
                    line.raw(r#","result":"#).raw(fields.strip_suffix('}').unwrap_or_default());
                    if let Some(state) = state {
                        line.raw(r#","requestState":"#).string(&state);
                    }
                    line.raw(r#","inputRequests":"#).unbroken(&requests).raw("}}");
                    return Ok(line);
                }
            }
            JsonRpcMessage::Response(JsonRpcResponse {
                id,
                result: ServerResult::GetTaskResult(result),
                ..
            }) if result.meta.as_ref().is_some_and(|meta| meta.0.contains_key(REQUESTS_KEY)) => {
                let requests = carried(&mut result.meta).unwrap_or_default();
                // A handler of the user's own may be passing on a stranger's result.
                Document::parse(&requests)?;
                let fields = to_string(result)?;
                if let Some((before, after)) = fields.split_once(r#""inputRequests":{}"#) {
                    let mut line = open(id, fields.len() + requests.len())?;
                    line.raw(r#","result":"#).raw(before).raw(r#""inputRequests":"#);
                    line.unbroken(&requests).raw(after).raw("}");
                    return Ok(line);
                }
            }
            JsonRpcMessage::Response(JsonRpcResponse {
                result: ServerResult::InitializeResult(result),
                ..
            }) => lock(&self.inbox).has_tasks = result.capabilities.extra.contains_key("tasks"),
            JsonRpcMessage::Response(JsonRpcResponse { result, .. })
                if lock(&self.inbox).has_tasks =>
            {
                task_messages::unpack(result);
            }
            _ => {}
        }
        to_string(&message)
    }
}

impl Inbox {
    fn expect(&mut self, id: RequestId, reply: Weak<Slot>) {
        // Before the table grows, it drops the requests that have ended in some other way.
        if self.waiting.len() == self.waiting.capacity() {
            self.waiting.retain(|_, reply| reply.strong_count() > 0);
            self.waiting.reserve(self.waiting.len());
        }
        self.waiting.insert(id, reply);
    }

    /// Stops waiting for `id`. As in rmcp, a number may come back as a string.
    fn settle(&mut self, id: &RequestId) -> Option<Arc<Slot>> {
        let reply = self.waiting.remove(id).or_else(|| match id {
            RequestId::String(digits) => {
                self.waiting.remove(&RequestId::Number(digits.parse().ok()?))
            }
            RequestId::Number(_) => None,
        });
        reply?.upgrade()
    }

    /// Reads a well-formed `tools/call`, or the reply to a request that went as text.
    fn read(&mut self, line: &[u8]) -> Option<ClientJsonRpcMessage> {
        let document = Document::parse(str::from_utf8(line).ok()?).ok()?;
        let Envelope { jsonrpc, id, method, params, result, error } =
            Envelope::read(document.root());
        let id = from_str(jsonrpc.is("2.0").then(|| id.raw())?).ok()?;
        let as_task = self.has_tasks.then(|| AsTask::read(params)).flatten();
        let is_usual = document.root().members().count() == 4 && params.kind() == Kind::Object;
        if result.exists() && !method.exists() && !error.exists() {
            let reply = self.settle(&id)?;
            *lock(&reply) = Some(result.raw().into());
            return Some(JsonRpcMessage::response(ClientResult::empty(()), id));
        }
        if !method.is("tools/call") || !(is_usual || as_task.is_some()) {
            return None;
        }
        let params: CallToolRequestParams = from_str(params.raw()).ok()?;
        let mut call = CallToolRequest::new(params);
        if let Some(meta) = call.params.meta.take() {
            call.extensions.insert(meta);
        }
        if let Some(as_task) = as_task {
            call.extensions.insert(as_task);
        }
        Some(JsonRpcMessage::request(call.into(), id))
    }
}
