//! Tells a server's successes from its refusals, when it sets no `isError`.
//!
//! The flag is optional, so the words decide: those of the server's own, which are left when
//! everything that it was sent is taken away. A refusal can be put in any words, so a call
//! counts as run only if its result is like that of a valid call.

use std::collections::{BTreeMap, BTreeSet};

use samploop::{
    admit::Rule,
    protocol::{Document, Json},
};

use super::words::{Words, collect, is_error, is_refusal, own_words, says_done};

/// An inner result.
pub(super) struct InnerResult {
    words: Words,
    /// Of the whole, with its numbers and echoes.
    hash: u64,
    is_flagged: bool,
    /// Whether it holds the whole input, as a refusal may.
    quotes: bool,
}

impl InnerResult {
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
struct ToolResults {
    /// The names of its fields, which are echoes only when the input has them.
    fields: Words,
    /// To valid input.
    answers: Vec<InnerResult>,
    /// Its result for invalid input, if that is like one of the answers.
    to_invalid: Option<InnerResult>,
}

impl ToolResults {
    fn are_alike(&self, one: &Words, other: &Words) -> bool {
        one.symmetric_difference(other).all(|word| self.fields.contains(word))
    }

    /// The different answers that have these words.
    fn like(&self, result: &InnerResult) -> BTreeSet<u64> {
        let alike =
            self.answers.iter().filter(|answer| self.are_alike(&answer.words, &result.words));
        alike.map(|answer| answer.hash).collect()
    }
}

/// What the probe has seen of a server.
#[derive(Default)]
pub(super) struct Calibration {
    tools: BTreeMap<String, ToolResults>,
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
    /// The tools whose runs are seen, by the name that `SAMPLOOP_TOOLS_URL` is given.
    pub served: BTreeMap<String, String>,
}

impl Calibration {
    pub fn new(frame: Words) -> Self {
        Self { frame, ..Self::default() }
    }

    /// A tool's valid samples have to come before its invalid one.
    pub fn learn(&mut self, sample: Sample, name: &str, input: &str, result: InnerResult) {
        self.loops = true;
        self.flags |= result.is_flagged;
        if sample == Sample::Valid && (result.is_flagged || self.reads_as_failure(&result.words)) {
            self.failing.push((name.into(), input.into()));
        }
        if result.is_flagged {
            return;
        }
        if sample == Sample::Unknown {
            self.refusals.push(result.words);
            return;
        }
        let tool = self.tools.entry(name.into()).or_default();
        if sample == Sample::Valid {
            if let Ok(input) = Document::parse(input) {
                input.root().members().for_each(|(key, _)| collect(key, &mut tool.fields));
            }
            tool.answers.push(result);
        } else if tool.like(&result).is_empty() {
            self.refusals.push(result.words);
        } else {
            tool.to_invalid = Some(result);
        }
    }

    /// Whether a valid call can be made to fail.
    pub fn can_fail(&self) -> bool {
        !self.failing.is_empty() || !self.served.is_empty()
    }

    pub fn is_served(&self, name: &str) -> bool {
        self.served.values().any(|served| served == name)
    }

    /// Whether a result without `isError` shows that a call of `name` which breaks `rule` ran.
    /// Nothing is guessed of a tool whose runs are seen.
    pub fn ran(&self, rule: Rule, name: &str, result: &InnerResult) -> bool {
        if self.is_served(name) {
            return false;
        }
        let Some(tool) = self.tools.get(name) else {
            let mut unseen = self.tools.iter().filter(|(name, _)| !self.is_served(name));
            return unseen.any(|(_, tool)| self.shows_work(tool, result));
        };
        // A call that ran and failed has run too, unless a refusal may have the same words.
        let is_own_sentence = || {
            !tool.like(result).is_empty()
                && !result.words.is_subset(&tool.fields)
                && !self.is_known_refusal(tool, result)
                && !tool.to_invalid.iter().any(|other| tool.are_alike(&other.words, &result.words))
        };
        self.shows_work(tool, result)
            || matches!(rule, Rule::TruncatedCall | Rule::CallUnderNone) && is_own_sentence()
    }

    /// The tools that treat valid and invalid input alike, and may be refusing both or neither.
    pub fn unreadable(&self) -> impl Iterator<Item = &str> {
        let is_open = |tool: &ToolResults| {
            let is_told =
                |result| self.shows_work(tool, result) || self.is_known_refusal(tool, result);
            tool.to_invalid.as_ref().is_some_and(|result| !is_told(result))
        };
        self.tools
            .iter()
            .filter(move |(name, tool)| is_open(tool) && !self.is_served(name))
            .map(|(name, _)| name.as_str())
    }

    /// Made-up input may be refused although it is valid, so to be like an answer is not enough.
    /// That answer also has to change with the input, or to say that the job is done.
    fn shows_work(&self, tool: &ToolResults, result: &InnerResult) -> bool {
        let like = tool.like(result);
        let has_substance = !result.words.is_subset(&tool.fields) || like.contains(&result.hash);
        let quotes = tool.answers.iter().any(|answer| answer.quotes && like.contains(&answer.hash));
        (like.len() > 1 && has_substance && !quotes || !like.is_empty() && says_done(&result.words))
            && !self.is_known_refusal(tool, result)
            && !self.reads_as_failure(&result.words)
    }

    fn is_known_refusal(&self, tool: &ToolResults, result: &InnerResult) -> bool {
        self.refusals.iter().any(|refusal| tool.are_alike(refusal, &result.words))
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
