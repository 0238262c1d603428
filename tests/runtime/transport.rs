//! What this crate's transport must do as rmcp's does, and what it must keep.

use rmcp::{
    RoleServer, ServiceExt,
    model::{
        GetExtensions, InputRequiredResult, JsonRpcMessage, MetaObject, RequestId,
        RequestMetaObject, ServerResult,
    },
    transport::{IntoTransport, Transport},
};
use samploop::runtime::{mend_replies, transport};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, duplex, empty, split},
    time::{Duration, timeout},
};

use crate::{fixture::*, wire::*};

/// Each message that `transport` receives, and the `_meta` that rmcp will look for.
async fn received(mut transport: impl Transport<RoleServer>) -> Vec<(Value, Value)> {
    let mut messages = Vec::new();
    while let Some(message) = transport.receive().await {
        let meta = match &message {
            JsonRpcMessage::Request(call) => call.request.extensions().get::<RequestMetaObject>(),
            _ => None,
        };
        messages.push((json!(message), json!(meta)));
    }
    messages
}

#[tokio::test]
async fn lines_are_read_and_refused_as_rmcp_does_and_in_order() {
    const LINES: &[u8] = br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"}}
{"jsonrpc":"2.0","id":2,"method":"ping"}
{"jsonrpc":"2.0","id":"3","method":"tools/call","params":{"name":"a","_meta":{"progressToken":1}}}
not JSON
{"jsonrpc":"2.0","id":4,"method":"tools\/call","params":{"name":"a","_meta":null,"more":1}}
{"jsonrpc":"1.0","id":5,"method":"tools/call","params":{"name":"a"}}
{"jsonrpc":"2.0","id":6,"method":"tools/call","params":{"name":"a","arguments":null}}
{"jsonrpc":"2.0","id":7,"method":"tools/call","params":[null,"a"]}
{"jsonrpc":"2.0","id":8,"method":"tools/call","params":{"name":"a","name":"b"}}
{"jsonrpc":"2.0","id":9,"id":10,"method":"tools/call","params":{"name":"a"}}
{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"a"}}
{"jsonrpc":"2.0","id":11,"method":"tools/call","params":{"name":"a","_meta":[]}}
{"jsonrpc":"2.0","id":12,"result":{"roots":[]}}
{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}
{"jsonrpc":"2.0","id":13,"method":"tools/call","params":{"name":"a","requestState":"s","inputResponses":{"k":{}}}}
{"jsonrpc":"2.0","id":14,"method":"tools/call","params":{"name":"unfinished"}}"#;
    let ((ours, mut our_end), (theirs, mut their_end)) = (duplex(1 << 16), duplex(1 << 16));
    let expected = received(IntoTransport::into_transport((mend_replies(LINES), theirs))).await;
    assert!(expected.len() > 8);
    assert_eq!(received(transport(LINES, ours)).await, expected);

    let (mut refusals, mut expected) = (String::new(), String::new());
    our_end.read_to_string(&mut refusals).await.unwrap();
    their_end.read_to_string(&mut expected).await.unwrap();
    assert!(expected.contains("-32600"));
    assert_eq!(refusals, expected);
}

