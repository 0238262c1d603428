//! One run, from its first request to its record.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Action, Answer, Audit, AuditEvent, Counters, Ending, Event, Loop, Millis, Reader, State, Task,
    Timeout, content,
    elicitation::is_yes,
    state::{Awaiting, sampler},
};
use crate::{
    admit::Rule,
    protocol::{Peer, RunId},
};

/// One run of a [`Loop`]. It owns no clock, socket, thread or random source.
///
/// After [`start`](Self::start) and after each [`handle`](Self::handle):
///
/// 1. carry out everything that [`poll`](Self::poll) returns, in order;
/// 2. wait for the next [`Event`], or until [`wake_at`](Self::wake_at) and send [`Event::Tick`].
///
/// [`Action::Finish`] ends it. See the [crate's page](crate) for a whole driver.
#[derive(Debug)]
pub struct Run {
    /// Under the task's ceilings.
    pub(super) config: Arc<Loop>,
    pub(crate) state: State,
    pub(super) actions: VecDeque<Action>,
    /// Code cannot be stored, so whoever resumes the run has to bring it again.
    #[doc(hidden)]
    pub reader: Option<Reader>,
}

/// The bytes given to [`Run::resume`] are not a run that this release can read.
#[derive(Debug, thiserror::Error)]
#[error("the suspended run is damaged, or from a later release")]
pub struct ResumeError;

impl Run {
    /// Starts `task` for `peer`. A client that cannot sample ends it at once.
    pub fn start(config: Arc<Loop>, mut task: Task, peer: Peer, id: RunId, now: Millis) -> Self {
        let config = task.settings.tighten(config);
        let sampler = sampler(peer, task.server_sampler);
        let lacking = lacking(sampler, task.has_fallback_prompt());
        let fallback =
            task.fallback_prompt.take().filter(|_| lacking.is_none() && !sampler.accepts_tools());
        let frame = match &fallback {
            Some(prompt) => task.plain_frame(prompt),
            None => task.take_frame(config.mode),
        };
        let state = State {
            id,
            peer,
            plain: fallback.is_some(),
            server_sampler: task.server_sampler,
            commits: Vec::new(),
            principal: task.principal,
            goal: task.prompt,
            fallback_answer: task.fallback_answer,
            policy_version: config.policy.version.clone(),
            policy_owner: config.policy.owner.clone(),
            started: now,
            deadline: now.saturating_add(config.policy.budget.deadline_ms),
            now,
            next_key: 0,
            counters: Counters { depth: 1, ..Counters::default() },
            calls_per_tool: Default::default(),
            context_tokens: 0,
            tasks: task.tasks,
            trust: task.trust,
            has_unreported_commit: false,
            conversation: task.conversation,
            settings: task.settings,
            declined: 0,
            question: None,
            media_left: config
                .policy
                .budget
                .max_media_bytes
                .saturating_sub(content::media_bytes(&frame.history)),
            renamed_ids: Vec::new(),
            frame,
            parents: Vec::new(),
            awaiting: Awaiting::Nothing,
        };
        let mut run = Self { reader: task.reader, ..Self::from_state(config, state) };
        match lacking {
            Some(rule) => run.end(Ending::Unsupported(rule)),
            None => run.request(),
        }
        run
    }

