//! What a provider may send, and one response as a failure file keeps it.

use axum::response::{IntoResponse, Response};
use samploop::{machine::Usage, protocol::Document, provider::Api};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Asked, endpoint};
use crate::mark::Mark;

/// Whether `api` is known to send `fault`.
pub(super) fn sends(api: Api, fault: Mark) -> bool {
    match fault {
        Mark::RateLimited
        | Mark::NeverStops
        | Mark::UnknownTool
        | Mark::InvalidInput
        | Mark::TextBesideUses
        | Mark::TruncatedCall
        | Mark::TruncatedAnswer => true,
        Mark::BadArguments | Mark::UsesUnderEndTurn => api != Api::Anthropic,
        // Some of these servers number calls from zero in each reply, or ignore tool_choice.
        Mark::ReusedId | Mark::UseUnderNone | Mark::TextUnderRequired => api == Api::Compatible,
        _ => false,
    }
}

/// The faults that some provider sends.
pub(crate) fn reachable() -> Vec<Mark> {
    Mark::ALL.iter().copied().filter(|&mark| sends(Api::Compatible, mark)).collect()
}

/// One response of the provider's.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The tools that it calls, of those that were on offer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// For readers only, so a file still opens when a fault is renamed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub injected: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    /// A sampling result.
    Reply(Value),
    Status(u16),
}

impl Outcome {
    pub fn blocks(&self) -> impl Iterator<Item = &Value> {
        let content =
            if let Self::Reply(result) = self { result["content"].as_array() } else { None };
        content.into_iter().flatten()
    }
}

impl Step {
    pub fn marks(&self) -> Vec<Mark> {
        let named = |name: &String| Mark::ALL.iter().copied().find(|mark| mark.name() == name);
        self.injected.iter().filter_map(named).collect()
    }

    pub fn applies_to(&self, asked: &Asked<'_>) -> bool {
        let tools = asked.params.root().get("tools");
        self.needs.iter().all(|name| tools.items().any(|tool| tool.get("name").is(name)))
            && self.marks().into_iter().all(|mark| sends(asked.api, mark))
    }

    pub fn response(&self, asked: &Asked<'_>) -> anyhow::Result<Response> {
        let result = match &self.outcome {
            Outcome::Status(status) => {
                return Ok(endpoint::error(asked.api, *status, "Try again."));
            }
            Outcome::Reply(result) => result.to_string(),
        };
        let tokens = |text: &str| text.len() as u64 / 4;
        let usage =
            Usage { input_tokens: tokens(asked.body.root().raw()), output_tokens: tokens(&result) };
        let body = asked.incoming.respond(Document::parse(&result)?.root(), usage)?;
        Ok(([("content-type", asked.incoming.content_type())], body).into_response())
    }
}
