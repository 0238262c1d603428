//! A timeline as a sequence diagram whose messages unfold.

use maud::{Markup, html};
use samploop::policy::Redactor;

use super::safe;
use crate::{
    engine::{Lane, Note},
    report::{Line, Timeline, pretty},
    text::{clip, thousands},
};

/// The columns around a server, and around an agent.
const LANES: [[Lane; 4]; 2] = [
    [Lane::Client, Lane::Model, Lane::Server, Lane::Tool],
    [Lane::User, Lane::Model, Lane::Agent, Lane::Tool],
];

fn column(lane: Lane) -> usize {
    LANES.iter().find_map(|lanes| lanes.iter().position(|&other| other == lane)).unwrap_or(0)
}

/// `unit` says what the numbers of the lines count.
pub(crate) fn diagram(timeline: &Timeline, unit: &str) -> Markup {
    let is_agents = |line: &Line| [line.note.from, line.note.to].contains(&Lane::Agent);
    let lanes = LANES[usize::from(timeline.lines.iter().any(is_agents))];
    html! {
        .diagram {
            .lanes {
                i { (unit) }
                @for lane in lanes { b class={ "from" (column(lane)) } { (lane.name()) } }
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
    let Line { step, note: Note { from, to, gist, payload, .. }, marks, faulty, .. } = line;
    let (start, end) = (column(*from), column(*to));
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
                @for (row, faulty) in line.outline() {
                    @if *faulty { "✗ " } @else { "  " } (safe(row)) "\n"
                }
                @if payload.is_empty() { "No payload." } @else { (pretty(&redacted, 100)) }
                @if redacted != *payload { "\n\nThis message held a credential, which is left out here." }
            }
        }
    }
}
