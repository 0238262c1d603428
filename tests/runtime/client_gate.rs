//! The gate as an rmcp client.

use rmcp::ServiceError;
use samploop::{
    Ending,
    gate::{Decision, Limits, Model},
    runtime::{GatedClient, Reply, Sample},
};
use serde_json::{Value, json};

use crate::{fixture::*, wire::Wire};

#[tokio::test(start_paused = true)]
async fn the_approver_sees_the_effective_request_and_the_model_gets_its_edit() {
    for revision in [SESSION, STATELESS] {
        let limits = Limits {
            allowed_tools: Some(vec!["add".into()]),
            max_tokens: 50,
            models: vec![Model::named("small")],
            ..Limits::default()
        };
        let echo = async |sample: Sample| {
            let params: Value = serde_json::from_str(&sample.params).unwrap();
            let prompt = &params["messages"][0]["content"]["text"];
            Ok(Reply::new(
                text(&format!("{} {prompt} {}", sample.model.unwrap(), params["maxTokens"]))
                    .to_string(),
            ))
        };
        let client = GatedClient::new("orders", limits, echo, |request| {
            assert_eq!(
                (request.server(), Vec::from_iter(request.tools())),
                ("orders", vec!["add"])
            );
            std::future::ready(Decision::Edit(request.params().replace("Go.", "Stay.")))
        });
        let client = client.with_review(|_, reply| {
            std::future::ready(Decision::Edit(reply.replace("small", "[model]")))
        });
        let client = connect(client, pipe(server(&Probe::default().runner())), revision).await;
        assert_eq!(ask(&client).await.unwrap()["content"][0]["text"], r#"[model] "Stay." 50"#);
    }
}

#[tokio::test(start_paused = true)]
async fn a_denied_request_or_reply_runs_no_tool() {
    for revision in [SESSION, STATELESS] {
        for denier in ["approver", "reviewer", "allowlist", "rate"] {
            let decide = move |who| {
                std::future::ready(if who == denier { Decision::Deny } else { Decision::Approve })
            };
            let limits = Limits {
                allowed_tools: (denier == "allowlist").then(|| vec!["meet".into()]),
                max_requests_per_minute: u64::from(denier != "rate"),
                ..Limits::default()
            };
            let (probe, (model, seen)) = (Probe::default(), script([uses(&["add"])]));
            let client = GatedClient::new("test", limits, model, move |_| decide("approver"));
            let client = client.with_review(move |_, _| decide("reviewer"));
            let outcome =
                ask(&connect(client, pipe(server(&probe.runner())), revision).await).await;
            match revision {
                SESSION => assert_eq!(probe.endings(), [Ending::Denied]),
                _ => assert!(
                    matches!(outcome, Err(ServiceError::McpError(error)) if error.code.0 == -1)
                ),
            }
            assert_eq!(seen.all().len(), usize::from(matches!(denier, "reviewer" | "allowlist")));
            assert!(probe.effects.all().is_empty());
        }
    }
}

/// `client`, and a server that the test plays by hand.
async fn facing(client: GatedClient) -> (Client, Wire) {
    let (near, far) = tokio::io::duplex(1 << 16);
    let mut wire = Wire::over(far);
    let (client, ()) = tokio::join!(connect(client, near, SESSION), async {
        let initialize = wire.receive().await;
        assert_eq!(initialize["params"]["capabilities"], json!({ "sampling": { "tools": {} } }));
        let server = json!({ "name": "wire", "version": "1" });
        let result =
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": server });
        wire.reply(&initialize, result).await;
    });
    (client, wire)
}

#[tokio::test(start_paused = true)]
async fn a_bad_transcript_is_invalid_params_and_never_reaches_the_model() {
    let (model, seen) = script([]);
    let (_client, mut wire) = facing(approving(Limits::default(), model)).await;
    for (messages, rule) in
        [(json!([uses(&["add"])]), "missing-tool-result"), (json!("hello"), "malformed-message")]
    {
        wire.request("sampling/createMessage", json!({ "maxTokens": 9, "messages": messages }))
            .await;
        let error = &wire.receive().await["error"];
        assert_eq!(error["code"], -32602);
        assert!(error["message"].as_str().unwrap().starts_with(rule), "{error}");
    }
    assert!(seen.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_request_cancelled_during_approval_never_reaches_the_model() {
    let (model, seen) = script([text("Late.")]);
    let slow = GatedClient::new("test", Limits::default(), model, |_| async {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        Decision::Approve
    });
    let (_client, mut wire) = facing(slow).await;
    wire.request("sampling/createMessage", json!({ "maxTokens": 9, "messages": [] })).await;
    settle().await;
    wire.cancel_last().await;
    assert_eq!(wire.try_receive().await, None);
    assert!(seen.all().is_empty());
}
