//! What one run must be doing, given what it has been sent.

use compact_str::CompactString;
use rustc_hash::FxHashSet;
use samploop::{
    Ending, Mode, ToolResult,
    admit::Rule,
    machine::{Failure, Millis, ReplyOutcome, Timeout, Usage},
    policy::Limit,
    protocol::{Json, Peer, RunId},
};
use smallvec::SmallVec;

use super::{
    Shared, Verdict,
    answer::{Final, Misfit},
    audit::AuditLog,
    retry::States,
    turn::Turn,
};
use crate::{
    actors::{
        Response,
        model::{Turn as Reply, VENDOR_STOP},
        server::{Exposure, stock},
    },
    judge::{ensure, reference::stop::is_broken_off},
    mark::Mark,
};

pub(super) struct Run {
    pub number: usize,
    pub id: Option<RunId>,
    pub prompt: String,
    pub principal: CompactString,
    pub peer: Peer,
    pub started: Millis,
    pub deadline: Millis,
    /// Whether it runs on the fallback prompt.
    pub plain: bool,
    pub exposure: Exposure,
    /// Whether a commit has started since the outermost loop's last whole round.
    pub has_unreported_commit: bool,
    /// How many forms have come to a no.
    pub declined: u8,
    /// The innermost loop, and those around it from the outermost.
    pub frame: Frame,
    pub parents: Vec<Frame>,
    pub used: Used,
    /// Calls, by the tool's place in the catalog.
    pub per_tool: SmallVec<[u64; 8]>,
    pub context_tokens: u64,
    pub media_left: u64,
    /// Each commit that has started, as aborted until it ends.
    pub commits: Vec<(CompactString, samploop::machine::Execution)>,
    pub renamed: Vec<(String, String)>,
    pub handles: SmallVec<[u64; 4]>,
    /// How many requests and forms it has sent.
    pub asked: u64,
    pub open_request: Option<OpenRequest>,
    pub backoff: Option<Millis>,
    /// The ending that it has been given cause for, and then has had.
    pub due: Option<Ending>,
    pub ended: bool,
    pub answer: Option<Final>,
    pub misfit: Option<Misfit>,
    /// The stop reason for which a reply has to be rejected.
    pub bad_stop: Option<String>,
    /// The id of the outer request that awaits a response, and of one that no longer does.
    pub call: Option<CompactString>,
    pub withdrawn: Option<CompactString>,
    pub owed_cancel: Option<CompactString>,
    pub owed_aborts: Vec<u64>,
    /// The commit that has yet to name what the run has read.
    pub owed_sources: Option<u64>,
    pub states: States,
    pub log: AuditLog,
}

/// One loop's conversation.
#[derive(Default)]
pub(super) struct Frame {
    pub prompt: String,
    /// The `messages` of its last request, and how many.
    pub history: String,
    pub messages: usize,
    pub ids: FxHashSet<CompactString>,
    pub mode: Mode,
    pub turn: Option<Turn>,
    /// The nested tool that started it.
    pub tool: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Used {
    pub requests: u64,
    pub retries: u64,
    pub tool_calls: u64,
    pub refused_calls: u64,
    pub tokens: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub spend: u64,
    pub depth: u64,
}

/// A request that awaits its reply.
pub(super) struct OpenRequest {
    pub id: CompactString,
    pub expires: Millis,
    pub forced_by: Option<Limit>,
    /// If it is a form, the place of the use that it is about.
    pub form: Option<usize>,
}

impl Run {
    pub fn new(
        shared: &Shared,
        number: usize,
        prompt: &str,
        principal: &str,
        peer: Peer,
        call: &str,
        replica: usize,
    ) -> Self {
        let scenario = &shared.setup.scenario;
        let (has_tools, samples) =
            (peer.revision.has_tools() && peer.capabilities.tools, peer.capabilities.sampling);
        let plain = !has_tools && samples && scenario.fallback_prompt;
        let lacking = match peer.revision.has_tools() || scenario.fallback_prompt {
            _ if has_tools || plain => None,
            false => Some(Rule::ProtocolVersion),
            true if samples => Some(Rule::MissingToolsCapability),
            true => Some(Rule::MissingSamplingCapability),
        };
        let seeded = shared.setup.history.as_ref().filter(|_| !plain);
        let frame = Frame {
            prompt: if plain { [stock::FALLBACK_PREFIX, prompt].concat() } else { prompt.into() },
            ids: seeded.iter().flat_map(|seeded| seeded.ids.iter().cloned()).collect(),
            mode: if plain { Mode::None } else { scenario.mode },
            ..Frame::default()
        };
        let prompt_media: usize =
            scenario.task.images.iter().map(|bytes| bytes.div_ceil(3) * 4).sum();
        let mut exposure =
            shared.setup.history.as_ref().map(|it| it.exposure.clone()).unwrap_or_default();
        exposure.untrusted.extend(scenario.task.untrusted_prompt.then(|| "the prompt".into()));
        Self {
            number,
            id: None,
            prompt: prompt.into(),
            principal: principal.into(),
            peer,
            started: shared.now,
            deadline: shared.now.saturating_add(scenario.budget.deadline_ms),
            plain,
            exposure,
            has_unreported_commit: false,
            declined: 0,
            frame,
            parents: Vec::new(),
            used: Used { depth: 1, ..Used::default() },
            per_tool: smallvec::smallvec![0; shared.setup.tools.len()],
            context_tokens: 0,
            media_left: scenario.budget.max_media_bytes.saturating_sub(prompt_media as u64),
            commits: Vec::new(),
            renamed: Vec::new(),
            handles: SmallVec::new(),
            asked: 0,
            open_request: None,
            backoff: None,
            due: lacking.map(Ending::Unsupported),
            ended: false,
            answer: None,
            misfit: None,
            bad_stop: None,
            call: Some(call.into()),
            withdrawn: None,
            owed_cancel: None,
            owed_aborts: Vec::new(),
            owed_sources: None,
            states: States::on(replica),
            log: AuditLog::default(),
        }
    }

