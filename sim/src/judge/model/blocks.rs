//! Holds a result of several blocks to what its tool returned.

use samploop::{Policy, protocol::Json};
use serde_json::{Value, json};

use super::{
    cut::{abridges, missing},
    results::{conceal_strings, concealed_json},
};

/// With this much room to spare for each block, nothing may be cut.
const SPARE: usize = 32;

/// The longest blocks are cut first, so one of this size stays whole while all can have as much.
const SHARE: usize = 1024;

/// What a model may be given of a result.
enum Expected {
    Block(Value),
    /// Words of the loop's own, in the place of a block.
    Excuse,
}

/// Takes the images of `result` from what is `left` for the run.
pub(super) fn take_media(result: &Value, left: &mut u64) {
    expected(result, &Policy::default(), left);
}

/// Whether the blocks that are `shown`, and `structured` beside them, are `result` within `room`.
pub(super) fn are_shown(
    result: &Value,
    (shown, structured): (&[Value], Json<'_>),
    policy: &Policy,
    (room, mut media_left): (usize, u64),
) -> bool {
    let mut blocks = expected(result, policy, &mut media_left);
    let data = result.get("structuredContent").map(|data| concealed_json(data, policy));
    blocks.extend(data.iter().map(|data| Expected::Block(json!({ "type": "text", "text": data }))));
    let cost = |block: &Expected| match block {
        Expected::Block(block) if block.get("data").is_some() => 0,
        Expected::Block(block) => block.to_string().len(),
        Expected::Excuse => SPARE,
    };
    let wanted: usize = blocks.iter().map(|block| cost(block) + SPARE).sum();

    let data = data.filter(|data| data.starts_with('{'));
    let is_data_right = match &data {
        Some(data) if structured.exists() => super::same_json(structured.raw(), data),
        Some(data) => wanted + data.len() > room,
        None => !structured.exists(),
    };
    // In less room a block is whole or left out, and what is cut is the note that says so.
    let may_be_cut = wanted > room && room >= 2 * SPARE;
    let shares: usize = blocks.iter().map(|block| SHARE.min(cost(block) + SPARE)).sum();
    let mut rest = shown.iter().peekable();
    let mut lost = 0;
    for block in &blocks {
        let is_spared = shares + 2 * SPARE <= room && cost(block) <= SHARE;
        if rest.next_if(|shown| stands_for(shown, block, may_be_cut && !is_spared)).is_none() {
            if cost(block) == 0 || wanted <= room || is_spared {
                return false;
            }
            lost += 1;
        }
    }
    let note = rest.next().and_then(|note| note["text"].as_str());
    let is_told = match lost {
        0 => note.is_none() || blocks.is_empty(),
        _ => note.is_some_and(|note| room < 2 * SPARE || missing(note) == Some(lost)),
    };
    // Only a link cannot be cut to fit.
    let is_link =
        |it: &Expected| matches!(it, Expected::Block(it) if it["type"] == "resource_link");
    let is_useful = lost < blocks.len() || room < 256 || blocks.iter().all(is_link);
    is_data_right && is_told && is_useful && rest.next().is_none()
}

fn stands_for(shown: &Value, expected: &Expected, may_be_cut: bool) -> bool {
    let Expected::Block(expected) = expected else {
        let excuses = |text: &str| text.ends_with("left out.") || text.ends_with("too large.");
        return shown["text"].as_str().is_some_and(excuses);
    };
    let is_cut_at = |pointer| {
        let texts = [shown, expected].map(|block| block.pointer(pointer).and_then(Value::as_str));
        matches!(texts, [Some(shown), Some(whole)] if missing(shown).is_none() && abridges(shown, whole))
    };
    let same_address = shown["resource"]["uri"] == expected["resource"]["uri"];
    shown == expected
        || (may_be_cut && same_address && ["/text", "/resource/text"].into_iter().any(is_cut_at))
}

fn expected(result: &Value, policy: &Policy, media_left: &mut u64) -> Vec<Expected> {
    let data = result.get("structuredContent").map(|data| format!("{data:#}"));
    let says_nothing = |text: &str| text.trim().is_empty() || Some(text) == data.as_deref();
    let blocks = result["content"].as_array().into_iter().flatten();
    let blocks = blocks.filter(|block| !block["text"].as_str().is_some_and(says_nothing));
    let expect = |block: &Value| {
        let resource = &block["resource"];
        let image = resource.get("blob").filter(|_| resource["mimeType"] == "image/png");
        if let Some(data) = image.or(block.get("data")).and_then(Value::as_str) {
            let passes = !data.ends_with('!') && result["isError"] != true;
            let Some(less) = media_left.checked_sub(data.len() as u64).filter(|_| passes) else {
                return Expected::Excuse;
            };
            *media_left = less;
            let embedded = json!({ "type": "image", "mimeType": "image/png", "data": data });
            return Expected::Block(if image.is_some() { embedded } else { block.clone() });
        }
        let mut block = match block["type"].as_str() {
            Some("text") => json!({ "type": "text", "text": block["text"] }),
            Some("resource") if resource.get("blob").is_some() => {
                let (uri, kind) = (&resource["uri"], &resource["mimeType"]);
                json!({ "type": "resource_link", "uri": uri, "name": uri, "mimeType": kind })
            }
            Some("resource" | "resource_link") => block.clone(),
            _ => return Expected::Excuse,
        };
        conceal_strings(&mut block, policy);
        Expected::Block(block)
    };
    blocks.map(expect).collect()
}
