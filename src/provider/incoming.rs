//! A request as a provider sees it: judged by that provider's rules, and answered in its format.

use sha2::{Digest, Sha256};

use super::{
    Api, Error, Unsupported,
    answer::halves,
    conversation::{Answer, MAX_NESTING, Part, text},
    from_sampling,
    judge::Judge,
    source::Source,
    stop,
    verdict::{Judged, Origins},
};
use crate::{
    admit::{self, Finding, Rule},
    machine::Usage,
    protocol::{Document, Json, Kind, Mode},
};

/// An agent's request to a provider.
#[derive(Clone, Debug)]
pub struct Incoming {
    /// The rules broken, first blocker first, with offsets into the body. The provider refuses
    /// the request if any is at [`Level::Must`](admit::Level::Must). A body that goes on from
    /// state that the provider keeps is judged on what it shows.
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
    origins: Origins,
}

impl Incoming {
    /// Reads and judges a request `body`.
    pub fn read(api: Api, body: Json<'_>) -> Self {
        let model = text(body.get("model"));
        let mut judge = Judge::new(api.limits(&model));
        let is_object =
            judge.require(body.kind() == Kind::Object, body, "the body must be an object");
        let source = is_object.then(|| Source::of(api, body, &mut judge)).flatten();
        if source.is_some() {
            judge.string(body, "model");
        }
        let stream = judge.optional(body, "stream", Kind::Bool).is_some_and(Json::is_true);
        let conversation = source.map(|source| source.read(api, &mut judge)).unwrap_or_default();
        let Judged { findings, params, origins, .. } = Judged::new(&conversation, judge, Some(api));
        Self {
            findings,
            params,
            model: model.into(),
            stream,
            parallel: Self::allows_parallel_calls(body),
            api,
            streams_usage: body.get("stream_options").get("include_usage").is_true(),
            origins,
        }
    }

    #[doc(hidden)]
    pub fn allows_parallel_calls(body: Json<'_>) -> bool {
        body.get("parallel_tool_calls").raw() != "false"
            && !body.get("tool_choice").get("disable_parallel_tool_use").is_true()
    }

    /// Where the message or block at `offset` of [`params`](Self::params) starts in the body.
    pub fn origin(&self, offset: usize) -> usize {
        self.origins.of(offset)
    }

    /// The media type of what [`respond`](Self::respond) gives.
    pub fn content_type(&self) -> &'static str {
        if self.stream { "text/event-stream" } else { "application/json" }
    }

    /// The response body that says what the sampling `result` does, streamed if that was asked for.
    ///
    /// A model may misbehave: ids may be empty or collide, and the tool choice is not enforced. For
    /// OpenAI's formats, an `input` that is a string is sent as the arguments' text, valid or not.
    pub fn respond(&self, result: Json<'_>, usage: Usage) -> Result<String, Error> {
        let [model, reason] = result.fields(["model", "stopReason"]);
        self.admit(result)?;
        // A response wraps its content in more levels than a result does.
        if result.deeper_than(MAX_NESTING - 4) {
            return Err(Unsupported::Nesting.at(result.offset()));
        }

        let mut parts = from_sampling::turn(self.api, result)?.parts;
        if self.api == Api::Anthropic {
            parts.retain(|part| !part.is_blank());
        }
        let usual =
            if parts.iter().find_map(Part::as_use).is_some() { "toolUse" } else { "endTurn" };
        let word = stop::theirs(self.api, reason.as_str().as_deref().unwrap_or(usual));
        // Responses has no stop reason, and so cannot announce a call that it does not make.
        let is_unsayable =
            |word| self.api == Api::Responses && word == "tool_calls" && usual == "endTurn";
        let word = word.filter(|&word| !is_unsayable(word));
        let word = word.ok_or(Unsupported::StopReason.at(reason.offset()))?;
        let hash = Sha256::new()
            .chain_update(itoa::Buffer::new().format(self.params.len()))
            .chain_update(result.raw());
        let answer = Answer {
            id: const_hex::encode(&hash.finalize()[..12]).into(),
            model: text(model),
            parts,
            stop: Some(word.into()),
            usage: Some(usage),
        };
        if !self.stream {
            return Ok(answer.body(self.api));
        }
        Ok(answer.frames(self.api, &answer.events(halves), self.streams_usage).concat())
    }

    /// Refuses a `result` that is malformed in a way that this API cannot express.
    fn admit(&self, result: Json<'_>) -> Result<(), Error> {
        // OpenAI's formats send any text as arguments. Such inputs are blanked out rather than
        // excused afterwards, since the findings for one rule are capped and they could hide another.
        let mut blanked = result.raw().to_owned();
        let inputs = result.get("content").one_or_many().map(|block| block.get("input"));
        let is_text = |input: &Json<'_>| input.kind() == Kind::String;
        for input in inputs.filter(is_text).filter(|_| self.api != Api::Anthropic) {
            let (start, length) = (input.offset() - result.offset(), input.raw().len());
            let blank = ["{}", &" ".repeat(length - 2)].concat();
            blanked.replace_range(start..start + length, &blank);
        }
        let blanked = Document::parse(&blanked);
        let root = blanked.as_ref().map_or(Json::ABSENT, Document::root);
        let sayable = [Rule::DuplicateToolUseId, Rule::EmptyToolUseId, Rule::ToolStopWithoutUse];
        let mut findings = admit::reply(root, Mode::Auto, None).into_iter();
        let Some(mut finding) = findings.find(|it| !sayable.contains(&it.rule)) else {
            return Ok(());
        };
        finding.offset += result.offset();
        Err(Error::Malformed(finding))
    }
}
