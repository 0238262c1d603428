//! The record of one run.

use compact_str::CompactString;
use samploop::{Budget, Record};

use super::{Event, Secrets, Violation};
use crate::mark::{Counts, Mark, MarkSet};

#[derive(Clone, Debug, Default)]
pub(crate) struct Trial<Script> {
    /// The inputs, in the form that a failure file keeps.
    pub script: Script,
    pub events: Vec<Event>,
    /// How many inputs there were, if the events were not kept.
    pub unkept_steps: usize,
    /// The first of each code, with the number of events up to the one at fault.
    pub violations: Vec<(Violation, usize)>,
    /// The marks that are on no event, such as endings.
    pub reached: Counts,
    /// What else a search should count, by name.
    pub facts: Vec<CompactString>,
    pub sampling_requests: u64,
    /// Tells runs apart, as far as the subject repeats itself.
    pub digest: u64,
    /// The tail of the subject's standard error. It is needed only beside a violation.
    pub stderr: String,
    /// Further facts for the report, each under a short label.
    pub notes: Vec<(&'static str, String)>,
    /// The ceilings, where they are known, and the record of each run that left one.
    pub budget: Option<Box<Budget>>,
    pub records: Vec<Record>,
}

impl<Script> Trial<Script> {
    pub fn input(&mut self, event: Event) {
        self.events.push(Event { is_input: true, ..event });
    }

    pub fn output(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Blames the last event.
    pub fn blame(&mut self, violation: Violation) {
        if self.find(&violation.code).is_none() {
            self.violations.push((violation, self.events.len()));
        }
    }

    pub fn find(&self, code: &str) -> Option<&(Violation, usize)> {
        self.violations.iter().find(|(violation, _)| violation.code == code)
    }

    /// The events up to the violation of `code`, or all if there is none.
    fn events_until(&self, code: &str) -> &[Event] {
        let end = self.find(code).map(|&(_, end)| end);
        end.and_then(|end| self.events.get(..end)).unwrap_or(&self.events)
    }

    /// How many inputs led to the violation of `code`, or how many there were.
    pub fn steps(&self, code: &str) -> usize {
        self.unkept_steps + self.events_until(code).iter().filter(|event| event.is_input).count()
    }

    /// The faults that were delivered before the violation of `code`.
    pub fn faults(&self, code: &str) -> MarkSet {
        let on_events = self.events_until(code).iter().flat_map(|event| &event.marks);
        let marks = on_events.copied().chain(self.reached.marks().iter());
        marks.filter(|mark| mark.is_fault()).collect()
    }

    /// The marks on its events.
    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        self.events.iter().flat_map(|event| &event.marks).copied()
    }

    /// The same run with another form of its script.
    pub fn map<Other>(self, change: impl FnOnce(Script) -> Other) -> Trial<Other> {
        Trial {
            script: change(self.script),
            events: self.events,
            unkept_steps: self.unkept_steps,
            violations: self.violations,
            reached: self.reached,
            facts: self.facts,
            sampling_requests: self.sampling_requests,
            digest: self.digest,
            stderr: self.stderr,
            notes: self.notes,
            budget: self.budget,
            records: self.records,
        }
    }

    /// Parts it from its script, and conceals secrets in what is left for a reader.
    pub fn split(self, secrets: &Secrets) -> (Trial<()>, Script)
    where
        Script: Clone,
    {
        let script = self.script.clone();
        let mut rest = self.map(drop);
        let events = rest.events.iter_mut().flat_map(Event::texts);
        let messages = rest.violations.iter_mut().map(|(violation, _)| &mut violation.message);
        let notes = rest.notes.iter_mut().map(|(_, text)| text);
        for text in events.chain(messages).chain(notes).chain([&mut rest.stderr]) {
            *text = secrets.conceal(text);
        }
        (rest, script)
    }
}
