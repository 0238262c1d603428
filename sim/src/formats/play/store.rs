//! What providers store between requests: OpenAI's responses and items, and Anthropic's threads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use samploop::{
    protocol::{Document, Json, Kind, WriteJson},
    provider::format::{Judge, Source, given, is_reference, text},
};

use super::{Request, conversations::Conversations};
use crate::formats::Format;

/// A message or an item, as JSON text.
pub(super) type Item = Arc<str>;

/// What to store with the response to a request.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    items: Vec<Item>,
    /// The system prompt and tools of a thread.
    setup: Option<Item>,
    /// The conversation that it belongs to, and how many of the items are in that already.
    conversation: Option<(String, usize)>,
}

#[derive(Default)]
pub(super) struct Store {
    pub conversations: Conversations,
    /// Under each response's id, its body and all that led up to its end.
    responses: BTreeMap<String, (String, History)>,
    /// The items of Responses, by their ids.
    items: BTreeMap<String, Item>,
    /// An agent sends its history again and again, and each item is kept once.
    texts: BTreeSet<Item>,
}

impl Store {
    /// `body` beside the state that it names, as one JSON text, so that an offset says which of the
    /// two a finding is in.
    pub fn recall(&self, format: Format, body: Json<'_>) -> String {
        let mut out = String::new();
        out.raw(r#"{"body":"#).raw(if body.exists() { body.raw() } else { "null" });
        let earlier = match (previous(format, body), conversation(format, body)) {
            (Some(id), _) => self.responses.get(&*text(id)).map(|(_, history)| {
                if let Some(setup) = &history.setup {
                    out.raw(r#","setup":"#).raw(setup);
                }
                history.items.clone()
            }),
            (None, Some(id)) => Some(self.conversations.before(&id, body.get("input"))),
            (None, None) => None,
        };
        if let Some(earlier) = earlier {
            out.raw(r#","earlier":"#).array(&earlier, |out, item| out.raw(item));
        }
        let references = body.get("input").items().filter(|&item| is_reference(item));
        let named = references.map(|item| self.items.get(&*text(item.get("id"))));
        out.raw(r#","named":"#).array(named, |out, item| out.raw(item.map_or("null", |it| it)));
        out.raw("}");
        out
    }

    /// Adds what was `recalled` to `source`. Returns what to store, if the request asks for that.
    pub fn resolve<'a>(
        &mut self,
        format: Format,
        recalled: Json<'a>,
        source: &mut Source<'a>,
        judge: &mut Judge,
    ) -> Option<History> {
        let [body, earlier, named, setup] = recalled.fields(["body", "earlier", "named", "setup"]);
        if let Some(id) = previous(format, body) {
            judge.require(earlier.exists(), id, "no stored response has this id");
        }
        if format == Format::Responses {
            let references = source.messages.iter_mut().filter(|item| is_reference(**item));
            for (reference, item) in references.zip(named.items()) {
                if judge.require(given(item).is_some(), *reference, "no stored item has this id") {
                    *reference = item;
                }
            }
        }
        source.messages.splice(..0, earlier.items());
        source.setup = given(setup).unwrap_or(body);

        let conversation = conversation(format, body);
        let setup = match format {
            Format::Responses if body.get("store").raw() != "false" || conversation.is_some() => {
                None
            }
            Format::Anthropic if given(body.get("thread")).is_some() => {
                let kept = source
                    .setup
                    .fields(["system", "tools"])
                    .map(|it| given(it).map_or("null", Json::raw));
                Some(self.keep(&format!(r#"{{"system":{},"tools":{}}}"#, kept[0], kept[1])))
            }
            _ => return None,
        };
        let conversation = conversation.map(|id| {
            let known = self.conversations.len(&id);
            (id, known)
        });
        let items = source.messages.iter().map(|item| self.keep(item.raw())).collect();
        Some(History { items, setup, conversation })
    }

    /// Stores the response `body`. Of one that is not whole, only the input is part of the history.
    pub fn remember(&mut self, request: &Request, body: &str, is_whole: bool) {
        let Some(mut history) = request.history.clone() else { return };
        let Ok(document) = Document::parse(body) else { return };
        let [id, output, content] = document.root().fields(["id", "output", "content"]);
        let mut said = Vec::new();
        for item in output.items() {
            let kept = self.keep(item.raw());
            self.items.insert(text(item.get("id")).into(), kept.clone());
            said.push(kept);
        }
        if content.exists() {
            said.push(self.keep(&format!(r#"{{"role":"assistant","content":{}}}"#, content.raw())));
        }
        if is_whole {
            history.items.extend(said);
        }
        if let Some((conversation, known)) = history.conversation.take() {
            let new = history.items.get(known..).unwrap_or_default();
            self.conversations.extend(&conversation, new, is_whole);
        }
        self.responses.insert(text(id).into(), (body.into(), history));
    }

    pub fn body(&self, id: &str) -> Option<&str> {
        self.responses.get(id).map(|(body, _)| &**body)
    }

    fn keep(&mut self, text: &str) -> Item {
        let kept = self.texts.get(text).cloned().unwrap_or_else(|| text.into());
        self.texts.insert(kept.clone());
        kept
    }
}

/// The id of the response that `body` goes on from.
fn previous(format: Format, body: Json<'_>) -> Option<Json<'_>> {
    match format {
        Format::Responses => given(body.get("previous_response_id")),
        Format::Anthropic => given(body.get("thread").get("previous_message_id")),
        _ => None,
    }
}

fn conversation(format: Format, body: Json<'_>) -> Option<String> {
    let named = given(body.get("conversation")).filter(|_| format == Format::Responses)?;
    Some(text(if named.kind() == Kind::Object { named.get("id") } else { named }).into())
}
