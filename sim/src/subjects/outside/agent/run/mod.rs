//! One run: a conversation of one or more turns.

mod aside;
mod held;
mod permissions;
mod requests;
mod suspicion;
mod timeline;

use std::{rc::Rc, time::Instant};

use anyhow::bail;
pub(super) use suspicion::{Progress, Suspicion};

use self::{
    held::{Held, Pause},
    permissions::Permissions,
};
use super::{
    Agent, Script,
    dialect::Verdict,
    endpoint::{Arrival, MAX_BYTES},
    program::Next,
    source::Source,
};
use crate::{
    actors::hosted::{Action, Input, Offered, Writer, is_upset, prompt_in},
    engine::{Event, Lane, Trial, Violation},
    formats::Provider,
    judge::{
        Invariant,
        agent::{Observer, advice},
    },
    mark::{Mark, MarkSet},
    subjects::outside::process::{excerpt, lock},
};

/// How a turn ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Answered,
    Failed(String),
    /// A worker's process ended.
    Exited,
    /// It fell silent, or was given up on.
    Silent,
    Killed,
    /// The run has shown all that it can.
    Abandoned,
}

/// What a run has shown.
pub(super) struct Outcome {
    pub trial: Trial<Script>,
    pub suspicion: Option<Suspicion>,
    pub progress: Progress,
    /// Whether a violation ended it, so that its faults were not followed to their end.
    pub was_cut_short: bool,
    pub last_ending: Ending,
    /// Whether the last that the agent was sent is a reply with calls.
    pub owes_results: bool,
    /// Whether any request offered a tool that the model may call.
    pub had_tools: bool,
    /// Why the conversation could not be loaded after a kill.
    pub load_error: Option<String>,
}

#[derive(Default)]
struct Turn {
    /// Those that offered tools, and all.
    requests: usize,
    all_requests: u64,
    replies: usize,
    /// The step that answered the last request.
    last: Option<Input>,
    /// How many more requests that step answers.
    repeats: usize,
    /// How many more requests for a summary fail.
    summary_errors: usize,
    /// When its first error was sent.
    failing_since: Option<Instant>,
    faults: MarkSet,
    is_cancelled: bool,
    ended_as_cancelled: bool,
    /// Whether the agent has said that it met a limit of its own.
    chose_to_stop: bool,
    /// Whether its last request was for something else than the turn, such as a check for loops.
    asked_aside: bool,
}

pub(super) struct Run<'a, 's> {
    agent: &'a mut Agent<'s>,
    source: &'a mut dyn Source,
    session: String,
    provider: Provider,
    writer: Writer,
    observer: Observer,
    trial: Trial<Script>,
    turn: Turn,
    held: Held,
    permissions: Permissions,
    /// Those of the last request that had any.
    tools: Vec<Rc<Offered>>,
    endings: Vec<Ending>,
    suspicion: Option<Suspicion>,
    /// Whether the history has been whole so far, with no cause to be otherwise but its length.
    watches_length: bool,
    /// Whether the next request shows if the conversation has outlived a kill.
    tests_memory: bool,
    load_error: Option<String>,
    has_summarised: bool,
    is_over: bool,
    /// Whether it has found something new. It then winds down, which leaves less to shrink.
    has_news: bool,
}

impl<'a, 's> Run<'a, 's> {
    pub fn play(agent: &'a mut Agent<'s>, source: &'a mut dyn Source) -> anyhow::Result<Outcome> {
        let mut run = Self {
            session: agent.new_session()?,
            observer: Observer::new(),
            agent,
            source,
            provider: Provider::default(),
            writer: Writer::default(),
            trial: Trial::default(),
            turn: Turn::default(),
            held: Held::default(),
            permissions: Permissions::default(),
            tools: Vec::new(),
            endings: Vec::new(),
            suspicion: None,
            watches_length: true,
            tests_memory: false,
            load_error: None,
            has_summarised: false,
            is_over: false,
            has_news: false,
        };
        while let Some(prompt) = run.source.prompt() {
            run.begin(prompt)?;
            let ending = run.take_turn()?;
            run.end(ending)?;
            if run.is_over || run.has_news || !run.agent.subject.converses() {
                break;
            }
        }
        Ok(run.finish())
    }

