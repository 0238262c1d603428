//! `samploop drive client`

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Only, Options, Saved, hunt::Hunt, saved::announce};
use crate::{
    cli::{Exit, replay},
    report::command,
    subjects::outside::{
        client::{Case, Client, Host},
        process::lock,
    },
};

pub const KIND: &str = "drive-client";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    options: Options,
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
    let (reachable, effort) = (Vec::new(), Duration::from_secs(2));
    let hunt = Hunt {
        kind: KIND,
        options: &options,
        subject: &subject,
        default_seeds: 5_000,
        reachable,
        effort,
    };
    let mut summary = hunt.run(|| Ok(Host::new(&client)))?;

    let tested = client.offers.iter().map(|offer| {
        format!(
            "{} {} sampling.tools",
            offer.revision,
            if offer.has_tools { "with" } else { "without" }
        )
    });
    let delivered = lock(&client.delivered);
    let counts = delivered.iter().map(|(name, count)| format!("{name}\u{a0}{count}"));
    let remarks = vec![
        format!("Tested on {}.", tested.collect::<Vec<_>>().join(", and on ")),
        format!("Delivered: {}.", counts.collect::<Vec<_>>().join(", ")),
    ];
    summary.remarks = [remarks, left_out, summary.remarks].concat();
    summary.extra.insert("tested".into(), serde_json::to_value(&client.offers)?);
    summary.extra.insert("reached".into(), serde_json::to_value(&*delivered)?);
    summary.extra.insert("remarks".into(), summary.remarks.clone().into());
    summary.publish("drive client", &options.output)
}

pub fn replay(file: &serde_json::Value, args: &replay::Args) -> anyhow::Result<Exit> {
    let saved = Saved::<Subject, Case>::read(file)?;
    announce(&command(saved.subject.command.iter().map(String::as_str)));
    let mut client = Client::new(saved.subject.command.clone(), saved.timeout())?;
    client.probe(Some(saved.steps.offer.revision))?;
    saved.play(Host::new(&client), args)
}
