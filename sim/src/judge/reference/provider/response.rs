//! A provider's response.

use samploop::{
    machine::{
        Failure::{self, Busy, Permanent, Provider},
        Usage,
    },
    provider::Response,
};

use super::*;

/// What a response says: blocks, a stop reason and usage.
type Said = (Vec<Value>, Option<String>, Option<Usage>);

/// The sampling result, with the ids as they were sent, or what the run is told instead.
pub fn outcome(
    api: Api,
    model: &str,
    stops: &[&str],
    response: &Response<'_>,
) -> Result<(Value, Option<Usage>), Failure> {
    let body: Value = response.body.parse().unwrap_or_default();
    if response.status / 100 != 2 || !body["error"].is_null() {
        return Err(failure(response, &body));
    }
    need(nests_within(response.body, 120)).ok_or(Provider)?;
    let (blocks, stop, usage) = match api {
        Api::Anthropic => anthropic(&body).ok_or(Provider)?,
        Api::Responses => responses(&body, stops)?,
        _ => openai(&body)?,
    };
    let calls = blocks.iter().any(|block| block["type"] == "tool_use");
    let stop = match stop.as_deref().map(|word| (word, super::super::stop::meaning(word))) {
        None | Some((_, Some("endTurn"))) if calls => Some("toolUse"),
        Some((_, Some("refusal" | "failed"))) if calls => return Err(Permanent),
        Some((word, None | Some("failed"))) => Some(word),
        Some((_, meaning)) => meaning,
        None => None,
    };
    let mut result = json!({
        "role": "assistant",
        "model": body["model"].as_str().filter(|name| !name.is_empty()).unwrap_or(model),
        "content": if calls { content(blocks) } else { text(&joined(&blocks, "")) },
    });
    if let Some(stop) = stop {
        result["stopReason"] = stop.into();
    }
    Ok((result, usage))
}

fn count(value: &Value) -> Option<u64> {
    whole(value)?.try_into().ok()
}

fn usage(input: Option<u64>, output: &Value) -> Option<Usage> {
    Some(Usage { input_tokens: input?, output_tokens: count(output)? })
}

fn anthropic(body: &Value) -> Option<Said> {
    need(body["role"] == "assistant")?;
    let block = |block: &Value| match block["type"].as_str()? {
        "text" => Some(text(block["text"].as_str()?)),
        "thinking" | "redacted_thinking" => Some(block.clone()),
        "tool_use" => {
            let (name, input) = (block["name"].as_str()?, block["input"].as_object()?);
            let id = words(&block["id"]);
            Some(json!({ "type": "tool_use", "id": id, "name": name, "input": input }))
        }
        _ => None,
    };
    let blocks = body["content"].as_array()?.iter().map(block).collect::<Option<_>>()?;
    let counts = &body["usage"];
    let cached = ["cache_creation_input_tokens", "cache_read_input_tokens"];
    let cached = cached.iter().filter_map(|key| count(&counts[key]));
    let input = count(&counts["input_tokens"]).map(|own| cached.fold(own, u64::saturating_add));
    let stop = body["stop_reason"].as_str().map(String::from);
    Some((blocks, stop, usage(input, &counts["output_tokens"])))
}

fn openai(body: &Value) -> Result<Said, Failure> {
    let (choice, counts) = (&body["choices"][0], &body["usage"]);
    let (message, finish) = (&choice["message"], words(&choice["finish_reason"]));
    let readable = message.is_object()
        && (message["role"].is_null() || message["role"] == "assistant")
        && (message["tool_calls"].is_null() || message["tool_calls"].is_array())
        && message["function_call"].is_null()
        && message["audio"].is_null();
    need(readable).ok_or(Provider)?;

    let (pieces, refusal) = (super::super::blocks(message), words(&message["refusal"]));
    let mut blocks = Vec::new();
    for piece in pieces.iter().filter(|_| !message["content"].is_null()) {
        blocks.push(text(piece.as_str().or(piece["text"].as_str()).ok_or(Provider)?));
    }
    blocks.push(text(refusal));
    blocks.retain(|block| *block != text(""));
    let cut_off = super::super::stop::is_broken_off(finish);
    for (index, call) in list(&message["tool_calls"]).iter().enumerate() {
        let name = call["function"]["name"].as_str().ok_or(Provider)?;
        let input = input(&call["function"]["arguments"], cut_off)?;
        blocks.push(openai::tool_use(message, index, name, input));
    }
    let stop = match finish {
        _ if !refusal.is_empty() => Some("refusal"),
        "stop" if choice["stop_reason"].is_string() => Some("stop_sequence"),
        "" => None,
        other => Some(other),
    };
    let mut usage = usage(count(&counts["prompt_tokens"]), &counts["completion_tokens"]);
    if let Some((usage, total)) = usage.as_mut().zip(count(&counts["total_tokens"]))
        && total > usage.input_tokens + usage.output_tokens
    {
        usage.output_tokens = total - usage.input_tokens;
    }
    Ok((blocks, stop.map(String::from), usage))
}

