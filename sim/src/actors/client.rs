//! The client's side of the wire: who it says it is, and the messages that it writes.

use compact_str::{CompactString, ToCompactString};
use samploop::protocol::{CAPABILITIES_KEY, Capabilities, Peer, Revision, VERSION_KEY, WriteJson};
use serde::{Deserialize, Serialize};

use super::{numbered, phrase};
use crate::{engine::choice::Choices, mark::Mark};

/// The `index`th id of a sender that does its best to confuse, as JSON.
pub(crate) fn odd_id(index: u64) -> CompactString {
    match index {
        0 => r#""""#.into(),
        _ if index % 2 == 1 => (index / 2).to_compact_string(),
        _ => compact_str::format_compact!(r#""{}""#, index / 2 - 1),
    }
}

/// The same digits under the other type, for an id that has only digits.
pub(crate) fn retyped(id: &str) -> Option<CompactString> {
    let digits = id.trim_matches('"');
    let quote = if digits == id { "\"" } else { "" };
    digits.parse::<u64>().ok().map(|_| [quote, digits, quote].into_iter().collect())
}

/// How much of sampling a client declares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Declared {
    #[default]
    Tools,
    Sampling,
    Nothing,
}

impl Declared {
    /// How many spellings there are. The first is the usual one.
    pub const SPELLINGS: usize = 3;

    /// Something is lacking about `percent` times in a hundred.
    pub fn choose(choices: &mut Choices<'_>, percent: u32) -> Self {
        match choices.fault("capabilities", percent, &[(Mark::NoTools, 3), (Mark::NoSampling, 1)]) {
            None => Self::Tools,
            Some(Mark::NoTools) => Self::Sampling,
            Some(_) => Self::Nothing,
        }
    }

    pub fn on(self, revision: Revision) -> Identity {
        self.spelt(revision, 0)
    }

