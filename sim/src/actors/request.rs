//! The server as a client meets it: one sampling request, legal in odd ways or broken.

use std::rc::Rc;

use samploop::{Mode, protocol::Revision};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ToolSpec,
    model::{Habits, Model, Prompt},
    mutate,
};
use crate::{
    engine::{Step, choice::Choices},
    mark::{Group, Mark, MarkSet},
};

const TOOL: &str = r#"{"name":"sum_values","description":"Add numbers","inputSchema":{"type":"object","properties":{"values":{"type":"array","items":{"type":"number"}}},"required":["values"]}}"#;

/// A revision on which a client samples, and how.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub revision: Revision,
    pub has_tools: bool,
}

/// One request, as a failure file holds it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Request {
    #[serde(flatten)]
    pub offer: Offer,
    /// As JSON. `None` on 2026-07-28, if only the state is sent.
    pub params: Option<String>,
    /// Whether nothing in it gives a client, or its model, a reason to refuse.
    pub is_harmless: bool,
    /// On 2025-11-25, whether its id is a string.
    pub string_id: bool,
    /// On 2026-07-28.
    pub state: Option<String>,
}

impl Default for Offer {
    fn default() -> Self {
        Self { revision: Revision::V2025_11_25, has_tools: true }
    }
}

impl Offer {
    /// The faults that apply to such a client.
    pub fn faults(self) -> MarkSet {
        use Mark::*;
        let applies = |&mark: &Mark| match mark {
            OddServerIds => !self.revision.is_stateless(),
            OddState | NoState | StateOnly => self.revision.is_stateless(),
            UndeclaredTools => !self.has_tools,
            UnbalancedHistory | ToolError | EmptyResult | StructuredResult | OutOfOrder => {
                self.has_tools
            }
            // A history has no stop reasons.
            UsesUnderEndTurn | NoStopReason => false,
            _ => mark.group() == Group::Request || mark.is_harmless() && self.has_tools,
        };
        MarkSet::ALL.iter().filter(applies).collect()
    }
}

pub(crate) struct Requester {
    tools: [Rc<ToolSpec>; 1],
}

impl Default for Requester {
    fn default() -> Self {
        Self { tools: [Rc::new(ToolSpec::from_definition(TOOL))] }
    }
}

impl Requester {
    pub fn request(&self, choices: &mut Choices<'_>, offer: Offer) -> Step<Request> {
        choices.allow(offer.faults());
        let menu = [
            (Mark::UndeclaredTools, 6),
            (Mark::UnbalancedHistory, 6),
            (Mark::MutatedRequest, 2),
            (Mark::StateOnly, 1),
        ];
        let fault = choices.fault("request", 90, &menu);
        let params = (fault != Some(Mark::StateOnly)).then(|| self.params(choices, offer, fault));

        choices.row("envelope", 0);
        let string_id = choices.strikes(Mark::OddServerIds, 40);
        let menu = [(Mark::OddState, 4), (Mark::NoState, u32::from(params.is_some()))];
        let state = match choices.fault("state", 60, &menu) {
            Some(Mark::NoState) => None,
            Some(_) => Some(odd_state(choices)),
            None => offer.revision.is_stateless().then(|| "c3RhdGU".into()),
        };
        let is_harmless = matches!(fault, None | Some(Mark::StateOnly));
        let action = Request { offer, params, is_harmless, string_id, state };
        let mut marks = choices.take_marks();
        marks.sort_unstable();
        marks.dedup();
        Step { action, marks }
    }

    fn params(&self, choices: &mut Choices<'_>, offer: Offer, fault: Option<Mark>) -> String {
        let least = usize::from(fault == Some(Mark::UnbalancedHistory));
        let rounds = if offer.has_tools { choices.below("rounds", 4).max(least) } else { 0 };
        let mut params = settings(choices, offer);
        let mut messages = prompt(choices, offer);
        if choices.strikes(Mark::UnknownFields, 25) {
            params["example.com/extra"] = json!([1]);
            messages[0]["example.com/extra"] = json!([1]);
        }
        if fault == Some(Mark::UndeclaredTools) {
            match choices.vary("undeclared", 3) {
                0 | 1 => params["tools"] = tools(),
                _ => params["toolChoice"] = json!({ "mode": "auto" }),
            }
        }
        let back = choices.vary("rounds back", rounds * least);
        let mut model = Model::default();
        for round in (0..rounds).rev() {
            choices.row("round", 0);
            let (uses, results) = self.round(choices, &mut model, offer);
            messages.push(json!({ "role": "assistant", "content": uses }));
            if fault == Some(Mark::UnbalancedHistory) && round == back {
                messages.extend(unbalanced(choices, results));
            } else if results.len() == 1 && choices.strikes(Mark::LoneBlock, 30) {
                messages.push(user(&results[0]));
            } else {
                messages.push(user(results));
            }
        }
        params["messages"] = messages.into();
        let params = params.to_string();
        if fault != Some(Mark::MutatedRequest) {
            return params;
        }
        choices.row("mutation", 0);
        let mut pick = |label, count| choices.below(label, count);
        let mutated = (0..4).find_map(|_| mutate::once(&params, &mut pick));
        mutated.unwrap_or(params).replace(['\n', '\r'], "")
    }

