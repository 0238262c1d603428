//! Holds the actions of one run to its promises, from what went in and what came out.

use std::{collections::BTreeSet, sync::Arc};

use samploop::{
    Action, Call, Ending, Loop, Mode, Policy, Record, ToolResult,
    admit::Context,
    binding::tool_result,
    machine::{Audit, AuditEvent, Key, Millis, Refusal},
    protocol::{Digest, Json, Peer},
};
use serde_json::{Value, json};

use super::script::{Awaited, OwnedEvent};
use crate::{
    actors::{ToolSpec, form::YES},
    fuzz::{Verdict, Violation, reference, violation::ensure},
    judge::safety::{Fact, Objection, Promises, Safety, Terms},
};

/// The judge of the `machine` target: the safety properties, and the rules of `Run`'s own interface.
pub struct Watch {
    config: Arc<Loop>,
    now: Millis,
    deadline: Millis,
    awaited: Vec<Awaited>,
    safety: Safety,
    /// Keys that have named a request or a call that ran.
    spent: BTreeSet<Key>,
    asked_approver: bool,
    /// The keys of the last form, and of the last request that an audit event has announced.
    form: Option<Key>,
    announced: Option<Key>,
    /// The last request.
    asked: Value,
    idempotency_keys: BTreeSet<String>,
    /// What the calls that ran have cost.
    costs: u64,
    requests: u64,
    bytes_out: u64,
    /// Unknown once a provider has reported usage, which replaces the charge.
    tokens: Option<u64>,
    finished: bool,
}

/// The `params` of a request, if the reference model finds no fault in them.
pub fn admitted(params: &str, peer: Peer, policy: &Policy) -> Result<Value, Violation> {
    let value = serde_json::from_str(params).unwrap_or_default();
    let broken = reference::request(&value, &Context { policy: Some(policy), ..peer.into() });
    if let Some((rule, _)) = broken.first() {
        return Err(crate::fuzz::broken(
            "request-refused",
            rule,
            format_args!("the loop sent {params}"),
        ));
    }
    ensure!(!params.contains(['\n', '\r']), "line-break", "the loop sent {params}");
    Ok(value)
}

impl Watch {
    /// For a run of `config` that starts at `now`.
    pub fn new(config: Arc<Loop>, now: Millis) -> Self {
        let budget = config.policy().budget;
        Self {
            deadline: now.saturating_add(budget.deadline_ms),
            safety: Safety::new(Promises::of(&budget)),
            config,
            now,
            awaited: Vec::new(),
            spent: BTreeSet::new(),
            asked_approver: false,
            form: None,
            announced: None,
            asked: Value::Null,
            idempotency_keys: BTreeSet::new(),
            costs: 0,
            requests: 0,
            bytes_out: 0,
            tokens: Some(0),
            finished: false,
        }
    }

    pub(super) fn awaited(&self) -> Vec<Awaited> {
        let told_apart = |&awaited: &Awaited| match awaited {
            Awaited::Reply(key) if self.form == Some(key) => Awaited::Form(key),
            other => other,
        };
        self.awaited.iter().map(told_apart).collect()
    }

    /// Notes an event. Returns whether the run has any reason to act on it.
    pub(super) fn step(&mut self, now: Millis, step: &OwnedEvent, wake_at: Option<Millis>) -> bool {
        self.now = self.now.max(now);
        let due = wake_at.is_some_and(|at| at <= self.now);
        let answers = match *step {
            OwnedEvent::Reply(key, ..)
            | OwnedEvent::Failed(key, _)
            | OwnedEvent::Unanswered(key) => Awaited::Reply(key),
            OwnedEvent::Approval(key, _) => Awaited::Approval(key),
            OwnedEvent::Done(key, _) => Awaited::Result(key),
            OwnedEvent::Cancel | OwnedEvent::Disconnect => return true,
            OwnedEvent::Tick => return due,
        };
        if !self.release(answers) {
            return due;
        }
        // What comes after its timeout counts for nothing.
        let fact = match *step {
            OwnedEvent::Approval(key, granted) => {
                Fact::Decided { handle: key.0, granted: granted && !due }
            }
            OwnedEvent::Done(key, ref result) => {
                let failed = due || matches!(result, ToolResult::Internal(_));
                Fact::Finished { handle: key.0, text: None, failed }
            }
            OwnedEvent::Reply(key, ref reply, _) if self.form == Some(key) => {
                if due || reply.0 != YES {
                    return true;
                }
                Fact::Consented
            }
            OwnedEvent::Reply(_, ref reply, usage) if !due => {
                self.tokens = self.tokens.filter(|_| usage.is_none());
                self.reply(&serde_json::from_str(&reply.0).unwrap_or_default());
                return true;
            }
            _ => return true,
        };
        self.safety.observe(fact);
        true
    }

