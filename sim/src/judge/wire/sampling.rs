//! Sampling requests and their replies, on either revision.

use std::rc::Rc;

use samploop::{
    admit::{self, Context, Level, Party, Rule},
    machine::Failure,
    protocol::{DEPTH_KEY, Document, Json, Mode, RUN_KEY, Revision},
};

use super::{
    Audit, Unjudged, hash_of,
    ids::Id,
    lineage::{FAILED, Link, Messages},
    run::{Outcome, Run, RunKey, Thread, ThreadKey},
    skip::Skip,
    tools::ToolSet,
    uses::PendingUse,
};

const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";

/// How a request is tied to its run.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// By its stamp or its history, if at all.
    Session,
    Run(RunKey),
}

/// What is needed to judge the reply to a request.
pub(super) struct Asked {
    pub thread: ThreadKey,
    /// That of the JSON-RPC request, if there was one.
    pub id: Option<Id>,
    /// Whether it may be answered with a task.
    pub as_task: bool,
    pub mode: Mode,
    revision: Option<Revision>,
    /// `None` if it is in doubt which request is being answered.
    pub tools: Option<Rc<ToolSet>>,
    /// A fault for which the client has to refuse the request.
    refuse: Option<(Rule, Level)>,
}

impl Asked {
    /// Whether a reply would be judged the same against either.
    pub fn is_like(&self, other: &Self) -> bool {
        let terms = |asked: &Self| (asked.mode, asked.refuse, asked.tools.as_ref().map(Rc::as_ptr));
        terms(self) == terms(other)
    }

    pub fn doubt(&mut self) {
        self.mode = Mode::Auto;
        self.refuse = None;
        self.tools = None;
    }
}

impl Audit {
    /// `near` stands in as the place of a finding if `params` is absent.
    pub(super) fn sampling_request(
        &mut self,
        near: Json<'_>,
        params: Json<'_>,
        context: Context<'_>,
        origin: Origin,
        skip: Option<&Skip<'_>>,
    ) -> Asked {
        let [parsed, meta] = params.fields(["messages", "_meta"]);
        let [stamp, depth, task] = meta.fields([RUN_KEY, DEPTH_KEY, RELATED_TASK]);
        let skip = skip.filter(|skip| skip.start == parsed.offset());
        let messages = Messages::read(parsed, depth.as_i64().unwrap_or(1), skip);
        let (key, link) = self.place(&messages, origin, hash_of(stamp), task);
        self.tally.request();
        if context.capabilities.is_none() {
            self.coverage.unjudged.insert(Unjudged::NoHandshake);
        }
        let slot = self.runs.get_mut(&key.run).and_then(|run| run.thread(key.serial));
        let mut thread = slot.map(std::mem::take).unwrap_or_default();
        if !matches!(link, Some(Link::Extends | Link::Repeats)) {
            thread.history = Default::default();
        }

        // What was skipped may have been admitted for another thread, and not for this one.
        if let Some(skip) = skip.filter(|skip| thread.history.messages() < skip.prefix.messages)
            && let Ok(whole) = Document::parse(skip.original)
        {
            let (params, first) = (Skip::params(whole.root()), self.fresh.len());
            let messages = Messages::read(params.get("messages"), messages.depth, None);
            let asked = self.continue_thread((key, link), thread, near, params, &messages, context);
            skip.reread.set((first, self.fresh.len()));
            return asked;
        }
        self.continue_thread((key, link), thread, near, params, &messages, context)
    }

