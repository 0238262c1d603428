//! Stop reasons, in each API's words. [`Stop`] knows what they mean.

use super::Api;
use crate::protocol::Stop;

/// Sampling's word, Anthropic's and OpenAI's.
fn words(word: &str) -> Option<[&'static str; 3]> {
    Some(match Stop::of(word)? {
        Stop::EndTurn => ["endTurn", "end_turn", "stop"],
        Stop::StopSequence => ["stopSequence", "stop_sequence", "stop"],
        Stop::ToolUse => ["toolUse", "tool_use", "tool_calls"],
        Stop::MaxTokens => ["maxTokens", "max_tokens", "length"],
        Stop::Refusal => ["refusal", "refusal", "content_filter"],
        Stop::Failed => return None,
    })
}

/// Sampling's word for a provider's. The field is open, so one that it lacks passes through.
pub(super) fn ours(word: &str) -> &str {
    words(word).map_or(word, |[ours, ..]| ours)
}

pub(super) fn theirs(api: Api, word: &str) -> Option<&'static str> {
    match (api, words(word)) {
        (Api::Anthropic, Some([_, anthropic, _])) => Some(anthropic),
        (Api::Anthropic, None) => {
            ["pause_turn", "schema_enforcement_failed"].into_iter().find(|own| *own == word)
        }
        (_, words) => words.map(|[.., openai]| openai),
    }
}

/// Whether the provider broke off the output for a reason that a loop would not know to distrust.
pub(super) fn is_interruption(word: &str) -> bool {
    matches!(Stop::of(word), Some(Stop::Refusal | Stop::Failed))
}
