//! The far end of a connection in memory.

use std::time::Duration;

use rmcp::{RoleServer, ServerHandler, ServiceExt, transport::Transport};
use samploop::{
    machine::Millis,
    protocol::{CAPABILITIES_KEY, Revision, VERSION_KEY},
    runtime::transport,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex},
    time::{Instant, timeout_at},
};

use super::fixture::asked_in;

/// Longer than any play keeps its peer waiting.
pub const PATIENCE: Millis = 1_000;

pub struct Wire {
    /// Without it, the other side's input has ended.
    pub input: Option<DuplexStream>,
    /// Without it, the other side's writes fail.
    pub output: Option<Lines<BufReader<DuplexStream>>>,
    pub revision: Revision,
    pub capabilities: Value,
    /// Each request and notification so far, and when it came.
    pub heard: Vec<(Instant, Value)>,
    requests: u64,
}

pub fn with_tools() -> Value {
    json!({ "sampling": { "tools": {} } })
}

pub fn serve(handler: impl ServerHandler, transport: impl Transport<RoleServer> + 'static) {
    tokio::spawn(async {
        if let Ok(service) = handler.serve(transport).await {
            let _ = service.waiting().await;
        }
    });
}

impl Wire {
    /// With the other side's input and output.
    pub fn new(revision: Revision, capabilities: Value) -> (Self, DuplexStream, DuplexStream) {
        let ((input, far_input), (output, far_output)) = (duplex(1 << 16), duplex(1 << 16));
        let (input, output) = (Some(input), Some(BufReader::new(output).lines()));
        let wire = Self { input, output, revision, capabilities, heard: Vec::new(), requests: 0 };
        (wire, far_input, far_output)
    }

    /// A client of `handler`, past its opening.
    pub async fn to(handler: impl ServerHandler, revision: Revision, capabilities: Value) -> Self {
        let (mut wire, input, output) = Self::new(revision, capabilities);
        serve(handler, transport(input, output));
        wire.open().await;
        wire
    }

    /// Returns the server's response.
    pub async fn open(&mut self) -> Value {
        if self.revision.is_stateless() {
            return self.ask("server/discover", json!({})).await;
        }
        let response = self.ask("initialize", opening(self.revision, &self.capabilities)).await;
        self.write(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await;
        response
    }

    pub async fn write(&mut self, line: &str) {
        if let Some(input) = &mut self.input {
            let _ = input.write_all([line, "\n"].concat().as_bytes()).await;
        }
    }

    pub async fn request(&mut self, method: &str, mut params: Value) {
        if self.revision.is_stateless() {
            params["_meta"][VERSION_KEY] = self.revision.name().into();
            params["_meta"][CAPABILITIES_KEY] = self.capabilities.clone();
        }
        self.requests += 1;
        let id = self.requests;
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.write(&request.to_string()).await;
    }

    pub async fn respond(&mut self, request: &Value, result: Value) {
        let response = json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
        self.write(&response.to_string()).await;
    }

    /// Sends a request, and returns what comes [next](Self::next).
    pub async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.request(method, params).await;
        self.next(PATIENCE).await
    }

    /// The next request or response, or null if none comes `within` this time.
    pub async fn next(&mut self, within: Millis) -> Value {
        let until = Instant::now() + Duration::from_millis(within);
        while let Some(output) = &mut self.output
            && let Ok(Ok(Some(line))) = timeout_at(until, output.next_line()).await
        {
            let message: Value = line.parse().unwrap_or_default();
            if message["method"].is_string() {
                self.heard.push((Instant::now(), message.clone()));
            }
            if message.get("id").is_some() {
                return message;
            }
        }
        Value::Null
    }

    /// Follows a `call` from its `first` answer to its last. Given the params of each of the
    /// server's requests, `client` says how long it takes and what it replies.
    pub async fn follow(
        &mut self,
        mut call: Value,
        first: Value,
        mut client: impl FnMut(&Value) -> (Millis, Value),
    ) -> Value {
        let mut message = first;
        loop {
            let embedded = asked_in(&message["result"]);
            let Some(params) = embedded.map(|(_, params)| params).or(message.get("params")) else {
                return message;
            };
            let (time, reply) = client(params);
            let early = self.next(time).await;
            message = match embedded {
                _ if !early.is_null() => early,
                Some((key, _)) => {
                    call["inputResponses"] = json!({ key: reply });
                    call["requestState"] = message["result"]["requestState"].clone();
                    self.ask("tools/call", call.clone()).await
                }
                None => {
                    self.respond(&message, reply).await;
                    self.next(PATIENCE).await
                }
            };
        }
    }

    /// Makes `call`, and [follows](Self::follow) it.
    pub async fn converse(
        &mut self,
        call: Value,
        client: impl FnMut(&Value) -> (Millis, Value),
    ) -> Value {
        let first = self.ask("tools/call", call.clone()).await;
        self.follow(call, first, client).await
    }

    pub fn heard_of(&self, method: &str) -> impl Iterator<Item = &(Instant, Value)> {
        self.heard.iter().filter(move |(_, message)| message["method"] == method)
    }
}

/// The params of `initialize`.
pub fn opening(revision: Revision, capabilities: &Value) -> Value {
    let client = json!({ "name": "sim", "version": "1" });
    json!({ "protocolVersion": revision, "capabilities": capabilities, "clientInfo": client })
}

/// The params of a call of the outer tool.
pub fn call() -> Value {
    json!({ "name": "ask", "arguments": {} })
}
