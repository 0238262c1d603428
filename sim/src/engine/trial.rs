//! One run against an outside program.

use samploop::admit::Party;

use crate::{
    engine::Violation,
    mark::Marks,
    report::{Line, Timeline},
};

/// Something that happened. It becomes a line of a timeline only if somebody reads it.
#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// An MCP message, and the faults that were injected into it.
    Wire(Party, String, Marks),
    Other(Line),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Trial<Script> {
    pub script: Script,
    /// Each with whether it is an input to the subject.
    pub events: Vec<(Event, bool)>,
    /// The first of each code, with the number of events up to the one at fault.
    pub violations: Vec<(Violation, usize)>,
    pub sampling_requests: u64,
    /// Tells runs apart by what was chosen, and not by what the subject makes up, such as ids.
    pub digest: u64,
    /// The tail of the subject's standard error. It is needed only beside a violation.
    pub stderr: String,
    /// Further facts for the report, each under a short label.
    pub notes: Vec<(&'static str, String)>,
}

impl<Script> Trial<Script> {
    pub fn input(&mut self, event: Event) {
        self.events.push((event, true));
    }

    pub fn output(&mut self, event: Event) {
        self.events.push((event, false));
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

    /// The inputs up to the violation of `code`, if there is one.
    pub fn steps(&self, code: &str) -> Option<usize> {
        let &(_, end) = self.find(code)?;
        Some(self.events[..end].iter().filter(|(_, is_input)| *is_input).count())
    }

    /// Passes all text that may quote the subject through `change`.
    pub fn rewrite(&mut self, change: impl Fn(&str) -> String) {
        let events = self.events.iter_mut().map(|(event, _)| match event {
            Event::Wire(_, text, _) => text,
            Event::Other(line) => &mut line.gist,
        });
        let messages = self.violations.iter_mut().map(|(violation, _)| &mut violation.message);
        events.chain(messages).for_each(|text| *text = change(text));
    }

    /// The faults that were delivered.
    pub fn marks(&self) -> impl Iterator<Item = crate::Mark> {
        self.events.iter().flat_map(|(event, _)| match event {
            Event::Wire(_, _, marks) => marks.iter().copied(),
            Event::Other(line) => line.marks.iter().copied(),
        })
    }

    /// The events up to the violation of `code`, or all. The middle of a long run is left out.
    pub fn timeline(&self, code: &str) -> Timeline {
        const HEAD: usize = 8;
        const TAIL: usize = 24;
        let end = self.find(code).map(|&(_, end)| end);
        let mut steps = 0;
        let events = self.events[..end.unwrap_or(self.events.len())].iter().zip(1..);
        let mut lines: Vec<_> = events
            .map(|((event, is_input), number)| {
                steps += usize::from(*is_input);
                let line = match event {
                    Event::Wire(sender, text, marks) => {
                        Line { marks: marks.to_vec(), ..Line::wire(*sender, text) }
                    }
                    Event::Other(line) => line.clone(),
                };
                Line { step: is_input.then_some(steps), faulty: Some(number) == end, ..line }
            })
            .collect();
        if let Some(skipped @ 2..) = lines.len().checked_sub(HEAD + TAIL) {
            let (lane, gist) = (lines[HEAD].from, format!("({skipped} more messages)"));
            lines.splice(HEAD..HEAD + skipped, [Line::new(lane, lane, gist, String::new())]);
        }
        Timeline { lines, ..Timeline::default() }
    }
}
