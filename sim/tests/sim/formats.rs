//! What users have stored has to open in every later version. Samples are added, never changed.

use std::{fs, io::Write, sync::Arc};

use samploop::{
    Action, Catalog, Class, Ending, Event, Loop, Policy, Record, Run, Task, Tool, ToolResult,
    binding::stateless::{Claim, Keyring, Request, Resumed, Retry, Turn},
    machine::Key,
    protocol::{Digest, Document, Hex, Json, Peer, Revision},
};
use serde_json::json;

use crate::corpus_dir;

const SECRET: [u8; 32] = [9; 32];
const ANSWER: &str = r#"{"role":"assistant","model":"m","content":{"type":"text","text":"Done."}}"#;
const PAY: &str = r#"{"role":"assistant","model":"m","content":{"type":"tool_use","id":"a","name":"pay","input":{}}}"#;
const YES: &str = r#"{"action":"accept","content":{"approve":true}}"#;

fn config() -> Arc<Loop> {
    Loop::new(Catalog::new([Tool::nested("delegate", "", &[]).unwrap()]).unwrap()).into()
}

fn request(responses: Json<'_>) -> Request<'_> {
    Request {
        peer: Peer::with_tools(Revision::V2026_07_28),
        principal: "p",
        tool: "ask",
        arguments: Json::ABSENT,
        responses,
    }
}

fn sample(name: &str) -> Vec<u8> {
    fs::read(corpus_dir("formats").join(name)).unwrap()
}

/// Gives `reply` to `request`, and returns the last action.
fn answer(run: &mut Run, request: u64, reply: &str) -> Action {
    run.handle(
        1,
        Event::Reply {
            request: Key(request),
            result: Document::parse(reply).unwrap().root(),
            usage: None,
        },
    );
    std::iter::from_fn(|| run.poll()).last().unwrap()
}

/// Finishes a run that waits inside its nested loop.
fn finish(mut run: Run) -> Box<Record> {
    answer(&mut run, 2, ANSWER);
    let Action::Finish(record) = answer(&mut run, 3, ANSWER) else { panic!("the run goes on") };
    record
}

#[test]
fn a_suspended_run_resumes_and_a_record_reads_back() {
    let record = finish(Run::resume(config(), &sample("suspended-1.bin")).unwrap());
    assert_eq!(
        (record.reason, record.counters.requests, record.counters.depth),
        (Ending::Answered, 3, 2)
    );
    assert_eq!(record.transcript_sha256, Digest::of(&record.transcript));
    let mut stored: Record = serde_json::from_slice(&sample("record-1.json")).unwrap();
    // The sample's last request offered its tool without them.
    stored.counters.bytes_out += r#","annotations":{"readOnlyHint":true}"#.len() as u64;
    assert_eq!(stored.trust, None);
    stored.trust = Some(Default::default());
    assert_eq!(*record, stored);
}

#[test]
fn a_run_of_the_first_layout_keeps_its_distrust() {
    /// Where the sample has that layout's one flag for it.
    const TAINTED: usize = 0x6f;
    let mut bytes = sample("suspended-1.bin");
    bytes[TAINTED] = 1;
    let trust = finish(Run::resume(config(), &bytes).unwrap()).trust.unwrap();
    assert_eq!((trust.untrusted, trust.in_doubt), (["earlier messages".into()].into(), false));
}

#[test]
fn sealed_state_opens() {
    ["state-1.txt", "state-2.txt"].into_iter().for_each(answers_on);
}

fn answers_on(name: &str) {
    let (keys, state) = (Keyring::new(SECRET), String::from_utf8(sample(name)).unwrap());
    let responses = format!(r#"{{"sample-0":{ANSWER}}}"#);
    let responses = Document::parse(&responses).unwrap();
    let retry = Retry::open(&keys, &request(responses.root()), &state, 1).unwrap();
    let Resumed::Turn(mut turn) = retry.resume(Claim::Granted, config(), 1) else {
        panic!("the run does not go on")
    };
    while turn.poll().is_some() {}
    let record = turn.conclude(&keys, [0; 24], 1).deliver(Ok(())).1.unwrap();
    assert_eq!(record.answer.unwrap().text(), "Done.");
}

/// A loop whose commit the user approves, even after untrusted data.
fn eliciting() -> Arc<Loop> {
    let pay = Tool::new("pay", "", &json!({ "type": "object" })).unwrap().class(Class::Commit);
    Loop::new(Catalog::new([pay.ask_after_untrusted()]).unwrap()).with_elicitation().into()
}

#[test]
fn a_run_of_the_second_layout_resumes_at_its_form_with_its_settings() {
    let mut run = Run::resume(eliciting(), &sample("suspended-2.bin")).unwrap();
    let Action::Execute(call) = answer(&mut run, 2, YES) else { panic!("the commit does not run") };
    assert_eq!(call.untrusted_sources(), ["the prompt"]);
    run.handle(1, Event::ToolDone { call: call.key(), result: ToolResult::Text("paid".into()) });
    let Some(Action::Sample { params, .. }) = std::iter::from_fn(|| run.poll()).last() else {
        panic!("the model is not asked")
    };
    assert!(
        params.contains(r#""systemPrompt":"Be brief.""#) && params.contains(r#""mode":"none""#)
    );
    let typed = ANSWER.replace("Done.", "{}");
    let Action::Finish(record) = answer(&mut run, 3, &typed) else { panic!("the run goes on") };
    assert_eq!(record.conversation.as_deref(), Some("bills"));
    assert_eq!(record.answer.unwrap().structured.as_deref(), Some("{}"));
}

#[test]
fn a_policy_file_reads() {
    let policy = Policy::from_toml(&String::from_utf8(sample("policy-1.toml")).unwrap()).unwrap();
    assert_eq!(
        (&*policy.version, policy.budget.max_requests, policy.budget.deadline_ms),
        ("sample", 1, 17)
    );
    assert!(policy.audit_payloads && policy.redactor.finds("pin 1234"));
}

#[test]
#[ignore = "writes the samples of a new version, once their names here are raised"]
fn write_samples() {
    let task = Task::new("Pay.")
        .with_untrusted_prompt()
        .with_conversation("bills")
        .with_system_prompt("Be brief.")
        .with_tools(&["pay"])
        .with_budget(|budget| budget.max_requests = 2)
        .with_answer_schema(&json!({ "type": "object" }));
    let mut peer = Peer::with_tools(Revision::V2025_11_25);
    peer.capabilities.elicitation = true;
    let mut run = Run::start(eliciting(), task.unwrap(), peer, Hex([1; 16]), 0);
    answer(&mut run, 0, PAY);
    let mut turn =
        Turn::begin(config(), Task::new("Outer."), &request(Json::ABSENT), Hex([1; 16]), 0)
            .unwrap();
    while turn.poll().is_some() {}
    let state =
        turn.conclude(&Keyring::new(SECRET), [2; 24], 0).entry().next.clone().unwrap().state;
    let samples = [("suspended-2.bin", run.suspend()), ("state-2.txt", state.into())];
    for (name, bytes) in samples {
        fs::File::create_new(corpus_dir("formats").join(name)).unwrap().write_all(&bytes).unwrap();
    }
}
