//! Every bug is found, and none does anything without its conditions.

use crate::{Bug, bugs, report};

const MAX_SEEDS: u64 = 100_000;

/// How many seeds it takes to find `bug` under its code. Its other symptoms may come first.
fn seeds_to_find(Bug { name, code }: &Bug) -> u64 {
    let mut start = 0;
    loop {
        let (first, count) = (start.to_string(), (MAX_SEEDS - start).to_string());
        let found =
            report(&["sim", "--plant", name, "--start", &first, "--seeds", &count, "--jobs", "1"]);
        let failure = &found["failures"][0];
        start = failure["seed"].as_u64().unwrap_or_else(|| panic!("{name} is not found")) + 1;
        assert!(failure["steps"].as_u64().unwrap() <= 12, "{name}: {failure}");
        // No bug is about records, so that code would be the wrapper's own doing. But under a full
        // ledger, a record is all that shows of a run that should never have started.
        let is_full = failure["faults"].as_array().unwrap().contains(&"small-ledger".into());
        assert!(failure["code"] != "wrong-record" || is_full, "{name}: {failure}");
        if failure["code"] == *code {
            return start;
        }
    }
}

#[test]
fn every_bug_is_found_under_its_code_and_shrunk() {
    let bugs = bugs();
    assert!(bugs.len() >= 36);
    let share = bugs.len().div_ceil(std::thread::available_parallelism().unwrap().get());
    let mut seeds: Vec<_> = std::thread::scope(|scope| {
        let search = |bugs: &[Bug]| bugs.iter().map(seeds_to_find).collect::<Vec<_>>();
        let threads: Vec<_> =
            bugs.chunks(share).map(|bugs| scope.spawn(move || search(bugs))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    seeds.sort_unstable();
    assert!(seeds[seeds.len() / 2] <= 100, "{seeds:?}");
}

#[test]
fn only_bugs_of_the_happy_path_change_the_baseline() {
    // It has two parallel calls, and reaches max_requests.
    let happy_path = [
        "split-results",
        "runaway-loop",
        "first-block-only",
        "text-beside-results",
        "one-request-too-many",
    ];
    for revision in ["2025-11-25", "2026-07-28"] {
        let baseline = ["sim", "--profile", "baseline", "--seeds", "5", "--revision", revision];
        let clean = report(&baseline);
        let changes = |bug: &Bug| {
            report(&[&baseline[..], &["--plant", &bug.name]].concat())["digest"] != clean["digest"]
        };
        let changing: Vec<_> = bugs().into_iter().filter(changes).map(|bug| bug.name).collect();
        assert_eq!(changing, happy_path, "{revision}");
    }
}
