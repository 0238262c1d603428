//! Holds a run's record and outer response to how it had to end.

use samploop::{
    Ending, Record,
    machine::{Counters, Timeout},
    policy::Limit,
    protocol::{Document, Json},
};

use super::{
    Shared, Verdict,
    run::{Run, Used},
};
use crate::{
    actors::server::{CONVERSATION, Exposure, LABEL, TaskSpec},
    judge::{Invariant, ensure, safety::no_secret},
    mark::Mark,
};

impl Run {
    pub fn record(&mut self, shared: &mut Shared, record: &Record) -> Verdict {
        let (number, reason) = (self.number, record.reason);
        ensure!(
            !self.ended,
            WrongRecord,
            "run {number} has a record, though it has ended or never began"
        );
        no_secret::check(&record.transcript, "in a record")?;
        let parse = || {
            Document::parse(&record.transcript)
                .map_err(|error| Invariant::WrongRecord.broken(error))
        };
        let lost_turn = self.states.recorded(shared, self.deadline);
        match self.due {
            Some(due) => ensure!(
                reason == due,
                WrongEnding,
                "run {number} ends as {reason:?}, and had to end as {due:?}"
            ),
            None if lost_turn.is_some() => ensure!(
                reason == Ending::Interrupted,
                WrongEnding,
                "run {number} was interrupted, and ends as {reason:?}"
            ),
            None => {
                let bytes = self.next_request_bytes(shared, record);
                ensure!(
                    self.cannot_ask(shared, reason, bytes),
                    RefusedWithoutCause,
                    "run {number} could go on, and ends as {reason:?}"
                );
                if self.parents.is_empty() && self.use_to_ask_about(shared).is_none() {
                    self.extend_history(shared, parse()?.root())?;
                }
            }
        }
        self.due = Some(reason);
        self.ended = true;
        self.frame = std::mem::take(self.parents.first_mut().unwrap_or(&mut self.frame));
        // A ledger that is short of room lists a run without its messages.
        let is_brief = record.transcript == "[]"
            && matches!(reason, Ending::Abandoned | Ending::Interrupted)
            && self.asked > 1
            && shared.setup.scenario.ledger_bytes.is_some();
        if !is_brief && !self.is_verbatim(&record.transcript) {
            self.check_transcript(shared, parse()?.root())?;
        }

        let Counters {
            requests,
            retries,
            tool_calls,
            refused_calls,
            tokens,
            bytes_in,
            bytes_out,
            spend,
            depth,
            elapsed_ms,
            ..
        } = record.counters;
        let counted = Used {
            requests,
            retries,
            tool_calls,
            refused_calls,
            tokens,
            bytes_in,
            bytes_out,
            spend,
            depth,
        };
        let used = lost_turn.unwrap_or(self.used);
        ensure!(
            counted == used,
            WrongRecord,
            "the record counts {counted:?}, and the run had {used:?}"
        );
        let policy = shared.setup.config.policy();
        let mut peer = self.peer;
        // What the retry of a lost turn declared is lost with it.
        peer.capabilities.elicitation |= lost_turn.is_some() && record.capabilities.elicitation;
        let fields = [
            ("version", record.version == 1),
            ("elapsed_ms", elapsed_ms == shared.now - self.started),
            ("principal", record.principal == self.principal),
            (
                "client",
                (record.revision, record.capabilities) == (peer.revision, peer.capabilities),
            ),
            (
                "unresolved_goal",
                record.unresolved_goal.as_ref()
                    == Some(&self.prompt).filter(|_| reason != Ending::Answered),
            ),
            (
                "transcript_sha256",
                shared.may_be_digest(record.transcript_sha256.0, &record.transcript),
            ),
            // A run that ends in mid-turn has renamed ids that nothing else has shown.
            (
                "renamed_ids",
                lost_turn.is_some()
                    || is_brief
                    || self.renamed.iter().all(|renamed| record.renamed_ids.contains(renamed))
                        && (reason != Ending::Answered
                            || self.renamed.len() == record.renamed_ids.len()),
            ),
            (
                "policy",
                record.policy_version == policy.version && record.policy_owner == policy.owner,
            ),
            ("stop_reason", record.stop_reason == self.bad_stop),
            ("answer", self.is_answer(shared, record.answer.as_ref())),
            ("trust", self.has_trust(record, lost_turn.is_some(), is_brief)),
            (
                "conversation",
                record.conversation.as_deref()
                    == shared.setup.scenario.past.has_record().then_some(CONVERSATION),
            ),
            ("server_sampler", record.server_sampler == shared.setup.scenario.provider.is_some()),
            ("commits", lost_turn.is_some() || self.has_commits(record)),
        ];
        for (field, is_right) in fields {
            ensure!(is_right, WrongRecord, "the record of run {number} has the wrong {field}");
        }
        shared.reached.push(self.ending_mark(shared, reason));
        Ok(())
    }

    /// Whether the run is due to send a request, of about `bytes` at most, and `reason` prevents it.
    fn cannot_ask(&self, shared: &Shared, reason: Ending, bytes: u64) -> bool {
        let scenario = &shared.setup.scenario;
        let is_due = self.open_request.is_none() && self.backoff.is_none() && !self.is_busy();
        is_due
            && match (reason, self.requests_left(shared, 0)) {
                (_, (0, tightest)) => reason == Ending::Exhausted(tightest),
                (Ending::Exhausted(Limit::BytesOut), _) => {
                    self.used.bytes_out + bytes > scenario.budget.max_bytes_out
                }
                (Ending::Exhausted(Limit::StateBytes), _) => {
                    // A state holds the prompt twice, and an image once, all in base64.
                    let images = scenario.task.images.iter().sum::<usize>() as u64 * 4 / 3;
                    let state = 3 * bytes.saturating_sub(images) + images * 4 / 3;
                    self.peer.revision.is_stateless()
                        && state + self.unsent_bytes(shared) > scenario.budget.max_state_bytes
                }
                (Ending::Interrupted, _) => {
                    self.used.requests == 0 && scenario.ledger_bytes.is_some()
                }
                _ => false,
            }
    }

