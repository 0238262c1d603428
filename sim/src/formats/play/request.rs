//! A request as the provider has understood it, and what that provider can do in reply.

use std::collections::BTreeMap;

use samploop::{
    Mode,
    admit::{Level, Rule},
    protocol::Json,
    provider::{
        Incoming,
        format::{self, Conversation, Judged, Turn, given},
    },
};
use serde_json::{Value, json};

use super::store::History;
use crate::{
    formats::{
        Format, Route, gemini, is_in_body,
        model::{Family, Model},
    },
    mark::{Group, Mark},
};

#[derive(Clone, Debug)]
pub struct Request {
    pub format: Format,
    pub model: String,
    pub stream: bool,
    /// Whether one reply may hold several calls.
    pub parallel: bool,
    pub mode: Mode,
    /// Whether it is in a format of OpenAI's, for somebody else's model.
    pub compatible: bool,
    /// Those that the model may call.
    pub tools: Vec<Tool>,
    /// The whole conversation, stored state included.
    pub turns: Vec<Turn<'static>>,
    /// The same as sampling params.
    pub params: String,
    /// First blocker first.
    pub problems: Vec<Problem>,
    /// For each tool that is in a namespace, that name as JSON text.
    pub(super) namespaces: BTreeMap<String, String>,
    pub(super) known: Model,
    pub(super) history: Option<History>,
    /// Whether it asked to see reasoning: Gemini's thoughts, or OpenAI's summary.
    pub(super) shows_reasoning: bool,
    pub(super) encrypts_reasoning: bool,
    pub(super) streams_usage: bool,
    pub(super) input_tokens: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    pub name: String,
    /// As MCP defines a tool, in JSON text.
    pub definition: String,
    /// Whether the provider holds the model's input to the schema.
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub rule: Rule,
    pub level: Level,
    pub message: String,
    /// Where it is in the body, unless it is in stored state.
    pub pointer: Option<String>,
}

impl Request {
    pub(super) fn new(
        route: &Route,
        model: Model,
        body: Json<'_>,
        conversation: Conversation<'_>,
        judged: Judged,
        history: Option<History>,
    ) -> Self {
        let problems = judged.findings.into_iter().map(|finding| Problem {
            rule: finding.rule,
            level: finding.level,
            message: finding.message,
            pointer: is_in_body(body, finding.offset).then(|| body.pointer_to(finding.offset)),
        });
        let summary = body.get("reasoning").fields(["summary", "generate_summary"]);
        let is_included = |it: Json<'_>| it.is("reasoning.encrypted_content");
        let mut tools: Vec<_> =
            conversation.tools.iter().map(|it| Tool::new(route.format, it)).collect();
        let mut namespaces = BTreeMap::new();
        for (namespace, tool) in in_namespaces(body).filter(|_| route.format == Format::Responses) {
            if tools.iter().all(|other| other.name != tool.name) {
                namespaces.insert(tool.name.to_string(), namespace.raw().into());
                tools.push(Tool::new(route.format, &tool));
            }
        }
        Self {
            format: route.format,
            model: model.name.clone(),
            stream: route.stream || body.get("stream").is_true(),
            parallel: Incoming::allows_parallel_calls(body),
            mode: conversation.mode.unwrap_or_default(),
            compatible: matches!(route.format, Format::Chat | Format::Responses)
                && model.family != Family::OpenAi,
            tools,
            namespaces,
            turns: conversation.turns.into_iter().map(Turn::into_owned).collect(),
            input_tokens: tokens(&judged.params),
            params: judged.params,
            problems: problems.collect(),
            known: model,
            history,
            shows_reasoning: summary.into_iter().any(|it| given(it).is_some())
                || gemini::thinking(body, ["includeThoughts", "include_thoughts"]).is_true(),
            encrypts_reasoning: body.get("include").items().any(is_included)
                || body.get("store").raw() == "false",
            streams_usage: body.get("stream_options").get("include_usage").is_true(),
        }
    }

    /// Whether a result can be marked as an error.
    pub fn has_error_flag(&self) -> bool {
        matches!(self.format, Format::Anthropic | Format::Bedrock)
    }

    /// Whether this model, with these settings, gives reasoning.
    pub fn reasons(&self) -> bool {
        // Claude does not think before a call that is forced.
        self.known.reasons() && !(self.has_error_flag() && self.mode == Mode::Required)
    }

    /// The `number`th id of this provider's shape.
    pub fn call_id(&self, number: u64) -> String {
        match self.format {
            Format::Chat if self.model.contains("stral") => format!("call{number:05}"),
            Format::Chat | Format::Responses | Format::Gemini => format!("call_{number}"),
            Format::Anthropic => format!("toolu_{number}"),
            Format::Bedrock => format!("tooluse_{number}"),
        }
    }

    /// Whether arguments that are not JSON can reach the agent. Elsewhere the provider parses them.
    pub fn sends_broken_arguments(&self) -> bool {
        match self.format {
            Format::Chat | Format::Responses => true,
            Format::Anthropic | Format::Bedrock => self.stream,
            Format::Gemini => false,
        }
    }

    /// Whether a made-up name can have characters that no tool's may have.
    pub fn sends_odd_names(&self) -> bool {
        self.compatible || self.format == Format::Bedrock
    }

