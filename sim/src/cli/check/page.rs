//! The report as a page, with the messages around each of the first findings.

use std::collections::VecDeque;

use maud::{Markup, html};
use samploop::{admit::Party, policy::Redactor};

use super::{
    FileReport, Found, Verdict,
    outline::outline,
    verdict::{coverage, totals},
};
use crate::{
    judge::wire::Finding,
    logs::{Excerpt, Message},
    report::{
        Logged, Timeline,
        page::{advice, diagram, heading, page, safe},
    },
    text::{clip, count},
};

/// How many messages are shown before and after a faulty one.
const BEFORE: usize = 6;
const AFTER: usize = 2;
const MAX_PER_RULE: usize = 5;
const MAX_FINDINGS: usize = 100;
/// A shorter message is only outlined if it comes to be shown.
const MAX_KEPT: usize = 64 << 10;

pub struct Page<'a> {
    redactor: &'a Redactor,
    recent: VecDeque<Logged>,
    contexts: Vec<Context>,
    /// The contexts from this one on are in the current file.
    current: usize,
    /// Those of the message that comes next.
    pending: Vec<Shown>,
}

struct Shown {
    finding: Finding,
    excerpt: Excerpt,
    culprit: String,
}

/// A faulty message among its neighbours.
struct Context {
    file: String,
    findings: Vec<Shown>,
    messages: Vec<Logged>,
    /// How many later messages it still takes.
    wanted: usize,
}

impl<'a> Page<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        let (recent, contexts, pending) = Default::default();
        Self { redactor, recent, contexts, current: 0, pending }
    }

    pub fn start_file(&mut self) {
        self.recent.clear();
        self.current = self.contexts.len();
    }

    fn shown(&self) -> impl Iterator<Item = &Finding> {
        let earlier = self.contexts.iter().flat_map(|context| &context.findings);
        earlier.chain(&self.pending).map(|shown| &shown.finding)
    }

    pub fn finding(&mut self, Found { finding, message, .. }: &Found<'_>) {
        let alike = self.shown().filter(|shown| shown.rule == finding.rule).count();
        // Every rule that was broken is shown once.
        if alike == 0 || alike < MAX_PER_RULE && self.shown().count() < MAX_FINDINGS {
            let (text, pointer) = (clip(&finding.message, 1000), clip(&finding.pointer, 200));
            let excerpt = message.excerpt(finding, self.redactor, 100);
            let culprit = message.culprit(finding);
            let finding = Finding { message: text, pointer, ..*finding };
            self.pending.push(Shown { finding, excerpt, culprit });
        }
    }

    /// Takes each message, after its findings.
    pub fn message(&mut self, file: &str, message: &Message<'_>) {
        let (line, from, redactor) = (message.start.line, message.from, self.redactor);
        let outlined = |line, from: Option<Party>, text: &str, fault: Option<usize>| Logged {
            line,
            from,
            text: outline(text, fault, redactor),
            faulty: fault.is_some(),
        };
        for context in self.contexts[self.current..].iter_mut().rev().take(AFTER) {
            if context.wanted > 0 {
                context.wanted -= 1;
                context.messages.push(outlined(line, from, message.text, None));
            }
        }
        if let Some(Shown { finding: first, .. }) = self.pending.first() {
            let before = self.recent.iter().map(|it| outlined(it.line, it.from, &it.text, None));
            let messages =
                before.chain([outlined(line, from, message.text, Some(first.offset))]).collect();
            let findings = std::mem::take(&mut self.pending);
            self.contexts.push(Context { file: file.into(), findings, messages, wanted: AFTER });
        }
        if self.recent.len() == BEFORE {
            self.recent.pop_front();
        }
        self.recent.push_back(match message.text.len() {
            ..=MAX_KEPT => Logged { line, from, text: message.text.into(), faulty: false },
            _ => outlined(line, from, message.text, None),
        });
    }

    pub fn end(&self, files: &[FileReport]) -> String {
        let verdict = Verdict::of(files);
        let unshown =
            files.iter().map(|file| file.findings).sum::<u64>() - self.shown().count() as u64;
        let body = html! {
            @if unshown > 0 {
                p { "This page leaves out " (count(unshown, "finding")) "; " code { "--format json" } " lists all." }
            }
            @for context in &self.contexts { section { (context.html()) } }
            section {
                h2 { "Files" }
                dl.wide {
                    @for file in files {
                        dt { code { (safe(&file.name)) } }
                        dd {
                            span class=(if file.verdict().passes() { "good" } else { "bad" }) { (file.verdict()) }
                            @for (label, text) in coverage(std::slice::from_ref(file)) { br; span.dim { (label) ": " (text) } }
                            @for error in &file.errors { br; (safe(&error.to_string())) }
                        }
                    }
                }
            }
        };
        let passed = verdict.passes() && files.iter().all(|file| file.damaged == 0);
        page("check", passed, &verdict.to_string(), &totals(files), body)
    }
}

impl Context {
    fn html(&self) -> Markup {
        html! {
            @for Shown { finding, excerpt: Excerpt { text, span }, culprit } in &self.findings {
                @let Finding { rule, level, line, pointer, message, .. } = finding;
                (heading(*level, rule.code(), message))
                pre { (text[..span.start]) mark { (text[span.clone()]) } (text[span.end..]) }
                dl {
                    dt { "where" } dd { code { (safe(&self.file)) ":" (line) } }
                    dt { "from" }
                    dd { "the " (culprit) @if !pointer.is_empty() { ", at " code { (safe(pointer)) } } }
                    (advice(rule.code()))
                }
            }
            (diagram(&Timeline::of_log(&self.messages), "line"))
            p.hint.dim { "Click a message to see its structure. Texts and tools' data are left out." }
        }
    }
}
