//! `samploop drive server`

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Campaign, Only, Options, Saved};
use crate::{
    cli::{Exit, replay},
    engine::file::{CONCEALED, FailureFile},
    judge::Invariant,
    subjects::outside::{
        consent::Consent,
        link::{Address, Endpoint},
        server::{Script, Selection, Server, ServerTester},
    },
};

pub const KIND: &str = "drive-server";

/// A tool that runs late, for an earlier call, can feign these.
const LATE_RUNS: [Invariant; 5] = {
    use Invariant::*;
    [RanTwice, RanWithoutRight, AfterTheEnd, WrongResult, ResultLost]
};

#[derive(clap::Args)]
pub struct Args {
    /// The tool to call [default: those marked read-only; with --call-all, also a spawned server's only one]
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Its arguments [default: made from its schema, and varied]
    #[arg(long, value_name = "JSON", value_parser = object)]
    args: Option<String>,
    #[command(flatten)]
    only: Only,
    /// Send this header with each request. Its value reaches no report and no file
    #[arg(long, value_name = "NAME: VALUE", requires = "url", conflicts_with = "command")]
    header: Vec<String>,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    pub(super) options: Options,
}

#[derive(clap::Args, Serialize, Deserialize)]
struct Subject {
    #[command(flatten)]
    #[serde(flatten)]
    consent: Consent,
    /// Whether `--tool` named the outer tool. Files without the field do not say, so it may have.
    #[arg(skip)]
    #[serde(default = "may_have")]
    named_tool: bool,
    /// Reach the server over Streamable HTTP, instead of starting it
    #[arg(long, conflicts_with = "command")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    /// The command that serves on stdio. Several copies run at once
    #[arg(last = true, required_unless_present = "url")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    command: Vec<String>,
}

fn may_have() -> bool {
    true
}

fn object(text: &str) -> Result<String, String> {
    use samploop::protocol::WriteJson;
    let parsed = serde_json::from_str::<serde_json::Map<_, _>>(text);
    parsed.map_err(|error| format!("give a JSON object: {error}"))?;
    Ok(std::mem::take(String::new().unbroken(text)))
}

impl Subject {
    /// Runs `job` on the server, once the probe has found something to test.
    fn with(
        &self,
        headers: &[String],
        timeout: Duration,
        selection: &Selection,
        job: impl FnOnce(&Server, Vec<String>) -> anyhow::Result<Exit>,
    ) -> anyhow::Result<Exit> {
        let address = match &self.url {
            Some(url) => Address::Url(Endpoint::new(url, headers)?),
            None => Address::Command(self.command.clone()),
        };
        let mut server = Server::new(address, self.consent.clone(), timeout);
        let remarks = server.probe(selection)?;
        job(&server, remarks)
    }
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let Args { tool, args: arguments, only, header, mut subject, options } = args;
    if let Some(name) = tool.as_ref().filter(|name| subject.consent.skip_tool.contains(name)) {
        anyhow::bail!("{name:?} is named by both --tool and --skip-tool");
    }
    subject.named_tool = tool.is_some();
    let selection = Selection { revision: only.revision, tool, arguments, ..Selection::default() };
    subject.with(&header, options.timeout, &selection, |server, remarks| {
        server.warm_up()?;
        let campaign = Campaign::new(KIND, &subject, Duration::from_millis(1500));
        let mut campaign =
            Campaign { reachable: server.faults(), least_runs: server.planned_runs(), ..campaign };
        campaign.real_time.timing_codes.extend(LATE_RUNS.map(|it| it.explain().code));
        let mut summary = campaign.run(&options, || Ok(ServerTester::new(server)))?;
        if summary.passed() {
            summary.shortfall = server.ensure_tested().err().map(|error| format!("{error:#}"));
        }
        let tested: Vec<_> =
            server.targets().map(|(tool, revision)| format!("{tool} on {revision}")).collect();
        let tested = format!("Tested {}.", tested.join(", "));
        summary.remarks = [vec![tested], remarks, server.close(), summary.remarks].concat();
        let targets = server
            .targets()
            .map(|(tool, revision)| serde_json::json!({ "tool": tool, "revision": revision }));
        summary.extra.insert("tested".into(), targets.collect());
        summary.publish("drive server", &options.output)
    })
}

pub fn replay(file: &FailureFile, args: &replay::Args) -> anyhow::Result<Exit> {
    let mut saved = Saved::<Subject, Script>::read(file, args)?;
    let arguments = &mut saved.steps.opening.arguments;
    if let Some(given) = &args.arguments {
        *arguments = object(given).map_err(anyhow::Error::msg)?;
    }
    anyhow::ensure!(
        saved.steps.opening.generated || !saved.steps.opening.arguments.contains(CONCEALED),
        "a secret was left out of this file's arguments. Give them again with --args"
    );
    let opening = &saved.steps.opening;
    let selection = Selection {
        revision: Some(opening.revision),
        tool: Some(opening.tool.clone()),
        arguments: Some(opening.arguments.clone()),
        are_generated: opening.generated,
        was_chosen: !saved.subject.named_tool,
        replayed: Some(saved.steps.tools()),
    };
    saved.subject.with(&args.header, saved.timeout(), &selection, |server, _| {
        args.play(file, ServerTester::new(server), &saved.steps)
    })
}
