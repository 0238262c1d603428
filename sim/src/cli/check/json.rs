//! The report as one JSON document. Its findings come first, so that they can be streamed.

use samploop::admit::{Level, Party, Rule};
use serde::Serialize;
use serde_json::json;

use super::{FileReport, Found, Report, Verdict};
use crate::text::Plain;

const OPENING: &str = "{\n  \"version\": 1,\n  \"findings\": [";

#[derive(Default)]
pub struct Json {
    opened: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    code: Rule,
    level: Level,
    party: Party,
    file: &'a str,
    line: u64,
    pointer: &'a str,
    message: &'a str,
}

impl Report for Json {
    fn finding(&mut self, out: &mut String, Found { file, finding, .. }: &Found<'_>) {
        let row = Row {
            code: finding.rule,
            level: finding.level,
            party: finding.party,
            file,
            line: finding.line,
            pointer: &finding.pointer,
            message: &Plain(&finding.message).to_string(),
        };
        let before = if self.opened { "," } else { OPENING };
        self.opened = true;
        out.extend([before, "\n    ", &serde_json::to_string(&row).unwrap_or_default()]);
    }

    fn end(&mut self, out: &mut String, files: &[FileReport]) -> anyhow::Result<()> {
        let each = files.iter().map(|file| {
            let unjudged = file.summary.unjudged.iter();
            let unjudged = unjudged.map(|it| json!({"rules": it.rules(), "reason": it.reason()}));
            json!({
                "file": file.name,
                "format": file.summary.format,
                "verdict": file.verdict().name(),
                "reason": file.verdict().reason(),
                "unjudged": unjudged.collect::<Vec<_>>(),
            })
        });
        let verdict = Verdict::of(files);
        let rest = json!({
            "errors": files.iter().flat_map(|file| &file.errors).collect::<Vec<_>>(),
            "files": each.collect::<Vec<_>>(),
            "reason": verdict.reason(),
            "verdict": verdict.name(),
        });
        let rest = serde_json::to_string_pretty(&rest)?;
        out.extend([if self.opened { "\n  " } else { OPENING }, "],", &rest[1..], "\n"]);
        Ok(())
    }
}
