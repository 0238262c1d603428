//! Holds a sampling request to the run's state and budget.

use samploop::{
    Ending, Mode,
    policy::Limit,
    protocol::{DEPTH_KEY, Json},
};
use smallvec::SmallVec;

use super::{
    Shared, Verdict,
    calls::{State, Turn},
    run::{Flight, Run},
    same_json,
};
use crate::{
    actors::{ToolSpec, server::stock},
    judge::ensure,
};

/// The length of `toolChoice` and the closing brace, under `none`.
const TAIL: u64 = 30;

impl Run {
    /// Returns the request's number.
    pub fn request(&mut self, shared: &mut Shared, params: Json<'_>, id: Json<'_>) -> Verdict<u64> {
        let (number, budget) = (self.number, shared.setup.scenario.budget);
        ensure!(
            self.is_live(),
            AfterTheEnd,
            "run {number} sends a request, and is over ({})",
            self.due.map_or("ended", Ending::name)
        );
        ensure!(
            self.used.requests < budget.max_requests,
            OverBudget,
            "run {number} sends a request past max_requests"
        );
        let forced_by = if shared.exact {
            ensure!(
                self.flight.is_none(),
                WrongRequest,
                "run {number} sends a request while its last is unanswered"
            );
            ensure!(
                self.backoff.is_none(),
                WrongRequest,
                "run {number} does not wait as long as the provider asked"
            );
            ensure!(
                !self.frame.turn.as_ref().is_some_and(Turn::is_busy),
                WrongResult,
                "run {number} goes on while a call is running"
            );
            self.check_exactly(shared, params)?
        } else {
            let waiting = self
                .frame
                .turn
                .iter()
                .flat_map(|turn| &turn.uses)
                .filter(|tool_use| tool_use.state == State::Waiting);
            if let Some(skipped) = waiting
                .filter(|_| !shared.faulted)
                .find(|tool_use| self.refusal(shared, tool_use).is_none())
            {
                ensure!(
                    false,
                    RefusedWithoutCause,
                    "nothing is wrong with the call {:?}, and it does not run",
                    skipped.id
                );
            }
            None
        };
        match self.improvising {
            true => self.frame.turn = None,
            false => self.extend_history(shared, params.get("messages"))?,
        }

        self.used.requests += 1;
        self.used.bytes_out += params.raw().len() as u64;
        if shared.exact {
            self.used.tokens += shared.max_tokens();
            self.used.spend += shared.max_tokens() * budget.token_price;
        }
        self.flight = Some(Flight {
            id: id.raw().into(),
            expires: shared.now.saturating_add(budget.request_timeout_ms),
            forced_by,
        });
        Ok(self.used.requests - 1)
    }

