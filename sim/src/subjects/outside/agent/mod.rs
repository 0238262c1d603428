//! Plays the provider, the user and the tools to an agent.

mod acp;
mod dialect;
mod endpoint;
mod environment;
mod opening;
mod program;
mod run;
mod script;
mod seen;
mod source;
mod stock;
mod upgrade;

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    sync::Mutex,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use samploop::protocol::Document;
pub(crate) use script::Script;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
pub(crate) use upgrade::upgrade;

use self::{
    acp::{Acp, Memory},
    dialect::{Dialect, Worker},
    opening::Opening,
    program::Program,
    run::{Ending, Outcome, Run},
    seen::Seen,
    source::{Planned, Saved, Source},
    stock::Additions,
};
use super::{
    consent::Consent,
    process::{excerpt, lock},
    tools,
};
use crate::{
    actors::hosted::{
        Aim, KILLS, OF_PERMISSIONS, OF_SUMMARIES, OPENING, Offered, Planner, Powers, Scenario,
    },
    engine::{Cause, Tester, Trial, choice::Choices},
    formats::{Request, Tool},
    judge::Invariant,
    mark::Mark,
};

const MAX_KNOWN_TOOLS: usize = 1024;
const MAX_TRIED: usize = 64;
/// A worker and its folder keep every conversation, so they are renewed after this many.
const MAX_SESSIONS: u64 = 2_000;
/// A coding agent keeps far more for each, such as a connection to the tools.
const MAX_ACP_SESSIONS: u64 = 40;

/// An agent, and how it is driven.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub command: Vec<String>,
    #[serde(flatten)]
    pub consent: Consent,
    #[serde(default)]
    pub worker: bool,
    #[serde(default)]
    pub cancel: bool,
    #[serde(default)]
    pub acp: bool,
    pub max_requests: u64,
    /// Codes that do not end a run.
    pub allow: Vec<String>,
}

impl Subject {
    pub fn converses(&self) -> bool {
        self.worker || self.acp
    }
}

/// What the search and the shrinking have in common.
#[derive(Default)]
pub(crate) struct Shared {
    pub seen: Mutex<Seen>,
    /// Whether there is time for the faults that take seconds.
    may_wait: bool,
    /// Whether the agent is expected to stop a model that never does.
    expects_limit: bool,
    opening: Mutex<Option<Opening>>,
}

impl Shared {
    pub fn new(may_wait: bool, expects_limit: bool) -> Self {
        Self { may_wait, expects_limit, ..Self::default() }
    }
}

pub(crate) struct Agent<'a> {
    subject: &'a Subject,
    timeout: Duration,
    shared: &'a Shared,
    /// The place of the next run in the search.
    place: Option<u64>,
    /// Whether the run at hand is the actors', and no script's.
    is_searching: bool,
    program: Option<Program>,
    dialect: Option<Box<dyn Dialect>>,
    folder: Option<TempDir>,
    sessions: u64,
    memory: Rc<RefCell<Memory>>,
    opening: Opening,
    /// The latest tries at shrinking, since the next round of tries repeats many.
    tried: VecDeque<(Script, Trial<Script>)>,
    /// Inputs are slow to make, so each definition's are kept from run to run.
    known_tools: BTreeMap<(String, bool), Option<Rc<Offered>>>,
    /// By the name of the tool.
    additions: BTreeMap<String, Additions>,
}

impl<'a> Agent<'a> {
    pub fn new(subject: &'a Subject, timeout: Duration, shared: &'a Shared) -> Self {
        Self {
            subject,
            timeout,
            shared,
            place: None,
            is_searching: false,
            program: None,
            dialect: None,
            folder: None,
            sessions: 0,
            memory: Rc::default(),
            opening: Opening::default(),
            tried: VecDeque::new(),
            known_tools: BTreeMap::new(),
            additions: BTreeMap::new(),
        }
    }

    fn new_session(&mut self) -> anyhow::Result<String> {
        let limit = if self.subject.acp { MAX_ACP_SESSIONS } else { MAX_SESSIONS };
        self.memory.borrow_mut().session_ids.clear();
        if !self.subject.converses() || self.sessions.is_multiple_of(limit) {
            self.stop();
            self.folder = Some(TempDir::new().context("cannot make a folder for sessions")?);
        }
        self.sessions += 1;
        Ok(format!("s{}", self.sessions))
    }

    /// The running program, which is started if there is none.
    fn start(&mut self) -> anyhow::Result<&mut Program> {
        let program = match self.program.take() {
            Some(program) => program,
            None => {
                let folder = self.folder.as_ref().context("no folder for sessions")?.path();
                let program = Program::start(self.subject, folder, self.timeout)?;
                self.dialect = self.subject.worker.then(|| Box::new(Worker::default()) as _);
                if let Some(work) = program.folder.clone() {
                    let (url, memory) = (program.tools_url(), self.memory.clone());
                    let acp = Acp::new(work, url, self.opening.insists_on_stdio, memory);
                    self.dialect = Some(Box::new(acp));
                }
                program
            }
        };
        Ok(self.program.insert(program))
    }

