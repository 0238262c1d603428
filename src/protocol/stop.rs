//! What a `stopReason` means. The field is open, and many clients pass their provider's word through.

use compact_str::CompactString;

use super::Json;

/// Why a model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Stop {
    /// It finished.
    EndTurn,
    /// It finished, at a stop sequence.
    StopSequence,
    /// It waits for the results of its tool uses.
    ToolUse,
    /// It ran out of tokens.
    MaxTokens,
    /// It refused, or a filter stopped it.
    Refusal,
    /// It was broken off for any other cause.
    Failed,
}

/// The words of sampling, Anthropic, OpenAI (Chat Completions and Responses), Gemini, Bedrock,
/// Mistral, Cohere and the servers that imitate them, in lower case and without separators.
const WORDS: [(Stop, &[&str]); 6] = [
    (Stop::EndTurn, &["endturn", "stop", "completed", "complete", "eos", "eostoken"]),
    (Stop::ToolUse, &["tooluse", "toolcalls", "toolcall", "functioncall"]),
    (Stop::StopSequence, &["stopsequence"]),
    (
        Stop::MaxTokens,
        &[
            "maxtokens",
            "length",
            "maxoutputtokens",
            "maxcompletiontokens",
            "modellength",
            "modelcontextwindowexceeded",
        ],
    ),
    (
        Stop::Refusal,
        &[
            "refusal",
            "contentfilter",
            "contentfiltered",
            "guardrailintervened",
            "safety",
            "recitation",
            "language",
            "blocklist",
            "prohibitedcontent",
            "spii",
            "imagesafety",
            "imageprohibitedcontent",
            "imagerecitation",
        ],
    ),
    (
        Stop::Failed,
        &["continuation", "unexpectedtoolcall", "toomanytoolcalls", "insufficientsystemresource"],
    ),
];

/// No list of words is complete, and no call may run from a reply that says it was broken off.
const TROUBLE: [&str; 14] = [
    "error",
    "fail",
    "incomplete",
    "abort",
    "cancel",
    "timeout",
    "malformed",
    "limit",
    "exceed",
    "truncat",
    "interrupt",
    "filter",
    "block",
    "sensitive",
];

impl Stop {
    /// What `word` means, in any letter case and with any separators, if it is known.
    pub fn of(word: &str) -> Option<Self> {
        match word {
            "toolUse" => return Some(Self::ToolUse),
            "endTurn" => return Some(Self::EndTurn),
            _ => {}
        }
        // Python prints a member of an enum as `FinishReason.STOP`.
        let member = word.split_once("Reason.").map_or(word, |(_, member)| member);
        let word = plain(member);
        let known = WORDS.iter().find(|(_, words)| words.contains(&&*word));
        let is_trouble = || TROUBLE.iter().any(|part| word.contains(part));
        known.map(|(stop, _)| *stop).or_else(|| is_trouble().then_some(Self::Failed))
    }

    /// The same, for a `stopReason` of any type.
    pub fn read(stop_reason: Json<'_>) -> Option<Self> {
        Self::of(&stop_reason.as_str()?)
    }

    /// Whether the output was broken off, so that neither its text nor its calls are whole.
    pub fn is_cut_off(self) -> bool {
        matches!(self, Self::MaxTokens | Self::Refusal | Self::Failed)
    }
}

/// Whether a `stopReason` says that the output was broken off.
#[doc(hidden)]
pub fn is_cut_off(stop_reason: Json<'_>) -> bool {
    Stop::read(stop_reason).is_some_and(Stop::is_cut_off)
}

/// Whether two words differ only in letter case and separators.
pub(crate) fn is_same_word(left: &str, right: &str) -> bool {
    plain(left) == plain(right)
}

fn plain(word: &str) -> CompactString {
    word.chars().filter(|&it| !"_- .".contains(it)).map(|it| it.to_ascii_lowercase()).collect()
}
