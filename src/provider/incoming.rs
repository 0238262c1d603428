//! A request as a provider sees it: judged by that provider's rules, and answered in its format.

use sha2::{Digest, Sha256};

use super::{
    Api, Error, Unsupported, anthropic,
    chat::{Answer, Chat, MAX_NESTING, Part, text},
    from_sampling,
    judge::Judge,
    openai, stop, to_sampling,
};
use crate::{
    admit::{self, Context, Finding, Level, Rule},
    machine::Usage,
    protocol::{Document, Json, Kind, Mode},
};

/// An agent's request to a provider.
#[derive(Clone, Debug)]
pub struct Incoming {
    /// The rules broken, first blocker first, with offsets into the body. The provider refuses
    /// the request if any is at [`Level::Must`].
    pub findings: Vec<Finding>,
    /// The equivalent sampling params, as JSON text. A block that sampling has no type for
    /// becomes the text `[its type]`, and only tools with a JSON schema are listed.
    pub params: String,
    /// The model asked for.
    pub model: String,
    /// Whether the response is a stream of server-sent events.
    pub stream: bool,
    /// Whether one reply may hold several calls.
    pub parallel: bool,
    api: Api,
    streams_usage: bool,
    origins: Vec<(usize, usize)>,
}

impl Incoming {
    /// Reads and judges a request `body`.
    pub fn read(api: Api, body: Json<'_>) -> Self {
        let mut judge = Judge { api, findings: Vec::new() };
        let readable =
            judge.require(body.kind() == Kind::Object, body, "the body must be an object")
                && judge.require(
                    !body.deeper_than(MAX_NESTING + 2),
                    body,
                    "the body nests over 122 deep",
                );
        let mut chat = match api {
            _ if !readable => Chat::default(),
            Api::Anthropic => anthropic::read::request(body, &mut judge),
            _ => openai::read::request(body, &mut judge),
        };
        chat.mode = chat.mode.filter(|_| !chat.tools.is_empty());
        let written = to_sampling::params(&chat, body.raw().len() + 128);
        let mut incoming = Self {
            model: readable
                .then(|| judge.string(body, "model"))
                .flatten()
                .unwrap_or_default()
                .into(),
            stream: judge.optional(body, "stream", Kind::Bool).is_some_and(Json::is_true),
            parallel: body.get("parallel_tool_calls").raw() != "false"
                && !body.get("tool_choice").get("disable_parallel_tool_use").is_true(),
            streams_usage: body.get("stream_options").get("include_usage").is_true(),
            findings: judge.findings,
            params: written.text,
            origins: written.origins,
            api,
        };
        incoming.admit();
        incoming
    }

    /// Where the message or block at `offset` of [`params`](Self::params) starts in the body.
    pub fn origin(&self, offset: usize) -> usize {
        let after = self.origins.partition_point(|&(start, _)| start <= offset);
        self.origins[..after].last().map_or(0, |&(_, origin)| origin)
    }

    /// The media type of what [`respond`](Self::respond) gives.
    pub fn content_type(&self) -> &'static str {
        if self.stream { "text/event-stream" } else { "application/json" }
    }

    /// The response body that says what the sampling `result` does, streamed if that was asked for.
    ///
    /// A model may misbehave: ids may be empty or collide, and the tool choice is not enforced. For
    /// Chat Completions, an `input` that is a string is sent as the arguments' text, valid or not.
    pub fn respond(&self, result: Json<'_>, usage: Usage) -> Result<String, Error> {
        let [content, model, reason] = result.fields(["content", "model", "stopReason"]);
        let inputs = content.one_or_many().map(|block| block.get("input"));
        let texts =
            inputs.filter(|input| input.kind() == Kind::String && self.api != Api::Anthropic);
        let texts: Vec<_> = texts.map(Json::offset).collect();
        let unsayable = |finding: &Finding| match finding.rule {
            Rule::DuplicateToolUseId | Rule::EmptyToolUseId | Rule::ToolStopWithoutUse => false,
            _ => texts.binary_search(&finding.offset).is_err(),
        };
        if let Some(finding) = admit::reply(result, Mode::Auto, None).into_iter().find(unsayable) {
            return Err(Error::Malformed(finding));
        }
        // A response wraps its content in more levels than a result does.
        if result.deeper_than(MAX_NESTING - 4) {
            return Err(Unsupported::Nesting.at(result.offset()));
        }

        let parts = from_sampling::turn(self.api, result)?.parts;
        let usual =
            if parts.iter().find_map(Part::as_use).is_some() { "toolUse" } else { "endTurn" };
        let word = stop::theirs(self.api, reason.as_str().as_deref().unwrap_or(usual));
        let word = word.ok_or(Unsupported::StopReason.at(reason.offset()))?;
        let answer =
            Answer { model: text(model), parts, stop: Some(word.into()), usage: Some(usage) };
        let hash = Sha256::new()
            .chain_update(itoa::Buffer::new().format(self.params.len()))
            .chain_update(result.raw());
        let id = const_hex::encode(&hash.finalize()[..12]);
        let mut body = String::with_capacity(result.raw().len() + 512);
        match (self.api, self.stream) {
            (Api::Anthropic, false) => anthropic::write::response(&mut body, &id, &answer),
            (Api::Anthropic, true) => anthropic::stream::response(&mut body, &id, &answer),
            (_, false) => openai::write::response(&mut body, &id, &answer),
            (_, true) => openai::stream::response(&mut body, &id, &answer, self.streams_usage),
        }
        Ok(body)
    }

    /// Adds what admission finds in the translation, as strictly as this provider takes it.
    fn admit(&mut self) {
        let params = Document::parse(&self.params);
        let params = params.as_ref().map_or(Json::ABSENT, Document::root);
        let mut findings = admit::request(params, &Context::default());
        // Tools and settings have been judged already, and MCP asks more of a schema than providers do.
        let end_of_messages = self.origins.last().map_or(0, |&(start, _)| start);
        findings.retain(|finding| finding.offset < end_of_messages);
        // What OpenAI is known to refuse is two results with one id.
        let share_a_result = findings.iter().any(|finding| {
            (finding.rule, finding.level) == (Rule::MissingToolResult, Level::Policy)
        });
        for mut finding in findings {
            finding.offset = self.origin(finding.offset);
            match (finding.rule, self.api) {
                (Rule::DuplicateToolUseId, Api::OpenAi) if share_a_result => {}
                (_, Api::Anthropic)
                | (Rule::DuplicateToolUseId | Rule::DuplicateToolResult, Api::OpenAi) => {
                    finding.level = Level::Must;
                }
                (Rule::ReusedToolUseId, _) => continue,
                _ => {}
            }
            self.findings.push(finding);
        }
        self.findings.sort_by_key(|finding| (finding.rule, finding.offset));
    }
}
