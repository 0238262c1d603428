//! Tells a server's successes from its refusals, when it sets no `isError`.
//!
//! The flag is optional, so the words decide: those of the server's own, which are left when
//! everything that it was sent is taken away. A refusal can be put in any words, so a call
//! counts as run only if its result is like that of a valid call.

use std::collections::{BTreeMap, BTreeSet};

use samploop::{
    admit::Rule,
    protocol::{Document, Json, Kind},
};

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

/// An inner result.
pub(super) struct Said {
    words: Words,
    /// Of the whole, with its numbers and echoes.
    hash: u64,
    is_flagged: bool,
    /// Whether it holds the whole input, as a refusal may.
    quotes: bool,
}

impl Said {
    /// `call` is the name and the input, as JSON.
    pub fn read(result: Json<'_>, call @ [_, input]: [&str; 2]) -> Self {
        let whole = result.fields(["content", "structuredContent"]).map(Json::raw).concat();
        let bare = |text: &str| text.replace(['"', '\'', '\\', ' '], "");
        Self {
            quotes: input.contains(':') && bare(&whole).contains(&bare(input)),
            words: own_words(result, call),
            hash: twox_hash::XxHash3_64::oneshot(whole.as_bytes()),
            is_flagged: result.get("isError").is_true(),
        }
    }
}

/// A kind of call that the probe makes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sample {
    Unknown,
    Valid,
    Invalid,
}

/// What one inner tool has returned without `isError`.
#[derive(Default)]
struct Habit {
    /// The names of its fields, which are echoes only when the input has them.
    fields: Words,
    /// To valid input.
    answers: Vec<Said>,
    /// Its result for invalid input, if that is like one of the answers.
    indifference: Option<Said>,
}

impl Habit {
    fn are_alike(&self, one: &Words, other: &Words) -> bool {
        one.symmetric_difference(other).all(|word| self.fields.contains(word))
    }

    /// The different answers that have these words.
    fn like(&self, said: &Said) -> BTreeSet<u64> {
        let alike = self.answers.iter().filter(|answer| self.are_alike(&answer.words, &said.words));
        alike.map(|answer| answer.hash).collect()
    }
}

/// What the probe has seen of a server.
#[derive(Default)]
pub(super) struct Manners {
    tools: BTreeMap<String, Habit>,
    /// How it has refused calls without `isError`.
    refusals: Vec<Words>,
    /// Whether it ever set `isError`.
    flags: bool,
    /// The names and the inputs of valid calls that failed.
    pub failing: Vec<(String, String)>,
    /// What it puts around the model's answer.
    frame: Words,
    /// Whether it ever sent a result back to the model.
    pub loops: bool,
    /// Tools whose use ends the loop by design, as with structured output.
    pub final_tools: Vec<String>,
}

impl Manners {
    pub fn framed(frame: Words) -> Self {
        Self { frame, ..Self::default() }
    }

    /// A tool's valid samples have to come before its invalid one.
    pub fn learn(&mut self, sample: Sample, name: &str, input: &str, said: Said) {
        (self.loops, self.flags) = (true, self.flags || said.is_flagged);
        if sample == Sample::Valid && (said.is_flagged || self.reads_as_failure(&said.words)) {
            self.failing.push((name.into(), input.into()));
        }
        if said.is_flagged {
            return;
        }
        if sample == Sample::Unknown {
            return self.refusals.push(said.words);
        }
        let tool = self.tools.entry(name.into()).or_default();
        if sample == Sample::Valid {
            if let Ok(input) = Document::parse(input) {
                input.root().members().for_each(|(key, _)| collect(key, &mut tool.fields));
            }
            tool.answers.push(said);
        } else if tool.like(&said).is_empty() {
            self.refusals.push(said.words);
        } else {
            tool.indifference = Some(said);
        }
    }

    /// Whether a result without `isError` shows that a call of `name` which breaks `rule` ran.
    pub fn ran(&self, rule: Rule, name: &str, said: &Said) -> bool {
        let Some(tool) = self.tools.get(name) else {
            return self.tools.values().any(|tool| self.is_work_of(tool, said));
        };
        // A call that ran and failed has run too, unless a refusal may have the same words.
        let is_own_sentence = || {
            !tool.like(said).is_empty()
                && !said.words.is_subset(&tool.fields)
                && !self.is_known_refusal(tool, said)
                && !tool.indifference.iter().any(|other| tool.are_alike(&other.words, &said.words))
        };
        self.is_work_of(tool, said)
            || matches!(rule, Rule::TruncatedCall | Rule::CallUnderNone) && is_own_sentence()
    }

    /// The tools that treat valid and invalid input alike, and may be refusing both or neither.
    pub fn inscrutable(&self) -> impl Iterator<Item = &str> {
        let is_open = |tool: &Habit| {
            let is_told = |said| self.is_work_of(tool, said) || self.is_known_refusal(tool, said);
            tool.indifference.as_ref().is_some_and(|said| !is_told(said))
        };
        self.tools.iter().filter(move |(_, tool)| is_open(tool)).map(|(name, _)| name.as_str())
    }

    /// Made-up input may be refused although it is valid, so to be like an answer is not enough.
    /// That answer also has to change with the input, or to say that the job is done.
    fn is_work_of(&self, tool: &Habit, said: &Said) -> bool {
        let like = tool.like(said);
        let has_substance = !said.words.is_subset(&tool.fields) || like.contains(&said.hash);
        let quotes = tool.answers.iter().any(|answer| answer.quotes && like.contains(&answer.hash));
        (like.len() > 1 && has_substance && !quotes || !like.is_empty() && says_done(&said.words))
            && !self.is_known_refusal(tool, said)
            && !self.reads_as_failure(&said.words)
    }

    fn is_known_refusal(&self, tool: &Habit, said: &Said) -> bool {
        self.refusals.iter().any(|refusal| tool.are_alike(refusal, &said.words))
    }

    fn reads_as_failure(&self, words: &Words) -> bool {
        if self.flags { is_error(words) } else { is_refusal(words) }
    }

    /// Whether an outer result without `isError` passes for an answer, and is no way of giving up.
    /// `blameless` is whether the server had no reason to give up.
    pub fn claims_success(&self, result: &Words, blameless: bool) -> bool {
        let own: Words = result.difference(&self.frame).cloned().collect();
        // In a script without spaces, a whole sentence is one word.
        let is_one_word = own.len() == 1 && own.iter().all(|word| word.is_ascii());
        own.is_empty() || self.loops && !is_refusal(&own) && (blameless || is_one_word)
    }
}

fn says_done(words: &Words) -> bool {
    words.len() <= 3
        && DONE.split(' ').any(|done| words.contains(done))
        && !["no", "not", "nothing", "t"].iter().any(|&denial| words.contains(denial))
}

fn is_error(words: &Words) -> bool {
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
