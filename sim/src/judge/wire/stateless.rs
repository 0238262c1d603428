//! Revision 2026-07-28, where `requestState` ties a retry to its run.

use rustc_hash::FxHashMap;
use samploop::{
    admit::{Context, Level, Party, Rule},
    protocol::{Capabilities, Envelope, Json, Kind, Mode, Revision, RpcError},
};
use smallvec::SmallVec;

use super::{
    Audit, hash, hash_of,
    ids::{Id, Recent},
    input_requests::is_finished_text,
    resend::Retry,
    run::{Outcome, Run, RunKey, is_failure},
    sampling::Asked,
    skip::Skip,
};

const REVISION: Option<Revision> = Some(Revision::V2026_07_28);

/// How many runs with one state are compared to find a retry's own.
const MAX_TWINS: usize = 256;

/// A call that awaits its response.
pub(super) struct StatelessCall {
    id: Option<Id>,
    capabilities: Option<Capabilities>,
    /// The hash of its method, name and arguments.
    origin: u64,
    run: Option<RunKey>,
    /// If it is a retry, what its resends share with it.
    digest: u64,
    /// Whether its state has been spent before, so that its response repeats or forks a run.
    replay: bool,
    /// Whether it is a retry whose answers give a server no reason to ask again.
    has_content: bool,
    pub withdrawn: bool,
}

/// A run that awaits its retry.
pub(super) struct Waiting {
    id: Option<Id>,
    origin: u64,
    /// The hash of its state, or without one its origin.
    pub token: u64,
    /// By the hash of their keys.
    asked: SmallVec<[(Option<u64>, Asked); 1]>,
}

#[derive(Default)]
pub(super) struct Suspended {
    by_token: FxHashMap<u64, Vec<RunKey>>,
    pub by_retry: FxHashMap<u64, RunKey>,
    per_origin: FxHashMap<u64, usize>,
    issued: Recent,
    /// Whether the log has shown that there were calls before its start.
    pub mid_session: bool,
}

impl Suspended {
    pub fn clear(&mut self) {
        self.by_token.clear();
        self.by_retry.clear();
        self.per_origin.clear();
        self.issued.clear();
        self.mid_session = false;
    }

    pub fn forget(&mut self, key: RunKey, run: &Run) {
        if let Some(digest) = run.retry.digest
            && self.by_retry.get(&digest) == Some(&key)
        {
            self.by_retry.remove(&digest);
        }
        let Some(waiting) = &run.waiting else { return };
        if let Some(runs) = self.by_token.get_mut(&waiting.token) {
            if let Some(index) = runs.iter().rposition(|&run| run == key) {
                runs.remove(index);
            }
            if runs.is_empty() {
                self.by_token.remove(&waiting.token);
            }
        }
        match self.per_origin.get_mut(&waiting.origin) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                self.per_origin.remove(&waiting.origin);
            }
        }
    }
}

impl Waiting {
    fn asks_like(&self, other: &Self) -> bool {
        self.asked.len() == other.asked.len()
            && self.asked.iter().zip(&other.asked).all(|(own, other)| own.1.is_like(&other.1))
    }
}

impl StatelessCall {
    /// Stands for a call from before the start of the log.
    pub fn unseen() -> Self {
        Self {
            id: None,
            capabilities: None,
            origin: 0,
            run: None,
            digest: 0,
            replay: false,
            has_content: false,
            withdrawn: false,
        }
    }

    pub fn withdraw(&mut self) -> Option<(RunKey, u64)> {
        self.withdrawn = true;
        self.run.map(|run| (run, self.digest))
    }
}

