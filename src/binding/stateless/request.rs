//! One request of the client's, and what ties a state to it.

use serde_json::json;
use smallvec::SmallVec;

use crate::{
    machine::lacking,
    protocol::{Digest, Json, Kind, Peer, RpcError},
};

/// A `tools/call`, first or retried.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The revision and capabilities in this request's own `_meta`.
    pub peer: Peer,
    /// Who sent it, by the server's own authentication.
    pub principal: &'a str,
    /// The outer tool's name.
    pub tool: &'a str,
    /// Its `arguments`.
    pub arguments: Json<'a>,
    /// Its `inputResponses`.
    pub responses: Json<'a>,
}

impl Request<'_> {
    /// The same for every retry of one call by one principal.
    pub(super) fn origin(&self) -> Digest {
        let mut bytes = Vec::with_capacity(self.arguments.raw().len() + 128);
        framed(self.principal, &mut bytes);
        framed(self.tool, &mut bytes);
        // Some clients write absent arguments as `{}` on a retry.
        if self.arguments.members().next().is_some() {
            canonical(self.arguments, &mut bytes);
        }
        Digest::of(bytes)
    }

    pub(super) fn check_capabilities(&self, plain_will_do: bool) -> Result<(), RpcError> {
        if lacking(self.peer, plain_will_do).is_none() {
            return Ok(());
        }
        let (name, sampling) = if plain_will_do {
            ("sampling", json!({}))
        } else {
            ("sampling.tools", json!({ "tools": {} }))
        };
        Err(RpcError {
            code: RpcError::MISSING_CAPABILITY,
            message: format!("This tool needs the client capability {name}."),
            data: Some(json!({ "requiredCapabilities": { "sampling": sampling } })),
        })
    }
}

/// A digest that ignores key order, white space and escapes, which a client may change.
pub(super) fn digest(value: Json<'_>) -> Digest {
    let mut bytes = Vec::with_capacity(value.raw().len() * 2);
    canonical(value, &mut bytes);
    Digest::of(bytes)
}

fn canonical(value: Json<'_>, bytes: &mut Vec<u8>) {
    bytes.push(value.kind() as u8);
    match value.kind() {
        Kind::Object => {
            let mut members: SmallVec<[_; 6]> = value
                .members()
                .map(|(key, value)| (key.as_str().unwrap_or_default(), value))
                .collect();
            members.sort_by(|left, right| left.0.cmp(&right.0));
            for (key, value) in members {
                canonical(value, bytes);
                framed(&key, bytes);
            }
        }
        Kind::Array => value.items().for_each(|item| canonical(item, bytes)),
        _ => bytes.extend(value.as_str().as_deref().unwrap_or(value.raw()).as_bytes()),
    }
    bytes.push(END);
}

/// Not a byte of any UTF-8 text.
const END: u8 = 0xff;

fn framed(text: &str, bytes: &mut Vec<u8>) {
    bytes.extend(text.as_bytes());
    bytes.push(END);
}
