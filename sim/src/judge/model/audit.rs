//! Holds the loop's audit events to what happened.

use compact_str::CompactString;
use samploop::{
    Mode,
    machine::{AuditEvent, Execution, Payload, Refusal, ReplyOutcome},
    policy::Limit,
    protocol::Json,
};
use smallvec::SmallVec;

use super::{Shared, Verdict, form::MAX_DECLINED, run::Run, turn::State};
use crate::{
    judge::{Invariant, ensure, safety::no_secret},
    mark::Mark,
};

#[derive(Default)]
pub(super) struct AuditLog {
    /// The last `Requested` event, until its request is seen.
    announced: Option<(Mode, u64, Vec<CompactString>)>,
    reply: Option<Reply>,
    /// Whether that reply was an answer that does not fit.
    pub misfit: bool,
    /// The use about which a form has come back, and what it said.
    pub elicited: Option<(CompactString, Option<bool>)>,
    /// The calls that have ended, each with its outcome unless either is right.
    executed: SmallVec<[(CompactString, Option<Execution>); 2]>,
}

#[derive(PartialEq)]
struct Reply {
    decision: ReplyOutcome,
    stop_reason: Option<CompactString>,
    /// Only those of an accepted reply, since a malformed block may or may not count as a use.
    ids: SmallVec<[CompactString; 2]>,
    digest: Option<[u8; 32]>,
}

impl Shared {
    pub(super) fn audit_must(&mut self, holds: bool, message: &str) {
        if !holds {
            self.wrong_audit.get_or_insert_with(|| Invariant::WrongRecord.broken(message));
        }
    }

    /// `original` is the text that the payload stands for, where the model knows it.
    fn check_payload(&mut self, payload: &Payload, original: Option<&str>) -> Verdict {
        ensure!(
            payload.text.is_some() == self.setup.scenario.audit_payloads,
            SecretLeaked,
            "an audit event holds a payload against the policy, or lacks one"
        );
        // An internal error's text is the server's own to log.
        ensure!(
            payload
                .text
                .as_ref()
                .is_none_or(|text| !no_secret::is_in(text) || text.contains("db.rs")),
            SecretLeaked,
            "an audit event holds a credential"
        );
        self.audit_must(
            original.is_none_or(|text| self.may_be_digest(payload.sha256.0, text)),
            "an audit event has the wrong digest",
        );
        Ok(())
    }
}

impl AuditLog {
    pub fn expect_no_reply(&mut self, decision: ReplyOutcome) {
        self.reply =
            Some(Reply { decision, stop_reason: None, ids: SmallVec::new(), digest: None });
    }

    pub fn expect_reply(&mut self, shared: &Shared, decision: ReplyOutcome, result: Json<'_>) {
        let [content, stop] = result.fields(["content", "stopReason"]);
        let ids = content
            .one_or_many()
            .filter(|_| decision == ReplyOutcome::Accepted)
            .filter_map(|block| block.get("id").as_str().map(Into::into));
        self.reply = Some(Reply {
            decision,
            stop_reason: stop.as_str().map(Into::into),
            ids: ids.collect(),
            digest: shared.digest(result.raw()),
        });
    }

    pub fn expect_executed(&mut self, id: &CompactString, outcome: Option<Execution>) {
        self.executed.push((id.clone(), outcome));
    }

    /// Returns whether the call `id` has ended so.
    fn take_executed(&mut self, id: &str, outcome: Execution) -> bool {
        let fits = |(own, expected): &(CompactString, Option<Execution>)| {
            own == id && expected.is_none_or(|expected| expected == outcome)
        };
        let Some(index) = self.executed.iter().position(fits) else { return false };
        self.executed.swap_remove(index);
        true
    }

    pub fn announced<'a>(
        &mut self,
        mode: Mode,
        depth: u64,
        tools: impl Iterator<Item = &'a CompactString>,
    ) -> bool {
        self.announced
            .take()
            .is_some_and(|said| (said.0, said.1) == (mode, depth) && said.2.iter().eq(tools))
    }

    pub fn settled(&mut self, shared: &mut Shared) {
        let (reply, form) = (self.reply.take(), self.elicited.take());
        let misfit = std::mem::take(&mut self.misfit);
        shared.audit_must(
            reply.is_none() && self.executed.is_empty(),
            "a reply or a call has no audit event",
        );
        shared.audit_must(
            !misfit && form.is_none(),
            "an answer that does not fit, or a form, has no audit event",
        );
    }
}

