//! What an agent is given, as a failure file keeps it.
//!
//! A step says what is meant, and its marks say what goes wrong with that. So a step without one of
//! its marks is still a step, and a mark's name and meaning are part of the file's format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::faults::plainer;
use crate::{
    engine::Step,
    formats::Failure,
    mark::{Mark, MarkSet},
};

/// From this many calls on, a reply is a [`Mark::LargeBatch`].
pub(super) const LARGE_BATCH: usize = 6;

/// A prompt as it is sent. The session's name keeps one conversation's apart from another's.
pub(crate) fn prompt_in(session: &str, text: &str) -> String {
    format!("{text} of {session}.")
}

/// Whether `text` is a prompt of any session.
pub(crate) fn is_prompt(text: &str) -> bool {
    let numbers =
        text.strip_prefix("Question ").and_then(|rest| rest.strip_suffix('.')?.split_once(" of s"));
    numbers
        .is_some_and(|(turn, session)| [turn, session].iter().all(|it| it.parse::<u64>().is_ok()))
}

pub(crate) type Input = Step<Action>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    /// The user begins a turn.
    Prompt(String),
    Reply(Response),
    Error(Errors),
    /// The reply to the run's first request for a summary, wherever that comes.
    Summary {},
}

/// The model calls these tools, or answers if there are none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Response {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Step<Call>>,
    /// How much of the stream is sent before it stalls or breaks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// Which form a fault takes, if it has several. The first is the plainest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub tool: String,
    /// A string stands for itself, and need not be JSON.
    pub arguments: Value,
}

/// The provider fails this many requests in a row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Errors {
    pub failure: Failure,
    pub times: usize,
}

impl Input {
    pub fn of(action: Action) -> Self {
        Self { action, marks: Default::default() }
    }

    pub fn prompt(number: usize) -> Self {
        Self::of(Action::Prompt(format!("Question {number}")))
    }

    pub fn answer() -> Self {
        Self::of(Action::Reply(Response::default()))
    }

    pub fn is_prompt(&self) -> bool {
        matches!(self.action, Action::Prompt(_))
    }

    pub fn is_summary(&self) -> bool {
        matches!(self.action, Action::Summary {})
    }

    pub fn calls(&self) -> &[Step<Call>] {
        match &self.action {
            Action::Reply(response) => &response.calls,
            _ => &[],
        }
    }

    /// Its marks, those of its calls, and those that its shape implies.
    pub fn faults(&self) -> MarkSet {
        let calls = self.calls();
        let implied = [
            (calls.len() > 1).then_some(Mark::ParallelCalls),
            (calls.len() >= LARGE_BATCH).then_some(Mark::LargeBatch),
            if let Action::Error(errors) = self.action { Some(errors.mark()) } else { None },
        ];
        let of_calls = calls.iter().flat_map(|call| &call.marks);
        self.marks.iter().chain(of_calls).copied().chain(implied.into_iter().flatten()).collect()
    }

    /// A fault that is taken out leaves its plainer part, unless that is taken out too.
    pub fn without(mut self, faults: MarkSet) -> Self {
        let taken_out = self.marks.iter().filter(|&&mark| faults.contains(mark));
        let left: MarkSet = taken_out.filter_map(|&mark| plainer(mark)).collect();
        self.marks.retain(|mark| !left.contains(*mark));
        self.marks.extend(left.iter());
        self.marks.retain(|mark| !faults.contains(*mark));
        if let Action::Reply(response) = &mut self.action {
            for call in &mut response.calls {
                call.marks.retain(|mark| !faults.contains(*mark));
            }
        }
        self
    }
}

impl Errors {
    pub fn mark(self) -> Mark {
        match self.failure {
            Failure::ContextOverflow => Mark::ContextOverflow,
            _ if self.times > 1 => Mark::ErrorBurst,
            _ => Mark::RateLimited,
        }
    }
}