impl Audit {
    pub(super) fn stateless_call(
        &mut self,
        envelope: Envelope<'_>,
        version: Json<'_>,
        capabilities: Json<'_>,
    ) -> StatelessCall {
        self.tally.two_way = true;
        let [name, uri, arguments, state, responses] =
            envelope.params.fields(["name", "uri", "arguments", "requestState", "inputResponses"]);
        if version.kind() != Kind::String {
            let cause = "a retry must name its protocolVersion in _meta, as every request does";
            self.report(Party::Client, Rule::MalformedMessage, Level::Must, envelope.params, cause);
        } else if capabilities.kind() != Kind::Object {
            self.report(
                Party::Client,
                Rule::MalformedMessage,
                Level::Must,
                version,
                "every request must declare clientCapabilities in _meta",
            );
        }
        let origin = hash(name.raw())
            ^ hash(uri.raw()).rotate_left(1)
            ^ hash(arguments.raw()).rotate_left(2);
        let id = Id::read(envelope.id);
        let capabilities = version.exists().then(|| Capabilities::read(capabilities));
        let mut call = StatelessCall { id, capabilities, origin, ..StatelessCall::unseen() };
        if !state.exists() && !responses.exists() {
            return call;
        }

        let token = hash_of(state).unwrap_or(origin);
        call.digest = origin ^ token.rotate_left(3) ^ hash(responses.raw()).rotate_left(4);
        // Servers whose state has no nonce give different runs equal states.
        let suspended =
            self.suspended.by_token.get(&token).into_iter().flatten().rev().take(MAX_TWINS);
        let mut twins: SmallVec<[_; 1]> = suspended
            .filter_map(|&key| Some((key, self.runs.get(&key)?.waiting.as_ref()?)))
            .collect();
        if twins.iter().any(|(_, waiting)| waiting.origin == origin) {
            twins.retain(|(_, waiting)| waiting.origin == origin);
        }
        let reuses_id = matches!(twins[..], [(_, waiting)] if waiting.id == id);
        if let [(_, Waiting { id: Some(retried), .. })] = twins[..]
            && !reuses_id
        {
            self.session.cancels.answer_used(Party::Client, *retried);
        }
        let alike = twins.windows(2).all(|pair| pair[0].1.asks_like(pair[1].1));
        let twins: SmallVec<[_; 1]> = twins.into_iter().map(|(key, _)| key).collect();
        for key in twins.iter().filter(|_| twins.len() > 1) {
            let Some(run) = self.runs.get_mut(key) else { continue };
            run.confused = true;
            run.uncounted = true;
            let waiting = run.waiting.iter_mut().filter(|_| !alike);
            waiting.flat_map(|waiting| &mut waiting.asked).for_each(|(_, asked)| asked.doubt());
        }
        call.run = twins.first().copied();
        let mut asked = SmallVec::new();
        if let Some((key, run)) = call.run.and_then(|key| Some((key, self.runs.get_mut(&key)?))) {
            self.suspended.forget(key, run);
            asked = run.waiting.take().map(|waiting| waiting.asked).unwrap_or_default();
            self.first_attempt(key, call.digest);
        } else if let Some(key) = self.later_attempt(call.digest) {
            call.run = Some(key);
        } else if self.forgotten.contains(token) {
            self.refuse_if_forgotten(token);
        } else if self.suspended.issued.contains(token) {
            call.replay = true;
        } else if self.suspended.per_origin.contains_key(&origin) && !self.suspended.mid_session {
            let at = if state.exists() { state } else { envelope.params };
            self.report(
                Party::Client,
                Rule::AlteredState,
                Level::Must,
                at,
                "this retry does not carry the requestState that the server gave",
            );
        } else {
            self.suspended.mid_session = true;
        }
        if reuses_id {
            self.report(
                Party::Client,
                Rule::DuplicateRequestId,
                Level::Must,
                envelope.id,
                "a retry must not have the id of the request that it repeats",
            );
        }

        let findings_before = self.fresh.len();
        for (key, reply) in responses.members() {
            match asked.iter().position(|(asked, _)| *asked == hash_of(key)) {
                Some(index) => self.sampling_response(&asked.remove(index).1, reply, Json::ABSENT),
                // Extra keys are legal and mean nothing, but here nothing is known of the keys.
                None if call.run.is_none() && reply.get("role").exists() => {
                    self.admit_reply(reply, Mode::Auto, REVISION)
                }
                None => {}
            }
        }
        call.has_content = self.fresh.len() == findings_before
            && responses.members().all(|(_, reply)| is_finished_text(reply));
        // What was left unanswered may be asked again.
        for (_, Asked { thread, .. }) in asked {
            if let Some(thread) =
                self.runs.get_mut(&thread.run).and_then(|run| run.thread(thread.serial))
            {
                thread.last = Outcome::Failed;
            }
        }
        call
    }

