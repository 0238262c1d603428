//! Plays one run by hand, and keeps the last of each thing that it did.

use std::sync::{Arc, LazyLock};

use samploop::{
    Action, Call, Catalog, Class, Event, Loop, Policy, Record, Run, Task, Tool, ToolResult,
    machine::{AuditEvent, Key, Millis},
    policy::CatalogError,
    protocol::{Document, Hex, Json, Peer, Revision, RunId},
};
use serde_json::{Value, json};

use super::refused;
use crate::fuzz::Violation;

pub(super) const RUN: RunId = Hex([5; 16]);

/// Its user approves commits.
pub(super) static LOOP: LazyLock<Arc<Loop>> = LazyLock::new(|| {
    let mut policy = Policy::default();
    policy.extra_stop_reasons = vec!["all_done".into(), "length".into()];
    Loop::under(policy, catalog().unwrap_or_default()).with_elicitation().into()
});

fn catalog() -> Result<Catalog, CatalogError> {
    let any = json!({ "type": "object" });
    let count = json!({ "count": { "type": "integer" } });
    let strict = json!({ "type": "object", "properties": count, "additionalProperties": false });
    Catalog::new([
        Tool::new("look", "", &strict)?.trusted(),
        Tool::new("pay", "", &any)?.class(Class::Commit).trusted().ask_after_untrusted(),
        Tool::nested("plan", "", &[])?.class(Class::Commit),
    ])
}

pub(super) fn peer(revision: Revision) -> Peer {
    let mut peer = Peer::with_tools(revision);
    peer.capabilities.elicitation = true;
    peer
}

pub(super) fn text(words: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, json!(words))
}

pub(super) fn tool_use(tool: &str, input: &str) -> String {
    format!(r#"{{"type":"tool_use","id":"a","name":"{tool}","input":{input}}}"#)
}

pub(super) fn reply(content: &str) -> String {
    format!(r#"{{"role":"assistant","model":"m","content":{content}}}"#)
}

pub(super) struct Driver {
    pub run: Run,
    pub now: Millis,
    /// The last request or form.
    pub key: Key,
    pub params: String,
    pub executed: Option<Call>,
    pub cancelled: Option<Key>,
    pub events: Vec<AuditEvent>,
    record: Option<Box<Record>>,
}

impl Driver {
    pub fn start(task: Task) -> Self {
        Self::of(Run::start(LOOP.clone(), task, peer(Revision::V2025_11_25), RUN, 0))
    }

    pub fn of(run: Run) -> Self {
        let (params, executed, cancelled, events, record) = Default::default();
        let mut driver =
            Self { run, now: 0, key: Key(0), params, executed, cancelled, events, record };
        driver.poll();
        driver
    }

    pub fn tell(&mut self, event: Event<'_>) {
        self.run.handle(self.now, event);
        self.poll();
    }

    /// Answers the last request or form.
    pub fn respond(&mut self, result: &str) {
        let document = Document::parse(result);
        let result = document.as_ref().map_or(Json::ABSENT, Document::root);
        self.tell(Event::Reply { request: self.key, result, usage: None });
    }

    pub fn say(&mut self, content: &str) {
        self.respond(&reply(content));
    }

    /// Finishes the call that is running.
    pub fn done(&mut self, result: ToolResult) {
        if let Some(call) = self.executed.take() {
            self.tell(Event::ToolDone { call: call.key(), result });
        }
    }

    /// A field of the last request or form.
    pub fn sent(&self, field: &str) -> Value {
        Document::parse(&self.params).map(|it| it.root().get(field).to_value()).unwrap_or_default()
    }

    /// The first result in the last request's last message.
    pub fn shown(&self) -> Value {
        let last = |params: Document<'_>| {
            Some(params.root().get("messages").items().last()?.get("content").to_value()[0].take())
        };
        Document::parse(&self.params).ok().and_then(last).unwrap_or_default()
    }

    pub fn is_over(&self) -> bool {
        self.record.is_some()
    }

    pub fn record(&self) -> Result<&Record, Violation> {
        self.record.as_deref().ok_or_else(|| refused("the run does not end"))
    }

    fn poll(&mut self) {
        while let Some(action) = self.run.poll() {
            match action {
                Action::Sample { request, params } => (self.key, self.params) = (request, params),
                Action::Approve(call) => {
                    self.key = call.key();
                    self.params = call.elicitation().unwrap_or_default().into();
                }
                Action::Execute(call) => self.executed = Some(call),
                Action::CancelRequest(key) | Action::Abort(key) => self.cancelled = Some(key),
                Action::Audit(audit) => self.events.push(audit.event),
                Action::Finish(record) => self.record = Some(record),
            }
        }
    }
}
