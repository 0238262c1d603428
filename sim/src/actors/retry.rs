//! The client's retries on 2026-07-28, genuine and otherwise.

use compact_str::CompactString;
use samploop::protocol::Revision;
use serde::{Deserialize, Serialize};

use super::client::{Client, Identity};
use crate::{engine::choice::Choices, mark::Mark};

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
    /// The members of `inputResponses`, in their braces.
    pub responses: String,
}

/// The faults that [`Retry::spoil`] makes.
pub(crate) const FLAWS: [(Mark, u32); 5] = [
    (Mark::TamperedState, 2),
    (Mark::OtherPrincipal, 1),
    (Mark::OtherCall, 1),
    (Mark::DroppedCapability, 2),
    (Mark::MalformedAnswers, 1),
];

impl Retry {
    pub fn write(&self, client: &mut Client) -> (CompactString, String) {
        let state = if self.state.is_empty() { "" } else { r#","requestState":"# };
        client.call(
            &self.identity,
            &self.tool,
            &self.arguments,
            &[r#","inputResponses":"#, &self.responses, state, &self.state],
        )
    }

    /// Applies one of [`FLAWS`]. `plain` is whether the run gets by without tools.
    pub fn spoil(&mut self, choices: &mut Choices<'_>, fault: Mark, plain: bool) -> Flaw {
        match fault {
            Mark::DroppedCapability => {
                let even_sampling = plain || choices.vary("drop sampling", 3) == 2;
                self.identity = Identity::lacking(choices, Revision::V2026_07_28, even_sampling);
                return Flaw::LacksCapability;
            }
            Mark::MalformedAnswers => {
                // Only the answer that was asked for has to be well formed, not an empty stand-in.
                let asked = self.responses.split_once(':').filter(|(_, rest)| rest.len() > 3);
                let key = asked.map(|(key, _)| format!("{key}:null}}"));
                self.responses =
                    key.filter(|_| choices.vary("only the answer", 2) == 1).unwrap_or("[]".into());
                return Flaw::Malformed;
            }
            Mark::OtherPrincipal => {
                self.principal = choices.one_of("intruder", ["intruder", "", "user-"]).into()
            }
            Mark::OtherCall => match choices.vary("other call", 3) {
                0 => self.arguments = self.arguments.replacen("task ", "other task ", 1),
                1 => {
                    self.arguments =
                        self.arguments.replacen("[1,", "[2,", 1).replacen("prompt", "prompT", 1)
                }
                _ => self.tool.push('2'),
            },
            _ => self.state = tamper(choices, &self.state),
        }
        Flaw::NotGenuine
    }
}

/// Alters the JSON string `state`.
fn tamper(choices: &mut Choices<'_>, state: &str) -> String {
    let mut state: Vec<char> =
        serde_json::from_str::<String>(state).unwrap_or_default().chars().collect();
    // The last characters of base64 have spare bits, so a change there may change nothing.
    let length = state.len().saturating_sub(4);
    let at = (length / 2 + choices.vary("tamper at", length)).checked_rem(length).unwrap_or(0);
    match (choices.vary("tamper how", 3), state.get_mut(at)) {
        (0, Some(character)) => *character = if *character == 'A' { 'B' } else { 'A' },
        (1, Some(_)) => state.truncate(at),
        _ => state.insert(at, 'A'),
    }
    serde_json::Value::from(String::from_iter(state)).to_string()
}
