//! Writes the content of a result that has several blocks, as MCP's `CallToolResult` does.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{MAX_NESTING, cut};
use crate::{
    policy::Redactor,
    protocol::{Document, WriteJson},
};

/// What a block counts as at the least, so that their number is bounded too.
const LEAST_COST: usize = 16;

/// Rather than cut every block to less than this, the last are left out.
const LEAST_SHARE: usize = 1024;

/// Room for the block that says how many others are missing.
const NOTE: usize = 40;

/// The limit of RFC 6838.
const MAX_MIME_BYTES: usize = 255;

/// A block, once redacted.
enum Part {
    Text(String),
    /// An embedded resource: the fields that describe it, as JSON, and its text.
    Resource(String, String),
    /// The whole block. It cannot be cut.
    Link(String),
    /// The whole block. It has been paid for already.
    Media(String),
}

struct Reader<'a> {
    redactor: &'a Redactor,
    failed: bool,
    media_left: &'a mut u64,
}

/// Appends the blocks of `result`, with at most `room` bytes of text among them. Returns its
/// `structuredContent`, if that fits beside them. It is never cut, since it follows a schema.
pub(super) fn write(
    out: &mut String,
    result: &Value,
    room: usize,
    redactor: &Redactor,
    media_left: &mut u64,
) -> Option<String> {
    let mut reader = Reader { redactor, failed: result["isError"] == true, media_left };
    let data = Some(&result["structuredContent"]).filter(|data| !data.is_null());
    let repeats_data = |block: &Value| {
        let text = block["text"].as_str().zip(data);
        text.is_some_and(|(text, data)| {
            serde_json::from_str(text).is_ok_and(|it: Value| it == *data)
        })
    };
    let is_blank = |block: &Value| block["text"].as_str().is_some_and(|it| it.trim().is_empty());
    let blocks = result["content"].as_array().into_iter().flatten();
    let blocks = blocks.filter(|block| !is_blank(block) && !repeats_data(block));
    let mut parts: Vec<_> = blocks.map(|block| reader.part(block)).collect();
    // Many clients show a model only the blocks, so the data is always among them.
    let data = data.map(|data| redactor.redact_json(data.clone()));
    parts.extend(data.clone().map(Part::Text));
    if parts.is_empty() {
        parts.push(Part::Text(String::new()));
    }

    let wanted: usize = parts.iter().map(Part::cost).sum();
    write_parts(out, &parts, room, wanted);
    data.and_then(|data| structured(&data)).filter(|data| wanted + data.len() <= room)
}

/// `data` as a field, if every revision allows it there and every parser can read it.
fn structured(data: &str) -> Option<String> {
    let document = Document::parse(data).ok()?;
    let root = document.root();
    let is_safe = !root.deeper_than(MAX_NESTING - 4) && !root.misleads_serde_json();
    (is_safe && data.starts_with('{')).then(|| data.into())
}

fn write_parts(out: &mut String, parts: &[Part], room: usize, wanted: usize) {
    let for_note = if wanted > room { NOTE.min(room) } else { 0 };
    let mut left = room - for_note;
    let share = cut::share(parts.iter().map(Part::cost), left).max(LEAST_SHARE);
    let mut missing = 0;
    for part in parts {
        let allowed = part.cost().min(share).min(left);
        if allowed < part.least_cost() {
            missing += 1;
            continue;
        }
        part.write(out, allowed);
        out.push(',');
        left -= allowed;
    }
    if missing > 0 {
        Part::Text(cut::note(missing, "block")).write(out, for_note + left);
    } else {
        out.pop();
    }
}

impl Part {
    fn cost(&self) -> usize {
        match self {
            Self::Text(text) => text.len().max(LEAST_COST),
            Self::Resource(about, text) => about.len() + text.len(),
            Self::Link(block) => block.len(),
            Self::Media(_) => 0,
        }
    }

    /// The least room in which it is of any use.
    fn least_cost(&self) -> usize {
        self.cost().min(match self {
            Self::Text(_) => cut::LEAST,
            Self::Resource(about, _) => about.len() + cut::LEAST,
            Self::Link(_) | Self::Media(_) => usize::MAX,
        })
    }

