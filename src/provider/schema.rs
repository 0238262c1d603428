//! A tool's schema, as the servers of OpenAI's formats can take it.

use super::conversation::{Text, text};
use crate::protocol::{Json, Kind, WriteJson};

const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// Keywords whose values are data, in which `$ref` means nothing.
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
/// Past these, a reference is left as it is. A few lines of them can expand to gigabytes.
const MAX_GROWTH: usize = 64 << 10;
const MAX_DEPTH: usize = 32;

type Members<'a> = Vec<(Json<'a>, Json<'a>)>;

/// OpenAI and LM Studio refuse an object without `properties`, so it gets them. If `inlines`, each
/// reference is replaced by its definition, since Ollama shows the model no type for a reference.
pub(super) fn write(out: &mut String, schema: Json<'_>, inlines: bool) {
    if inlines && schema.raw().contains("$ref") {
        let max_len = out.len() + schema.raw().len() + MAX_GROWTH;
        Inliner { root: schema, max_len, open: Vec::new(), has_references: false }.root(out);
    } else {
        out.json(schema);
    }
    if !schema.fields(["properties", "$ref"]).iter().any(|field| field.exists()) {
        out.pop();
        out.raw(r#","properties":{}}"#);
    }
}

struct Inliner<'a> {
    root: Json<'a>,
    max_len: usize,
    /// The references that are being expanded, which a recursive schema meets again.
    open: Vec<Text<'a>>,
    /// Whether one was left, so that the definitions are still needed.
    has_references: bool,
}

impl<'a> Inliner<'a> {
    fn root(&mut self, out: &mut String) {
        let mut members = self.members(self.root, out.len(), 0);
        let is_definitions = |(key, _): &mut (Json<'_>, _)| DEFINITIONS.contains(&&*text(*key));
        let definitions: Members<'_> = members.extract_if(.., is_definitions).collect();
        self.open_object(out, &members, 0);
        for (key, value) in definitions.into_iter().filter(|_| self.has_references) {
            out.raw(",").json(key).raw(":").json(value);
        }
        out.raw("}");
    }

    fn value(&mut self, out: &mut String, value: Json<'a>, depth: usize) {
        match value.kind() {
            Kind::Object => {
                let known = self.open.len();
                let members = self.members(value, out.len(), depth);
                self.open_object(out, &members, depth);
                out.raw("}");
                self.open.truncate(known);
            }
            Kind::Array => {
                out.array(value.items(), |out, item| {
                    self.value(out, item, depth + 1);
                    out
                });
            }
            _ => {
                out.json(value);
            }
        }
    }

    fn open_object(&mut self, out: &mut String, members: &Members<'a>, depth: usize) {
        out.raw("{");
        for (index, &(key, value)) in members.iter().enumerate() {
            out.raw(if index > 0 { "," } else { "" }).json(key).raw(":");
            if DATA.contains(&&*text(key)) {
                self.has_references |= value.raw().contains("$ref");
                out.json(value);
            } else {
                self.value(out, value, depth + 1);
            }
        }
    }

    /// Those of `object`, with its definition's in place of a reference. Its own come first.
    fn members(&mut self, object: Json<'a>, written: usize, depth: usize) -> Members<'a> {
        let mut members: Members<'a> = object.members().collect();
        let Some(reference) = object.get("$ref").as_str() else { return members };
        let has_room = written < self.max_len && depth + self.open.len() < MAX_DEPTH;
        let is_usable = has_room && !self.open.contains(&reference);
        let Some(definition) = is_usable.then(|| self.definition(&reference)).flatten() else {
            self.has_references = true;
            return members;
        };
        self.open.push(reference);
        members.retain(|(key, _)| !key.is("$ref"));
        let inner = self.members(definition, written, depth).into_iter();
        members
            .extend(inner.filter(|(key, _)| key.is("$ref") || !object.get(&text(*key)).exists()));
        members
    }

    fn definition(&self, reference: &str) -> Option<Json<'a>> {
        let (place, name) = reference.strip_prefix("#/")?.split_once('/')?;
        let definition = self.root.get(place).get(name);
        let fits = DEFINITIONS.contains(&place)
            && definition.kind() == Kind::Object
            && !definition.deeper_than(MAX_DEPTH);
        fits.then_some(definition)
    }
}
