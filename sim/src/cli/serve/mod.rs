//! `samploop serve`

mod http;
mod planted;
mod records;
pub mod reference;
pub mod tools;

use std::{path::PathBuf, sync::Arc};

use records::Records;
use rmcp::{ServiceExt, service::ServerInitializeError};
use samploop::{
    Policy,
    runtime::{Runner, Server},
};

#[derive(clap::Args)]
pub struct Args {
    /// Serve Streamable HTTP instead of stdio, at HOST:PORT or a port on loopback (0 picks one)
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "0")]
    http: Option<String>,
    /// Take budgets and sensitive patterns from this TOML file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Append each run's terminal record to this file, as a line of JSON
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    /// Let a call be a task, for a client that uses tasks
    #[arg(long, conflicts_with = "plant")]
    tasks: bool,
    /// Serve a loop with this bug, to try `samploop drive` on; see `samploop list bugs`
    #[arg(long, value_name = "BUG", conflicts_with_all = ["http", "records"], hide_short_help = true)]
    plant: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<super::Exit> {
    if let Some(name) = &args.plant {
        let policy = super::policy::load(planted::policy(), args.policy.as_deref())?;
        return planted::serve(crate::subjects::planted::Bug::named(name)?, policy)
            .map(|()| super::Exit::Clean);
    }
    let policy = super::policy::load(Policy::default(), args.policy.as_deref())?;
    let mut builder = Runner::builder().policy(policy);
    let records = args.records.as_deref().map(Records::open).transpose()?.map(Arc::new);
    if let Some(records) = records.clone() {
        builder = builder.on_record(move |record| records.write(record));
    }
    let server = reference::build(builder, args.tasks)?;

    // A run is a chain of short steps, and handing each to another thread costs more than it saves.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let (interrupt, mut interrupted) = tokio::sync::watch::channel(());
        ctrlc::set_handler(move || interrupt.send_replace(()))?;
        let serving = async {
            match &args.http {
                Some(address) => http::serve(server, address).await,
                None => stdio(server).await,
            }
        };
        tokio::select! {
            served = serving => served,
            _ = interrupted.changed() => Ok(()),
        }
    });
    // This drops the open runs, which writes their records, and does not wait for a read of stdin.
    runtime.shutdown_background();
    served?;
    records.as_deref().map_or(Ok(()), Records::check)?;
    Ok(super::Exit::Clean)
}

async fn stdio(server: Server) -> anyhow::Result<()> {
    match server.serve(samploop::runtime::stdio()).await {
        Ok(service) => drop(service.waiting().await?),
        // A client may leave without a word.
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