    fn begin(&mut self, prompt: Input) -> anyhow::Result<()> {
        let Action::Prompt(text) = &prompt.action else { return Ok(()) };
        if prompt.marks.contains(&Mark::KillBetweenTurns) && !self.endings.is_empty() {
            self.kill(Mark::KillBetweenTurns);
        }
        self.turn = Turn::default();
        self.permissions.begin_turn();
        let text = prompt_in(&self.session, text);
        self.observer.began(&text);
        self.agent.start()?;
        if self.agent.subject.converses() {
            self.agent.say(|dialect, out| dialect.prompt(&self.session, &text, out));
            self.trial.input(Event::note(Lane::User, Lane::Agent, format!("{text:?}")));
            self.trial.script.inputs.push(prompt);
        }
        Ok(())
    }

    fn take_turn(&mut self) -> anyhow::Result<Ending> {
        loop {
            let quiet = self.quiet_before_release();
            let program = self.agent.start()?;
            let next = quiet.map_or(Ok(None), |quiet| program.settle(quiet).map(Some))?;
            let ending = match next {
                Some(Next::Nothing) => self.release(),
                Some(next) => self.handle(next)?,
                None => {
                    let next = program.next()?;
                    self.handle(next)?
                }
            };
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    /// Returns how the turn has ended, if it has.
    fn handle(&mut self, next: Next) -> anyhow::Result<Option<Ending>> {
        Ok(match next {
            Next::Arrival(Arrival::Request(asked)) => {
                let before = self.turn.requests;
                let ending = self.request(asked)?;
                self.turn.asked_aside = self.turn.requests == before;
                if !self.turn.asked_aside {
                    self.judge_after_cancel("asks the model again");
                }
                ending
            }
            Next::Arrival(Arrival::Tool(call)) => {
                self.tool_started(call);
                None
            }
            Next::Arrival(Arrival::Line(line)) => {
                let verdict = self.agent.say(|dialect, out| dialect.hear(&line, out)).flatten();
                verdict.and_then(|verdict| self.heard(verdict))
            }
            Next::Arrival(Arrival::Stray(stray)) => {
                lock(&self.agent.shared.seen).note_stray(stray);
                None
            }
            Next::Arrival(Arrival::TooLarge) => {
                bail!("a request from the agent is over {} MiB", MAX_BYTES >> 20)
            }
            Next::Exit(_) if self.agent.subject.converses() => Some(Ending::Exited),
            Next::Exit(status) if status.success() => Some(Ending::Answered),
            Next::Exit(status) => Some(Ending::Failed(status.to_string())),
            Next::Nothing => Some(Ending::Silent),
        })
    }

    fn heard(&mut self, verdict: Verdict) -> Option<Ending> {
        match verdict {
            Verdict::Answer(_) => return Some(Ending::Answered),
            Verdict::Error(error) => return Some(Ending::Failed(error)),
            Verdict::Cancelled => {
                self.turn.ended_as_cancelled = true;
                return Some(Ending::Failed("cancelled".into()));
            }
            Verdict::Stopped(reason) => {
                self.turn.chose_to_stop = true;
                return Some(Ending::Failed(reason));
            }
            Verdict::Opened => self.held.pause = Some(Pause::Prompt),
            Verdict::NotLoaded(error) => {
                let error = excerpt(&error);
                self.trial.output(Event::note(Lane::Agent, Lane::User, error.clone()));
                if self.tests_memory {
                    lock(&self.agent.shared.seen).load_error = Some(error.clone());
                }
                self.load_error = Some(error);
            }
            Verdict::Asks(permission) => self.permission_asked(permission),
        }
        None
    }

    fn end(&mut self, ending: Ending) -> anyhow::Result<()> {
        let converses = self.agent.subject.converses();
        if self.trial.sampling_requests == 0 {
            return Err(self.agent.made_no_request(&ending));
        }
        let (to, gist) = match &ending {
            Ending::Answered if converses => (Lane::User, "answers".into()),
            Ending::Answered => (Lane::Agent, "exits with success".into()),
            Ending::Failed(_) if self.turn.ended_as_cancelled => {
                (Lane::User, "ends as cancelled".into())
            }
            Ending::Failed(error) if converses => (Lane::User, format!("fails: {error}")),
            Ending::Failed(status) => (Lane::Agent, format!("fails ({status})")),
            Ending::Exited => (Lane::Agent, "exits".into()),
            Ending::Silent => (Lane::Agent, "is silent".into()),
            Ending::Killed | Ending::Abandoned => (Lane::Agent, String::new()),
        };
        if !gist.is_empty() {
            let is_unprovoked = matches!(ending, Ending::Failed(_))
                && !self.is_over
                && !self.turn.faults.iter().any(is_upset);
            let own_error = (is_unprovoked && converses).then_some(Mark::OwnError);
            self.trial.output(Event::note(Lane::Agent, to, gist).marked(own_error));
        }
        self.judge_ending(&ending);
        self.judge_cancelled_turn(&ending);
        if self.agent.is_searching {
            let mut seen = lock(&self.agent.shared.seen);
            seen.note_ending(&ending, self.turn.is_cancelled);
            let had_no_tools = self.turn.requests == 0 && self.turn.all_requests > 0;
            seen.loses_tools |= self.tests_memory && had_no_tools && ending == Ending::Answered;
        }

        match ending {
            Ending::Killed => {}
            Ending::Answered | Ending::Failed(_) if converses => self.watch_after(&ending)?,
            _ => {
                self.is_over |= converses || matches!(ending, Ending::Silent | Ending::Abandoned);
                self.trial.stderr = self.agent.stop();
            }
        }
        self.endings.push(ending);
        Ok(())
    }

    fn finish(mut self) -> Outcome {
        if let Some(program) = &self.agent.program {
            self.trial.stderr = program.process.tail();
            program.process.clear_tail();
        }
        let inputs = &mut self.trial.script.inputs;
        // An answer at the end of a turn goes without saying.
        for index in (0..inputs.len()).rev() {
            if inputs[index] == Input::answer()
                && inputs.get(index + 1).is_none_or(Input::is_prompt)
            {
                inputs.remove(index);
            }
        }
        self.trial.digest =
            twox_hash::XxHash3_64::oneshot(&serde_json::to_vec(inputs).unwrap_or_default());
        Outcome {
            progress: Progress::of(&self.observer.calls, &self.endings),
            had_tools: !self.tools.is_empty(),
            load_error: self.load_error,
            trial: self.trial,
            suspicion: self.suspicion.filter(|_| !self.has_news),
            owes_results: self.turn.last.is_some_and(|last| !last.calls().is_empty()),
            was_cut_short: self.is_over || self.has_news,
            last_ending: self.endings.pop().unwrap_or(Ending::Abandoned),
        }
    }

    fn kill(&mut self, mark: Mark) {
        self.agent.stop();
        self.held = Held::default();
        self.observer.killed();
        self.permissions.killed(&self.observer.calls);
        self.tests_memory = self.endings.contains(&Ending::Answered);
        let gist = match self.agent.subject.acp {
            true => "is killed, and started again to load the conversation",
            false => "is killed, and started again",
        };
        self.trial.input(Event::note(Lane::Agent, Lane::Agent, gist).marked([mark]));
    }

    /// Blames the last event, unless the user allows that code.
    fn blame(&mut self, violation: Violation) {
        if !self.agent.subject.allow.contains(&violation.code)
            && self.trial.find(&violation.code).is_none()
        {
            self.has_news |= self.is_news(&violation.code);
            self.trial.blame(self.advised(violation));
        }
    }

    fn advised(&self, violation: Violation) -> Violation {
        Violation { advice: advice(&violation.code, self.trial.marks().collect()), ..violation }
    }

    /// Whether breaking this rule now would be a failure that the search does not know yet.
    fn is_news(&self, code: &str) -> bool {
        let faults: MarkSet = self.trial.marks().collect();
        self.agent.is_searching && !lock(&self.agent.shared.seen).knows(code, faults)
    }

    fn blame_observed(&mut self) {
        for violation in std::mem::take(&mut self.observer.violations) {
            self.blame(violation);
        }
    }

    fn blame_for(&mut self, invariant: Invariant, message: impl ToString) {
        self.blame(invariant.broken(message));
    }
}
