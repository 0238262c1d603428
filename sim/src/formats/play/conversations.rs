//! OpenAI's conversations: lists of items that responses and the agent both add to.

use std::collections::BTreeMap;

use samploop::protocol::Json;
use serde_json::{Value, json};

use super::{Response, store::Item};

const PAGE: usize = 20;

#[derive(Default)]
pub(super) struct Conversations {
    /// One that was not made here begins empty, since an agent may have been given its id.
    all: BTreeMap<String, Conversation>,
    ids: u64,
}

#[derive(Default)]
struct Conversation {
    items: Vec<Value>,
    /// The input of a response that broke off. It is not known whether OpenAI keeps that, so an
    /// agent may send it again or not.
    doubtful: Vec<Item>,
}

impl Conversations {
    pub fn len(&self, id: &str) -> usize {
        self.all.get(id).map_or(0, |conversation| conversation.items.len())
    }

    /// The items that a request with `input` goes on from.
    pub fn before(&self, id: &str, input: Json<'_>) -> Vec<Item> {
        let Some(Conversation { items, doubtful }) = self.all.get(id) else { return Vec::new() };
        let sent: Vec<_> = input.one_or_many().map(Json::to_value).collect();
        let is_sent_again = |item: &Item| {
            let item: Value = item.parse().unwrap_or_default();
            let shares = |other: &Value, key: &str| !item[key].is_null() && item[key] == other[key];
            let is_same_output = |other: &Value| shares(other, "type") && shares(other, "call_id");
            sent.iter().any(|other| *other == item || shares(other, "id") || is_same_output(other))
        };
        let kept = items.iter().map(|item| item.to_string().into());
        kept.chain(doubtful.iter().filter(|item| !is_sent_again(item)).cloned()).collect()
    }

    /// Adds the `new` items of a response.
    pub fn extend(&mut self, id: &str, new: &[Item], is_whole: bool) {
        self.all.entry(id.into()).or_default().doubtful =
            if is_whole { Vec::new() } else { new.into() };
        if is_whole {
            self.add(id, new.iter().filter_map(|item| item.parse().ok()).collect());
        }
    }

    /// Answers a request for the `path` that follows `/conversations`.
    pub fn serve(&mut self, method: &str, path: &str, query: &str, body: &str) -> Option<Response> {
        let mut body: Value = body.parse().unwrap_or_default();
        let given = match body.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => Vec::new(),
        };
        let described = |id: &str| json!({ "id": id, "object": "conversation", "created_at": 0, "metadata": {} });
        let steps: Vec<_> = path.split('/').filter(|step| !step.is_empty()).collect();
        let answer = match (method, &steps[..]) {
            ("POST", []) => {
                let id = self.new_id("conv");
                self.add(&id, given);
                described(&id)
            }
            ("GET" | "POST", [id]) => described(id),
            ("DELETE", [id]) => {
                self.all.remove(*id);
                json!({ "id": id, "object": "conversation.deleted", "deleted": true })
            }
            ("POST", [id, "items"]) => list(self.add(id, given), false),
            ("GET", [id, "items"]) => self.page(id, query),
            ("DELETE", [id, "items", item_id]) => {
                self.all.get_mut(*id)?.items.retain(|item| item["id"] != *item_id);
                described(id)
            }
            _ => return None,
        };
        Some(Response::json(200, answer.to_string()))
    }

    /// Returns the items as they are kept.
    fn add(&mut self, id: &str, items: Vec<Value>) -> Vec<Value> {
        let items: Vec<_> = items.into_iter().filter_map(|item| self.completed(item)).collect();
        self.all.entry(id.into()).or_default().items.extend(items.clone());
        items
    }

    /// `item` in the long form in which OpenAI lists it.
    fn completed(&mut self, item: Value) -> Option<Value> {
        let mut item = match item {
            Value::String(text) => json!({ "role": "user", "content": text }),
            Value::Object(_) => item,
            _ => return None,
        };
        if let Some(text) = item["content"].as_str() {
            item["content"] = match item["role"] == "assistant" {
                true => json!([{ "type": "output_text", "text": text, "annotations": [] }]),
                false => json!([{ "type": "input_text", "text": text }]),
            };
        }
        if item["type"].is_null() {
            item["type"] = "message".into();
        }
        if item["id"].is_null() {
            item["id"] = self.new_id(if item["type"] == "message" { "msg" } else { "fc" }).into();
        }
        if item["status"].is_null() && item["type"] != "reasoning" {
            item["status"] = "completed".into();
        }
        Some(item)
    }

    fn new_id(&mut self, prefix: &str) -> String {
        self.ids += 1;
        format!("{prefix}_{:024x}", self.ids)
    }

    fn page(&self, id: &str, query: &str) -> Value {
        let option = |name: &str| {
            query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        let mut items = self.all.get(id).map(|it| it.items.clone()).unwrap_or_default();
        if option("order") != Some("asc") {
            items.reverse();
        }
        let last_seen =
            option("after").and_then(|id| items.iter().position(|item| item["id"] == id));
        items.drain(..last_seen.map_or(0, |position| position + 1));
        let limit = option("limit").and_then(|limit| limit.parse().ok()).unwrap_or(PAGE);
        let has_more = items.len() > limit;
        items.truncate(limit);
        list(items, has_more)
    }
}

fn list(items: Vec<Value>, has_more: bool) -> Value {
    let [first, last] =
        [items.first(), items.last()].map(|item| item.map_or(json!(""), |it| it["id"].clone()));
    json!({ "object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more })
}
