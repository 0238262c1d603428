//! A request to a provider, and what its response comes to.

use super::{
    Api, Error, Response, anthropic,
    conversation::{Content, Conversation, MAX_NESTING, Part, given},
    from_sampling,
    names::Names,
    openai, responses, stop, to_sampling,
};
use crate::{
    admit::{self, Context, Rule},
    machine::Usage,
    protocol::{Document, Json, Mode},
};

/// Behind a gateway, these honour `tool_choice` and refuse a history of calls without `tools`.
const NEEDS_TOOLS: [&str; 4] = ["claude", "anthropic", "bedrock", "amazon"];

/// A sampling request, translated for a provider.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// What to post to [`Api::path`].
    pub body: String,
    api: Api,
    model: String,
    names: Names,
    /// The stop sequences that the API has no field for, which are applied to the reply instead.
    stops: Vec<String>,
}

/// A model's answer, for [`Event::Reply`](crate::Event::Reply).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// A sampling result, as JSON text. A provider's is on one line.
    pub result: String,
    /// The tokens counted, cached ones included, if the provider said.
    pub usage: Option<Usage>,
}

impl Reply {
    /// A reply without usage.
    pub fn new(result: impl Into<String>) -> Self {
        Self { result: result.into(), usage: None }
    }
}

impl Outgoing {
    /// Translates sampling `params` into a request for `model`.
    pub fn new(api: Api, model: &str, params: Json<'_>) -> Result<Self, Error> {
        Self::with(api, model, params, true)
    }

    /// Like [`new`](Self::new), but leaves the choice to the model when `toolChoice` is `required`.
    /// Some models refuse to be forced. The caller has to check that the reply has a call.
    pub fn unforced(api: Api, model: &str, params: Json<'_>) -> Result<Self, Error> {
        Self::with(api, model, params, false)
    }

    fn with(api: Api, model: &str, params: Json<'_>, forces: bool) -> Result<Self, Error> {
        let mut findings = admit::request(params, &Context::default()).into_iter();
        if let Some(finding) = findings.find(|finding| finding.rule != Rule::ReusedToolUseId) {
            return Err(Error::Malformed(finding));
        }
        let mut conversation = from_sampling::params(api, params)?;
        let names = Names::apply(api, &mut conversation);
        match conversation.mode {
            Some(Mode::Required) if !forces => conversation.mode = Some(Mode::Auto),
            Some(Mode::None) if api == Api::Compatible => withhold_tools(model, &mut conversation),
            _ => {}
        }
        let mut body = String::with_capacity(params.raw().len() + 128);
        match api {
            Api::Anthropic => anthropic::write::request(&mut body, model, &conversation),
            Api::Responses => responses::write::request(&mut body, model, &conversation),
            Api::OpenAi | Api::Compatible => {
                openai::write::request(&mut body, api, model, &conversation)
            }
        }
        let stops = conversation.stops.iter().filter(|it| api == Api::Responses && !it.is_empty());
        let stops = stops.map(|stop| stop.to_string()).collect();
        Ok(Self { body, api, model: model.into(), names, stops })
    }

    /// What `response` comes to. An error gives the run its [`failure`](Error::failure).
    pub fn outcome(&self, response: &Response<'_>) -> Result<Reply, Error> {
        let document = Document::parse(response.body).ok();
        let body = document.as_ref().map_or(Json::ABSENT, Document::root);
        if !(200..300).contains(&response.status) || given(body.get("error")).is_some() {
            return Err(Error::Http { status: response.status, failure: response.failure(body) });
        }
        if !body.exists() || body.deeper_than(MAX_NESTING) {
            return Err(Error::UnreadableResponse("it is not JSON, or nests too deep"));
        }
        let mut answer = match self.api {
            Api::Anthropic => anthropic::read::response(body)?,
            Api::Responses => responses::read::response(body)?,
            Api::OpenAi | Api::Compatible => openai::read::response(body)?,
        };
        let mut reason = answer.stop.as_deref().map(stop::ours);
        if reason != Some("refusal") && cut_at_stop(&mut answer.parts, &self.stops) {
            reason = Some("stopSequence");
        }
        if answer.parts.iter().any(|part| part.as_use().is_some()) {
            match reason {
                Some(reason) if stop::is_interruption(reason) => {
                    return Err(Error::InterruptedCall);
                }
                // A forced call ends in `stop`, and many servers look no further than the reason.
                None | Some("endTurn") => reason = Some("toolUse"),
                _ => {}
            }
            self.names.restore(&mut answer.parts);
        }
        let model = if answer.model.is_empty() { &*self.model } else { &*answer.model };
        let result = to_sampling::result(self.api, model, &answer.parts, reason);
        Ok(Reply { result, usage: answer.usage })
    }
}

/// Ollama has no `tool_choice`, so the only way to get an answer from it is to offer nothing.
fn withhold_tools(model: &str, conversation: &mut Conversation<'_>) {
    if !NEEDS_TOOLS.iter().any(|name| model.contains(name)) {
        conversation.tools.clear();
        conversation.mode = None;
    }
}

/// Ends `parts` where their text first holds one of `stops`. Returns whether it does.
fn cut_at_stop(parts: &mut Vec<Part<'_>>, stops: &[String]) -> bool {
    for (index, part) in parts.iter_mut().enumerate() {
        let Content::Text(text) = &mut part.content else { continue };
        if let Some(end) = stops.iter().filter_map(|stop| text.find(stop)).min() {
            text.to_mut().truncate(end);
            parts.truncate(index + 1);
            return true;
        }
    }
    false
}
