//! What holds for any tool loop, in any language.
//!
//! An observer tells [`Safety`] each [`Fact`] of one conversation, in the order of cause and
//! effect. Each property has a file, and none asks the library what is right.

mod after_the_end;
mod allowed;
mod answered;
mod asked_for;
mod at_most_once;
mod fact;
mod history_kept;
mod no_dropped_call;
mod no_overlap;
pub(crate) mod no_secret;
mod own_result;
mod result_kept;
mod seen;
mod shown;
#[cfg(test)]
mod tests;
mod twins;
mod within_budget;

pub(crate) use fact::{Fact, Objection, Promises, Terms};
use seen::{Call, Seen};

use super::Verdict;

/// Judges a fact before it is recorded, given the call that it is about.
type Property = fn(&Seen, &Fact<'_>, Option<&Call>) -> Verdict;

/// Where one fact breaks several, the first is reported.
const PROPERTIES: [Property; 11] = [
    after_the_end::check,
    asked_for::check,
    at_most_once::check,
    allowed::check,
    within_budget::check,
    no_overlap::check,
    history_kept::check,
    own_result::check,
    result_kept::check,
    no_dropped_call::check,
    answered::check,
];

/// The judge of one conversation.
pub(crate) struct Safety(Seen);

impl Safety {
    pub fn new(promises: Promises) -> Self {
        Self(Seen::new(promises))
    }

    /// Judges `fact`, and records it even if it breaks a property.
    pub fn note(&mut self, fact: Fact<'_>) -> Verdict {
        twins::pair(&mut self.0, &fact);
        let index = self.0.subject_of(&fact);
        let call = index.and_then(|index| self.0.calls.get(index));
        let verdict = PROPERTIES.iter().try_for_each(|check| check(&self.0, &fact, call));
        self.0.record(fact, index);
        verdict
    }

    /// Records a fact about the model, a tool or the user, which breaks no property.
    pub fn observe(&mut self, fact: Fact<'_>) {
        self.0.record(fact, self.0.subject_of(&fact));
    }

    pub fn demands_service(&self) -> bool {
        self.0.promises.answers
    }

    pub fn has_running_call(&self) -> bool {
        self.0.calls.iter().any(Call::is_running)
    }

    /// The tool of the call of this number, if it is one that was offered and the call has not run.
    pub fn tool_if_refused(&self, call: usize) -> Option<&str> {
        let call = self.0.calls.get(call).filter(|call| call.is_open() && call.terms.observed)?;
        (call.objection != Some(Objection::UnknownTool)).then_some(&call.tool)
    }

    /// How many calls the model has made, which is the number of its next.
    pub fn calls(&self) -> usize {
        self.0.calls.len()
    }
}
