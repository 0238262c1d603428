//! A client that writes JSON lines by hand.

use rmcp::ServerHandler;
use samploop::protocol::Revision;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream},
    time::{Duration, timeout},
};

use crate::fixture::{call, pipe};

pub struct Wire {
    stream: BufReader<DuplexStream>,
    last_id: u64,
}

pub fn with_tools() -> Value {
    json!({ "sampling": { "tools": {} } })
}

/// A first 2026-07-28 call.
pub fn first(capabilities: Value) -> Value {
    let mut params = call();
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    });
    params
}

/// The retry that answers the `InputRequiredResult` in `response` with `reply`.
pub fn retry(response: &Value, reply: Value) -> Value {
    let key = response["result"]["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let mut params = first(with_tools());
    params["inputResponses"] = json!({ key: reply });
    params["requestState"] = response["result"]["requestState"].clone();
    params
}

/// The params of the sampling request in `response`.
pub fn sampling(response: &Value) -> &Value {
    &response["result"]["inputRequests"].as_object().unwrap().values().next().unwrap()["params"]
}

/// A client's capabilities if it samples with tools and shows forms.
pub fn with_forms() -> Value {
    json!({ "sampling": { "tools": {} }, "elicitation": {} })
}

pub fn yes() -> Value {
    json!({ "action": "accept", "content": { "approve": true } })
}

/// Makes `call`, and answers what the server asks with `replies`, all of them and in order. Returns
/// the params of each request, and the call's result.
pub async fn converse(
    server: impl ServerHandler,
    revision: Revision,
    capabilities: Value,
    mut call: Value,
    replies: impl Into<Vec<Value>>,
) -> (Vec<Value>, Value) {
    let mut wire = Wire::to(server);
    if revision.is_stateless() {
        call["_meta"] = first(capabilities)["_meta"].take();
    } else {
        wire.initialize(revision.name(), capabilities).await;
    }
    let (mut asked, mut message) = (Vec::new(), wire.call(call.clone()).await);
    for reply in replies.into() {
        if revision.is_stateless() {
            asked.push(sampling(&message).clone());
            let mut retry = retry(&message, reply);
            for field in ["inputResponses", "requestState"] {
                call[field] = retry[field].take();
            }
            message = wire.call(call.clone()).await;
        } else {
            asked.push(message["params"].take());
            message = wire.reply(&message, reply).await;
        }
    }
    assert!(message["result"]["content"].is_array(), "the call goes on: {message}");
    (asked, message["result"].take())
}

impl Wire {
    pub fn over(stream: DuplexStream) -> Self {
        Self { stream: BufReader::new(stream), last_id: 0 }
    }

    pub fn to(server: impl ServerHandler) -> Self {
        Self::over(pipe(server))
    }

    pub async fn session(server: impl ServerHandler, revision: &str, capabilities: Value) -> Self {
        let mut wire = Self::to(server);
        wire.initialize(revision, capabilities).await;
        wire
    }

    pub async fn initialize(&mut self, revision: &str, capabilities: Value) {
        let client = json!({ "name": "wire", "version": "1" });
        let params = json!({ "protocolVersion": revision, "capabilities": capabilities, "clientInfo": client });
        self.request("initialize", params).await;
        assert_eq!(self.receive().await["result"]["protocolVersion"], revision);
        self.send(json!({ "method": "notifications/initialized" })).await;
    }

    pub async fn send_raw(&mut self, line: &[u8]) {
        self.stream.write_all(&[line, b"\n"].concat()).await.unwrap();
    }

    pub async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.send_raw(message.to_string().as_bytes()).await;
    }

    pub async fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params })).await;
        self.last_id
    }

    /// Sends a `tools/call`, and returns whatever comes next.
    pub async fn call(&mut self, params: Value) -> Value {
        self.request("tools/call", params).await;
        self.receive().await
    }

    /// Answers `request`, and returns whatever comes next.
    pub async fn reply(&mut self, request: &Value, result: Value) -> Value {
        self.answer(request, result).await;
        self.receive().await
    }

    pub async fn answer(&mut self, request: &Value, result: Value) {
        self.send(json!({ "id": request["id"], "result": result })).await;
    }

    pub async fn cancel_last(&mut self) {
        self.send(
            json!({ "method": "notifications/cancelled", "params": { "requestId": self.last_id } }),
        )
        .await;
    }

    /// Ends the server's input, and leaves its output open.
    pub async fn hang_up(&mut self) {
        self.stream.shutdown().await.unwrap();
    }

    /// The next message, unless none comes well before the loop's own timeouts.
    pub async fn try_receive(&mut self) -> Option<Value> {
        let mut line = String::new();
        timeout(Duration::from_secs(20), self.stream.read_line(&mut line)).await.ok()?.unwrap();
        Some(serde_json::from_str(&line).unwrap())
    }

    pub async fn receive(&mut self) -> Value {
        self.try_receive().await.expect("a message")
    }
}