    pub fn is_live(&self) -> bool {
        !self.ended && self.due.is_none() && !self.states.has_lost_turn()
    }

    pub fn is_called(&self, id: Json<'_>) -> bool {
        self.call.as_deref() == Some(id.raw())
    }

    /// Whether it waits for a tool or an approval.
    pub fn is_busy(&self) -> bool {
        self.frame.turn.as_ref().is_some_and(Turn::is_busy)
    }

    pub fn depth(&self) -> u64 {
        self.parents.len() as u64 + 1
    }

    /// How many more requests the innermost loop may send after spending `cost`, and what says so.
    pub fn requests_left(&self, shared: &Shared, cost: u64) -> (u64, Limit) {
        let budget = &shared.setup.scenario.budget;
        let tokens = u128::from(shared.max_tokens() + self.context_tokens);
        let fits = |max: u64, used: u64, each: u128| {
            max.checked_sub(used)
                .map_or(0, |left| u128::from(left).checked_div(each).unwrap_or(u64::MAX.into()))
        };
        let mut least = (fits(budget.max_requests, self.used.requests, 1), Limit::Requests);
        for other in [
            (fits(budget.max_total_tokens, self.used.tokens, tokens), Limit::Tokens),
            (
                fits(
                    budget.max_spend,
                    self.used.spend + cost,
                    tokens * u128::from(budget.token_price),
                ),
                Limit::Spend,
            ),
        ] {
            if other.0 < least.0 {
                least = other;
            }
        }
        ((least.0 as u64).saturating_sub(self.parents.len() as u64), least.1)
    }

    pub fn pass_time(&mut self, shared: &mut Shared) {
        let now = shared.now;
        if !self.is_live() {
            return;
        }
        match &self.open_request {
            Some(open) if self.peer.revision.is_stateless() => {
                if now >= open.expires.min(self.deadline) {
                    self.must_end(Ending::Abandoned);
                }
            }
            _ if now >= self.deadline => self.must_end(Ending::TimedOut(Timeout::Deadline)),
            Some(open) if now >= open.expires => match open.form {
                Some(index) => self.form_expired(shared, index),
                None => self.must_end(Ending::TimedOut(Timeout::Request)),
            },
            _ => {
                self.backoff = self.backoff.filter(|&until| now < until);
                self.expire_calls(shared);
            }
        }
    }

    /// The caller is gone.
    pub fn withdraw(&mut self, shared: &Shared, ending: Ending) {
        self.withdrawn = self.call.take();
        self.states.answered(shared, None);
        if self.is_live() {
            self.must_end(ending);
        }
    }

    pub fn must_end(&mut self, ending: Ending) {
        self.due = Some(ending);
        let cancellable = !self.peer.revision.is_stateless() && ending != Ending::Disconnected;
        self.owed_cancel = self.open_request.take().filter(|_| cancellable).map(|open| open.id);
        if ending != Ending::Abandoned {
            self.abort_calls();
        }
    }

