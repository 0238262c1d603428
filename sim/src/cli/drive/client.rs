//! `samploop drive client`

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Campaign, Only, Options, Saved};
use crate::{
    cli::{Exit, replay},
    engine::file::FailureFile,
    subjects::outside::client::{Client, ClientTester, Script},
};

pub const KIND: &str = "drive-client";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    pub(super) options: Options,
}

#[derive(clap::Args, Serialize, Deserialize)]
struct Subject {
    /// A client that connects to {url}, or starts {command}, and calls the tool run_loop.
    /// Its model is asked thousands of times, so give it a canned one
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub fn run(Args { only, subject, options }: Args) -> anyhow::Result<Exit> {
    let mut client = Client::new(subject.command.clone(), options.timeout)?;
    let left_out = client.probe(only.revision)?;
    let campaign = Campaign::new(KIND, &subject, Duration::from_secs(2));
    let campaign = Campaign { reachable: client.faults(), ..campaign };
    let mut summary = campaign.run(&options, || Ok(ClientTester::new(&client)))?;

    let tested = client.offers.iter().map(|offer| {
        let with = if offer.has_tools { "with" } else { "without" };
        format!("{} {with} sampling.tools", offer.revision)
    });
    let tested = format!("Tested on {}.", tested.collect::<Vec<_>>().join(", and on "));
    summary.remarks.splice(..0, [Some(tested), left_out, client.remark()].into_iter().flatten());
    summary.extra.insert("tested".into(), serde_json::to_value(&client.offers)?);
    summary.publish("drive client", &options.output)
}

pub fn replay(file: &FailureFile, args: &replay::Args) -> anyhow::Result<Exit> {
    let saved = Saved::<Subject, Script>::read(file, args)?;
    let mut client = Client::new(saved.subject.command.clone(), saved.timeout())?;
    client.probe(Some(saved.steps.action.offer.revision))?;
    args.play(file, ClientTester::new(&client), &saved.steps)
}
