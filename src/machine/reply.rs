//! Decides what an answer to a sampling request means. Content decides, not `stopReason`.

use std::borrow::Cow;

use compact_str::{CompactString, format_compact};

use super::{
    Action, AuditEvent, Ending, Failure, Key, MAX_NESTING, Payload, ReplyOutcome, Run, Usage,
    record::text_of,
    state::{Awaiting, Turn, Use},
};
use crate::{
    admit::{self, Rule},
    policy::Limit,
    protocol::{Block, Json, Mode, WriteJson, is_cut_off},
};

/// A record keeps this much of a stop reason, which is the client's text.
const MAX_STOP_CHARS: usize = 64;

impl Run {
    pub(super) fn reply(&mut self, request: Key, result: Json<'_>, usage: Option<Usage>) {
        if self.defer(request, result) {
            return;
        }
        let Some((mode, forced_by)) = self.settle(request) else { return };
        if let Some(usage) = usage {
            self.state.context_tokens = usage.input_tokens.saturating_add(usage.output_tokens);
            self.recharge_tokens(self.max_tokens(), self.state.context_tokens);
        }
        let bytes_in = self.state.counters.bytes_in.saturating_add(result.raw().len() as u64);
        if bytes_in > self.config.policy.budget.max_bytes_in {
            self.audit_no_reply(request, ReplyOutcome::TooLarge);
            return self.end(Ending::Exhausted(Limit::BytesIn));
        }
        self.state.counters.bytes_in = bytes_in;

        let [content, stop] = result.fields(["content", "stopReason"]);
        let (id_spans, uses): (smallvec::SmallVec<[_; 4]>, Vec<_>) =
            content.one_or_many().filter_map(tool_use).unzip();
        let objection = self.objection(result, mode, stop, !uses.is_empty());
        self.audit(AuditEvent::Replied {
            request,
            decision: objection.map_or(ReplyOutcome::Accepted, ReplyOutcome::Rejected),
            stop_reason: stop.as_str().map(CompactString::from),
            tool_use_ids: uses.iter().map(|tool_use| tool_use.id.clone()).collect(),
            reply: Some(Payload::of(result.raw(), &self.config.policy)),
        });
        match objection {
            Some(rule) => self.reject(rule, stop),
            None if !uses.is_empty() => self.begin_turn(content, uses, &id_spans),
            None if self.state.parents.is_empty() => self.answer(request, content, forced_by),
            None => self.nested_answer(text_of(content)),
        }
    }

    pub(super) fn failed(&mut self, request: Key, failure: Failure) {
        if self.settle(request).is_none() {
            return;
        }
        if failure == Failure::Denied {
            self.audit_no_reply(request, ReplyOutcome::Denied);
            return self.finish(Ending::Denied, self.fallback_answer());
        }
        self.audit_no_reply(request, ReplyOutcome::Failed);
        let until = match failure {
            Failure::Provider
                if self.state.counters.retries < self.config.policy.budget.max_retries =>
            {
                self.state.now
            }
            Failure::Busy { retry_after_ms } => self.state.now.saturating_add(retry_after_ms),
            _ => return self.end(Ending::ProviderError),
        };
        if until >= self.state.deadline || self.requests_left(0).0 == 0 {
            return self.end(Ending::ProviderError);
        }
        self.state.counters.retries += u64::from(failure == Failure::Provider);
        if until == self.state.now {
            self.request();
        } else {
            self.state.awaiting = Awaiting::Backoff { until };
        }
    }

    pub(super) fn unanswered(&mut self, request: Key) {
        if self.settle(request).is_some() {
            self.audit_no_reply(request, ReplyOutcome::Unanswered);
            self.request();
        }
    }

    /// Stops waiting for `request`, if it is the one in flight.
    fn settle(&mut self, request: Key) -> Option<(Mode, Option<Limit>)> {
        match self.state.awaiting {
            Awaiting::Reply { request: awaited, mode, forced_by, .. } if awaited == request => {
                self.state.awaiting = Awaiting::Nothing;
                Some((mode, forced_by))
            }
            _ => None,
        }
    }