    /// Whether this kind of provider is known to do that, in reply to this request.
    pub fn sends(&self, mark: Mark) -> bool {
        use Mark::*;
        let format = self.format;
        let is_lax_chat = format == Format::Chat && self.compatible;
        let streams_blocks = self.stream && self.has_error_flag();
        // The others reason once, and have one text for the whole reply.
        let has_blocks = !matches!(format, Format::Chat | Format::Gemini);
        match mark {
            Reasoning | OnlyReasoning => self.reasons(),
            ReasoningBetween | ReasoningTwice | HiddenReasoning => self.reasons() && has_blocks,
            RedactedReasoning => self.known.family == Family::Claude && self.reasons(),
            UnaskedSummary => format == Format::Responses && self.reasons(),
            TextBetween => format != Format::Chat,
            BlankText | BlankAnswer => {
                is_lax_chat || format == Format::Bedrock && self.known.family != Family::Claude
            }
            BadArguments => self.sends_broken_arguments(),
            NoArguments => streams_blocks || is_lax_chat || format == Format::Gemini,
            UsesUnderEndTurn => {
                matches!(format, Format::Chat | Format::Bedrock) || self.known.imitates_anthropic()
            }
            ToolStopWithoutUse => is_lax_chat || matches!(format, Format::Bedrock | Format::Gemini),
            TextUnderRequired => self.compatible && self.mode == Mode::Required,
            UseUnderNone => self.compatible && self.mode == Mode::None,
            SloppyIds => format == Format::Gemini,
            ReusedId => self.compatible,
            DuplicateId | EmptyId | OddId => is_lax_chat,
            EmptyDeltas => streams_blocks || is_lax_chat && self.stream,
            WholeCalls if format == Format::Responses => {
                self.stream && (self.compatible || self.model.contains("spark"))
            }
            WholeCalls => self.stream && (is_lax_chat || format == Format::Gemini),
            KeepAlives => self.stream && (is_lax_chat || format == Format::Anthropic),
            EmptyContent | Interleaved | IndexFromOne | SameIndex | NoIndex | RepeatedName
            | RepeatedId | EmptyFields | LateName | CallsAtFinish | RepeatedFinish | NoChoices => {
                is_lax_chat && self.stream
            }
            CancelInStream | KillInStream => self.stream,
            _ => self.stream || mark.group() != Group::Stream,
        }
    }
}

impl Tool {
    fn new(format: Format, tool: &format::Tool<'_>) -> Self {
        let mut schema = tool.schema.to_value();
        if format == Format::Gemini {
            as_json_schema(&mut schema);
        }
        if !schema.is_object() {
            schema = json!({});
        }
        schema["type"] = "object".into();
        let mut definition = json!({ "name": tool.name, "inputSchema": schema });
        if let Some(description) = &tool.description {
            definition["description"] = json!(description);
        }
        Self {
            name: tool.name.to_string(),
            definition: definition.to_string(),
            strict: tool.strict,
        }
    }
}

/// The functions that a Responses request groups, each with the name of its group. Those that wait
/// for a search are left out, and so are all if the request chooses among its tools.
fn in_namespaces(body: Json<'_>) -> impl Iterator<Item = (Json<'_>, format::Tool<'_>)> {
    let chooses = body.get("tool_choice").get("type").exists();
    let groups =
        body.get("tools").items().filter(move |it| it.get("type").is("namespace") && !chooses);
    groups.flat_map(|group| {
        let is_loaded =
            |it: &Json<'_>| it.get("type").is("function") && !it.get("defer_loading").is_true();
        group.get("tools").items().filter(is_loaded).filter_map(move |tool| {
            let [name, description, schema, strict] =
                tool.fields(["name", "description", "parameters", "strict"]);
            let (name, description) = (name.as_str()?, description.as_str());
            let strict = strict.raw() != "false";
            Some((group.get("name"), format::Tool { name, description, schema, strict }))
        })
    })
}

/// Gemini's own schemas have types in capitals, counts as strings and keys in either spelling.
fn as_json_schema(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    for (key, mut value) in std::mem::take(fields) {
        let mut words = key.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        let key = words.fold(first, |key, word| {
            let (initial, rest) = word.split_at(word.ceil_char_boundary(1));
            key + &initial.to_ascii_uppercase() + rest
        });
        match (&*key, &mut value) {
            ("type", Value::String(kind)) if kind == "TYPE_UNSPECIFIED" => continue,
            ("type", Value::String(kind)) => kind.make_ascii_lowercase(),
            ("items" | "additionalProperties", inner) => as_json_schema(inner),
            ("properties" | "$defs", Value::Object(inner)) => {
                inner.values_mut().for_each(as_json_schema)
            }
            ("anyOf", Value::Array(inner)) => inner.iter_mut().for_each(as_json_schema),
            (_, Value::String(count)) if key.starts_with("min") || key.starts_with("max") => {
                value = count.parse().unwrap_or_default();
            }
            _ => {}
        }
        if !value.is_null() || key == "const" {
            fields.insert(key, value);
        }
    }
}

/// About how many tokens `text` is.
pub(super) fn tokens(text: &str) -> u64 {
    text.len() as u64 / 4
}
