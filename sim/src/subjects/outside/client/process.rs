//! One client process, and the server that it sees.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use samploop::protocol::{CAPABILITIES_KEY, Capabilities, Document, Envelope, Peer, Revision};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    runtime::Runtime,
    sync::mpsc::{self, Receiver, UnboundedSender},
};

use super::{
    COMMAND, URL,
    listener::{self, Incoming},
};
use crate::{
    actors::client::response, engine::interrupt::interrupted, subjects::outside::process::Process,
};

/// The most messages in a row that may get nowhere.
const MAX_IDLE: usize = 50_000;

/// A `tools/call` that has not been answered.
#[derive(Clone)]
pub(super) struct OpenCall {
    pub text: String,
    back: UnboundedSender<String>,
    pub peer: Peer,
    pub is_retry: bool,
}

/// What a client does next.
pub(super) enum Next {
    Call(OpenCall),
    Response(String),
    /// It has given up on its call.
    Cancel,
    Exit(std::process::ExitStatus),
    Silence,
}

pub(super) struct ClientProcess {
    process: Process,
    pub call: Option<OpenCall>,
    /// How many sampling requests it has been sent.
    pub asked: u64,
    /// The revision that it asked for, if that has no sampling tools.
    pub too_old: Option<String>,
    /// The only revision on offer.
    only: Option<Revision>,
    declared: Capabilities,
    inbox: Receiver<Incoming>,
    runtime: Runtime,
    _folder: Option<TempDir>,
}

impl ClientProcess {
    pub fn start(command: &[String], only: Option<Revision>) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (sender, inbox) = mpsc::channel(4);
        let (placeholder, value, folder) = if command.iter().any(|word| word.contains(URL)) {
            (URL, runtime.block_on(listener::http(sender))?, None)
        } else {
            let (program, folder) = runtime.block_on(async { listener::stdio(sender) })?;
            (COMMAND, program, Some(folder))
        };
        let words: Vec<_> = command.iter().map(|word| word.replace(placeholder, &value)).collect();
        let (process, declared) = (Process::spawn(&words, &[])?, Capabilities::default());
        Ok(Self {
            process,
            call: None,
            asked: 0,
            too_old: None,
            only,
            declared,
            inbox,
            runtime,
            _folder: folder,
        })
    }

    /// The revision of its open call.
    pub fn revision(&self) -> Option<Revision> {
        Some(self.call.as_ref()?.peer.revision)
    }

    pub fn tail(&self) -> String {
        self.process.tail()
    }

    /// Sends a message that carries a request, within its open call.
    pub fn send(&mut self, message: String) {
        self.asked += 1;
        self.process.clear_tail();
        if let Some(call) = &self.call {
            call.back.send(message).ok();
        }
    }

    /// Answers its routine requests, until it does something else.
    pub fn next(&mut self, patience: Duration) -> anyhow::Result<Next> {
        let (deadline, mut idle) = (Instant::now() + patience, 0);
        loop {
            // Looked at first, so that what it sent before it ended is still read.
            let (status, is_late) = (self.process.status(), Instant::now() > deadline);
            let message =
                async { tokio::time::timeout(Duration::from_millis(10), self.inbox.recv()).await };
            let message = self.runtime.block_on(message);
            ensure!(!interrupted(), "interrupted");
            match (message, status) {
                (Ok(Some(_)), _) if idle > MAX_IDLE => {
                    bail!("the client floods: over {MAX_IDLE} messages got nowhere")
                }
                (Ok(Some((text, back))), _) => {
                    idle += 1;
                    if let Some(next) = self.receive(text, back) {
                        return Ok(next);
                    }
                }
                (_, Some(status)) => {
                    return Ok(Next::Exit(self.process.wait(Duration::ZERO).unwrap_or(status)));
                }
                _ => {}
            }
            if is_late {
                return Ok(Next::Silence);
            }
        }
    }

    fn receive(&mut self, text: String, back: UnboundedSender<String>) -> Option<Next> {
        let document = Document::parse(&text).ok()?;
        let Envelope { id, method, params, result, error, .. } = Envelope::read(document.root());
        let Some(method) = method.as_str() else {
            return (result.exists() || error.exists()).then(|| Next::Response(text.clone()));
        };
        let per_request = params.get("_meta").get(CAPABILITIES_KEY);
        let is_stateless =
            method != "initialize" && (per_request.exists() || method == "server/discover");
        let revision = if is_stateless { Revision::V2026_07_28 } else { Revision::V2025_11_25 };
        let tools = json!({ "tools": {} });
        let identity = json!({ "name": "samploop", "version": env!("CARGO_PKG_VERSION") });
        let result = match &*method {
            "notifications/cancelled" => return self.call.take().map(|_| Next::Cancel),
            _ if !id.exists() => return None,
            _ if self.only.is_some_and(|only| only != revision) => None,
            "initialize" => {
                let asked = params.get("protocolVersion").as_str();
                self.too_old = asked.filter(|asked| **asked < *revision.name()).map(Into::into);
                self.declared = Capabilities::read(params.get("capabilities"));
                Some(
                    json!({ "protocolVersion": revision, "capabilities": tools, "serverInfo": identity }),
                )
            }
            "server/discover" => {
                let meta = json!({ "io.modelcontextprotocol/serverInfo": identity });
                Some(
                    json!({ "supportedVersions": [revision], "capabilities": tools, "_meta": meta }),
                )
            }
            "tools/list" => {
                let schema =
                    json!({ "type": "object", "properties": { "prompt": { "type": "string" } } });
                let description = "Answer a prompt with the client's model";
                Some(
                    json!({ "tools": [{ "name": "run_loop", "description": description, "inputSchema": schema }] }),
                )
            }
            "ping" => Some(json!({})),
            "tools/call" => {
                let capabilities =
                    if is_stateless { Capabilities::read(per_request) } else { self.declared };
                let is_retry = params
                    .fields(["inputResponses", "requestState"])
                    .iter()
                    .any(|field| field.exists());
                return Some(Next::Call(OpenCall {
                    text: text.clone(),
                    back,
                    peer: Peer { revision, capabilities },
                    is_retry,
                }));
            }
            _ => None,
        };
        let answer = match result {
            Some(mut result) => {
                if is_stateless {
                    result["resultType"] = "complete".into();
                    result["ttlMs"] = 0.into();
                    result["cacheScope"] = "private".into();
                }
                response(id.raw(), "result", &result.to_string())
            }
            None => response(id.raw(), "error", r#"{"code":-32601,"message":"Method not found"}"#),
        };
        back.send(answer).ok();
        None
    }
}
