//! The types that the schema gives to fields and content blocks.

use super::{
    fields,
    finding::{Findings, Quote, report},
};
use crate::protocol::{Block, Json, Kind, Revision};

impl Findings {
    /// Reports `value` unless it is of `kind`, or its `parent` if it is absent.
    #[inline(always)]
    pub fn required(&mut self, parent: Json<'_>, name: &str, value: Json<'_>, kind: Kind) -> bool {
        let fits = value.kind() == kind;
        if !fits {
            self.mistyped(parent, name, value, describe(kind));
        }
        fits
    }

    /// Whether `value` is there and of `kind`; it is reported if it is there and is not.
    #[inline(always)]
    pub fn optional(&mut self, name: &str, value: Json<'_>, kind: Kind) -> bool {
        value.exists() && self.required(value, name, value, kind)
    }

    #[cold]
    pub fn mistyped(&mut self, parent: Json<'_>, name: &str, value: Json<'_>, wanted: &str) {
        match value.kind() {
            Kind::Absent => report!(
                self,
                MalformedMessage,
                Must,
                parent,
                "{name} is missing; it must be {wanted}"
            ),
            // The value is not quoted, since it may be a credential.
            kind => report!(
                self,
                MalformedMessage,
                Must,
                value,
                "{name} must be {wanted}; this is {}",
                describe(kind)
            ),
        }
    }

    /// Checks a block of a message.
    #[inline(always)]
    pub fn block<'a>(&mut self, json: Json<'a>, revision: Option<Revision>) -> Block<'a> {
        let block = self.common_block(json);
        match block {
            Block::Text { .. } | Block::Media { .. } => return block,
            Block::Other { kind } => {
                self.unknown_block(json, kind, "a message");
                return block;
            }
            Block::ToolUse { id, name, input } => {
                self.required(json, "id", id, Kind::String);
                self.required(json, "name", name, Kind::String);
                self.required(json, "input", input, Kind::Object);
            }
            Block::ToolResult { id, content, structured, is_error } => {
                self.required(json, "toolUseId", id, Kind::String);
                self.required(json, "content", content, Kind::Array);
                self.optional("isError", is_error, Kind::Bool);
                if revision == Some(Revision::V2025_11_25) {
                    self.optional("structuredContent", structured, Kind::Object);
                }
            }
        }
        self.needs_tools_revision(json, "tool blocks", revision);
        block
    }

    /// Checks a block of a tool result's content.
    #[inline(always)]
    pub fn result_block<'a>(&mut self, json: Json<'a>) -> Block<'a> {
        let block = self.common_block(json);
        match block {
            Block::Text { .. } | Block::Media { .. } => {}
            Block::Other { kind } if kind.is("resource_link") || kind.is("resource") => {
                self.resource(json, kind)
            }
            _ => self.unknown_block(json, json.get("type"), "a tool result"),
        }
        block
    }

    #[inline]
    pub fn needs_tools_revision(&mut self, at: Json<'_>, what: &str, revision: Option<Revision>) {
        if let Some(revision) = revision.filter(|revision| !revision.has_tools()) {
            report!(
                self,
                ProtocolVersion,
                Must,
                at,
                "revision {revision} has no {what} in sampling"
            );
        }
    }

    #[inline(always)]
    fn common_block<'a>(&mut self, json: Json<'a>) -> Block<'a> {
        let (block, meta, annotations) = Block::with_extras(json);
        self.optional("_meta", meta, Kind::Object);
        match block {
            Block::Text { text } => drop(self.required(json, "text", text, Kind::String)),
            Block::Media { data, mime_type } => {
                self.required(json, "mimeType", mime_type, Kind::String);
                self.base64(json, "data", data);
            }
            _ => return block,
        }
        self.typed("annotations", annotations, &fields::ANNOTATIONS);
        block
    }

    fn resource(&mut self, json: Json<'_>, kind: Json<'_>) {
        let [resource, annotations] = json.fields(["resource", "annotations"]);
        self.typed("annotations", annotations, &fields::ANNOTATIONS);
        if kind.is("resource_link") {
            self.typed("a link", json, &fields::RESOURCE_LINK);
        } else if self.required(json, "resource", resource, Kind::Object) {
            self.typed("resource", resource, &fields::RESOURCE);
            match resource.fields(["text", "blob"]) {
                [text, _] if text.kind() == Kind::String => {}
                [_, blob] if blob.exists() => self.base64(resource, "blob", blob),
                [text, _] => self.mistyped(resource, "text (or blob)", text, "a string"),
            }
        }
    }

    fn base64(&mut self, parent: Json<'_>, name: &str, data: Json<'_>) {
        if !data.as_str().is_some_and(|data| is_base64(data.as_bytes())) {
            self.mistyped(parent, name, data, "plain base64");
        }
    }

    #[cold]
    fn unknown_block(&mut self, json: Json<'_>, kind: Json<'_>, within: &str) {
        if self.required(json, "a content block", json, Kind::Object)
            && self.required(json, "type", kind, Kind::String)
        {
            report!(
                self,
                MalformedMessage,
                Must,
                kind,
                "{within} cannot hold a block of type {}",
                Quote(kind)
            );
        }
    }
}

/// Padding and line breaks vary in the wild, and every SDK's decoder forgives them.
fn is_base64(data: &[u8]) -> bool {
    base64_simd::STANDARD.check(data).is_ok() || base64_simd::forgiving_decode_to_vec(data).is_ok()
}

fn describe(kind: Kind) -> &'static str {
    match kind {
        Kind::Absent => "nothing",
        Kind::Null => "null",
        Kind::Bool => "a boolean",
        Kind::Number => "a number",
        Kind::String => "a string",
        Kind::Array => "an array",
        Kind::Object => "an object",
    }
}
