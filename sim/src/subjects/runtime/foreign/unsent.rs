//! rmcp does not send an unbalanced history, so only the server's error shows that it made one.

use samploop::{
    admit::{Level, Rule},
    protocol::Json,
};

use crate::{engine::Violation, judge::Verdict};

/// rmcp's words.
const REFUSALS: [(&str, Rule); 3] = [
    ("not balanced with ToolResult", Rule::MissingToolResult),
    ("has no matching ToolUse", Rule::UnexpectedToolResult),
    ("tool result content MUST NOT contain other content", Rule::MixedToolResult),
];

/// Judges the response that ends a run.
pub(super) fn check(response: &str) -> Verdict {
    let Some((words, rule)) = REFUSALS.iter().find(|(words, _)| response.contains(words)) else {
        return Ok(());
    };
    let message = format!("the call fails, since rmcp refuses to send its history: {words:?}");
    Err(Violation::new(rule.code(), Level::Must, message))
}

/// Whether `reply` is one that a server may leave it to rmcp to refuse.
pub(super) fn is_excuse(reply: Json<'_>) -> bool {
    let blocks = || reply.get("content").one_or_many();
    let mut ids: Vec<_> = blocks().filter_map(|block| block.get("id").as_str()).collect();
    ids.sort_unstable();
    reply.exists() && !reply.get("role").is("assistant")
        || blocks().any(|block| block.get("type").is("tool_result"))
        || ids.windows(2).any(|pair| pair[0] == pair[1])
}
