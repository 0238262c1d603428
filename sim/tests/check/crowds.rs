//! Many calls, runs or sessions in one log.

use samploop_sim::audit::{MAX_OPEN, Stop};
use serde_json::{Value, json};

use crate::{traps::expect, wire::*};

#[test]
fn a_use_is_dropped_if_every_call_that_could_own_it_succeeds() {
    let (asked, used) = (ask("a", &[]), reply("a", tool_use("a")));
    let beside = |rest: &[Value]| session(&[&[call(7), call(1), asked.clone()], rest].concat());
    expect(
        "policy server pending-tool-use",
        &[
            beside(&[done(7), used.clone(), done(1)]),
            beside(&[used.clone(), done(1), done(7)]),
            beside(&[call(8), used.clone(), error(8, -32603), done(1), done(7)]),
        ],
    );
    let structured = response(7, json!({"content": [], "structuredContent": {"result": 1.0}}));
    expect(
        "abandoned",
        &[
            beside(&[error(7, -32603), used.clone(), done(1)]),
            beside(&[used.clone(), cancel(7), done(1)]),
            beside(&[used.clone(), done(1)]),
            beside(&[used.clone(), structured, done(1)]),
            // The server may have started over with another history.
            beside(&[used, ask("b", &[]), reply("b", text("5")), done(7), done(1)]),
        ],
    );
}

#[test]
fn a_request_that_fails_beside_another_call_may_be_sent_again() {
    let failed = [call(7), call(1), ask("a", &[]), error("a", -32603)];
    let then = |rest: &[Value]| session(&[&failed, rest, &[done(7), done(1)]].concat());
    expect("ready", &[then(&[ask("b", &[]), reply("b", text("5"))])]);
    expect("provider-error", &[then(&[])]);
}

#[test]
fn thousands_of_interleaved_runs_are_each_followed() {
    let runs = || 1..=4200;
    let [own_id, own_prompt]: [fn(i32) -> (String, String); 2] =
        [|run| (format!("u{run}"), "Hi".into()), |run| ("u".into(), format!("Hi {run}"))];
    for marks in [own_id, own_prompt] {
        let request = |id: i32, run, length: usize| {
            let (tool, prompt) = marks(run);
            let mut messages = history(&[tool_use(&tool)]);
            messages[0] = user(text(&prompt));
            sample(id, params(&messages[..length]))
        };
        let mut log = session(&[]);
        log.extend(runs().map(call));
        log.extend(runs().map(|run| request(-run, run, 1)));
        log.extend(runs().map(|run| reply(-run, tool_use(&marks(run).0))));
        log.extend(runs().map(|run| request(10_000 + run, run, 3)));
        log.extend(runs().map(|run| reply(10_000 + run, text("5"))));
        log.extend(runs().map(done));
        assert_eq!(outcome(&log), "ready");
    }
}

#[test]
fn abandoned_runs_make_room_unless_one_goes_on() {
    let asked = json!({"messages": [], "maxTokens": 1});
    let round = lines(&[modern_call(1, json!({})), input_required(1, "STATE", asked)]);
    let log: String =
        (0..MAX_OPEN * 6 / 5).map(|run| round.replace("STATE", &run.to_string())).collect();
    let judged = judge(&log);
    assert_eq!((judged.findings, judged.problems), (vec![], vec![]));
    assert_eq!(judged.summary.stop, Some(Stop::Abandoned));

    let judged = judge(log + &lines(&[retry(2, "0", text("5"))]));
    assert!(judged.problems[0].cause.contains("open at once"), "{:?}", judged.problems);
}

#[test]
fn sessions_that_overlap_are_refused_and_not_blamed() {
    let run = |id: i32| [call(id), ask(id, &[]), reply(id, text("5")), done(id)];
    let (first, second) = (session(&run(1)), session(&[]));
    let modern = [json!({ "_type": "meta" }), modern_call(1, json!({})), complete(1)];
    for log in [
        [&first[..], &second, &run(2), &run(1), &run(2)].concat(),
        [&first[..4], &second, &first[4..]].concat(),
        vec![second[0].clone(), second[0].clone(), second[1].clone(), second[1].clone()],
        [&first[..], &modern, &run(2)].concat(),
        [&first[..4], &modern[..1], &second, &first[4..]].concat(),
    ] {
        let judged = judge(lines(&log));
        assert_eq!(judged.findings, [], "{}", lines(&log));
        assert!(judged.problems[0].cause.contains("overlap"), "{:?}", judged.problems);
    }
    let reused = [&first[..], &second, &[call(1), done(1), call(1)]].concat();
    expect("must client duplicate-request-id", &[reused]);
}