    /// Why the turn cannot be trusted.
    fn objection(
        &self,
        result: Json<'_>,
        mode: Mode,
        stop: Json<'_>,
        has_uses: bool,
    ) -> Option<Rule> {
        if let Some(finding) =
            admit::reply(result, mode, Some(self.state.sampler().revision)).first()
        {
            Some(finding.rule)
        } else if result.deeper_than(MAX_NESTING) || result.misleads_serde_json() {
            Some(Rule::MalformedMessage)
        } else if has_uses {
            is_cut_off(stop).then_some(Rule::TruncatedCall)
        } else {
            let unfinished = result.get("content").one_or_many().all(is_blank)
                || stop.as_str().is_some_and(|stop| !self.config.policy.accepts_stop(&stop));
            unfinished.then_some(Rule::UnfinishedAnswer)
        }
    }

    fn reject(&mut self, rule: Rule, stop: Json<'_>) {
        let is_cause = |word: &Cow<'_, str>| match rule {
            Rule::TruncatedCall | Rule::ToolStopWithoutUse => true,
            Rule::UnfinishedAnswer => !self.config.policy.accepts_stop(word),
            _ => false,
        };
        let word = stop.as_str().filter(is_cause);
        self.end(Ending::Rejected(rule));
        if let Some(Action::Finish(record)) = self.actions.back_mut() {
            record.stop_reason = word.map(|word| word.chars().take(MAX_STOP_CHARS).collect());
        }
    }

    /// Keeps the message as it came, except for ids that an earlier round has used.
    fn begin_turn(&mut self, content: Json<'_>, mut uses: Vec<Use>, id_spans: &[Json<'_>]) {
        // Every id is entered before any is renamed, so that a new name cannot take a sibling's.
        let ids = &mut self.state.frame.ids;
        let repeats =
            uses.iter_mut().zip(id_spans).filter(|(tool_use, _)| !ids.insert(tool_use.id.clone()));
        let repeats: Vec<_> = repeats.collect();

        let (raw, mut from) = (content.raw(), 0);
        let mut message = String::with_capacity(raw.len() + 64);
        message.raw(r#"{"role":"assistant","content":"#);
        for (tool_use, span) in repeats {
            let mut candidates = (self.state.renamed_ids.len() + 1..)
                .map(|number| format_compact!("{}_{number}", tool_use.id));
            let name = candidates.find(|name| ids.insert(name.clone())).unwrap_or_default();
            let start = span.offset() - content.offset();
            message.unbroken(&raw[from..start]).string(&name);
            from = start + span.raw().len();
            self.state
                .renamed_ids
                .push((std::mem::replace(&mut tool_use.id, name.clone()).into(), name.into()));
        }
        message.unbroken(&raw[from..]).raw("}");

        self.state.frame.mode = Mode::Auto;
        let first_key = self.state.take_keys(uses.len());
        self.advance(Turn {
            message,
            uses,
            first_key,
            next: 0,
            oldest: 0,
            running: 0,
            alone: false,
            approval: None,
        });
    }

    fn audit_no_reply(&mut self, request: Key, decision: ReplyOutcome) {
        self.audit(AuditEvent::Replied {
            request,
            decision,
            stop_reason: None,
            tool_use_ids: Vec::new(),
            reply: None,
        });
    }
}

fn is_blank(block: Json<'_>) -> bool {
    let [kind, text] = block.fields(["type", "text"]);
    kind.is("text") && text.as_str().is_some_and(|text| text.trim().is_empty())
}

/// A tool use, and where its id is written.
fn tool_use(block: Json<'_>) -> Option<(Json<'_>, Use)> {
    let Block::ToolUse { id, name, input } = Block::read(block) else { return None };
    let (tool, input) = (name.as_str()?.into(), input.raw().into());
    Some((id, Use { id: id.as_str()?.into(), tool, input, expires: None, result: None }))
}