    fn continue_thread(
        &mut self,
        (key, link): (ThreadKey, Option<Link>),
        mut thread: Thread,
        near: Json<'_>,
        params: Json<'_>,
        messages: &Messages<'_>,
        context: Context<'_>,
    ) -> Asked {
        let [max_tokens, tools, task] = params.fields(["maxTokens", "tools", "task"]);
        let parsed = messages.parsed;
        let run = self.runs.get(&key.run);
        let confused = run.is_none_or(|run| run.confused);
        // If the log shows a run's start, any calls in its first history were made before it.
        let alone = link.is_none()
            && !self.session.opened
            && run.is_some_and(|run| run.requests == 0 && !run.owned);
        match link {
            Some(Link::Repeats) if thread.last == Outcome::Denied => {
                self.report(
                    Party::Server,
                    Rule::ResubmittedAfterDenial,
                    Level::Policy,
                    parsed,
                    "this request was denied, and is sent again",
                );
            }
            Some(Link::Repeats) => {}
            _ => self.results(messages, key.run, &thread, alone),
        }
        if let Some(id) = thread.answered
            && !confused
            && messages.echo().of(&thread) > 0
            && link != Some(Link::Repeats)
        {
            self.session.cancels.answer_used(Party::Server, id);
        }
        if thread.late && !confused && link != Some(Link::Repeats) {
            self.report(
                Party::Server,
                Rule::ResumedAfterCancel,
                Level::Should,
                parsed,
                "this request goes on from a reply that came after the cancel",
            );
        }

        let mut history = thread.history;
        let known =
            history.messages().saturating_sub(messages.skip.map_or(0, |skip| skip.prefix.messages));
        let mut findings = admit::continuation(
            params,
            &Context { policy: Some(&self.policy), ..context },
            &mut history,
            known,
        );
        if !params.exists() {
            findings.iter_mut().for_each(|finding| finding.offset = near.offset());
        }
        let revision = context.revision.unwrap_or(Revision::V2025_11_25);
        let refuse = findings.iter().find_map(|finding| match (finding.rule, finding.level) {
            (Rule::MissingToolsCapability, _) if revision.has_tools() => {
                Some((finding.rule, Level::Must))
            }
            (Rule::MissingToolResult | Rule::MixedToolResult, Level::Must)
                if revision == Revision::V2025_11_25 =>
            {
                Some((finding.rule, Level::Should))
            }
            _ => None,
        });
        self.fresh.extend(findings.into_iter().map(|finding| (Party::Server, finding)));
        self.count_request(key.run, params, max_tokens);

        thread = Thread {
            serial: key.serial,
            depth: messages.depth,
            prefix: messages.prefix(history.messages()),
            history,
            ..Thread::default()
        };
        if let Some(run) = self.runs.get_mut(&key.run) {
            run.last = Outcome::Waiting;
            if link.is_none() && messages.depth <= 1 {
                run.restart = run.requests;
            }
            // The slot that was emptied above has serial 0.
            match run.thread(0) {
                Some(slot) => *slot = thread,
                None => {
                    // Most runs have one, and very many runs may be open.
                    run.threads.reserve_exact(usize::from(run.threads.is_empty()));
                    run.threads.push(thread);
                }
            }
        }
        Asked {
            thread: key,
            id: None,
            as_task: task.exists(),
            mode: Mode::of(params),
            revision: context.revision,
            tools: Some(self.tools.get(tools)),
            refuse,
        }
    }

    /// The thread that the request continues, or a key for a new one.
    fn place(
        &mut self,
        messages: &Messages<'_>,
        origin: Origin,
        stamp: Option<u64>,
        task: Json<'_>,
    ) -> (ThreadKey, Option<Link>) {
        let owner = if task.exists() { self.call_of_task(task) } else { self.calls.sole() };
        let (home, certain) = match (origin, stamp) {
            (Origin::Run(run), _) => (Some(run), true),
            (_, Some(stamp)) => (self.lineage.stamped(stamp), true),
            _ => (owner.and_then(|call| self.latest_unstamped(call)), false),
        };
        let mut found = self.find_thread(messages, home, certain);
        if found.is_none() && home.is_none() && !certain {
            found = self.find_retried(messages).map(|thread| (thread, Link::Repeats));
        }
        if let Some((thread, link)) = found {
            self.lineage.idle.remove(thread);
            return (thread, Some(link));
        }
        if let Some([exact, ..]) = messages.echo().hashes().next() {
            self.refuse_if_forgotten(exact);
        }
        // In a log that starts mid-session, any request may be that of a call that it does not show.
        let run = match home.filter(|_| certain || self.session.opened) {
            Some(run) => run,
            None => self.start_run(messages, stamp, owner, task.exists()),
        };
        let serial = self.next_serial();
        if stamp.is_none() && messages.depth <= 1 {
            self.calls.latest_start = serial;
        }
        (ThreadKey { run, serial }, None)
    }

    fn latest_unstamped(&self, call: u64) -> Option<RunKey> {
        let is_unstamped =
            |key: &&RunKey| self.runs.get(key).is_some_and(|run| run.stamp.is_none());
        self.calls.runs_of(call).iter().rev().find(is_unstamped).copied()
    }

