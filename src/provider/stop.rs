//! Stop reasons.

use super::Api;

/// Sampling's word, Anthropic's and OpenAI's. The first row that matches counts.
const REASONS: [(&str, &str, Option<&str>); 8] = [
    ("endTurn", "end_turn", Some("stop")),
    ("stopSequence", "stop_sequence", Some("stop")),
    ("toolUse", "tool_use", Some("tool_calls")),
    ("maxTokens", "max_tokens", Some("length")),
    ("maxTokens", "model_context_window_exceeded", None),
    ("refusal", "refusal", Some("content_filter")),
    ("pause_turn", "pause_turn", None),
    ("schema_enforcement_failed", "schema_enforcement_failed", None),
];

/// Sampling's word for a provider's. The field is open, so an unknown one passes through.
pub(super) fn ours(word: &str) -> &str {
    let row = REASONS.iter().find(|row| row.1 == word || row.2 == Some(word));
    row.map_or(word, |row| row.0)
}

pub(super) fn theirs(api: Api, word: &str) -> Option<&'static str> {
    let row = REASONS.iter().find(|row| row.0 == ours(word))?;
    if api == Api::Anthropic { Some(row.1) } else { row.2 }
}

/// Whether the provider broke off the output for a reason that a loop would not know to distrust.
pub(super) fn is_interruption(ours: &str) -> bool {
    matches!(ours, "refusal" | "schema_enforcement_failed" | "abort" | "error")
}
