//! The provider that the harness plays: what it stores, what it signs and how it streams.

use samploop_sim::{
    Mark,
    formats::{Block, BreakOff, Delivery, Format, Provider, Reply, Request, Response, Route, Stop},
};

use super::*;

const GEMINI: &str = "/models/gemini-3-pro:generateContent";
const BEDROCK: &str = "/model/anthropic.claude-opus-5/converse";
const ARGUMENTS: &str = r#"{"city":"Zürich 🦀"}"#;

fn receive(provider: &mut Provider, url: &str, body: &Value) -> Request {
    provider.receive(&Route::at(url).unwrap(), Document::parse(&body.to_string()).unwrap().root())
}

fn problems(provider: &mut Provider, url: &str, body: &Value) -> Vec<String> {
    let request = receive(provider, url, body);
    let shown = request.problems.iter().map(|it| {
        format!("{} {} {}", it.level, it.rule, it.pointer.as_deref().unwrap_or("(stored)"))
    });
    let shown: Vec<_> = shown.collect();
    let is_refused = shown.iter().any(|problem| problem.starts_with("must"));
    assert_eq!(provider.refuse(&request).map(|it| it.status), is_refused.then_some(400));
    shown
}

fn call(id: &str) -> Block {
    Block::Call { id: id.into(), name: "sum".into(), arguments: ARGUMENTS.into() }
}

fn thoughtful_call() -> Reply {
    Reply { blocks: vec![Block::Reasoning("Hm.".into()), call("a")], ..Reply::default() }
}

fn body_of(response: &Response) -> String {
    String::from_utf8_lossy(&response.frames.concat()).into()
}

fn ask(provider: &mut Provider, url: &str, body: &Value, reply: &Reply) -> Value {
    let request = receive(provider, url, body);
    assert_eq!(request.problems, []);
    value(&body_of(&provider.reply(&request, reply)))
}

fn output() -> Value {
    json!({ "type": "function_call_output", "call_id": "a", "output": "3" })
}

#[test]
fn a_response_is_continued_by_its_id_or_its_items() {
    let provider = &mut Provider::default();
    let first = ask(
        provider,
        "/responses",
        &json!({ "model": "gpt-5", "input": "Go." }),
        &thoughtful_call(),
    );
    let mut next = |id: &Value, input: Value| {
        let body = json!({ "model": "gpt-5", "previous_response_id": id, "input": input });
        problems(provider, "/responses", &body)
    };
    let (id, none) = (&first["id"], &Value::Null);
    assert_eq!(next(id, json!([output()])), [""; 0]);
    assert_eq!(next(id, json!("Well?")), ["must missing-tool-result (stored)"]);
    assert_eq!(next(id, json!([output(), output()])), ["must duplicate-tool-result /input/1"]);
    assert_eq!(
        next(&json!("resp_0"), json!("Go.")),
        ["must malformed-message /previous_response_id"]
    );

    let [reasoning, call] = [0, 1].map(|index| first["output"][index].clone());
    let named = |item: &Value| json!({ "type": "item_reference", "id": item["id"] });
    assert_eq!(next(none, json!([named(&reasoning), named(&call), output()])), [""; 0]);
    assert_eq!(next(none, json!([call, output()])), ["must reasoning-dropped /input/0"]);
    assert_eq!(next(none, json!([reasoning, user("Go.")])), ["must reasoning-dropped /input/0"]);
    let mut bare = call;
    bare["id"].take();
    assert_eq!(next(none, json!([bare, output()])), [""; 0]);
    assert_eq!(next(none, json!([named(&reasoning), bare, output()])), [""; 0]);
    assert_eq!(next(none, json!([reasoning, bare, output(), user("More.")])), [""; 0]);
    assert_eq!(
        next(none, json!([reasoning, bare, output()])),
        ["should reasoning-dropped /input/0"]
    );
}

#[test]
fn unstored_reasoning_needs_its_encrypted_content() {
    let provider = &mut Provider::default();
    let body = |input: Value| json!({ "model": "gpt-5", "store": false, "input": input });
    let first = ask(provider, "/responses", &body("Go.".into()), &thoughtful_call());
    let mut next = body(json!([first["output"][0], first["output"][1], output()]));
    assert_eq!(problems(provider, "/responses", &next), [""; 0]);
    next["input"][0]["encrypted_content"].take();
    assert_eq!(problems(provider, "/responses", &next), ["must reasoning-dropped /input/0"]);
}