/// This API has no stop sequences, so the reply is cut at the first of `stops`.
fn responses(body: &Value, stops: &[&str]) -> Result<Said, Failure> {
    let (status, counts) = (&body["status"], &body["usage"]);
    let cut_off = status == "incomplete";
    need(status.is_null() || status == "completed" || cut_off).ok_or(Provider)?;
    let (mut said, mut refused) =
        (Vec::new(), body["incomplete_details"]["reason"] == "content_filter");
    for item in body["output"].as_array().ok_or(Provider)? {
        let block = match words(&item["type"]) {
            "reasoning" => {
                said.push((None, item.clone()));
                continue;
            }
            "message" => {
                let mut whole = String::new();
                for piece in item["content"].as_array().ok_or(Provider)? {
                    refused |= piece["type"] == "refusal";
                    whole +=
                        piece["text"].as_str().or(piece["refusal"].as_str()).ok_or(Provider)?;
                }
                text(&whole)
            }
            "function_call" => {
                let name = item["name"].as_str().ok_or(Provider)?;
                let input = input(&item["arguments"], cut_off)?;
                json!({ "type": "tool_use", "id": words(&item["call_id"]), "name": name, "input": input })
            }
            _ => return Err(Provider),
        };
        said.push((Some(block), responses::kept(item, words(&item["type"]))));
    }
    let cut = said.iter().enumerate().find_map(|(index, (block, _))| {
        let whole = block.as_ref()?["text"].as_str()?;
        let starts_stop =
            |&at: &usize| stops.iter().any(|it| !it.is_empty() && whole[at..].starts_with(it));
        Some((index, text(&whole[..whole.char_indices().map(|(at, _)| at).find(starts_stop)?])))
    });
    let stop = match (refused, cut_off, cut) {
        (true, ..) => "refusal",
        (.., Some((index, start))) => {
            said.truncate(index + 1);
            said[index].0 = Some(start);
            "stop_sequence"
        }
        (_, true, _) => "length",
        _ => "stop",
    };
    let usage = usage(count(&counts["input_tokens"]), &counts["output_tokens"]);
    Ok((responses::carrying(said), Some(stop.into()), usage))
}

fn input(written: &Value, cut_off: bool) -> Result<Value, Failure> {
    let input = openai::arguments(written).filter(|_| !(cut_off && openai::is_nothing(written)));
    input.ok_or(if cut_off { Permanent } else { Provider })
}

/// The error in the `body` of a response.
pub fn error_in(body: &Value) -> &Value {
    let body = list(body).first().unwrap_or(body);
    if body["error"].is_null() { body } else { &body["error"] }
}

fn failure(response: &Response<'_>, body: &Value) -> Failure {
    let error = error_in(body);
    let detail = words(&error["details"]["error_code"]);
    let (kind, code) = (words(&error["type"]), words(&error["code"]));
    let signs = ["quota", "billing", "spend_limit", "usage_limit", "credit_balance"];
    let header = |header: Option<&str>, unit: f64| {
        let number = header?.trim().parse().ok().filter(|&number: &f64| number >= 0.0)?;
        Some((number * unit).ceil() as u64)
    };
    let delay = header(response.retry_after_ms, 1.0).or(header(response.retry_after, 1000.0));
    let status = match kind {
        _ if response.status / 100 != 2 => response.status.into(),
        "overloaded_error" | "rate_limit_error" => 429,
        _ => count(&error["code"]).unwrap_or(500),
    };
    match (status, delay) {
        _ if signs.iter().any(|sign| [kind, code, detail].iter().any(|it| it.contains(sign))) => {
            Permanent
        }
        (429 | 503 | 529, _) => Busy { retry_after_ms: delay.unwrap_or(2000) },
        (408 | 409 | 500.., Some(retry_after_ms @ 1..)) => Busy { retry_after_ms },
        (408 | 409 | 500.., _) => Provider,
        _ => Permanent,
    }
}

/// What the provider sends with an error `status`. Its SDK picks the class of error from this.
pub fn error_body(api: Api, status: u16, message: &str) -> Value {
    let (anthropic, openai, code) = match status {
        401 => ("authentication_error", "invalid_request_error", Some("invalid_api_key")),
        402 => ("billing_error", "invalid_request_error", None),
        403 => ("permission_error", "invalid_request_error", None),
        404 => ("not_found_error", "invalid_request_error", None),
        429 => ("rate_limit_error", "requests", Some("rate_limit_exceeded")),
        504 => ("timeout_error", "server_error", None),
        529 => ("overloaded_error", "server_error", None),
        500.. => ("api_error", "server_error", None),
        _ => ("invalid_request_error", "invalid_request_error", None),
    };
    match api {
        Api::Anthropic => {
            json!({ "type": "error", "error": { "type": anthropic, "message": message } })
        }
        _ => {
            json!({ "error": { "type": openai, "param": null, "code": code, "message": message } })
        }
    }
}
