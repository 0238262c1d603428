//! The page of a search or a replay.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::{advice, budgets::budgets, diagram, heading, page, safe};
use crate::{
    report::{Failure, Summary, Timeline},
    text::{count, thousands},
};

impl Summary {
    /// `passing` is a replayed run that broke no rule.
    pub fn to_html(&self, command: &str, passing: Option<&Timeline>) -> String {
        let verdict = match self.failures.len() {
            0 if self.shortfall.is_some() => "Not done".into(),
            0 if self.passed() => "No failures".into(),
            0 => "Some faults or endings were never reached".into(),
            failures => count(failures as u64, "distinct failure"),
        };
        let facts = format!("{} in {:.1} s", self.work(), self.elapsed.as_secs_f64());
        let body = html! {
            @for remark in self.shortfall.iter().chain(&self.remarks) { p { (safe(remark)) } }
            @if self.failures.len() > 1 {
                ol {
                    @for (index, Failure { violation, count: seeds, .. }) in self.failures.iter().enumerate() {
                        li {
                            a href={ "#failure-" (index) } { code { (safe(&violation.code)) } }
                            span.dim { " " (count(*seeds, "seed")) }
                        }
                    }
                }
            }
            @for (index, failure) in self.failures.iter().enumerate() {
                section id={ "failure-" (index) } { (self::failure(failure)) }
            }
            @if let Some(timeline) = passing { section { h2 { "The run" } (run(timeline)) } }
            @if !self.reachable.is_empty() { section { (self.reach()) } }
            footer.dim { "digest " code { (self.tally.digest()) } }
        };
        page(command, self.passed(), &verdict, &facts, body)
    }

    fn reach(&self) -> Markup {
        let (all, unreached) = (self.reachable.len(), self.unreached().len());
        html! {
            h2 { "Faults and endings reached" }
            p.dim {
                (all - unreached) " reached" @if unreached > 0 { ", " (unreached) " never" }
                ". Point at a name for its meaning."
            }
            @for group in self.reachable.chunk_by(|left, right| left.group() == right.group()) {
                h3 { (group[0].group().title()) }
                ul.counts {
                    @for &mark in group {
                        @let times = self.tally.counts[mark];
                        li.never[times == 0] title=(mark.meaning()) {
                            span { (mark.name()) }
                            span { @if times == 0 { "never" } @else { (thousands(times)) } }
                        }
                    }
                }
            }
        }
    }
}

fn failure(failure: &Failure) -> Markup {
    let Failure { violation, timeline, notes, replay, .. } = failure;
    html! {
        (heading(violation.level, &violation.code, &violation.message))
        dl {
            dt { "found" } dd { (failure.origin()) }
            @for (label, text) in notes { dt { (label) } dd.lines { (safe(text)) } }
            (advice(&violation.code))
            dt { "replay" } dd { code.command { (safe(replay)) } }
        }
        (run(timeline))
    }
}

fn run(timeline: &Timeline) -> Markup {
    let injected: BTreeSet<_> = timeline.lines.iter().flat_map(|line| &line.marks).collect();
    html! {
        (diagram(timeline, "step"))
        p.hint.dim { "Click a message to see its payload." }
        @if !injected.is_empty() {
            h3 { "Injected faults" }
            dl.wide { @for mark in injected { dt { code { (mark.name()) } } dd { (mark.meaning()) } } }
        }
        (budgets(timeline))
    }
}