    fn start_run(
        &mut self,
        messages: &Messages<'_>,
        stamp: Option<u64>,
        owner: Option<u64>,
        in_task: bool,
    ) -> RunKey {
        let all_shown = self.session.opened;
        let rival = self.calls.latest_owned().filter(|_| !all_shown);
        if let Some(rival) = rival.and_then(|key| self.runs.get_mut(&key)) {
            rival.confused = true;
        }
        let began_earlier = !all_shown && messages.turn.is_some();
        let is_of_unseen_task = in_task && owner.is_none();
        let is_adopted = !began_earlier && !is_of_unseen_task;
        let owned = is_adopted && owner.is_some();
        let confused = owned && rival.is_some();
        let run = self.open_run(Run { stamp, owned, confused, ..Run::default() });
        if is_adopted {
            self.calls.adopt(run, owner, all_shown);
        }
        self.tally.two_way |= owned;
        run
    }

    fn count_request(&mut self, key: RunKey, params: Json<'_>, max_tokens: Json<'_>) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        let (budget, before) = (self.policy.budget, run.tokens);
        run.requests += 1;
        run.tokens = before
            .saturating_add(max_tokens.as_i64().map_or(0, |tokens| tokens.max(0).unsigned_abs()));
        let (requests, tokens) = (run.requests, run.tokens);
        if run.uncounted {
            return;
        }
        if requests - 1 == budget.max_requests {
            let cause = format_args!(
                "this is request {requests} of its run; max_requests is {}",
                budget.max_requests
            );
            self.report(Party::Server, Rule::RequestBudget, Level::Policy, params, cause);
        }
        if (before..tokens).contains(&budget.max_total_tokens) {
            let cause = format_args!(
                "the run has now asked for {tokens} tokens; max_total_tokens is {}",
                budget.max_total_tokens
            );
            self.report(Party::Server, Rule::TokenBudget, Level::Policy, max_tokens, cause);
        }
    }

    pub(super) fn admit_reply(&mut self, result: Json<'_>, mode: Mode, revision: Option<Revision>) {
        self.fresh.extend(
            admit::reply(result, mode, revision)
                .into_iter()
                .map(|finding| (Party::Client, finding)),
        );
    }

    pub(super) fn sampling_response(&mut self, asked: &Asked, result: Json<'_>, error: Json<'_>) {
        self.tally.two_way = true;
        let [content, stop] = result.fields(["content", "stopReason"]);
        let mut uses = Vec::new();
        if result.exists() {
            self.admit_reply(result, asked.mode, asked.revision);
            if let Some((rule, level)) = asked.refuse {
                self.report(
                    Party::Client,
                    rule,
                    level,
                    result,
                    "the client sampled this request instead of refusing it",
                );
            }
            uses = asked.pending_uses(content, stop);
        }
        let outcome = if !uses.is_empty() {
            Outcome::Uses
        } else if result.exists() {
            Outcome::Answered
        } else if is_denial(error) {
            Outcome::Denied
        } else {
            Outcome::Failed
        };

        let Some(run) = self.runs.get_mut(&asked.thread.run) else { return };
        let (cancelled, requests) = (run.cancelled, run.requests);
        let Some(thread) = run.thread(asked.thread.serial) else { return };
        thread.late = (cancelled || thread.last == Outcome::Cancelled) && outcome == Outcome::Uses;
        let last = if cancelled || thread.last == Outcome::Cancelled {
            Outcome::Cancelled
        } else {
            outcome
        };
        thread.last = last;
        thread.uses = uses;
        thread.replied_after = requests;
        thread.answered = asked.id;
        if outcome != Outcome::Answered {
            let hashes = thread.uses.iter().flat_map(PendingUse::hashes);
            let hashes = hashes.chain((last == Outcome::Failed).then_some(FAILED));
            self.lineage.idle.insert(asked.thread, thread.prefix, hashes);
        }
        run.last = last;
        run.replied_at = self.serial;
        match outcome {
            Outcome::Answered => self.lineage.idle.remove(asked.thread),
            Outcome::Uses => return,
            _ => return self.linger_if_unowned(asked.thread.run),
        }
        run.threads.retain(|thread| thread.serial != asked.thread.serial);
        if run.threads.is_empty() && !run.owned {
            self.close_run(asked.thread.run);
        }
    }
}

/// Whether a JSON-RPC `error` is a person's no, in any host's words.
pub(crate) fn is_denial(error: Json<'_>) -> bool {
    let message = error.get("message").as_str().unwrap_or_default();
    let code = error.get("code").as_i64();
    code.is_some_and(|code| Failure::from_error(code, &message) == Failure::Denied)
}
