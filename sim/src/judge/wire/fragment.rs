//! What people save without its JSON-RPC envelope: params, a history, a result or a provider's body.

use samploop::{
    admit::{self, Context, Party, Rule},
    protocol::{Document, Json, Kind, Mode},
};

use super::{Audit, Unjudged, sampling::Origin, skip::Skip, stateless::StatelessCall};
use crate::formats::{self, Format, Route};

impl Audit {
    /// Returns false if `part` is none of them. Programs log much JSON that shares a key with one.
    pub(super) fn fragment(&mut self, part: Json<'_>, skip: Option<&Skip<'_>>) -> bool {
        let [messages, max_tokens, tools, requests, state] =
            part.fields(["messages", "maxTokens", "tools", "inputRequests", "requestState"]);
        if is_framework_history(part) || is_framework_history(messages) || has_no_content(part) {
            return false;
        } else if let Some(format) = Format::of(part) {
            self.provider_body(&format.into(), part);
        } else if is_history(messages)
            || max_tokens.exists() && (messages.exists() || tools.kind() == Kind::Array)
        {
            self.lone_request(part, part, skip);
        } else if is_history(part) {
            self.history(part);
        } else if requests.exists() || state.exists() {
            self.stateless_result(StatelessCall::unseen(), part, skip);
        } else if is_result(part) {
            self.tally.lone_reply();
            self.admit_reply(part, Mode::Auto, None);
        } else {
            return false;
        }
        true
    }

    /// A request without an id, to which no reply can come.
    pub(super) fn lone_request(
        &mut self,
        near: Json<'_>,
        params: Json<'_>,
        skip: Option<&Skip<'_>>,
    ) {
        let run = self.open_run(Default::default());
        self.sampling_request(near, params, Context::default(), Origin::Run(run), skip);
        self.dismiss(run);
        self.coverage.lone_request = true;
    }

    fn history(&mut self, messages: Json<'_>) {
        const BEFORE: &str = r#"{"maxTokens":0,"messages":"#;
        let first = self.fresh.len();
        let params = [BEFORE, messages.raw(), "}"].concat();
        // It fails only at the very limit of nesting, and then the params are reported as missing.
        let params = Document::parse(&params);
        self.lone_request(messages, params.as_ref().map_or(Json::ABSENT, Document::root), None);
        for (_, finding) in &mut self.fresh[first..] {
            finding.offset = messages.offset() + finding.offset.saturating_sub(BEFORE.len());
        }
    }

    /// The agent that built the history stands where the server does.
    pub(super) fn provider_body(&mut self, route: &Route, body: Json<'_>) {
        let mut judged = formats::judge(route, body);
        let mut findings = std::mem::take(&mut judged.findings);
        if let Ok(params) = Document::parse(&judged.params) {
            let context = Context { policy: Some(&self.policy), ..Context::default() };
            let of_results = admit::request(params.root(), &context)
                .into_iter()
                .filter(|finding| matches!(finding.rule, Rule::SensitiveData | Rule::ResultBudget));
            findings.extend(of_results.map(|finding| admit::Finding {
                offset: judged.origin(finding.offset),
                ..finding
            }));
        }
        self.fresh.extend(findings.into_iter().map(|finding| (Party::Server, finding)));
        self.by_agent = true;
        self.tally.request();
        self.coverage.formats.insert(route.format);
        self.coverage.unjudged.extend(judged.stored.then_some(Unjudged::StoredHistory));
        self.coverage.unjudged.extend((body.kind() == Kind::Array).then_some(Unjudged::NoSettings));
    }
}

/// Whether `list` is an array of sampling messages, however faulty.
fn is_history(list: Json<'_>) -> bool {
    const TYPES: [&str; 5] = ["text", "image", "audio", "tool_use", "tool_result"];
    let messages = list.items().filter(|message| !message.get("jsonrpc").exists());
    let mut blocks = messages.flat_map(|message| message.get("content").one_or_many());
    blocks.any(|block| TYPES.iter().any(|kind| block.get("type").is(kind)))
}

/// Whether `list` holds messages in a framework's own form, which no peer is sent as they are.
fn is_framework_history(list: Json<'_>) -> bool {
    const KEYS: [&str; 4] = ["toolCallId", "stopReason", "condenseParent", "truncationParent"];
    list.items().any(|message| {
        let mut blocks = message.get("content").items();
        message.fields(KEYS).iter().any(|field| field.exists() && field.kind() != Kind::Null)
            || blocks.any(|block| block.get("toolCallId").exists())
            || message.get("tool_calls").items().any(is_ollamas_call)
    })
}

/// Ollama's own API looks like Chat Completions, but has no type, and an object of arguments.
fn is_ollamas_call(call: Json<'_>) -> bool {
    !call.get("type").exists() && call.get("function").get("arguments").kind() == Kind::Object
}

/// Whether `part` is an array of messages that keep their words under a name of their own.
fn has_no_content(part: Json<'_>) -> bool {
    let keys = ["content", "parts", "type", "tool_calls"];
    let has_content = |message: Json<'_>| message.fields(keys).iter().any(|field| field.exists());
    part.kind() == Kind::Array && !part.items().any(has_content)
}

/// Whether `part` is a sampling result, and not a provider's response or a framework's message.
fn is_result(part: Json<'_>) -> bool {
    let [role, content, model, stop] = part.fields(["role", "content", "model", "stopReason"]);
    let foreign = part.fields(["type", "stop_reason", "api", "tool_calls"]);
    let has_blocks = matches!(content.kind(), Kind::Object | Kind::Array);
    (stop.exists() && content.exists() || role.exists() && model.exists() && has_blocks)
        && !foreign.iter().any(|field| field.exists())
}

/// Whether an array that starts with `value` is one history, and not a log of many messages.
pub(crate) fn starts_history(value: Json<'_>) -> bool {
    let [role, content, parts, jsonrpc] = value.fields(["role", "content", "parts", "jsonrpc"]);
    let [kind, call] = value.fields(["type", "call_id"]);
    let is_item = call.exists() || kind.is("reasoning") || kind.is("item_reference");
    !jsonrpc.exists()
        && (role.is("user")
            || role.is("assistant")
            || content.exists() && role.exists()
            || parts.exists()
            || is_item
            || content.one_or_many().any(|block| block.get("type").exists()))
}
