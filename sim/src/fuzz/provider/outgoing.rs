//! Sampling params on their way to a provider, against the reference model.

use std::collections::BTreeSet;

use samploop::{
    protocol::{Document, Json},
    provider::{Api, Error, Outgoing, Unsupported},
};
use serde_json::{Value, json};

use crate::{
    conformance,
    fuzz::{
        Verdict, broken,
        mutate::span,
        reference::provider::{is_for_chat, sent},
        violation::ensure,
    },
};

/// Admitted `params` are refused for a reason that holds, or else sent as the manual says. The
/// model is the one in their `metadata`.
pub(super) fn check(api: Api, params: Json<'_>) -> Verdict {
    let obstacles = conformance::obstacles(api, params);
    let model = params.get("metadata").get("model").as_str().unwrap_or("claude-x".into());
    let body = match Outgoing::new(api, &model, params) {
        Ok(outgoing) if obstacles.is_empty() => outgoing.body,
        Err(Error::Unsupported { what, offset }) if obstacles.contains(&what) => {
            return is_placed(what, params, offset);
        }
        other => {
            let explanation = format_args!("the obstacles are {obstacles:?}, yet {other:?}");
            return Err(broken("obstacle", api, explanation));
        }
    };
    let document = Document::parse(&body).map_err(|error| broken("not-json", api, error))?;
    let root = document.root();
    same(api, params, root, sent::body(api, &model, params))?;
    if params.get("toolChoice").exists() {
        let forced = if api == Api::Anthropic { r#"{"type":"any"}"# } else { r#""required""# };
        let mut expected = body.clone();
        if root.get("tool_choice").raw() == forced {
            let free = forced.replace("any", "auto").replace("required", "auto");
            expected.replace_range(span(root.get("tool_choice")), &free);
        }
        let unforced = Outgoing::unforced(api, &model, params).map(|it| it.body);
        ensure!(unforced == Ok(expected), "miswritten": "unforced", "{body} becomes {unforced:?}");
    }
    stays_cached(api, &model, params, root)?;
    shows_its_format(api, &model, root)
}

fn same(api: Api, params: Json<'_>, body: Json<'_>, mut expected: Value) -> Verdict {
    let mut written = body.to_value();
    // The conformance suite checks that definitions stay while they are needed.
    for (index, tool) in params.get("tools").items().enumerate().filter(|_| api == Api::Compatible)
    {
        let (place, own) =
            (format!("/tools/{index}/function/parameters"), tool.get("inputSchema").raw());
        let both = written.pointer_mut(&place).zip(expected.pointer_mut(&place));
        let Some((written, expected)) = both.filter(|_| own.contains("$ref")) else { continue };
        // Each of 32 definitions that are open at the limit is still finished.
        let bytes = written.to_string().len();
        ensure!(bytes <= (64 << 10) + 40 * own.len(), "miswritten": "schema", "{own} grows to {bytes} bytes");
        *expected = sent::without_definitions(expected.take());
        *written = if expected.is_null() {
            Value::Null
        } else {
            sent::without_definitions(written.take())
        };
    }
    ensure!(alike(&written, &expected), "miswritten": api, "{written}\ninstead of {expected}");
    Ok(())
}

/// Equal, but for the digits of stand-ins.
fn alike(written: &Value, expected: &Value) -> bool {
    match (written, expected) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| alike(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(a, b)| a.0 == b.0 && alike(a.1, b.1))
        }
        (Value::String(one), Value::String(other)) if other.ends_with("_00000000") => {
            let digits = one.strip_prefix(&other[..other.len() - 8]);
            digits.is_some_and(|it| it.len() == 8 && it.bytes().all(|it| it.is_ascii_hexdigit()))
        }
        _ => written == expected,
    }
}

