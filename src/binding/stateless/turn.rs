//! The server's work on one request: up to the next request to the client, or to the end.

use std::sync::Arc;

use compact_str::CompactString;

use super::{
    Entry, Issue, Keyring, LedgerError, OuterResponse, Request, Spend, Ticket, seal::MAX_BYTES,
};
use crate::{
    binding::{outer::no_answer, tool_result},
    machine::{Action, Ending, Event, Key, Loop, Millis, Record, Run, State, Task},
    policy::Limit,
    protocol::{Digest, ELICITATION_METHOD, RpcError, RunId, SAMPLING_METHOD, WriteJson},
};

/// A [`Run`] for as long as one request lasts.
#[derive(Debug)]
pub struct Turn {
    pub(crate) run: Run,
    origin: Digest,
    principal: Digest,
    spent: Option<Spend>,
    outcome: Option<Outcome>,
}

#[derive(Debug)]
enum Outcome {
    Ask { request: Key, params: String },
    Finished(Box<Record>),
}

/// A finished turn, waiting for the ledger.
#[derive(Debug)]
pub struct Conclusion {
    entry: Entry,
    run: Run,
    record: Option<Box<Record>>,
    request_bytes: usize,
}

impl Turn {
    /// Starts a run for a request without state, or refuses it with -32021.
    pub fn begin(
        config: Arc<Loop>,
        task: Task,
        request: &Request<'_>,
        id: RunId,
        now: Millis,
    ) -> Result<Self, RpcError> {
        if task.samples_client() {
            request.check_capabilities(task.has_fallback_prompt())?;
        }
        let task = task.with_principal(request.principal);
        let run = Run::start(config, task, request.peer, id, now);
        Ok(Self::new(run, request.origin(), request.principal, None))
    }

    pub(super) fn new(run: Run, origin: Digest, principal: &str, spent: Option<Spend>) -> Self {
        Self { run, origin, principal: Digest::of(principal), spent, outcome: None }
    }

    /// As [`Run::handle`].
    pub fn handle(&mut self, now: Millis, event: Event<'_>) {
        self.run.handle(now, event);
    }

    /// As [`Run::wake_at`].
    pub fn wake_at(&self) -> Option<Millis> {
        self.run.wake_at()
    }

    /// As [`Run::poll`], less `Finish` and whatever is for the client.
    pub fn poll(&mut self) -> Option<Action> {
        loop {
            match self.run.poll()? {
                action @ (Action::Sample { .. } | Action::CancelRequest(_))
                    if self.run.state.server_sampler =>
                {
                    return Some(action);
                }
                Action::Sample { request, params } => {
                    self.outcome = Some(Outcome::Ask { request, params })
                }
                Action::Approve(call) => {
                    let Some(params) = call.elicitation() else {
                        return Some(Action::Approve(call));
                    };
                    self.outcome =
                        Some(Outcome::Ask { request: call.key(), params: params.into() });
                }
                Action::Finish(record) => self.outcome = Some(Outcome::Finished(record)),
                // On this revision a request to the client cannot be withdrawn.
                Action::CancelRequest(_) => {}
                action => return Some(action),
            }
        }
    }

    /// Whether [`poll`](Self::poll) has reached the end of the turn.
    pub fn is_over(&self) -> bool {
        self.outcome.is_some()
    }

    /// Seals the run under a random `nonce`, or takes its record. A turn that is not
    /// [over](Self::is_over) is interrupted.
    pub fn conclude(self, keys: &Keyring, nonce: [u8; 24], now: Millis) -> Conclusion {
        let Self { mut run, origin, principal, spent, outcome } = self;
        // As long as a client has to answer a request, it has to notice that a response is lost.
        let result_expires = now.saturating_add(run.config().policy().budget.request_timeout_ms);
        let entry = |result, next| Entry { principal, spent, result, result_expires, next };
        let record = match outcome {
            Some(Outcome::Finished(record)) => record,
            None => Box::new(run.state.record(Ending::Interrupted, None, now)),
            Some(Outcome::Ask { request, params }) => {
                let max = run.config().policy().budget.max_state_bytes.min(MAX_BYTES as u64);
                let state =
                    keys.seal(origin, &run.state, nonce).filter(|state| state.len() as u64 <= max);
                if let Some((state, expires)) = state.zip(run.wake_at()) {
                    let result = input_required(&run.state, request, &params, &state);
                    let next = Some(Issue {
                        ticket: Ticket { run: run.state.id, request },
                        state,
                        brief: spent.and_then(|_| keys.seal_brief(&run.state, nonce)),
                        expires,
                    });
                    return Conclusion {
                        entry: entry(result, next),
                        run,
                        record: None,
                        request_bytes: params.len(),
                    };
                }
                Box::new(run.retract(params.len(), Ending::Exhausted(Limit::StateBytes)))
            }
        };
        Conclusion {
            entry: entry(tool_result(&record), None),
            run,
            record: Some(record),
            request_bytes: 0,
        }
    }
}

impl Conclusion {
    /// What to commit to the ledger.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// The response, given how the commit went, and the run's record if it is this turn's to write.
    pub fn deliver(
        mut self,
        committed: Result<(), LedgerError>,
    ) -> (OuterResponse, Option<Box<Record>>) {
        let is_first = self.entry.spent.is_none();
        if committed.is_ok() || (is_first && self.record.is_some()) {
            return (Ok(self.entry.result), self.record);
        }
        // In every other case the ledger may list a state of the run, whose expiry makes the record.
        let is_unlisted = is_first && committed == Err(LedgerError::Full);
        let record = is_unlisted
            .then(|| Box::new(self.run.retract(self.request_bytes, Ending::Interrupted)));
        (self.without_commit(), record)
    }

    /// The response if the commit has failed, or cannot be waited for.
    pub(crate) fn without_commit(&self) -> OuterResponse {
        let state = &self.run.state;
        match self.entry.spent {
            Some(_) => Ok(no_answer(state.id, Ending::Interrupted, &state.commits, true)),
            None => Err(RpcError::new(
                RpcError::INTERNAL,
                "The server cannot start another run now. Try again later.",
            )),
        }
    }
}

pub(super) fn input_key(state: &State, request: Key) -> CompactString {
    let mut key = CompactString::new(if state.question.is_some() { "approve-" } else { "sample-" });
    key.push_str(itoa::Buffer::new().format(request.0));
    key
}

const BEFORE_REQUESTS: &str = r#"{"resultType":"input_required","inputRequests":"#;
const BEFORE_STATE: &str = r#","requestState":""#;

fn input_required(state: &State, request: Key, params: &str, sealed: &str) -> String {
    let method = if state.question.is_some() { ELICITATION_METHOD } else { SAMPLING_METHOD };
    let mut result = String::with_capacity(params.len() + sealed.len() + 160);
    result.raw(BEFORE_REQUESTS).raw(r#"{""#).raw(&input_key(state, request));
    result.raw(r#"":{"method":""#).raw(method).raw(r#"","params":"#).raw(params).raw("}}");
    result.raw(BEFORE_STATE).raw(sealed).raw(r#""}"#);
    result
}

/// The `inputRequests` and the state of a result that [`input_required`] wrote, without parsing
/// the history in it.
#[cfg(feature = "rmcp")]
pub(crate) fn requests_and_state(result: &str) -> Option<(&str, &str)> {
    let fields = result.strip_prefix(BEFORE_REQUESTS)?.strip_suffix(r#""}"#)?;
    // A sealed state has no comma.
    let (requests, state) = fields.split_at(memchr::memrchr(b',', fields.as_bytes())?);
    Some((requests, state.strip_prefix(BEFORE_STATE)?))
}
