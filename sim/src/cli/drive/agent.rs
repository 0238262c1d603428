//! `samploop drive agent`

use std::{sync::Mutex, time::Duration};

use super::{Campaign, Options, Saved};
use crate::{
    cli::{Exit, replay},
    engine::file::FailureFile,
    subjects::outside::{
        agent::{Agent, Script, Subject, reachable},
        consent::Consent,
        process::lock,
    },
};

pub const KIND: &str = "drive-agent";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    consent: Consent,
    /// An agent that sends more requests than this in one run never ends
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    max_requests: u64,
    #[command(flatten)]
    options: Options,
    /// The agent, which does one task and exits. It is given OPENAI_BASE_URL, ANTHROPIC_BASE_URL
    /// and dummy keys
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub fn run(Args { consent, max_requests, options, command }: Args) -> anyhow::Result<Exit> {
    let subject = Subject { command, consent, max_requests, allow: options.allow.clone() };
    let seen = Mutex::default();
    let agent = || Agent::new(&subject, options.timeout, &seen);
    agent().probe()?;

    let campaign = Campaign::new(KIND, &subject, Duration::from_secs(8));
    let campaign = Campaign { default_seeds: 100, reachable: reachable(), ..campaign };
    let mut summary = campaign.run(&options, || Ok(agent()))?;
    let seen = lock(&seen);
    anyhow::ensure!(
        seen.returned_results || !summary.failures.is_empty(),
        "the agent never sent a tool's result back, so there was no loop to test. If that is \
         chance, raise --seeds"
    );
    let refusals = seen.refusals();
    summary.remarks.extend(refusals.map(|it| format!("Part of the agent went untested. {it}.")));
    summary.publish("drive agent", &options.output)
}

pub fn replay(file: &FailureFile, args: &replay::Args) -> anyhow::Result<Exit> {
    let (saved, seen) = (Saved::<Subject, Script>::read(file, args)?, Mutex::default());
    args.play(file, Agent::new(&saved.subject, saved.timeout(), &seen), &saved.steps)
}
