//! The sampling requests that a client is sent: legal in odd ways, or broken.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Offer;
use crate::{engine::choice::Choices, fuzz::mutate};

/// One request, as a failure file holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Case {
    #[serde(flatten)]
    pub offer: Offer,
    /// As JSON.
    pub params: String,
    /// Whether nothing in it gives a client, or its model, a reason to refuse.
    pub is_harmless: bool,
    /// On 2025-11-25, whether its id is a string.
    pub string_id: bool,
    /// On 2026-07-28.
    pub state: Option<String>,
    /// What is odd about it.
    pub oddities: Vec<String>,
}

impl Default for Case {
    fn default() -> Self {
        Self::plainest(Offer::default())
    }
}

impl Case {
    pub fn plainest(offer: Offer) -> Self {
        Self::choose(&mut Choices::from_bytes(&[]), offer)
    }

    pub fn choose(choices: &mut Choices<'_>, offer: Offer) -> Self {
        let mut writer = Writer { choices, oddities: Vec::new() };
        // Without tools, only `tools` and `toolChoice` are wrong for certain.
        let kind = writer
            .choices
            .pick("kind", if offer.has_tools { &[4, 0, 4, 2] } else { &[4, 3, 0, 1] });
        let rounds = if offer.has_tools {
            writer.choices.below("rounds", 4).max(usize::from(kind == 2))
        } else {
            0
        };
        let mut params = writer.request(rounds, offer.has_tools);
        match kind {
            1 if writer.odd("undeclared-tool-choice", 30) => {
                params["toolChoice"] = json!({ "mode": "auto" })
            }
            1 => {
                params["tools"] = json!([tool()]);
                writer.oddities.push("undeclared-tools".into());
            }
            2 => writer.unbalance(&mut params),
            _ => {}
        }
        let mut params = params.to_string();
        if kind == 3 {
            writer.choices.row("mutation", 0);
            let mut pick = |label, count| writer.choices.below(label, count);
            params = (0..4)
                .find_map(|_| mutate::once(&params, &mut pick))
                .unwrap_or(params)
                .replace(['\n', '\r'], "");
            writer.oddities.push("mutated".into());
        }

        writer.choices.row("envelope", 0);
        let is_stateless = offer.revision.is_stateless();
        let string_id = !is_stateless && writer.odd("string-id", 25);
        let states = [
            ("json-state", Some(r#"{ "z": 1.0, "a": [1e3, "\u00e9"] }"#.into())),
            ("padded-state", Some(" c3RhdGU+/w==\n".into())),
            ("unicode-state", Some("e\u{301} é 数据 🦀 %20 \\ \"".into())),
            ("long-state", Some("0123456789abcdef".repeat(1024))),
            ("no-state", None),
        ];
        let odd = states.into_iter().find(|(name, _)| is_stateless && writer.odd(name, 12));
        let state = odd.map_or(is_stateless.then(|| "c3RhdGU".into()), |(_, state)| state);
        Self { offer, params, is_harmless: kind == 0, string_id, state, oddities: writer.oddities }
    }
}

struct Writer<'a, 'c> {
    choices: &'a mut Choices<'c>,
    oddities: Vec<String>,
}

impl Writer<'_, '_> {
    fn odd(&mut self, name: &'static str, percent: u32) -> bool {
        let is_odd = self.choices.chance(name, percent);
        if is_odd && !self.oddities.iter().any(|other| other == name) {
            self.oddities.push(name.into());
        }
        is_odd
    }

    fn request(&mut self, rounds: usize, has_tools: bool) -> Value {
        let mut params = json!({ "maxTokens": 100 });
        let mut messages = vec![json!({ "role": "user", "content": text("Add 2 and 3.") })];
        if has_tools {
            params["tools"] = json!([tool()]);
            if self.odd("empty-tool-choice", 10) {
                params["toolChoice"] = json!({});
            }
            if self.odd("draft-07-schema", 10) {
                params["tools"][0]["inputSchema"]["$schema"] =
                    "http://json-schema.org/draft-07/schema#".into();
            }
            if self.odd("array-of-text", 15) {
                messages[0]["content"] = json!([text("Add 2"), text("and 3.")]);
            }
        }
        if self.odd("two-user-messages", 10) {
            messages.push(json!({ "role": "user", "content": text("Please.") }));
        }
        if self.odd("settings", 15) {
            (params["systemPrompt"], params["temperature"]) = ("Be brief.".into(), 0.into());
            (params["stopSequences"], params["includeContext"]) = (json!(["END"]), "none".into());
            params["modelPreferences"] = json!({ "hints": [{ "name": "any" }], "costPriority": 1 });
        }
        if self.odd("unknown-fields", 15) {
            for object in [&mut params, &mut messages[0]] {
                object["example.com/extra"] = json!([1]);
            }
        }
        (0..rounds).for_each(|round| messages.extend(self.round(round)));
        params["messages"] = messages.into();
        params
    }

    fn round(&mut self, round: usize) -> [Value; 2] {
        self.choices.row("round", 0);
        let ids: Vec<_> = (0..=self.choices.below("calls", 3))
            .map(|call| format!("call_{round}_{call}"))
            .collect();
        let tool_use = |id| json!({ "type": "tool_use", "id": id, "name": "sum_values", "input": { "values": [2, 3] } });
        let result = |id| json!({ "type": "tool_result", "toolUseId": id, "content": [text("5")] });
        let (mut uses, mut results): (Vec<_>, Vec<_>) =
            ids.iter().map(|id| (tool_use(id), result(id))).unzip();
        if self.odd("failed-result", 20) {
            results[0]["isError"] = true.into();
        }
        if self.odd("empty-result", 10) {
            results[0]["content"] = json!([]);
        }
        if self.odd("structured-result", 10) {
            results[0]["structuredContent"] = json!({ "sum": 5 });
        }
        if self.odd("use-meta", 10) {
            uses[0]["_meta"] = json!({ "example.com/signature": "c2ln" });
        }
        if ids.len() > 1 && self.odd("results-reordered", 30) {
            results.reverse();
        }
        if self.odd("text-beside-uses", 15) {
            uses.insert(0, text("Let me check."));
        }
        [("assistant", uses), ("user", results)].map(|(role, mut blocks)| {
            let is_lone = blocks.len() == 1 && self.odd("lone-block", 20);
            json!({ "role": role, "content": if is_lone { blocks.remove(0) } else { blocks.into() } })
        })
    }

    /// Breaks one round, which need not be the last.
    fn unbalance(&mut self, params: &mut Value) {
        self.choices.row("unbalance", 0);
        let Some(messages) = params["messages"].as_array_mut() else { return };
        let ends: Vec<_> =
            (1..messages.len()).filter(|&at| messages[at - 1]["role"] == "assistant").collect();
        let Some(&at) = ends.iter().rev().nth(self.choices.below("rounds back", ends.len())) else {
            return;
        };
        let content = messages[at]["content"].take();
        let mut results = content.as_array().cloned().unwrap_or(vec![content]);
        let user = |content: Vec<Value>| json!({ "role": "user", "content": content });
        let several = u32::from(results.len() > 1);
        let (name, instead) = match self.choices.pick("how", &[1, 1, 1, 1, 1, several, several]) {
            0 => ("no-results", Vec::new()),
            1 => ("text-beside-results", vec![user([results, vec![text("Go on.")]].concat())]),
            2 => ("text-before-results", vec![user(vec![text("Go on.")]), user(results)]),
            3 => {
                results[0]["toolUseId"] = "another".into();
                ("wrong-result-id", vec![user(results)])
            }
            4 => {
                results
                    .push(json!({ "type": "tool_result", "toolUseId": "another", "content": [] }));
                ("extra-result", vec![user(results)])
            }
            5 => ("missing-result", vec![user(results.split_off(1))]),
            _ => ("split-results", results.into_iter().map(|result| user(vec![result])).collect()),
        };
        messages.splice(at..=at, instead);
        self.oddities.push(name.into());
    }
}

fn text(words: &str) -> Value {
    json!({ "type": "text", "text": words })
}

fn tool() -> Value {
    let properties = json!({ "values": { "type": "array", "items": { "type": "number" } } });
    json!({ "name": "sum_values", "description": "Add numbers", "inputSchema": { "type": "object", "properties": properties } })
}

#[cfg(test)]
mod tests {
    use samploop::{
        admit,
        protocol::{Capabilities, Document, Peer, Revision},
    };

    use super::*;

    #[test]
    fn harmless_cases_break_no_rule_and_the_other_written_ones_do() {
        for seed in 0..2000 {
            let revision = [Revision::V2025_11_25, Revision::V2026_07_28][seed as usize % 2];
            let offer = Offer { revision, has_tools: seed % 4 < 2 };
            let case = Case::choose(&mut Choices::seeded(seed), offer);
            let params = Document::parse(&case.params).unwrap();
            let capabilities = Capabilities { tools: offer.has_tools, ..Capabilities::BASIC };
            let findings = admit::request(params.root(), &Peer { revision, capabilities }.into());
            let is_mutated = case.oddities.iter().any(|name| name == "mutated");
            assert!(
                is_mutated || findings.is_empty() == case.is_harmless,
                "{case:?}: {findings:?}"
            );
        }
    }
}
