//! The simulator as a library, for a `#[test]`.

mod claims;
mod server;

use std::{fmt, sync::Arc};

use anyhow::{Context, bail, ensure};
use samploop::{Call, Loop, Record, ToolResult, protocol::Revision, runtime::Runner};

use crate::{
    Mark, Passed, Subject, Violation,
    actors::server::{Base, Scrutiny},
    engine::search::{Runs, Search, Seeds, Tally},
    mark::MarkSet,
    report::{Failure, Failures, command},
    subjects::world::{Plan, Target, World},
    text::count,
};

/// Set it to run only that seed.
const SEED_VARIABLE: &str = "SAMPLOOP_SEED";

/// Puts your catalog, policy and authorizer through seeded runs with every fault.
///
/// Tools are played by the simulator, with inputs made from their schemas, unless you start from
/// [`running`](Self::running). A panic in any code of yours fails the seed.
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
    allowed: Vec<String>,
    /// Faults that have to come up.
    asked: MarkSet,
    server: Option<server::Described>,
    /// A method that only a server has, if it was called on something else.
    misused: Option<&'static str>,
}

/// Why a [`Sim`] did not pass. It displays each failure as a shrunk timeline, and how to replay it.
#[derive(Clone, Debug)]
pub struct Failed {
    violations: Vec<Violation>,
    report: String,
}

impl Sim {
    /// 2,000 seeds on both revisions, on all cores.
    pub fn new(config: impl Into<Arc<Loop>>) -> Self {
        Self {
            plan: Plan { base: Base::Own(config.into(), Vec::new()), ..Plan::default() },
            seeds: 2_000,
            allowed: Vec::new(),
            asked: MarkSet::default(),
            server: None,
            misused: None,
        }
    }

    /// Like [`new`](Self::new) with the runner's loop, but its tools' bodies really run, thousands
    /// of times and on several threads. Give them a fake backend. The approver is still played.
    pub fn running(runner: &Runner) -> Self {
        let mut sim = Self::new(runner.config().clone());
        sim.plan.own.runner = Some(runner.clone());
        sim
    }

    /// Fails unless `holds` is true of every call that runs, and of what its tool returns.
    pub fn each_call(
        mut self,
        name: &str,
        holds: impl Fn(&Call, &ToolResult) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.plan.own.call_checks.push((name.into(), Arc::new(holds)));
        self
    }

    /// Fails unless `holds` is true of every run's record.
    pub fn each_record(
        mut self,
        name: &str,
        holds: impl Fn(&Record) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.plan.own.record_checks.push((name.into(), Arc::new(holds)));
        self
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
        self.asked = self.asked.without(faults.iter().copied());
        self
    }

    /// Injects these faults too, such as [`Mark::Cancel`] for a [`server`](Self::server). The test
    /// fails if one of them never comes up.
    pub fn with(mut self, faults: &[Mark]) -> Self {
        self.asked = self.asked.union(faults.iter().copied().collect());
        self.plan.profile.faults = self.plan.profile.faults.union(self.asked);
        self
    }

    /// Lets a seed that breaks the rule `code` end there without failing.
    ///
    /// It is a [`Rule`](samploop::admit::Rule), an [`Invariant`](crate::Invariant) or the name of either.
    pub fn allow(mut self, code: impl AsRef<str>) -> Self {
        self.allowed.push(code.as_ref().into());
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
        // The specification does not ask a loop to know any host's or provider's own words,
        // or to pass on more of a result than text.
        self.without(&[Mark::DenyInWords, Mark::ProviderWord, Mark::BlocksResult])
    }

    /// Runs the seeds. It also fails if they tested nothing, or never ran one of the tools.
    pub fn run(self) -> Result<Passed, Failed> {
        self.search().unwrap_or_else(|error| {
            Err(Failed { violations: Vec::new(), report: format!("{error:#}") })
        })
    }

    /// Runs the seeds as a test.
    ///
    /// # Panics
    ///
    /// With the shrunk timelines, if any fails.
    #[track_caller]
    #[allow(clippy::panic, reason = "this is how a test fails")]
    pub fn assert(self) -> Passed {
        match self.run() {
            Ok(passed) => passed,
            Err(failed) => panic!("\n{failed}"),
        }
    }

