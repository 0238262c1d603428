//! What each stop reason means.

/// Sampling's word, or `failed` where it has none, and the providers' words as they spell them.
const MEANINGS: [(&str, &str); 6] = [
    ("endTurn", "end_turn stop completed COMPLETE eos eos_token"),
    ("stopSequence", "stop_sequence"),
    ("toolUse", "tool_use tool_calls TOOL_CALL function_call"),
    ("maxTokens", "max_tokens length max_output_tokens model_length model_context_window_exceeded"),
    (
        "refusal",
        "refusal content_filter content_filtered guardrail_intervened SAFETY RECITATION LANGUAGE \
         BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION",
    ),
    (
        "failed",
        "error failed incomplete abort aborted cancelled TIMEOUT CONTINUATION \
         MALFORMED_FUNCTION_CALL malformed_tool_use malformed_model_output UNEXPECTED_TOOL_CALL \
         TOO_MANY_TOOL_CALLS schema_enforcement_failed insufficient_system_resource",
    ),
];

/// Sampling's word for `word`, or `failed`.
pub fn meaning(word: &str) -> Option<&'static str> {
    let plain = |word: &str| word.to_ascii_lowercase().replace(['_', '-', ' ', '.'], "");
    let word = plain(word);
    let row = MEANINGS.iter().find(|(_, words)| words.split(' ').any(|known| plain(known) == word));
    row.map(|(meaning, _)| *meaning)
}

/// Whether the output was not finished.
pub fn is_broken_off(word: &str) -> bool {
    matches!(meaning(word), Some("maxTokens" | "refusal" | "failed"))
}
