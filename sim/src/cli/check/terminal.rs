//! The report for a person, in the manner of a compiler.

use std::collections::BTreeMap;

use annotate_snippets::{AnnotationKind, Group, Level as Label, Origin, Renderer, Snippet};
use anstyle::AnsiColor;
use samploop::admit::{Level, Rule};

use super::{
    FileReport, Found, Report, Verdict,
    verdict::{coverage, totals},
};
use crate::{
    judge::wire::Finding,
    report::WIDTH,
    text::{Plain, clip},
};

/// After this many findings of one rule, the rest are brief.
const IN_FULL: u64 = 5;

#[derive(Default)]
pub struct Terminal {
    shown: BTreeMap<Rule, u64>,
    after_brief: bool,
}

impl Report for Terminal {
    fn finding(&mut self, out: &mut String, found: &Found<'_>) {
        let shown = self.shown.entry(found.finding.rule).or_default();
        *shown += 1;
        if *shown > IN_FULL {
            out.extend([&brief(found), "\n"]);
        } else {
            out.extend([if self.after_brief { "\n" } else { "" }, &full(found), "\n\n"]);
        }
        self.after_brief = *shown > IN_FULL;
    }

    fn end(&mut self, out: &mut String, files: &[FileReport]) -> anyhow::Result<()> {
        out.push_str(if self.after_brief { "\n" } else { "" });
        if files.len() > 1 {
            for file in files {
                *out += &format!("{}: {}\n", Plain(&file.name), coloured(file.verdict()));
            }
            out.push('\n');
        }
        for (label, text) in coverage(files) {
            out.extend([&wrap(&format!("{label}: {text}"), WIDTH - 2, "\n  "), "\n"]);
        }
        *out += &format!("{} ({})\n", coloured(Verdict::of(files)), totals(files));
        Ok(())
    }
}

fn coloured(verdict: Verdict) -> String {
    let colour = match verdict {
        Verdict::Ready => AnsiColor::Green,
        Verdict::Stopped(_) => AnsiColor::Yellow,
        Verdict::Unknown | Verdict::Blocked(_) => AnsiColor::Red,
    };
    let style = colour.on_default().bold();
    format!("{style}{verdict}{style:#}")
}

/// Two lines, without colour.
pub fn brief(Found { file, finding, .. }: &Found<'_>) -> String {
    let Finding { rule, level, line, message, .. } = finding;
    format!("{}:{line}: {level}[{rule}]\n  {}", Plain(file), wrap(message, WIDTH - 2, "\n  "))
}

fn full(Found { file, finding, message, redactor, .. }: &Found<'_>) -> String {
    let Finding { rule, level, line, pointer, .. } = finding;
    let party = message.culprit(finding);
    let explanation = rule.explain();
    let gutter = line.to_string().len() + 3;
    let excerpt = message.excerpt(finding, redactor, WIDTH - gutter - 4);
    let note =
        |label: Label<'static>, text: &str| label.message(wrap(text, WIDTH - gutter - 6, "\n"));

    let label = if *level == Level::Must { Label::ERROR } else { Label::WARNING };
    let heading = format!("{level}[{rule}]: ").len();
    let title = label.clone().with_name(level.to_string()).secondary_title(wrap(
        &finding.message,
        WIDTH - heading,
        "\n",
    ));
    let origin = Origin::path(Plain(file).to_string())
        .line(*line as usize)
        .char_column(message.place(finding).column + 1);
    let snippet = Snippet::source(excerpt.text)
        .line_start(*line as usize)
        .annotation(AnnotationKind::Primary.span(excerpt.span));
    let place =
        if pointer.is_empty() { String::new() } else { format!(", at {}", clip(pointer, 200)) };
    let body = Group::with_level(label).element(snippet).elements([
        note(Label::NOTE.with_name("from"), &format!("the {party}{place}")),
        note(Label::NOTE.with_name("rule"), explanation.rule),
        note(Label::HELP, explanation.fix),
    ]);
    let text =
        Renderer::styled().term_width(WIDTH).render(&[title.id(rule.code()).element(origin), body]);
    // The place is a group of its own, as its column is not the excerpt's, and each group draws a spacer.
    let mut lines: Vec<_> = text.lines().collect();
    lines.dedup_by(|next, line| next == line && line.contains('|'));
    lines.join("\n")
}

/// `text` made plain, in lines of at most `width` characters with `separator` between them.
fn wrap(text: &str, width: usize, separator: &str) -> String {
    let (plain, mut lines) = (Plain(text).to_string(), String::new());
    let mut rest = plain.as_str();
    while let Some((limit, next)) = rest.char_indices().nth(width) {
        let end =
            rest[..limit + next.len_utf8()].rfind(' ').filter(|&end| end > 0).unwrap_or(limit);
        lines.extend([&rest[..end], separator]);
        rest = rest[end..].trim_start();
    }
    lines + rest
}