#[test]
fn thinking_comes_back_whole_and_in_its_place() {
    let provider = &mut Provider::default();
    let thought = |text: &str| Block::Reasoning(text.into());
    let blocks = vec![thought("One."), thought("Two."), call("a"), thought("Three."), call("b")];
    let body =
        |messages| json!({ "model": "claude-opus-5", "max_tokens": 9, "messages": messages });
    let reply = Reply { blocks, ..Reply::default() };
    let first = ask(provider, "/messages", &body(json!([user("Go.")])), &reply);
    let results = ["a", "b"].map(|id| json!({ "type": "tool_result", "tool_use_id": id }));
    for (order, at) in
        [(&[0, 1, 2, 3, 4][..], None), (&[0, 1, 3, 2, 4], Some(3)), (&[1, 2, 3, 4], Some(1))]
    {
        let content: Value = order.iter().map(|&index| first["content"][index].clone()).collect();
        let next = body(json!([user("Go."), assistant(content), user(results.clone())]));
        let expected = at.map(|at| format!("should reasoning-dropped /messages/1/content/{at}"));
        assert_eq!(problems(provider, "/messages", &next), Vec::from_iter(expected));
    }
}

#[test]
fn bedrock_takes_only_an_object_as_a_json_result() {
    let at = "must malformed-message /messages/2/content/0/toolResult/content/0/json";
    for (json, expected) in [(json!({ "n": 1 }), &[][..]), (json!([1]), &[at])] {
        let call = json!({ "toolUse": { "toolUseId": "a", "name": "sum", "input": {} } });
        let result = json!({ "toolResult": { "toolUseId": "a", "content": [{ "json": json }] } });
        let messages = [user([json!({ "text": "Go." })]), assistant([call]), user([result])];
        let body = json!({ "messages": messages, "toolConfig": {} });
        assert_eq!(problems(&mut Provider::default(), BEDROCK, &body), expected);
    }
}

#[test]
fn reasoning_that_nothing_followed_cannot_come_back() {
    for (stop, level) in [(Stop::MaxTokens, "must"), (Stop::Done, "should")] {
        let provider = &mut Provider::default();
        let body = |input: Value| json!({ "model": "gpt-5", "input": input });
        let reply =
            Reply { blocks: vec![Block::Reasoning("Hm.".into())], stop, ..Reply::default() };
        let first = ask(provider, "/responses", &body("Go.".into()), &reply);
        let next = body(json!([first["output"][0], user("Well?")]));
        let expected = format!("{level} reasoning-dropped /input/0");
        assert_eq!(problems(provider, "/responses", &next), [expected]);
    }
}

#[test]
fn a_conversation_keeps_its_items_and_forgives_a_broken_stream() {
    let provider = &mut Provider::default();
    let id =
        value(&body_of(&provider.other("POST", "/v1/conversations", "{}").unwrap()))["id"].take();
    let body = |input: Value| json!({ "model": "gpt-5", "conversation": id, "input": input });
    ask(provider, "/responses", &body("Go.".into()), &thoughtful_call());
    assert_eq!(
        problems(provider, "/responses", &body("Well?".into())),
        ["must missing-tool-result (stored)"]
    );

    let mut streamed = body(json!([output()]));
    streamed["stream"] = true.into();
    let request = receive(provider, "/responses", &streamed);
    let delivery = Delivery { break_off: Some(BreakOff::default()), ..Delivery::default() };
    provider.reply(&request, &Reply { delivery, ..thoughtful_call() });
    assert_eq!(problems(provider, "/responses", &body("Well?".into())), [""; 0]);
    ask(provider, "/responses", &body(json!([output()])), &Reply::default());

    let path = format!("/v1/conversations/{}/items?order=asc", id.as_str().unwrap());
    let listed = value(&body_of(&provider.other("GET", &path, "").unwrap()));
    let kinds: Vec<_> = listed["data"].as_array().unwrap().iter().map(|it| &it["type"]).collect();
    assert_eq!(kinds, ["message", "reasoning", "function_call", "function_call_output"]);
}

#[test]
fn a_thread_keeps_its_messages_and_tools() {
    let provider = &mut Provider::default();
    let tools = json!([{ "name": "sum", "input_schema": { "type": "object" } }]);
    let first = json!({
        "model": "claude-opus-5", "max_tokens": 9, "thread": { "type": "create" },
        "tools": tools, "messages": [user("Go.")],
    });
    let id = ask(provider, "/messages", &first, &thoughtful_call())["id"].take();
    let next = |content: Value| {
        let thread = json!({ "type": "continue", "previous_message_id": id });
        json!({ "model": "claude-opus-5", "max_tokens": 9, "thread": thread, "messages": [user(content)] })
    };
    let answered = next(json!([{ "type": "tool_result", "tool_use_id": "a" }]));
    let request = receive(provider, "/messages", &answered);
    assert_eq!((request.problems.len(), request.turns.len(), request.tools.len()), (0, 3, 1));
    assert_eq!(
        problems(provider, "/messages", &next("Well?".into())),
        ["must missing-tool-result (stored)"]
    );
}

