//! Plays client and model to an outside server.

mod actor;
mod call;
mod judge;
mod manners;
mod pace;
mod probe;
mod rounds;
mod script;
mod session;

use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use actor::{
    Actor, FAULTS, FINAL_ANSWER, Question, RETRY_FAULTS, SESSION_FAULTS, SHORT_RUN, Toolbox,
};
use anyhow::Context;
use call::Call;
use judge::Judge;
use pace::{Pace, Role};
use probe::Target;
pub(crate) use probe::Wishes;

pub(crate) use script::Script;
use script::{Answer, Declared, IdStyle, Opening, Step};
use session::Session;

use super::{Conductor, Trial, link::Address, process::lock};
use crate::{
    audit::Audit,
    choice::Choices,
    mark::{Mark, MarkSet, Marks},
    oracle::{Invariant, Violation},
};

/// A process that has not sampled for this many calls is restarted.
const MAX_BARREN: usize = 16;

const LACKS: [Declared; 2] = [Declared::Sampling, Declared::Nothing];

/// The subject, and the connections to it that all threads share.
pub(crate) struct Server {
    address: Address,
    skipped: Vec<String>,
    timeout: Duration,
    targets: Vec<Target>,
    idle: Mutex<Vec<Session>>,
    /// Started ahead of their first use, and not yet greeted.
    warm: Mutex<Vec<Session>>,
    /// Held while a 2025-11-25 session that lacks a capability is in use, so that there is one each.
    rare: [Mutex<()>; 2],
    pace: Mutex<Pace>,
}

impl Server {
    pub fn new(address: Address, skipped: Vec<String>, timeout: Duration) -> Self {
        let (targets, idle, warm, rare, pace) = Default::default();
        Self { address, skipped, timeout, targets, idle, warm, rare, pace }
    }

    /// Starts the processes for the 2025-11-25 clients that lack a capability, so that no run waits
    /// for them.
    pub fn warm_up(&self) -> anyhow::Result<()> {
        let revisions = self.targets.iter().map(|target| target.opening.revision);
        if let Some(revision) = revisions.min().filter(|oldest| !oldest.is_stateless()) {
            for declared in LACKS {
                lock(&self.warm).push(Session::start(
                    &self.address,
                    revision,
                    declared,
                    self.timeout,
                )?);
            }
        }
        Ok(())
    }

    /// Each tool and revision under test.
    pub fn targets(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.targets
            .iter()
            .map(|target| (target.opening.tool.as_str(), target.opening.revision.name()))
    }

    /// The faults that can be delivered.
    pub fn faults(&self) -> Vec<Mark> {
        let own = |target: &Target| {
            if target.opening.revision.is_stateless() { RETRY_FAULTS } else { SESSION_FAULTS }
        };
        let is_open = |mark: &Mark| {
            FAULTS.contains(mark) || self.targets.iter().any(|target| own(target).contains(mark))
        };
        Mark::ALL.iter().copied().filter(is_open).collect()
    }

    /// How many calls have been sent tools.
    pub fn loops(&self) -> u64 {
        self.pace().loops
    }

    pub fn conceal(&self, text: &str) -> String {
        match &self.address {
            Address::Url(endpoint) => endpoint.conceal(text),
            Address::Command(_) => text.into(),
        }
    }

    /// Ends every connection, and returns remarks on how the server bore the search.
    pub fn close(&self) -> Vec<String> {
        let (mut sessions, mut remarks) = (std::mem::take(&mut *lock(&self.idle)), Vec::new());
        let pace = self.pace();
        let costly: Vec<_> = pace.too_costly().map(Mark::name).collect();
        if !costly.is_empty() {
            remarks.push(format!(
                "Left out once the server had to be restarted after them: {}.",
                costly.join(", ")
            ));
        }
        if pace.worn_out > 0 {
            remarks.push(format!("The server stopped sampling, and was restarted, {} times. Is a counter shared between calls, or are answers cached?", pace.worn_out));
        }
        sessions.iter_mut().for_each(|session| session.link.hang_up());
        let deadline = Instant::now() + self.timeout.min(Duration::from_secs(3));
        // One that is only slow to exit leaves the others to show it.
        let lingering =
            sessions.iter_mut().filter_map(|session| session.link.outlasts(deadline).then_some(()));
        if lingering.count() == sessions.len() && !sessions.is_empty() {
            remarks.push("The server did not exit at the end of its input, and was killed.".into());
        }
        remarks
    }

    fn pace(&self) -> MutexGuard<'_, Pace> {
        lock(&self.pace)
    }

    fn startup(&self) -> Duration {
        6 * self.timeout
    }

    fn acquire(&self, opening: &Opening, role: Role) -> anyhow::Result<Session> {
        let Opening { revision, id, .. } = *opening;
        let declared = if revision.is_stateless() { Declared::Tools } else { opening.declared };
        let fits = |session: &Session| {
            (session.revision, session.declared) == (revision, declared)
                && !(id == IdStyle::Zero && session.has_used_zero && role != Role::Search)
        };
        let take = |pool: &Mutex<Vec<Session>>| {
            let mut pool = lock(pool);
            pool.iter().rposition(fits).map(|index| pool.remove(index))
        };
        let start = || Session::start(&self.address, revision, declared, self.timeout);
        take(&self.idle)
            .map_or_else(|| take(&self.warm).map_or_else(start, Ok)?.greet(self.startup()), Ok)
    }

    fn release(&self, session: Session) {
        if session.barren >= MAX_BARREN {
            self.pace().worn_out += 1;
        } else if !session.is_spent {
            lock(&self.idle).push(session);
        }
    }
}

