//! Reasoning comes back where the provider demands it, as far as one request can show.

use samploop::{
    admit::{Level, Rule},
    protocol::Json,
    provider::format::{Conversation, Judge, Part, Source, Turn, given, is_reference, text},
};

use super::{
    Format, gemini,
    model::{Family, Model},
};

/// For a request whose earlier responses are not known.
pub(super) fn judge_alone(
    model: &Model,
    source: &Source<'_>,
    conversation: &Conversation<'_>,
    judge: &mut Judge,
) {
    let is_certain = model.is_host_known || model.format == Format::Gemini;
    judge_steps(model, conversation, if is_certain { Level::Must } else { Level::Should }, judge);
    if model.family == Family::OpenAi && model.format == Format::Responses {
        judge_followers(source, judge);
    }

    // With a fixed budget the model thinks before its first step, and may skip the later ones.
    let thinking = source.body.get("thinking");
    let thinking =
        given(thinking).unwrap_or(source.body.get("additionalModelRequestFields").get("thinking"));
    let (keeps, message): (fn(&Turn<'_>) -> bool, _) = match model.family {
        Family::Claude if thinking.get("type").is("enabled") && !judge.stored => {
            (has_block, "thinking is enabled, and this turn's thinking block did not come back")
        }
        Family::Gemini if model.name.is_empty() && model.thinking == Some(true) => {
            (has_signature, "this call has no thoughtSignature, which Gemini 3 refuses")
        }
        _ => return,
    };
    let first = current_turn(conversation).iter().find(|turn| turn.assistant);
    if let Some(call) = first.filter(|first| !keeps(first)).and_then(first_call) {
        judge.report(Rule::ReasoningDropped, Level::Should, call.at, message);
    }
}

/// Some models reason before every step, and refuse a step of the current turn without it.
pub(super) fn judge_steps(
    model: &Model,
    conversation: &Conversation<'_>,
    level: Level,
    judge: &mut Judge,
) {
    let (keeps, message): (fn(&Turn<'_>) -> bool, _) = match model.family {
        Family::SigningGemini => {
            (has_signature, "the first call of each step must keep its thought signature")
        }
        Family::DeepSeek if model.reasons() => {
            (has_reasoning_content, "in thinking mode, calls must keep their reasoning_content")
        }
        _ => return,
    };
    let dropped = current_turn(conversation).iter().filter(|step| !keeps(step));
    for call in dropped.filter_map(first_call) {
        judge.report(Rule::ReasoningDropped, level, call.at, message);
    }
    // DeepSeek documents the same for earlier turns, as long as tools are offered.
    if model.family == Family::DeepSeek && !conversation.tools.is_empty() {
        let earlier =
            &conversation.turns[..conversation.turns.len() - current_turn(conversation).len()];
        for call in earlier.iter().filter(|step| !keeps(step)).filter_map(first_call) {
            judge.report(Rule::ReasoningDropped, Level::Should, call.at, message);
        }
    }
}

/// OpenAI knows a reasoning item by the item that followed it.
fn judge_followers(source: &Source<'_>, judge: &mut Judge) {
    for (index, item) in source.messages.iter().enumerate() {
        let is_named = item.get("type").is("reasoning") && text(item.get("id")).starts_with("rs_");
        if is_named && !source.messages.get(index + 1).is_some_and(|&next| may_follow(next)) {
            judge.refuse(Rule::ReasoningDropped, item.offset(), WITHOUT_FOLLOWER);
        }
    }
}

pub(super) const WITHOUT_FOLLOWER: &str =
    "this reasoning item is sent without the item that followed it";

/// Whether `item` of Responses can be the model's own.
pub(super) fn may_follow(item: Json<'_>) -> bool {
    let [kind, role] = item.fields(["type", "role"]);
    let is_output = text(kind).ends_with("_call_output");
    role.is("assistant") || is_reference(item) || !role.exists() && kind.exists() && !is_output
}

/// What has been said since the user last spoke.
pub(super) fn current_turn<'c, 'a>(conversation: &'c Conversation<'a>) -> &'c [Turn<'a>] {
    let is_prompt = |turn: &Turn<'_>| !turn.assistant && !turn.parts.iter().any(Part::is_result);
    let start = conversation.turns.iter().rposition(is_prompt).map_or(0, |last| last + 1);
    &conversation.turns[start..]
}

fn first_call<'t, 'a>(turn: &'t Turn<'a>) -> Option<&'t Part<'a>> {
    turn.parts.iter().find(|part| part.as_use().is_some())
}

fn has_block(turn: &Turn<'_>) -> bool {
    turn.parts.iter().any(|part| part.as_reasoning().is_some())
}

fn has_signature(turn: &Turn<'_>) -> bool {
    first_call(turn).and_then(gemini::signature).is_some()
}

fn has_reasoning_content(turn: &Turn<'_>) -> bool {
    first_call(turn).is_some_and(|call| call.extra("reasoning_content").is_some())
}