/// No id comes twice, and a later round changes neither the ids nor the names before it.
fn stays_cached(api: Api, model: &str, params: Json<'_>, body: Json<'_>) -> Verdict {
    let own = calls(body);
    let Some((last_id, _)) = own.last() else { return Ok(()) };
    let ids: BTreeSet<_> = own.iter().map(|(id, _)| id).collect();
    ensure!(ids.len() == own.len(), "miswritten": "ids", "an id comes twice in {body:?}");

    let id = json!(format!("{last_id}:"));
    let round = format!(
        r#",{{"role":"assistant","content":{{"type":"tool_use","id":{id},"name":"!","input":{{}}}}}},
        {{"role":"user","content":{{"type":"tool_result","toolUseId":{id},"content":[]}}}}"#
    );
    let mut longer = params.raw().to_owned();
    longer.insert_str(span(params.get("messages")).end - 1 - params.offset(), &round);
    let longer = Document::parse(&longer).map_err(|error| broken("wrong-span", "", error))?;
    let later = Outgoing::new(api, model, longer.root()).map(|it| it.body).unwrap_or_default();
    let is_kept = Document::parse(&later).is_ok_and(|it| calls(it.root()).starts_with(&own));
    ensure!(is_kept, "miswritten": "stand-ins", "{body:?}\ngoes on as {later}");
    Ok(())
}

/// The id and the name of each call, in any format.
fn calls(body: Json<'_>) -> Vec<(String, String)> {
    let messages = body.get("messages").items();
    let inner =
        messages.flat_map(|it| it.get("content").items().chain(it.get("tool_calls").items()));
    let call = |call: Json<'_>| {
        let name = call.get("name").as_str().or(call.get("function").get("name").as_str())?;
        let id = call.get("call_id").as_str().or(call.get("id").as_str())?;
        (!call.get("type").is("reasoning")).then(|| (id.into(), name.into()))
    };
    inner.chain(body.get("input").items()).filter_map(call).collect()
}

fn is_placed(what: Unsupported, params: Json<'_>, offset: usize) -> Verdict {
    let (pointer, value) = (params.pointer_to(offset), params.to_value());
    let place = value.pointer(&pointer).unwrap_or_default();
    let is_right = match what {
        Unsupported::ImageType | Unsupported::ImageInError => place["type"] == "image",
        Unsupported::Audio => place["type"] == "audio",
        Unsupported::AssistantMedia => place["mimeType"].is_string(),
        Unsupported::Resource => place["type"] == "resource",
        Unsupported::TextAfterUse => place["type"] == "text",
        Unsupported::EmptyMessage => place["role"].is_string(),
        Unsupported::DuplicateTool => pointer.starts_with("/tools/"),
        Unsupported::NoMessages | Unsupported::TrailingSpace => pointer.starts_with("/messages"),
        Unsupported::NoTools => pointer == "/toolChoice",
        Unsupported::MaxTokens => pointer == "/maxTokens",
        Unsupported::Temperature => pointer == "/temperature",
        Unsupported::StopSequences => pointer.starts_with("/stopSequences"),
        _ => true,
    };
    ensure!(is_right, "finding-misplaced": "obstacle", "{what:?} points at {pointer:?}");
    Ok(())
}

fn shows_its_format(api: Api, model: &str, body: Json<'_>) -> Verdict {
    let (format, url) = match api {
        Api::Anthropic => (api, "/v1/messages"),
        Api::OpenAi | Api::Compatible => (Api::OpenAi, "/v1/chat/completions"),
        Api::Responses => (api, "/v1/responses"),
    };
    let served = Api::at(url);
    ensure!(served == Some(format), "wrong-format": api, "{url} is taken for {served:?}");
    let marks = ["tools", "system", "stop", "stop_sequences", "max_completion_tokens", "input"];
    let marked = |message: Json<'_>| {
        let mut kinds = message.get("content").items().map(|block| block.get("type"));
        message.get("tool_calls").exists()
            || kinds.any(|kind| ["tool_use", "image", "image_url"].iter().any(|it| kind.is(it)))
    };
    let shows = body.fields(marks).iter().any(|field| field.exists())
        || body.get("messages").items().any(marked);
    let by_name = if model.starts_with("claude") { Api::Anthropic } else { Api::OpenAi };
    let seen = Api::of(body);
    let is_right = seen == Some(if shows { format } else { by_name }) || !is_for_chat(model);
    ensure!(is_right, "wrong-format": api, "{body:?} is taken for {seen:?}");
    Ok(())
}
