//! Seeded properties of interleaved runs that share prompts, tool-use ids and request ids.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use samploop::protocol::Document;
use samploop_sim::audit::Audit;
use serde_json::{Value, json};

use crate::wire::*;

const POLICY: &str = "[budget]\nmax_requests = 4\nmax_tool_calls = 3";

#[derive(Default)]
struct Run {
    history: Vec<Value>,
    /// The ids of its outer call and of its latest request.
    call: u32,
    request: u32,
    step: u32,
    content: Value,
}

/// Up to four runs at once, each within `POLICY` and blameless unless `faulty`.
fn traffic(seed: u64, faulty: bool) -> Vec<Value> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut pick = |options: u32| random.next_u32() % options;
    let (modern, nonce, padding) = (pick(3) == 0, pick(2) == 0, if faulty { 1100 } else { 1 });
    let mut log = if modern { Vec::new() } else { session(&[]) };
    let mut runs: Vec<Run> = (0..=pick(4)).map(|_| Run::default()).collect();
    let (mut calls, mut requests) = (0, 0);
    while !runs.is_empty() {
        let index = pick(runs.len() as u32) as usize;
        let run = &mut runs[index];
        let state = |request: u32| if nonce { request.to_string() } else { "state".into() };
        run.step += 1;
        if run.step == 1 {
            calls += 1;
            (run.call, run.history) =
                (calls, vec![user(text(&["a", "b"][pick(5) as usize / 4].repeat(padding)))]);
            log.push(if modern { modern_call(calls, json!({})) } else { call(calls) });
        } else if run.step % 2 == 1 {
            let name = if faulty && pick(4) == 0 { "erase" } else { "sum" };
            let id = format!("call_{}", if faulty { pick(3) } else { run.step });
            let tool_use = with(tool_use(&id), json!({"name": name, "input": {"n": pick(4) / 3}}));
            let last = run.step == if faulty { 13 } else { 9 } || pick(4) == 0;
            run.content = if last { text("5") } else { tool_use };
            if modern {
                calls += 1;
                run.call = calls;
            }
            let content = run.content.clone();
            log.push(if modern {
                retry(calls, &state(run.request), content)
            } else {
                reply(run.request, content)
            });
        } else if run.content["type"] == "text" {
            log.push(if modern { complete(run.call) } else { done(run.call) });
            runs.remove(index);
        } else {
            if let Some(id) = run.content["id"].as_str() {
                let id = if faulty && pick(5) == 0 { "other" } else { id };
                run.history.extend([assistant(run.content.clone()), user(tool_result(id))]);
            }
            (run.request, requests) = (requests, requests + 1);
            let mut params = params(&run.history);
            if run.step == 8 && !faulty {
                params["toolChoice"] = json!({"mode": "none"});
            }
            if faulty && pick(6) == 0 {
                params["_meta"] =
                    json!({"samploop/run": pick(2).to_string(), "samploop/depth": pick(2) + 1});
            }
            log.push(if modern {
                input_required(run.call, &state(run.request), params)
            } else {
                sample(run.request, params)
            });
        }
    }
    log
}

#[test]
fn blameless_runs_are_ready_however_they_interleave() {
    for seed in 0..600 {
        let log = traffic(seed, false);
        assert_eq!(outcome_under(POLICY, &log), "ready", "seed {seed}\n{}", lines(&log));
    }
}

#[test]
fn blameless_runs_get_no_finding_wherever_the_log_starts() {
    for seed in 0..150 {
        let log = traffic(seed, false);
        // An unseen run whose state is the same as a seen one's leaves no trace of itself.
        if log.iter().any(|message| message["result"]["requestState"] == "state") {
            continue;
        }
        for start in 1..log.len() {
            let log = lines(&log[start..]);
            let judged = samploop_sim::logs::judge(log.as_bytes(), &policy(POLICY));
            assert!(judged.findings.is_empty(), "seed {seed}\n{log}{:?}", judged.findings);
        }
    }
}

#[test]
fn skipping_a_known_history_changes_no_finding() {
    let mut findings = 0;
    for seed in 0..300 {
        let [mut skipping, mut parsing] = [(); 2].map(|()| Audit::new(policy(POLICY)));
        let log = lines(&traffic(seed, true));
        for (line, text) in (1..).zip(log.lines().skip(seed as usize % 4)) {
            assert!(skipping.observe_text(line, None, text).unwrap());
            assert!(parsing.observe(line, None, Document::parse(text).unwrap().root()).unwrap());
        }
        let found: Vec<_> = skipping.findings().collect();
        assert_eq!(found, parsing.findings().collect::<Vec<_>>(), "seed {seed}");
        assert_eq!(skipping.finish(), parsing.finish(), "seed {seed}");
        findings += found.len();
    }
    assert!(findings > 1000);
}
