//! `samploop check`

mod files;
mod json;
mod junit;
mod outline;
mod page;
mod terminal;
mod verdict;

use std::{collections::BTreeSet, io::Write, path::PathBuf};

use samploop::{
    Policy,
    admit::{Level, Rule},
    policy::Redactor,
};

use self::{
    files::Source,
    verdict::{FileReport, Unreadable, Verdict},
};
use super::{
    Exit,
    output::{Format, Output, print},
};
use crate::{
    judge::wire::{Audit, Finding},
    logs::{self, Event, Message},
    text::{Plain, count},
};

/// How many of a file's damaged messages are named.
const MAX_ERRORS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Logs, requests, sessions, recordings or folders of them; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also hold the traffic to the budgets and patterns in this TOML file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Waive the policy and should findings of this rule; may be repeated
    #[arg(long, value_name = "CODE", value_parser = rule, value_delimiter = ',')]
    allow: Vec<Rule>,
    #[command(flatten)]
    output: Output,
}

/// The rule that has this code.
pub fn rule(code: &str) -> Result<Rule, String> {
    let rule = Rule::from_code(code);
    rule.ok_or_else(|| super::explain::unknown(code, Rule::ALL.iter().map(|rule| rule.code())))
}

/// A form of the report. Findings are written as they come, since there may be millions.
trait Report {
    fn finding(&mut self, out: &mut String, found: &Found<'_>);
    fn end(&mut self, out: &mut String, files: &[FileReport]) -> anyhow::Result<()>;
}

/// A finding, redacted, with all that a report may show of it.
struct Found<'a> {
    file: &'a str,
    /// The file's place among those that `Report::end` gets.
    index: usize,
    finding: Finding,
    message: &'a Message<'a>,
    redactor: &'a Redactor,
}

struct Check<'a> {
    policy: &'a Policy,
    allow: &'a [Rule],
    report: Box<dyn Report>,
    page: Option<page::Page<'a>>,
    /// What the report has written, and is yet to be printed.
    out: String,
    printed: anyhow::Result<()>,
    files: Vec<FileReport>,
    /// The latest error. It is held back so that the command ends with a cause.
    failure: Option<String>,
    waived: u64,
    unwaivable: BTreeSet<Rule>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let policy = super::policy::load(Audit::unlimited_policy(), args.policy.as_deref())?;
    let report: Box<dyn Report> = match args.output.format {
        Format::Text => Box::<terminal::Terminal>::default(),
        Format::Json => Box::<json::Json>::default(),
        Format::Junit => Box::<junit::Junit>::default(),
    };
    let mut check = Check {
        policy: &policy,
        allow: &args.allow,
        report,
        page: args.output.html.is_some().then(|| page::Page::new(&policy.redactor)),
        out: String::new(),
        printed: Ok(()),
        files: Vec::new(),
        failure: None,
        waived: 0,
        unwaivable: BTreeSet::new(),
    };
    args.files.iter().for_each(|path| check.path(path));
    check.end(&args.output)
}

