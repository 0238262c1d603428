//! `samploop explain`

use samploop::admit::{Explanation, Rule};

use super::{Exit, output::print};
use crate::{
    judge::{
        explanations,
        wire::{Audit, Example},
    },
    mark::Mark,
    report::{BOLD, Logged, SPECIFICATION, Timeline, WIDTH, explanation, pretty, wrap},
    subjects::planted::BUGS,
    text::clip,
};

#[derive(clap::Args)]
pub struct Args {
    /// A code from a report, such as missing-tool-result; see `samploop list rules`
    #[arg(required_unless_present = "markdown", value_parser = known_or_fault)]
    code: Option<Explanation>,
    /// Print every rule as a page of Markdown instead
    #[arg(long, conflicts_with = "code")]
    markdown: bool,
}

/// Why `check` says `stopped`.
const STOPS: [Explanation; 5] = [
    Explanation {
        code: "denied",
        rule: "No rule is broken: a sampling request was denied, with error -1 or in a known host's words.",
        cause: "The user or the client's policy refused the request.",
        fix: "tell the caller, and do not send the request again",
        clause: None,
    },
    Explanation {
        code: "cancelled",
        rule: "No rule is broken: one side cancelled before the run had its answer.",
        cause: "The user gave up, or a deadline passed.",
        fix: "if it was not meant, look at the timeouts of the side that cancelled",
        clause: None,
    },
    Explanation {
        code: "provider-error",
        rule: "No rule is broken: a request to the model got an error that is no denial.",
        cause: "The model's provider failed, or refused the request.",
        fix: "read the error's message in the log",
        clause: None,
    },
    Explanation {
        code: "abandoned",
        rule: "No rule is broken: the run just stops, or its outer call fails.",
        cause: "The log ends early, a side went away, or the server gave up. On 2026-07-28 a denial looks the same.",
        fix: "read the outer call's error, or else the run's last message",
        clause: None,
    },
    Explanation {
        code: "no-sampling",
        rule: "No rule is broken: the traffic holds no sampling request.",
        cause: "No tool that samples was called, or the client did not declare sampling.",
        fix: "log a call of a tool that samples, from a client that declares sampling",
        clause: None,
    },
];

/// The rule, invariant or reason to stop that has this code.
pub fn known(code: &str) -> Result<Explanation, String> {
    let stop = || STOPS.into_iter().find(|stop| stop.code == code);
    explanation(code)
        .or_else(stop)
        .ok_or_else(|| unknown(code, explanations().map(|known| known.code)))
}

/// A report names faults beside codes, so people ask about both.
fn known_or_fault(name: &str) -> Result<Explanation, String> {
    let fault = Mark::ALL.iter().find(|mark| mark.is_fault() && mark.name() == name);
    let fault = fault.map(|fault| Explanation {
        code: fault.name(),
        rule: fault.meaning(),
        cause: "This is no rule, but a fault that samploop injects on purpose.",
        fix: "see the code in the report's first line",
        clause: None,
    });
    known(name).or_else(|error| fault.ok_or(error))
}

/// Says that `code` is none of `codes`, and which is nearest.
pub fn unknown(code: &str, codes: impl Iterator<Item = &'static str>) -> String {
    let code = clip(code, 100).to_lowercase().replace('_', "-");
    let distance =
        |known: &&str| (!known.contains(&code), strsim::damerau_levenshtein(&code, known));
    let nearest = codes.min_by_key(distance).unwrap_or_default();
    format!("no rule has this code; the nearest is {nearest}, and `samploop list rules` shows all")
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    print(&args.code.map_or_else(|| Ok(markdown()), text)?)?;
    Ok(Exit::Clean)
}

fn text(Explanation { code, rule, cause, fix, clause }: Explanation) -> anyhow::Result<String> {
    let mut out = format!("{BOLD}{code}{BOLD:#}\n{}\n\n", wrap(rule, "  ", "  "));
    out += &row("cause", cause);
    out += &row("fix", fix);
    out += &match clause {
        // A link is not broken, so that it can be followed.
        Some(clause) => format!("  clause:  {SPECIFICATION}{clause}\n"),
        None => row("clause", "none in the specification"),
    };
    out.extend(story(code).map(|story| row("example", story)));
    if let Some(bug) = BUGS.iter().find(|bug| bug.summary.contains(&format!("[{code},"))) {
        out += &row("see it", &format!("samploop sim --plant {}", bug.name));
    }
    let rule = Rule::ALL.iter().find(|rule| rule.code() == code);
    if let Some(example) = rule.and_then(|&rule| Example::of(rule)) {
        out += &traffic(code, &example)?;
    }
    Ok(out)
}