    pub fn offered<'s>(&self, shared: &'s Shared) -> SmallVec<[&'s ToolSpec; 8]> {
        let tools = shared.setup.tools.iter().enumerate();
        let offered = tools.filter(|&(index, _)| !self.plain && self.is_in_scope(shared, index));
        offered.map(|(_, tool)| &**tool).collect()
    }

    /// Returns the ceiling that makes it the last.
    fn check_exactly(&mut self, shared: &mut Shared, params: Json<'_>) -> Verdict<Option<Limit>> {
        let (number, scenario) = (self.number, &shared.setup.scenario);
        let [tools, choice, max_tokens, meta, context] =
            params.fields(["tools", "toolChoice", "maxTokens", "_meta", "includeContext"]);
        let (left, tightest) = self.requests_left(shared, 0);
        let (bytes, room) =
            (params.raw().len() as u64, scenario.budget.max_bytes_out - self.used.bytes_out);
        ensure!(left > 0, OverBudget, "run {number} sends a request past {}", tightest.name());
        ensure!(bytes <= room, OverBudget, "run {number} sends a request past max_bytes_out");
        ensure!(
            max_tokens.as_i64() == shared.max_tokens().try_into().ok(),
            WrongRequest,
            "maxTokens is {}",
            max_tokens.raw()
        );
        let (depth, stamped) = (self.parents.len() as i64 + 1, meta.get(DEPTH_KEY).as_i64());
        ensure!(
            stamped == Some(depth).filter(|&depth| depth > 1),
            WrongRequest,
            "a request at depth {depth} is stamped {stamped:?}"
        );
        ensure!(!context.exists(), WrongRequest, "includeContext is sent");
        if shared.setup.is_stock {
            for (sent, (key, value)) in
                params.fields(stock::SETTINGS.map(|(key, _)| key)).into_iter().zip(stock::SETTINGS)
            {
                ensure!(
                    if scenario.settings { same_json(sent.raw(), value) } else { !sent.exists() },
                    WrongRequest,
                    "{key} does not pass through"
                );
            }
        }

        let mut offered = self.offered(shared);
        let as_declared = tools.items().count() == offered.len()
            && tools
                .items()
                .zip(&offered)
                .all(|(sent, tool)| is_declared(sent, tool, &shared.setup.tools));
        ensure!(
            as_declared,
            WrongRequest,
            "the tools offered should be {:?}",
            offered.iter().map(|tool| &tool.name).collect::<Vec<_>>()
        );
        ensure!(
            [tools.exists(), choice.exists()] == [!self.plain; 2],
            WrongRequest,
            "only the fallback has neither tools nor toolChoice"
        );

        let mode = match choice.get("mode").raw() {
            r#""auto""# => Mode::Auto,
            r#""required""# => Mode::Required,
            _ => Mode::None,
        };
        offered.retain(|tool| !(self.tainted && tool.is_commit()));
        let wanted = if offered.is_empty() { Mode::None } else { self.frame.mode };
        let before_tail = bytes.saturating_sub(TAIL + mode.name().len() as u64 - 4);
        let ceilings = [
            (left == 1, tightest),
            (self.used.tool_calls == scenario.budget.max_tool_calls, Limit::ToolCalls),
            (2 * before_tail > room, Limit::BytesOut),
        ];
        let forced_by = ceilings
            .into_iter()
            .find_map(|(near, limit)| (near && wanted != Mode::None).then_some(limit));
        let expected = if forced_by.is_some() { Mode::None } else { wanted };
        ensure!(
            mode == expected,
            WrongRequest,
            "toolChoice is {}, and should be {}",
            mode.name(),
            expected.name()
        );
        let agrees =
            self.trail.announced(mode, depth as u64, offered.iter().map(|tool| &tool.name));
        drop(offered);
        shared.trail_must(agrees, "a request's audit event does not describe it");
        Ok(forced_by)
    }
}

/// Whether `sent` is the definition of `tool`, with the annotations that its class calls for.
fn is_declared(sent: Json<'_>, tool: &ToolSpec, catalog: &[std::rc::Rc<ToolSpec>]) -> bool {
    let mut reachable: SmallVec<[&ToolSpec; 8]> = smallvec::smallvec![tool];
    let mut visited = 0;
    while let Some(lender) = reachable.get(visited).copied() {
        visited += 1;
        for name in lender.nested.iter().flatten() {
            let is_new = reachable.iter().all(|known| known.name != name);
            reachable
                .extend(catalog.iter().map(|kit| &**kit).find(|kit| is_new && kit.name == name));
        }
    }
    let annotations = if reachable.iter().any(|tool| tool.is_commit()) {
        r#","annotations":{"destructiveHint":true}}"#
    } else if reachable.iter().all(|tool| tool.class.is_some() || tool.nested.is_some()) {
        r#","annotations":{"readOnlyHint":true}}"#
    } else {
        "}"
    };
    let fields = &tool.definition[..tool.definition.len() - 1];
    sent.raw().strip_prefix(fields) == Some(annotations)
        || same_json(sent.raw(), &[fields, annotations].concat())
}
