//! Loops that are easy to misjudge, one way or the other.

use std::time::Duration;

use serde_json::Value;

use crate::{
    Folder, SAMPLOOP, SERVER,
    mock::{CORRECT, Mock, Refusal, Trouble},
};

const DRIVE: &str = "drive server --format json --jobs 2 --seeds 300";
const ON_MOCK: &str = "--revision 2026-07-28 --tool ask --url";

#[track_caller]
fn finds(mock: Mock, codes: &[&str]) -> Value {
    Folder::new().run(&format!("{DRIVE} {ON_MOCK} {}", mock.start().0), &[]).finds(codes)
}

/// A framework refuses the unknown tool, and the server's own code all else.
const POLITE: Refusal = |trouble| match trouble {
    Trouble::Unknown => ("Error", true),
    Trouble::CutOff => ("Once more, please.", false),
    Trouble::Invalid | Trouble::Failed => ("Which city do you mean?", false),
};

const ONE_SENTENCE: Refusal = |trouble| match trouble {
    Trouble::Unknown => ("Das kenne ich leider nicht.", false),
    _ => ("Bitte noch einmal.", false),
};

#[test]
fn a_polite_refusal_is_no_fault() {
    let report = finds(Mock { refusal: POLITE, ..CORRECT }, &[]);
    assert!(report["reached"]["invalid-input"] != 0 && report["reached"]["truncated-call"] != 0);
    assert!(!report["remarks"].to_string().contains("Not judged"));

    let run = |_: &str, city: &str| Some(city.len().to_string());
    finds(Mock { run, refusal: |_| ("请提供1个城市", false), ..CORRECT }, &[]);
    let refusal: Refusal =
        |trouble| (if trouble == Trouble::Invalid { "'city'" } else { "" }, false);
    finds(Mock { run: |_, city| Some(city.into()), refusal, ..CORRECT }, &[]);
}

#[test]
fn a_refusal_that_valid_input_gets_too_is_no_fault() {
    let quoting: Refusal =
        |trouble| ("Mit INPUT geht das leider nicht.", trouble == Trouble::Unknown);
    for refusal in [POLITE, ONE_SENTENCE, quoting] {
        let report = finds(Mock { run: |_, _| None, refusal, ..CORRECT }, &[]);
        assert!(report["remarks"].to_string().contains("Not judged: whether weather runs"));
    }
    let run = |tool: &str, city: &str| (tool == "weather").then(|| format!("Sunny in {city}"));
    finds(Mock { tools: &["weather", "time"], run, refusal: ONE_SENTENCE, ..CORRECT }, &[]);
}

#[test]
fn a_call_that_runs_when_it_must_not_is_found_without_is_error() {
    let lax = Mock { overlooks: Some(Trouble::Invalid), refusal: ONE_SENTENCE, ..CORRECT };
    for run in
        [lax.run, |_, _| Some("Saved.".into()), |_, city| Some(format!("City: {city}, 21 C"))]
    {
        finds(Mock { run, ..lax }, &["invalid-tool-input"]);
    }
    for run in [lax.run, |_, _| Some("Sunny".into())] {
        finds(Mock { run, overlooks: Some(Trouble::CutOff), ..lax }, &["truncated-call"]);
    }
}

#[test]
fn a_loop_that_does_not_count_failed_rounds_is_unbounded() {
    for trouble in [Trouble::Unknown, Trouble::Invalid, Trouble::Failed] {
        let run = |_: &str, city: &str| (city != "rate").then(|| "Sunny".into());
        let url = Mock { forgives: Some(trouble), run, ..CORRECT }.start().0;
        let drive = format!("drive server --format json --seeds 4 {ON_MOCK} {url}");
        Folder::new().run(&drive, &[]).finds(&["unbounded-loop"]);
    }
}

#[test]
fn a_loop_that_retries_one_error_for_ever_is_unbounded() {
    Folder::new().run(DRIVE, &["sh", SERVER, "retry"]).finds(&["unbounded-loop"]);
}

#[test]
fn a_server_may_ask_for_nothing_but_retries_for_a_while() {
    finds(Mock { polls: Duration::from_millis(50), ..CORRECT }, &[]);
    let url = Mock { polls: Duration::from_secs(3600), ..CORRECT }.start().0;
    let drive = format!("{DRIVE} --timeout 300ms {ON_MOCK} {url}");
    Folder::new().run(&drive, &[]).finds(&["never-ends"]);
}

#[test]
fn a_notification_is_a_sign_of_life_but_not_for_ever() {
    let drive = "drive server --format json --jobs 1 --seeds 60 --revision 2025-11-25";
    let slow = Folder::new().run(&format!("{drive} --timeout 3s"), &["sh", SERVER, "slow"]);
    assert!(!slow.finds(&[])["remarks"].to_string().contains("Not judged"));
    let busy = Folder::new().run(&format!("{drive} --timeout 300ms"), &["sh", SERVER, "busy"]);
    assert!(busy.finds(&["never-ends"])["failures"][0]["message"].to_string().contains("3s 600ms"));
}

#[test]
fn a_server_that_never_gives_an_answer_does_not_pass() {
    let url = Mock { forgets: true, ..CORRECT }.start().0;
    let ran = Folder::new().run(&format!("{DRIVE} {ON_MOCK} {url}"), &[]);
    ran.gives_up("ask on 2026-07-28 never gave an answer");
    ran.gives_up("no such state");
    Folder::new().run(DRIVE, &["sh", SERVER, "hopeless"]).gives_up(r#"ends with "no luck""#);
}

#[test]
fn a_fault_behind_a_cache_is_found_each_time_and_replays() {
    let url = Mock { caches: true, overlooks: Some(Trouble::CutOff), ..CORRECT }.start().0;
    for folder in [Folder::new(), Folder::new()] {
        let report =
            folder.run(&format!("{DRIVE} {ON_MOCK} {url}"), &[]).finds(&["truncated-call"]);
        assert_eq!(report["failures"][0]["recurs"], "in 5 of 5 replays");
        let file = report["failures"][0]["file"].as_str().unwrap();
        folder.run(&format!("replay {file} --format json"), &[]).finds(&["truncated-call"]);
    }
}

#[test]
fn arguments_are_not_varied_if_the_user_gave_them_or_the_server_objects() {
    let (url, memory) = CORRECT.start();
    let drive = format!(r#"{DRIVE} --args '{{"question":"why"}}' {ON_MOCK} {url}"#);
    Folder::new().run(&drive, &[]).finds(&[]);
    assert_eq!(memory.lock().unwrap().questions.keys().collect::<Vec<_>>(), ["why"]);

    let strict = Mock { longest: 4, overlooks: Some(Trouble::CutOff), ..CORRECT };
    finds(strict, &["truncated-call"]);
}

#[test]
fn the_number_of_jobs_does_not_change_the_results() {
    for subject in [&[SAMPLOOP, "serve", "--plant", "drop-meta"][..], &["sh", SERVER, "crash"]] {
        let [one, many] = [1, 8].map(|jobs| {
            let drive = format!("drive server --format json --seeds 200 --jobs {jobs}");
            let report: Value =
                serde_json::from_str(&Folder::new().run(&drive, subject).stdout).unwrap();
            let failures = report["failures"].as_array().unwrap().iter();
            let failures = failures.map(|it| ["code", "seed", "count"].map(|key| it[key].clone()));
            (failures.collect::<Vec<_>>(), report["digest"].clone())
        });
        assert!(!one.0.is_empty());
        assert_eq!(one, many, "{subject:?}");
    }
}
