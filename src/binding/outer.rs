//! The answer to the outer `tools/call`.

use crate::{
    machine::{Ending, Record},
    protocol::{RUN_KEY, RunId, WriteJson},
};

/// The `CallToolResult` that reports `record`, as JSON.
///
/// Its `_meta` has `samploop/run` and `samploop/reason`, and where they apply `samploop/forcedBy`
/// and `samploop/fallback`. A run without an answer has `isError` and a sentence on why.
pub fn tool_result(record: &Record) -> String {
    let stateless = record.revision.is_stateless();
    let Some(answer) = &record.answer else {
        return no_answer(record.run, record.reason, stateless);
    };
    let mut result = open(record.run, record.reason, stateless, answer.content.len());
    if let Some(limit) = answer.forced_by {
        result.raw(r#","samploop/forcedBy":"#).string(limit.name());
    }
    if answer.fallback {
        result.raw(r#","samploop/fallback":true"#);
    }
    result.raw(r#"},"content":"#).raw(&answer.content).raw("}");
    result
}

pub(super) fn no_answer(run: RunId, reason: Ending, stateless: bool) -> String {
    let mut result = open(run, reason, stateless, 128);
    result
        .raw(r#"},"isError":true,"content":[{"type":"text","text":"#)
        .string(&reason.to_string())
        .raw("}]}");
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
