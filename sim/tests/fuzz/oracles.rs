//! Each oracle is given a wrong answer, and has to object.

use std::sync::Arc;

use samploop::{
    Action, Call, Catalog, Event, Loop, Policy, Run, Task,
    admit::{self, Context},
    machine::Key,
    protocol::{Document, Hex, Peer, Revision},
};
use samploop_sim::{
    audit::Audit,
    fuzz::{Verdict, events::Watch, parsers, reference, session, transcript},
};
use serde_json::json;

const PEER: Peer = Peer::with_tools(Revision::V2025_11_25);
const SOUND: &str =
    r#"{"maxTokens":1,"messages":[{"role":"user","content":[]},{"role":"user","content":[]}]}"#;
const FAULTY: &str =
    r#"{"maxTokens":1,"messages":[{"role":"user","content":[]},{"role":"tool","content":[]}]}"#;

fn objection(verdict: Verdict) -> String {
    verdict.unwrap_err().code
}

#[test]
fn the_reference_model_objects_in_both_directions() {
    let (faulty, context) = (Document::parse(FAULTY).unwrap(), Context::default());
    let params = faulty.root();
    let (findings, expected) =
        (admit::request(params, &context), reference::request(&params.to_value(), &context));
    assert_eq!(transcript::agrees(params, &findings, &expected), Ok(()));
    assert_eq!(objection(transcript::agrees(params, &[], &expected)), "false-pass wrong-role");
    assert_eq!(
        objection(transcript::agrees(params, &findings, &[].into())),
        "false-alarm wrong-role"
    );
    assert_eq!(transcript::in_two_steps(FAULTY, params, 1, &context, &findings), Ok(()));
    assert_eq!(
        objection(transcript::in_two_steps(FAULTY, params, 1, &context, &[])),
        "incremental-differs wrong-role"
    );
}

#[test]
fn an_audit_is_held_to_the_reference_model() {
    let [sound, faulty] = [SOUND, FAULTY].map(|params| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"sampling/createMessage","params":{params}}}"#)
    });
    let (mut audit, policy) = (Audit::default(), Policy::default());
    audit.observe_text(0, None, &faulty).unwrap();
    let findings: Vec<_> = audit.findings().collect();
    assert_eq!(session::consistent(&[&faulty], &findings, &policy), Ok(()));
    assert_eq!(objection(session::consistent(&[&faulty], &[], &policy)), "false-pass wrong-role");
    assert_eq!(
        objection(session::consistent(&[&sound], &findings, &policy)),
        "false-alarm wrong-role"
    );
}

#[test]
fn a_parser_is_held_to_serde_json() {
    let text = r#"{"a":[1,"\u0062"],"a":[2,"\u0062"]}"#;
    let document = Document::parse(text).unwrap();
    assert_eq!(parsers::same_content(text, document.root(), &json!({ "a": [2, "b"] })), Ok(()));
    for wrong in
        [json!({ "a": [1, "b"] }), json!({ "a": [2, "c"] }), json!({ "a": [2] }), json!({})]
    {
        assert_eq!(objection(parsers::same_content(text, document.root(), &wrong)), "json-content");
    }
}

#[test]
fn the_watch_objects_to_each_tampered_run() {
    let config = Arc::new(Loop::under(
        Policy::from_toml("budget.max_requests = 1").unwrap(),
        Catalog::default(),
    ));
    let mut run = Run::start(config.clone(), Task::new("go"), PEER, Hex([0; 16]), 0);
    run.handle(0, Event::Cancel);
    let actions: Vec<_> = std::iter::from_fn(|| run.poll()).collect();
    let [_, sample, cancel, finish] = &actions[..] else { panic!("{actions:?}") };
    let judge = |actions: &[&Action]| {
        let mut watch = Watch::new(config.clone(), 0);
        actions.iter().try_for_each(|action| watch.action(action, PEER))?;
        watch.settled(None)
    };
    let request = |key, params: &str| Action::Sample { request: Key(key), params: params.into() };

    assert_eq!(judge(&[sample, cancel, finish]), Ok(()));
    for (actions, expected) in [
        (&[sample, cancel][..], "no-finish"),
        (&[sample, cancel, finish, finish], "action-after-finish"),
        (&[sample, finish], "left-running"),
        (&[finish], "wrong-record counters"),
        (&[&request(0, FAULTY)], "request-refused wrong-role"),
        (&[sample, sample], "request-too-early"),
        (&[sample, cancel, sample], "key-reused"),
        (&[sample, cancel, &request(1, SOUND)], "over-budget"),
        (&[&Action::Execute(Call::new("", "read", "{}"))], "ran-without-right"),
    ] {
        assert_eq!(objection(judge(actions)), expected);
    }
}
