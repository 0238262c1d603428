//! Transcripts from choices: mostly balanced, and made of the values that adapters get wrong.

use serde_json::{Value, json};

use crate::engine::choice::Choices;

const TEXTS: [&str; 10] = [
    "Hello.",
    "5",
    "two\nlines, \"quotes\", a \\ and \u{0}",
    "  naïve 🦀 ",
    "",
    "\n",
    "[tool error]",
    "[tool result]\nfine",
    "[An image, which follows the tool results.]",
    r#"{"n":1}"#,
];
const NAMES: [&str; 6] = [
    "sum",
    "files.read",
    "files_read",
    "files/read",
    "größe",
    "a_name_that_runs_on_past_the_sixty_four_characters_that_some_allow",
];
const IDS: [&str; 6] = [
    "call_0",
    "toolu_01A",
    "functions.sum:0",
    "functions.sum.0",
    "an_id_that_runs_on_past_forty_characters_1",
    "an_id_that_runs_on_past_forty_characters_2",
];
const STOPS: [&str; 5] = ["endTurn", "toolUse", "maxTokens", "stopSequence", "refusal"];

/// Sampling params or a sampling result, as `choices` decide. Fewer bytes give a plainer one.
pub fn generate(choices: &[u8]) -> String {
    transcript(&mut Choices::from_bytes(choices))
}

pub(super) fn transcript(choices: &mut Choices<'_>) -> String {
    let mut source = Source(choices);
    if source.one_in(3) { source.result() } else { source.params() }.to_string()
}

struct Source<'s, 'a>(&'s mut Choices<'a>);

