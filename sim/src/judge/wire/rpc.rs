//! The JSON-RPC session: what kind each message is, and the requests that await a response.

use rustc_hash::FxHashMap;
use samploop::{
    admit::{Context, Level, Party, Rule},
    protocol::{
        CAPABILITIES_KEY, Capabilities, Envelope, Json, Kind, Revision, SAMPLING_METHOD,
        VERSION_KEY,
    },
};

use super::{
    Audit,
    cancels::Cancels,
    ids::{Id, Used},
    overlap::Earlier,
    sampling::{Asked, Origin},
    skip::Skip,
    stateless::StatelessCall,
    tasks::TaskRequest,
};

#[derive(Default)]
pub(super) struct Session {
    /// Whether the handshake was seen, and so every request since.
    pub opened: bool,
    /// Whether a request has named its revision in `_meta`.
    pub stateless: bool,
    pub revision: Option<Revision>,
    pub capabilities: Option<Capabilities>,
    /// By sender. `None` holds requests such as `ping`, which either side may have sent.
    pub pending: FxHashMap<(Option<Side>, Id), Pending>,
    /// The client's ids, and then the server's.
    pub used: [Used; 2],
    pub cancels: Cancels,
    pub earlier: Earlier,
}

/// A [`Party`], as a key.
pub(super) type Side = bool;
pub(super) const SERVER: Option<Side> = Some(true);
pub(super) const CLIENT: Option<Side> = Some(false);

pub(super) fn side(party: Option<Party>) -> Option<Side> {
    party.map(|party| party == Party::Server)
}

pub(super) enum Pending {
    Initialize,
    Call(u64),
    Stateless(StatelessCall),
    Sampling(Asked),
    Task(TaskRequest),
    /// How many; two sides may have one id in use at once.
    Other(u32),
}

impl Session {
    pub fn unanswered(&self) -> usize {
        self.pending.len()
    }

    pub fn clear(&mut self) {
        self.opened = false;
        self.stateless = false;
        self.revision = None;
        self.capabilities = None;
        self.pending.clear();
        self.cancels = Cancels::default();
        self.earlier = Earlier::default();
        self.used.iter_mut().for_each(Used::clear);
    }
}

/// Whether a request with this method may sample before it is answered.
pub(crate) fn is_call(method: &str) -> bool {
    matches!(method, "tools/call" | "prompts/get" | "resources/read")
}

/// Whether an object without `jsonrpc` is a message all the same, and not a program's own log line.
fn is_unversioned(message: Json<'_>, envelope: Envelope<'_>) -> bool {
    let Envelope { id, method, result, error, .. } = envelope;
    let is_field = |key: Json<'_>| {
        ["id", "method", "params", "result", "error"].iter().any(|name| key.is(name))
    };
    let is_mcp = |method: &str| {
        sender(method).is_some() || method == "ping" || method.starts_with("notifications/")
    };
    message.members().all(|(key, _)| is_field(key))
        && match method.as_str() {
            Some(method) => is_mcp(&method),
            None => id.exists() && (result.kind() == Kind::Object || error.get("code").exists()),
        }
}

fn sender(method: &str) -> Option<Party> {
    match method.split('/').next()? {
        "sampling" | "roots" | "elicitation" => Some(Party::Server),
        "initialize" | "server" | "tools" | "prompts" | "resources" | "completion" | "logging"
        | "subscriptions" => Some(Party::Client),
        _ => None,
    }
}

impl Audit {
    pub(super) fn message(
        &mut self,
        from: Option<Party>,
        message: Json<'_>,
        skip: Option<&Skip<'_>>,
    ) -> bool {
        let envelope = Envelope::read(message);
        let Envelope { jsonrpc, id, method, params, result, error } = envelope;
        let method = method.as_str();
        if !jsonrpc.exists() && !is_unversioned(message, envelope) {
            return [message, params, result].into_iter().any(|part| self.fragment(part, skip));
        }
        let party = if let Some(method) = &method {
            let from = from.or_else(|| sender(method));
            if id.exists() {
                self.request(from, method, envelope, skip);
            } else if method == "notifications/cancelled" {
                self.cancel(from, params.get("requestId"));
            } else if method.starts_with("notifications/tasks") {
                self.task_notification(from, params);
            } else if method == SAMPLING_METHOD && !jsonrpc.exists() {
                // As it stands inside `inputRequests`.
                self.lone_request(message, params, skip);
            } else if method.starts_with("sampling/") {
                self.report(
                    Party::Server,
                    Rule::WrongMethod,
                    Level::Must,
                    envelope.method,
                    "a sampling request needs an id",
                );
            }
            from
        } else if result.exists()
            || error.exists()
            || id.exists() && !params.exists() && !envelope.method.exists()
        {
            self.response(from, message, envelope, skip)
        } else if !jsonrpc.is("2.0") && !id.exists() && !params.exists() {
            return false;
        } else {
            let guess = if params.get("messages").exists() { Party::Server } else { Party::Client };
            let cause = "a message needs a method that is a string, or a result or an error";
            self.report(from.unwrap_or(guess), Rule::MalformedMessage, Level::Must, message, cause);
            None
        };
        if let Some(party) =
            party.filter(|_| !jsonrpc.is("2.0") && (jsonrpc.exists() || self.session.opened))
        {
            self.report(
                party,
                Rule::MalformedMessage,
                Level::Must,
                message,
                r#"jsonrpc must be "2.0""#,
            );
        }
        self.coverage.rpc = true;
        true
    }