/// A second request in each format that signs: its URL, the request, and where the signature is.
fn echoes(provider: &mut Provider) -> Vec<(&'static str, Value, &'static str)> {
    let mut echo = |url, mut body: Value, key: &str, said: &str, result: Value, signature| {
        let reply = ask(provider, url, &body, &thoughtful_call());
        body[key].as_array_mut().unwrap().extend([reply.pointer(said).unwrap().clone(), result]);
        (url, body, signature)
    };
    vec![
        echo(
            "/messages",
            json!({ "model": "claude-opus-5", "max_tokens": 9, "messages": [user("Go.")] }),
            "messages",
            "",
            user([json!({ "type": "tool_result", "tool_use_id": "a" })]),
            "/messages/1/content/0/signature",
        ),
        echo(
            "/chat/completions",
            json!({ "model": "gemini-3-pro", "messages": [user("Go.")] }),
            "messages",
            "/choices/0/message",
            json!({ "role": "tool", "tool_call_id": "a", "content": "3" }),
            "/messages/1/tool_calls/0/extra_content/google/thought_signature",
        ),
        echo(
            GEMINI,
            json!({ "contents": [{ "role": "user", "parts": [{ "text": "Go." }] }] }),
            "contents",
            "/candidates/0/content",
            json!({ "role": "user", "parts": [{ "functionResponse": { "name": "sum", "response": {} } }] }),
            "/contents/1/parts/0/thoughtSignature",
        ),
        echo(
            BEDROCK,
            json!({ "toolConfig": {}, "messages": [user([json!({ "text": "Go." })])] }),
            "messages",
            "/output/message",
            user([json!({ "toolResult": { "toolUseId": "a", "content": [] } })]),
            "/messages/1/content/0/reasoningContent/reasoningText/signature",
        ),
    ]
}

#[test]
fn a_signature_has_to_come_back_as_it_went() {
    for index in 0..4 {
        // Each has its own provider, as the call's id is the same.
        let provider = &mut Provider::default();
        let (url, mut body, signature) = echoes(provider).swap_remove(index);
        let musts = |provider: &mut Provider, body: &Value| {
            let problems = problems(provider, url, body);
            problems.iter().filter(|it| it.starts_with("must reasoning-dropped")).count()
        };
        assert_eq!(musts(provider, &body), 0, "{url}");
        for spoilt in ["", "AAAA"] {
            *body.pointer_mut(signature).unwrap() = spoilt.into();
            assert_eq!(musts(provider, &body), 1, "{url} {spoilt}");
        }
    }
}

fn stream(url: &str, model: &str, reply: &Reply) -> (Request, Response) {
    let body =
        json!({ "model": model, "max_tokens": 9, "stream": true, "messages": [user("Go.")] });
    let provider = &mut Provider::default();
    let request = receive(provider, url, &body);
    let response = provider.reply(&request, reply);
    (request, response)
}

/// The ids, names and arguments in a stream, as a client that trusts ids over indexes reads them.
fn chat_calls(response: &Response) -> Vec<[String; 3]> {
    let (mut calls, mut indexes) = (Vec::<[String; 3]>::new(), Vec::new());
    let body = body_of(response);
    let chunks = body.strip_suffix("data: [DONE]\n\n").unwrap().lines();
    for chunk in chunks.filter_map(|line| line.strip_prefix("data: ")).map(value) {
        for entry in chunk["choices"][0]["delta"]["tool_calls"].as_array().into_iter().flatten() {
            let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            if !text("/id").is_empty() && calls.iter().all(|[id, ..]| id != text("/id")) {
                calls.push([text("/id"), "", ""].map(String::from));
                indexes.push(entry["index"].clone());
            }
            let position = indexes.iter().rposition(|index| *index == entry["index"]).unwrap();
            let [_, name, arguments] = &mut calls[position];
            if name.is_empty() {
                *name = text("/function/name").into();
            }
            *arguments += text("/function/arguments");
        }
    }
    calls
}

const QUIRKS: [Mark; 18] = {
    use Mark::*;
    [
        EmptyDeltas,
        BlankText,
        EmptyContent,
        Interleaved,
        IndexFromOne,
        SameIndex,
        NoIndex,
        RepeatedName,
        RepeatedId,
        EmptyFields,
        LateName,
        WholeCalls,
        CallsAtFinish,
        RepeatedFinish,
        NoChoices,
        KeepAlives,
        NoArguments,
        SloppyIds,
    ]
};