fn row(label: &str, text: &str) -> String {
    wrap(text, &format!("  {:9}", format!("{label}:")), &" ".repeat(11)) + "\n"
}

/// The example's messages, the last of them in full, and what `check` says of it.
fn traffic(code: &str, Example { log, policy }: &Example) -> anyhow::Result<String> {
    let last = log.lines().count() as u64;
    let logged = |(line, text): (u64, &str)| Logged {
        line,
        from: None,
        text: text.into(),
        faulty: line == last,
    };
    let messages: Vec<_> = (1..).zip(log.lines()).map(logged).collect();
    let mut out = format!("\n{BOLD}Example{BOLD:#}\n{}\n", Timeline::of_log(&messages));
    let faulty = pretty(log.lines().last().unwrap_or_default(), WIDTH - 4);
    out += &(textwrap::indent(&faulty, "    ") + "\n\n");
    out.extend(policy.map(|policy| row("policy", policy.replace('\n', " ").trim())));
    let policy = match policy {
        Some(policy) => Audit::unlimited_policy().with_toml(policy)?,
        None => Audit::unlimited_policy(),
    };
    let findings = crate::logs::judge(log.as_bytes(), &policy).findings;
    let finding = findings.iter().find(|finding| finding.rule.code() == code);
    out.extend(
        finding.map(|finding| row("finding", &format!("{} ({})", finding.message, finding.level))),
    );
    Ok(out)
}

/// An example of what no log can show.
fn story(code: &str) -> Option<&'static str> {
    Some(match code {
        "unfinished-answer" => r#"The last reply is "The total is", and stops for maxTokens."#,
        "crash" => "A reply has no content, and the server exits.",
        "bad-framing" => r#"The server prints "Listening" to stdout before its first message."#,
        "history-changed" => "A reply holds a text and a use. The next request has only the use.",
        "wrong-result" => r#"Call "b" finishes first, and its result goes back under "a"."#,
        "wrong-request" => "The last permitted request still has toolChoice auto.",
        "ran-without-right" => "An approval is refused, and the call runs.",
        "ran-twice" => r#"The reply that asks for "a" is delivered twice, and "a" runs twice."#,
        "overlapped" => "max_parallel_calls is 1, and both calls of a turn start together.",
        "after-the-end" => "The caller cancels, a tool returns, and another request is sent.",
        "over-budget" => "max_tool_calls is 2, and a third call runs.",
        "refused-without-cause" => "A new run's first call is refused for an earlier run's calls.",
        "secret-leaked" => "A tool throws an error with a database URL, and the model is sent it.",
        "runs-mixed" => r#"Calls 1 and "1" are open, and one is given the other's answer."#,
        "never-ends" => "The reply to request 0 is ignored, and the run waits for ever.",
        "left-running" => "The deadline passes, and the request in flight is not cancelled.",
        "wrong-ending" => "The request is denied, and the caller is told that the provider failed.",
        "wrong-record" => "Three calls ran, and the record counts two.",
        "state-misused" => "One byte of requestState is changed, and the run goes on.",
        "wrong-replay" => "A retry is sent twice, and the second gets a different answer.",
        "gate-misjudged" => "A reviewer raises maxTokens over the limit, and the gate passes it.",
        "unbounded-loop" => "The model asks for a tool in every reply, and request 257 is sent.",
        "legal-input-refused" => "A message's content is one block, not an array, and is refused.",
        _ => return None,
    })
}

fn markdown() -> String {
    let table = |of_wire: bool| {
        let is_rule = |code| Rule::ALL.iter().any(|rule| rule.code() == code);
        let rows = explanations().filter(|row| is_rule(row.code) == of_wire).map(|row| {
            let code = match row.clause {
                Some(clause) => format!("[`{}`]({SPECIFICATION}{clause})", row.code),
                None => format!("`{}`", row.code),
            };
            let cells = [row.rule, row.cause, row.fix].map(|cell| cell.replace('|', "\\|"));
            format!("| {code} | {} |\n", cells.join(" | "))
        });
        "| Code | Rule | Usual cause | Fix |\n|---|---|---|---|\n".to_owned()
            + &rows.collect::<String>()
    };
    format!(
        "# Rules

<!-- Made by: cargo run -- explain --markdown > docs/rules.md -->

Every finding has one of these codes. A code links to its clause in the specification, if it has one.
`samploop explain CODE` prints its row and a minimal example.

A finding also has a level: `must` if the specification or its schema forbids it, `should` if the specification
advises against it, and `policy` if it is legal but breaks loops or your policy.

## Rules of the wire

These concern the messages alone. Within one message, an earlier rule is the first to fix.

{}
## Invariants

Only a harness that plays the other side can see these, so `sim` and `drive` report them and `check` does not.

{}",
        table(true),
        table(false)
    )
}
