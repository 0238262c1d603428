//! The simulator as a library, for a `#[test]`.

use std::{fmt, sync::Arc};

use samploop::{Loop, protocol::Revision};

use crate::{
    Counts, Mark, Subject, Violation,
    engine::{
        choice::Choices,
        search::{Search, Seeds, all_cores},
    },
    report::{Failure, Timeline},
    subjects::world::{Base, Plan, Target, World},
};

/// Set it to run only that seed.
const SEED_VARIABLE: &str = "SAMPLOOP_SEED";

/// Puts your catalog, policy and authorizer through seeded runs with every fault.
///
/// Tools are played by the simulator, with inputs made from their schemas. None of yours runs.
///
/// ```
/// # use samploop::{Catalog, Loop, Tool};
/// # let schema = serde_json::json!({ "type": "object" });
/// let orders = Loop::new(Catalog::new([Tool::new("list_orders", "List open orders", &schema)?])?);
/// samploop_sim::Sim::new(orders).seeds(200).assert();
/// # Ok::<(), samploop::policy::CatalogError>(())
/// ```
#[must_use]
pub struct Sim {
    plan: Plan,
    seeds: u64,
}

/// What a [`Sim`] that passed has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Passed {
    /// Seeds that ran.
    pub runs: u64,
    /// How often each fault was injected and each ending reached.
    pub reached: Counts,
}

/// Why a [`Sim`] did not pass. It displays as a shrunk timeline, and how to replay it.
#[derive(Clone, Debug)]
pub struct Failed {
    violation: Option<Violation>,
    report: String,
}

impl Sim {
    /// 10,000 seeds on both revisions, on all cores.
    pub fn new(config: impl Into<Arc<Loop>>) -> Self {
        Self {
            plan: Plan { base: Base::Own(config.into(), Vec::new()), ..Plan::default() },
            seeds: 10_000,
        }
    }

    /// Sets how many seeds run.
    pub fn seeds(self, seeds: u64) -> Self {
        Self { seeds, ..self }
    }

    /// Sets who calls, for the authorizer to tell apart. The default is `user-0`, `user-1` and so on.
    pub fn principals(mut self, names: &[&str]) -> Self {
        if let Base::Own(_, principals) = &mut self.plan.base {
            *principals = names.iter().map(|&name| name.into()).collect();
        }
        self
    }

    /// Keeps to one revision.
    pub fn revision(mut self, revision: Revision) -> Self {
        self.plan.profile.revision = Some(revision);
        self
    }

    /// Never injects these faults.
    pub fn without(mut self, faults: &[Mark]) -> Self {
        self.plan.profile.faults = self.plan.profile.faults.without(faults.iter().copied());
        self
    }

    /// Lets a seed that breaks the rule `code` end there without failing.
    pub fn allow(mut self, code: &str) -> Self {
        self.plan.allowed.push(code.into());
        self
    }

    /// Simulates a loop of your own in place of samploop's, with a new one from `make` for each seed.
    ///
    /// The [`Loop`] given to [`new`](Self::new) then only declares what yours promises: its tools,
    /// their classes, its authorizer and its ceilings on requests and calls. The revision is
    /// 2025-11-25 unless you set another.
    pub fn against<S: Subject + 'static>(
        mut self,
        make: impl Fn() -> S + Send + Sync + 'static,
    ) -> Self {
        self.plan.target = Target::Foreign(Arc::new(move || Box::new(make())));
        self.plan.profile.revision.get_or_insert(Revision::V2025_11_25);
        self.plan.profile.varies_server = false;
        // The specification does not ask a loop to know any host's or provider's own words.
        self.without(&[Mark::DenyInWords, Mark::ProviderWord])
    }

    /// Runs the seeds, up to the first that fails.
    pub fn run(self) -> Result<Passed, Failed> {
        self.search()
            .unwrap_or_else(|error| Err(Failed { violation: None, report: format!("{error:#}") }))
    }

    /// Runs the seeds as a test.
    ///
    /// # Panics
    ///
    /// With the shrunk timeline, if one fails.
    #[track_caller]
    #[allow(clippy::panic, reason = "this is how a test fails")]
    pub fn assert(self) -> Passed {
        match self.run() {
            Ok(passed) => passed,
            Err(failed) => panic!("\n{failed}"),
        }
    }

    fn search(self) -> anyhow::Result<Result<Passed, Failed>> {
        let mut world = World::new(self.plan.clone())?;
        if let Some(tool) = world.kit().uncallable().next() {
            anyhow::bail!(
                "no valid input could be made for the tool {tool}; add `examples` to its schema"
            );
        }
        if let Some(code) = self
            .plan
            .allowed
            .iter()
            .find(|&code| crate::judge::explanations().all(|known| known.code != code))
        {
            anyhow::bail!("no rule has the code {code:?}");
        }
        let seeds = match std::env::var(SEED_VARIABLE) {
            Ok(seed) => Seeds::new(
                seed.parse().map_err(|error| anyhow::anyhow!("{SEED_VARIABLE}={seed}: {error}"))?,
                1,
                0,
                1,
            ),
            Err(_) => Seeds::new(0, self.seeds, 0, 1),
        };
        let search = Search { seeds, jobs: all_cores(), batch: 64, until_first_failure: true };
        let tally = search.run(|| Ok(World::new(self.plan.clone())?), |_| Ok(true))?;
        let Some(cause) = tally.causes.into_iter().next() else {
            return Ok(Ok(Passed { runs: tally.runs, reached: tally.counts }));
        };

        let trace = world.shrunk(Choices::seeded(cause.seed));
        let test = std::thread::current()
            .name()
            .filter(|&name| name != "main")
            .map(|name| format!(" {}", crate::report::command([name])));
        let failure = Failure {
            seed: cause.seed,
            violation: trace.violation.clone().unwrap_or(cause.violation),
            count: 1,
            steps: trace.steps,
            timeline: Timeline::of(&trace),
            notes: Vec::new(),
            file: None,
            replay: format!(
                "{SEED_VARIABLE}={} cargo test{}",
                cause.seed,
                test.unwrap_or_default()
            ),
        };
        let report = anstream::adapter::strip_str(&failure.to_string()).to_string();
        Ok(Err(Failed { violation: Some(failure.violation), report }))
    }
}

impl Failed {
    /// The rule that was broken, unless the simulation could not be run at all.
    pub fn violation(&self) -> Option<&Violation> {
        self.violation.as_ref()
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.report)
    }
}

impl std::error::Error for Failed {}
