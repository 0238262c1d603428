//! Pairs responses with requests, and works out who sent what when the log does not say.

use rustc_hash::FxHashMap;
use samploop::{
    admit::{Context, Level, Party, Rule},
    protocol::{
        CAPABILITIES_KEY, Capabilities, Envelope, Json, Kind, Mode, Revision, SAMPLING_METHOD,
        VERSION_KEY,
    },
};

use super::{
    Audit,
    ids::{Id, Used},
    sampling::{Asked, Origin},
    skip::Skip,
    stateless::StatelessCall,
};

#[derive(Default)]
pub(super) struct Session {
    /// Whether the handshake was seen, and so every request since.
    opened: bool,
    /// Whether a request has named its revision in `_meta`.
    stateless: bool,
    pub revision: Option<Revision>,
    pub capabilities: Option<Capabilities>,
    /// By sender. `None` holds requests such as `ping`, which either side may have sent.
    pending: FxHashMap<(Option<Side>, Id), Pending>,
    used: [Used; 2],
}

/// A [`Party`], as a key.
type Side = bool;
const SERVER: Option<Side> = Some(true);
const CLIENT: Option<Side> = Some(false);

fn side(party: Option<Party>) -> Option<Side> {
    party.map(|party| party == Party::Server)
}

enum Pending {
    Initialize(Capabilities),
    Call(u64),
    Stateless(StatelessCall),
    Sampling(Asked),
    /// How many; two sides may have one id in use at once.
    Other(u32),
}

impl Session {
    pub fn unanswered(&self) -> usize {
        self.pending.len()
    }

    pub fn clear(&mut self) {
        (self.opened, self.stateless, self.revision, self.capabilities) =
            (false, false, None, None);
        self.pending.clear();
        self.used.iter_mut().for_each(Used::clear);
    }
}

