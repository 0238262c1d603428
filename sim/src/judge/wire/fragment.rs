//! What people save without its JSON-RPC envelope: params, a history, a result or a provider's body.

use samploop::{
    admit::{self, Context, Party, Rule},
    protocol::{Document, Json, Kind, Mode},
};

use super::{Audit, sampling::Origin, skip::Skip, stateless::StatelessCall};
use crate::formats::{self, Format};

impl Audit {
    /// Returns false if `part` is none of them. Programs log much JSON that shares a key with one.
    pub(super) fn fragment(&mut self, part: Json<'_>, skip: Option<&Skip<'_>>) -> bool {
        let [messages, max_tokens, tools, requests, state] =
            part.fields(["messages", "maxTokens", "tools", "inputRequests", "requestState"]);
        let [role, content, model, stop] = part.fields(["role", "content", "model", "stopReason"]);
        if let Some(format) = Format::of(part).filter(|_| part.kind() == Kind::Object) {
            self.provider_body(format, part);
        } else if is_history(messages)
            || max_tokens.exists() && (messages.exists() || tools.kind() == Kind::Array)
        {
            self.lone_request(part, part, skip);
        } else if is_history(part) {
            self.history(part);
        } else if requests.exists() || state.exists() {
            self.stateless_result(StatelessCall::unseen(), part, skip);
        } else if content.exists() && (stop.exists() || role.exists() && model.exists()) {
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
    fn provider_body(&mut self, format: Format, body: Json<'_>) {
        let mut incoming = formats::judge(&format.into(), body);
        let mut findings = std::mem::take(&mut incoming.findings);
        if let Ok(params) = Document::parse(&incoming.params) {
            let context = Context { policy: Some(&self.policy), ..Context::default() };
            let of_results = admit::request(params.root(), &context)
                .into_iter()
                .filter(|finding| matches!(finding.rule, Rule::SensitiveData | Rule::ResultBudget));
            findings.extend(of_results.map(|finding| admit::Finding {
                offset: incoming.origin(finding.offset),
                ..finding
            }));
        }
        self.fresh.extend(findings.into_iter().map(|finding| (Party::Server, finding)));
        self.tally.request();
    }
}

/// Whether `list` is an array of sampling messages, however faulty.
fn is_history(list: Json<'_>) -> bool {
    list.items().any(is_sampling_message)
}

pub(crate) fn is_sampling_message(value: Json<'_>) -> bool {
    let [role, content, jsonrpc] = value.fields(["role", "content", "jsonrpc"]);
    !jsonrpc.exists()
        && (role.is("user")
            || role.is("assistant")
            || content.exists() && role.exists()
            || content.one_or_many().any(|block| block.get("type").exists()))
}
