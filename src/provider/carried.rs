//! What a provider needs back travels through sampling in the `_meta` of tool uses.

use super::{Api, anthropic, conversation::*, openai, responses};
use crate::protocol::{ANTHROPIC_KEY, Json, Kind, WriteJson};

/// Under this key, a use holds its own Chat Completions fields.
const FIELDS_KEY: &str = "samploop/openai";

/// Under this key, the first use of a message lists the blocks around it, each with its index.
fn blocks_key(api: Api) -> Option<&'static str> {
    match api {
        Api::Anthropic => Some(ANTHROPIC_KEY),
        Api::Responses => Some("samploop/responses"),
        Api::OpenAi | Api::Compatible => None,
    }
}

/// Writes the `_meta` field of `call`, which is one of `parts`, if there is anything to carry.
pub(super) fn write(
    out: &mut impl WriteJson,
    api: Api,
    parts: &[Part<'_>],
    call: &Part<'_>,
    is_first: bool,
) {
    let Some(key) = blocks_key(api) else {
        if let Some(((first, value), rest)) = call.extras.split_first() {
            out.raw(r#","_meta":{"#).string(FIELDS_KEY).raw(":{");
            out.string(first).raw(":").unbroken(value);
            fields(out, rest).raw("}}");
        }
        return;
    };
    let is_carried = |part: &Part<'_>| part.as_reasoning().is_some() || !part.extras.is_empty();
    if !is_first || !parts.iter().any(is_carried) {
        return;
    }
    let carried = (0u64..).zip(parts).filter(|(_, part)| is_carried(part));
    out.raw(r#","_meta":{"#).string(key).raw(":").array(carried, |out, (index, part)| {
        out.raw(r#"{"index":"#).number(index).raw(r#","block":"#);
        match part.as_reasoning() {
            Some(reasoning) => out.unbroken(&reasoning.block),
            None => {
                out.raw(r#"{"type":"#).string(responses::item_type(part));
                fields(out, &part.extras).raw("}")
            }
        }
        .raw("}")
    });
    out.raw("}");
}

/// Appends each of `extras` to an object that has a field already.
pub(super) fn fields<'o, 'e, W: WriteJson>(
    out: &'o mut W,
    extras: impl IntoIterator<Item = &'e (&'static str, Text<'e>)>,
) -> &'o mut W {
    for (key, value) in extras {
        out.raw(",").string(key).raw(":").unbroken(value);
    }
    out
}

/// The Chat Completions fields in the `meta` of a use.
pub(super) fn own(api: Api, meta: Json<'_>) -> Extras<'_> {
    if blocks_key(api).is_some() {
        return Vec::new();
    }
    let carried = meta.get(FIELDS_KEY);
    extras(carried, &openai::MESSAGE_EXTRAS).chain(extras(carried, &openai::CALL_EXTRAS)).collect()
}

/// Puts what the `meta` of their first use carries back among `parts`. Only reasoning and the
/// fields of items are let through: `_meta` is the server's to write, and nobody approves it.
pub(super) fn restore<'a>(api: Api, parts: Vec<Part<'a>>, meta: Json<'a>) -> Vec<Part<'a>> {
    let Some(carried) = blocks_key(api).map(|key| meta.get(key)).filter(|it| it.exists()) else {
        return parts;
    };
    let (mut rest, mut all) = (parts.into_iter().peekable(), Vec::new());
    for [index, block] in carried.items().map(|entry| entry.fields(["index", "block"])) {
        let index = count(index).and_then(|index| usize::try_from(index).ok()).unwrap_or(0);
        let kind = block.get("type");
        let reasoning = match api {
            Api::Anthropic => anthropic::reasoning(block).filter(|_| anthropic::is_signed(block)),
            _ => kind.is("reasoning").then(|| responses::reasoning(block)),
        };
        if reasoning.is_none() && api == Api::Anthropic {
            continue;
        }
        all.extend(rest.by_ref().take(index.saturating_sub(all.len())));
        match (reasoning, rest.peek_mut()) {
            // Responses refuses reasoning that nothing follows.
            (Some(_), None) if api == Api::Responses => {}
            (Some(reasoning), _) => all.push(reasoning),
            (None, Some(part)) if kind.is(responses::item_type(part)) => {
                let is_text = |key: &&str| block.get(key).kind() == Kind::String;
                part.extras = extras(block, &responses::EXTRAS).collect();
                part.extras.retain(|(key, _)| is_text(key));
            }
            (None, _) => {}
        }
    }
    all.extend(rest);
    all
}