/// Whether a request with this method may sample before it is answered.
pub(crate) fn is_call(method: &str) -> bool {
    matches!(method, "tools/call" | "prompts/get" | "resources/read")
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
        let party = if let Some(method) = &method {
            let from = from.or_else(|| sender(method));
            if id.exists() {
                self.request(from, method, envelope, skip);
            } else if method == "notifications/cancelled" {
                self.cancel(from, params.get("requestId"));
            } else if method == SAMPLING_METHOD && !jsonrpc.exists() {
                // As it stands inside `inputRequests`.
                self.sampling_request(message, params, Context::default(), Origin::Session, skip);
            } else if method.starts_with("sampling/") {
                self.report(
                    Party::Server,
                    Rule::WrongMethod,
                    Level::Must,
                    envelope.method,
                    "a sampling request needs an id",
                );
            } else if !jsonrpc.exists() && !method.starts_with("notifications/") {
                return false;
            }
            from
        } else if (result.exists() || error.exists()) && (id.exists() || jsonrpc.exists())
            || (id.exists() && jsonrpc.exists())
        {
            self.response(from, message, envelope, skip)
        } else {
            return self.fragment(message, skip);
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
        true
    }

    /// Part of a message, saved alone.
    fn fragment(&mut self, part: Json<'_>, skip: Option<&Skip<'_>>) -> bool {
        let [messages, requests, state, role, model] =
            part.fields(["messages", "inputRequests", "requestState", "role", "model"]);
        if messages.exists() {
            self.sampling_request(part, part, Context::default(), Origin::Session, skip);
        } else if requests.exists() || state.exists() {
            self.stateless_result(StatelessCall::unseen(), part, skip);
        } else if role.exists() && model.exists() {
            self.tally.answered();
            self.admit_reply(part, Mode::Auto, None);
        } else {
            return false;
        }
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
        let stateless =
            version.as_str().is_some_and(|version| *version >= *Revision::V2026_07_28.name());
        if method == "initialize" {
            self.end_session();
        }
        let key = Id::read(id);
        if let Some(party) = from {
            let reused = key.is_some_and(|key| match stateless {
                true => self
                    .session
                    .pending
                    .get(&(CLIENT, key))
                    .is_some_and(|pending| !pending.is_withdrawn()),
                false => !self.session.used[usize::from(party == Party::Server)].insert(key),
            });
            if reused {
                self.report(
                    party,
                    Rule::DuplicateRequestId,
                    Level::Must,
                    id,
                    format_args!("the {party} has already used this id"),
                );
            } else if key.is_none() {
                self.report(
                    party,
                    Rule::MalformedMessage,
                    Level::Must,
                    id,
                    "a request id must be a string or an integer",
                );
            }
        }

        let is_call = is_call(method);
        self.session.stateless |= stateless;
        let pending = if method.starts_with("sampling/") {
            self.session_sampling(from, method, envelope, skip)
        } else if method == "initialize" {
            Pending::Initialize(Capabilities::read(params.get("capabilities")))
        } else if is_call && stateless {
            Pending::Stateless(self.stateless_call(envelope, version, capabilities))
        } else if is_call {
            let call = self.next_serial();
            self.calls.open(call);
            Pending::Call(call)
        } else {
            Pending::Other(1)
        };
        if let Some(key) = key {
            match (self.session.pending.get_mut(&(side(from), key)), &pending) {
                (Some(Pending::Other(count)), Pending::Other(_)) => *count += 1,
                _ => drop(self.session.pending.insert((side(from), key), pending)),
            }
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
        if self.session.stateless && !self.session.opened {
            let cause =
                "on 2026-07-28 a server sends no requests; it asks inside an input_required result";
            self.report(party, Rule::ProtocolVersion, Level::Must, envelope.method, cause);
        }
        let revision = self.session.revision.or(Some(Revision::V2025_11_25));
        let context = Context { revision, capabilities: self.session.capabilities, policy: None };
        Pending::Sampling(self.sampling_request(
            envelope.method,
            envelope.params,
            context,
            Origin::Session,
            skip,
        ))
    }

    /// Returns the sender, if that could be worked out.
    fn response(
        &mut self,
        from: Option<Party>,
        message: Json<'_>,
        envelope: Envelope<'_>,
        skip: Option<&Skip<'_>>,
    ) -> Option<Party> {
        let Envelope { id, result, error, .. } = envelope;
        // An error may leave out an id that could not be read.
        let key = Id::read(id);
        let Some((asker, key)) = key.and_then(|key| Some((self.asker(from, key, envelope)?, key)))
        else {
            if key.is_some() || !error.exists() {
                self.unmatched(from, message, envelope, skip);
            }
            return from;
        };
        let party =
            asker.map(|server_asked| if server_asked { Party::Client } else { Party::Server });
        if let Some(party) = party {
            let [code, text] = error.fields(["code", "message"]);
            if result.exists() == error.exists() {
                self.report(
                    party,
                    Rule::MalformedMessage,
                    Level::Must,
                    message,
                    "a response has a result or an error, and not both",
                );
            } else if error.exists() && (code.as_i64().is_none() || text.kind() != Kind::String) {
                self.report(
                    party,
                    Rule::MalformedMessage,
                    Level::Must,
                    error,
                    "an error needs an integer code and a string message",
                );
            }
        }
        match self.session.pending.remove(&(asker, key))? {
            Pending::Initialize(capabilities) if result.exists() => {
                self.session.revision =
                    result.get("protocolVersion").as_str().and_then(|name| Revision::parse(&name));
                (self.session.opened, self.session.capabilities) = (true, Some(capabilities));
            }
            Pending::Call(call) => self.close_call(call, result),
            Pending::Stateless(call) => self.stateless_response(call, envelope, skip),
            Pending::Sampling(asked) => self.sampling_response(&asked, result, error),
            Pending::Other(count @ 2..) => {
                drop(self.session.pending.insert((asker, key), Pending::Other(count - 1)))
            }
            _ => {}
        }
        party
    }

    /// Who is being answered. Both sides may be waiting on this id, and then its shape decides.
    fn asker(&self, from: Option<Party>, id: Id, envelope: Envelope<'_>) -> Option<Option<Side>> {
        if let Some(responder) = side(from) {
            return self
                .session
                .pending
                .contains_key(&(Some(!responder), id))
                .then_some(Some(!responder));
        }
        let [role, model, stop] = envelope.result.fields(["role", "model", "stopReason"]);
        let sampled = role.exists() || model.exists() || stop.exists();
        let denial = envelope.error.get("code").as_i64() == Some(-1);
        let fit = |pending: &Pending| match pending {
            Pending::Sampling(_) if sampled || denial || envelope.result.get("task").exists() => 6,
            // An outer call usually fails after its request, unless it was cancelled.
            Pending::Sampling(_) if envelope.error.exists() => 3,
            Pending::Sampling(_) => 0,
            _ if sampled => 0,
            Pending::Call(call) if envelope.error.exists() => {
                2 + 2 * u8::from(!self.calls.is_open(*call))
            }
            Pending::Other(_) => 2,
            _ if envelope.result.members().next().is_none() => 1,
            _ => 5,
        };
        let waiting = [SERVER, CLIENT, None]
            .into_iter()
            .filter_map(|asker| Some((fit(self.session.pending.get(&(asker, id))?), asker)));
        // A log that starts mid-session may hold answers to requests that it does not show.
        waiting.max().filter(|&(fit, _)| fit > 0 || self.session.opened).map(|(_, asker)| asker)
    }

    fn unmatched(
        &mut self,
        from: Option<Party>,
        message: Json<'_>,
        envelope: Envelope<'_>,
        skip: Option<&Skip<'_>>,
    ) {
        let Envelope { id, result, .. } = envelope;
        let retyped = Id::retyped(id).and_then(|id| self.asker(from, id, envelope)).flatten();
        let guess = if result.get("role").exists() { Party::Client } else { Party::Server };
        let party = from
            .or(retyped
                .map(|server_asked| if server_asked { Party::Client } else { Party::Server }))
            .unwrap_or(guess);
        let at = if id.exists() { id } else { message };
        if retyped.is_some() {
            self.report(
                party,
                Rule::UnmatchedResponse,
                Level::Must,
                at,
                "the request's id has these digits, but not this type",
            );
        } else if self.session.opened || Id::read(id).is_none() {
            self.report(
                party,
                Rule::UnmatchedResponse,
                Level::Must,
                at,
                "no unanswered request has this id",
            );
        } else {
            self.fragment(result, skip);
        }
    }

    fn cancel(&mut self, from: Option<Party>, id: Json<'_>) {
        let Some(id) = Id::read(id) else { return };
        let asked = match self.session.pending.get(&(SERVER, id)) {
            Some(Pending::Sampling(asked)) if from != Some(Party::Client) => Some(asked.thread),
            _ => None,
        };
        match (
            self.session.pending.get_mut(&(CLIENT, id)).filter(|_| from != Some(Party::Server)),
            asked,
        ) {
            (Some(Pending::Stateless(call)), _) => {
                if let Some(run) = call.withdraw() {
                    self.cancel_run(run);
                }
            }
            (Some(&mut Pending::Call(call)), _) if self.calls.is_open(call) => {
                self.cancel_call(call, asked)
            }
            (_, Some(thread)) => self.cancel_request(thread),
            _ => {}
        }
    }
}

impl Pending {
    fn is_withdrawn(&self) -> bool {
        matches!(self, Self::Stateless(call) if call.withdrawn)
    }
}