    /// Kills the program, and returns the last that it printed.
    fn stop(&mut self) -> String {
        self.program.take().map(|program| program.process.tail()).unwrap_or_default()
    }

    /// Lets the dialect speak, if there is one.
    fn say<T>(&mut self, speak: impl FnOnce(&mut dyn Dialect, &mut Vec<String>) -> T) -> Option<T> {
        let (program, mut lines) = (self.program.as_mut()?, Vec::new());
        let outcome = speak(self.dialect.as_deref_mut()?, &mut lines);
        lines.iter().for_each(|line| program.write_line(line));
        Some(outcome)
    }

    /// Those of the request's tools that the model may call.
    fn callable(&mut self, request: &Request) -> Vec<Rc<Offered>> {
        if self.known_tools.len() >= MAX_KNOWN_TOOLS {
            self.known_tools.clear();
        }
        let mut vet = |tool: &Tool| {
            let consent = &self.subject.consent;
            let is_stock = tools::is_stock(&tool.name);
            let is_allowed = if is_stock {
                !consent.skip_tool.contains(&tool.name)
            } else {
                let definition = Document::parse(&tool.definition);
                !self.subject.acp && definition.is_ok_and(|it| consent.allows(it.root()))
            };
            let served = stock::as_served(tool);
            let offered =
                is_allowed.then(|| Offered::new(served.as_ref().unwrap_or(tool))).flatten();
            self.additions.extend(Additions::of(tool).map(|added| (tool.name.clone(), added)));
            let mut seen = lock(&self.shared.seen);
            seen.offered.insert(tool.name.clone());
            seen.withheld
                .extend((offered.is_none() && !self.subject.acp).then(|| tool.name.clone()));
            seen.may_call |= offered.is_some();
            seen.aim.served.extend(is_stock.then(|| (tool.name.clone(), true)));
            offered.map(Rc::new)
        };
        let known = |tool: &Tool| {
            let key = (tool.definition.clone(), tool.strict);
            self.known_tools.entry(key).or_insert_with(|| vet(tool)).clone()
        };
        request.tools.iter().filter_map(known).collect()
    }

    fn run(&mut self, source: &mut dyn Source, is_searching: bool) -> anyhow::Result<Outcome> {
        if !self.subject.acp {
            return self.run_once(source, is_searching);
        }
        self.choose_opening()?;
        let outcome = self.run_once(source, is_searching)?;
        if !outcome.had_tools {
            self.wait_longer_from_now_on();
        }
        Ok(outcome)
    }

    fn run_once(&mut self, source: &mut dyn Source, is_searching: bool) -> anyhow::Result<Outcome> {
        self.is_searching = is_searching;
        Run::play(self, source).inspect_err(|_| drop(self.stop()))
    }

    /// Makes the run's suspicion a violation if a second run confirms it, or if it `is_trusted`.
    fn follow_up(&mut self, outcome: &mut Outcome, is_trusted: bool) -> anyhow::Result<()> {
        let Some(suspicion) = outcome.suspicion.take() else { return Ok(()) };
        let plain = &mut Saved::new(&suspicion.plain.inputs);
        if is_trusted || self.run(plain, false)?.progress.confirms(&suspicion) {
            outcome.trial.script = suspicion.script;
            outcome.trial.violations.push((suspicion.violation, suspicion.events));
            outcome.was_cut_short = true;
        } else {
            lock(&self.shared.seen).refusing.extend(suspicion.refusing);
        }
        Ok(())
    }

    /// Says why the agent cannot be driven, if its first run shows that.
    fn vet(&self, outcome: &Outcome) -> anyhow::Result<()> {
        let trial = &outcome.trial;
        let seen = lock(&self.shared.seen);
        let (may_call, offered) = (seen.may_call, Vec::from_iter(seen.offered.iter().cloned()));
        drop(seen);
        // Silence after calls is a tool that hangs, which is a failure like any other.
        if outcome.last_ending == Ending::Silent
            && !outcome.owes_results
            && trial.find(Invariant::NeverEnds.explain().code).is_some()
        {
            let cause = match self.subject.converses() {
                true if self.subject.acp => "the agent did not answer a plain session/prompt",
                true => {
                    "the agent did not end a plain turn. It has to print a line with its session and an answer or an error, and flush it"
                }
                false => {
                    "the agent did not exit after a plain answer. Give it one task to do and exit, use --worker, or raise --timeout"
                }
            };
            return Err(unusable(cause, &trial.stderr));
        }
        if !may_call && trial.violations.is_empty() {
            ensure!(offered.is_empty(), self.subject.consent.refusal(&offered));
            let cause = "the agent never offered the model a tool that it can call. Give it a task with function tools";
            return Err(unusable(cause, &trial.stderr));
        }
        Ok(())
    }

