//! Works out what the model is told of one call.

use super::{Fact, Issued, Observer, history::Told, properties::OF_A_RESULT};
use crate::{actors::hosted::receipts, formats::Format};

impl Observer {
    pub(super) fn reported(&mut self, number: usize, told: &Told, format: Format) {
        let quoted: Vec<_> = receipts(&told.text).collect();
        let call = &mut self.calls[number];
        let is_first = call.told_failure.is_none();
        if !is_first && quoted == [number] && !told.is_flagged {
            return;
        }
        let says_failure = told.is_flagged || quoted.is_empty() && told.reads_as_failure();
        call.told_failure.get_or_insert(says_failure);

        let call = &self.calls[number];
        if is_first {
            self.violations
                .extend(OF_A_RESULT.iter().filter_map(|it| it(call, told, format).err()));
        }
        // Twins may each have run for the other, or only one for both.
        let is_twin = |(other, Issued { sent, round, .. }): (usize, &Issued)| {
            other != number
                && *round == call.round
                && sent.tool == call.sent.tool
                && sent.arguments == call.sent.arguments
        };
        if self.calls.iter().enumerate().any(is_twin) {
            return;
        }
        // A placeholder for a result that was cleared or set aside says nothing about the call, but
        // the very newest has to be there.
        let is_newest = is_first && number + 1 == self.calls.len();
        let is_telling = !quoted.is_empty()
            || !self.was_too_long && (says_failure || is_newest || told.text.is_empty());
        if is_telling && (call.succeeded.is_some() || !quoted.is_empty()) {
            let is_error = (says_failure && !self.was_too_long).then_some(true);
            self.note(Fact::Reported { call: number, text: Some(&told.text), is_error });
        }
    }
}