impl Check<'_> {
    fn path(&mut self, path: &std::path::Path) {
        let (before, mut skipped) = (self.files.len(), 0);
        for source in files::under(path) {
            let file = source.may_be_log().then(|| self.file(&source));
            match file.filter(|file| !(source.in_folder && file.is_empty())) {
                Some(file) => self.files.push(file),
                None => skipped += 1,
            }
        }
        let name = path.to_string_lossy();
        if self.files.len() == before {
            self.files.push(FileReport::new(&name));
        } else if skipped > 0 {
            self.say("note", format_args!("{name}: skipped {}", count(skipped, "other file")));
        }
        if let Some(mut file) = self.files.pop_if(|file| file.is_empty()) {
            let instead = file.summary.instead.as_deref().unwrap_or("no file in it has any");
            let cause = format!("no MCP message or request to a provider was found: {instead}");
            self.error(&mut file, None, &cause);
            self.files.push(file);
        }
    }

    fn file(&mut self, source: &Source) -> FileReport {
        let mut file = FileReport::new(&source.name());
        if let Some(page) = &mut self.page {
            page.start_file();
        }
        match source.open() {
            Ok(log) => {
                file.summary = logs::read(log, self.policy, |event| match event {
                    Event::Message(message, findings) => {
                        findings
                            .iter()
                            .for_each(|finding| self.finding(&mut file, message, finding));
                        if let Some(page) = &mut self.page {
                            page.message(&file.name, message);
                        }
                    }
                    Event::Problem(problem) => {
                        self.error(&mut file, Some(problem.line), &problem.cause)
                    }
                });
            }
            Err(error) => self.error(&mut file, None, &error.to_string()),
        }
        if let unnamed @ 1.. = file.damaged - file.errors.len() as u64 {
            self.fail(format!("{}: and {}", file.name, count(unnamed, "more damaged line")));
        }
        if file.summary.echoes > 0 {
            let lines = count(file.summary.echoes, "other line");
            self.say("note", format_args!("{}: passed over messages quoted in {lines}", file.name));
        }
        if file.summary.overruled > 0 {
            let (name, findings) = (&file.name, count(file.summary.overruled, "finding"));
            let cause = "the provider accepted the request";
            self.say("note", format_args!("{name}: dropped {findings}, since {cause}"));
        }
        file
    }

    fn finding(&mut self, file: &mut FileReport, message: &Message<'_>, finding: &Finding) {
        if self.allow.contains(&finding.rule) {
            if finding.level != Level::Must {
                self.waived += 1;
                return;
            }
            self.unwaivable.insert(finding.rule);
        }
        file.findings += 1;
        file.blocker.get_or_insert(finding.rule);
        let redactor = &self.policy.redactor;
        let finding = Finding {
            message: redactor.redact(&finding.message).into(),
            pointer: redactor.redact(&finding.pointer).into(),
            ..*finding
        };
        let found = Found { file: &file.name, index: self.files.len(), finding, message, redactor };
        self.report.finding(&mut self.out, &found);
        if let Some(page) = &mut self.page {
            page.finding(&found);
        }
        // The first come at once, for whoever is watching a live log.
        if self.out.len() > 64 << 10 || file.findings <= 100 {
            self.flush();
        }
    }

    fn error(&mut self, file: &mut FileReport, line: Option<u64>, cause: &str) {
        file.damaged += 1;
        if file.errors.len() < MAX_ERRORS {
            let message = self.policy.redactor.redact(cause).into();
            let error = Unreadable { file: file.name.clone(), line, message };
            self.fail(error.to_string());
            file.errors.push(error);
        }
    }

    fn fail(&mut self, error: String) {
        if let Some(earlier) = self.failure.replace(error) {
            self.say("error", format_args!("{earlier}"));
        }
    }

    /// Writes to standard error, which is allowed to be closed.
    fn say(&mut self, label: &str, text: std::fmt::Arguments<'_>) {
        self.flush();
        let _ = writeln!(std::io::stderr(), "{label}: {}", Plain(&text.to_string()));
    }

    fn flush(&mut self) {
        if self.printed.is_ok() {
            self.printed = print(&self.out);
        }
        self.out.clear();
    }

    fn end(mut self, output: &Output) -> anyhow::Result<Exit> {
        for rule in std::mem::take(&mut self.unwaivable) {
            self.say("note", format_args!("--allow {rule} does not waive a must"));
        }
        if self.waived > 0 {
            self.say("note", format_args!("--allow waived {}", count(self.waived, "finding")));
        }
        self.report.end(&mut self.out, &self.files)?;
        self.flush();
        self.printed?;
        if let Some(page) = &self.page {
            output.write_page(|| page.end(&self.files))?;
        }
        match (self.failure, Verdict::of(&self.files)) {
            (Some(error), _) => anyhow::bail!("{}", Plain(&error)),
            (None, Verdict::Blocked(_)) => Ok(Exit::Found),
            (None, _) => Ok(Exit::Clean),
        }
    }
}
