//! The audit's verdicts on the labelled traffic in `corpus/`.

use std::{fs, path::Path};

use samploop::admit::Level;
use samploop_sim::audit::{Audit, Finding, Stop};

use crate::corpus_dir;

fn judge(file: &Path, with_policy: bool) -> (Vec<Finding>, Option<Stop>) {
    let policy = if with_policy {
        fs::read_to_string(corpus_dir("drill/policy.toml")).unwrap()
    } else {
        String::new()
    };
    let mut audit = Audit::new(Audit::unlimited_policy().with_toml(&policy).unwrap());
    let text = fs::read_to_string(file).unwrap();
    let messages =
        if file.extension().unwrap() == "json" { vec![&text[..]] } else { text.lines().collect() };
    for (line, message) in (1..).zip(messages) {
        assert!(audit.observe_text(line, None, message).unwrap(), "{file:?}:{line}");
    }
    (audit.findings().collect(), audit.finish())
}

fn index(folder: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(corpus_dir(folder).join("index.tsv")).unwrap();
    text.lines().skip(1).map(|row| row.split('\t').map(String::from).collect()).collect()
}

#[test]
fn the_drill_gives_its_26_verdicts() {
    let rows = index("drill");
    assert_eq!(rows.len(), 26);
    for row in rows {
        let verdict = match judge(&corpus_dir("drill").join(&row[0]), true) {
            (findings, _) if !findings.is_empty() => {
                ["blocked".into(), findings[0].rule.to_string()]
            }
            (_, Some(stop)) => ["stopped".into(), stop.to_string()],
            _ => ["ready", "-"].map(String::from),
        };
        assert_eq!(verdict, row[1..], "{}", row[0]);
    }
}

#[test]
fn each_case_is_passed_or_blocked_at_its_labelled_place() {
    for row in index("cases") {
        let [file, verdict, rule, _, place] = &row[..] else { panic!("{row:?}") };
        let (findings, stop) = judge(&corpus_dir("cases").join(file), file.contains("budget"));
        if verdict == "ok" {
            assert_eq!((findings, stop), (vec![], None), "{file}");
            continue;
        }
        let first = findings.first().unwrap_or_else(|| panic!("{file} passed"));
        assert!(
            [&first.pointer, &format!("line {}", first.line)].contains(&place),
            "{file}: {first:?}"
        );
        assert_eq!(first.level == Level::Must, rule == "spec-must", "{file}: {first:?}");
    }
}

#[test]
fn captures_break_a_must_exactly_where_labelled() {
    for row in index("captures") {
        let [file, _, _, ended, broken, _] = &row[..] else { panic!("{row:?}") };
        let (findings, stop) = judge(&corpus_dir("captures").join(file), false);
        if broken.starts_with("yes") && !broken.contains("logging") {
            let musts = findings.iter().filter(|finding| finding.level == Level::Must);
            let found: Vec<_> =
                musts.map(|finding| format!("line {}: {}", finding.line, finding.party)).collect();
            assert_eq!(found.len(), broken.matches("line ").count(), "{file}: {findings:?}");
            assert!(found.iter().all(|place| broken.contains(place)), "{file}: {findings:?}");
            continue;
        }
        let expected = match ended.split([':', ' ']).next().unwrap() {
            "completed" => None,
            "cancelled" => Some(Stop::Cancelled),
            "denied" if file.contains("2026") => Some(Stop::Abandoned),
            "denied" => Some(Stop::Denied),
            _ => Some(Stop::NoSampling),
        };
        assert_eq!((findings, stop), (vec![], expected), "{file}");
    }
}