fn is_fatal(violation: &Violation) -> bool {
    [Invariant::Crash, Invariant::NeverEnds]
        .iter()
        .any(|fatal| fatal.explain().code == violation.code)
}

/// One thread's way to the server.
pub(crate) struct Driver<'a> {
    server: &'a Server,
    role: Role,
    faults: MarkSet,
    audit: Audit,
    toolbox: Toolbox,
}

impl<'a> Driver<'a> {
    pub fn new(server: &'a Server) -> Self {
        let open = server.faults();
        let faults =
            MarkSet::ALL.without(Mark::ALL.iter().copied().filter(|mark| !open.contains(mark)));
        Self {
            server,
            role: Role::Search,
            faults,
            audit: Audit::default(),
            toolbox: Toolbox::new(&server.skipped),
        }
    }

    fn call(
        &mut self,
        target: &Target,
        mut opening: Opening,
        role: Role,
        marks: Marks,
        mut decide: impl FnMut(&mut Toolbox, Question<'_>) -> Step,
    ) -> anyhow::Result<Trial<Script>> {
        let Self { server, audit, toolbox, .. } = self;
        let lack = LACKS.iter().position(|&lack| lack == opening.declared);
        let _turn = lack
            .filter(|_| !opening.revision.is_stateless())
            .map(|index| lock(&server.rare[index]));
        let mut session = server.acquire(&opening, role)?;
        if opening.id == IdStyle::Zero && session.has_used_zero {
            opening.id = IdStyle::Digits;
        }
        session.link.next_call(&target.mirrored);
        let judge = Judge::new(audit, &target.manners, &opening.arguments);
        let mut call = Call::new(server, &mut session, role, judge);
        call.play(opening, marks, &mut |question| decide(toolbox, question))?;

        let Call { mut trial, was_sent_tools, .. } = call;
        let script = &trial.script;
        for Step { answer: Answer::Result(text) | Answer::Error(text), .. } in &script.answers {
            trial.digest = xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), trial.digest);
        }
        let is_barren = script.answers.is_empty() && script.opening.declared == Declared::Tools;
        session.barren = if is_barren { session.barren + 1 } else { 0 };
        let mut pace = server.pace();
        pace.runs += 1;
        pace.is_unbounded |= trial.find(Invariant::UnboundedLoop.explain().code).is_some();
        pace.loops += u64::from(was_sent_tools && !server.targets.is_empty());
        if session.is_spent && role == Role::Search {
            let last = script.answers.last().map(|step| &step.marks[..]).unwrap_or_default();
            pace.restarts.add(last.iter().copied().collect::<std::collections::BTreeSet<_>>());
        }
        drop(pace);
        if !trial.violations.is_empty() || !was_sent_tools || role == Role::Confirm {
            trial.stderr = session.link.stderr();
            trial
                .notes
                .push(("on", format!("{}, tool {}", script.opening.revision, script.opening.tool)));
            trial.rewrite(|text| server.conceal(text));
        }
        server.release(session);
        Ok(trial)
    }
}

impl Conductor for Driver<'_> {
    type Script = Script;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let (server, role) = (self.server, self.role);
        let faults = server.pace().allowed(role, self.faults);
        choices.allow(faults);
        choices.row("connection", 0);
        let target = server
            .targets
            .get(choices.below("target", server.targets.len()))
            .context("no tool to call")?;
        let declared =
            match choices.fault("capabilities", 8, &[(Mark::NoTools, 3), (Mark::NoSampling, 1)]) {
                Some(Mark::NoTools) => Declared::Sampling,
                Some(_) => Declared::Nothing,
                None => Declared::Tools,
            };
        // In a row of their own, to be dropped first: both make an attempt at shrinking slow.
        choices.row("habits", 0);
        let never_stops = choices.strikes(Mark::NeverStops, 10);
        let id = match choices.strikes(Mark::OddClientIds, 15) {
            true => choices.one_of("id", [IdStyle::Digits, IdStyle::Zero]),
            false => IdStyle::Number,
        };
        // The call adds the marks for its id and capabilities.
        let marks =
            choices.take_marks().into_iter().filter(|&mark| mark == Mark::NeverStops).collect();
        // Some SDKs take a cancel of id 0 for none, which is not the loop's doing.
        let faults = faults.without((id == IdStyle::Zero).then_some(Mark::Cancel));
        let mut actor = Actor::new(faults, never_stops);
        let opening = Opening { id, declared, ..target.opening.clone() };
        self.call(target, opening, role, marks, |toolbox, question| {
            if question.round == SHORT_RUN && actor.model.never_stops {
                let mut pace = server.pace();
                actor.model.never_stops = pace.affords_long_run(role);
                pace.long_runs += u64::from(actor.model.never_stops && role == Role::Search);
            }
            actor.answer(choices, toolbox, question)
        })
    }

    fn begin_shrinking(&mut self) {
        self.role = Role::Shrink;
    }

    fn replay(&mut self, script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        let Opening { revision, tool, .. } = &script.opening;
        let is_it =
            |target: &&Target| target.opening.revision == *revision && target.opening.tool == *tool;
        let Some(target) = self.server.targets.iter().find(is_it) else { return Ok(None) };
        let (mut steps, mut applies) = (script.answers.iter(), true);
        let trial = self.call(target, script.opening.clone(), Role::Confirm, Marks::new(), |toolbox, question| {
            toolbox.offered(question.params);
            let step = steps.next().cloned();
            // A tool may have been marked destructive since.
            applies &= !matches!(&step, Some(Step { answer: Answer::Result(reply), .. }) if toolbox.forbids(reply));
            step.filter(|_| applies).unwrap_or_else(|| Step::plain(Answer::Result(FINAL_ANSWER.into())))
        })?;
        Ok(applies.then_some(trial))
    }
}