    pub fn respond(
        &mut self,
        shared: &mut Shared,
        request: u64,
        response: &Response,
        result: Json<'_>,
    ) {
        let awaited = self.is_live() && request + 1 == self.asked;
        let Some(open) = self.open_request.take_if(|_| awaited) else {
            return shared.reached.push(Mark::IgnoredLate);
        };
        if let Some(index) = open.form {
            return self.form_answered(shared, index, response);
        }
        match *response {
            Response::Reply(ref reply, usage) => {
                self.reply(shared, reply, usage, result, open.forced_by)
            }
            Response::Missing | Response::Form(_) => {
                self.log.expect_no_reply(ReplyOutcome::Unanswered)
            }
            Response::Error(Failure::Denied) => {
                self.log.expect_no_reply(ReplyOutcome::Denied);
                self.must_end(Ending::Denied);
            }
            Response::Error(failure) => {
                self.log.expect_no_reply(ReplyOutcome::Failed);
                let until = match failure {
                    Failure::Busy { retry_after_ms } => {
                        Some(shared.now.saturating_add(retry_after_ms))
                    }
                    Failure::Provider => (self.used.retries
                        < shared.setup.scenario.budget.max_retries)
                        .then_some(shared.now),
                    _ => None,
                };
                match until
                    .filter(|&until| until < self.deadline && self.requests_left(shared, 0).0 > 0)
                {
                    Some(until) => {
                        self.used.retries += u64::from(failure == Failure::Provider);
                        self.backoff = Some(until).filter(|&until| until > shared.now);
                        shared.reached.push(Mark::Retried);
                    }
                    None => self.must_end(Ending::ProviderError),
                }
            }
        }
    }

    fn reply(
        &mut self,
        shared: &mut Shared,
        reply: &Reply,
        usage: Option<Usage>,
        result: Json<'_>,
        forced_by: Option<Limit>,
    ) {
        let scenario = &shared.setup.scenario;
        if let Some(usage) = usage {
            self.context_tokens = usage.input_tokens + usage.output_tokens;
            self.used.tokens = self.used.tokens + self.context_tokens - shared.max_tokens();
            self.used.spend += self.context_tokens * scenario.budget.token_price;
            self.used.spend -= shared.max_tokens() * scenario.budget.token_price;
        }
        if self.used.bytes_in + result.raw().len() as u64 > scenario.budget.max_bytes_in {
            self.log.expect_no_reply(ReplyOutcome::TooLarge);
            return self.must_end(Ending::Exhausted(Limit::BytesIn));
        }
        self.used.bytes_in += result.raw().len() as u64;
        let broken = match *reply {
            Reply::Untrustworthy(rule) => Some(rule),
            Reply::VendorAnswer if !scenario.vendor_stop => Some(Rule::UnfinishedAnswer),
            _ => None,
        };
        let decision = broken.map_or(ReplyOutcome::Accepted, ReplyOutcome::Rejected);
        self.log.expect_reply(shared, decision, result);
        let [content, stop] = result.fields(["content", "stopReason"]);
        let is_cause = |word: &String| match broken {
            Some(Rule::TruncatedCall | Rule::ToolStopWithoutUse) => true,
            Some(Rule::UnfinishedAnswer) if word == VENDOR_STOP => !scenario.vendor_stop,
            Some(Rule::UnfinishedAnswer) => is_broken_off(word),
            _ => false,
        };
        self.bad_stop = stop.as_str().map(String::from).filter(is_cause);
        match (broken, reply) {
            (Some(rule), _) => self.must_end(Ending::Rejected(rule)),
            (_, Reply::Uses(valid)) => self.begin_turn(shared, content, valid),
            _ if self.parents.is_empty() => self.answered(shared, reply, content.raw(), forced_by),
            _ => {
                let texts: Vec<_> =
                    content.one_or_many().filter_map(|block| block.get("text").as_str()).collect();
                self.nested_answer(shared, ToolResult::Text(texts.join("\n")));
            }
        }
    }

    pub fn settled(&mut self, shared: &mut Shared, wake_at: Option<Millis>) -> Verdict {
        let number = self.number;
        let due = self.due.filter(|_| !self.ended).map_or("", Ending::name);
        ensure!(due.is_empty(), NeverEnds, "run {number} has to end now ({due}), and goes on");
        ensure!(
            self.owed_cancel.is_none(),
            LeftRunning,
            "run {number} is over, and its request is not cancelled"
        );
        ensure!(self.owed_aborts.is_empty(), LeftRunning, "a call of run {number} is left running");
        ensure!(self.owed_sources.is_none(), WrongRequest, "a commit does not say what was read");
        ensure!(
            !self.ended || self.call.is_none(),
            NeverEnds,
            "run {number} has ended, and its call is not answered"
        );
        self.log.settled(shared);
        if !self.is_live() {
            return Ok(());
        }
        let waits = self.open_request.as_ref().map(|open| open.expires).or(self.backoff);
        let until = match waits {
            Some(until) => until,
            None => self.calls_settled(shared)?,
        };
        ensure!(
            wake_at.is_some_and(|at| at <= until.min(self.deadline)),
            NeverEnds,
            "run {number} waits with no timeout, or too long a one"
        );
        ensure!(wake_at > Some(shared.now), NeverEnds, "the loop asks to be woken in the past");
        Ok(())
    }
}

impl Shared {
    pub(super) fn max_tokens(&self) -> u64 {
        let budget = &self.setup.scenario.budget;
        budget.max_tokens_per_request.min(budget.max_total_tokens)
    }
}