    fn made_no_request(&mut self, ending: &Ending) -> anyhow::Error {
        let what = match ending {
            Ending::Silent => "the agent sent no request to a model in time (--timeout)".into(),
            Ending::Failed(error) => {
                format!("the agent ended ({}) without a request to a model", excerpt(error))
            }
            _ => "the agent ended without a request to a model".into(),
        };
        let has_no_session = self.subject.acp && self.memory.borrow().session_ids.is_empty();
        if has_no_session && matches!(ending, Ending::Failed(_)) {
            return unusable(&what, &self.stop());
        }
        let task = match self.subject.converses() {
            true if self.subject.acp => {
                "speak ACP on its standard input and output. It starts in an empty folder"
            }
            true => r#"take a turn for each line {"session":…,"prompt":…} of its input"#,
            false => "take its task from its arguments, as it gets no input",
        };
        // A request that was not served is the likelier cause.
        let advice = lock(&self.shared.seen).strays().unwrap_or_else(|| {
            format!("It has to read OPENAI_BASE_URL or another provider's base URL, and {task}")
        });
        unusable(&format!("{what}. {advice}"), &self.stop())
    }
}

/// A replay that never got to its fault does not show that the failure is gone.
fn ensure_played(script: &Script, outcome: &Outcome) -> anyhow::Result<()> {
    if let Some(error) = &outcome.load_error {
        bail!("these steps show nothing, since {error}");
    }
    let is_missed =
        |&mark: &_| script.faults().contains(mark) && outcome.trial.marks().all(|it| it != mark);
    ensure!(
        !OF_PERMISSIONS.iter().any(is_missed),
        "these steps show nothing, since the agent did not ask for permission"
    );
    Ok(())
}

fn unusable(cause: &str, output: &str) -> anyhow::Error {
    match output {
        "" => anyhow!("{cause}."),
        _ => anyhow!("{cause}. Its last output was:\n{output}"),
    }
}

impl Tester for Agent<'_> {
    type Script = Script;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        if let Some(place) = self.place.filter(|&place| place < OPENING) {
            *choices = Choices::seeded(place);
        }
        let aim = Aim { place: self.place, ..lock(&self.shared.seen).aim.clone() };
        let scenario = aim.scenario(choices);
        let powers = Powers {
            converses: self.subject.converses(),
            cancels: self.subject.cancel,
            waits: self.shared.may_wait,
            never_stops: self.shared.expects_limit,
        };
        let mut source = Planned { planner: Planner::new(choices, scenario, aim, powers), choices };
        let mut outcome = self.run(&mut source, true)?;
        if scenario == Scenario::Plain {
            self.vet(&outcome)?;
        }
        self.follow_up(&mut outcome, false)?;
        let mut seen = lock(&self.shared.seen);
        seen.note_run(&outcome, source.planner.applicable);
        outcome.trial.violations.retain(|(violation, _)| !seen.has_reported_once(&violation.code));
        Ok(outcome.trial)
    }

    fn replay(&mut self, script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        let tried = self
            .tried
            .iter()
            .find(|(it, _)| it.inputs == script.inputs && it.compares == script.compares);
        if let Some((_, trial)) = tried.filter(|_| script.is_candidate) {
            return Ok(Some(trial.clone()));
        }
        let mut source = Saved::new(&script.inputs);
        let mut outcome = self.run(&mut source, false)?;
        if script.compares {
            // A candidate comes from a script that the second run has already confirmed.
            self.follow_up(&mut outcome, script.is_candidate)?;
        }
        if !script.is_candidate && outcome.trial.violations.is_empty() {
            ensure_played(script, &outcome)?;
        }
        let trial = outcome.trial;
        let has_replies = |script: &Script| script.inputs.iter().any(|input| !input.is_prompt());
        if let Some((violation, _)) = trial.violations.first()
            && trial.sampling_requests == 1
            && outcome.was_cut_short
            && has_replies(script)
            && !has_replies(&trial.script)
        {
            bail!("no step could be played, as the agent's first request is refused: {violation}");
        }
        if script.is_candidate {
            self.tried.push_front((script.clone(), trial.clone()));
            self.tried.truncate(MAX_TRIED);
        }
        // Without its tool a script shows nothing, which is not the same as showing no failure.
        let has_called = trial.script.inputs.iter().any(|input| !input.calls().is_empty());
        Ok((has_called || !source.missed_a_tool).then_some(trial))
    }

    fn move_to(&mut self, place: u64) {
        self.place = Some(place);
    }

    fn found(&mut self, cause: &mut Cause) {
        // Where a window cuts depends on every message, so most faults only move the cut.
        if cause.faults.contains(Mark::LongConversation) {
            let trims = [Mark::LongConversation, Mark::ContextOverflow];
            let telling = trims.into_iter().chain(OF_SUMMARIES).chain(KILLS);
            cause.faults = telling.filter(|&mark| cause.faults.contains(mark)).collect();
        }
        lock(&self.shared.seen).note_failure(&cause.violation.code, cause.faults);
    }

    fn smaller(&self, script: &Script, nth: usize) -> Option<Script> {
        script.smaller().nth(nth)
    }
}
