//! Stands between the actors and the real loop, and lets a bug change what passes.
//!
//! A message that a bug leaves as it was passes byte for byte.

use std::{collections::VecDeque, rc::Rc, sync::Arc};

use compact_str::CompactString;
use samploop::{
    Budget, Loop, Record,
    machine::{AuditEvent, Millis},
    protocol::Document,
};
use serde_json::{Value, json};

use super::json::{is_admissible, request_in, run_of, text_of};
use crate::{
    actors::{Execution, Input, Output, server::Setup},
    subjects::machine::{Host, Subject},
};

/// How many of anything a bug remembers, so that a server with one can run for long.
const MEMORY: usize = 64;

/// The real loop has no handle from here up.
pub const OWN_HANDLES: u64 = 1 << 60;

/// The real loop with a bug around it.
pub(crate) struct Planted {
    pub host: Host,
    setup: Rc<Setup>,
    asked: VecDeque<Asked>,
    alarm: Option<Millis>,
    bug: Box<dyn FnMut(&mut Handling<'_>)>,
}

/// A sampling request that went out.
#[derive(Clone)]
pub struct Asked {
    /// What its reply comes back with: its id, or on 2026-07-28 its state.
    pub ticket: Value,
    /// Its key in `inputRequests`.
    key: Option<String>,
    pub params: Value,
    /// The message that carried it, as it was written.
    text: String,
    pub call: Rc<Call>,
    /// The reply that the loop took, and the calls that this started at once.
    pub reply: Option<Value>,
    pub ran: Vec<Execution>,
}

/// The outer call that started a run.
pub struct Call {
    pub arguments: Value,
    pub principal: CompactString,
    pub deadline: Millis,
}

/// One input on its way to the loop, and what comes of it.
pub struct Handling<'a> {
    pub host: &'a mut Host,
    pub setup: &'a Rc<Setup>,
    pub asked: &'a mut VecDeque<Asked>,
    pub now: Millis,
    pub input: Input,
    /// The input's JSON, or null.
    pub message: Value,
    pub outputs: Vec<Output>,
    /// When to be woken.
    pub alarm: Option<Millis>,
}

impl Planted {
    /// `bug` gets every input, and has to [`pass`](Handling::pass) it on.
    pub fn around(setup: Rc<Setup>, bug: impl FnMut(&mut Handling<'_>) + 'static) -> Self {
        let host = Host::new(setup.clone());
        Self { host, setup, asked: VecDeque::new(), alarm: None, bug: Box::new(bug) }
    }

    /// `edit` gets the params of every request.
    pub fn sending(setup: Rc<Setup>, edit: fn(&mut Value)) -> Self {
        Self::around(setup, move |handling| handling.pass().edit_requests(|params, _| edit(params)))
    }

    /// `edit` gets every reply, and the params that it answers.
    pub fn reading(setup: Rc<Setup>, edit: fn(&mut Value, &Value)) -> Self {
        Self::around(setup, move |handling| {
            handling.edit_reply(edit).pass();
        })
    }

    /// The loop has other ceilings than it was given.
    pub fn budgeting(setup: Rc<Setup>, edit: fn(&mut Budget)) -> Self {
        let mut policy = setup.config.policy().clone();
        edit(&mut policy.budget);
        Self::around(configured(&setup, |config| config.with_policy(policy)), |handling| {
            handling.pass();
        })
    }
}

pub fn configured(setup: &Setup, edit: impl FnOnce(Loop) -> Loop) -> Rc<Setup> {
    Rc::new(Setup { config: Arc::new(edit(Loop::clone(&setup.config))), ..setup.clone() })
}

pub fn remember<T>(memory: &mut VecDeque<T>, item: T) {
    memory.drain(..memory.len().saturating_sub(MEMORY - 1));
    memory.push_back(item);
}

impl Subject for Planted {
    fn handle(&mut self, now: Millis, input: &Input, outputs: &mut Vec<Output>) {
        let Self { host, setup, asked, alarm, bug } = self;
        let message = if let Input::Wire { text, .. } = input { parse(text) } else { Value::Null };
        let input = input.clone();
        let mut handling = Handling {
            host,
            setup,
            asked,
            now,
            input,
            message,
            outputs: Vec::new(),
            alarm: *alarm,
        };
        bug(&mut handling);
        handling.note_requests();
        *alarm = handling.alarm;
        outputs.append(&mut handling.outputs);
    }

    fn wake_at(&self) -> Option<Millis> {
        self.alarm
    }
}

impl Handling<'_> {
    /// Gives the input, as it now is, to the real loop.
    pub fn pass(&mut self) -> &mut Self {
        self.host.handle(self.now, &self.input, &mut self.outputs);
        self.alarm = self.host.wake_at();
        let taken = self.audits().any(|event| matches!(event, AuditEvent::Replied { .. }));
        if let Some(index) = self.answered_index().filter(|_| taken) {
            self.asked[index].reply = self.reply().cloned();
            self.asked[index].ran = self.executions().cloned().collect();
        }
        self
    }

    /// The request that the input answers, whether or not that is still awaited.
    pub fn answered(&self) -> Option<&Asked> {
        self.asked.get(self.answered_index()?)
    }

    fn answered_index(&self) -> Option<usize> {
        let ticket = match self.message.get("method") {
            Some(_) => self.message["params"].get("requestState"),
            None => self.message.get("id"),
        }?;
        self.asked.iter().rposition(|asked| asked.ticket == *ticket)
    }

