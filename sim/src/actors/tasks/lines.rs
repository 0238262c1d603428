//! What those clients write.

use samploop::{
    machine::Millis,
    protocol::{CAPABILITIES_KEY, VERSION_KEY},
};
use serde_json::{Value, json};

use super::{Called, Client, Reply};

/// The `_meta` key in which a request names its sender, in place of a transport's authentication.
pub(crate) const USER_KEY: &str = "sim/user";

impl Called {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loop | Self::LoopWithWrongArguments | Self::LoopWithState => "loop",
            Self::LoopOnOwnModel => "own_loop",
            Self::Quick => "quick",
            Self::Panicking => "panicking",
            Self::Deaf => "deaf",
        }
    }
}

impl Client {
    /// Whether the server has to offer it tasks.
    pub fn has_tasks(self) -> bool {
        self.revision.is_stateless() || (self.revision.has_tools() && !self.on_rmcp_transport)
    }

    pub fn opening(self, id: u64) -> Value {
        if self.revision.is_stateless() {
            return self.request(id, "server/discover", json!({}), None, true);
        }
        let params = json!({
            "protocolVersion": self.revision,
            "capabilities": self.capabilities(true),
            "clientInfo": { "name": "samploop", "version": "1" },
        });
        self.request(id, "initialize", params, None, true)
    }

    pub fn call(self, id: u64, tool: Called, run: usize, user: &str, ttl: Option<Millis>) -> Value {
        let mut params = json!({ "name": tool.name(), "arguments": { "run": run } });
        if tool == Called::LoopWithWrongArguments {
            params["arguments"]["run"] = "no number".into();
        }
        if tool == Called::LoopWithState {
            params["requestState"] = "v2.forged".into();
        }
        match ttl.filter(|_| !self.revision.is_stateless()) {
            Some(0) => params["task"] = json!({}),
            Some(ttl) => params["task"] = json!({ "ttl": ttl }),
            None => {}
        }
        self.request(id, "tools/call", params, Some(user), ttl.is_some())
    }

    pub fn request(
        self,
        id: u64,
        method: &str,
        mut params: Value,
        user: Option<&str>,
        allows_tasks: bool,
    ) -> Value {
        if let Some(user) = user {
            params["_meta"][USER_KEY] = user.into();
        }
        if self.revision.is_stateless() {
            params["_meta"][VERSION_KEY] = self.revision.name().into();
            params["_meta"][CAPABILITIES_KEY] = self.capabilities(allows_tasks);
        }
        json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
    }

    /// On either revision it also declares the other's tasks, which have to be ignored.
    fn capabilities(self, allows_tasks: bool) -> Value {
        let mut declared = json!({ "sampling": {}, "tasks": { "list": {} } });
        let parts = [
            (self.has_tools, &["sampling", "tools"][..]),
            (self.elicits, &["elicitation", "form"]),
            (self.cancels, &["tasks", "cancel"]),
            (
                self.defers || self.revision.is_stateless(),
                &["tasks", "requests", "sampling", "createMessage"],
            ),
            (allows_tasks, &["extensions", "io.modelcontextprotocol/tasks"]),
        ];
        for (_, path) in parts.into_iter().filter(|&(is_declared, _)| is_declared) {
            *path.iter().fold(&mut declared, |part, key| &mut part[key]) = json!({});
        }
        declared
    }
}

impl Reply {
    /// As the response to the request `id` of `run`, in its round `round`. `task` is the client's.
    pub fn response(self, id: &Value, run: usize, round: usize, task: &str) -> Value {
        let error = |code, message| json!({ "code": code, "message": message });
        let (field, body) = match self {
            Self::Deny => ("error", error(-1, "The user said no.")),
            Self::Error => ("error", error(-32602, "There is no result.")),
            _ => ("result", self.result(run, round, task)),
        };
        json!({ "jsonrpc": "2.0", "id": id, field: body })
    }

    pub fn result(self, run: usize, round: usize, task: &str) -> Value {
        let said = |content, stop| json!({ "role": "assistant", "model": "sim", "content": content, "stopReason": stop });
        let tool_use = |name| {
            let (id, input) = (format!("use-{run}-{round}"), json!({ "run": run }));
            said(json!([{ "type": "tool_use", "id": id, "name": name, "input": input }]), "toolUse")
        };
        let status = |status| {
            let at = "2027-01-01T00:00:00Z";
            json!({ "taskId": task, "status": status, "createdAt": at, "lastUpdatedAt": at, "ttl": null })
        };
        match self {
            Self::Answer => said(json!({ "type": "text", "text": answer(run) }), "endTurn"),
            Self::Read => tool_use("read"),
            Self::Commit => tool_use("commit"),
            Self::Approve => json!({ "action": "accept", "content": { "approve": true } }),
            Self::Decline | Self::Deny | Self::Error => json!({ "action": "decline" }),
            Self::Task => json!({ "task": status("working") }),
            Self::Working(None) => status("input_required"),
            Self::Working(Some(interval)) => {
                let mut status = status("working");
                status["pollInterval"] = interval.into();
                status
            }
            Self::Over => status("completed"),
        }
    }
}

pub(crate) fn prompt(run: usize) -> String {
    format!("task {run}:")
}

/// The JSON of each input that the run's model gives a tool.
pub(crate) fn input(run: usize) -> String {
    json!({ "run": run }).to_string()
}

pub(crate) fn answer(run: usize) -> String {
    format!("answer {run}")
}
