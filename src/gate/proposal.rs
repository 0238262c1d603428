//! One request, from admission through approval to the review of its reply.

use std::{borrow::Cow, sync::Arc};

use compact_str::CompactString;
use smallvec::SmallVec;

use super::{Limits, model};
use crate::{
    admit::{self, Context, Finding, Level, Rule},
    protocol::{Block, Document, Json, Mode, Revision, RpcError, WriteJson},
};

#[derive(Debug)]
pub(super) struct Rules {
    pub server: String,
    pub limits: Limits,
}

/// The effective request: what the model will be sent if it is approved.
#[derive(Debug)]
pub struct Proposal<'a> {
    rules: Arc<Rules>,
    revision: Revision,
    params: Cow<'a, str>,
    tools: SmallVec<[CompactString; 4]>,
    mode: Mode,
    max_tokens: u64,
    model: Option<String>,
}

/// What a person, or a policy in their place, makes of a request or a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Let it through as shown.
    Approve,
    /// Use this JSON instead. It is held to the same rules and limits.
    Edit(String),
    /// Answer the server with error -1.
    Deny,
}

/// Leave to sample one exact request, once.
#[derive(Debug)]
pub struct Approved<'a> {
    request: Proposal<'a>,
    /// The server's own mode, to which it will hold the reply whatever an edit says.
    asked: Mode,
    /// The tools that an edit took away, which the server would still run.
    removed: Vec<CompactString>,
}

impl<'a> Proposal<'a> {
    pub(super) fn new(
        rules: Arc<Rules>,
        params: Json<'a>,
        revision: Revision,
    ) -> Result<Self, RpcError> {
        let limits = &rules.limits;
        let context = Context {
            revision: Some(revision),
            capabilities: Some(limits.capabilities),
            policy: None,
        };
        if let Some(finding) = first_must(admit::request(params, &context)) {
            let code = if finding.rule == Rule::MissingSamplingCapability {
                RpcError::METHOD_NOT_FOUND
            } else {
                RpcError::INVALID_PARAMS
            };
            return Err(RpcError::new(code, describe(&finding, params)));
        }

        let mode = Mode::of(params);
        let [messages, offered, asked, preferences] =
            params.fields(["messages", "tools", "maxTokens", "modelPreferences"]);
        let is_round = |message: &Json<'_>| tool_names(*message).next().is_some();
        if mode != Mode::None
            && offered.exists()
            && messages.items().count() as u64 >= limits.max_rounds
            && messages.items().filter(is_round).count() as u64 >= limits.max_rounds
        {
            let message = format!(
                "This client allows {} rounds of tool use. Ask with toolChoice none.",
                limits.max_rounds
            );
            return Err(RpcError::new(RpcError::DENIED, message));
        }
        let allowed = || offered.items().filter(|tool| limits.allows(tool.get("name")));
        let tools: SmallVec<_> = allowed()
            .filter_map(|tool| tool.get("name").as_str().map(CompactString::from))
            .collect();
        let withheld = tools.len() < offered.items().count();
        if withheld && tools.is_empty() && mode == Mode::Required {
            return Err(RpcError::new(
                RpcError::DENIED,
                "This client allows none of the tools that the request requires.",
            ));
        }

        let asked = asked.as_i64().map_or(0, |asked| asked.max(0).unsigned_abs());
        let max_tokens = asked.min(limits.max_tokens);
        let mut effective = Cow::Borrowed(params.raw());
        if withheld || max_tokens < asked {
            let mut text = String::new();
            for (key, value) in params.members() {
                text.raw(if text.is_empty() { "{" } else { "," }).json(key).raw(":");
                match key.as_str().as_deref() {
                    Some("maxTokens") => text.number(max_tokens),
                    Some("tools") => text.array(allowed(), WriteJson::json),
                    _ => text.json(value),
                };
            }
            effective = Cow::Owned(text + "}");
        }
        let model = model::select(&limits.models, preferences).map(|model| model.name.clone());
        Ok(Self { rules, revision, params: effective, tools, mode, max_tokens, model })
    }

    /// The server that asks.
    pub fn server(&self) -> &str {
        &self.rules.server
    }

