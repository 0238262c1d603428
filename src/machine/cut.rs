//! Cuts a result's text to size. JSON stays JSON, and says what it has lost.

use std::borrow::Cow;

use crate::{
    policy::CUT,
    protocol::{Document, Json, Kind, WriteJson},
};

/// Any JSON value can be cut to this many bytes.
pub(super) const LEAST: usize = 64;

/// Room for the entry that says how many others are missing.
const NOTE: usize = 48;

/// `text`, in at most `room` bytes.
pub(super) fn text(text: &str, room: usize) -> Cow<'_, str> {
    if text.len() <= room {
        return text.into();
    }
    let may_be_json = room >= LEAST && text.trim_start().starts_with(['[', '{']);
    if let Some(document) = may_be_json.then(|| Document::parse(text).ok()).flatten() {
        let mut short = String::with_capacity(room);
        value(&mut short, document.root(), room);
        return short.into();
    }
    let mark = &CUT[..room.min(CUT.len())];
    [&text[..text.floor_char_boundary(room - mark.len())], mark].concat().into()
}

/// Says that `count` of `what` are missing. It ends in the mark, by which a reader knows that
/// this is no secret, whatever name it stands under.
pub(super) fn note(count: usize, what: &str) -> String {
    format!("{count} more {what}{} {CUT}", if count == 1 { "" } else { "s" })
}

/// The most that any one of `sizes` may keep if all are to fit in `room`. Small ones stay whole.
pub(super) fn share(sizes: impl Iterator<Item = usize>, mut room: usize) -> usize {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_unstable();
    for (done, &size) in sizes.iter().enumerate() {
        let even = room / (sizes.len() - done);
        if size > even {
            return even;
        }
        room -= size;
    }
    usize::MAX
}

/// Appends at most `room` bytes. That has to be `LEAST` or more, unless `json` fits.
fn value(out: &mut String, json: Json<'_>, room: usize) {
    match json.kind() {
        Kind::Array | Kind::Object if size(json) <= room => compact(out, json),
        Kind::Array => array(out, json, room),
        Kind::Object => object(out, json, room),
        _ if json.raw().len() <= room => drop(out.raw(json.raw())),
        _ => string(out, &json.as_str().unwrap_or(json.raw().into()), room),
    }
}

/// Keeps the first items whole. One is cut only if half of the room would otherwise go unused.
fn array(out: &mut String, json: Json<'_>, room: usize) {
    let mut missing = json.items().count();
    let end = out.len() + room - 1;
    out.push('[');
    for item in json.items() {
        let left = end.saturating_sub(out.len() + if missing > 1 { NOTE } else { 0 });
        let fits = size(item) <= left;
        if !fits && left < LEAST.max(room / 2) {
            break;
        }
        value(out, item, left);
        out.push(',');
        missing -= 1;
        if !fits {
            break;
        }
    }
    if missing > 0 {
        out.string(&note(missing, "item")).raw(",");
    }
    close(out, ']');
}

/// Shortens the longest values, so that a total or a cursor after a long list is still there.
fn object(out: &mut String, json: Json<'_>, room: usize) {
    let mut missing = json.members().count();
    let keys: usize = json.members().map(|(key, _)| key.raw().len() + 2).sum();
    let sizes = json.members().map(|(_, member)| size(member));
    let share = share(sizes, room.saturating_sub(keys + NOTE + 2)).max(LEAST);
    let end = out.len() + room - 1;
    out.push('{');
    for (key, member) in json.members() {
        let taken = out.len() + key.raw().len() + 1 + if missing > 1 { NOTE } else { 0 };
        let left = end.saturating_sub(taken).min(share);
        if left < LEAST.min(size(member)) {
            break;
        }
        out.raw(key.raw()).raw(":");
        value(out, member, left);
        out.push(',');
        missing -= 1;
    }
    if missing > 0 {
        out.raw(r#""...":"#).string(&note(missing, "field")).raw(",");
    }
    close(out, '}');
}

fn string(out: &mut String, text: &str, room: usize) {
    let mut left = room - CUT.len() - 2;
    let mut end = 0;
    for character in text.chars() {
        let escaped = match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => 6,
            _ => character.len_utf8(),
        };
        let Some(less) = left.checked_sub(escaped) else { break };
        left = less;
        end += character.len_utf8();
    }
    out.string(&[&text[..end], CUT].concat());
}

/// The length of `json` without white space.
fn size(json: Json<'_>) -> usize {
    let inside: usize = match json.kind() {
        Kind::Array => json.items().map(|item| size(item) + 1).sum(),
        Kind::Object => json.members().map(|(key, it)| key.raw().len() + size(it) + 2).sum(),
        _ => return json.raw().len(),
    };
    inside.max(1) + 1
}

fn compact(out: &mut String, json: Json<'_>) {
    match json.kind() {
        Kind::Array => {
            out.array(json.items(), |out, item| {
                compact(out, item);
                out
            });
        }
        Kind::Object => {
            out.push('{');
            for (key, member) in json.members() {
                compact(out.raw(key.raw()).raw(":"), member);
                out.push(',');
            }
            close(out, '}');
        }
        _ => out.push_str(json.raw()),
    }
}

/// Puts `bracket` in the place of the comma after the last entry.
fn close(out: &mut String, bracket: char) {
    if out.ends_with(',') {
        out.pop();
    }
    out.push(bracket);
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_long_list_loses_its_end_and_the_fields_after_it_stay() {
        let rows: Vec<_> = (0..100).map(|id| json!({ "id": id })).collect();
        let page = format!(r#"{{"rows": {:#}, "next": "page-2"}}"#, json!(rows));
        assert_eq!(
            text(&page, 160),
            r#"{"rows":[{"id":0},{"id":1},{"id":2},{"id":3},"96 more items [truncated]"],"next":"page-2"}"#
        );
    }

    #[test]
    fn any_json_is_cut_to_json_that_fits() {
        let leaf =
            prop_oneof![any::<f64>().prop_map(Value::from), "(?s).{0,90}".prop_map(Value::from)];
        let tree = leaf.prop_recursive(4, 60, 9, |inner| {
            let fields = prop::collection::btree_map(".{0,30}", inner.clone(), 0..9);
            let items = prop::collection::vec(inner, 0..9);
            prop_oneof![items.prop_map(Value::from), fields.prop_map(Value::from_iter)]
        });
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        proptest!(config, |(tree in tree, first in LEAST..LEAST + 37)| {
            let whole = format!("{:#}", json!([tree]));
            for room in (first..whole.len().min(1_500)).step_by(37) {
                let short = text(&whole, room);
                prop_assert!(short.len() <= room, "{room}: {short}");
                let read: Value = serde_json::from_str(&short).unwrap();
                prop_assert!(short.contains(CUT) || read == serde_json::from_str::<Value>(&whole).unwrap());
            }
        });
    }
}