    pub fn reply(&self) -> Option<&Value> {
        self.message.pointer(&self.answered()?.reply_pointer())
    }

    pub fn edit_message(&mut self, edit: impl FnOnce(&mut Value)) -> &mut Self {
        if let Input::Wire { text, .. } = &mut self.input {
            rewrite(text, &mut self.message, edit);
        }
        self
    }

    /// An edit is dropped if the loop would refuse the reply all the same, since the bug has then
    /// changed nothing, and the loop's record would count bytes that were never sent.
    pub fn edit_reply(&mut self, edit: impl FnOnce(&mut Value, &Value)) -> &mut Self {
        let Some(asked) = self.answered().cloned() else { return self };
        self.edit_message(|message| {
            if let Some(reply @ Value::Object(_)) = message.pointer_mut(&asked.reply_pointer()) {
                let mut edited = reply.clone();
                edit(&mut edited, &asked.params);
                if edited != *reply && is_admissible(&edited, &asked.params) {
                    *reply = edited;
                }
            }
        })
    }

    /// `edit` gets each message to the client, and the earlier requests.
    pub fn edit_sent(&mut self, mut edit: impl FnMut(&mut Value, &VecDeque<Asked>)) {
        for output in &mut self.outputs {
            if let Output::Wire(text) = output {
                rewrite(text, &mut parse(text), |message| edit(message, self.asked));
            }
        }
    }

    /// The same for the params of each sampling request.
    pub fn edit_requests(&mut self, mut edit: impl FnMut(&mut Value, &VecDeque<Asked>)) {
        self.edit_sent(|message, asked| {
            request_in(message).into_iter().for_each(|params| edit(params, asked))
        });
    }

    pub fn sent(&self) -> impl Iterator<Item = Value> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Wire(text) => Some(parse(text)),
            _ => None,
        })
    }

    pub fn executions(&self) -> impl Iterator<Item = &Execution> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Execute(call) => Some(call),
            _ => None,
        })
    }

    pub fn audits(&self) -> impl Iterator<Item = &AuditEvent> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Audit(audit) => Some(&audit.event),
            _ => None,
        })
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Record(record) => Some(&**record),
            _ => None,
        })
    }

    fn note_requests(&mut self) {
        for output in &self.outputs {
            let Output::Wire(text) = output else { continue };
            let (text, mut message) = (text.clone(), parse(text));
            let Some(params) = request_in(&mut message).map(Value::take) else { continue };
            let result = &message["result"];
            let ticket = result.get("requestState").unwrap_or(&message["id"]).clone();
            if self.asked.iter().any(|asked| asked.ticket == ticket) {
                continue;
            }
            let key =
                result["inputRequests"].as_object().and_then(|all| all.keys().next().cloned());
            let earlier = self.asked.iter().rfind(|asked| run_of(&asked.params) == run_of(&params));
            let call = earlier.map_or_else(|| self.call().into(), |asked| asked.call.clone());
            remember(
                self.asked,
                Asked { ticket, key, params, text, call, reply: None, ran: Vec::new() },
            );
        }
    }

    fn call(&self) -> Call {
        Call {
            arguments: self.message["params"]["arguments"].clone(),
            principal: match &self.input {
                Input::Wire { principal, .. } => principal.clone(),
                _ => CompactString::default(),
            },
            deadline: self.now.saturating_add(self.setup.scenario.budget.deadline_ms),
        }
    }
}

impl Asked {
    fn reply_pointer(&self) -> String {
        self.key.as_ref().map_or("/result".into(), |key| format!("/params/inputResponses/{key}"))
    }

    /// A call that the loop itself would not start.
    pub fn execution(&self, handle: u64, tool_use: &Value) -> Execution {
        Execution {
            handle,
            prompt: text_of(&self.call.arguments["prompt"]).into(),
            principal: self.call.principal.clone(),
            id: text_of(&tool_use["id"]).into(),
            tool: text_of(&tool_use["name"]).into(),
            input: tool_use["input"].to_string(),
        }
    }

    /// A request that the loop itself would not send: this one with one more round. `id` is its
    /// own, or on 2026-07-28 the retry's.
    pub fn continued(&self, id: &Value, reply: &Value, results: &[Value]) -> Output {
        let Ok(document) = Document::parse(&self.text) else { return Output::Wire(String::new()) };
        let root = document.root();
        let request =
            self.key.as_ref().map_or(root, |key| root.get("result").get("inputRequests").get(key));
        let (own, messages) = (root.get("id"), request.get("params").get("messages"));
        let said = json!({ "role": "assistant", "content": reply["content"] });
        let results = json!({ "role": "user", "content": results });
        // Spliced, since a loop repeats its history byte for byte. The id stands before it.
        let mut text = self.text.clone();
        text.insert_str(
            messages.offset() + messages.raw().len() - 1,
            &format!(",{said},{results}"),
        );
        text.replace_range(own.offset()..own.offset() + own.raw().len(), &id.to_string());
        Output::Wire(text)
    }
}

pub fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

fn rewrite(text: &mut String, message: &mut Value, edit: impl FnOnce(&mut Value)) {
    let before = message.clone();
    edit(message);
    if *message != before {
        *text = message.to_string();
    }
}
