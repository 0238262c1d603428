//! Answers of a Rust type.

use std::future::pending;

use samploop::{Ending, Record, Task, policy::Limit};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::fixture::{Probe, script, text, uses};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Note {
    text: Option<String>,
}

async fn run(task: Task, replies: impl Into<Vec<Value>>) -> (Record, Vec<Value>) {
    let (model, seen) = script(replies);
    (Probe::default().runner().run(task, &model, pending()).await.unwrap(), seen.all())
}

#[tokio::test]
async fn the_forced_last_turn_gives_one_at_no_extra_request() {
    let task = Task::new("Add.").with_answer::<u8>().with_budget(|budget| budget.max_requests = 2);
    let (record, asked) = run(task, [uses(&["add"]), text(r#"{"result":5}"#)]).await;
    assert_eq!(asked[1]["toolChoice"]["mode"], "none");
    let answer = record.answer.unwrap();
    assert_eq!((answer.parse::<u8>().unwrap(), answer.forced_by), (5, Some(Limit::Requests)));
}

#[tokio::test]
async fn one_that_never_fits_uses_up_the_budget_and_is_not_delivered() {
    let task = Task::new("Add.").with_answer::<u8>().with_budget(|budget| budget.max_requests = 2);
    let (record, asked) = run(task, [text(r#"{"result":256}"#), text("Five.")]).await;
    let objection = asked[1]["messages"][2]["content"]["text"].as_str().unwrap();
    assert!(objection.contains("answer/result") && objection.contains("255"), "{objection}");
    assert_eq!((record.reason, record.answer), (Ending::Exhausted(Limit::Requests), None));
}

#[tokio::test]
async fn a_wrapped_answer_is_not_mistaken_for_its_wrapper() {
    let task = Task::new("Note.").with_answer::<Option<Note>>();
    let (record, _) = run(task, [text(r#"{"result":{"text":"hi"}}"#)]).await;
    let note = record.answer.unwrap().parse::<Option<Note>>().unwrap();
    assert_eq!(note, Some(Note { text: Some("hi".into()) }));
}

#[tokio::test]
async fn only_an_object_schema_is_taken_and_only_a_typed_answer_parses() {
    assert!(Task::new("").with_answer_schema(&json!({ "type": "string" })).is_err());
    let (record, _) = run(Task::new("Note."), [text("{}")]).await;
    assert!(record.answer.unwrap().parse::<Note>().is_err());
}
