//! A `GatedClient` with any capabilities, under servers that ask for what it cannot give.

use std::future::ready;

use rmcp::ServiceExt;
use samploop::{
    gate::{Decision, Limits},
    machine::Failure,
    protocol::{Capabilities, Revision, SAMPLING_METHOD},
    runtime::{GatedClient, Sample},
};
use serde_json::{Value, json};

use super::{
    fixture::{List, block_on, replying, saying},
    wire::{PATIENCE, Wire},
};
use crate::{
    engine::choice::Choices,
    fuzz::{Verdict, violation::ensure},
};

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let revision = choices.one_of("revision", [Revision::V2025_11_25, Revision::V2025_06_18]);
    let with_context = |capabilities| Capabilities { context: true, ..capabilities };
    let (capabilities, declared) = choices.one_of(
        "capabilities",
        [
            (Capabilities::TOOLS, r#"{"tools":{}}"#),
            (with_context(Capabilities::TOOLS), r#"{"tools":{},"context":{}}"#),
            (with_context(Capabilities::BASIC), r#"{"context":{}}"#),
            (Capabilities::BASIC, "{}"),
            (Capabilities::default(), "null"),
        ],
    );
    let shown = List::default();
    let approver = shown.clone();
    let model = |sample: Sample| {
        let is_busy = sample.params.contains("busy");
        ready(if is_busy {
            Err(Failure::Busy { retry_after_ms: 5 })
        } else {
            replying(&saying("Hi."))
        })
    };
    block_on(async {
        let limits = Limits { capabilities, ..Limits::default() };
        let client = GatedClient::new("orders", limits, model, move |request| {
            approver.push(request.server().to_owned());
            ready(Decision::Approve)
        });
        let (mut wire, input, output) = Wire::new(revision, Value::Null);
        tokio::spawn(async {
            if let Ok(service) = client.serve((input, output)).await {
                let _ = service.waiting().await;
            }
        });
        let opening = wire.next(PATIENCE).await;
        let sampling = &opening["params"]["capabilities"]["sampling"];
        let is_declared = declared.parse().is_ok_and(|declared: Value| declared == *sampling);
        ensure!(
            is_declared,
            "gated": "capabilities",
            "{capabilities:?} are declared as {sampling}"
        );
        let server = json!({ "name": "its own name", "version": "1" });
        let result =
            json!({ "protocolVersion": revision, "capabilities": {}, "serverInfo": server });
        wire.respond(&opening, result).await;

        let asking = |role, text| {
            let message = json!({ "role": role, "content": { "type": "text", "text": text } });
            json!({ "messages": [message], "maxTokens": 9 })
        };
        let mut with_tools = asking("user", "Hi.");
        with_tools["tools"] = json!([{ "name": "t", "inputSchema": { "type": "object" } }]);
        let takes_tools = capabilities.tools && revision.has_tools();
        for (method, params, code) in [
            (SAMPLING_METHOD, with_tools, (!takes_tools).then_some(-32602)),
            (SAMPLING_METHOD, asking("user", "busy"), Some(-32603)),
            // rmcp's types cannot hold this one.
            (SAMPLING_METHOD, asking("system", "Hi."), Some(-32602)),
            ("sampling/other", asking("user", "Hi."), Some(-32601)),
        ] {
            let response = wire.ask(method, params).await;
            // A client that does not sample may still name what else is wrong.
            let is_named = code == Some(-32602) && response["error"]["code"] == -32602;
            let code = if capabilities.sampling || is_named { code } else { Some(-32601) };
            let is_right = response["error"]["code"].as_i64() == code && !response.is_null();
            ensure!(
                is_right,
                "gated": "response",
                "{revision} {declared}: {response}, not {code:?}"
            );
            let (shown, is_admitted) = (shown.take(), matches!(code, None | Some(-32603)));
            let is_shown = shown == ["orders"][..usize::from(is_admitted)];
            ensure!(is_shown, "gated": "approval", "the approver is shown the servers {shown:?}");
        }
        Ok(())
    })
}
