//! What each stop reason means.

/// Sampling's word, or `failed` where it has none, and the providers' words as they spell them.
const MEANINGS: [(&str, &str); 6] = [
    ("endTurn", "end_turn stop completed COMPLETE eos eos_token"),
    ("stopSequence", "stop_sequence"),
    ("toolUse", "tool_use tool_calls TOOL_CALL function_call"),
    (
        "maxTokens",
        "max_tokens length max_output_tokens max_completion_tokens model_length model_context_window_exceeded",
    ),
    (
        "refusal",
        "refusal content_filter content_filtered guardrail_intervened SAFETY RECITATION LANGUAGE \
         BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION",
    ),
    (
        "failed",
        "CONTINUATION UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS insufficient_system_resource",
    ),
];

/// Any other word with one of these in it means `failed` too.
const TROUBLE: &str = "error fail incomplete abort cancel timeout malformed limit exceed truncat interrupt filter block sensitive";

/// Sampling's word for `word`, or `failed`.
pub fn meaning(word: &str) -> Option<&'static str> {
    let plain = |word: &str| word.to_ascii_lowercase().replace(['_', '-', ' ', '.'], "");
    let word = plain(word.splitn(2, "Reason.").last()?);
    let row = MEANINGS.iter().find(|(_, words)| words.split(' ').any(|known| plain(known) == word));
    let is_trouble = TROUBLE.split(' ').any(|part| word.contains(part));
    row.map(|(meaning, _)| *meaning).or(is_trouble.then_some("failed"))
}

/// Every word that has a meaning.
#[cfg(feature = "cli")]
pub(crate) fn words() -> Vec<&'static str> {
    let rows = MEANINGS.iter().map(|(_, words)| *words).chain([TROUBLE]);
    rows.flat_map(|words| words.split(' ')).collect()
}

/// Whether the output was not finished.
pub fn is_broken_off(word: &str) -> bool {
    matches!(meaning(word), Some("maxTokens" | "refusal" | "failed"))
}
