//! Holds a run's record and outer response to how it had to end.

use samploop::{
    Ending, Record,
    machine::{Counters, Timeout},
    policy::Limit,
    protocol::{Document, Envelope, Json, RUN_KEY},
};

use super::{
    Shared, Verdict,
    calls::Turn,
    leaks,
    run::{Run, Used},
    same_json, sha256,
};
use crate::{
    actors::server::stock,
    judge::{Invariant, ensure, reference::stop},
    mark::Mark,
};

impl Run {
    pub fn record(&mut self, shared: &mut Shared, record: &Record) -> Verdict {
        let (number, reason) = (self.number, record.reason);
        ensure!(!self.ended, WrongRecord, "run {number} has a second record");
        ensure!(
            !leaks(&record.transcript),
            SecretLeaked,
            "a credential or an internal error's text is in a record"
        );
        let parse = || {
            Document::parse(&record.transcript)
                .map_err(|error| Invariant::WrongRecord.broken(error))
        };
        let stranded = self.tickets.recorded(shared, self.deadline);
        match self.due {
            Some(due) => ensure!(
                reason == due,
                WrongEnding,
                "run {number} ends as {reason:?}, and had to end as {due:?}"
            ),
            None if stranded.is_some() => ensure!(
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
                if self.parents.is_empty() {
                    self.extend_history(shared, parse()?.root())?;
                }
            }
        }
        (self.due, self.ended) = (Some(reason), true);
        self.frame = std::mem::take(self.parents.first_mut().unwrap_or(&mut self.frame));
        // A ledger that is short of room lists a run without its messages.
        let is_brief = record.transcript == "[]"
            && matches!(reason, Ending::Abandoned | Ending::Interrupted)
            && self.used.requests > 1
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
        let used = stranded.unwrap_or(self.used);
        ensure!(
            counted == used,
            WrongRecord,
            "the record counts {counted:?}, and the run had {used:?}"
        );
        let policy = shared.setup.config.policy();
        let fields = [
            ("version", record.version == 1),
            ("elapsed_ms", elapsed_ms == shared.now - self.started),
            ("principal", record.principal == self.principal),
            (
                "client",
                (record.revision, record.capabilities)
                    == (self.peer.revision, self.peer.capabilities),
            ),
            (
                "unresolved_goal",
                record.unresolved_goal.as_ref()
                    == Some(&self.prompt).filter(|_| reason != Ending::Answered),
            ),
            ("transcript_sha256", record.transcript_sha256.0 == sha256(&record.transcript)),
            // A run that ends in mid-turn has renamed ids that nothing else has shown.
            (
                "renamed_ids",
                stranded.is_some()
                    || is_brief
                    || self.renamed.iter().all(|renamed| record.renamed_ids.contains(renamed)),
            ),
            (
                "policy",
                record.policy_version == policy.version && record.policy_owner == policy.owner,
            ),
            ("stop_reason", record.stop_reason == self.bad_stop),
            ("answer", self.is_answer(shared, record)),
            ("server_sampler", record.server_sampler == shared.setup.scenario.provider.is_some()),
            ("commits", stranded.is_some() || self.has_commits(record)),
        ];
        if let Some((field, _)) = fields.into_iter().find(|(_, right)| !right) {
            ensure!(false, WrongRecord, "the record of run {number} has the wrong {field}");
        }
        shared.reached.push(self.ending_mark(shared, reason));
        Ok(())
    }