    /// The whole request as JSON, with its system prompt and messages.
    pub fn params(&self) -> &str {
        &self.params
    }

    /// The whole request as a `T`.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        crate::protocol::parse_as(&self.params)
    }

    /// The names of the tools that the model will see.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(CompactString::as_str)
    }

    /// The request's `toolChoice`.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// `maxTokens`, after the client's ceiling.
    pub fn max_tokens(&self) -> u64 {
        self.max_tokens
    }

    /// The model chosen from [`Limits::models`].
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The limits that were applied.
    pub fn limits(&self) -> &Limits {
        &self.rules.limits
    }

    /// Applies the approver's decision.
    pub fn decide(self, decision: Decision) -> Result<Approved<'a>, RpcError> {
        let Some(edit) = decision.into_edit("request")? else {
            return Ok(Approved { asked: self.mode, removed: Vec::new(), request: self });
        };
        let params = Document::parse(&edit).map_err(|error| bad_edit(&error))?;
        let edited = Proposal::new(self.rules, params.root(), self.revision)
            .map_err(|error| bad_edit(&error.message))?;
        let removed = self
            .tools
            .into_iter()
            .filter(|tool| edited.mode == Mode::None || !edited.tools.contains(tool))
            .collect();
        let request = Proposal { params: Cow::Owned(edited.params.into_owned()), ..edited };
        Ok(Approved { request, asked: self.mode, removed })
    }
}

impl<'a> Approved<'a> {
    /// The request that was approved.
    pub fn request(&self) -> &Proposal<'a> {
        &self.request
    }

    /// The `params` to sample, as JSON.
    pub fn params(&self) -> &str {
        &self.request.params
    }

    /// Refuses a reply that breaks the specification or uses a tool that the client withheld.
    pub fn review(&self, reply: Json<'_>) -> Result<(), RpcError> {
        if let Some(finding) =
            first_must(admit::reply(reply, self.asked, Some(self.request.revision)))
        {
            return Err(RpcError::new(
                RpcError::INTERNAL,
                format!("The model's reply was refused. {}", describe(&finding, reply)),
            ));
        }
        let restricts =
            self.request.rules.limits.allowed_tools.is_some() || !self.removed.is_empty();
        if restricts
            && !tool_names(reply).all(|name| {
                self.request.rules.limits.allows(name)
                    && self.removed.iter().all(|removed| !name.is(removed))
            })
        {
            return Err(RpcError::new(
                RpcError::DENIED,
                "The model used a tool that this client does not allow.",
            ));
        }
        Ok(())
    }

    /// Applies the reviewer's decision on a [reviewed](Self::review) `reply`, and uses up the
    /// approval. Returns the result to send.
    pub fn release(self, reply: String, decision: Decision) -> Result<String, RpcError> {
        let Some(edit) = decision.into_edit("reply")? else { return Ok(reply) };
        self.review(Document::parse(&edit).map_err(|error| bad_edit(&error))?.root())?;
        Ok(edit)
    }
}

impl Decision {
    fn into_edit(self, what: &str) -> Result<Option<String>, RpcError> {
        match self {
            Self::Approve => Ok(None),
            Self::Edit(edit) => Ok(Some(edit)),
            Self::Deny => Err(RpcError::new(
                RpcError::DENIED,
                format!("The user rejected the sampling {what}."),
            )),
        }
    }
}

/// Whatever is merely odd is legal, and passes.
fn first_must(findings: Vec<Finding>) -> Option<Finding> {
    findings.into_iter().find(|finding| finding.level == Level::Must)
}

fn describe(finding: &Finding, root: Json<'_>) -> String {
    format!("{} at {:?}: {}", finding.rule, root.pointer_to(finding.offset), finding.message)
}

fn bad_edit(cause: &dyn std::fmt::Display) -> RpcError {
    RpcError::new(RpcError::INTERNAL, format!("The client's edit is not valid: {cause}"))
}

fn tool_names(message: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    message.get("content").one_or_many().filter_map(|block| match Block::read(block) {
        Block::ToolUse { name, .. } => Some(name),
        _ => None,
    })
}
