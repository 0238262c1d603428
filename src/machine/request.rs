//! Builds each sampling request, and decides when it has to be the last.

use super::{Action, AuditEvent, Ending, Key, Run, state::Awaiting};
use crate::{
    policy::{Limit, Tool},
    protocol::{DEPTH_KEY, Mode, RUN_KEY, WriteJson},
};

impl Run {
    /// Sends the innermost loop's history, or ends the run if the budget does not allow that.
    pub(super) fn request(&mut self) {
        self.state.awaiting = Awaiting::Nothing;
        let budget = &self.config.policy.budget;
        let (left, tightest) = self.requests_left(0);
        if left == 0 {
            return self.end(Ending::Exhausted(tightest));
        }

        let offered = self.config.catalog.tools().iter().filter(|tool| self.is_offered(tool));
        let offered: smallvec::SmallVec<[_; 8]> = offered.collect();
        let mut params = self.params(&offered);
        let callable = offered.into_iter().filter(|tool| !self.state.trust.withdraws(tool));
        let allowlist: Vec<_> = callable.map(|tool| tool.name().into()).collect();
        let wanted = if allowlist.is_empty() { Mode::None } else { self.state.frame.mode };
        let room = budget.max_bytes_out.saturating_sub(self.state.counters.bytes_out);
        let forced_by = match wanted {
            Mode::None => None,
            _ if left == 1 => Some(tightest),
            _ if self.state.counters.tool_calls >= budget.max_tool_calls => Some(Limit::ToolCalls),
            // The next request would repeat this one.
            _ if params.len() as u64 > room / 2 => Some(Limit::BytesOut),
            _ => None,
        };
        let mode = if forced_by.is_some() { Mode::None } else { wanted };
        if !self.state.plain {
            params.raw(r#","toolChoice":{"mode":""#).raw(mode.name()).raw(r#""}"#);
        }
        params.raw("}");
        if params.len() as u64 > room {
            return self.end(Ending::Exhausted(Limit::BytesOut));
        }

        let expires = self.state.now.saturating_add(budget.request_timeout_ms);
        let request = Key(self.state.take_keys(1));
        self.state.counters.requests += 1;
        self.state.counters.bytes_out += params.len() as u64;
        self.recharge_tokens(0, self.max_tokens());
        self.state.awaiting = Awaiting::Reply { request, mode, forced_by, expires };
        self.audit(AuditEvent::Requested { request, depth: self.state.depth(), mode, allowlist });
        self.actions.push_back(Action::Sample { request, params });
    }

    /// Ends the run because the request just built, of `bytes`, could not be sent.
    pub(crate) fn retract(&mut self, bytes: usize, reason: Ending) -> super::Record {
        // An elicitation is not charged.
        if self.state.question.is_none() {
            self.state.counters.requests -= 1;
            self.state.counters.bytes_out -= bytes as u64;
            self.recharge_tokens(self.max_tokens(), 0);
        }
        self.state.record(reason, None, self.state.now)
    }

    /// How many more requests the innermost loop may send after spending `cost`, and the ceiling
    /// that says so. Each loop around it keeps one back for its own answer.
    pub(super) fn requests_left(&self, cost: u64) -> (u64, Limit) {
        let (budget, used) = (&self.config.policy.budget, &self.state.counters);
        let tokens = self.max_tokens().saturating_add(self.state.context_tokens);
        let spend_left = budget.max_spend.checked_sub(used.spend.saturating_add(cost));
        let by_spend = spend_left.map_or(0, |left| {
            left.checked_div(tokens.saturating_mul(budget.token_price)).unwrap_or(u64::MAX)
        });
        let ceilings = [
            (budget.max_requests.saturating_sub(used.requests), Limit::Requests),
            (
                budget
                    .max_total_tokens
                    .saturating_sub(used.tokens)
                    .checked_div(tokens)
                    .unwrap_or(0),
                Limit::Tokens,
            ),
            (by_spend, Limit::Spend),
        ];
        let (left, tightest) =
            ceilings.into_iter().min_by_key(|&(left, _)| left).unwrap_or((0, Limit::Requests));
        (left.saturating_sub(self.state.parents.len() as u64), tightest)
    }

    pub(super) fn max_tokens(&self) -> u64 {
        let budget = &self.config.policy.budget;
        budget.max_tokens_per_request.min(budget.max_total_tokens)
    }

    /// Replaces a charge of `was` tokens with one of `is`.
    pub(super) fn recharge_tokens(&mut self, was: u64, is: u64) {
        let (used, price) = (&mut self.state.counters, self.config.policy.budget.token_price);
        used.tokens = used.tokens.saturating_sub(was).saturating_add(is);
        used.spend = used
            .spend
            .saturating_sub(was.saturating_mul(price))
            .saturating_add(is.saturating_mul(price));
    }

    /// Whether the task, and every loop around the innermost, has passed `tool` down.
    pub(super) fn is_in_scope(&self, tool: &Tool) -> bool {
        let lists =
            |name| self.config.catalog.get(name).is_some_and(|nested| nested.lists(tool.name()));
        self.state.settings.allows(tool.name())
            && self.state.parents.iter().all(|parent| lists(&parent.tool))
    }

    /// A withdrawn tool is still offered: some models bind their thinking to the list of tools,
    /// and their provider refuses a conversation in which it changes.
    fn is_offered(&self, tool: &Tool) -> bool {
        !self.state.plain && self.is_in_scope(tool)
    }

    /// Everything up to `toolChoice`.
    fn params(&self, offered: &[&Tool]) -> String {
        let state = &self.state;
        let definitions: usize =
            offered.iter().map(|tool| tool.traits().definition.len() + 48).sum();
        let mut params = String::with_capacity(state.frame.history.len() + definitions + 256);
        params
            .raw(r#"{"messages":["#)
            .raw(&state.frame.history)
            .raw(r#"],"maxTokens":"#)
            .number(self.max_tokens());
        for (key, value) in state.settings.fields.or(&self.config.fields) {
            params.raw(",").string(key).raw(":").raw(value);
        }
        params
            .raw(r#","_meta":{""#)
            .raw(RUN_KEY)
            .raw(r#"":""#)
            .raw(state.id.digits().as_str())
            .raw(r#"""#);
        if state.depth() > 1 {
            params.raw(",").string(DEPTH_KEY).raw(":").number(state.depth());
        }
        state.tasks.write_related(&mut params);
        params.raw("}");
        if self.defers() {
            let ttl = self.config.policy.budget.request_timeout_ms;
            params.raw(r#","task":{"ttl":"#).number(ttl).raw("}");
        }
        if !state.plain {
            params.raw(r#","tools":"#).array(offered, |params, tool| tool.write_definition(params));
        }
        params
    }
}