    fn request(
        &mut self,
        from: Option<Party>,
        method: &str,
        envelope: Envelope<'_>,
        skip: Option<&Skip<'_>>,
    ) {
        let Envelope { id, params, .. } = envelope;
        let [version, capabilities] = params.get("_meta").fields([VERSION_KEY, CAPABILITIES_KEY]);
        let is_call = is_call(method);
        let is_retry =
            || params.fields(["requestState", "inputResponses"]).iter().any(|field| field.exists());
        let stateless = match version.as_str() {
            Some(version) => *version >= *Revision::V2026_07_28.name(),
            // Inside a session of an older revision, those two fields mean nothing.
            None => is_call && (self.session.stateless || !self.session.opened) && is_retry(),
        };
        if method == "initialize" {
            self.disconnect();
        }
        let task = self.task_request(from, method, params);
        let from = from.or(task.and_then(|task| task.from));
        let key = Id::read(id);
        self.request_id(from, id, stateless);

        // With no handshake to miss, only a counter that is under way shows that the log began late.
        let first = stateless && !self.session.stateless && method != "server/discover";
        self.suspended.mid_session |= first && matches!(key, Some(Id::Integer(2..)));
        self.session.stateless |= stateless;
        let is_modern = match self.session.revision {
            Some(revision) => revision.is_stateless(),
            None => self.session.stateless && !self.session.opened,
        };
        if is_modern && from == Some(Party::Server) {
            let cause =
                "on 2026-07-28 a server sends no requests; it asks inside an input_required result";
            self.report_misfit(Party::Server, Rule::ProtocolVersion, envelope.method, cause);
        } else if stateless && method == "ping" {
            let cause = "revision 2026-07-28 has no ping";
            self.report(Party::Client, Rule::ProtocolVersion, Level::Must, envelope.method, cause);
        }
        let pending = if method.starts_with("sampling/") {
            self.session_sampling(from, method, envelope, skip)
        } else if method == "initialize" {
            self.session.capabilities = Some(Capabilities::read(params.get("capabilities")));
            Pending::Initialize
        } else if is_call && stateless {
            Pending::Stateless(self.stateless_call(envelope, version, capabilities))
        } else if is_call {
            let call = self.next_serial();
            self.calls.open(call);
            Pending::Call(call)
        } else {
            task.map_or(Pending::Other(1), Pending::Task)
        };
        let Some(key) = key else { return self.give_up(Some(pending)) };
        match (self.session.pending.get_mut(&(side(from), key)), &pending) {
            (Some(Pending::Other(count)), Pending::Other(_)) => *count += 1,
            _ => {
                let displaced = self.session.pending.insert((side(from), key), pending);
                self.give_up(displaced);
            }
        }
    }

    fn request_id(&mut self, from: Option<Party>, id: Json<'_>, stateless: bool) {
        let Some(key) = Id::read(id) else {
            if let Some(party) = from {
                let cause = "a request id must be a string or an integer";
                self.report(party, Rule::MalformedMessage, Level::Must, id, cause);
            }
            return;
        };
        self.watch_namesakes(from, key);
        let Some(party) = from else { return };
        let reused = if stateless {
            self.session.pending.get(&(CLIENT, key)).is_some_and(|pending| !pending.is_withdrawn())
        } else {
            self.session.watch_request(party, key);
            let used = &mut self.session.used[usize::from(party == Party::Server)];
            let reused = used.contains(key);
            if !reused {
                used.insert(key);
            }
            reused
        };
        if reused {
            let cause = format!("the {party} has already used this id");
            self.report_misfit(party, Rule::DuplicateRequestId, id, &cause);
        }
    }

    /// Lets go of what waits on a request whose response will never be recognised.
    fn give_up(&mut self, request: Option<Pending>) {
        match request {
            Some(Pending::Call(call)) => self.close_call(call, Json::ABSENT),
            Some(Pending::Sampling(asked)) => self.linger_if_unowned(asked.thread.run),
            Some(Pending::Stateless(mut call)) => {
                call.withdraw().into_iter().for_each(|(run, _)| self.linger(run))
            }
            _ => {}
        }
    }

    fn session_sampling(
        &mut self,
        from: Option<Party>,
        method: &str,
        envelope: Envelope<'_>,
        skip: Option<&Skip<'_>>,
    ) -> Pending {
        let party = from.unwrap_or(Party::Server);
        if method != SAMPLING_METHOD || party == Party::Client {
            self.report(
                party,
                Rule::WrongMethod,
                Level::Must,
                envelope.method,
                "only the server samples, and only with sampling/createMessage",
            );
            return Pending::Other(1);
        }
        let revision = self.session.revision.or(Some(Revision::V2025_11_25));
        let context = Context { revision, capabilities: self.session.capabilities, policy: None };
        let Envelope { id, method, params, .. } = envelope;
        let mut asked = self.sampling_request(method, params, context, Origin::Session, skip);
        asked.id = Id::read(id);
        Pending::Sampling(asked)
    }
}

impl Pending {
    fn is_withdrawn(&self) -> bool {
        matches!(self, Self::Stateless(call) if call.withdrawn)
    }
}
