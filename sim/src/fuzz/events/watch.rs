//! Holds the actions of one run to its promises, from what went in and what came out.

use std::{collections::BTreeSet, sync::Arc};

use samploop::{
    Action, Call, Class, Ending, Loop, Mode, Policy, Record,
    admit::Context,
    binding::tool_result,
    machine::{Audit, AuditEvent, Key, Millis, Refusal},
    policy::Traits,
    protocol::{Digest, Peer},
};
use serde_json::{Value, json};

use super::script::{Awaited, Step};
use crate::fuzz::{Verdict, Violation, reference, violation::ensure};

/// The oracle of the `machine` target.
pub struct Watch {
    config: Arc<Loop>,
    now: Millis,
    deadline: Millis,
    awaited: Vec<Awaited>,
    /// Keys that have named a request or a call that ran.
    spent: BTreeSet<Key>,
    approved: BTreeSet<Key>,
    asked_approver: bool,
    /// The last request.
    asked: Value,
    /// The uses of trustworthy replies that have not run.
    uses: Vec<Value>,
    ran: Vec<Call>,
    requests: u64,
    bytes_out: u64,
    /// Unknown once a provider has reported usage, which replaces the charge.
    tokens: Option<u64>,
    /// Whether an untrusted tool's result has been given to the run.
    tainted: bool,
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
        Self {
            deadline: now.saturating_add(config.policy().budget.deadline_ms),
            config,
            now,
            awaited: Vec::new(),
            spent: BTreeSet::new(),
            approved: BTreeSet::new(),
            asked_approver: false,
            asked: Value::Null,
            uses: Vec::new(),
            ran: Vec::new(),
            requests: 0,
            bytes_out: 0,
            tokens: Some(0),
            tainted: false,
            finished: false,
        }
    }

    pub(super) fn awaited(&self) -> Vec<Awaited> {
        self.awaited.clone()
    }

    /// Notes an event. Returns whether the run has any reason to act on it.
    pub(super) fn step(&mut self, now: Millis, step: &Step, wake_at: Option<Millis>) -> bool {
        self.now = self.now.max(now);
        let due = wake_at.is_some_and(|at| at <= self.now);
        let answers = match *step {
            Step::Reply(key, ..) | Step::Failed(key, _) | Step::Unanswered(key) => {
                Awaited::Reply(key)
            }
            Step::Approval(key, _) => Awaited::Approval(key),
            Step::Done(key, _) => Awaited::Result(key),
            Step::Cancel | Step::Disconnect => return true,
            Step::Tick => return due,
        };
        if !self.release(answers) {
            return due;
        }
        match step {
            Step::Approval(key, true) if !due => drop(self.approved.insert(*key)),
            Step::Done(_, samploop::ToolResult::Internal(_)) => {}
            Step::Done(key, _) if !due => {
                let call = self.ran.iter().find(|call| call.key() == *key);
                self.tainted |=
                    call.and_then(|call| self.traits(call)).is_some_and(|tool| !tool.trusted);
            }
            Step::Reply(_, reply, usage) if !due => {
                self.tokens = self.tokens.filter(|_| usage.is_none());
                let reply: Value = serde_json::from_str(&reply.0).unwrap_or_default();
                let mode = serde_json::from_value(self.asked["toolChoice"]["mode"].clone())
                    .unwrap_or(Mode::None);
                if reference::reply(&reply, mode, None).is_empty()
                    && !reply["stopReason"].as_str().is_some_and(reference::stop::is_broken_off)
                {
                    self.uses.extend_from_slice(reference::blocks(&reply));
                }
            }
            _ => {}
        }
        true
    }

    /// Judges the run's next action.
    pub fn action(&mut self, action: &Action, peer: Peer) -> Verdict {
        ensure!(!self.finished, "action-after-finish", "{action:?}");
        match action {
            Action::Sample { request, params } => self.request(*request, params, peer)?,
            Action::Approve(call) => {
                ensure!(self.config.has_approver(), "wrong-call": "no-approver", "{call:?}");
                self.asked_approver = true;
                self.awaited.push(Awaited::Approval(call.key()));
            }
            Action::Execute(call) => self.execute(call)?,
            Action::CancelRequest(key) | Action::Abort(key) => {
                for kind in [Awaited::Reply, Awaited::Approval, Awaited::Result] {
                    self.release(kind(*key));
                }
            }
            Action::Audit(Audit {
                event: AuditEvent::Checked { refusal: Some(Refusal::NotApproved), .. },
                ..
            }) => {
                ensure!(
                    self.asked_approver || !self.config.has_approver(),
                    "refused-without-cause",
                    "the approver was never asked"
                );
            }
            Action::Audit(_) => {}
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
        let own = self.ran.iter().all(|call| call.idempotency_key().contains(&run));
        ensure!(own, "wrong-call": "same-key", "another run could have the same idempotency keys");
        let result: Value = serde_json::from_str(&tool_result(record)).unwrap_or_default();
        let told =
            result["content"].is_array() && (result["isError"] == true) == record.answer.is_none();
        ensure!(told, "wrong-record": "result", "the caller gets {}", tool_result(record));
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
        self.start(Awaited::Reply(key), key)
    }

    fn execute(&mut self, call: &Call) -> Verdict {
        let input: Value = serde_json::from_str(call.input()).unwrap_or_default();
        let asked_for = self
            .uses
            .iter()
            .position(|block| block["name"] == call.tool() && block["input"] == input);
        let tool = self.traits(call);
        let commits = tool.is_some_and(|tool| tool.class == Some(Class::Commit));
        let alone = |call| {
            self.traits(call)
                .is_some_and(|tool| tool.exclusive || tool.class == Some(Class::Commit))
        };
        let mut running =
            self.ran.iter().filter(|call| self.awaited.contains(&Awaited::Result(call.key())));
        for (fault, why) in [
            (self.spent.contains(&call.key()), "twice"),
            (asked_for.is_none(), "unasked"),
            (self.ran.iter().any(|it| it.idempotency_key() == call.idempotency_key()), "same-key"),
            (tool.is_none(), "unknown"),
            (input.get("bad").is_some(), "invalid"),
            (!self.config.authorizes(call), "unauthorized"),
            (commits && !self.approved.contains(&call.key()), "unapproved"),
            (commits && self.tainted, "tainted"),
            (running.any(|other| alone(other) || alone(call)), "not-alone"),
        ] {
            ensure!(!fault, "wrong-call": why, "{call:?}");
        }
        asked_for.map(|index| self.uses.swap_remove(index));
        self.ran.push(call.clone());
        self.start(Awaited::Result(call.key()), call.key())
    }

    /// Holds the run to its budget, now that it has started one more thing.
    fn start(&mut self, awaited: Awaited, key: Key) -> Verdict {
        ensure!(self.spent.insert(key), "key-reused", "{key:?}");
        self.awaited.push(awaited);
        let budget = &self.config.policy().budget;
        let last = self.ran.last();
        let of_tool =
            self.ran.iter().filter(|call| Some(call.tool()) == last.map(Call::tool)).count() as u64;
        let per_tool =
            last.and_then(|call| self.traits(call)?.max_calls).unwrap_or(budget.max_calls_per_tool);
        let tokens = self.tokens.unwrap_or(0);
        let costs: u64 =
            self.ran.iter().filter_map(|call| self.traits(call)).map(|tool| tool.cost).sum();
        for (name, used, max) in [
            ("max_requests", self.requests, budget.max_requests),
            ("max_tool_calls", self.ran.len() as u64, budget.max_tool_calls),
            ("max_calls_per_tool", of_tool, per_tool),
            ("max_parallel_calls", self.awaited.len() as u64, budget.max_parallel_calls),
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

    fn traits(&self, call: &Call) -> Option<Traits<'_>> {
        Some(self.config.catalog().get(call.tool())?.traits())
    }

    fn release(&mut self, awaited: Awaited) -> bool {
        let index = self.awaited.iter().position(|other| *other == awaited);
        index.map(|index| self.awaited.remove(index)).is_some()
    }
}