    /// Past the first, the spellings of a lack are faulty ways to declare more.
    pub fn spelt(self, revision: Revision, spelling: usize) -> Identity {
        let (capabilities, declared) = match (self, spelling) {
            (Self::Tools, 0 | 1) => (Capabilities::TOOLS, r#"{"sampling":{"tools":{}}}"#),
            (Self::Tools, _) => (
                Capabilities { context: true, ..Capabilities::TOOLS },
                r#"{"roots":{},"sampling":{"context":{},"tools":{}}}"#,
            ),
            (Self::Sampling, 0) => (Capabilities::BASIC, r#"{"sampling":{}}"#),
            (Self::Sampling, 1) => (Capabilities::BASIC, r#"{"sampling":{"tools":true}}"#),
            (Self::Sampling, _) => (Capabilities::BASIC, r#"{"sampling":{"tools":null}}"#),
            (Self::Nothing, 0) => (Capabilities::default(), "{}"),
            (Self::Nothing, 1) => (Capabilities::default(), r#"{"sampling":true}"#),
            (Self::Nothing, _) => (Capabilities::default(), r#"{"tools":{}}"#),
        };
        Identity { peer: Peer { revision, capabilities }, declared, elicitation: "" }
    }
}

/// What a client says about itself, and what that amounts to.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub peer: Peer,
    /// Its capabilities as JSON, less `elicitation`.
    pub declared: &'static str,
    /// That one as JSON, or nothing.
    pub elicitation: &'static str,
}

impl Identity {
    pub fn choose(choices: &mut Choices<'_>, revision: Revision) -> Self {
        let is_old = !revision.is_stateless() && choices.strikes(Mark::OldRevision, 4);
        let older = [Revision::V2025_06_18, Revision::V2025_03_26, Revision::V2024_11_05];
        let revision = if is_old { choices.one_of("old revision", older) } else { revision };
        let declared = Declared::choose(choices, if is_old { 50 } else { 8 });
        declared.spelt(revision, choices.vary("spelling", Declared::SPELLINGS))
    }

    /// The same client, which may also show forms. `is_wanted` is whether the server has any.
    pub fn with_forms(mut self, choices: &mut Choices<'_>, is_wanted: bool) -> Self {
        if !self.peer.capabilities.sampling || !(is_wanted || choices.chance("forms", 15)) {
            return self;
        }
        self.peer.capabilities.elicitation = !choices.strikes(Mark::NoElicitation, 15);
        self.elicitation = match self.peer.capabilities.elicitation {
            true => choices.one_of("modes", ["{}", r#"{"form":{}}"#, r#"{"form":{},"url":{}}"#]),
            false => choices.one_of("modes", ["", r#"{"url":{}}"#]),
        };
        self
    }

    fn write_capabilities(&self, params: &mut String) {
        params.raw(self.declared);
        if !self.elicitation.is_empty() {
            params.pop();
            params.raw(r#","elicitation":"#).raw(self.elicitation).raw("}");
        }
    }

    /// The `_meta` field of a request, with a comma before it, if it needs one.
    pub fn write_meta(&self, params: &mut String, progress_token: Option<u64>) {
        let mut separator = r#","_meta":{"#;
        if self.peer.revision.is_stateless() {
            params.raw(separator).raw("\"").raw(VERSION_KEY).raw(r#"":""#);
            params.raw(self.peer.revision.name()).raw(r#"",""#);
            params.raw(CAPABILITIES_KEY).raw(r#"":"#);
            self.write_capabilities(params);
            separator = ",";
        }
        if let Some(token) = progress_token {
            params.raw(separator).raw(r#""progressToken":"#).number(token);
            separator = ",";
        }
        if separator == "," {
            params.raw("}");
        }
    }
}

/// Numbers and writes one connection's requests.
#[derive(Default)]
pub(crate) struct Client {
    pub odd_ids: bool,
    /// The id of the next request, as JSON, in place of its own.
    pub next_id: Option<CompactString>,
    /// Whether each call asks to hear of its progress.
    pub wants_progress: bool,
    /// How many requests it has written.
    pub sent: u64,
}

/// The tool that the simulated client calls.
pub(crate) const OUTER_TOOL: &str = "run_loop";

pub(crate) const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

impl Client {
    /// Writes a request whose params hold the fields that `fields` writes. Returns its id too.
    pub fn request(
        &mut self,
        method: &str,
        expected_bytes: usize,
        fields: impl FnOnce(&mut String),
    ) -> (CompactString, String) {
        let id = match self.next_id.take() {
            Some(id) => id,
            None if self.odd_ids => odd_id(self.sent),
            None => (self.sent + 1).to_compact_string(),
        };
        self.sent += 1;
        let mut text = String::with_capacity(expected_bytes + 320);
        text.raw(r#"{"jsonrpc":"2.0","id":"#)
            .raw(&id)
            .raw(r#","method":""#)
            .raw(method)
            .raw(r#"","params":{"#);
        fields(&mut text);
        (id, text + "}}")
    }

    pub fn initialize(&mut self, identity: &Identity) -> (CompactString, String) {
        self.request("initialize", 0, |params| {
            params
                .raw(r#""protocolVersion":""#)
                .raw(identity.peer.revision.name())
                .raw(r#"","capabilities":"#);
            identity.write_capabilities(params);
            params.raw(r#","clientInfo":{"name":"samploop","version":"1"}"#);
        })
    }

    /// A `tools/call`. `retry` holds any further fields, each after a comma.
    pub fn call(
        &mut self,
        identity: &Identity,
        tool: &str,
        arguments: &str,
        retry: &[&str],
    ) -> (CompactString, String) {
        let progress_token = self.wants_progress.then_some(self.sent);
        self.request("tools/call", retry.iter().map(|part| part.len()).sum(), |params| {
            params
                .raw(r#""name":"#)
                .string(tool)
                .raw(r#","arguments":"#)
                .raw(arguments)
                .extend(retry.iter().copied());
            identity.write_meta(params, progress_token);
        })
    }
}

/// A response whose `field` is `result` or `error`.
#[inline]
pub(crate) fn response(id: &str, field: &str, body: &str) -> String {
    let mut text = String::with_capacity(id.len() + body.len() + 40);
    text.raw(r#"{"jsonrpc":"2.0","id":"#).raw(id).raw(r#",""#).raw(field).raw(r#"":"#).raw(body);
    text + "}"
}

pub(crate) fn cancelled(id: &str) -> String {
    [r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"#, id, "}}"]
        .concat()
}

/// Says which run it belongs to, so that its requests can be told from the others'.
pub(crate) fn prompt(choices: &mut Choices<'_>, run: usize) -> String {
    phrase(choices, &(numbered("task ", run) + ": "))
}

/// A well-formed answer that nobody asked for.
pub(crate) const STRAY_ANSWER: &str = r#"{"role":"assistant","content":{"type":"text","text":"stray"},"model":"sim","stopReason":"endTurn"}"#;
