//! The client's side of the Agent Client Protocol, version 1.
//!
//! It offers the agent no file system and no terminal, and one MCP server: samploop's own tools.
//!
//! The official crate does not fit. It turns on `preserve_order` in `serde_json`, which would change
//! the JSON and the digests of the whole workspace, and its connection reads and writes in tasks of
//! its own, whereas a drive has to choose the moment of each line.

use std::{cell::RefCell, collections::BTreeMap, path::PathBuf, rc::Rc};

use serde_json::{Value, json};

use super::dialect::{Dialect, Verdict};

const VERSION: u64 = 1;
const AUTHENTICATION_REQUIRED: i64 = -32000;
const METHOD_NOT_FOUND: i64 = -32601;

/// What is known of the agent beyond one life of its process.
#[derive(Default)]
pub(super) struct Memory {
    /// Its id for each conversation.
    pub session_ids: BTreeMap<String, Value>,
    /// Whether it says that it takes MCP servers on HTTP.
    pub has_http: bool,
}

pub(super) struct Acp {
    folder: PathBuf,
    tools_url: String,
    insists_on_stdio: bool,
    memory: Rc<RefCell<Memory>>,
    /// The result of `initialize`.
    agent: Option<Value>,
    has_authenticated: bool,
    /// The conversation of this turn, and the one that this process has open.
    session: String,
    open: Option<String>,
    prompt: String,
    requests: u64,
    /// The method of the latest request, until it is answered.
    awaited: Option<&'static str>,
}

/// The agent asks whether it may run a call.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Permission {
    id: Value,
    options: Value,
    /// As the agent describes it.
    pub call: Value,
}

#[derive(Clone, Copy)]
pub(super) enum Decision {
    Allow,
    Deny,
    Cancelled,
}

impl Permission {
    /// The response. "Always" keeps the agent from asking again, so it is the last resort.
    pub fn answer(&self, decision: Decision) -> String {
        let kinds: &[&str] = match decision {
            Decision::Allow => &["allow_once", "allow_always"],
            Decision::Deny => &["reject_once"],
            Decision::Cancelled => &[],
        };
        let option = |kind: &&str| self.options.as_array()?.iter().find(|it| it["kind"] == *kind);
        let outcome = match kinds.iter().find_map(option) {
            Some(option) => json!({ "outcome": "selected", "optionId": option["optionId"] }),
            None => json!({ "outcome": "cancelled" }),
        };
        json!({ "jsonrpc": "2.0", "id": self.id, "result": { "outcome": outcome } }).to_string()
    }
}

impl Acp {
    pub fn new(
        folder: PathBuf,
        tools_url: String,
        insists_on_stdio: bool,
        memory: Rc<RefCell<Memory>>,
    ) -> Self {
        Self {
            folder,
            tools_url,
            insists_on_stdio,
            memory,
            agent: None,
            has_authenticated: false,
            session: String::new(),
            open: None,
            prompt: String::new(),
            requests: 0,
            awaited: None,
        }
    }

    fn request(&mut self, method: &'static str, params: Value, out: &mut Vec<String>) {
        self.requests += 1;
        self.awaited = Some(method);
        let id = self.requests;
        out.push(
            json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string(),
        );
    }

    fn capability(&self, pointer: &str) -> bool {
        let value =
            self.agent.as_ref().and_then(|agent| agent["agentCapabilities"].pointer(pointer));
        value.is_some_and(|value| *value == true || value.is_object())
    }

    fn session_id(&self) -> Value {
        self.memory.borrow().session_ids.get(&self.session).cloned().unwrap_or_default()
    }

    /// Every agent takes a server on stdio, so that is the way unless it says that it has HTTP.
    fn tool_server(&self) -> Value {
        if self.memory.borrow().has_http && !self.insists_on_stdio {
            return json!({ "type": "http", "name": "samploop", "url": self.tools_url, "headers": [] });
        }
        let program = std::env::current_exe().unwrap_or_else(|_| "samploop".into());
        let command = program.to_string_lossy();
        json!({ "name": "samploop", "command": command, "args": ["relay", self.tools_url], "env": [] })
    }

    fn open_session(&mut self, out: &mut Vec<String>) {
        let folder = self.folder.to_string_lossy();
        let mut params = json!({ "cwd": folder, "mcpServers": [self.tool_server()] });
        let id = self.session_id();
        let method = match () {
            () if id.is_null() => return self.request("session/new", params, out),
            () if self.capability("/loadSession") => "session/load",
            () if self.capability("/sessionCapabilities/resume") => "session/resume",
            () => return self.request("session/new", params, out),
        };
        params["sessionId"] = id;
        self.request(method, params, out);
    }

