//! The reasoning that the provider has given out, and whether it comes back as it went.

use std::collections::{BTreeMap, BTreeSet};

use samploop::{
    admit::{Level, Rule},
    provider::format::{Answer, Conversation, Judge, Part, Source, given, text},
};

use super::Request;
use crate::formats::{
    Format, gemini, is_in_body,
    model::Model,
    reasoning::{WITHOUT_FOLLOWER, current_turn, may_follow},
};

/// Google documents these for a history that it did not write, and SDKs send them as they are or
/// in base64.
const STAND_INS: [&str; 4] =
    ["skip_thought", "c2tpcF90aG91Z2h0", "context_engineering", "Y29udGV4dF9lbmdpbmVlcmlu"];
const ALTERED: &str = "this reasoning or its signature is not as the provider gave it";

#[derive(Default)]
pub(super) struct Issued {
    /// The text under each signature.
    signed: BTreeMap<String, String>,
    /// For each call, the signatures of the reasoning before it in its reply.
    before_call: BTreeMap<String, Vec<String>>,
    /// The reasoning items of Responses, by their ids.
    items: BTreeMap<String, Item>,
    /// The stored reasoning item that each item came straight after.
    leaders: BTreeMap<String, String>,
}

struct Item {
    signature: String,
    is_stored: bool,
    follower: Option<String>,
    /// Whether that is a message without text.
    has_empty_follower: bool,
}

impl Issued {
    pub fn remember(&mut self, request: &Request, answer: &Answer<'_>) {
        let is_stored = request.history.is_some();
        let id_of = |part: &Part<'_>| Some(part.extra("id")?.trim_matches('"').to_owned());
        let mut so_far = Vec::new();
        for (index, part) in answer.parts.iter().enumerate() {
            self.signed.extend(gemini::signature(part).map(|signature| (signature, String::new())));
            if let Some(call) = part.as_use() {
                self.before_call.insert(call.id.to_string(), so_far.clone());
            }
            let Some(reasoning) = part.as_reasoning() else { continue };
            let signature = reasoning.signature.to_string();
            so_far.push(signature.clone());
            self.signed.insert(signature.clone(), part.streamed().into());
            let Some(id) = id_of(part) else { continue };
            let follower = answer.parts.get(index + 1).and_then(id_of);
            self.leaders.extend(follower.clone().filter(|_| is_stored).map(|it| (it, id.clone())));
            let has_empty_follower = answer.parts.get(index + 1).is_some_and(Part::is_blank);
            self.items.insert(id, Item { signature, is_stored, follower, has_empty_follower });
        }
    }

    pub fn judge(
        &self,
        model: &Model,
        source: &Source<'_>,
        conversation: &Conversation<'_>,
        judge: &mut Judge,
    ) {
        // An agent may begin with a history that was signed elsewhere.
        if self.signed.is_empty() {
            return;
        }
        match model.format {
            Format::Responses => self.judge_items(source, judge),
            Format::Anthropic | Format::Bedrock => self.judge_blocks(conversation, judge),
            Format::Chat | Format::Gemini => self.judge_signatures(conversation, judge),
        }
    }

    fn judge_signatures(&self, conversation: &Conversation<'_>, judge: &mut Judge) {
        for part in current_turn(conversation).iter().flat_map(|turn| &turn.parts) {
            let Some(signature) = gemini::signature(part) else { continue };
            let is_stand_in = STAND_INS.iter().any(|start| signature.starts_with(start));
            if !is_stand_in && !self.signed.contains_key(&signature) {
                judge.refuse(Rule::ReasoningDropped, part.at, ALTERED);
            }
        }
    }

    fn judge_blocks(&self, conversation: &Conversation<'_>, judge: &mut Judge) {
        for part in conversation.turns.iter().flat_map(|turn| &turn.parts) {
            let Some(reasoning) = part.as_reasoning() else { continue };
            let is_intact =
                self.signed.get(&*reasoning.signature).is_some_and(|it| it == part.streamed());
            let is_reported = judge.findings.iter().any(|it| it.rule == Rule::ReasoningDropped);
            if !is_intact && !is_reported {
                judge.refuse(Rule::ReasoningDropped, part.at, ALTERED);
            }
        }
        // Anthropic asks for it back, and some of its models go on without thinking if it is not.
        for step in current_turn(conversation) {
            let mut seen = Vec::new();
            for part in &step.parts {
                seen.extend(part.as_reasoning().map(|reasoning| reasoning.signature.to_string()));
                let owed = part.as_use().and_then(|call| self.before_call.get(&*call.id));
                if let Some(owed) = owed.filter(|owed| !seen.ends_with(owed)) {
                    let message = match owed.iter().all(|signature| seen.contains(signature)) {
                        true => "the thinking around this call came back in another order",
                        false => "the thinking that led to this call did not come back before it",
                    };
                    judge.report(Rule::ReasoningDropped, Level::Should, part.at, message);
                    break;
                }
            }
        }
    }

    fn judge_items(&self, source: &Source<'_>, judge: &mut Judge) {
        let ids: BTreeSet<_> = source.messages.iter().map(|item| text(item.get("id"))).collect();
        let last_prompt = source.messages.iter().rposition(|item| item.get("role").is("user"));
        for (index, sent) in source.messages.iter().enumerate() {
            let (id, at) = (text(sent.get("id")), sent.offset());
            if self.leaders.get(&*id).is_some_and(|leader| !ids.contains(&**leader)) {
                let message =
                    "this item is sent under its id, without the reasoning item before it";
                judge.refuse(Rule::ReasoningDropped, at, message);
            }
            let Some(item) = self.items.get(&*id) else { continue };
            match given(sent.get("encrypted_content")) {
                Some(signature) if !signature.is(&item.signature) => {
                    judge.refuse(Rule::ReasoningDropped, at, ALTERED);
                }
                None if !item.is_stored => {
                    let message = "this reasoning was not stored, and lacks its encrypted_content";
                    judge.refuse(Rule::ReasoningDropped, at, message);
                }
                _ => {}
            }
            let next = source.messages.get(index + 1).filter(|&&next| may_follow(next));
            let Some(follower) = &item.follower else {
                // The token limit came first, so it cannot be sent back at all.
                if next.is_none() && is_in_body(source.body, at) {
                    judge.refuse(Rule::ReasoningDropped, at, WITHOUT_FOLLOWER);
                }
                continue;
            };
            match next.map(|next| next.get("id").as_str()) {
                Some(Some(next_id)) if next_id == *follower => {}
                Some(_) if !item.is_stored => {}
                // Widely used SDKs leave the id out in earlier turns, and after an item reference.
                Some(None) if Some(index) < last_prompt || !is_in_body(source.body, at) => {}
                // Reports differ on whether OpenAI still knows the item then.
                Some(None) => {
                    let message = "the item that followed this reasoning came back without its id";
                    judge.report(Rule::ReasoningDropped, Level::Should, at, message);
                }
                // The refusal is well known, but no report shows such an empty message.
                _ if item.has_empty_follower => {
                    judge.report(Rule::ReasoningDropped, Level::Should, at, WITHOUT_FOLLOWER);
                }
                _ => judge.refuse(Rule::ReasoningDropped, at, WITHOUT_FOLLOWER),
            }
        }
    }
}