    pub(super) fn stateless_response(
        &mut self,
        mut call: StatelessCall,
        envelope: Envelope<'_>,
        skip: Option<&Skip<'_>>,
    ) {
        let Envelope { result, error, .. } = envelope;
        let kind = result.get("resultType");
        if result.exists() && kind.kind() != Kind::String {
            self.report(
                Party::Server,
                Rule::MalformedMessage,
                Level::Must,
                result,
                "on 2026-07-28 every result needs a resultType",
            );
        }
        let required = error.get("data").get("requiredCapabilities");
        if error.get("code").as_i64() == Some(RpcError::MISSING_CAPABILITY.into())
            && required.kind() != Kind::Object
        {
            self.report(
                Party::Server,
                Rule::MalformedMessage,
                Level::Must,
                error,
                "data.requiredCapabilities must be a capabilities object",
            );
        }
        if matches!(error.get("code").as_i64(), Some(-32002 | -32042)) {
            self.report(
                Party::Server,
                Rule::ProtocolVersion,
                Level::Must,
                error.get("code"),
                "revision 2026-07-28 no longer has this error code",
            );
        }
        if let Some(run) = call.run.and_then(|key| self.runs.get_mut(&key)) {
            if !call.withdrawn {
                run.retry.end_attempt(call.digest);
            }
            call.replay = !run.retry.settle(call.digest, !is_failure(result));
            run.failed &= call.replay;
        } else {
            call.replay |= call.run.is_some();
        }
        if kind.is("input_required") || result.get("inputRequests").exists() {
            self.stateless_result(call, result, skip);
            return;
        }
        let run = call.run.filter(|_| !call.replay);
        if kind.is("task") {
            return self.open_stateless_task(run, call.capabilities, result);
        }
        self.input_required_as_text(result);
        if let Some(run) = run {
            self.outer_result(run, result);
        }
    }

    pub(super) fn stateless_result(
        &mut self,
        call: StatelessCall,
        result: Json<'_>,
        skip: Option<&Skip<'_>>,
    ) {
        let [requests, state] = result.fields(["inputRequests", "requestState"]);
        let fits = |value: Json<'_>, kind| value.kind() == kind || !value.exists();
        if !(requests.exists() || state.exists())
            || !fits(requests, Kind::Object)
            || !fits(state, Kind::String)
        {
            let cause =
                "input_required needs an object of inputRequests, a string requestState, or both";
            self.report(Party::Server, Rule::MalformedMessage, Level::Must, result, cause);
        }
        let key = call.run.filter(|key| !call.replay && self.runs.contains_key(key));
        let key = key.unwrap_or_else(|| {
            let (cancelled, spare_for) = (call.withdrawn, call.run);
            let retry = spare_for.map(|_| Retry::answered(call.digest)).unwrap_or_default();
            self.open_run(Run { owned: true, cancelled, retry, spare_for, ..Run::default() })
        });
        let context = Context { revision: REVISION, capabilities: call.capabilities, policy: None };
        let was_answered = self.runs.get(&key).is_some_and(|run| run.last == Outcome::Answered);
        let mut asked = SmallVec::new();
        for (name, request) in requests.members() {
            if let Some(sampling) = self.input_request(request, context, key, skip) {
                asked.push((hash_of(name), sampling));
            }
        }

        let token = hash_of(state).unwrap_or(call.origin);
        self.count_repeat(key, was_answered && call.has_content, token, requests);
        let is_new = self.suspended.issued.insert(token);
        let Some(run) = self.runs.get_mut(&key) else { return };
        if call.replay && !is_new {
            // A stored answer, given again. The run that got it first goes on.
            return self.dismiss(key);
        }
        run.waiting = Some(Waiting { id: call.id, origin: call.origin, token, asked });
        self.suspended.by_token.entry(token).or_default().push(key);
        *self.suspended.per_origin.entry(call.origin).or_default() += 1;
    }
}