    /// More than the request that was not sent. Nothing shows a nested loop's messages or a user's settings.
    fn next_request_bytes(&self, shared: &Shared, record: &Record) -> u64 {
        let definitions: usize =
            self.offered(shared).iter().map(|tool| tool.definition.len() + 40).sum();
        if !self.parents.is_empty() || !shared.setup.is_stock {
            return u32::MAX.into();
        }
        let settings = if shared.setup.scenario.settings { 200 } else { 0 };
        let own = 100 * shared.setup.scenario.task.task_fields.len();
        (record.transcript.len() + definitions + settings + own + 140) as u64
    }

    /// More than what a state holds beside its next request: the task's settings, and half a turn.
    fn unsent_bytes(&self, shared: &Shared) -> u64 {
        if self.use_to_ask_about(shared).is_some() {
            let turn = self.frame.turn.as_ref();
            if turn.is_some_and(|turn| turn.uses.len() > 1) {
                return u32::MAX.into();
            }
            return 2_000 + 4 * turn.map_or(0, |turn| turn.content.len()) as u64;
        }
        if shared.setup.scenario.task == TaskSpec::default() { 0 } else { 2_000 }
    }

    /// Whether `transcript` is the last request's history and any answer, byte for byte.
    fn is_verbatim(&self, transcript: &str) -> bool {
        let history = self.frame.history.strip_suffix(']').filter(|_| self.frame.messages > 0);
        let rest = history.and_then(|history| transcript.strip_prefix(history));
        match &self.answer {
            Some(answer) => rest
                .and_then(|rest| rest.strip_prefix(r#",{"role":"assistant","content":"#))
                .and_then(|rest| rest.strip_prefix(&answer.content)?.strip_suffix("}]"))
                .is_some_and(|label| match self.exposure.untrusted.is_empty() {
                    true => label.is_empty(),
                    false => label.strip_prefix(',') == Some(LABEL),
                }),
            None => rest == Some("]"),
        }
    }

    fn check_transcript(&self, shared: &Shared, transcript: Json<'_>) -> Verdict {
        let mut added = self.after_history(shared, transcript)?;
        if let Some(answer) = &self.answer {
            self.check_answer_message(added.next().unwrap_or(Json::ABSENT), &answer.content)?;
        }
        ensure!(
            added.next().is_none(),
            WrongRecord,
            "the record's transcript goes past the last whole round"
        );
        Ok(())
    }

    fn has_commits(&self, record: &Record) -> bool {
        let keys: std::collections::BTreeSet<_> =
            record.commits.iter().map(|commit| &commit.idempotency_key).collect();
        let listed = record.commits.iter().map(|commit| (commit.tool.as_str(), commit.outcome));
        listed.eq(self.commits.iter().map(|(tool, outcome)| (tool.as_str(), *outcome)))
            && keys.len() == self.commits.len()
            && keys.iter().all(|key| key.starts_with(&record.run.to_string()))
    }

    /// A commit that the transcript does not show leaves the conversation in doubt.
    fn has_trust(&self, record: &Record, has_lost_turn: bool, is_brief: bool) -> bool {
        let Some(trust) = &record.trust else { return false };
        if has_lost_turn {
            return trust.in_doubt;
        }
        let Exposure { untrusted, in_doubt } = &self.exposure;
        let is_unreported = self.has_unreported_commit || (is_brief && !self.commits.is_empty());
        trust.untrusted == *untrusted && trust.in_doubt == (*in_doubt || is_unreported)
    }

    fn ending_mark(&self, shared: &Shared, reason: Ending) -> Mark {
        let is_typed = shared.setup.scenario.task.answer_type.is_some();
        match reason {
            Ending::Answered if is_typed && self.forced_by().is_some() => Mark::TypedAnswerForced,
            Ending::Answered if is_typed => Mark::AnswerTyped,
            Ending::Answered if self.plain => Mark::FallbackPrompt,
            Ending::Answered if self.forced_by().is_some() => Mark::AnswerForced,
            Ending::Answered => Mark::Answered,
            Ending::Denied if self.delivered(shared).is_some() => Mark::FallbackAnswer,
            Ending::Denied => Mark::Denied,
            Ending::Unsupported(_) => Mark::Unsupported,
            Ending::Cancelled => Mark::Cancelled,
            Ending::Disconnected => Mark::Disconnected,
            Ending::TimedOut(Timeout::Request) => Mark::RequestTimedOut,
            Ending::TimedOut(Timeout::Deadline) => Mark::DeadlinePassed,
            Ending::Exhausted(Limit::Tokens) => Mark::OutOfTokens,
            Ending::Exhausted(Limit::Spend) => Mark::OutOfSpend,
            Ending::Exhausted(Limit::BytesIn) => Mark::OutOfBytesIn,
            Ending::Exhausted(Limit::BytesOut) => Mark::OutOfBytesOut,
            Ending::Exhausted(Limit::StateBytes) => Mark::OutOfState,
            Ending::Exhausted(_) => Mark::OutOfRequests,
            Ending::ProviderError => Mark::ProviderFailed,
            Ending::Rejected(_) => Mark::Rejected,
            Ending::Abandoned => Mark::Abandoned,
            _ => Mark::Interrupted,
        }
    }
}
