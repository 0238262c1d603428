//! The parts of a sampling message.

use serde::{Deserialize, Serialize};

use super::Json;

/// The method of a sampling request.
pub const SAMPLING_METHOD: &str = "sampling/createMessage";
/// The method of an elicitation.
pub const ELICITATION_METHOD: &str = "elicitation/create";
/// The `_meta` key that ties a sampling request to its run.
pub const RUN_KEY: &str = "samploop/run";
/// The `_meta` key that gives the depth of a nested loop. The outermost, at 1, omits it.
pub const DEPTH_KEY: &str = "samploop/depth";

/// The `_meta` key under which a tool use carries the thinking that came with it from Anthropic.
pub(crate) const ANTHROPIC_KEY: &str = "samploop/anthropic";

/// A content block. Its fields are as they were sent, so any may be absent or mistyped.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Block<'a> {
    Text {
        text: Json<'a>,
    },
    /// An image or audio.
    Media {
        data: Json<'a>,
        mime_type: Json<'a>,
    },
    ToolUse {
        id: Json<'a>,
        name: Json<'a>,
        input: Json<'a>,
    },
    ToolResult {
        id: Json<'a>,
        content: Json<'a>,
        structured: Json<'a>,
        is_error: Json<'a>,
    },
    /// Any other `type`, or none.
    Other {
        kind: Json<'a>,
    },
}

impl<'a> Block<'a> {
    /// Reads `block` by its `type`.
    #[inline]
    pub fn read(block: Json<'a>) -> Self {
        Self::with_extras(block).0
    }

    /// The block, its `_meta` and its `annotations`, in one pass.
    #[inline(always)]
    pub(crate) fn with_extras(block: Json<'a>) -> (Self, Json<'a>, Json<'a>) {
        let [
            kind,
            text,
            id,
            name,
            input,
            use_id,
            content,
            is_error,
            meta,
            structured,
            data,
            mime_type,
            annotations,
        ] = block.fields([
            "type",
            "text",
            "id",
            "name",
            "input",
            "toolUseId",
            "content",
            "isError",
            "_meta",
            "structuredContent",
            "data",
            "mimeType",
            "annotations",
        ]);
        let block = match kind.position_in(["text", "tool_use", "tool_result", "image", "audio"]) {
            Some(0) => Self::Text { text },
            Some(1) => Self::ToolUse { id, name, input },
            Some(2) => Self::ToolResult { id: use_id, content, structured, is_error },
            Some(_) => Self::Media { data, mime_type },
            None => Self::Other { kind },
        };
        (block, meta, annotations)
    }
}

/// What the model may do in one turn: `toolChoice.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Answer or use tools.
    #[default]
    Auto,
    /// Use at least one tool.
    Required,
    /// Use no tool.
    None,
}

impl Mode {
    /// The mode that a request's `params` ask for.
    pub fn of(params: Json<'_>) -> Self {
        match params.get("toolChoice").get("mode").position_in(["required", "none"]) {
            Some(0) => Self::Required,
            Some(_) => Self::None,
            None => Self::Auto,
        }
    }

    /// The name used on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Required => "required",
            Self::None => "none",
        }
    }
}