fn input_required(requests: &str) -> rmcp::model::ServerJsonRpcMessage {
    let mut result = InputRequiredResult::new(None, Some("state".into()));
    let meta = [("samploop/inputRequests".into(), requests.into())];
    result.meta = Some(MetaObject(meta.into_iter().collect()));
    JsonRpcMessage::response(ServerResult::InputRequiredResult(result), RequestId::Number(1))
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_dropped_still_leaves_whole_lines() {
    let (near, far) = duplex(16);
    let (mut wire, mut transport) = (Wire::over(near), transport(empty(), far));
    let first = transport.send(input_required("{\n\"a\":{}}"));
    assert!(timeout(Duration::from_secs(1), first).await.is_err());
    tokio::spawn(transport.send(input_required("{}")));
    let result = json!({ "resultType": "input_required", "requestState": "state", "inputRequests": { "a": {} } });
    assert_eq!(wire.receive().await, json!({ "jsonrpc": "2.0", "id": 1, "result": result }));
    assert_eq!(wire.receive().await["result"]["inputRequests"], json!({}));
}

#[tokio::test]
async fn a_result_cannot_add_fields_to_its_envelope() {
    let mut transport = transport(empty(), tokio::io::sink());
    assert!(transport.send(input_required(r#"{}},"id":2,"result":{"a":1"#)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn both_transports_send_the_same_second_request() {
    let mut requests = Vec::new();
    for is_ours in [true, false] {
        for revision in [SESSION, STATELESS] {
            let (server, (near, far)) = (server(&Probe::default().runner()), duplex(1 << 16));
            tokio::spawn(async move {
                let (input, output) = split(far);
                let service = match is_ours {
                    true => server.serve(transport(input, output)).await,
                    false => server.serve((input, output)).await,
                };
                service.unwrap().waiting().await
            });
            let (mut wire, reply) = (Wire::over(near), uses(&["add", "refuse"]));
            let mut params = if revision == SESSION {
                wire.initialize("2025-11-25", with_tools()).await;
                let request = wire.call(call()).await;
                wire.reply(&request, reply).await["params"].take()
            } else {
                let response = wire.call(first(with_tools())).await;
                sampling(&wire.call(retry(&response, reply)).await).clone()
            };
            assert!(params["_meta"].take()["samploop/run"].is_string());
            requests.push(params);
        }
    }
    assert_eq!(results(&requests[0]).len(), 2);
    assert_eq!(requests[..2], requests[2..]);
}

#[tokio::test(start_paused = true)]
async fn replies_find_their_runs_among_many_that_were_cancelled() {
    let runner = Probe::default().runner();
    let mut wire = Wire::session(server(&runner), "2025-11-25", with_tools()).await;
    let mut open = Vec::new();
    for run in 0..100 {
        let request = wire.call(call()).await;
        if run % 3 == 0 {
            open.push(request);
        } else {
            wire.cancel_last().await;
            assert_eq!(wire.receive().await["method"], "notifications/cancelled");
        }
    }
    for request in open.iter().rev() {
        // rmcp's own types have no place for the extra field.
        let mut reply = uses(&["add"]);
        reply["content"][0]["caller"] = request["id"].clone();
        let next = wire.reply(request, reply).await;
        assert_eq!(next["params"]["_meta"], request["params"]["_meta"]);
        assert_eq!(next["params"]["messages"][1]["content"][0]["caller"], request["id"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_reply_counts_however_it_is_written() {
    let nulled = json!({ "role": "assistant", "model": "m", "stopReason": null, "content": text("No.")["content"] });
    let firsts = [
        (format!(r#""id":0,"more":1,"result":{}"#, text("Done.")), "answered"),
        (format!(r#""id":"0","result":{}"#, text("Done.")), "answered"),
        (format!(r#""id":0,"result":{nulled}"#), "rejected"),
        (format!(r#""id":"0","more":1,"result":{nulled}"#), "rejected"),
        (r#""id":0,"result":{"half":"\ud800"}"#.into(), "rejected"),
        (r#""id":"0","error":{"code":-1,"message":"No."}"#.into(), "denied"),
    ];
    for (first, reason) in firsts {
        let probe = Probe::default();
        let mut wire = Wire::session(server(&probe.runner()), "2025-11-25", with_tools()).await;
        assert_eq!(wire.call(call()).await["id"], 0);
        let repeat = json!({ "jsonrpc": "2.0", "id": 0, "result": uses(&["add"]) });
        wire.send_raw(format!("{{\"jsonrpc\":\"2.0\",{first}}}\n{repeat}").as_bytes()).await;
        assert_eq!(wire.receive().await["result"]["_meta"]["samploop/reason"], reason, "{first}");
        assert!(probe.effects.all().is_empty());
    }
}
