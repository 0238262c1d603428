//! A model provider behind the real translation layer, for a loop on a direct connection.

use samploop::{
    Mode,
    machine::{Failure, Usage},
    protocol::{Document, Revision},
    provider::{Error, Incoming, Outgoing, Response, Unsupported},
};
use serde_json::{Value, json};
use smallvec::SmallVec;

use super::gate::{Answer, Question};
use crate::{
    actors::{
        model::{Model, Prompt},
        provider::Provider,
    },
    engine::{Violation, choice::Choices},
    judge::{Invariant, translation as expected, unparsable},
    mark::Mark,
};

impl Provider {
    /// Fails if the translation loses anything, in either direction.
    pub fn answer(
        self,
        choices: &mut Choices<'_>,
        model: &mut Model,
        question: &Question<'_>,
    ) -> Result<Answer, Violation> {
        let Question { params, catalog, habits, .. } = *question;
        let outgoing = match Outgoing::new(self.api(), "sim", params) {
            Ok(outgoing) => outgoing,
            // A nested loop's prompt, which the model wrote, may be blank, and a budget may leave
            // fewer tokens than Responses takes.
            Err(
                error @ Error::Unsupported {
                    what: Unsupported::EmptyMessage | Unsupported::MaxTokens,
                    ..
                },
            ) => {
                return Ok(failed(error.failure()));
            }
            Err(error) => {
                return Err(Invariant::RefusedWithoutCause
                    .broken(format_args!("the request is not translated: {error}")));
            }
        };
        let sent = Document::parse(&outgoing.body).map_err(unparsable)?;
        let incoming = Incoming::read(self.api(), sent.root());
        expected::request(self.api(), params, &incoming)?;
        expected::reasoning(sent.root())?;

        let menu = [
            (Mark::RateLimited, 4),
            (Mark::ProviderError, 2),
            (Mark::OutOfQuota, 1),
            (Mark::GarbledResponse, 1),
        ];
        if let Some(fault) = choices.fault("endpoint", 25, &menu) {
            return refuse(choices, &outgoing, fault);
        }
        let offered = catalog
            .iter()
            .filter(|tool| params.get("tools").items().any(|sent| sent.get("name").is(&tool.name)));
        let offered: SmallVec<[_; 8]> = offered.cloned().collect();
        let reply = model.reply(
            choices,
            habits,
            &Prompt {
                revision: Revision::V2025_11_25,
                mode: Mode::of(params),
                offered: &offered,
                catalog,
            },
        );
        let (said, turn) = (reply.sampling(), reply.turn);
        let said = Document::parse(&said).map_err(unparsable)?;
        let usage = Usage {
            input_tokens: outgoing.body.len() as u64 / 16,
            output_tokens: choices.vary("output tokens", 10) as u64,
        };
        let Ok(mut body) = incoming.respond(said.root(), usage) else {
            return refuse(choices, &outgoing, Mark::ProviderError);
        };

        let has_items = body.contains(r#"{"type":"function_call","#);
        if has_items {
            body = with_reasoning(&body);
        }
        let has_calls = u32::from(has_items || body.contains(r#""tool_calls":[{"#));
        let fault = choices.fault(
            "calls",
            25,
            &[(Mark::BadArguments, has_calls), (Mark::SloppyIds, has_calls)],
        );
        if let Some(fault) = fault {
            body = spoil_calls(choices, &body, fault);
        }
        let outcome = outgoing.outcome(&Response::new(200, &body));
        expected::outcome(said.root(), &turn, usage, fault == Some(Mark::BadArguments), &outcome)?;
        Ok(outcome.map_or_else(
            |error| failed(error.failure()),
            |reply| Answer::Reply(reply.result, turn, reply.usage),
        ))
    }
}

fn refuse(
    choices: &mut Choices<'_>,
    outgoing: &Outgoing,
    fault: Mark,
) -> Result<Answer, Violation> {
    let busy = |retry_after_ms| Failure::Busy { retry_after_ms };
    let limited = |status, retry_after, retry_after_ms| Response {
        retry_after,
        retry_after_ms,
        ..Response::new(status, "{}")
    };
    let (response, failure) = match fault {
        Mark::RateLimited => choices.one_of(
            "delay",
            [
                (limited(429, Some("1"), None), busy(1_000)),
                (limited(429, Some("1"), Some("3")), busy(3)),
                (limited(429, Some("0"), None), busy(0)),
                (limited(529, None, None), busy(2_000)),
                (limited(503, Some("900"), None), busy(900_000)),
            ],
        ),
        Mark::OutOfQuota => {
            let quota = r#"{"error":{"type":"insufficient_quota","code":"insufficient_quota","message":"no credit"}}"#;
            (
                choices.one_of("refusal", [Response::new(429, quota), Response::new(401, "{}")]),
                Failure::Permanent,
            )
        }
        Mark::GarbledResponse => (
            Response::new(200, choices.one_of("garbage", ["<html>", "{}", r#"{"id":"#])),
            Failure::Provider,
        ),
        _ => (Response::new(500, "{}"), Failure::Provider),
    };
    expected::failure(failure, &outgoing.outcome(&response))?;
    Ok(failed(failure))
}

/// The error carries the failure, as the runtime hands it to the loop.
pub(super) fn failed(failure: Failure) -> Answer {
    let data = serde_json::to_string(&failure).unwrap_or_default();
    let error = format!(r#"{{"code":-32603,"data":{data},"message":"The provider failed."}}"#);
    Answer::Error(error, failure)
}

/// Puts a reasoning item before each call of a Responses `body`.
fn with_reasoning(body: &str) -> String {
    let mut body: Value = serde_json::from_str(body).unwrap_or_default();
    if let Some(items) = body.get_mut("output").and_then(Value::as_array_mut) {
        for item in std::mem::take(items) {
            if let Some(id) = item["id"].as_str().filter(|_| item["type"] == "function_call") {
                items.push(json!({ "type": "reasoning", "id": format!("rs_{id}"), "summary": [] }));
            }
            items.push(item);
        }
    }
    body.to_string()
}

/// What servers of OpenAI's formats are known to send.
fn spoil_calls(choices: &mut Choices<'_>, body: &str, fault: Mark) -> String {
    let mut body: Value = serde_json::from_str(body).unwrap_or_default();
    let (list, id, arguments) = match body.get("output") {
        Some(_) => ("/output", "call_id", "/arguments"),
        None => ("/choices/0/message/tool_calls", "id", "/function/arguments"),
    };
    let items = body.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
    let calls = items.filter(|item| item.pointer(arguments).is_some());
    if fault == Mark::SloppyIds {
        let style = choices.vary("sloppy id", 3);
        for (index, call) in calls.enumerate() {
            call[id] =
                [None, Some(String::new()), Some(format!("call_{index}"))][style].take().into();
        }
    } else if let Some(last) = calls.last().and_then(|call| call.pointer_mut(arguments)) {
        *last = choices.one_of("arguments", [r#"{"values":[1"#, "[]", "values=1"]).into();
    }
    body.to_string()
}
