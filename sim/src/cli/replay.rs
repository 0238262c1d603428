//! `samploop replay`

use std::{path::Path, time::Instant};

use anyhow::{Context, bail};
use samploop::admit::Level;

use super::{
    Exit,
    output::{Format, Output, print},
    sim::{WorldArgs, failure},
};
use crate::{
    engine::{
        Violation,
        choice::Choices,
        search::{Outcome, Replayed, Saved, Tally},
    },
    fuzz,
    report::{Failure, Summary, Timeline, command},
    subjects::world::{Trace, World},
};

#[derive(clap::Args)]
pub struct Args {
    /// A seed, a failure file, or a fuzzer's crash artifact
    #[arg(value_name = "SEED|FILE")]
    pub what: String,
    #[command(flatten)]
    world: WorldArgs,
    /// Replay a failure file against the real loop, without the bug that it names
    #[arg(long, conflicts_with = "plant")]
    no_plant: bool,
    /// Send this header when a failure of `drive server --url` is replayed; none is ever saved
    #[arg(long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    #[command(flatten)]
    pub output: Output,
}

/// How to name `file` on the command line, so that it is not taken for an option or a seed.
pub fn operand(file: &Path) -> String {
    let name = file.to_string_lossy();
    if name.starts_with('-') { format!("./{name}") } else { name.into() }
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let started = Instant::now();
    if let Ok(seed) = args.what.parse() {
        let trace = World::new(args.world.plan()?.1)?.shrunk(Choices::seeded(seed));
        return publish(&args, seed, &trace, None, started);
    }
    let bytes = std::fs::read(&args.what)
        .with_context(|| format!("{:?} is neither a seed nor a readable file", args.what))?;
    if let Some(option) = args.world.for_seeds_only() {
        bail!("{option} applies only to a seed: a file is replayed as it was saved");
    }
    let file: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    match file["kind"].as_str() {
        Some("sim") => saved(
            &args,
            Saved::from_json(file).with_context(|| format!("cannot read {:?}", args.what))?,
            started,
        ),
        kind => kind
            .and_then(|kind| super::drive::replay(kind, &file, &args))
            .unwrap_or_else(|| artifact(&args, &bytes, started)),
    }
}

/// Any other file is taken for an input to a fuzz target.
fn artifact(args: &Args, bytes: &[u8], started: Instant) -> anyhow::Result<Exit> {
    let path = Path::new(&args.what);
    let replay = fuzz::replay(path, bytes);
    if replay.is_none() && fuzz::Target::named_by(path).is_none() {
        if bytes.trim_ascii_start().starts_with(b"{") {
            serde_json::from_slice::<serde::de::IgnoredAny>(bytes).with_context(|| {
                format!("{:?} is not a failure file, or a damaged one", args.what)
            })?;
        }
        bail!("{:?} is not a failure file, and breaks no fuzz target", args.what);
    }
    let failure = |replay: fuzz::Replay| Failure {
        seed: 0,
        violation: Violation {
            code: replay.violation.signature(),
            level: Level::Policy,
            message: replay.violation.explanation,
        },
        count: 1,
        steps: replay.steps.len(),
        timeline: Timeline::default(),
        notes: vec![("target", replay.target.into()), ("input", replay.steps.join("\n"))],
        file: Some(path.into()),
        replay: command(["samploop", "replay", &operand(path)]),
    };
    match replay {
        Some(replay) if args.output.format == Format::Text && args.output.html.is_none() => {
            print(&replay.to_string()).map(|()| Exit::Found)
        }
        replay => {
            let mut tally = Tally::default();
            tally.runs = 1;
            summary(tally, replay.map(failure).into_iter().collect(), None, started)
                .publish("replay", &args.output)
        }
    }
}

fn summary(
    tally: Tally,
    failures: Vec<Failure>,
    remark: Option<String>,
    started: Instant,
) -> Summary {
    let (remarks, extra) = (remark.into_iter().collect(), Default::default());
    Summary {
        tally,
        failures,
        reachable: Vec::new(),
        must_reach_all: false,
        elapsed: started.elapsed(),
        remarks,
        extra,
    }
}

fn saved(args: &Args, mut saved: Saved, started: Instant) -> anyhow::Result<Exit> {
    saved.origin.plant = args.world.plant.clone().or(saved.origin.plant.filter(|_| !args.no_plant));
    let code = &saved.violation.code;
    match saved.replay()? {
        Replayed::Fails(trace) => {
            let other = trace.violation.as_ref().filter(|violation| violation.code != *code);
            let remark =
                other.map(|_| format!("This is ANOTHER failure: the file was saved for {code}."));
            publish(args, saved.seed, &trace, remark, started)
        }
        Replayed::Passes(trace) => publish(
            args,
            saved.seed,
            &trace,
            Some(format!("These steps NO LONGER FAIL. They were saved for {code}.")),
            started,
        ),
        Replayed::NoLongerApplies(trace, step) => {
            super::output::note(&Timeline::of(&trace).to_string());
            bail!(
                "this file NO LONGER APPLIES: step {step} answers something that the loop did not ask, so it says nothing about {code}"
            )
        }
    }
}

fn publish(
    args: &Args,
    seed: u64,
    trace: &Trace,
    remark: Option<String>,
    started: Instant,
) -> anyhow::Result<Exit> {
    let mut tally = Tally::default();
    let violations = trace.violation.iter().cloned().collect();
    tally.add(
        seed,
        Outcome { digest: trace.digest, sampling_requests: trace.sampling_requests, violations },
    );
    let file = args.what.parse::<u64>().is_err().then(|| args.what.clone().into());
    let mut failures: Vec<_> =
        tally.causes.iter().map(|cause| failure(cause, trace, file.clone())).collect();
    let words: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    failures.iter_mut().for_each(|failure| {
        failure.replay = command(["samploop"].into_iter().chain(words.iter().map(String::as_str)))
    });
    summary(tally, failures, remark, started).publish_replay(&Timeline::of(trace), &args.output)
}
