//! `samploop drive`

mod agent;
mod campaign;
mod client;
mod saved;
mod server;

use std::time::Duration;

pub(super) use agent::KIND as AGENT_KIND;
use campaign::Campaign;
use samploop::protocol::Revision;
use saved::Saved;

use super::{
    Exit,
    output::{Format, Output},
    searching::Extent,
};
use crate::{
    engine::file::FailureFile, judge::explanations, subjects::outside::process::supervised,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Play client and model to a server, on stdio or Streamable HTTP
    Server(server::Args),

    /// Play the server to a client
    Client(client::Args),
    /// Play a model provider to an agent
    Agent(agent::Args),
    /// What {command} runs
    #[command(hide = true)]
    Relay { socket: std::path::PathBuf },
}

/// What every drive takes.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    extent: Extent,
    /// Do not report this rule; see `samploop list rules`
    #[arg(long, value_name = "CODE", value_parser = code)]
    allow: Vec<String>,
    /// How long the subject may be silent when it is its turn. It has six times as long to start
    #[arg(long, value_name = "DURATION", value_parser = timeout, default_value = "5s")]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

/// What the drives that speak MCP take.
#[derive(clap::Args)]
struct Only {
    /// Keep to 2025-11-25 or 2026-07-28
    #[arg(long, value_parser = crate::cli::sim::revision)]
    revision: Option<Revision>,
}

fn code(text: &str) -> Result<String, &'static str> {
    let known = explanations().any(|explanation| explanation.code == text);
    known.then(|| text.into()).ok_or("no rule has this code; see `samploop list rules`")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(1)..=Duration::from_secs(86_400);
    let timeout = humantime::parse_duration(text).ok().filter(|timeout| range.contains(timeout));
    timeout.ok_or("give a time from 1ms to 24h, such as 500ms or 10s")
}

pub fn run(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Server(args) => {
            drive("drive server", args.options.output.format, || server::run(args))
        }
        Command::Client(args) => {
            drive("drive client", args.options.output.format, || client::run(args))
        }
        Command::Agent(args) => {
            drive("drive agent", args.options.output.format, || agent::run(args))
        }
        Command::Relay { socket } => {
            crate::subjects::outside::client::relay(&socket).map(|()| Exit::Clean)
        }
    }
}

fn drive(
    name: &str,
    format: Format,
    job: impl FnOnce() -> anyhow::Result<Exit>,
) -> anyhow::Result<Exit> {
    format.or_not_done(name, || supervised(job))
}

/// Runs a failure file, unless it is no drive's.
pub fn replay(file: &FailureFile, args: &super::replay::Args) -> Option<anyhow::Result<Exit>> {
    let replay = match file.kind.as_str() {
        server::KIND => server::replay,
        client::KIND => client::replay,
        agent::KIND => agent::replay,
        _ => return None,
    };
    Some(supervised(|| replay(file, args)))
}
