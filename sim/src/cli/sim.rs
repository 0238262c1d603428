//! `samploop sim`

use std::path::PathBuf;

use samploop::{Policy, protocol::Revision};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Exit, output::Output, searching::Extent};
use crate::{
    actors::server::Profile,
    engine::search::{Runs, Search},
    fuzz::seeded::{Script, Simulation},
    mark::Mark,
    report::Summary,
    subjects::world::{Origin, Plan},
    text::count,
};

pub const KIND: &str = "sim";

/// A search of this size has to reach every mark.
const FULL_SIZE: u64 = 100_000;

/// Fewer runs than this may all end before their first request by chance.
const SURE_TO_SAMPLE: u64 = 20;

const NOT_EXHAUSTIVE: [&str; 4] = ["seeds", "start", "shard", "profile"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    extent: Extent,
    #[command(flatten)]
    world: WorldArgs,
    /// Run every sequence of choices within a small scope, instead of seeds
    #[arg(long, conflicts_with_all = NOT_EXHAUSTIVE)]
    exhaustive: bool,
    /// The scope to enumerate
    #[arg(long, value_name = "REQUESTS,CALLS,FAULTS", value_parser = scope, default_value = "3,2,2")]
    // clap waives a requirement that conflicts with something given, so the conflicts are repeated.
    #[arg(requires = "exhaustive", conflicts_with_all = NOT_EXHAUSTIVE)]
    scope: Scope,
    #[command(flatten)]
    output: Output,
}

/// The bounds of an enumeration. Content, such as texts and inputs, is always at its plainest.
#[derive(Clone, Copy, Serialize)]
struct Scope {
    requests: u64,
    parallel_calls: usize,
    faults: usize,
}

/// The body of a failure file.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(flatten)]
    pub script: Script,
}

/// What, beside its number, decides what a seed does.
#[derive(clap::Args)]
pub struct WorldArgs {
    /// What varies from seed to seed [default: swarm]
    #[arg(long, value_enum)]
    profile: Option<ProfileName>,
    /// Keep to 2025-11-25 or 2026-07-28
    #[arg(long, value_parser = revision)]
    revision: Option<Revision>,
    /// Wrap this bug around the loop; see `samploop list bugs`
    #[arg(long, value_name = "BUG")]
    pub plant: Option<String>,
    /// Run under this policy, instead of random ones
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ProfileName {
    /// Everything, with some kinds of fault switched off in each seed
    Swarm,
    /// Only the content of one fault-free loop with two parallel calls
    Baseline,
    /// Everything, with every seed on tokio and rmcp
    Runtime,
}

pub fn revision(name: &str) -> Result<Revision, &'static str> {
    Revision::parse(name)
        .filter(|revision| revision.has_tools())
        .ok_or("give 2025-11-25 or 2026-07-28")
}

fn scope(text: &str) -> Result<Scope, &'static str> {
    match text
        .split(',')
        .map(|part| part.trim().parse::<u8>())
        .collect::<Result<Vec<_>, _>>()
        .as_deref()
    {
        Ok(&[requests @ 1..=u8::MAX, calls @ 1..=u8::MAX, faults]) => Ok(Scope {
            requests: requests.into(),
            parallel_calls: calls.into(),
            faults: faults.into(),
        }),
        _ => Err("give the most requests, parallel calls and faults, such as 3,2,2"),
    }
}

impl WorldArgs {
    pub fn plan(&self) -> anyhow::Result<(Origin, Plan)> {
        // Loaded first, for errors that name the file.
        super::policy::load(Policy::default(), self.policy.as_deref())?;
        let origin = Origin {
            plant: self.plant.clone(),
            policy: self.policy.as_deref().map(super::policy::text).transpose()?,
        };
        let mut plan = origin.plan()?;
        match self.profile {
            Some(ProfileName::Baseline) => plan.profile = Profile::baseline(),
            Some(ProfileName::Runtime) => {
                let is_stock = self.plant.is_none() && self.policy.is_none();
                anyhow::ensure!(is_stock, "--profile runtime takes neither --plant nor --policy");
                plan.profile.on_runtime = Some(true);
            }
            Some(ProfileName::Swarm) | None => {}
        }
        plan.profile.revision = self.revision.or(plan.profile.revision);
        Ok((origin, plan))
    }

    /// The first option given that only a seed can obey.
    pub fn for_seeds_only(&self) -> Option<&'static str> {
        let given = [
            ("--profile", self.profile.is_some()),
            ("--revision", self.revision.is_some()),
            ("--policy", self.policy.is_some()),
        ];
        given.into_iter().find_map(|(option, given)| given.then_some(option))
    }

    fn is_default(&self) -> bool {
        matches!(self.profile, None | Some(ProfileName::Swarm))
            && self.revision.is_none()
            && self.plant.is_none()
            && self.policy.is_none()
    }
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    args.output.format.or_not_done("sim", || search(args))
}

fn search(args: Args) -> anyhow::Result<Exit> {
    let (origin, mut plan) = args.world.plan()?;
    if args.exhaustive {
        plan.profile = Profile {
            revision: plan.profile.revision,
            ..Profile::scope(args.scope.requests, args.scope.parallel_calls)
        };
    }
    let runs = match args.exhaustive {
        true => Runs::Every { faults: args.scope.faults },
        false => Runs::Seeds(args.extent.seeds(FULL_SIZE)),
    };
    // A planted bug is one cause, so there is nothing to gain after its first seed.
    let until_first_failure = origin.plant.is_some() && args.extent.duration.is_none();
    let search = Search { until_first_failure, ..Search::new(runs) };
    let search = args.extent.on_threads(search, usize::MAX);
    let world = || Simulation::new(&plan);
    let body = |script: &Script| json!(Saved { origin: origin.clone(), script: script.clone() });
    let (mut summary, findings) = args.extent.run(&search, world, (KIND, body), |_, _| false)?;

    let tally = summary.tally.clone();
    let is_telling = tally.runs >= SURE_TO_SAMPLE || args.exhaustive && findings.finished;
    if tally.sampling_requests == 0 && is_telling {
        summary.shortfall = Some(format!(
            "nothing was tested: no sampling request was made in {}; the policy's budgets must cover one request of max_tokens_per_request",
            count(tally.runs, "run")
        ));
    }
    let is_default = args.world.is_default() && !args.exhaustive;
    let is_listed =
        |&mark: &Mark| is_default || tally.counts[mark] > 0 || args.world.policy.is_some();
    summary.reachable =
        Mark::ALL.iter().copied().filter(|mark| mark.in_simulation()).filter(is_listed).collect();
    summary.must_reach_all = is_default && tally.runs >= FULL_SIZE && summary.failures.is_empty();
    if args.exhaustive {
        args.scope.note(findings.finished, &mut summary);
    }
    summary.publish("sim", &args.output)
}

impl Scope {
    fn note(self, finished: bool, summary: &mut Summary) {
        let requests = count(self.requests, "request");
        let calls = count(self.parallel_calls as u64, "parallel call");
        let faults = count(self.faults as u64, "fault");
        let all = format!("every run of up to {requests}, {calls} and {faults}, in every order");
        if finished {
            summary.remarks.push(format!("Finished: {all}."));
        } else if summary.failures.is_empty() {
            summary.shortfall.get_or_insert(format!("it stopped before it had played {all}"));
        }
        summary.extra.extend([("finished".into(), finished.into()), ("scope".into(), json!(self))]);
    }
}