#[test]
fn any_two_quirks_change_the_stream_and_keep_the_calls() {
    let empty = Block::Call { id: "b".into(), name: "now".into(), arguments: "{}".into() };
    let blocks = vec![Block::Text("Let me see.".into()), call("a"), empty];
    let with = |model, piece, quirks: &[Mark]| {
        let delivery = Delivery { piece, quirks: quirks.into(), break_off: None };
        stream(
            "/chat/completions",
            model,
            &Reply { blocks: blocks.clone(), delivery, ..Reply::default() },
        )
    };
    for one in QUIRKS {
        let (request, response) = with("qwen", 0, &[one]);
        assert_eq!(response != with("qwen", 0, &[]).1, request.sends(one), "{one:?}");
        assert_eq!(with("gpt-4.1", 0, &[one]).1, with("gpt-4.1", 0, &[]).1);
        for (other, piece) in QUIRKS.into_iter().zip([0, 1, 5].into_iter().cycle()) {
            let none = if [one, other].contains(&Mark::NoArguments) { "" } else { "{}" };
            let expected = [["a", "sum", ARGUMENTS], ["b", "now", none]];
            assert_eq!(
                chat_calls(&with("qwen", piece, &[one, other]).1),
                expected,
                "{one:?} {other:?}"
            );
        }
    }
}

#[test]
fn a_stream_that_breaks_off_has_no_final_event() {
    for (url, last, error) in [
        ("/chat/completions", "[DONE]", "server_error"),
        ("/responses", "response.completed", "response.failed"),
        ("/messages", "message_stop", "overloaded_error"),
        ("/models/gemini-3:streamGenerateContent", "finishReason", "UNAVAILABLE"),
        ("/model/m/converse-stream", "messageStop", "internalServerException"),
    ] {
        let sent = |break_off| {
            let delivery = Delivery { break_off, ..Delivery::default() };
            let (_, response) = stream(url, "m", &Reply { delivery, ..thoughtful_call() });
            let body = body_of(&response);
            (body.contains(last), body.contains(error), response.call_ends.len())
        };
        assert_eq!(sent(None), (true, false, 1), "{url}");
        assert_eq!(sent(Some(BreakOff { percent: 100, error: false })), (false, false, 1), "{url}");
        assert_eq!(sent(Some(BreakOff { percent: 70, error: true })), (false, true, 0), "{url}");
    }
}

#[test]
fn the_token_limit_cuts_a_call_as_each_provider_does() {
    let reply = Reply { blocks: vec![call("a")], stop: Stop::MaxTokens, ..Reply::default() };
    for format in Format::ALL {
        let body = Document::parse("{}").unwrap();
        let request = Provider::default().receive(&format.into(), body.root());
        let arguments = request.as_sent(&reply).blocks.pop().map(|block| match block {
            Block::Call { arguments, .. } => arguments,
            other => panic!("{other:?}"),
        });
        let expected = match format {
            Format::Chat | Format::Responses => Some(r#"{"city":"Z"#),
            Format::Anthropic | Format::Bedrock => Some("{}"),
            Format::Gemini => None,
        };
        assert_eq!(arguments.as_deref(), expected, "{format}");
    }
}

#[test]
fn geminis_own_schema_becomes_json_schema() {
    let parameters = json!({ "type": "OBJECT", "properties": {
        "the_type": { "type": "ARRAY", "min_items": "1", "items": { "type": "STRING" } },
    } });
    let body = json!({ "tools": [{ "functionDeclarations": [{ "name": "sum", "parameters": parameters }] }] });
    let tool = receive(&mut Provider::default(), GEMINI, &body).tools.remove(0);
    let properties =
        json!({ "the_type": { "type": "array", "minItems": 1, "items": { "type": "string" } } });
    assert_eq!(
        value(&tool.definition)["inputSchema"],
        json!({ "type": "object", "properties": properties })
    );
}

#[test]
fn a_function_in_a_namespace_is_offered_and_called_with_that_namespace() {
    let function = |name: &str, is_deferred: bool| json!({ "type": "function", "name": name, "parameters": { "type": "object" }, "defer_loading": is_deferred });
    let tools = [function("sum", false), function("hidden", true)];
    let group = json!({ "type": "namespace", "name": "math", "description": "", "tools": tools });
    let body = json!({ "model": "gpt-4.1", "input": "Go.", "tools": [group] });
    let provider = &mut Provider::default();
    let offered = receive(provider, "/responses", &body).tools;
    assert_eq!(Vec::from_iter(offered.iter().map(|tool| &tool.name)), ["sum"]);

    let reply = Reply { blocks: vec![call("a")], ..Reply::default() };
    let sent = &ask(provider, "/responses", &body, &reply)["output"][0];
    assert_eq!([&sent["namespace"], &sent["name"]], ["math", "sum"]);
}
