//! Reads the failure files that held each of the provider's responses as a sampling result.

use serde_json::{Value, json};

use crate::{
    actors::hosted::{Action, Call, Errors, Input, Response},
    engine::{Step, file::FailureFile},
    formats::Failure,
    judge::Invariant,
    mark::Mark,
};

/// Brings `file` to today's shape, if it has the earlier one.
pub(crate) fn upgrade(file: &mut FailureFile) {
    let Some(responses) = file.body["steps"]["responses"].as_array() else { return };
    let inputs: Vec<_> = responses.iter().map(input).collect();
    file.body["steps"] = json!({ "inputs": inputs });

    let violation = &mut file.violation;
    let renamed = match violation.code.as_str() {
        "unknown-tool" | "invalid-tool-input" | "truncated-call" => Invariant::UnflaggedError,
        "never-ends" if violation.message.contains("--max-requests") => Invariant::UnboundedLoop,
        _ => return,
    };
    *violation = renamed.broken(&violation.message);
}

fn input(response: &Value) -> Input {
    if let Some(status) = response["status"].as_u64() {
        let failure = match status {
            429 => Failure::RateLimit,
            500 => Failure::Server,
            _ => Failure::Overloaded,
        };
        return Input::of(Action::Error(Errors { failure, times: 1 }));
    }
    let holds =
        |list: &str, item: &Value| response[list].as_array().is_some_and(|it| it.contains(item));
    let blocks = response["reply"]["content"].as_array().map_or(&[][..], Vec::as_slice);
    let call = |block: &Value| Step {
        action: Call {
            tool: block["name"].as_str().unwrap_or_default().into(),
            arguments: block["input"].clone(),
        },
        marks: (!holds("needs", &block["name"])).then_some(Mark::UnknownTool).into_iter().collect(),
    };
    let mut calls: Vec<_> =
        blocks.iter().filter(|block| block["type"] == "tool_use").map(call).collect();
    if let Some(call) = calls.last_mut().filter(|_| holds("injected", &json!(Mark::ReusedId))) {
        call.marks.push(Mark::ReusedId);
    }
    let of_the_reply = [
        Mark::TextBesideUses,
        Mark::UsesUnderEndTurn,
        Mark::TruncatedCall,
        Mark::TruncatedAnswer,
        Mark::UseUnderNone,
        Mark::TextUnderRequired,
    ];
    let marks = of_the_reply.into_iter().filter(|mark| holds("injected", &json!(mark))).collect();
    Input { action: Action::Reply(Response { calls, ..Response::default() }), marks }
}
