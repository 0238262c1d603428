//! Writes sampling params and results, and remembers where each piece came from.

use super::{Api, carried, conversation::*, verdict::Origins};
use crate::protocol::WriteJson;

/// Sampling needs a ceiling, and most APIs do not.
const ASSUMED_MAX_TOKENS: i64 = 4096;

struct Written {
    text: String,
    origins: Origins,
    /// Whose reasoning is carried, if anyone's.
    api: Option<Api>,
}

pub(super) fn params(conversation: &Conversation<'_>, api: Option<Api>) -> (String, Origins) {
    let mut out = Written::new(api);
    out.raw(r#"{"messages":"#).array(&conversation.turns, |out, turn| {
        out.mark(turn.at).raw(r#"{"role":"#).string(turn.role());
        out.raw(r#","content":"#).parts(&turn.parts).raw("}")
    });
    let max_tokens = conversation.max_tokens.unwrap_or(ASSUMED_MAX_TOKENS);
    out.mark(0).raw(r#","maxTokens":"#).number(max_tokens);
    if let Some(system) = &conversation.system {
        out.raw(r#","systemPrompt":"#).string(system);
    }
    if let Some(temperature) = conversation.temperature {
        out.raw(r#","temperature":"#).json(temperature);
    }
    if !conversation.stops.is_empty() {
        out.raw(r#","stopSequences":"#).array(&conversation.stops, |out, stop| out.string(stop));
    }
    if !conversation.tools.is_empty() {
        out.raw(r#","tools":"#).array(&conversation.tools, Written::tool);
    }
    if let Some(mode) = conversation.mode.filter(|_| !conversation.tools.is_empty()) {
        out.raw(r#","toolChoice":{"mode":"#).string(mode.name()).raw("}");
    }
    out.raw("}");
    (out.text, out.origins)
}

pub(super) fn result(api: Api, model: &str, parts: &[Part<'_>], stop: Option<&str>) -> String {
    let mut out = Written::new(Some(api));
    out.raw(r#"{"role":"assistant","model":"#).string(model).raw(r#","content":"#);
    if parts.iter().any(|part| part.as_use().is_some()) {
        out.parts(parts);
    } else {
        // One block, which every revision can hold.
        out.raw(r#"{"type":"text","text":"#).string(&joined(parts, "")).raw("}");
    }
    if let Some(stop) = stop {
        out.raw(r#","stopReason":"#).string(stop);
    }
    out.raw("}");
    out.text
}

impl WriteJson for Written {
    #[inline]
    fn raw(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }
}

impl Written {
    fn new(api: Option<Api>) -> Self {
        Self { text: String::with_capacity(1024), origins: Origins::default(), api }
    }

    fn mark(&mut self, origin: usize) -> &mut Self {
        self.origins.0.push((self.text.len(), origin));
        self
    }

    fn tool(&mut self, tool: &Tool<'_>) -> &mut Self {
        self.raw(r#"{"name":"#).string(&tool.name);
        if let Some(description) = &tool.description {
            self.raw(r#","description":"#).string(description);
        }
        self.raw(r#","inputSchema":"#);
        if tool.schema.get("type").is("object") {
            return self.json(tool.schema).raw("}");
        }
        self.raw(r#"{"type":"object""#);
        for (key, value) in tool.schema.members().filter(|(key, _)| !key.is("type")) {
            self.raw(",").json(key).raw(":").json(value);
        }
        self.raw("}}")
    }

    fn parts(&mut self, parts: &[Part<'_>]) -> &mut Self {
        let mut is_first_use = true;
        let shown = parts.iter().filter(|part| part.as_reasoning().is_none());
        self.array(shown, |out, part| {
            out.mark(part.at);
            match &part.content {
                Content::Text(text) => out.raw(r#"{"type":"text","text":"#).string(text),
                Content::Image { mime_type, data } => out.media("image", mime_type, data),
                Content::Audio { mime_type, data } => out.media("audio", mime_type, data),
                Content::Reasoning(_) => return out,
                Content::Use(Use { id, name, input }) => {
                    out.raw(r#"{"type":"tool_use","id":"#).string(id);
                    out.raw(r#","name":"#).string(name).raw(r#","input":"#).unbroken(input);
                    if let Some(api) = out.api {
                        carried::write(out, api, parts, part, is_first_use);
                    }
                    is_first_use = false;
                    out
                }
                Content::Result { id, parts, failed } => {
                    out.raw(r#"{"type":"tool_result","toolUseId":"#).string(id);
                    out.raw(if *failed { r#","isError":true"# } else { "" });
                    out.raw(r#","content":"#).parts(parts)
                }
            }
            .raw("}")
        })
    }

    fn media(&mut self, kind: &str, mime_type: &str, data: &str) -> &mut Self {
        self.raw(r#"{"type":"#).string(kind).raw(r#","mimeType":"#).string(mime_type);
        self.raw(r#","data":"#).string(data)
    }
}
