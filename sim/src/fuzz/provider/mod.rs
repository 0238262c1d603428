//! Reads one JSON text as whatever it could be to an adapter.

mod formats;
mod outgoing;
mod request;
mod response;
mod stream;

use samploop::{
    admit::{self, Context, Rule},
    protocol::{Document, Json},
    provider::Api,
};

use super::{Verdict, violation::ensure};
use crate::{conformance, formats::Format};

pub(super) fn check(bytes: &[u8]) -> Verdict {
    adapters(bytes)?;
    let document = str::from_utf8(bytes).ok().and_then(|text| Document::parse(text).ok());
    let root = document.as_ref().map_or(Json::ABSENT, Document::root);
    let mut formats = Format::ALL.into_iter().filter(|_| may_be_request(root));
    formats.try_for_each(|format| formats::judge(format, root))
}

/// The library's part alone, without the further formats of the harness.
pub(super) fn adapters(bytes: &[u8]) -> Verdict {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(()) };
    let document = Document::parse(text);
    let root = document.as_ref().map_or(Json::ABSENT, Document::root);
    let findings = admit::request(root, &Context::default());
    let is_admitted = findings.iter().all(|finding| finding.rule == Rule::ReusedToolUseId);
    let seen = Api::of(root).filter(|_| is_admitted);
    ensure!(seen.is_none(), "wrong-format", "sampling params are taken for {seen:?}");
    let (value, is_sampling) = (root.to_value(), has(root, ["maxTokens", "role"]));
    for api in Api::ALL {
        if is_sampling {
            conformance::check(&api, text)?;
            response::written(api, root)?;
        }
        if is_admitted {
            outgoing::check(api, root)?;
        }
        let (own, other) =
            if api == Api::Responses { ("input", "messages") } else { ("messages", "input") };
        if may_be_request(root) && (has(root, [own]) || !has(root, [other])) {
            request::read(api, root, &value)?;
        }
        let own = match api {
            Api::Anthropic => "role",
            Api::Responses => "output",
            _ => "choices",
        };
        if !has(root, ["messages", "input", "contents"]) && (has(root, [own]) || !is_reply(root)) {
            response::read(api, text, &value)?;
        }
    }
    Ok(())
}

fn has<const N: usize>(value: Json<'_>, keys: [&str; N]) -> bool {
    value.fields(keys).iter().any(|field| field.exists())
}

fn is_reply(value: Json<'_>) -> bool {
    has(value, ["role", "output", "choices"]) && !has(value, ["messages", "input", "contents"])
}

fn may_be_request(value: Json<'_>) -> bool {
    !is_reply(value) && (has(value, ["model"]) || !has(value, ["maxTokens", "error"]))
}
