//! A run as a few lines between its parties.

use std::{collections::BTreeSet, fmt};

use samploop::{Budget, Record, machine::Millis};
use textwrap::core::display_width;

use super::{DIM, RED, WIDTH, YELLOW};
use crate::{
    engine::{Event, Lane, Note, Trial},
    mark::Mark,
    text::{Plain, clip, thousands},
};

/// The columns before a line's gist.
const LEAD: usize = 24;

/// How many of a long run's first and last lines are shown, if it failed and if it passed.
const SHOWN: [(usize, usize); 2] = [(12, 36), (200, 200)];

#[derive(Clone, Debug)]
pub(crate) struct Line {
    /// Its number, if it is an input to the subject.
    pub step: Option<usize>,
    pub at: Millis,
    pub note: Note,
    /// The faults that were injected here.
    pub marks: Vec<Mark>,
    pub faulty: bool,
}

impl Line {
    /// `fault` points to what is wrong in it, if it is at fault.
    pub fn new(event: &Event, step: Option<usize>, fault: Option<&str>) -> Self {
        let note = event.to_note(fault);
        Self { step, at: event.at, note, marks: event.marks.to_vec(), faulty: fault.is_some() }
    }

    pub fn distinct_marks(&self) -> impl Iterator<Item = Mark> {
        self.marks.iter().copied().collect::<BTreeSet<_>>().into_iter()
    }

    /// The history that it carries, if it is at fault and the gist does not show all of it.
    pub fn outline(&self) -> &[(String, bool)] {
        if self.faulty { &self.note.outline } else { &[] }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    pub lines: Vec<Line>,
    /// The ceilings, where they are known, and the record of each run that ended.
    pub budget: Option<Budget>,
    pub records: Vec<Record>,
}

impl Timeline {
    /// Up to the step that breaks the rule `code`, or all. The middle of a long run is left out.
    pub fn of(trial: &Trial<()>, code: &str) -> Self {
        let fault = trial.find(code);
        let (mut lines, mut steps) = (Vec::new(), 0);
        for (event, number) in trial.events.iter().zip(1..) {
            if event.is_input && fault.is_some_and(|&(_, end)| number > end) {
                break;
            }
            steps += usize::from(event.is_input);
            let fault = fault.filter(|&&(_, end)| number == end);
            let pointer = fault.map(|(violation, _)| violation.pointer.as_str());
            lines.push(Line::new(event, event.is_input.then_some(steps), pointer));
        }
        let (head, tail) = SHOWN[usize::from(fault.is_none())];
        let end = fault.map_or(lines.len(), |&(_, end)| end.min(lines.len()));
        lines.truncate(end + tail);
        if let Some(skipped @ 2..) = end.checked_sub(head + tail) {
            let lane = lines[head].note.from;
            let gap = Event::note(lane, lane, format!("({skipped} more messages)"));
            let gap = Line { at: lines[head].at, ..Line::new(&gap, None, None) };
            lines.splice(head..head + skipped, [gap]);
        }
        Self { lines, budget: trial.budget.as_deref().copied(), records: trial.records.clone() }
    }

    /// The milliseconds that pass before this line, if they are worth a mention.
    pub fn pause_before(&self, index: usize) -> Option<Millis> {
        let before = index.checked_sub(1).map_or(0, |before| self.lines[before].at);
        Some(self.lines[index].at.saturating_sub(before)).filter(|&pause| pause > 1)
    }

    /// The last line of a handshake that starts here, if nothing happened during it.
    fn quiet_handshake(&self, index: usize) -> Option<&Line> {
        let [hello, answer, done] = self.lines.get(index..index + 3)? else { return None };
        let is_quiet = |line: &Line| !line.faulty && line.marks.is_empty();
        (hello.note.gist.starts_with("initialize ")
            && answer.note.gist.ends_with(" ok")
            && done.note.gist == "notifications/initialized"
            && !hello.faulty
            && is_quiet(answer)
            && is_quiet(done))
        .then_some(done)
    }
}

/// Breaks `text` after commas where it can, so that a use stays with its id.
fn by_phrase(text: &str, width: usize) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for phrase in text.split_inclusive(", ") {
        match rows.last_mut() {
            Some(row) if display_width(row) + display_width(phrase.trim_end()) <= width => {
                row.push_str(phrase)
            }
            _ => rows.push(phrase.into()),
        }
    }
    rows.iter().flat_map(|row| textwrap::wrap(row, width)).map(Into::into).collect()
}

/// `text` in at most about that many `rows`, all but the first of which start at `column`.
fn fit(text: &str, column: usize, rows: usize) -> String {
    let text = clip(&Plain(text).to_string(), (WIDTH - column) * rows);
    by_phrase(&text, WIDTH - column).join(&format!("\n{:column$}", ""))
}

fn cross(faulty: bool) -> (anstyle::Style, char) {
    if faulty { (RED, '✗') } else { (anstyle::Style::new(), ' ') }
}

impl fmt::Display for Timeline {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.lines.iter().enumerate();
        while let Some((index, line)) = lines.next() {
            let Note { from, to, gist, .. } = &line.note;
            if let Some(pause) = self.pause_before(index) {
                writeln!(out, "{:LEAD$}{DIM}({} ms pass){DIM:#}", "", thousands(pause))?;
            }
            let mut step = line.step.map(|step| step.to_string()).unwrap_or_default();
            let lanes = if let Some(done) = self.quiet_handshake(index) {
                lines.nth(1);
                step.extend(done.step.map(|last| format!("-{last}")));
                "client ↔ server".into()
            } else if from == to {
                from.name().into()
            } else {
                format!("{:6} → {}", from.name(), to.name())
            };
            // Uses and results need room for their ids; the other lines are there for context.
            let rows = if line.faulty || [from, to].contains(&&Lane::Model) { 3 } else { 1 };
            let ((style, mark), gist) = (cross(line.faulty), fit(gist, LEAD, rows));
            writeln!(out, "{style}  {mark}{step:>3} {lanes:17}{gist}{style:#}")?;
            for (row, faulty) in line.outline() {
                let ((style, mark), row) = (cross(*faulty), fit(row, LEAD + 4, 3));
                writeln!(out, "{:LEAD$}{style}{mark} {row}{style:#}", "")?;
            }
            if !line.marks.is_empty() {
                let names: Vec<_> = line.distinct_marks().map(Mark::name).collect();
                let indent = " ".repeat(LEAD);
                // The subject did these itself.
                let is_seen = matches!(line.marks[..], [Mark::OwnError | Mark::LongConversation]);
                let label = format!("{indent}↳ {}: ", if is_seen { "seen" } else { "injected" });
                let names = super::wrap(&names.join(", "), &label, &indent);
                writeln!(out, "{YELLOW}{names}{YELLOW:#}")?;
            }
        }
        Ok(())
    }
}