impl Source<'_, '_> {
    fn below(&mut self, bound: usize) -> usize {
        self.0.below("value", bound)
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    fn pick<T: Clone, const N: usize>(&mut self, options: [T; N]) -> T {
        options[self.below(N)].clone()
    }

    fn several(&mut self, least: usize, item: fn(&mut Self) -> Value) -> Vec<Value> {
        (0..least + self.below(3)).map(|_| item(self)).collect()
    }

    fn text(&mut self) -> Value {
        json!({ "type": "text", "text": self.pick(TEXTS) })
    }

    fn block(&mut self) -> Value {
        let data = self.pick(["AAAA", "iVBORw0KGgo="]);
        match self.below(64) {
            0..50 => self.text(),
            50..62 => json!({ "type": "image", "mimeType": "image/png", "data": data }),
            62 => json!({ "type": "image", "mimeType": "image/tiff", "data": data }),
            _ => json!({ "type": "audio", "mimeType": "audio/wav", "data": data }),
        }
    }

    /// A message of one to three uses, with different ids.
    fn uses(&mut self) -> Vec<Value> {
        let mut content = self.several(0, Self::text);
        let first = self.below(IDS.len());
        for id in IDS.iter().cycle().skip(first).take(1 + self.below(3)) {
            let input =
                [json!({}), json!({ "n": [1, -2.5, null] }), json!({ "s": self.pick(TEXTS) })];
            let (name, input) = (self.pick(NAMES), self.pick(input));
            let mut block = json!({ "type": "tool_use", "id": id, "name": name, "input": input });
            if self.one_in(3) {
                let thinking =
                    json!({ "type": "thinking", "thinking": "Hm.", "signature": "c2ln" });
                let reasoning = json!({
                    "type": "reasoning", "id": format!("rs_{id}"), "summary": [], "encrypted_content": "c2ln",
                });
                block["_meta"] = json!({
                    "samploop/responses": [{ "index": self.below(3), "block": reasoning }],
                    "samploop/anthropic": [{ "index": 0, "block": thinking }],
                    "samploop/openai": {
                        "reasoning_content": "Hm.",
                        "extra_content": { "google": { "thought_signature": "c2ln" } },
                    },
                });
            }
            content.push(block);
        }
        content.extend(self.one_in(16).then(|| self.text()));
        content
    }

    fn answer(&mut self, id: &Value) -> Value {
        let mut content = self.several(0, Self::block);
        if self.one_in(64) {
            content.push(json!({ "type": "resource_link", "name": "a", "uri": "file:///a" }));
        }
        let mut block = json!({ "type": "tool_result", "toolUseId": id, "content": content });
        match self.below(8) {
            0..5 => {}
            5 => block["structuredContent"] = json!({ "n": 1 }),
            _ => block["isError"] = json!(true),
        }
        block
    }

    fn round(&mut self, messages: &mut Vec<Value>) {
        let uses = self.uses();
        let mut results: Vec<_> =
            uses.iter().filter_map(|block| block.get("id")).map(|id| self.answer(id)).collect();
        if self.one_in(4) {
            results.reverse();
        }
        let mut role = "user";
        messages.push(json!({ "role": "assistant", "content": uses }));
        match self.below(48) {
            0..42 => {}
            42 => drop(results.pop()),
            43 => results.extend(results.first().cloned()),
            44 => results.push(self.answer(&json!("stray"))),
            45 => results.push(json!({ "type": "text", "text": "Go on." })),
            46 => messages.push(json!({ "role": "user", "content": results.pop() })),
            _ => role = "assistant",
        }
        messages.push(json!({ "role": role, "content": results }));
    }

    fn params(&mut self) -> Value {
        let mut messages = vec![json!({ "role": "user", "content": self.several(1, Self::block) })];
        for _ in 0..4 {
            // Each row says whether it is there, so that shrinking can take any one away.
            self.0.row("message", 0);
            if !self.0.chance("another message", 75) {
                break;
            }
            match self.below(6) {
                0..4 => self.round(&mut messages),
                4 => messages.push(json!({ "role": "user", "content": self.block() })),
                _ => messages.push(json!({ "role": "assistant", "content": self.text() })),
            }
        }
        self.0.row("settings", 0);
        let limit = if self.one_in(12) { 1 } else { self.pick([100, 16, 64000]) };
        let mut params = json!({ "messages": messages, "maxTokens": limit });
        if !self.one_in(4) {
            let list = json!({ "$ref": "#/$defs/list", "description": "Some." });
            let schema = self.pick([
                json!({ "type": "object", "properties": { "n": { "type": "array" } } }),
                json!({ "type": "object" }),
                json!({ "type": "object", "properties": { "n": list }, "$defs": { "list": { "type": "array" } } }),
                json!({ "type": "object", "properties": { "n": list }, "$defs": { "list": { "items": list } } }),
            ]);
            let tool =
                |name| json!({ "name": name, "description": "A tool.", "inputSchema": schema });
            params["tools"] = NAMES.iter().take(1 + self.below(NAMES.len())).map(tool).collect();
        }
        let stops = [json!(["END"]), json!(["END", "\nQ:"]), json!(["\n", "a", "b", "c", "d"])];
        let settings = [
            ("toolChoice", json!({ "mode": self.pick(["auto", "none", "required"]) })),
            ("systemPrompt", json!(self.pick(TEXTS))),
            ("temperature", json!(self.pick([0.5, 0.0, 1.0, 0.25, 1.5]))),
            ("stopSequences", self.pick(stops)),
        ];
        for (key, value) in settings {
            if self.one_in(3) {
                params[key] = value;
            }
        }
        params
    }

    fn result(&mut self) -> Value {
        let mut content = if self.one_in(3) { self.several(1, Self::text) } else { self.uses() };
        if let Some(last) = content.last_mut().filter(|block| block["type"] == "tool_use") {
            match self.below(12) {
                0..9 => {}
                9 => last["id"] = json!(""),
                10 => last["input"] = json!(self.pick([r#"{"n": [1, "#, "[1]", "{n: 1}"])),
                _ => {
                    let twin = last.clone();
                    content.push(twin);
                }
            }
        }
        let stop = self.pick(STOPS);
        json!({ "role": "assistant", "model": "model", "content": content, "stopReason": stop })
    }
}