    fn search(mut self) -> anyhow::Result<Result<Passed, Failed>> {
        if let Some(method) = self.misused {
            bail!("`{method}` is only for `Sim::server`");
        }
        if let Some(server) = &self.server {
            server.study(&mut self.plan, self.asked)?;
        }
        let world = World::new(self.plan.clone())?;
        if let Some(tool) = world.factory().uncallable().next() {
            bail!("no valid input could be made for the tool {tool}; add `examples` to its schema");
        }
        ensure!(
            self.plan.own.record_checks.is_empty() || matches!(self.plan.target, Target::Real(_)),
            "`each_record` would check nothing, since only samploop's own loop has to leave records"
        );
        let is_unknown = |code: &&String| crate::report::explanation(code).is_none();
        if let Some(code) = self.allowed.iter().find(is_unknown) {
            bail!("no rule has the code {code:?}");
        }
        let only = std::env::var(SEED_VARIABLE)
            .ok()
            .map(|seed| seed.parse::<u64>().with_context(|| format!("{SEED_VARIABLE}={seed}")));
        let only = only.transpose()?;
        let seeds = only.map_or(Seeds::new(0, self.seeds, 0, 1), |seed| Seeds::new(seed, 1, 0, 1));
        let search = Search { allowed: &self.allowed, ..Search::new(Runs::Seeds(seeds)) };
        let findings = search.run_quietly(|| Ok(World::new(self.plan.clone())?))?;
        if findings.causes.is_empty() {
            let passed = Passed::of(&findings.tally, self.plan.profile.scrutiny.sees_tools());
            if only.is_none() {
                ensure_tested(&findings.tally, &passed, &world, self.plan.profile.scrutiny)?;
                ensure_reached(&passed, self.asked)?;
            }
            return Ok(Ok(passed));
        }

        let thread = std::thread::current();
        let test = thread.name().filter(|&name| name != "main");
        let test = command(["cargo", "test"].into_iter().chain(test));
        let failures = findings.causes.into_iter().map(|cause| {
            let replay = format!("{SEED_VARIABLE}={} {test}", cause.seed);
            Failure::new(cause, replay)
        });
        let failures: Vec<_> = failures.collect();
        let report = anstream::adapter::strip_str(&Failures(&failures).to_string()).to_string();
        let violations = failures.into_iter().map(|failure| failure.violation).collect();
        Ok(Err(Failed { violations, report }))
    }
}

fn ensure_tested(
    tally: &Tally,
    passed: &Passed,
    world: &World,
    scrutiny: Scrutiny,
) -> anyhow::Result<()> {
    let seeds = count(tally.runs, "seed");
    ensure!(tally.runs > 0, "nothing was tested: no seed ran");
    ensure!(
        tally.sampling_requests > 0,
        "nothing was tested: no sampling request was sent in {seeds}. The budgets have to cover \
         one request of max_tokens_per_request"
    );
    ensure!(
        scrutiny == Scrutiny::Full || tally.counts[Mark::Answered] > 0,
        "nothing was tested: no call got an answer in {seeds}"
    );
    let idle: Vec<_> = world.factory().executable().filter(|&tool| !passed.has_run(tool)).collect();
    ensure!(
        idle.is_empty() || !scrutiny.sees_tools(),
        "not tested: {} never ran in {seeds}. Name `principals` whom the authorizer lets call it, \
         give a commit its approver, or raise `seeds`",
        idle.join(", ")
    );
    Ok(())
}

fn ensure_reached(passed: &Passed, asked: MarkSet) -> anyhow::Result<()> {
    let missed = asked.iter().filter(|&fault| passed.reached[fault] == 0);
    let missed: Vec<_> = missed.map(Mark::name).collect();
    ensure!(
        missed.is_empty(),
        "not tested: {} never came up in {}. A fault of a tool needs a loop that calls \
         `tools.run`, and a rare one more `seeds`",
        missed.join(", "),
        count(passed.runs, "seed")
    );
    Ok(())
}

impl Failed {
    /// The first rule that was broken, unless the simulation tested nothing or could not be run.
    pub fn violation(&self) -> Option<&Violation> {
        self.violations.first()
    }

    /// One for each distinct cause.
    pub fn violations(&self) -> &[Violation] {
        &self.violations
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.report)
    }
}

impl std::error::Error for Failed {}
