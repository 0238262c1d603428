//! Prints the summary of a search or a replay, and gives its exit status.

use quick_junit::{NonSuccessKind, TestCaseStatus};

use super::{
    Exit,
    output::{Format, Output, note, print},
};
use crate::{
    engine::Violation,
    report::{Summary, Timeline, junit},
    text::Plain,
};

impl Format {
    /// Runs `job`. If that gives up before its report, JUnit still gets a case that says why,
    /// since an empty file may pass for green.
    pub fn or_not_done(
        self,
        command: &str,
        job: impl FnOnce() -> anyhow::Result<Exit>,
    ) -> anyhow::Result<Exit> {
        match job() {
            Err(error) if self == Self::Junit => {
                let summary =
                    Summary { shortfall: Some(format!("{error:#}")), ..Summary::default() };
                summary.publish(command, &Output { format: self, html: None })
            }
            outcome => outcome,
        }
    }
}

impl Summary {
    /// Prints it as `output` asks. `command` names the suite in JUnit.
    pub fn publish(self, command: &str, output: &Output) -> anyhow::Result<Exit> {
        self.publish_with(command, None, output)
    }

    /// `passing` is a replayed run that is shown although it broke no rule.
    pub fn publish_with(
        mut self,
        command: &str,
        passing: Option<&Timeline>,
        output: &Output,
    ) -> anyhow::Result<Exit> {
        let secrets = super::secrets();
        for sentence in self.remarks.iter_mut().chain(&mut self.shortfall) {
            *sentence = secrets.conceal(sentence);
        }
        self.extra.values_mut().for_each(|value| secrets.conceal_json(value));
        print(&match output.format {
            Format::Text => {
                format!("{}{self}", passing.map(Timeline::to_string).unwrap_or_default())
            }
            Format::Json => format!("{:#}\n", self.to_json()),
            Format::Junit => self.to_junit(command)?,
        })?;
        if let Some(shortfall) = &self.shortfall {
            let lines = format!("not done: {shortfall}");
            lines.lines().for_each(|line| note(&Plain(line).to_string()));
        }
        output.write_page(|| self.to_html(command, passing))?;
        Ok(match self.shortfall {
            _ if self.passed() => Exit::Clean,
            Some(_) if self.failures.is_empty() => Exit::NotDone,
            _ => Exit::Found,
        })
    }

    /// One case for each distinct failure, or else one for the search.
    fn to_junit(&self, command: &str) -> anyhow::Result<String> {
        let failed = || TestCaseStatus::non_success(NonSuccessKind::Failure);
        let failures = self.failures.iter().map(|failure| {
            let Violation { code, message, .. } = &failure.violation;
            let name = match &failure.faults[..] {
                [] => code.clone(),
                faults => format!("{code} after {}", faults.join(", ")),
            };
            junit::case(&name, failed(), [code, message, &failure.to_string()])
        });
        let search = self.failures.is_empty().then(|| match &self.shortfall {
            Some(shortfall) => junit::not_done(shortfall),
            None => {
                let status = if self.passed() { TestCaseStatus::success() } else { failed() };
                let message = "some faults or endings were never reached";
                junit::case("search", status, ["unreached", message, &self.unreached().join(", ")])
            }
        });
        junit::document(command, Some(self.elapsed), failures.chain(search))
    }
}
