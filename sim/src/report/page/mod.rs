//! A report as one page that runs no script and fetches nothing.

mod budgets;
mod diagram;
mod search;

pub(crate) use diagram::diagram;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use samploop::{admit::Level, policy::Redactor};

use super::{SPECIFICATION, explanation};
use crate::text::Plain;

/// `facts` stand under the verdict.
pub(crate) fn page(
    command: &str,
    passed: bool,
    verdict: &str,
    facts: &str,
    body: Markup,
) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "samploop " (command) ": " (verdict) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    p.dim { "samploop " (command) " · " (env!("CARGO_PKG_VERSION")) }
                    h1 class=(if passed { "good" } else { "bad" }) { (verdict) }
                    p { (facts) }
                }
                main { (body) }
            }
        }
    };
    page.into_string()
}

/// Somebody else's text, without credentials or control characters. A page gets passed around.
pub(crate) fn safe(text: &str) -> String {
    let text = Redactor::default().redact(text);
    text.lines().map(|line| Plain(line).to_string()).collect::<Vec<_>>().join("\n")
}

pub(crate) fn heading(level: Level, code: &str, message: &str) -> Markup {
    html! {
        h2 { span.level { (level) } " " code { (safe(code)) } }
        p.message { (safe(message)) }
    }
}

/// Rows for a `dl`.
pub(crate) fn advice(code: &str) -> Markup {
    html! {
        @if let Some(explanation) = explanation(code) {
            dt { "rule" }
            dd {
                (explanation.rule)
                @if let Some(clause) = explanation.clause {
                    " " a href={ (SPECIFICATION) (clause) } { "Specification" }
                }
            }
            dt { "usual cause" } dd { (explanation.cause) }
            dt { "fix" } dd { (explanation.fix) }
        }
    }
}
