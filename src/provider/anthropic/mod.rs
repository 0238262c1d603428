//! Anthropic Messages.

pub(super) mod read;
pub(super) mod stream;
pub(super) mod write;

use super::{conversation::*, marks::ERROR_MARK};
use crate::protocol::{Json, Kind};

/// The reasoning in `block`, if that is what it is.
pub(super) fn reasoning(block: Json<'_>) -> Option<Part<'_>> {
    let words = match &*text(block.get("type")) {
        "thinking" => Some(text(block.get("thinking"))),
        "redacted_thinking" => None,
        _ => return None,
    };
    let (signature, raw) = (text(signature(block)), block.raw().into());
    Some(Content::Reasoning(Reasoning { text: words, signature, block: raw }).at(block))
}

pub(super) fn is_signed(block: Json<'_>) -> bool {
    signature(block).kind() == Kind::String
}

fn signature(block: Json<'_>) -> Json<'_> {
    block.get(if block.get("type").is("thinking") { "signature" } else { "data" })
}

/// An error result needs text, so one with none gets the mark. So does one that holds nothing but
/// marks, so that the reader can always take one away.
fn only_marks(parts: &[Part<'_>]) -> bool {
    parts.iter().all(|part| part.is_blank() || part.text() == Some(ERROR_MARK))
}
