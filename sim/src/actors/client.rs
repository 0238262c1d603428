//! The client's side of the wire: who it says it is, and the messages that it writes.

use compact_str::{CompactString, ToCompactString};
use samploop::protocol::{CAPABILITIES_KEY, Capabilities, Peer, Revision, VERSION_KEY, WriteJson};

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

/// What a client says about itself, and what that amounts to.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub peer: Peer,
    /// Its capabilities, as JSON.
    pub declared: &'static str,
}

impl Identity {
    pub fn choose(choices: &mut Choices<'_>, revision: Revision) -> Self {
        let old = !revision.is_stateless() && choices.strikes(Mark::OldRevision, 4);
        let revision = if old {
            choices.one_of(
                "old revision",
                [Revision::V2025_06_18, Revision::V2025_03_26, Revision::V2024_11_05],
            )
        } else {
            revision
        };
        match choices.fault(
            "capabilities",
            if old { 50 } else { 8 },
            &[(Mark::NoTools, 3), (Mark::NoSampling, 1)],
        ) {
            Some(lack) => Self::lacking(choices, revision, lack == Mark::NoSampling),
            None => {
                let context = choices.vary("context", 4) == 3;
                let declared = if context {
                    r#"{"roots":{},"sampling":{"context":{},"tools":{}}}"#
                } else {
                    r#"{"sampling":{"tools":{}}}"#
                };
                Self {
                    peer: Peer {
                        revision,
                        capabilities: Capabilities { context, ..Capabilities::TOOLS },
                    },
                    declared,
                }
            }
        }
    }

    /// A client without `sampling.tools`, or even without `sampling`.
    pub fn lacking(choices: &mut Choices<'_>, revision: Revision, even_sampling: bool) -> Self {
        let (capabilities, spellings) = match even_sampling {
            true => (Capabilities::default(), ["{}", r#"{"sampling":true}"#, r#"{"tools":{}}"#]),
            false => (
                Capabilities::BASIC,
                [
                    r#"{"sampling":{}}"#,
                    r#"{"sampling":{"tools":true}}"#,
                    r#"{"sampling":{"tools":null}}"#,
                ],
            ),
        };
        Self {
            peer: Peer { revision, capabilities },
            declared: choices.one_of("spelling", spellings),
        }
    }

    /// The `_meta` field of a 2026-07-28 request, with a comma before it; otherwise nothing.
    pub fn write_meta(&self, params: &mut String) {
        if self.peer.revision.is_stateless() {
            params
                .raw(r#","_meta":{""#)
                .raw(VERSION_KEY)
                .raw(r#"":""#)
                .raw(self.peer.revision.name());
            params.raw(r#"",""#).raw(CAPABILITIES_KEY).raw(r#"":"#).raw(self.declared).raw("}");
        }
    }
}

/// Numbers and writes one connection's requests.
#[derive(Default)]
pub(crate) struct Client {
    pub odd_ids: bool,
    sent: u64,
}

pub(crate) const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

impl Client {
    /// Writes a request whose params hold the fields that `fields` writes. Returns its id too.
    pub fn request(
        &mut self,
        method: &str,
        expected_bytes: usize,
        fields: impl FnOnce(&mut String),
    ) -> (CompactString, String) {
        let id = if self.odd_ids { odd_id(self.sent) } else { (self.sent + 1).to_compact_string() };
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
                .raw(r#"","capabilities":"#)
                .raw(identity.declared);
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
        self.request("tools/call", retry.iter().map(|part| part.len()).sum(), |params| {
            params
                .raw(r#""name":"#)
                .string(tool)
                .raw(r#","arguments":"#)
                .raw(arguments)
                .extend(retry.iter().copied());
            identity.write_meta(params);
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

pub(crate) const PROGRESS: &str = r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":0,"progress":1}}"#;

pub(crate) const JUNK: [&str; 5] = [
    "not json",
    "[]",
    "{}",
    r#"{"jsonrpc":"2.0","id":"#,
    r#"{"jsonrpc":"2.0","method":"notifications/cancelled"}"#,
];