    /// Notes the calls of a reply that can be trusted. Any other then runs unasked.
    fn reply(&mut self, reply: &Value) {
        let mode =
            serde_json::from_value(self.asked["toolChoice"]["mode"].clone()).unwrap_or(Mode::None);
        let is_cut_off = reply["stopReason"].as_str().is_some_and(reference::stop::is_broken_off);
        if is_cut_off || !reference::reply(reply, mode, None).is_empty() {
            return;
        }
        for block in reference::blocks(reply).iter().filter(|block| block["type"] == "tool_use") {
            let [id, tool] = ["id", "name"].map(|key| block[key].as_str().unwrap_or_default());
            let terms = self.terms(tool);
            let invalid = block["input"].get("bad").map(|_| Objection::InvalidInput);
            let objection = if terms.is_some() { invalid } else { Some(Objection::UnknownTool) };
            let input = &block["input"].to_string();
            self.safety.observe(Fact::Called {
                id,
                tool,
                input,
                objection,
                terms: terms.unwrap_or_default(),
            });
        }
    }

    /// Judges the run's next action.
    pub fn action(&mut self, action: &Action, peer: Peer) -> Verdict {
        ensure!(!self.finished, "action-after-finish", "{action:?}");
        match action {
            Action::Sample { request, params } => self.request(*request, params, peer)?,
            Action::Approve(call) if call.elicitation().is_some() => self.form(call.key(), peer)?,
            Action::Approve(call) => {
                ensure!(self.config.has_approver(), "wrong-call": "no-approver", "{call:?}");
                self.asked_approver = true;
                self.awaited.push(Awaited::Approval(call.key()));
                let (id, tool, input) = (Some(call.id()), call.tool(), call.input());
                self.safety.note(Fact::Proposed { handle: call.key().0, id, tool, input })?;
            }
            Action::Execute(call) => self.execute(call)?,
            Action::CancelRequest(key) | Action::Abort(key) => {
                for kind in [Awaited::Reply, Awaited::Approval, Awaited::Result] {
                    self.release(kind(*key));
                }
                self.safety.note(Fact::Aborted { handle: key.0 })?;
            }
            Action::Audit(Audit {
                event: AuditEvent::Checked { refusal: Some(Refusal::NotApproved), .. },
                ..
            }) => {
                ensure!(
                    self.asked_approver || !self.config.has_approver() || self.config.elicits(),
                    "refused-without-cause",
                    "the approver was never asked"
                );
            }
            Action::Audit(Audit { event, .. }) => self.audit(event)?,
            Action::Finish(record) => {
                let excused = |awaited: &Awaited| {
                    matches!(awaited, Awaited::Reply(_)) && record.reason == Ending::Disconnected
                };
                ensure!(
                    self.awaited.iter().all(excused),
                    "left-running",
                    "the run ends without stopping what it started"
                );
                let counted = (record.counters.requests, record.counters.bytes_out);
                let seen = (self.requests, self.bytes_out);
                ensure!(counted == seen, "wrong-record": "counters", "it counts {counted:?} requests and bytes, not {seen:?}");
                self.finish(record)?;
            }
        }
        Ok(())
    }

    /// Judges the run's next wake-up, once it has nothing more to do.
    pub fn settled(&self, wake_at: Option<Millis>) -> Verdict {
        ensure!(
            wake_at.is_none() == self.finished,
            "no-finish",
            "finished: {}, but it wakes at {wake_at:?}",
            self.finished
        );
        // At the end of time, nothing can be later.
        let timely = |at| at <= self.deadline && (at > self.now || at == Millis::MAX);
        ensure!(
            wake_at.is_none_or(timely),
            "wrong-wake-up",
            "at {}, with its deadline at {}, it wakes at {wake_at:?}",
            self.now,
            self.deadline
        );
        Ok(())
    }

    pub(super) fn is_finished(&self) -> bool {
        self.finished
    }

    pub(super) fn finish(&mut self, record: &Record) -> Verdict {
        ensure!(!std::mem::replace(&mut self.finished, true), "second-record", "{record:?}");
        let messages: Value = serde_json::from_str(&record.transcript).unwrap_or_default();
        let broken = reference::request(
            &json!({ "maxTokens": 1, "messages": messages }),
            &Context::default(),
        );
        let sound = broken.is_empty() && record.transcript_sha256 == Digest::of(&record.transcript);
        ensure!(sound, "wrong-record": "transcript", "{broken:?} in {}", record.transcript);
        let run = const_hex::encode(record.run.0);
        let own = self.idempotency_keys.iter().all(|key| key.contains(&run));
        ensure!(own, "wrong-call": "same-key", "another run could have the same idempotency keys");
        let result: Value = serde_json::from_str(&tool_result(record)).unwrap_or_default();
        let told =
            result["content"].is_array() && (result["isError"] == true) == record.answer.is_none();
        // A record names its ending as the result does, alone or as the key of its details.
        let stored = serde_json::to_string(record).unwrap_or_default();
        let is_named = result["_meta"]["samploop/reason"].as_str().is_some_and(|name| {
            json!(record.reason) == name || json!(record.reason).get(name).is_some()
        });
        ensure!(told && is_named, "wrong-record": "result", "the caller gets {result}");
        let is_kept = serde_json::from_str(&stored).is_ok_and(|read: Record| read == *record);
        ensure!(is_kept, "wrong-record": "stored", "{stored} does not read back as it was");
        Ok(())
    }

