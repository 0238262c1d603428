//! Tells when an outer result is the input of a use, as when a tool is offered for structured output.

use samploop::protocol::{Document, Json, Kind};
use smallvec::SmallVec;

use super::{hash, hash_of};

/// The hashes under which two values count as the same answer.
pub(super) type Answer = SmallVec<[u64; 2]>;

/// Frameworks wrap a bare value in an object of one field, each under a name of its own.
pub(super) fn answer(value: Json<'_>) -> Answer {
    let mut fields = value.members();
    let bare = match (fields.next(), fields.next()) {
        (Some((_, only)), None) => Some(!value_hash(only)),
        _ => None,
    };
    [value_hash(value)].into_iter().chain(bare).collect()
}

/// Every value that an outer `result` gives its caller as JSON.
pub(super) fn answers_in(result: Json<'_>) -> Vec<u64> {
    let [structured, content] = result.fields(["structuredContent", "content"]);
    let texts = content.items().filter_map(|block| block.get("text").as_str());
    let parsed = texts.filter_map(|text| Some(answer(Document::parse(&text).ok()?.root())));
    parsed.chain(structured.exists().then(|| answer(structured))).flatten().collect()
}

/// The hash of a value, however it is spaced, escaped or ordered.
pub(super) fn value_hash(value: Json<'_>) -> u64 {
    match value.kind() {
        Kind::Object => value
            .members()
            .map(|(key, value)| join(value_hash(key), value_hash(value)))
            .fold(1, u64::wrapping_add),
        Kind::Array => value.items().map(value_hash).fold(2, join),
        Kind::String => hash_of(value).unwrap_or(0),
        Kind::Number if value.raw().contains(['.', 'e', 'E']) => {
            !hash(&value.raw().parse().unwrap_or(0.0_f64).to_string())
        }
        _ => !hash(value.raw()),
    }
}

pub(super) fn join(first: u64, second: u64) -> u64 {
    (first.rotate_left(23) ^ second).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31)
}
