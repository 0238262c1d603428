//! Finds the parts of a JSON text, and rewrites them in place.
//!
//! What is not edited keeps its bytes, so odd spellings, repeated keys and repeated histories survive.

use std::ops::Range;

use samploop::protocol::{Json, Kind};

/// What a value is to a transcript.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Message,
    Block,
    /// An element of the outermost array, which in a session is a JSON-RPC message.
    Line,
    Other,
}

/// A value inside an array or object.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub part: Part,
    /// Absent in an array.
    pub key: Json<'a>,
    pub value: Json<'a>,
}

/// New text for a range of the old.
pub type Edit = (Range<usize>, String);

/// Everything inside `root`, each value before its contents.
pub fn sites(root: Json<'_>) -> Vec<Site<'_>> {
    let mut sites = Vec::with_capacity(root.raw().len() / 8);
    collect(root, Part::Line, &mut sites);
    sites
}

fn collect<'a>(parent: Json<'a>, items: Part, sites: &mut Vec<Site<'a>>) {
    for value in parent.items() {
        sites.push(Site { part: items, key: Json::ABSENT, value });
        collect(value, Part::Other, sites);
    }
    for (key, value) in parent.members() {
        let inner = match key.raw() {
            r#""messages""# => Part::Message,
            r#""content""# | r#""tool_calls""# => Part::Block,
            _ => Part::Other,
        };
        let lone_block = inner == Part::Block && value.kind() == Kind::Object;
        sites.push(Site { part: if lone_block { inner } else { Part::Other }, key, value });
        collect(value, inner, sites);
    }
}

pub fn span(value: Json<'_>) -> Range<usize> {
    value.offset()..value.offset() + value.raw().len()
}

impl Site<'_> {
    pub fn replace(&self, with: impl Into<String>) -> Edit {
        (span(self.value), with.into())
    }

    /// Removes the value, its key and one comma. A lone block leaves an empty array.
    pub fn remove(&self, text: &str) -> Edit {
        if self.part == Part::Block && self.key.exists() {
            return self.replace("[]");
        }
        let start = if self.key.exists() { self.key.offset() } else { self.value.offset() };
        let end = span(self.value).end;
        let range = match (
            text[..start].trim_ascii_end().strip_suffix(','),
            text[end..].trim_ascii_start().strip_prefix(','),
        ) {
            (_, Some(after)) => start..text.len() - after.len(),
            (Some(before), _) => before.len()..end,
            _ => start..end,
        };
        (range, String::new())
    }

    /// Puts `new` beside the value. A lone block becomes an array, and a field gets a twin.
    pub fn insert(&self, new: &str, before: bool) -> Edit {
        let (first, second) =
            if before { (new, self.value.raw()) } else { (self.value.raw(), new) };
        self.replace(match self.key.raw() {
            "" => [first, ",", second].concat(),
            _ if self.part == Part::Block => ["[", first, ",", second, "]"].concat(),
            key => [first, ",", key, ":", second].concat(),
        })
    }
}

/// Gives `object` the field `key`, which needs no escapes.
pub fn set(object: Json<'_>, key: &str, value: &str) -> Edit {
    let (old, end) = (object.get(key), span(object).end - 1);
    if old.exists() {
        (span(old), value.into())
    } else {
        (end..end, [",\"", key, "\":", value].concat())
    }
}

/// `text` after `edits`, or `None` if two of them overlap.
pub fn apply(text: &str, mut edits: Vec<Edit>) -> Option<String> {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut edited, mut from) = (String::with_capacity(text.len() + 256), 0);
    for (range, new) in &edits {
        edited.extend([text.get(from..range.start)?, new]);
        from = range.end;
    }
    Some(edited + text.get(from..)?)
}
