//! The only grounds on which an adapter may refuse a balanced transcript.
//!
//! They are stated apart from the built-in adapter, so that it cannot excuse its own refusals.

use std::collections::BTreeSet;

use samploop::{
    protocol::{Json, Mode},
    provider::{Api, Unsupported},
};

use super::outline::{is_blank, text};
use crate::judge::reference::provider::nests_within;

/// Whether a result holds a link or a resource. An adapter may send it as its JSON, or refuse it.
pub(super) fn has_resource(params: Json<'_>) -> bool {
    let blocks = params.get("messages").items().flat_map(|it| it.get("content").one_or_many());
    let mut kinds = blocks.flat_map(|block| block.get("content").items()).map(|it| it.get("type"));
    kinds.any(|kind| kind.is("resource") || kind.is("resource_link"))
}

/// Everything in the admitted sampling `params` that `api` has no place for.
pub fn obstacles(api: Api, params: Json<'_>) -> Vec<Unsupported> {
    let anthropic = api == Api::Anthropic;
    let chat = matches!(api, Api::OpenAi | Api::Compatible);
    let mut found = Vec::new();
    let mut note = |holds: bool, what| found.extend(holds.then_some(what));
    let is = |block: Json<'_>, kind| block.get("type").is(kind);
    let mime_type = |block: Json<'_>| text(block.get("mimeType"));
    let odd_image = |block| {
        let known = ["image/jpeg", "image/png", "image/gif", "image/webp"];
        is(block, "image") && !known.contains(&&*mime_type(block))
    };

    let mut trailing_space = false;
    for message in params.get("messages").items() {
        let assistant = message.get("role").is("assistant");
        let (mut last, mut used) = (Json::ABSENT, false);
        for block in message.get("content").one_or_many().filter(|&block| !is_blank(block)) {
            let known = ["audio/wav", "audio/x-wav", "audio/mpeg", "audio/mp3"];
            let odd_audio = !chat || !known.contains(&&*mime_type(block));
            note(is(block, "audio") && odd_audio, Unsupported::Audio);
            note(odd_image(block), Unsupported::ImageType);
            note(
                assistant && (is(block, "image") || is(block, "audio")),
                Unsupported::AssistantMedia,
            );
            note(chat && used && is(block, "text"), Unsupported::TextAfterUse);
            for inner in block.get("content").items().filter(|_| is(block, "tool_result")) {
                let failed = block.get("isError").is_true();
                note(is(inner, "audio"), Unsupported::Audio);
                note(odd_image(inner), Unsupported::ImageType);
                note(anthropic && failed && is(inner, "image"), Unsupported::ImageInError);
                note(
                    inner.get("resource").get("blob").exists() && is(inner, "resource"),
                    Unsupported::Resource,
                );
            }
            (last, used) = (block, used || is(block, "tool_use"));
        }
        note(anthropic && !last.exists(), Unsupported::EmptyMessage);
        trailing_space = assistant && text(last.get("text")).ends_with(char::is_whitespace);
    }
    note(anthropic && trailing_space, Unsupported::TrailingSpace);
    note(params.get("messages").items().next().is_none(), Unsupported::NoMessages);

    let names: Vec<_> = params.get("tools").items().map(|tool| text(tool.get("name"))).collect();
    note(BTreeSet::from_iter(&names).len() < names.len(), Unsupported::DuplicateTool);
    note(names.is_empty() && Mode::of(params) == Mode::Required, Unsupported::NoTools);
    let least = if api == Api::Responses { 16 } else { 1 };
    note(params.get("maxTokens").as_i64() < Some(least), Unsupported::MaxTokens);
    let temperature: f64 = params.get("temperature").raw().parse().unwrap_or(0.0);
    note(
        !(0.0..=if anthropic { 1.0 } else { 2.0 }).contains(&temperature),
        Unsupported::Temperature,
    );
    let stops: Vec<_> = params.get("stopSequences").items().map(text).collect();
    let blank = stops.iter().any(|stop| stop.trim().is_empty());
    note(anthropic && blank || api == Api::OpenAi && stops.len() > 4, Unsupported::StopSequences);
    note(!nests_within(params.raw(), 120), Unsupported::Nesting);
    found
}
