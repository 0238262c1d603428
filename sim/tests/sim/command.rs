//! `sim`, `replay` and `list`, through the real binary.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

/// The exit status, and standard output followed by standard error.
fn samploop(folder: &Path, words: &str) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_samploop"))
        .args(words.split(' '))
        .current_dir(folder)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn json(folder: &Path, words: &str, status: i32) -> Value {
    let (code, text) = samploop(folder, &format!("{words} --format json"));
    assert_eq!(code, status, "{text}");
    serde_json::from_str(&text).unwrap()
}

fn passing(words: &str) -> Value {
    json(tempfile::tempdir().unwrap().path(), words, 0)
}

#[test]
fn the_real_loop_passes_and_every_mark_is_reached() {
    let report = passing("sim --seeds 20000");
    assert_eq!((&report["runs"], &report["unreached"]), (&20_000.into(), &serde_json::json!([])));
}

/// Pinned, so that it also holds between debug and release builds and between machines.
#[test]
fn the_digest_depends_on_the_seeds_alone() {
    let digests =
        [1, 3].map(|jobs| passing(&format!("sim --seeds 1500 --jobs {jobs}"))["digest"].clone());
    assert_eq!(digests[0], digests[1]);
    assert_ne!(digests[0], passing("sim --seeds 1500 --start 1")["digest"]);
    assert_eq!(digests[0], "8f22d0a5ff1c6088c1098fb8464028f276dbc784ce5dcb23a314aa51ea63e13a");
}

#[test]
fn the_baseline_is_two_requests_a_run_on_both_revisions() {
    for revision in ["2025-11-25", "2026-07-28"] {
        let report = passing(&format!("sim --profile baseline --seeds 50 --revision {revision}"));
        assert_eq!(
            (&report["sampling_requests"], &report["reached"]["answer-forced"]),
            (&100.into(), &50.into())
        );
    }
}

#[test]
fn a_small_scope_is_enumerated_to_the_end() {
    let [report, alone] =
        [3, 1].map(|jobs| passing(&format!("sim --exhaustive --scope 3,2,1 --jobs {jobs}")));
    assert_eq!(report, alone);
    assert_eq!((&report["finished"], &report["runs"]), (&true.into(), &6223.into()));
    let (status, text) = samploop(Path::new("."), "sim --exhaustive --scope 9,9,9 --for 1ms");
    assert!(status == 2 && text.contains("stopped before it had played every run"), "{text}");
    for mark in ["cancelled", "ran-out-of-order", "stored-answer", "tool-error"] {
        assert!(report["reached"][mark].as_u64() > Some(0), "{mark}");
    }
    let folder = tempfile::tempdir().unwrap();
    let report =
        json(folder.path(), "sim --exhaustive --scope 2,1,1 --plant drop-failed-result", 1);
    assert_eq!(report["failures"][0]["code"], "missing-tool-result");
}

#[test]
fn a_users_policy_holds_too() {
    let policy = crate::corpus_dir("drill/policy.toml");
    let report = passing(&format!("sim --seeds 1000 --policy {}", policy.display()));
    assert!(report["reached"]["answer-forced"].as_u64() > Some(0));
}

#[test]
fn shards_add_up_and_a_timed_search_says_where_to_go_on() {
    let requests = |words: &str| passing(words)["sampling_requests"].as_u64().unwrap();
    let sharded: u64 = (1..=3)
        .map(|shard| requests(&format!("sim --seeds 100 --start 5 --shard {shard}/3")))
        .sum();
    assert_eq!(sharded, requests("sim --seeds 100 --start 5"));
    let timed = passing("sim --for 1ms --start 7");
    assert_eq!(timed["next_start"], 7 + timed["runs"].as_u64().unwrap());
}

#[test]
fn a_failure_is_shown_saved_and_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let (status, text) = samploop(folder, "sim --plant drop-failed-result");
    let printed = text.lines().find_map(|line| line.strip_prefix("  replay: samploop ")).unwrap();
    assert!(status == 1 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(
        ["client → server", "server → model", "model  → server", "✗"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );

    let by_file = json(folder, printed, 1)["failures"][0].clone();
    let by_seed = json(
        folder,
        &format!("replay {} --plant drop-failed-result", by_file["seed"]),
        1,
    )["failures"][0]
        .clone();
    assert_eq!(by_file["code"], "missing-tool-result");
    assert_eq!((&by_file["message"], &by_file["steps"]), (&by_seed["message"], &by_seed["steps"]));

    let (status, text) = samploop(folder, &format!("{printed} --no-plant"));
    assert!(status == 0 && text.contains("NO LONGER FAIL"), "{text}");

    let file = folder.join(by_file["file"].as_str().unwrap());
    let mut saved: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    saved["steps"].as_array_mut().unwrap().retain(|step| step["act"].get("call").is_none());
    fs::write(&file, saved.to_string()).unwrap();
    let (status, text) = samploop(folder, printed);
    assert!(status == 2 && text.contains("NO LONGER APPLIES"), "{text}");

    saved["steps"] = serde_json::json!([]);
    fs::write(&file, saved.to_string()).unwrap();
    let (status, text) = samploop(folder, printed);
    assert!(status == 2 && text.contains("has no steps"), "{text}");
}

#[test]
fn the_marked_line_shows_the_block_at_fault() {
    let folder = tempfile::tempdir().unwrap();
    let (_, text) = samploop(folder.path(), "sim --plant late-result-added");
    let blamed = text.lines().nth(1).and_then(|line| line.split('"').nth(1)).unwrap();
    let marked = text.rsplit_once('✗').unwrap().1;
    assert!(marked.contains(&format!("»result for \"{blamed}\"«")), "{text}");
}

#[test]
fn what_cannot_be_done_exits_with_2_and_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("typo.toml"), "[budget]\nmax_request = 3").unwrap();
    fs::write(folder.path().join("later.json"), r#"{"kind":"sim","version":2}"#).unwrap();
    let cases = [
        ("sim --plant nothing", "list bugs"),
        ("sim --policy typo.toml", "max_request"),
        ("sim --shard 4/3", "I/N"),
        ("sim --seeds 1 --out typo.toml/failures", "cannot save failures in"),
        ("replay 1 -- true", "only a failure of `drive`"),
        ("replay absent.json", "absent.json"),
        ("replay later.json", "version 1, not 2"),
    ];
    for (words, cause) in cases {
        let (status, text) = samploop(folder.path(), words);
        assert!(status == 2 && text.contains(cause), "{words}: {text}");
    }
}