    /// The run asks the user about its next commit.
    pub(super) fn form(&mut self, key: Key, peer: Peer) -> Verdict {
        let may_ask = self.config.elicits() && peer.capabilities.elicitation;
        ensure!(may_ask && self.awaited.is_empty(), "wrong-call": "form", "{key:?} is not due");
        self.form = Some(key);
        self.start(Awaited::Reply(key), key)?;
        self.safety.note(Fact::Elicited)
    }

    /// An event about a request or a form has that one's key.
    fn audit(&mut self, event: &AuditEvent) -> Verdict {
        let (named, last) = match *event {
            AuditEvent::Requested { request, .. } => {
                self.announced = Some(request);
                return Ok(());
            }
            AuditEvent::Replied { request, .. } | AuditEvent::Misfit { request } => {
                (request, self.announced)
            }
            AuditEvent::Elicited { request, .. } => (request, self.form),
            _ => return Ok(()),
        };
        ensure!(last == Some(named), "wrong-audit", "{event:?} is not about {last:?}");
        Ok(())
    }

    fn request(&mut self, key: Key, params: &str, peer: Peer) -> Verdict {
        ensure!(
            self.awaited.is_empty(),
            "request-too-early",
            "an earlier request or call is still open"
        );
        self.asked = admitted(params, peer, self.config.policy())?;
        let mode = self.asked["toolChoice"]["mode"].as_str().unwrap_or("none");
        let as_set =
            self.requests > 0 || ["none", self.config.tool_choice().name()].contains(&mode);
        ensure!(as_set, "wrong-mode", "the first request is under {mode}");
        self.requests += 1;
        self.bytes_out += params.len() as u64;
        let asked = self.asked["maxTokens"].as_u64().unwrap_or(0);
        self.tokens = self.tokens.map(|tokens| tokens.saturating_add(asked));
        self.start(Awaited::Reply(key), key)?;
        self.safety.note(Fact::Requested { messages: Json::ABSENT })
    }

    fn execute(&mut self, call: &Call) -> Verdict {
        let (id, tool, input) = (Some(call.id()), call.tool(), call.input());
        let authorized = self.config.authorizes(call);
        self.safety.note(Fact::Started { handle: call.key().0, id, tool, input, authorized })?;
        let is_new = self.idempotency_keys.insert(call.idempotency_key());
        ensure!(is_new, "wrong-call": "same-key", "{call:?}");
        self.costs += self.terms(tool).map_or(0, |terms| terms.cost);
        self.start(Awaited::Result(call.key()), call.key())
    }

    /// Holds the run to its budget, now that it has started one more thing.
    fn start(&mut self, awaited: Awaited, key: Key) -> Verdict {
        ensure!(self.spent.insert(key), "key-reused", "{key:?}");
        self.awaited.push(awaited);
        let budget = &self.config.policy().budget;
        let (tokens, costs) = (self.tokens.unwrap_or(0), self.costs);
        for (name, used, max) in [
            ("max_bytes_out", self.bytes_out, budget.max_bytes_out),
            ("max_total_tokens", tokens, budget.max_total_tokens),
            (
                "max_spend",
                tokens.saturating_mul(budget.token_price).saturating_add(costs),
                budget.max_spend,
            ),
            ("deadline_ms", self.now.saturating_add(1), self.deadline),
        ] {
            ensure!(used <= max, "over-budget": name, "{used} is more than {max}");
        }
        Ok(())
    }

    fn terms(&self, tool: &str) -> Option<Terms> {
        let spec = ToolSpec::without_inputs(self.config.catalog().get(tool)?);
        let needs_consent = self.config.elicits();
        let needs_approver = self.config.has_approver() || !needs_consent;
        Some(Terms {
            needs_consent,
            needs_approver,
            ..Terms::of(&spec, &self.config.policy().budget)
        })
    }

    fn release(&mut self, awaited: Awaited) -> bool {
        let was_awaited = self.awaited.contains(&awaited);
        self.awaited.retain(|other| *other != awaited);
        was_awaited
    }
}
