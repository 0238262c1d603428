//! `samploop drive agent`

use std::time::{Duration, Instant};

use super::{Campaign, Options, Saved};
use crate::{
    cli::{Exit, replay},
    engine::file::FailureFile,
    judge::{Invariant, MAX_ROUNDS},
    subjects::outside::{
        agent::{Agent, Script, Shared, Subject, upgrade},
        consent::Consent,
        process::lock,
    },
};

pub const KIND: &str = "drive-agent";

/// With the shrinking of a last failure, a default search then takes about three minutes at most.
const DEFAULT_TIME: Duration = Duration::from_secs(150);

/// With `--seeds` under this, the faults that take seconds are left out.
const SEEDS_FOR_HANGS: u64 = 100;

/// A coding agent takes seconds over each run, so its search goes on until each fault has come once.
const ACP_TIME: Duration = Duration::from_secs(900);

/// An agent whose work waits on a timer can seem to break these.
const TIMING_CODES: [Invariant; 4] = [
    Invariant::AfterTheEnd,
    Invariant::CancelIgnored,
    Invariant::ResultLost,
    Invariant::ReplyMisread,
];

#[derive(clap::Args)]
// A coding agent may wait ten seconds or more before it asks again for a reply that it cannot read.
#[command(mut_arg("timeout", |timeout| timeout.default_value_if("acp", "true", "30s")))]
pub struct Args {
    #[command(flatten)]
    consent: Consent,
    /// The agent stays alive. For each line {"session":…,"prompt":…} it takes a turn, and prints
    /// {"session":…,"answer":…} or {"session":…,"error":…}
    #[arg(long)]
    worker: bool,
    /// The worker also takes {"session":…,"cancel":true} during a turn
    #[arg(long, requires = "worker")]
    cancel: bool,
    /// The agent speaks the Agent Client Protocol. The model calls only samploop's own tools, and
    /// --timeout is 30s, for its start too
    #[arg(long, conflicts_with_all = ["worker", "call", "call_all"])]
    acp: bool,
    /// An agent that sends more requests than this in one turn has no limit [default: 256; with
    /// --acp, no limit is expected]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000))]
    max_requests: Option<u64>,
    #[command(flatten)]
    pub(super) options: Options,
    /// The agent. Without --worker or --acp, it does one task and exits. It is given each provider's base
    /// URL, dummy keys, SAMPLOOP_TOOLS_URL and SAMPLOOP_SESSIONS
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[allow(clippy::disallowed_methods, reason = "an outside program lives in real time")]
pub fn run(args: Args) -> anyhow::Result<Exit> {
    let Args { consent, worker, cancel, acp, max_requests, options, command } = args;
    let cancel = cancel || acp;
    // Hundreds of requests are an ordinary turn for a coding agent, whose user watches and can cancel.
    let expects_limit = !acp || max_requests.is_some();
    let max_requests = max_requests.unwrap_or(MAX_ROUNDS as u64);
    let allow = options.allow.clone();
    let subject = Subject { command, consent, worker, cancel, acp, max_requests, allow };
    let is_counted = options.extent.seeds.is_some();
    let may_wait = options.extent.seeds.is_none_or(|seeds| seeds.get() >= SEEDS_FOR_HANGS);
    let shared = Shared::new(may_wait, expects_limit);
    let started = Instant::now();

    let mut campaign = Campaign {
        default_seeds: u64::from(u32::MAX),
        default_time: if acp { ACP_TIME } else { DEFAULT_TIME },
        is_enough: &|_| {
            let (seen, elapsed) = (lock(&shared.seen), started.elapsed());
            seen.is_enough(elapsed)
                || acp && elapsed > DEFAULT_TIME && seen.undelivered().is_empty()
        },
        is_serial: true,
        ..Campaign::new(KIND, &subject, Duration::from_secs(12))
    };
    campaign.real_time.shrinks_choices = false;
    // Every way to end a turn early can leave a call open, and each may need its own fix.
    campaign.real_time.max_causes = 8;
    campaign.real_time.timing_codes.extend(TIMING_CODES.map(|invariant| invariant.explain().code));
    let mut summary =
        campaign.run(&options, || Ok(Agent::new(&subject, options.timeout, &shared)))?;

    let seen = lock(&shared.seen);
    summary.asks_a_provider = true;
    summary.reachable = seen.reachable();
    summary.remarks.extend(seen.remarks(&subject));
    summary.remarks.extend((!may_wait && seen.could_be_kept_waiting()).then(|| {
        format!("Not tested: tools and streams that hang, which need --seeds {SEEDS_FOR_HANGS}.")
    }));
    summary.remarks.extend(
        (!expects_limit)
            .then(|| "Not tested: calls without end, which need --max-requests.".into()),
    );
    summary.extra.insert("agent".into(), seen.to_json());
    summary.shortfall = summary.shortfall.or(seen.shortfall(&subject, is_counted));
    summary.publish("drive agent", &options.output)
}

pub fn replay(file: &FailureFile, args: &replay::Args) -> anyhow::Result<Exit> {
    let mut file = file.clone();
    upgrade(&mut file);
    let (saved, shared) = (Saved::<Subject, Script>::read(&file, args)?, Shared::default());
    args.play(&file, Agent::new(&saved.subject, saved.timeout(), &shared), &saved.steps)
}