    /// The content of the model's message, and a result for each of its uses.
    fn round(
        &self,
        choices: &mut Choices<'_>,
        model: &mut Model,
        offer: Offer,
    ) -> (Value, Vec<Value>) {
        let habits = Habits { use_percent: 100, calls: 1..=3, blatant_only: true };
        let (revision, tools) = (offer.revision, &self.tools);
        let prompt = Prompt { revision, mode: Mode::Required, offered: tools, catalog: tools };
        let mut reply = model.reply(choices, &habits, &prompt);
        let result =
            |id: &str| json!({ "type": "tool_result", "toolUseId": id, "content": [text("5")] });
        let mut results: Vec<_> = reply.calls_mut().map(|call| result(&call.id)).collect();
        if choices.strikes(Mark::ToolError, 30) {
            results[0]["isError"] = true.into();
        }
        if choices.strikes(Mark::EmptyResult, 20) {
            results[0]["content"] = json!([]);
        }
        if choices.strikes(Mark::StructuredResult, 20) {
            results[0]["structuredContent"] = json!({ "sum": 5 });
        }
        if results.len() > 1 && choices.strikes(Mark::OutOfOrder, 50) {
            results.reverse();
        }
        let mut reply: Value = serde_json::from_str(&reply.sampling()).unwrap_or_default();
        (reply["content"].take(), results)
    }
}

fn settings(choices: &mut Choices<'_>, offer: Offer) -> Value {
    let mut params = json!({ "maxTokens": 100 });
    if offer.has_tools {
        params["tools"] = tools();
    }
    if choices.strikes(Mark::OddSettings, 40) {
        match choices.vary("settings", if offer.has_tools { 3 } else { 1 }) {
            0 => {
                params["systemPrompt"] = "Be brief.".into();
                params["temperature"] = 0.into();
                params["stopSequences"] = json!(["END"]);
                params["includeContext"] = "none".into();
                params["modelPreferences"] =
                    json!({ "hints": [{ "name": "any" }], "costPriority": 1 });
            }
            1 => params["toolChoice"] = json!({}),
            _ => {
                let draft = "http://json-schema.org/draft-07/schema#";
                params["tools"][0]["inputSchema"]["$schema"] = draft.into();
            }
        }
    }
    params
}

fn prompt(choices: &mut Choices<'_>, offer: Offer) -> Vec<Value> {
    if !choices.strikes(Mark::SplitPrompt, 35) {
        return vec![user(text("Add 2 and 3."))];
    }
    let parts = [text("Add 2"), text("and 3.")];
    // A client without tools may not know arrays of blocks.
    let is_array = offer.has_tools && choices.vary("array", 2) == 1;
    if is_array { vec![user(&parts)] } else { parts.map(user).into() }
}

/// The messages that stand in place of one that holds just these `results`.
fn unbalanced(choices: &mut Choices<'_>, mut results: Vec<Value>) -> Vec<Value> {
    let several = u32::from(results.len() > 1);
    match choices.pick("imbalance", &[1, 1, 1, 1, 1, several, several]) {
        0 => return Vec::new(),
        1 => results.push(text("Go on.")),
        2 => return vec![user([text("Go on.")]), user(results)],
        3 => results[0]["toolUseId"] = "another".into(),
        4 => results.push(json!({ "type": "tool_result", "toolUseId": "another", "content": [] })),
        5 => results.truncate(1),
        _ => return results.into_iter().map(|result| user([result])).collect(),
    }
    vec![user(results)]
}

fn odd_state(choices: &mut Choices<'_>) -> String {
    match choices.vary("odd state", 4) {
        0 => r#"{ "z": 1.0, "a": [1e3, "\u00e9"] }"#.into(),
        1 => " c3RhdGU+/w==\n".into(),
        2 => "e\u{301} é 数据 🦀 %20 \\ \"".into(),
        _ => "0123456789abcdef".repeat(1024),
    }
}

fn tools() -> Value {
    json!([serde_json::from_str::<Value>(TOOL).unwrap_or_default()])
}

fn user(content: impl Serialize) -> Value {
    json!({ "role": "user", "content": content })
}

fn text(words: &str) -> Value {
    json!({ "type": "text", "text": words })
}

#[cfg(test)]
mod tests {
    use samploop::{
        admit,
        protocol::{Capabilities, Document, Peer},
    };

    use super::*;

    #[test]
    fn harmless_requests_break_no_rule_and_every_fault_is_delivered() {
        let requester = Requester::default();
        for revision in [Revision::V2025_11_25, Revision::V2026_07_28] {
            for has_tools in [true, false] {
                let (offer, mut delivered) = (Offer { revision, has_tools }, MarkSet::default());
                for seed in 0..500 {
                    let Step { action, marks } =
                        requester.request(&mut Choices::seeded(seed), offer);
                    delivered = delivered.union(marks.iter().copied().collect());
                    let Some(params) = &action.params else { continue };
                    let capabilities = Capabilities { tools: has_tools, ..Capabilities::BASIC };
                    let peer = Peer { revision, capabilities }.into();
                    let findings = admit::request(Document::parse(params).unwrap().root(), &peer);
                    assert!(
                        marks.contains(&Mark::MutatedRequest)
                            || findings.is_empty() == action.is_harmless,
                        "{action:?}: {findings:?}"
                    );
                }
                assert_eq!(delivered, offer.faults());
            }
        }
    }
}
