//! `samploop sim`

use std::path::PathBuf;

use samploop::{Policy, protocol::Revision};

use super::{
    Exit,
    output::Output,
    searching::{Extent, Progress, save},
};
use crate::{
    engine::{
        choice::Choices,
        search::{
            Cause, Origin, Saved, Search,
            exhaustive::{Enumeration, Scope},
        },
    },
    mark::Mark,
    report::{Failure, Summary, Timeline, command},
    subjects::world::{Plan, Profile, Trace, World},
    text::{Plain, count},
};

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
        if self.profile == Some(ProfileName::Baseline) {
            plan.profile = Profile::baseline();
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
        self.profile != Some(ProfileName::Baseline)
            && self.revision.is_none()
            && self.plant.is_none()
            && self.policy.is_none()
    }
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (origin, mut plan) = args.world.plan()?;
    if args.exhaustive {
        plan.profile = Profile {
            revision: plan.profile.revision,
            ..Profile::scope(args.scope.requests, args.scope.parallel_calls)
        };
    }
    let seeds = args.extent.seeds(FULL_SIZE);
    anyhow::ensure!(seeds.count > 0, "nothing was tested: none of these seeds is in this shard");
    let progress = Progress::new((!args.exhaustive).then_some(seeds.count), args.extent.duration);
    // A planted bug is one cause, so there is nothing to gain after its first seed.
    let until_first_failure = origin.plant.is_some() && args.extent.duration.is_none();

    let mut failures = Vec::new();
    let mut keep = |cause: &Cause, choices: Choices<'_>| {
        let trace = World::new(plan.clone())?.shrunk(choices);
        let file = Saved::new(cause.seed, &origin, &trace)
            .map(|saved| save(&args.extent.out, &cause.violation.code, &saved))
            .transpose()?;
        if let Some(file) = file.as_ref().filter(|_| args.extent.duration.is_some()) {
            progress.say(&format!("seed {}: saved {}", cause.seed, Plain(&file.to_string_lossy())));
        }
        failures.push(failure(cause, &trace, file));
        anyhow::Ok(())
    };
    let (jobs, mut kept) = (args.extent.jobs(), 0);
    let (tally, finished) = if args.exhaustive {
        let enumeration = Enumeration { faults: args.scope.faults, jobs, until_first_failure };
        enumeration.run(&plan, |tally, tape| {
            if let Some((cause, tape)) = tally.causes.last().zip(tape) {
                keep(cause, Choices::replaying(&tape))?;
            }
            Ok(progress.update(tally))
        })?
    } else {
        let search = Search { seeds, jobs, batch: 512, until_first_failure };
        let tally = search.run(
            || Ok(World::new(plan.clone())?),
            |tally| {
                tally.causes[kept..]
                    .iter()
                    .try_for_each(|cause| keep(cause, Choices::seeded(cause.seed)))?;
                kept = tally.causes.len();
                Ok(progress.update(tally))
            },
        )?;
        (tally, true)
    };

    let is_telling = tally.runs >= SURE_TO_SAMPLE || args.exhaustive && finished;
    anyhow::ensure!(
        tally.sampling_requests > 0 || !failures.is_empty() || !is_telling,
        "nothing was tested: no sampling request was made in {}; the policy's budgets must cover one request of max_tokens_per_request",
        count(tally.runs, "run")
    );
    failures.iter_mut().zip(&tally.causes).for_each(|(failure, cause)| failure.count = cause.count);
    let is_default = args.world.is_default() && !args.exhaustive;
    let reachable = Mark::ALL
        .iter()
        .copied()
        .filter(|&mark| is_default || tally.counts[mark] > 0 || args.world.policy.is_some())
        .collect();
    let must_reach_all = is_default && tally.runs >= FULL_SIZE && failures.is_empty();
    let mut summary = Summary {
        tally,
        failures,
        reachable,
        must_reach_all,
        elapsed: progress.elapsed(),
        remarks: Vec::new(),
        extra: Default::default(),
    };
    drop(progress);
    if args.exhaustive {
        let Scope { requests, parallel_calls, faults } = args.scope;
        let state = if finished { "Finished" } else { "Did not finish" };
        let requests = count(requests, "request");
        let calls = count(parallel_calls as u64, "parallel call");
        let faults = count(faults as u64, "fault");
        summary.remarks.push(format!(
            "{state}: every run of up to {requests}, {calls} and {faults}, in every order."
        ));
        summary.extra.extend([
            ("finished".into(), finished.into()),
            ("scope".into(), serde_json::to_value(args.scope)?),
        ]);
    } else if !until_first_failure || summary.failures.is_empty() {
        summary.note_next_start(&seeds);
    }
    summary.publish("sim", &args.output)
}

pub fn failure(cause: &Cause, trace: &Trace, file: Option<PathBuf>) -> Failure {
    let name =
        file.as_ref().map_or_else(|| cause.seed.to_string(), |file| super::replay::operand(file));
    Failure {
        seed: cause.seed,
        violation: trace.violation.clone().unwrap_or_else(|| cause.violation.clone()),
        count: cause.count,
        steps: trace.steps,
        timeline: Timeline::of(trace),
        notes: trace
            .scenario
            .peculiarities()
            .map(|server| ("server", server))
            .into_iter()
            .collect(),
        replay: command(["samploop", "replay", &name]),
        file,
    }
}
