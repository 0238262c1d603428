//! `samploop replay`

use std::{path::Path, time::Instant};

use anyhow::{Context, bail, ensure};

use super::{
    Exit,
    output::Output,
    searching::operand,
    sim::{self, WorldArgs},
};
use crate::{
    engine::{
        self, Cause, Secrets, Tester,
        choice::Choices,
        file::FailureFile,
        search::{Runs, Search, Seeds},
    },
    fuzz::{self, seeded::Simulation},
    report::{Failure, Summary, Timeline, command},
};

#[derive(clap::Args)]
pub struct Args {
    /// A seed, a failure file, or a fuzzer's crash artifact
    #[arg(value_name = "SEED|FILE")]
    what: String,
    #[command(flatten)]
    world: WorldArgs,
    /// Replay a failure file against the real loop, without the bug that it names
    #[arg(long, conflicts_with = "plant")]
    no_plant: bool,
    /// Replay a server's failure against this URL, instead of what the file names
    #[arg(long, conflicts_with = "command")]
    pub url: Option<String>,
    /// Send this header when a failure of `drive server --url` is replayed; none is ever saved
    #[arg(long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    /// Call the server's tool with these arguments, if a secret was left out of the file's
    #[arg(long = "args", value_name = "JSON")]
    pub arguments: Option<String>,
    #[command(flatten)]
    output: Output,
    /// Replay a drive's failure against this command, such as the fixed program
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    if let Ok(seed) = args.what.parse() {
        return args.seed(seed);
    }
    let bytes = std::fs::read(&args.what)
        .with_context(|| format!("{:?} is neither a seed nor a readable file", args.what))?;
    if let Some(option) = args.world.for_seeds_only() {
        bail!("{option} applies only to a seed: a file is replayed as it was saved");
    }
    let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let is_ours = |kind: &str| kind == sim::KIND || kind.starts_with("drive-");
    if !json["kind"].as_str().is_some_and(is_ours) {
        return args.artifact(&bytes);
    }
    let file =
        FailureFile::from_json(json).with_context(|| format!("cannot read {:?}", args.what))?;
    if file.kind == sim::KIND {
        return args.simulated(&file);
    }
    super::drive::replay(&file, &args).context("this release knows no such kind of failure file")?
}

impl Args {
    fn seed(&self, seed: u64) -> anyhow::Result<Exit> {
        self.ensure_no_subject()?;
        let (started, (_, plan)) = (Instant::now(), self.world.plan()?);
        let world = || Simulation::new(&plan);
        let search = Search::new(Runs::Seeds(Seeds::new(seed, 1, 0, 1)));
        let until_first_failure = self.world.plant.is_some();
        let findings = Search { until_first_failure, ..search }.run_quietly(world)?;
        let (whole, _) = world()?.play(&mut Choices::seeded(seed))?.split(&Secrets::default());
        let summary = Summary { tally: findings.tally, ..Summary::default() };
        self.publish(summary, findings.causes, Some(Timeline::of(&whole, "")), started)
    }

    fn simulated(&self, file: &FailureFile) -> anyhow::Result<Exit> {
        self.ensure_no_subject()?;
        let sim::Saved { mut origin, script } = file.read()?;
        origin.plant = self.world.plant.clone().or(origin.plant.filter(|_| !self.no_plant));
        self.play(file, Simulation::new(&origin.plan()?)?, &script)
    }

    /// Gives `script`, which is from `file`, to a subject, and reports how it went.
    pub fn play<T: Tester>(
        &self,
        file: &FailureFile,
        mut tester: T,
        script: &T::Script,
    ) -> anyhow::Result<Exit> {
        let (started, code) = (Instant::now(), file.violation.code.as_str());
        let is_outside = file.kind != sim::KIND;
        let secrets = if is_outside { super::secrets() } else { Secrets::default() };
        let (tally, trial) = engine::replay(&mut tester, script, code, is_outside, &secrets)?;

        // A simulation ends at any violation. A drive may have been told to waive the others.
        let other = trial.violations.first().filter(|_| !is_outside);
        let shown = trial.find(code).or(other).map(|(violation, _)| violation);
        let mut remarks = Vec::from_iter(match shown {
            Some(violation) if violation.code == code => None,
            Some(_) => Some(format!("This is ANOTHER failure: the file was saved for {code}.")),
            None => Some(format!("These steps NO LONGER FAIL. They were saved for {code}.")),
        });
        let others = trial.violations.iter().filter(|(violation, _)| Some(violation) != shown);
        remarks.extend(others.map(|(other, _)| format!("They also show {other}")));
        let causes = shown.map(|violation| Cause::new(file.seed, violation.clone(), trial.clone()));
        let asks_a_provider = file.kind == super::drive::AGENT_KIND;
        let summary = Summary { tally, remarks, asks_a_provider, ..Summary::default() };
        self.publish(summary, Vec::from_iter(causes), Some(Timeline::of(&trial, code)), started)
    }

    /// Any other file is taken for an input to a fuzz target.
    fn artifact(&self, bytes: &[u8]) -> anyhow::Result<Exit> {
        self.ensure_no_subject()?;
        ensure!(self.world.plant.is_none(), "a fuzzer's input takes its bug from {}", fuzz::PLANT);
        let (started, path) = (Instant::now(), Path::new(&self.what));
        let cause = fuzz::cause(path, bytes);
        if cause.is_none() && fuzz::Target::named_by(path).is_none() {
            if bytes.trim_ascii_start().starts_with(b"{") {
                serde_json::from_slice::<serde::de::IgnoredAny>(bytes).with_context(|| {
                    format!("{:?} is not a failure file, or a damaged one", self.what)
                })?;
            }
            bail!("{:?} is not a failure file, and breaks no fuzz target", self.what);
        }
        let mut summary = Summary::default();
        summary.tally.runs = 1;
        summary.tally.sampling_requests = cause.as_ref().map_or(0, |it| it.trial.sampling_requests);
        self.publish(summary, Vec::from_iter(cause), None, started)
    }

    fn ensure_no_subject(&self) -> anyhow::Result<()> {
        let is_given = self.url.is_some() || !self.command.is_empty();
        ensure!(!is_given, "only a failure of `drive` can be replayed against a command or a URL");
        Ok(())
    }

    /// `samploop replay FILE`
    pub fn command_line(&self) -> String {
        command(["samploop", "replay", &operand(Path::new(&self.what))])
    }

    /// `run` is shown if nothing failed.
    fn publish(
        &self,
        summary: Summary,
        causes: Vec<Cause>,
        run: Option<Timeline>,
        started: Instant,
    ) -> anyhow::Result<Exit> {
        let mut words = serde_json::json!(super::words());
        super::secrets().conceal_json(&mut words);
        let words = words.as_array().into_iter().flatten().filter_map(|word| word.as_str());
        // Without it, a fuzzer's input would pass.
        let plant =
            fuzz::planted().map(|bug| format!("{}={} ", fuzz::PLANT, command([bug.as_str()])));
        let again = plant.unwrap_or_default() + &command(["samploop"].into_iter().chain(words));
        let file = self.what.parse::<u64>().is_err().then(|| self.what.clone().into());
        let passing = run.filter(|_| causes.is_empty());
        let failure = |cause| Failure::new(Cause { file: file.clone(), ..cause }, again.clone());
        let failures = causes.into_iter().map(failure).collect();
        let summary = Summary { failures, elapsed: started.elapsed(), ..summary };
        summary.publish_with("replay", passing.as_ref(), &self.output)
    }
}
