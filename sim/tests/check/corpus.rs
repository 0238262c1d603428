//! The command's verdicts on the labelled traffic, and on each rule's example.

use samploop::admit::Rule;
use samploop_sim::{audit::Example, logs};
use serde_json::json;

use crate::{index, json, wire::policy};

#[test]
fn the_drill_gives_its_verdicts_reasons_and_statuses() {
    for row in index("drill") {
        let (status, report) =
            json(&[&format!("drill/{}", row[0]), "--policy", "drill/policy.toml"], "");
        let reason = report["reason"].as_str().unwrap_or("-");
        assert_eq!([report["verdict"].as_str().unwrap(), reason], row[1..], "{row:?}");
        assert_eq!(status, i32::from(row[1] == "blocked"), "{row:?}");
    }
}

#[test]
fn ok_cases_pass_and_bad_ones_are_blocked() {
    for row in index("cases") {
        let file = format!("cases/{}", row[0]);
        let args = [&file, "--policy", "drill/policy.toml"];
        let (status, report) = json(&args[..if file.contains("budget") { 3 } else { 1 }], "");
        let expected = if row[1] == "ok" { (0, "ready") } else { (1, "blocked") };
        assert_eq!((status, report["verdict"].as_str().unwrap()), expected, "{file}");
    }
}

#[test]
fn a_folder_of_captures_has_a_must_exactly_where_labelled() {
    let (status, report) = json(&["captures"], "");
    assert_eq!((status, &report["errors"]), (1, &json!([])));
    assert_eq!(report["files"].as_array().unwrap().len(), index("captures").len());
    for row in index("captures") {
        let mut findings = report["findings"].as_array().unwrap().iter();
        let found = findings.any(|finding| {
            finding["level"] == "must"
                && finding["file"].as_str().unwrap().replace('\\', "/").ends_with(&row[0])
        });
        assert_eq!(found, row[4].starts_with("yes") && !row[4].contains("logging"), "{row:?}");
    }
}

#[test]
fn recordings_give_the_verdict_in_their_names() {
    let (_, report) = json(&["logs"], "");
    let files = report["files"].as_array().unwrap();
    let verdicts: Vec<_> = files.iter().map(|file| &file["verdict"]).collect();
    assert_eq!(verdicts, ["blocked", "ready", "ready"]);
    assert_eq!(report["reason"], "missing-tool-result");
}

#[test]
fn histories_give_their_verdicts_or_say_what_they_look_like() {
    let (_, report) = json(&["histories"], "");
    let files = report["files"].as_array().unwrap();
    for row in index("histories") {
        let is_own = |it: &&serde_json::Value| {
            it["file"].as_str().unwrap().replace('\\', "/") == format!("histories/{}", row[0])
        };
        let file = files.iter().find(is_own).unwrap();
        match file["verdict"].as_str() {
            Some(verdict) if row[2] == "open" => assert_ne!(verdict, "stopped", "{row:?}"),
            Some(verdict) => assert!(row[2].starts_with(verdict), "{row:?}: {verdict}"),
            None => {
                let error = report["errors"].as_array().unwrap().iter().find(is_own).unwrap();
                assert!(row[2].ends_with("or unread"), "{row:?}: {error}");
                assert!(error["message"].as_str().unwrap().contains("looks like"), "{error}");
            }
        }
    }
}

#[test]
fn each_rule_has_an_example_whose_last_message_breaks_it_alone() {
    for &rule in Rule::ALL {
        let Some(example) = Example::of(rule) else {
            // Any stopReason is legal on the wire.
            assert_eq!(rule, Rule::UnfinishedAnswer);
            continue;
        };
        let judged = logs::judge(example.log.as_bytes(), &policy(example.policy.unwrap_or("")));
        let found: Vec<_> =
            judged.findings.iter().map(|finding| (finding.rule, finding.line)).collect();
        let cause = (rule == Rule::CallUnderNone).then_some((Rule::ToolUseUnderNone, 2));
        let expected: Vec<_> =
            cause.into_iter().chain([(rule, example.log.lines().count() as u64)]).collect();
        assert_eq!((found, judged.problems), (expected, vec![]), "{}", example.log);
    }
}
