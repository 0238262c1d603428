//! Writes sampling params and results, and remembers where each piece came from.

use super::chat::*;
use crate::protocol::WriteJson;

pub(super) struct Written {
    pub text: String,
    /// Where each message and block starts in `text`, and in its source.
    pub origins: Vec<(usize, usize)>,
}

pub(super) fn params(chat: &Chat<'_>, expected_bytes: usize) -> Written {
    let mut out = Written::with_capacity(expected_bytes);
    out.raw(r#"{"messages":"#).array(&chat.turns, |out, turn| {
        out.mark(turn.at).raw(r#"{"role":"#).string(turn.role());
        out.raw(r#","content":"#).parts(&turn.parts).raw("}")
    });
    out.mark(0).raw(r#","maxTokens":"#).number(chat.max_tokens);
    if let Some(system) = &chat.system {
        out.raw(r#","systemPrompt":"#).string(system);
    }
    if let Some(temperature) = chat.temperature {
        out.raw(r#","temperature":"#).json(temperature);
    }
    if !chat.stops.is_empty() {
        out.raw(r#","stopSequences":"#).array(&chat.stops, |out, stop| out.string(stop));
    }
    if !chat.tools.is_empty() {
        out.raw(r#","tools":"#).array(&chat.tools, Written::tool);
    }
    if let Some(mode) = chat.mode {
        out.raw(r#","toolChoice":{"mode":"#).string(mode.name()).raw("}");
    }
    out.raw("}");
    out
}

pub(super) fn result(
    model: &str,
    parts: &[Part<'_>],
    stop: Option<&str>,
    expected_bytes: usize,
) -> String {
    let mut out = Written::with_capacity(expected_bytes);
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
    fn with_capacity(bytes: usize) -> Self {
        Self { text: String::with_capacity(bytes), origins: Vec::with_capacity(16) }
    }

    fn mark(&mut self, origin: usize) -> &mut Self {
        self.origins.push((self.text.len(), origin));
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
        let thinking = parts.iter().enumerate().filter_map(|(index, part)| match part.content {
            Content::Thinking(block) => Some((index as u64, block)),
            _ => None,
        });
        let mut thinking: Vec<_> = thinking.collect();
        let shown = parts.iter().filter(|part| !matches!(part.content, Content::Thinking(_)));
        self.array(shown, |out, part| {
            out.mark(part.at);
            match &part.content {
                Content::Text(text) => out.raw(r#"{"type":"text","text":"#).string(text),
                Content::Image { mime_type, data } => out.media("image", mime_type, data),
                Content::Audio { mime_type, data } => out.media("audio", mime_type, data),
                Content::Thinking(_) => return out,
                Content::Use(tool_use) => {
                    out.tool_use(tool_use);
                    if !thinking.is_empty() {
                        out.raw(r#","_meta":{"#).string(THINKING_KEY).raw(":");
                        out.array(thinking.drain(..), |out, (index, block)| {
                            out.raw(r#"{"index":"#).number(index);
                            out.raw(r#","block":"#).json(block).raw("}")
                        });
                        out.raw("}");
                    }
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

    fn tool_use(&mut self, Use { id, name, input, extras }: &Use<'_>) {
        self.raw(r#"{"type":"tool_use","id":"#).string(id).raw(r#","name":"#).string(name);
        self.raw(r#","input":"#).unbroken(input);
        if !extras.is_empty() {
            self.raw(r#","_meta":{"#).string(EXTRAS_KEY).raw(":");
            for (index, (key, value)) in extras.iter().enumerate() {
                self.raw(if index == 0 { "{" } else { "," }).string(key).raw(":").json(*value);
            }
            self.raw("}}");
        }
    }
}
