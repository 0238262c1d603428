//! The client's retries on 2026-07-28, genuine and otherwise.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::client::{Client, Declared, Identity, STRAY_ANSWER};
use crate::{engine::choice::Choices, mark::Mark};

/// The faults in the answers of a genuine retry.
pub(crate) const ANSWERS: [(Mark, u32); 2] = [(Mark::MissingAnswer, 2), (Mark::ExtraAnswers, 1)];

/// The faults that give a retry a [`Flaw`].
pub(crate) const FLAWS: [(Mark, u32); 5] = [
    (Mark::TamperedState, 2),
    (Mark::OtherPrincipal, 1),
    (Mark::OtherCall, 1),
    (Mark::DroppedCapability, 2),
    (Mark::MalformedAnswers, 1),
];

/// A further argument of a call, for a retry to change.
pub(crate) const OPTIONS: &str = r#""options":["a",[1,2],{"b":"c","d":null}]"#;

/// Changes to [`OPTIONS`] that a careless digest would miss.
const NEAR_OPTIONS: [(&str, &str); 10] = [
    ("[1,2]", "[2,1]"),
    ("[1,2]", "[12]"),
    ("[1,2]", r#"["1",2]"#),
    ("[1,2]", "[1],2"),
    (r#""a""#, r#""A""#),
    ("null", r#""null""#),
    (r#","d":null"#, ""),
    (r#""b":"c""#, r#""bc":"""#),
    (r#""b":"c""#, r#""e":"c""#),
    (r#""b":"c","d":null"#, r#""d":"c","b":null"#),
];

const NEAR_MISSES: usize = 4 + NEAR_OPTIONS.len();

/// The faults that send a state a second time.
pub(crate) fn repeats(may_fork: bool) -> [(Mark, u32); 2] {
    [(Mark::RepeatedRetry, 2), (Mark::ForkedRetry, u32::from(may_fork))]
}

/// Why a retry has to be refused without spending its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Flaw {
    /// The state was altered, or is not this sender's or this call's.
    NotGenuine,
    Malformed,
    LacksCapability,
}

/// The parts of a retry, as JSON.
#[derive(Clone)]
pub(crate) struct Retry {
    pub identity: Identity,
    pub principal: CompactString,
    pub tool: CompactString,
    pub arguments: String,
    pub state: String,
    /// The key of the first answer that was asked for.
    pub key: CompactString,
    /// The members of `inputResponses`, in their braces.
    pub responses: String,
}

/// What a fault does to a retry. Failure files hold these names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Change {
    Missing,
    /// Something else stands under a key that is nearly right.
    WrongKey,
    Extra,
    Malformed,
    NullAnswer,
    Declare(Declared),
    /// The same in a faulty spelling.
    Misdeclare(Declared, usize),
    /// One character of the state changes, this many thousandths of the way through.
    Tamper(u16),
    Truncate(u16),
    Insert(u16),
    Principal(CompactString),
    OtherPrompt,
    OtherField,
    OtherTool,
    /// The principal or the arguments change in one of the least ways that they can.
    Nearly(usize),
    /// It is sent twice.
    Twice,
    /// The same, as another serialiser would write it.
    Reserialised,
    /// Its state is also sent with another reply.
    Fork,
    /// Its state is also sent with a reply that differs in one letter near its end.
    NearFork,
}

/// What a server has to make of a changed retry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Answers,
    LacksAnswer,
    Flawed(Flaw),
    Repeats,
    Forks,
    /// It forks, with a reply that means the same to a loop.
    ForksAlike,
}

impl Change {
    /// One way to deliver `fault`. `needs_tools` is whether the run needs `sampling.tools`.
    /// With `blatant_only`, no server can read the retry in two ways.
    pub fn choose(
        choices: &mut Choices<'_>,
        fault: Mark,
        needs_tools: bool,
        blatant_only: bool,
    ) -> Option<Self> {
        let mut either = |one, other| if choices.vary("how", 2) == 0 { one } else { other };
        Some(match fault {
            Mark::MissingAnswer if blatant_only => Self::Missing,
            Mark::MissingAnswer => either(Self::Missing, Self::WrongKey),
            Mark::ExtraAnswers => Self::Extra,
            Mark::MalformedAnswers => either(Self::Malformed, Self::NullAnswer),
            Mark::RepeatedRetry => either(Self::Twice, Self::Reserialised),
            Mark::ForkedRetry if blatant_only => Self::Fork,
            Mark::ForkedRetry => either(Self::Fork, Self::NearFork),
            Mark::NearMiss => Self::Nearly(choices.vary("how", NEAR_MISSES)),
            Mark::DroppedCapability => {
                let keeps_sampling = needs_tools && choices.vary("drop sampling", 3) < 2;
                let declared = if keeps_sampling { Declared::Sampling } else { Declared::Nothing };
                match choices.vary("spelling", if blatant_only { 1 } else { Declared::SPELLINGS }) {
                    0 => Self::Declare(declared),
                    spelling => Self::Misdeclare(declared, spelling),
                }
            }
            Mark::TamperedState => {
                let at = (500 + choices.vary("tamper at", 1000) as u16) % 1000;
                choices.one_of("how", [Self::Tamper, Self::Truncate, Self::Insert])(at)
            }
            Mark::OtherPrincipal => {
                Self::Principal(choices.one_of("intruder", ["intruder", "", "user-"]).into())
            }
            Mark::OtherCall => match choices.vary("how", 3) {
                0 => Self::OtherPrompt,
                1 => Self::OtherField,
                _ => Self::OtherTool,
            },
            _ => return None,
        })
    }

    #[cfg(feature = "cli")]
    pub fn is_forgery(&self) -> bool {
        self.effect() == Effect::Flawed(Flaw::NotGenuine)
    }

    pub fn effect(&self) -> Effect {
        use Change::*;
        match self {
            Extra => Effect::Answers,
            Missing | WrongKey => Effect::LacksAnswer,
            Malformed | NullAnswer => Effect::Flawed(Flaw::Malformed),
            Declare(_) | Misdeclare(..) => Effect::Flawed(Flaw::LacksCapability),
            Tamper(_) | Truncate(_) | Insert(_) | Principal(_) | OtherPrompt | OtherField
            | OtherTool | Nearly(_) => Effect::Flawed(Flaw::NotGenuine),
            Twice | Reserialised => Effect::Repeats,
            Fork => Effect::Forks,
            NearFork => Effect::ForksAlike,
        }
    }
}

impl Retry {
    pub fn write(&self, client: &mut Client) -> (CompactString, String) {
        let state = if self.state.is_empty() { "" } else { r#","requestState":"# };
        let fields = [r#","inputResponses":"#, &self.responses, state, &self.state];
        client.call(&self.identity, &self.tool, &self.arguments, &fields)
    }

    /// `None` if it has nothing that can be changed in that way.
    pub fn changed(&self, change: &Change) -> Option<Self> {
        let (mut new, key, revision) = (self.clone(), &self.key, self.identity.peer.revision);
        match *change {
            Change::Missing => new.responses = "{}".into(),
            Change::WrongKey => new.responses = r#"{"sample-":{}}"#.into(),
            Change::Extra => {
                let members = self.responses.strip_suffix('}')?;
                new.responses = [members, &extra_answer()].concat();
            }
            Change::Malformed => new.responses = "[]".into(),
            Change::NullAnswer => new.responses = format!("{{{key}:null}}"),
            Change::Declare(declared) => new.identity = declared.on(revision),
            Change::Misdeclare(declared, how) => new.identity = declared.spelt(revision, how),
            Change::Tamper(at) => new.state = altered(&self.state, at, replace)?,
            Change::Truncate(at) => {
                new.state = altered(&self.state, at, |state, at| state.truncate(at + 1))?;
            }
            Change::Insert(at) => {
                new.state = altered(&self.state, at, |state, at| state.insert(at, b'1'))?;
            }
            Change::Principal(ref principal) => new.principal = principal.clone(),
            Change::OtherPrompt => {
                new.arguments = self.arguments.replacen("task ", "other task ", 1);
            }
            Change::OtherField => new.arguments = self.arguments.replacen("prompt", "prompT", 1),
            Change::OtherTool => new.tool.push('2'),
            Change::Nearly(how) => new.change_slightly(how)?,
            Change::NearFork => {
                // An answer that nobody asked for makes no difference to a server.
                let extra = extra_answer();
                let asked = self.responses.strip_suffix(&extra).unwrap_or(&self.responses);
                let model = r#""model":"sim""#;
                let at = asked.find(model)?;
                new.responses.replace_range(at..at + model.len(), r#""model":"sin""#);
            }
            Change::Twice => {}
            Change::Reserialised => {
                if let Ok(sorted) = serde_json::from_str::<serde_json::Value>(&self.responses) {
                    new.responses = sorted.to_string();
                }
            }
            Change::Fork => new.responses = format!("{{{key}:{STRAY_ANSWER}}}"),
        }
        Some(new)
    }

    fn change_slightly(&mut self, how: usize) -> Option<()> {
        match how {
            0 => self.principal.push(' '),
            1 if self.principal.contains(char::is_lowercase) => {
                self.principal = self.principal.to_uppercase()
            }
            1 => self.principal.push('x'),
            2 => {
                let first = self.tool.remove(0);
                self.principal.push(first);
            }
            3 => {
                let end = self.arguments.rfind(" #")?;
                self.arguments.replace_range(end..end + 2, " $");
            }
            _ => {
                let (old, new) = NEAR_OPTIONS.get(how - 4)?;
                let at = self.arguments.rfind(old).filter(|_| self.arguments.contains(OPTIONS))?;
                self.arguments.replace_range(at..at + old.len(), new);
            }
        }
        Some(())
    }
}

/// The end of `inputResponses` after [`Change::Extra`].
fn extra_answer() -> String {
    format!(r#","other":{STRAY_ANSWER}}}"#)
}

/// The JSON string `state`, after an `edit` at or after `thousandths` of the way through.
///
/// The edit has to survive decoding, so it stays away from the spare bits at the end of a stretch
/// of base64.
fn altered(state: &str, thousandths: u16, edit: fn(&mut Vec<u8>, usize)) -> Option<String> {
    let mut bytes = serde_json::from_str::<String>(state).ok()?.into_bytes();
    let start = bytes.len() * usize::from(thousandths % 1000) / 1000;
    let is_inside = |at: usize| {
        bytes.get(at..at + 4).is_some_and(|run| run.iter().all(u8::is_ascii_alphanumeric))
    };
    let ends_number = |at: usize| {
        bytes[at].is_ascii_digit() && bytes.get(at + 1).is_some_and(|next| b",}]".contains(next))
    };
    let at = (start..bytes.len()).chain(0..start).find(|&at| is_inside(at) || ends_number(at))?;
    edit(&mut bytes, at);
    Some(serde_json::Value::from(String::from_utf8(bytes).ok()?).to_string())
}

/// Keeps a digit a digit, and hex in its letter case.
fn replace(state: &mut Vec<u8>, at: usize) {
    let other = match state.remove(at) {
        last @ (b'9' | b'f' | b'F' | b'z' | b'Z') => last - 1,
        other => other + 1,
    };
    state.insert(at, other);
}

#[cfg(test)]
mod tests {
    use samploop::protocol::Revision;

    use super::*;

    fn with_state(state: &str) -> Retry {
        let (principal, tool, arguments, key, responses) = Default::default();
        let (identity, state) = (Declared::Tools.on(Revision::V2026_07_28), format!("{state:?}"));
        Retry { identity, principal, tool, arguments, state, key, responses }
    }

    #[test]
    fn a_near_fork_changes_the_answer_that_was_asked_for() {
        let fork = |answer: &str| {
            let retry = Retry { responses: format!(r#"{{"a":{answer}}}"#), ..with_state("") };
            retry.changed(&Change::Extra)?.changed(&Change::NearFork).map(|fork| fork.responses)
        };
        assert!(fork(r#"{"model":"sim"}"#).unwrap().starts_with(r#"{"a":{"model":"sin"},"#));
        assert_eq!(fork("{}"), None);
    }

    #[test]
    fn an_altered_state_decodes_to_other_bytes() {
        let decode = |state: &str| -> Vec<_> {
            let parts = state.split('.').map(str::as_bytes);
            parts.map(|part| base64_simd::forgiving_decode_to_vec(part).ok()).collect()
        };
        for change in [Change::Tamper, Change::Truncate, Change::Insert] {
            for state in ["c3RhdGU.bWFjIQ", "00ff9aFA.QUJDRA=="] {
                for at in 0..1000 {
                    let altered = with_state(state).changed(&change(at)).unwrap().state;
                    let altered = altered.trim_matches('"');
                    assert_ne!(decode(altered), decode(state));
                    assert!(!altered.eq_ignore_ascii_case(state));
                }
            }
            assert!(with_state("1").changed(&change(0)).is_none());
        }
    }
}
