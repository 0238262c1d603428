//! Tells a server's successes from its refusals, when it sets no `isError`.
//!
//! The flag is optional, so the words decide: those of the server's own, which are left when
//! everything that it was sent is taken away.

use std::collections::BTreeSet;

use samploop::{
    admit::Rule,
    protocol::{Json, Kind},
};

pub(super) type Words = BTreeSet<String>;

/// Stands for any number.
const NUMBER: &str = "0";

/// How programs print that they have no value.
const NOTHING: [&str; 5] = ["none", "null", "undefined", "nil", "nan"];

/// The beginnings of words that report an error, and of those that may explain a refusal.
const ERRORS: [&str; 5] = ["err", "fail", "invalid", "exception", "traceback"];
const EXCUSES: &str = "abandon abort bad budget cancel cannot cap could couldn cut declin deni disallow \
    exceed exhaust expect forbid gave giv halt ignor illegal incomplete iteration limit malformed \
    max missing must need not prohibit reach refus reject requir round skip sorry step stop timed \
    timeout too truncat turn unable unavailable unexpected unfinished unknown unsupported valid wrong";

/// What the probe has seen of a server.
#[derive(Clone, Debug, Default)]
pub(super) struct Manners {
    /// How it refuses an unknown tool, if it does so without `isError`.
    pub refusal: Option<Words>,
    /// What valid calls returned.
    pub results: BTreeSet<Words>,
    /// What it puts around the model's answer.
    pub frame: Words,
    /// Whether it ever sent a result back to the model.
    pub loops: bool,
    /// Tools whose use ends the loop by design, as with structured output.
    pub final_tools: Vec<String>,
}

impl Manners {
    /// Whether a result without `isError` shows that a call which breaks `rule` ran.
    pub fn ran(&self, rule: Rule, result: &Words) -> bool {
        if self.refusal.as_ref() == Some(result) {
            false
        } else if self.results.contains(result) {
            // One sentence may serve for a tool that fails and for input that is refused.
            matches!(rule, Rule::TruncatedCall | Rule::CallUnderNone) || !is_error(result)
        } else {
            self.refusal.is_none() && !is_refusal(result)
        }
    }

    /// Whether an outer result without `isError` passes for an answer, and is no way of giving up.
    /// `blameless` is whether the server had no reason to give up.
    pub fn claims_success(&self, result: &Words, blameless: bool) -> bool {
        let own: Words = result.difference(&self.frame).cloned().collect();
        own.is_empty() || self.loops && !is_refusal(&own) && (blameless || own.len() == 1)
    }
}

fn is_error(words: &Words) -> bool {
    words
        .iter()
        .any(|word| word.ends_with("error") || ERRORS.iter().any(|stem| word.starts_with(stem)))
}

fn is_refusal(words: &Words) -> bool {
    // A short stem would match too much, as `cap` does `capital`.
    let matches = |word: &str, stem: &str| {
        word.strip_prefix(stem)
            .is_some_and(|rest| stem.len() > 3 || ["", "s", "e", "ing", "imum"].contains(&rest))
    };
    is_error(words) || words.iter().any(|word| EXCUSES.split(' ').any(|stem| matches(word, stem)))
}

/// The words of a result, inner or outer, that are in none of the JSON texts that were `sent`.
pub(super) fn own_words<'a>(result: Json<'_>, sent: impl IntoIterator<Item = &'a str>) -> Words {
    let mut words = Words::new();
    for block in result.get("content").one_or_many() {
        let text = block.get("text");
        collect(if text.exists() { text } else { block.get("type") }, &mut words);
    }
    collect(result.get("structuredContent"), &mut words);
    let mut echoes = Words::new();
    for document in
        sent.into_iter().filter_map(|text| samploop::protocol::Document::parse(text).ok())
    {
        collect(document.root(), &mut echoes);
    }
    words.retain(|word| {
        (word == NUMBER || !echoes.contains(word)) && !NOTHING.contains(&word.as_str())
    });
    words
}

/// Takes away the numbers, which an answer or its frame may hold.
pub(super) fn without_numbers(mut words: Words) -> Words {
    words.remove(NUMBER);
    words
}

fn collect(value: Json<'_>, words: &mut Words) {
    match value.kind() {
        // A field such as `"error": null` says nothing.
        Kind::Object => value
            .members()
            .filter(|(_, value)| value.raw() != "null")
            .flat_map(|(key, value)| [key, value])
            .for_each(|part| collect(part, words)),
        Kind::Array => value.items().for_each(|item| collect(item, words)),
        _ => {
            let text = value.as_str().unwrap_or(value.raw().into());
            if let Some(Ok(inner)) =
                text.starts_with(['{', '[']).then(|| samploop::protocol::Document::parse(&text))
            {
                return collect(inner.root(), words);
            }
            let parts = text.split(|character: char| !character.is_alphanumeric());
            words.extend(parts.filter(|part| !part.is_empty()).take(4096).map(|part| {
                if part.contains(char::is_numeric) { NUMBER.into() } else { part.to_lowercase() }
            }));
        }
    }
}
