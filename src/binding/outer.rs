//! The answer to the outer `tools/call`.

use crate::{
    machine::{Commit, Ending, Record},
    protocol::{RUN_KEY, RunId, WriteJson},
};

/// The `CallToolResult` that reports `record`, as JSON.
///
/// Its `_meta` has `samploop/run` and `samploop/reason`, and where they apply `samploop/forcedBy`
/// and `samploop/fallback`. A run without an answer has `isError` and a sentence on why, which names any commit that it started.
pub fn tool_result(record: &Record) -> String {
    let stateless = record.revision.is_stateless();
    let Some(answer) = &record.answer else {
        return error(record.run, record.reason, record.explanation(), &record.commits, stateless);
    };
    let mut result = open(record.run, record.reason, stateless, answer.content.len());
    if let Some(limit) = answer.forced_by {
        result.raw(r#","samploop/forcedBy":"#).string(limit.name());
    }
    if answer.fallback {
        result.raw(r#","samploop/fallback":true"#);
    }
    result.raw(r#"},"content":"#).raw(&answer.content);
    if let Some(structured) = &answer.structured {
        result.raw(r#","structuredContent":"#).raw(structured);
    }
    result + "}"
}

pub(super) fn no_answer(run: RunId, reason: Ending, commits: &[Commit], stateless: bool) -> String {
    error(run, reason, reason.to_string(), commits, stateless)
}

fn error(
    run: RunId,
    reason: Ending,
    mut why: String,
    commits: &[Commit],
    stateless: bool,
) -> String {
    let mut result = open(run, reason, stateless, why.len());
    if !commits.is_empty() {
        let tools: Vec<_> = commits.iter().map(|commit| commit.tool.as_str()).collect();
        why += &format!(" These changes were started and not undone: {}.", tools.join(", "));
    }
    result.raw(r#"},"isError":true,"content":[{"type":"text","text":"#).string(&why).raw("}]}");
    result
}

/// Everything up to the end of `_meta`.
fn open(run: RunId, reason: Ending, stateless: bool, expected_bytes: usize) -> String {
    let mut result = String::with_capacity(expected_bytes + 192);
    result.raw(if stateless { r#"{"resultType":"complete","# } else { "{" });
    result.raw(r#""_meta":{""#).raw(RUN_KEY).raw(r#"":""#).raw(run.digits().as_str());
    result.raw(r#"","samploop/reason":""#).raw(reason.name()).raw(r#"""#);
    result
}
