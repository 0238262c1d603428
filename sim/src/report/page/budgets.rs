//! What the runs of a timeline used of their ceilings.

use maud::{Markup, html};
use samploop::{Budget, Record};

use crate::{
    engine::Lane,
    report::{Line, Timeline},
    text::thousands,
};

pub(super) fn budgets(timeline: &Timeline) -> Markup {
    let budget = timeline.budget.unwrap_or(Budget::UNLIMITED);
    html! {
        h3 { "Budgets used" }
        @for (index, record) in timeline.records.iter().enumerate() {
            p {
                @if timeline.records.len() > 1 { "Run " (index + 1) " to end: " } @else { "Ending: " }
                code { (record.reason.name()) } ". " (record.reason)
            }
            (meters(&recorded(record, &budget)))
        }
        @if timeline.records.is_empty() {
            p.dim { "No run left a record, so these count only the messages shown." }
            (meters(&seen(&timeline.lines, &budget)))
        }
    }
}

/// What is counted, how much was used, and the ceiling.
type Row = (&'static str, u64, u64);

fn recorded(Record { counters, .. }: &Record, budget: &Budget) -> [Row; 9] {
    [
        ("requests", counters.requests, budget.max_requests),
        ("retries", counters.retries, budget.max_retries),
        ("tool calls", counters.tool_calls, budget.max_tool_calls),
        ("tokens", counters.tokens, budget.max_total_tokens),
        ("bytes in", counters.bytes_in, budget.max_bytes_in),
        ("bytes out", counters.bytes_out, budget.max_bytes_out),
        ("spend", counters.spend, budget.max_spend),
        ("depth", counters.depth, budget.max_depth),
        ("milliseconds", counters.elapsed_ms, budget.deadline_ms),
    ]
}

fn seen(lines: &[Line], budget: &Budget) -> Vec<Row> {
    let sent = |to, start: &str| {
        let counts = |line: &&Line| line.note.to == to && line.note.gist.starts_with(start);
        lines.iter().filter(counts).count() as u64
    };
    let span =
        lines.first().zip(lines.last()).map(|(first, last)| last.at.saturating_sub(first.at));
    let mut rows = vec![
        ("requests", sent(Lane::Model, ""), budget.max_requests),
        ("tool calls", sent(Lane::Tool, "run "), budget.max_tool_calls),
        ("milliseconds", span.unwrap_or(0), budget.deadline_ms),
    ];
    // Another program's tools and clock cannot be seen.
    rows.retain(|&(_, used, ceiling)| used > 0 || ceiling != u64::MAX);
    rows
}

fn meters(rows: &[Row]) -> Markup {
    html! {
        ul.meters {
            @for &(name, used, ceiling) in rows {
                li {
                    span { (name) }
                    span {
                        b { (thousands(used)) }
                        @if ceiling != u64::MAX { span.dim { " of " (thousands(ceiling)) } }
                    }
                    @if ceiling != u64::MAX { meter value=(used) max=(ceiling.max(1)) {} }
                }
            }
        }
    }
}
