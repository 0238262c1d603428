//! Turns YAML into JSON text, and keeps the place of each value.

use std::{borrow::Cow, collections::BTreeMap};

use granit_parser::{Event, Marker, Parser, ScalarStyle, Tag};
use samploop::protocol::WriteJson;

use super::{Place, Problem, TOO_DEEP};

/// How much text aliases may add to one entry, and how much is kept for them.
const MAX_ALIASED: usize = 8 << 20;
const MAX_DEPTH: usize = 130;

/// The JSON text of each anchor. An alias may name one from an earlier entry.
#[derive(Default)]
pub(super) struct Anchors {
    values: BTreeMap<String, String>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Converted {
    pub json: String,
    /// The offset in `json` of each value, and its place in the file.
    pub places: Vec<(usize, Place)>,
}

/// A sequence or a mapping that has yet to end.
struct Open {
    is_mapping: bool,
    /// How many keys and values it has so far.
    nodes: usize,
    start: usize,
    anchor: Option<String>,
}

struct Converter<'a> {
    out: Converted,
    open: Vec<Open>,
    anchors: &'a mut Anchors,
    names: BTreeMap<usize, String>,
    /// Where the latest scalar starts, unless a collection has started since.
    scalar: Option<usize>,
    aliased: usize,
}

/// `yaml` is a part of a file that starts at `start`, at the beginning of a line.
pub(super) fn convert(
    yaml: &str,
    start: Place,
    anchors: &mut Anchors,
) -> Result<Converted, Problem> {
    let options = granit_parser::options! {
        emit_anchor_events: true,
        emit_unresolved_aliases: true,
    };
    // The parser puts the end of the text on the line after its last.
    let last_line = yaml.lines().count().max(1);
    let place = |at: &Marker| Place {
        line: start.line + at.line().clamp(1, last_line) as u64 - 1,
        column: at.col(),
    };
    let (out, open, names) = Default::default();
    let mut converter = Converter { out, open, anchors, names, scalar: None, aliased: 0 };
    for event in Parser::new_from_str_with_options(yaml, options) {
        let (event, span) = event.map_err(|error| {
            let cause = format_args!("the entry is damaged: {}", error.info());
            Problem::new(place(error.marker()).line, cause)
        })?;
        let at = place(&span.start);
        converter.event(event, at).map_err(|cause| Problem::new(at.line, cause))?;
    }
    Ok(converter.out)
}

impl Converter<'_> {
    fn event(&mut self, event: Event<'_>, at: Place) -> Result<(), &'static str> {
        match event {
            Event::Scalar { value, style, tag, .. } => {
                let is_key = self.start_node(at);
                self.scalar = Some(self.out.json.len());
                let is_plain = matches!(style, ScalarStyle::Plain { .. }) && !is_key;
                write_scalar(&mut self.out.json, value, is_plain, tag.as_deref());
            }
            Event::SequenceStart { .. } => self.start_collection(at, false)?,
            Event::MappingStart { .. } => self.start_collection(at, true)?,
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end_collection(),
            Event::Anchor { anchor_id, name, .. } => self.anchor(anchor_id, name.into()),
            Event::Alias { anchor_id, .. } => {
                let name = self.names.get(&anchor_id).cloned().unwrap_or_default();
                self.alias(at, &name)?;
            }
            Event::UnresolvedAlias { name, .. } => self.alias(at, &name)?,
            _ => {}
        }
        Ok(())
    }

    /// Writes what goes before a node, and returns whether it is a key.
    fn start_node(&mut self, at: Place) -> bool {
        let mut is_key = false;
        if let Some(parent) = self.open.last_mut() {
            is_key = parent.is_mapping && parent.nodes % 2 == 0;
            if parent.nodes > 0 {
                self.out.json.push(if parent.is_mapping && !is_key { ':' } else { ',' });
            }
            parent.nodes += 1;
        }
        if !is_key {
            self.out.places.push((self.out.json.len(), at));
        }
        is_key
    }

    fn start_collection(&mut self, at: Place, is_mapping: bool) -> Result<(), &'static str> {
        let is_key = self.start_node(at);
        if is_key {
            return Err("the entry is damaged: a key is not a string");
        } else if self.open.len() == MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.scalar = None;
        self.open.push(Open { is_mapping, nodes: 0, start: self.out.json.len(), anchor: None });
        self.out.json.push(if is_mapping { '{' } else { '[' });
        Ok(())
    }

    fn end_collection(&mut self) {
        let Some(Open { is_mapping, start, anchor, .. }) = self.open.pop() else { return };
        self.out.json.push(if is_mapping { '}' } else { ']' });
        if let Some(name) = anchor {
            self.anchors.insert(name, &self.out.json[start..]);
        }
    }

    /// The parser names an anchor just after its node has started.
    fn anchor(&mut self, id: usize, name: String) {
        self.names.insert(id, name.clone());
        match (self.scalar, self.open.last_mut()) {
            (Some(start), _) => self.anchors.insert(name, &self.out.json[start..]),
            (None, Some(collection)) => collection.anchor = Some(name),
            (None, None) => {}
        }
    }

    fn alias(&mut self, at: Place, name: &str) -> Result<(), &'static str> {
        self.start_node(at);
        let value = self.anchors.values.get(name).ok_or("an alias names no known anchor")?;
        self.aliased += value.len();
        if self.aliased > MAX_ALIASED {
            return Err("aliases add over 8 MiB to this entry");
        }
        self.out.json.push_str(value);
        Ok(())
    }
}

impl Anchors {
    fn insert(&mut self, name: String, json: &str) {
        self.bytes += name.len() + json.len();
        if self.bytes > MAX_ALIASED {
            *self = Self::default();
        } else {
            self.values.insert(name, json.into());
        }
    }
}

fn write_scalar(json: &mut String, value: Cow<'_, str>, is_plain: bool, tag: Option<&Tag>) {
    match (tag.map(Tag::suffix), &*value) {
        // Recorders write a body like this when their language holds it as bytes.
        (Some("binary"), _) => {
            let bytes = base64_simd::forgiving_decode_to_vec(value.as_bytes()).unwrap_or_default();
            json.string(&String::from_utf8_lossy(&bytes))
        }
        (Some("null"), _) => json.raw("null"),
        (Some("bool" | "int" | "float"), _) | (None, _) if is_plain => match &*value {
            "" | "~" | "null" | "Null" | "NULL" => json.raw("null"),
            "true" | "True" | "TRUE" => json.raw("true"),
            "false" | "False" | "FALSE" => json.raw("false"),
            number if is_number(number) => json.raw(number),
            text => json.string(text),
        },
        _ => json.string(&value),
    };
}

/// PyYAML and Psych take `1e5` for a string, and so write one of that shape without quotes.
fn is_number(text: &str) -> bool {
    text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && (text.contains('.') || !text.contains(['e', 'E']))
        && text.parse::<serde_json::Number>().is_ok()
}
