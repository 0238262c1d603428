//! A timeline as a sequence diagram whose messages unfold.

use maud::{Markup, html};
use samploop::policy::Redactor;

use super::safe;
use crate::{
    report::{Lane, Line, Timeline, pretty},
    text::{clip, thousands},
};

const LANES: [Lane; 4] = [Lane::Client, Lane::Model, Lane::Server, Lane::Tool];

/// `unit` says what the numbers of the lines count.
pub(crate) fn diagram(timeline: &Timeline, unit: &str) -> Markup {
    html! {
        .diagram {
            .lanes {
                i { (unit) }
                @for lane in LANES { b class={ "from" (lane as u8) } { (lane.name()) } }
            }
            @for (index, line) in timeline.lines.iter().enumerate() {
                @if let Some(pause) = timeline.pause_before(index) {
                    p.pause { span { (thousands(pause)) " ms pass" } }
                }
                (message(line))
            }
        }
    }
}

fn message(line: &Line) -> Markup {
    let Line { step, from, to, gist, payload, marks, faulty, .. } = line;
    let (start, end) = (*from as u8, *to as u8);
    let direction = ["left", "here", "right"][usize::from(start <= end) + usize::from(start < end)];
    let redacted = Redactor::default().redact(payload);
    html! {
        details.faulty[*faulty] open[*faulty && payload.len() < 4_000] {
            summary class={ "from" (start.min(end)) " to" (start.max(end)) } {
                i { @if let Some(step) = step { (step) } }
                span.unseen { (from.name()) " to " (to.name()) ": " }
                span.gist { @if *faulty { strong { "✗ at fault" } " " } (clip(&safe(gist), 240)) }
                span class={ "arrow " (direction) } {}
                @if !marks.is_empty() {
                    span.marks {
                        @for mark in line.distinct_marks() {
                            span title=(mark.meaning()) { "injected: " (mark.name()) } " "
                        }
                    }
                }
            }
            pre {
                @if payload.is_empty() { "No payload." } @else { (pretty(&redacted, 100)) }
                @if redacted != *payload { "\n\nThis message held a credential, which is left out here." }
            }
        }
    }
}
