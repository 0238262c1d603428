//! The mutator keeps its input JSON, and reaches the faults that it is for.

use std::collections::BTreeSet;

use samploop::{
    admit::{self, Context, Rule},
    protocol::{Document, Peer, Revision},
};
use samploop_sim::fuzz::{Input, mutate};

const USES: &str = r#"{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"sum","input":{}},{"type":"tool_use","id":"b","name":"sum","input":{}}]}"#;
const RESULTS: &str = r#"{"role":"user","content":[{"type":"tool_result","toolUseId":"a","content":[]},{"type":"tool_result","toolUseId":"b","content":[]}]}"#;

fn params() -> String {
    format!(r#"{{"maxTokens":9,"messages":[{USES},{RESULTS}]}}"#)
}

#[test]
fn one_mutation_of_a_sound_request_reaches_every_rule_of_a_history() {
    let context = Context::from(Peer::with_tools(Revision::V2025_11_25));
    let mut reached = BTreeSet::new();
    for seed in 0..4000 {
        let Some(mutant) = Input::Json.mutate(params().as_bytes(), None, seed) else { continue };
        let document = Document::parse(str::from_utf8(&mutant).unwrap()).unwrap();
        reached
            .extend(admit::request(document.root(), &context).iter().map(|finding| finding.rule));
    }
    let of_a_history = Rule::ALL
        .iter()
        .filter(|rule| (Rule::MalformedMessage..=Rule::DuplicateToolResult).contains(rule));
    assert_eq!(reached, of_a_history.copied().chain([Rule::ContextWithoutCapability]).collect());
}

#[test]
fn merging_undoes_splitting() {
    let only = |mutation| move |label, _| if label == "mutation" { mutation } else { 0 };
    let split = mutate::once(&params(), &mut only(5)).unwrap();
    assert_eq!(split.matches("assistant").count(), 2);
    assert_eq!(mutate::once(&split, &mut only(6)).unwrap(), params());
    assert_eq!(mutate::once(&params(), &mut only(0)), None);
}

#[test]
fn crossover_takes_a_message_from_the_donor() {
    let crossed = mutate::cross(r#"{"messages":[{"role":"user"}]}"#, &params(), &mut |_, _| 0);
    assert_eq!(crossed.unwrap(), format!(r#"{{"messages":[{USES}]}}"#));
}

#[test]
fn a_session_stays_one_message_a_line() {
    let session = format!("{{\"id\":1,\"params\":{}}}\n{{\"id\":1,\"result\":{USES}}}\n", params());
    let mutants = (0..500).filter_map(|seed| {
        Input::Lines.mutate(session.as_bytes(), (seed % 2 == 0).then_some(session.as_bytes()), seed)
    });
    let mut lengths = BTreeSet::new();
    for mutant in mutants.map(|mutant| String::from_utf8(mutant).unwrap()) {
        assert!(mutant.lines().all(|line| Document::parse(line).is_ok()), "{mutant}");
        lengths.insert(mutant.lines().count());
    }
    assert!(lengths.is_superset(&[1, 2, 3].into()), "{lengths:?}");
}