impl Run {
    pub fn audit(&mut self, shared: &mut Shared, event: &AuditEvent) -> Verdict {
        match event {
            AuditEvent::Requested { depth, mode, allowlist, .. } => {
                self.log.announced = Some((*mode, *depth, allowlist.clone()))
            }
            AuditEvent::Replied { decision, stop_reason, tool_use_ids, reply, .. } => {
                let ids = tool_use_ids
                    .iter()
                    .filter(|_| *decision == ReplyOutcome::Accepted)
                    .cloned()
                    .collect();
                let said = Reply {
                    decision: *decision,
                    stop_reason: stop_reason.clone(),
                    ids,
                    digest: reply.as_ref().filter(|_| shared.checks_digests).map(|it| it.sha256.0),
                };
                shared.audit_must(
                    self.log.reply.take() == Some(said),
                    "a reply's audit event does not describe it",
                );
                reply.iter().try_for_each(|reply| shared.check_payload(reply, None))?;
            }
            AuditEvent::Misfit { .. } => shared.audit_must(
                std::mem::take(&mut self.log.misfit),
                "an audit event says that an answer does not fit",
            ),
            AuditEvent::Elicited { tool_use_id, granted, .. } => {
                // Its use may have a new name, which nothing has shown yet.
                let is_it = |(id, said): (CompactString, _)| {
                    tool_use_id.starts_with(&*id) && said == *granted
                };
                shared.audit_must(
                    self.log.elicited.take().is_some_and(is_it),
                    "a form's audit event does not describe it",
                );
            }
            AuditEvent::Checked { tool_use_id, tool, refusal, input } => {
                self.checked(shared, tool_use_id, tool, *refusal, input)?
            }
            AuditEvent::Executed { tool_use_id, outcome, result } => {
                let owed = self.log.take_executed(tool_use_id, *outcome);
                let finished = matches!(outcome, Execution::Succeeded | Execution::Failed);
                // A commit runs alone, so the next call to end is the last that started.
                if let Some((_, ended)) = self
                    .commits
                    .last_mut()
                    .filter(|(_, ended)| owed && *ended == Execution::Aborted)
                {
                    *ended = *outcome;
                }
                // A loop that cannot ask again ends by itself, and only its record says so.
                let may_come_early =
                    *outcome == Execution::Aborted && self.is_live() && !self.parents.is_empty();
                shared.audit_must(
                    (owed || may_come_early) && result.is_some() == finished,
                    "a call's audit event does not describe it",
                );
                result.iter().try_for_each(|result| shared.check_payload(result, None))?;
                let mut uses = self.frame.turn.iter_mut().flat_map(|turn| &mut turn.uses);
                if let Some(tool_use) = uses.find(|tool_use| tool_use.id == tool_use_id) {
                    tool_use.logged = result.as_ref().map(|result| result.sha256.0);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The event is the loop's claim to have refused a call, or to have started a nested loop.
    fn checked(
        &mut self,
        shared: &mut Shared,
        id: &str,
        name: &str,
        claimed: Option<Refusal>,
        input: &Payload,
    ) -> Verdict {
        let turn = self.frame.turn.as_ref().filter(|_| self.is_live());
        let Some((turn, index)) =
            turn.and_then(|turn| Some((turn, turn.find(id, |tool_use| !tool_use.checked)?)))
        else {
            shared.audit_must(false, "an audit event is about a call that is not pending");
            return Ok(());
        };
        let tool_use = &turn.uses[index];
        let cause = self.refusal(shared, tool_use);
        ensure!(
            claimed.is_none() || cause.is_some(),
            RefusedWithoutCause,
            "nothing is wrong with the call {id:?}, and it is refused: {claimed:?}"
        );
        shared.audit_must(
            claimed == cause && !tool_use.checked && tool_use.name == name,
            "a call's audit event gives the wrong decision",
        );
        shared.check_payload(input, Some(&tool_use.input))?;
        let is_spared = self.declined == MAX_DECLINED && tool_use.forms == 0;
        let nests = tool_use.spec(shared).is_some_and(|tool| tool.nested.is_some());

        self.rename(shared, index, id);
        if let Some(tool_use) = self.use_mut(index) {
            tool_use.checked = true;
        }
        let Some(refusal) = claimed else {
            return if nests { self.start_nested(shared, index) } else { Ok(()) };
        };
        self.used.refused_calls += 1;
        self.set(index, State::Refused(refusal));
        shared.reached.push(match refusal {
            Refusal::UnknownTool => Mark::RefusedUnknown,
            Refusal::InvalidInput => Mark::RefusedInvalid,
            Refusal::Unauthorized => Mark::RefusedUnauthorized,
            Refusal::Withdrawn => Mark::RefusedWithdrawn,
            Refusal::NotApproved if is_spared => Mark::LeftUserAlone,
            Refusal::NotApproved => Mark::RefusedUnapproved,
            Refusal::Budget(Limit::ToolCalls) => Mark::RefusedCalls,
            Refusal::Budget(Limit::CallsPerTool) => Mark::RefusedPerTool,
            Refusal::Budget(Limit::Depth) => Mark::RefusedDepth,
            Refusal::Budget(_) => Mark::RefusedCost,
        });
        Ok(())
    }
}
