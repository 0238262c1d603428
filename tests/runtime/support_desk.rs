//! The main example, on both revisions.

use serde_json::{Value, json};

use crate::{
    fixture::{SESSION, STATELESS, text},
    wire::{Wire, converse, with_forms, with_tools, yes},
};

#[allow(dead_code)]
#[path = "../../examples/support_desk.rs"]
mod example;

fn resolve(dry_run: bool) -> Value {
    json!({ "name": "resolve", "arguments": { "ticket": "T-1", "dry_run": dry_run } })
}

fn using(tool: &str, input: Value) -> Value {
    let content = json!({ "type": "tool_use", "id": tool, "name": tool, "input": input });
    json!({ "role": "assistant", "model": "m", "content": content, "stopReason": "toolUse" })
}

/// The model reads the ticket and tries a refund. After any `form`, it looks at the order.
fn replies(form: Option<Value>) -> Vec<Value> {
    let first = [
        using("read_ticket", json!({ "id": "T-1" })),
        using("refund", json!({ "order": "A-7", "cents": 500 })),
    ];
    let verdict = text(r#"{"outcome":"refunded","reply":"Sorry."}"#);
    first
        .into_iter()
        .chain(form)
        .chain([using("look_up", json!({ "id": "A-7" })), verdict])
        .collect()
}

fn last_result(request: &Value) -> &str {
    let results = &request["messages"].as_array().unwrap().last().unwrap()["content"];
    results[0]["content"].as_array().unwrap().last().unwrap()["text"].as_str().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_user_is_warned_of_the_ticket_and_only_their_yes_refunds() {
    let no = json!({ "action": "decline" });
    for revision in [SESSION, STATELESS] {
        for (form, cents) in [(yes(), 700), (no.clone(), 1200)] {
            let (server, replies) = (example::server().unwrap(), replies(Some(form)));
            let (asked, result) =
                converse(server, revision, with_forms(), resolve(false), replies).await;
            assert_eq!(
                asked[2]["message"],
                "Allow refund to run?\n\
                 The model may have been steered by untrusted text from: read_ticket\n\
                 Input: {\"cents\":500,\"order\":\"A-7\"}"
            );
            assert_eq!(last_result(&asked[4]), format!(r#"{{"refundable_cents":{cents}}}"#));
            let verdict = json!({ "outcome": "refunded", "reply": "Sorry." });
            assert_eq!(result["structuredContent"], verdict);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_and_a_client_without_forms_refund_nothing() {
    for revision in [SESSION, STATELESS] {
        for (capabilities, dry_run, why) in
            [(with_forms(), true, "no such tool"), (with_tools(), false, "cannot ask")]
        {
            let server = example::server().unwrap();
            let (asked, _) =
                converse(server, revision, capabilities, resolve(dry_run), replies(None)).await;
            assert!(last_result(&asked[2]).contains(why), "{}", asked[2]);
            assert_eq!(last_result(&asked[3]), r#"{"refundable_cents":1200}"#);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_verdict_is_the_tools_output_schema() {
    let mut wire = Wire::session(example::server().unwrap(), "2025-11-25", with_tools()).await;
    wire.request("tools/list", json!({})).await;
    let listed = wire.receive().await;
    assert_eq!(
        listed["result"]["tools"][0]["outputSchema"]["required"],
        json!(["outcome", "reply"])
    );
}

#[test]
fn it_stays_short() {
    assert!(include_str!("../../examples/support_desk.rs").lines().count() < 120);
}
