//! What a request shows of the model that it is for. Every rule that goes by a name starts here.

use samploop::{
    protocol::Json,
    provider::{
        Api,
        format::{given, text},
    },
};

use super::{Format, Route, gemini};

/// The Claude models that think unless they are told not to.
const CLAUDE_THINKERS: [&str; 5] = ["fable-", "mythos-", "opus-5", "sonnet-5", "haiku-5"];
/// The OpenAI models that never reason, and those that do only when asked.
const OPENAI_NEVER: [&str; 4] = ["gpt-3", "gpt-4", "chatgpt-", "-chat"];
const OPENAI_WHEN_ASKED: [&str; 3] = ["gpt-5.1", "gpt-5.2", "gpt-5.4"];
/// Open models that reason, and that are also served in Anthropic's format.
const OPEN_REASONERS: [&str; 6] = ["deepseek", "qwen3", "kimi", "glm", "minimax", "gpt-oss"];
/// On Bedrock, these vendors' models refuse a conversation that the assistant begins.
const USER_FIRST: [&str; 4] = ["amazon.", "meta.", "cohere.", "ai21."];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    /// OpenAI's own, at OpenAI.
    OpenAi,
    Claude,
    /// Gemini 3 and later, which sign every step.
    SigningGemini,
    /// An earlier Gemini, or one that is not named.
    Gemini,
    /// DeepSeek's own, at DeepSeek.
    DeepSeek,
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Model {
    pub format: Format,
    /// Empty if the request does not say.
    pub name: String,
    pub family: Family,
    /// Whether the URL shows whose server it is. A gateway may serve any model under its name.
    pub is_host_known: bool,
    /// Whether the request switches reasoning on or off.
    pub thinking: Option<bool>,
}

impl Model {
    pub fn of(route: &Route, body: Json<'_>) -> Self {
        let in_body = body.fields(["model", "modelId"]).into_iter().find_map(Json::as_str);
        let name = route.model.clone().unwrap_or_else(|| in_body.unwrap_or_default().into());
        let is_at = |hosts: &[&str]| {
            route.host.as_ref().is_none_or(|host| hosts.iter().any(|own| host.contains(own)))
        };
        let has_level = gemini::thinking(body, ["thinkingLevel", "thinking_level"]).exists();
        let is_signing = gemini_version(&name).map_or(has_level, |version| version >= 3);
        let family = match route.format {
            Format::Gemini if is_signing => Family::SigningGemini,
            Format::Gemini => Family::Gemini,
            Format::Anthropic | Format::Bedrock if name.contains("claude") => Family::Claude,
            Format::Anthropic | Format::Bedrock => Family::Other,
            Format::Chat if is_signing && is_at(&["googleapis.com"]) => Family::SigningGemini,
            Format::Chat if is_deepseek(&name) && is_at(&["deepseek.com"]) => Family::DeepSeek,
            _ if Api::OpenAi.for_model(&name) == Api::OpenAi && is_at(&["openai.", "azure."]) => {
                Family::OpenAi
            }
            _ => Family::Other,
        };
        let (format, is_host_known) = (route.format, route.host.is_some());
        Self { format, name, family, is_host_known, thinking: thinking(format, body) }
    }

    /// Whose limits hold on names, ids and settings.
    pub fn limits(&self) -> Api {
        match (self.format, self.family) {
            (Format::Anthropic, _) | (_, Family::Claude) => Api::Anthropic,
            // Converse too refuses an id twice in one message, and takes one from an earlier round.
            (Format::Chat, Family::OpenAi) | (Format::Bedrock, _) => Api::OpenAi,
            (Format::Responses, Family::OpenAi) => Api::Responses,
            _ => Api::Compatible,
        }
    }

    /// Whether somebody else serves it in Anthropic's format, with limits that are not known.
    pub fn imitates_anthropic(&self) -> bool {
        self.format == Format::Anthropic && self.is_open_reasoner()
    }

    pub fn needs_user_first(&self) -> bool {
        USER_FIRST.iter().any(|vendor| self.name.contains(vendor))
    }

    /// Whether its replies can hold reasoning.
    pub fn reasons(&self) -> bool {
        let is_named = |names: &[&str]| names.iter().any(|name| self.name.contains(name));
        let by_default = match self.family {
            Family::SigningGemini => return true,
            Family::OpenAi if self.format == Format::Chat || is_named(&OPENAI_NEVER) => {
                return false;
            }
            Family::OpenAi => !is_named(&OPENAI_WHEN_ASKED),
            Family::Claude => is_named(&CLAUDE_THINKERS),
            Family::Gemini => !is_named(&["gemini-1", "gemini-2.0", "lite", "gemma"]),
            Family::DeepSeek => self.name != "deepseek-chat",
            Family::Other if self.format == Format::Chat => self.is_open_reasoner(),
            Family::Other => {
                return self.format == Format::Anthropic && self.thinking == Some(true);
            }
        };
        self.thinking.unwrap_or(by_default)
    }

    fn is_open_reasoner(&self) -> bool {
        let name = self.name.to_ascii_lowercase();
        OPEN_REASONERS.iter().any(|family| name.contains(family))
    }
}

/// The major version in a name such as `models/gemini-3.1-pro`.
fn gemini_version(name: &str) -> Option<u32> {
    let version = name.trim_start_matches("models/").strip_prefix("gemini-")?;
    version.split(['.', '-']).next()?.parse().ok()
}

/// Other hosts serve the open weights under names such as `deepseek-r1`.
fn is_deepseek(name: &str) -> bool {
    let own = ["deepseek-chat", "deepseek-reasoner", "deepseek-flash", "deepseek-v4"];
    own.iter().any(|own| name.starts_with(own)) && !name.contains(':')
}

fn thinking(format: Format, body: Json<'_>) -> Option<bool> {
    let (setting, off) = match format {
        Format::Gemini => {
            let budget = gemini::thinking(body, ["thinkingBudget", "thinking_budget"]);
            return budget.as_i64().map(|budget| budget != 0);
        }
        Format::Responses => (body.get("reasoning").get("effort"), "none"),
        Format::Chat if body.get("reasoning_effort").is("none") => return Some(false),
        Format::Chat | Format::Anthropic => (body.get("thinking").get("type"), "disabled"),
        Format::Bedrock => {
            let fields = body.get("additionalModelRequestFields");
            let settings = fields.fields(["thinking", "reasoning_config"]);
            (settings.into_iter().find_map(given)?.get("type"), "disabled")
        }
    };
    given(setting).map(|setting| text(setting) != off)
}
