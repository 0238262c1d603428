//! The words that a server puts in a result, less those that it was sent. The lists are English.

use std::collections::BTreeSet;

use samploop::protocol::{Document, Json, Kind};

pub(super) type Words = BTreeSet<String>;

/// Stands for any number.
const NUMBER: &str = "0";

/// How programs print that they have no value.
const NOTHING: [&str; 4] = ["none", "null", "undefined", "nil"];

/// What a tool says when it has nothing to tell but that it has done its job.
const DONE: &str = "added created deleted done ok saved sent stored success successfully updated";

/// The beginnings of words that report an error, and of those that may explain a refusal.
const ERRORS: [&str; 5] = ["err", "fail", "invalid", "exception", "traceback"];
const EXCUSES: &str = "abandon abort bad budget cancel cannot cap could couldn cut declin deni disallow \
    exceed exhaust expect forbid gave giv halt ignor illegal incomplete iteration limit malformed \
    max missing must need not prohibit reach refus reject requir round skip sorry step stop timed \
    timeout too truncat turn unable unavailable unexpected unfinished unknown unsupported valid wrong";

pub(super) fn says_done(words: &Words) -> bool {
    words.len() <= 3
        && DONE.split(' ').any(|done| words.contains(done))
        && !["no", "not", "nothing", "t"].iter().any(|&denial| words.contains(denial))
}

pub(super) fn is_error(words: &Words) -> bool {
    words
        .iter()
        .any(|word| word.ends_with("error") || ERRORS.iter().any(|stem| word.starts_with(stem)))
}

pub(super) fn is_refusal(words: &Words) -> bool {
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
    for document in sent.into_iter().filter_map(|text| Document::parse(text).ok()) {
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

pub(super) fn collect(value: Json<'_>, words: &mut Words) {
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
            if let Some(Ok(inner)) = text.starts_with(['{', '[']).then(|| Document::parse(&text)) {
                return collect(inner.root(), words);
            }
            let parts = text.split(|character: char| !character.is_alphanumeric());
            words.extend(parts.filter(|part| !part.is_empty()).take(4096).map(word));
        }
    }
}

fn word(part: &str) -> String {
    let letters = part.replace(char::is_numeric, "").to_lowercase();
    // Digits among ASCII letters make an id, and among others may stand in a sentence.
    let is_number = letters.is_ascii() && part.contains(char::is_numeric) || letters == "nan";
    if is_number { NUMBER.into() } else { letters }
}
