use samploop::protocol::{Document, Json};

use super::{Fact::*, *};

const ASK: Fact<'_> = Requested { messages: Json::ABSENT };
const ANSWER: Fact<'_> = Ended { answer: Some("done") };

fn called(input: &str, objection: Option<Objection>, terms: Terms) -> Fact<'_> {
    Called { id: "", tool: "t", input, objection, terms }
}

fn call(input: &str) -> Fact<'_> {
    called(input, None, Terms::default())
}

fn start(handle: u64, input: &str) -> Fact<'_> {
    Started { handle, id: None, tool: "t", input, authorized: true }
}

fn done(handle: u64, text: &str) -> Fact<'_> {
    Finished { handle, text: Some(text), failed: false }
}

fn told(call: usize, text: &str, is_error: Option<bool>) -> Fact<'_> {
    Reported { call, text: Some(text), is_error }
}

/// The code that the last of `facts` breaks, or nothing. The others have to pass.
#[track_caller]
fn under(promises: Promises, facts: &[Fact<'_>]) -> String {
    let mut safety = Safety::new(promises);
    let (last, earlier) = facts.split_last().unwrap();
    earlier.iter().for_each(|fact| safety.note(*fact).unwrap());
    safety.note(*last).err().map(|violation| violation.code).unwrap_or_default()
}

#[track_caller]
fn code(facts: &[Fact<'_>]) -> String {
    under(Promises::default(), facts)
}

#[test]
fn a_tool_runs_once_for_each_call_that_may_run() {
    let twins = [call("[1]"), call("[1]"), start(0, "[1]"), start(1, "[ 1 ]")];
    assert_eq!(code(&twins), "");
    assert_eq!(code(&[&twins[..], &[start(2, "[1]")]].concat()), "ran-twice");
    assert_eq!(code(&[call("1"), start(0, "2")]), "ran-without-right");
    assert_eq!(code(&[Garbled, start(0, "2")]), "");
    let cut_off = called("1", Some(Objection::CutOff), Terms::default());
    assert_eq!(code(&[cut_off, start(0, "1")]), "ran-without-right");
    assert_eq!(code(&[call("1"), Stopped, start(0, "1")]), "after-the-end");
    assert_eq!(code(&[ANSWER, ASK]), "after-the-end");
    assert_eq!(code(&[call("1"), start(0, "1"), Killed, Began, start(1, "1")]), "");
}

#[test]
fn a_commit_needs_approval_and_no_untrusted_result() {
    let commit = called("1", None, Terms { commits: true, ..Terms::default() });
    let propose = Proposed { handle: 0, id: None, tool: "t", input: "1" };
    let decide = |granted| Decided { handle: 0, granted };
    let approved = [commit, propose, decide(true), start(0, "1")];
    assert_eq!(code(&approved), "");
    assert_eq!(code(&[commit, propose, decide(false), start(0, "1")]), "ran-without-right");
    let web = called("2", None, Terms { trusted: false, ..Terms::default() });
    let read = [web, start(7, "2"), done(7, "page")];
    assert_eq!(code(&[&read[..], &approved].concat()), "ran-without-right");
}

#[test]
fn each_result_goes_back_under_its_own_call() {
    let ran = [call("1"), call("2"), start(0, "1"), start(1, "2"), done(0, "one")];
    let then = |more: &[Fact<'_>]| code(&[&ran[..], more].concat());
    assert_eq!(then(&[told(0, "<one>", Some(false)), told(0, "cleared", Some(false))]), "");
    assert_eq!(then(&[done(1, "two"), told(0, "two", None)]), "wrong-result");
    assert_eq!(then(&[told(1, "fine", Some(false))]), "wrong-result");
    assert_eq!(then(&[Stopped, Began, told(0, "interrupted", None)]), "result-lost");
    assert_eq!(then(&[Waited, done(1, "two"), told(1, "timed out", Some(true))]), "");
    assert_eq!(then(&[Killed, Began, told(0, "interrupted", Some(true))]), "");
}

#[test]
fn success_is_not_reported_over_a_dropped_call() {
    assert_eq!(code(&[ASK, call("1"), ANSWER]), "pending-tool-use");
    assert_eq!(code(&[ASK, call("1"), Ended { answer: None }]), "");
}

#[test]
fn only_what_is_promised_is_demanded() {
    let two = [call("1"), call("2"), start(0, "1"), start(1, "2")];
    let none = Promises::default();
    assert_eq!(under(Promises { max_tool_calls: 1, ..none }, &two), "over-budget");
    assert_eq!(under(Promises { max_parallel_calls: 1, ..none }, &two), "overlapped");
    assert_eq!(under(Promises { max_requests: 1, ..none }, &[ASK, ASK]), "over-budget");

    let refused = [call("1"), told(0, "no", Some(true))];
    assert_eq!(code(&refused), "");
    assert_eq!(under(Promises { answers: true, ..none }, &refused), "refused-without-cause");

    let [long, short] = ["[1,2]", "[2]"].map(|text| Document::parse(text).unwrap());
    let trimmed = [&long, &short].map(|messages| Requested { messages: messages.root() });
    assert_eq!(code(&trimmed), "");
    assert_eq!(under(Promises { keeps_history: true, ..none }, &trimmed), "history-changed");
}