    /// Tells the run what happened at `now`. Timeouts that are due by then come first.
    pub fn handle(&mut self, now: Millis, event: Event<'_>) {
        self.state.now = self.state.now.max(now);
        if self.wake_at().is_some_and(|at| at <= self.state.now) {
            let seen = self.actions.len();
            self.expire();
            // The driver cannot be answering what the timeout has only now led to.
            if event.key().is_some_and(|key| {
                self.actions.iter().skip(seen).any(|action| action.asks() == Some(key))
            }) {
                return;
            }
        }
        match event {
            _ if self.wake_at().is_none() => {}
            Event::Reply { request, result, .. } if self.is_question(request) => {
                self.elicited(request, Some(is_yes(result)));
            }
            Event::Failed { request, .. } if self.is_question(request) => {
                self.elicited(request, Some(false));
            }
            Event::Unanswered { request } if self.is_question(request) => {
                self.elicited(request, None)
            }
            // The reply is still with the client, and can be fetched again.
            Event::Unanswered { request } if self.is_fetch(request) => {}
            Event::Reply { request, result, usage } => self.reply(request, result, usage),
            Event::Failed { request, failure } => self.failed(request, failure),
            Event::Unanswered { request } => self.unanswered(request),
            Event::Approval { call, granted } => self.approval(call, granted),
            Event::ToolDone { call, result } => self.tool_done(call, result),
            Event::Cancel => self.end(Ending::Cancelled),
            Event::Disconnect => self.end(Ending::Disconnected),
            Event::Tick => {}
        }
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to send [`Event::Tick`] if nothing else happens. `None` once the run has ended.
    pub fn wake_at(&self) -> Option<Millis> {
        self.state.wake_at()
    }

    /// The run as bytes, without any action that has not been polled. They are not protected:
    /// keep them on the server, or use [`binding::stateless`](crate::binding::stateless).
    pub fn suspend(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.state.expected_bytes());
        bytes.push(State::VERSION);
        self.state.append_to(bytes).unwrap_or_default()
    }

    /// Continues from [`suspend`](Self::suspend), in this process or another.
    pub fn resume(config: Arc<Loop>, bytes: &[u8]) -> Result<Self, ResumeError> {
        let [version, state @ ..] = bytes else { return Err(ResumeError) };
        let state = State::read(*version, state).filter(State::is_plausible);
        state.map(|state| Self::from_state(config, state)).ok_or(ResumeError)
    }

    pub(crate) fn from_state(config: Arc<Loop>, state: State) -> Self {
        let config = state.settings.tighten(config);
        Self { config, state, actions: VecDeque::with_capacity(6), reader: None }
    }

    pub(crate) fn config(&self) -> &Loop {
        &self.config
    }

    fn expire(&mut self) {
        match self.state.awaiting {
            _ if self.state.now >= self.state.deadline => {
                self.end(Ending::TimedOut(Timeout::Deadline))
            }
            Awaiting::Calls(_) => self.expire_calls(),
            Awaiting::Backoff { .. } => self.request(),
            _ => self.end(Ending::TimedOut(Timeout::Request)),
        }
    }

    pub(super) fn end(&mut self, reason: Ending) {
        self.finish(reason, None);
    }

    /// Cancels whatever is in flight and writes the record.
    pub(super) fn finish(&mut self, reason: Ending, answer: Option<Answer>) {
        match std::mem::take(&mut self.state.awaiting) {
            Awaiting::Reply { request, .. } if reason != Ending::Disconnected => {
                self.actions.push_back(Action::CancelRequest(request));
            }
            // Nobody is there to be told.
            Awaiting::Calls(_)
                if self.state.question.is_some() && reason == Ending::Disconnected => {}
            Awaiting::Calls(turn) => self.abort_calls(&turn),
            _ => {}
        }
        self.close_question();
        self.abort_nested_calls();
        let record = self.state.record(reason, answer, self.state.now);
        self.actions.push_back(Action::Finish(Box::new(record)));
    }

    pub(super) fn audit(&mut self, event: AuditEvent) {
        self.actions.push_back(Action::Audit(Audit { run: self.state.id, event }));
    }
}

/// The first thing that `peer` lacks for a run, which may be one without tools if `plain_will_do`.
pub(crate) fn lacking(peer: Peer, plain_will_do: bool) -> Option<Rule> {
    if !peer.revision.has_tools() && !plain_will_do {
        Some(Rule::ProtocolVersion)
    } else if !peer.capabilities.sampling {
        Some(Rule::MissingSamplingCapability)
    } else {
        (!peer.capabilities.tools && !plain_will_do).then_some(Rule::MissingToolsCapability)
    }
}
