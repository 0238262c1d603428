//! The report as JUnit XML, with a test case for each file.

use std::collections::BTreeMap;

use quick_junit::{NonSuccessKind, TestCaseStatus};

use super::{FileReport, Found, Report, terminal::brief, verdict::coverage};
use crate::{
    report::junit,
    text::{Plain, count},
};

/// The document is built in memory, and CI pages show little of a long one.
const MAX_LISTED: usize = 100;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Junit {
    listed: BTreeMap<usize, Vec<String>>,
    bytes: usize,
}

impl Report for Junit {
    fn finding(&mut self, _: &mut String, found: &Found<'_>) {
        let listed = self.listed.entry(found.index).or_default();
        if listed.is_empty() || listed.len() < MAX_LISTED && self.bytes < MAX_BYTES {
            let text = format!("{}\n  help: {}", brief(found), found.finding.rule.explain().fix);
            self.bytes += text.len();
            listed.push(text);
        }
    }

    fn end(&mut self, out: &mut String, files: &[FileReport]) -> anyhow::Result<()> {
        let cases = files.iter().enumerate().map(|(index, file)| {
            let mut lines = self.listed.remove(&index).unwrap_or_default();
            if let more @ 1.. = file.findings - lines.len() as u64 {
                lines.push(format!("and {}; --format json lists all", count(more, "more finding")));
            }
            lines.extend(file.errors.iter().map(|error| Plain(&error.to_string()).to_string()));
            let status = match (file.damaged, file.blocker) {
                (0, None) => TestCaseStatus::success(),
                (0, _) => TestCaseStatus::non_success(NonSuccessKind::Failure),
                _ => TestCaseStatus::non_success(NonSuccessKind::Error),
            };
            let (kind, verdict) =
                (file.blocker.map_or("unreadable", |rule| rule.code()), file.verdict().to_string());
            let mut case = junit::case(&file.name, status, [kind, &verdict, &lines.join("\n")]);
            let covered = coverage(std::slice::from_ref(file)).into_iter();
            let covered: String =
                covered.map(|(label, text)| format!("\n{label}: {text}")).collect();
            case.set_system_out(verdict + &covered);
            case
        });
        out.push_str(&junit::document("check", None, cases)?);
        Ok(())
    }
}