    /// Any other way to authenticate could open a browser, or use the user's own account.
    fn api_key_method(&self) -> Option<Value> {
        let methods = self.agent.as_ref()?["authMethods"].as_array()?;
        let takes_key = |id: &&Value| {
            id.as_str()
                .is_some_and(|id| id.replace(['-', '_'], "").to_lowercase().contains("apikey"))
        };
        methods.iter().map(|method| &method["id"]).find(takes_key).cloned()
    }

    fn succeeded(
        &mut self,
        method: &str,
        result: &Value,
        out: &mut Vec<String>,
    ) -> Option<Verdict> {
        match method {
            "session/prompt" => Some(match result["stopReason"].as_str() {
                Some("end_turn") => Verdict::Answer(String::new()),
                Some("cancelled") => Verdict::Cancelled,
                _ => Verdict::Stopped(format!("its stopReason is {}", result["stopReason"])),
            }),
            "initialize" if result["protocolVersion"] != VERSION => {
                let version = &result["protocolVersion"];
                Some(Verdict::Error(format!("it speaks version {version} of ACP, not {VERSION}")))
            }
            "initialize" | "authenticate" => {
                self.agent.get_or_insert_with(|| result.clone());
                self.memory.borrow_mut().has_http = self.capability("/mcpCapabilities/http");
                self.open_session(out);
                None
            }
            _ => {
                if method == "session/new" {
                    self.memory
                        .borrow_mut()
                        .session_ids
                        .insert(self.session.clone(), result["sessionId"].clone());
                }
                self.open = Some(self.session.clone());
                Some(Verdict::Opened)
            }
        }
    }

    fn failed(&mut self, method: &str, error: &Value, out: &mut Vec<String>) -> Option<Verdict> {
        let message = error["message"].as_str().unwrap_or_default();
        let data = Some(&error["data"]).filter(|data| !data.is_null());
        let data = data.map(|data| format!(" {data}")).unwrap_or_default();
        if method == "session/prompt" {
            return Some(Verdict::Error(format!("{message}{data}")));
        }
        let failure = format!("{method} fails: {message}{data}");
        if error["code"] == AUTHENTICATION_REQUIRED && !self.has_authenticated {
            let Some(id) = self.api_key_method() else {
                let limit = "samploop logs in only by a method that is named like an API key";
                return Some(Verdict::Error(format!("{limit}, and {failure}")));
            };
            self.has_authenticated = true;
            self.request("authenticate", json!({ "methodId": id }), out);
            None
        } else if matches!(method, "session/load" | "session/resume") {
            // An agent need not have saved a conversation by the time that it is killed.
            self.memory.borrow_mut().session_ids.remove(&self.session);
            self.open_session(out);
            Some(Verdict::NotLoaded(failure))
        } else {
            Some(Verdict::Error(failure))
        }
    }
}

impl Dialect for Acp {
    fn prompt(&mut self, session: &str, text: &str, out: &mut Vec<String>) {
        session.clone_into(&mut self.session);
        text.clone_into(&mut self.prompt);
        if self.agent.is_none() {
            let capabilities = json!({ "fs": { "readTextFile": false, "writeTextFile": false }, "terminal": false });
            let client = json!({ "name": "samploop", "version": env!("CARGO_PKG_VERSION") });
            let params = json!({ "protocolVersion": VERSION, "clientCapabilities": capabilities, "clientInfo": client });
            self.request("initialize", params, out);
        } else if self.open.as_deref() == Some(session) {
            self.go_on(out);
        } else {
            self.open_session(out);
        }
    }

    fn go_on(&mut self, out: &mut Vec<String>) {
        let prompt = json!([{ "type": "text", "text": self.prompt }]);
        self.request(
            "session/prompt",
            json!({ "sessionId": self.session_id(), "prompt": prompt }),
            out,
        );
    }

    fn cancel(&mut self, out: &mut Vec<String>) {
        let params = json!({ "sessionId": self.session_id() });
        out.push(
            json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": params }).to_string(),
        );
    }

    fn hear(&mut self, line: &str, out: &mut Vec<String>) -> Option<Verdict> {
        let message: Value = serde_json::from_str(line).ok()?;
        let id = message.get("id")?;
        match message["method"].as_str() {
            Some("session/request_permission") => {
                let [options, call] =
                    ["options", "toolCall"].map(|key| message["params"][key].clone());
                Some(Verdict::Asks(Box::new(Permission { id: id.clone(), options, call })))
            }
            Some(_) => {
                let error = json!({ "code": METHOD_NOT_FOUND, "message": "Method not found" });
                out.push(json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string());
                None
            }
            None if *id != self.requests => None,
            None => {
                let method = self.awaited.take()?;
                match &message["error"] {
                    Value::Null => self.succeeded(method, &message["result"], out),
                    error => self.failed(method, error, out),
                }
            }
        }
    }
}