    fn write(&self, out: &mut String, room: usize) {
        match self {
            Self::Text(text) => {
                out.raw(r#"{"type":"text","text":"#).string(&cut::text(text, room)).raw("}")
            }
            Self::Resource(about, text) => {
                out.raw(r#"{"type":"resource","resource":{"text":"#);
                out.string(&cut::text(text, room - about.len()));
                out.raw(",").raw(&about[1..]).raw("}")
            }
            Self::Link(block) | Self::Media(block) => out.raw(block),
        };
    }
}

impl Reader<'_> {
    fn part(&mut self, block: &Value) -> Part {
        let part = match block["type"].as_str() {
            Some("text") => self.text(&block["text"]).map(Part::Text),
            Some(kind @ ("image" | "audio")) => self.media(kind, block, &block["data"]),
            Some("resource_link") => self.link(block),
            Some("resource") => self.resource(&block["resource"]),
            _ => None,
        };
        part.unwrap_or_else(|| Part::Text("A malformed block is left out.".into()))
    }

    fn text(&self, text: &Value) -> Option<String> {
        text.as_str().map(|text| self.redactor.redact(text)).map(Cow::into_owned)
    }

    /// The `keys` that hold text, redacted. Whatever else a block has is not meant for a model.
    fn fields(&self, block: &Value, keys: &[&str]) -> Map<String, Value> {
        keys.iter().filter_map(|&key| Some((key.into(), self.text(&block[key])?.into()))).collect()
    }

    fn link(&self, block: &Value) -> Option<Part> {
        let mut link = self.fields(block, &["uri", "name", "title", "description", "mimeType"]);
        let uri = link.get("uri")?.clone();
        link.entry("name").or_insert(uri);
        link.insert("type".into(), "resource_link".into());
        link.extend(block["size"].as_i64().map(|size| ("size".into(), size.into())));
        Some(Part::Link(Value::from(link).to_string()))
    }

    /// No model reads a blob, so one that is not an image leaves only its address.
    fn resource(&mut self, resource: &Value) -> Option<Part> {
        let about = self.fields(resource, &["uri", "mimeType"]);
        about.get("uri")?;
        let is_image = resource["mimeType"].as_str().is_some_and(|it| it.starts_with("image/"));
        match self.text(&resource["text"]) {
            Some(text) => Some(Part::Resource(Value::from(about).to_string(), text)),
            None if is_image => self.media("image", resource, &resource["blob"]),
            None => self.link(resource),
        }
    }

    fn media(&mut self, kind: &str, block: &Value, data: &Value) -> Option<Part> {
        let mime_type = self.text(&block["mimeType"]).filter(|it| it.len() <= MAX_MIME_BYTES)?;
        let bytes = base64_simd::forgiving_decode_to_vec(data.as_str()?.as_bytes()).ok();
        let bytes = bytes.filter(|bytes| !bytes.is_empty())?;
        // Anthropic refuses an error that holds anything but text.
        if self.failed {
            return Some(Part::Text(format!("The {kind} is left out.")));
        }
        if !take_media(self.media_left, &bytes) {
            return Some(Part::Text(format!("The {kind} is too large.")));
        }
        let mut block = String::new();
        write_media(&mut block, kind, &mime_type, &bytes);
        Some(Part::Media(block))
    }
}

/// The base64 of the images and audio in `messages`, which have commas between them.
pub(super) fn media_bytes(messages: &str) -> u64 {
    if !messages.contains(r#""data""#) {
        return 0;
    }
    let array = ["[", messages, "]"].concat();
    let Ok(document) = Document::parse(&array) else { return 0 };
    let blocks = document.root().items().flat_map(|message| message.get("content").one_or_many());
    let blocks = blocks.flat_map(|block| block.get("content").items().chain([block]));
    blocks.filter_map(|block| block.get("data").as_str()).map(|data| data.len() as u64).sum()
}

/// Takes `bytes`, as base64, from what is `left` of the run's allowance, if they fit.
pub(super) fn take_media(left: &mut u64, bytes: &[u8]) -> bool {
    let cost = base64_simd::STANDARD.encoded_length(bytes.len()) as u64;
    let fits = cost <= *left;
    if fits {
        *left -= cost;
    }
    fits
}

pub(super) fn write_media(out: &mut String, kind: &str, mime_type: &str, bytes: &[u8]) {
    out.raw(r#"{"type":"#).string(kind).raw(r#","mimeType":"#).string(mime_type);
    base64_simd::STANDARD.encode_append(bytes, out.raw(r#","data":""#));
    out.raw(r#""}"#);
}