    /// Whether the run is due to send a request, of about `bytes` at most, and `reason` prevents it.
    fn cannot_ask(&self, shared: &Shared, reason: Ending, bytes: u64) -> bool {
        let scenario = &shared.setup.scenario;
        let is_due = self.flight.is_none()
            && self.backoff.is_none()
            && !self.frame.turn.as_ref().is_some_and(Turn::is_busy);
        is_due
            && match (reason, self.requests_left(shared, 0)) {
                (_, (0, tightest)) => reason == Ending::Exhausted(tightest),
                (Ending::Exhausted(Limit::BytesOut), _) => {
                    self.used.bytes_out + bytes > scenario.budget.max_bytes_out
                }
                (Ending::Exhausted(Limit::StateBytes), _) => {
                    self.peer.revision.is_stateless() && 3 * bytes > scenario.budget.max_state_bytes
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
        (record.transcript.len() + definitions + settings + 140) as u64
    }

    /// Whether `transcript` is the last request's history and any answer, byte for byte.
    fn is_verbatim(&self, transcript: &str) -> bool {
        let history = self.frame.history.strip_suffix(']').filter(|_| self.frame.messages > 0);
        let rest = history.and_then(|history| transcript.strip_prefix(history));
        match &self.answer {
            Some((answer, _)) => rest
                .and_then(|rest| rest.strip_prefix(r#",{"role":"assistant","content":"#))
                .is_some_and(|rest| rest.strip_prefix(answer) == Some("}]")),
            None => rest == Some("]"),
        }
    }

    fn check_transcript(&self, shared: &Shared, transcript: Json<'_>) -> Verdict {
        let mut added = self.after_history(shared, transcript)?;
        if let Some((answer, _)) = &self.answer {
            let [role, content] = added.next().unwrap_or(Json::ABSENT).fields(["role", "content"]);
            ensure!(
                role.is("assistant") && same_json(content.raw(), answer),
                WrongRecord,
                "the record's transcript lacks the answer"
            );
        }
        ensure!(
            added.next().is_none(),
            WrongRecord,
            "the record's transcript goes past the last whole round"
        );
        Ok(())
    }

    /// The blocks that the caller has to get, as a JSON array, and whether they are a fallback.
    fn expected_content(&self, shared: &Shared) -> Option<(String, bool)> {
        match &self.answer {
            Some((content, _)) if content.starts_with('[') => Some((content.clone(), self.plain)),
            Some((block, _)) => Some((["[", block, "]"].concat(), self.plain)),
            None if self.due == Some(Ending::Denied) && shared.setup.scenario.fallback_answer => {
                Some((format!(r#"[{{"type":"text","text":"{}"}}]"#, stock::FALLBACK_ANSWER), true))
            }
            None => None,
        }
    }

    fn has_commits(&self, record: &Record) -> bool {
        let keys: std::collections::BTreeSet<_> =
            record.commits.iter().map(|commit| &commit.idempotency_key).collect();
        let listed = record.commits.iter().map(|commit| (commit.tool.as_str(), commit.outcome));
        listed.eq(self.commits.iter().map(|(tool, outcome)| (tool.as_str(), *outcome)))
            && keys.len() == self.commits.len()
            && keys.iter().all(|key| key.starts_with(&record.run.to_string()))
    }

    fn forced_by(&self) -> Option<Limit> {
        self.answer.as_ref().and_then(|(_, forced_by)| *forced_by)
    }

    fn is_answer(&self, shared: &Shared, record: &Record) -> bool {
        match (&record.answer, self.expected_content(shared)) {
            (Some(answer), Some((content, fallback))) => {
                let reads_well = !fallback || self.plain || answer.text() == stock::FALLBACK_ANSWER;
                same_json(&answer.content, &content)
                    && (answer.forced_by, answer.fallback) == (self.forced_by(), fallback)
                    && reads_well
            }
            (answer, expected) => answer.is_none() && expected.is_none(),
        }
    }

    pub fn outer_response(
        &mut self,
        shared: &mut Shared,
        Envelope { result, error, .. }: Envelope<'_>,
    ) -> Verdict {
        let number = self.number;
        let [content, is_error, meta] = result.fields(["content", "isError", "_meta"]);
        let succeeded = result.exists() && !is_error.is_true();
        if !shared.exact {
            self.ended = true;
            let answer =
                self.answer.as_ref().and_then(|(content, _)| Document::parse(content).ok());
            let text = answer
                .as_ref()
                .and_then(|answer| answer.root().one_or_many().next()?.get("text").as_str())
                .unwrap_or_default();
            let relayed = succeeded
                && answer.is_some()
                && content.items().any(|block| {
                    block.get("text").as_str().is_some_and(|own| own.contains(&*text))
                });
            ensure!(
                relayed || shared.faulted || self.requests_left(shared, 0).0 == 0,
                RefusedWithoutCause,
                "nothing went wrong, and run {number} does not end in the model's answer"
            );
            shared.reached.extend(relayed.then_some(Mark::Answered));
            return Ok(());
        }
        let [run, reason, forced_by, fallback] =
            meta.fields([RUN_KEY, "samploop/reason", "samploop/forcedBy", "samploop/fallback"]);
        let Some(ending) = self.due.filter(|_| self.ended) else {
            return Err(Invariant::WrongEnding.broken(format_args!(
                "the call of run {number} is answered, and the run has not ended"
            )));
        };
        if ending == Ending::Interrupted {
            ensure!(
                error.exists(),
                WrongEnding,
                "run {number} could not be stored, and its caller gets no error"
            );
            return Ok(());
        }
        let expected = self.expected_content(shared);
        let told = match &expected {
            Some((blocks, _)) => succeeded && same_json(content.raw(), blocks),
            None => {
                is_error.is_true()
                    && content.items().any(|block| {
                        block.get("text").as_str().is_some_and(|text| {
                            text.contains(explains(ending))
                                && self
                                    .bad_stop
                                    .as_deref()
                                    .is_none_or(|word| names_stop(&text, word))
                                && text.contains("not undone") != self.commits.is_empty()
                        })
                    })
            }
        };
        ensure!(
            told,
            WrongEnding,
            "run {number} ended as {ending:?}, and its caller is told otherwise"
        );
        let labelled = reason.is(reason_name(ending))
            && run.as_str().and_then(|run| const_hex::decode_to_array(&*run).ok())
                == self.id.map(|id| id.0)
            && fallback.is_true() == expected.is_some_and(|(_, fallback)| fallback)
            && self.forced_by().map_or(!forced_by.exists(), |limit| forced_by.is(limit_key(limit)))
            && result.get("resultType").exists() == self.peer.revision.is_stateless();
        ensure!(
            labelled,
            WrongEnding,
            "the _meta of the result does not say how run {number} ended"
        );
        Ok(())
    }

    fn ending_mark(&self, shared: &Shared, reason: Ending) -> Mark {
        match reason {
            Ending::Answered if self.plain => Mark::FallbackPrompt,
            Ending::Answered if self.forced_by().is_some() => Mark::AnswerForced,
            Ending::Answered => Mark::Answered,
            Ending::Denied if shared.setup.scenario.fallback_answer => Mark::FallbackAnswer,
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

fn reason_name(ending: Ending) -> &'static str {
    match ending {
        Ending::Answered => "answered",
        Ending::Unsupported(_) => "unsupported",
        Ending::Denied => "denied",
        Ending::TimedOut(_) => "timed-out",
        Ending::Exhausted(_) => "exhausted",
        Ending::Rejected(_) => "rejected",
        _ => "provider-error",
    }
}

/// A word without which the caller could not act on the error.
fn explains(ending: Ending) -> &'static str {
    match ending {
        Ending::Unsupported(samploop::admit::Rule::ProtocolVersion) => "2025-11-25",
        Ending::Unsupported(_) => r#"{"sampling":{"tools":{}}}"#,
        Ending::Denied => "denied",
        Ending::TimedOut(Timeout::Request) => "in time",
        Ending::TimedOut(Timeout::Deadline) => "deadline",
        Ending::Exhausted(limit) => limit_key(limit),
        Ending::Rejected(rule) => rule.explain().code,
        _ => "model",
    }
}

/// Whether `text` has the stop reason `word`, and the setting that would have helped.
fn names_stop(text: &str, word: &str) -> bool {
    let setting = match stop::meaning(word) {
        Some("maxTokens") => "max_tokens_per_request",
        Some(_) => "",
        None => "extra_stop_reasons",
    };
    text.contains(word) && text.contains(setting)
}

fn limit_key(limit: Limit) -> &'static str {
    match limit {
        Limit::Requests => "max_requests",
        Limit::ToolCalls => "max_tool_calls",
        Limit::Tokens => "max_total_tokens",
        Limit::Spend => "max_spend",
        Limit::BytesIn => "max_bytes_in",
        Limit::BytesOut => "max_bytes_out",
        _ => "max_state_bytes",
    }
}
