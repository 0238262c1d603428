//! Holds a sampling request to the run's state and budget.

use samploop::{
    Ending, Mode,
    policy::Limit,
    protocol::{DEPTH_KEY, Json},
};
use smallvec::SmallVec;

use super::{
    Shared, Verdict,
    run::{OpenRequest, Run},
    same_json,
};
use crate::{
    actors::{ToolSpec, server::stock},
    judge::{Asked, ensure},
};

/// The length of `toolChoice` and the closing brace, under `none`.
const TAIL: u64 = 30;

impl Run {
    pub fn ask(&mut self, shared: &mut Shared, asked: Asked<'_>) -> Verdict {
        match asked.is_form {
            true => self.form(shared, asked.params, asked.id),
            false => self.request(shared, asked.params, asked.id),
        }
    }

    fn request(&mut self, shared: &mut Shared, params: Json<'_>, id: Json<'_>) -> Verdict {
        let (number, budget) = (self.number, shared.setup.scenario.budget);
        let ending = self.due.map_or("ended", Ending::name);
        ensure!(
            self.is_live(),
            AfterTheEnd,
            "run {number} sends a request, and is over ({ending})"
        );
        ensure!(
            self.open_request.is_none(),
            WrongRequest,
            "run {number} sends a request while its last is unanswered"
        );
        ensure!(
            self.backoff.is_none(),
            WrongRequest,
            "run {number} does not wait as long as the provider asked"
        );
        ensure!(!self.is_busy(), WrongResult, "run {number} goes on while a call is running");
        let forced_by = self.check_params(shared, params)?;
        self.extend_history(shared, params.get("messages"))?;

        self.asked += 1;
        self.used.requests += 1;
        self.used.bytes_out += params.raw().len() as u64;
        self.used.tokens += shared.max_tokens();
        self.used.spend += shared.max_tokens() * budget.token_price;
        let expires = shared.now.saturating_add(budget.request_timeout_ms);
        self.open_request =
            Some(OpenRequest { id: id.raw().into(), expires, forced_by, form: None });
        Ok(())
    }

    pub fn offered<'s>(&self, shared: &'s Shared) -> SmallVec<[&'s ToolSpec; 8]> {
        let tools = shared.setup.tools.iter().enumerate();
        let offered = tools.filter(|&(index, _)| !self.plain && self.is_in_scope(shared, index));
        offered.map(|(_, tool)| &**tool).collect()
    }

    /// Returns the ceiling that makes it the last.
    fn check_params(&mut self, shared: &mut Shared, params: Json<'_>) -> Verdict<Option<Limit>> {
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
        let (depth, stamped) = (self.depth() as i64, meta.get(DEPTH_KEY).as_i64());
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
                let value = scenario.task.field(key).or(scenario.settings.then_some(value));
                let is_once = params.members().filter(|(own, _)| own.is(key)).count() <= 1;
                ensure!(
                    is_once && value.map_or(!sent.exists(), |value| same_json(sent.raw(), value)),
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
        offered.retain(|tool| !self.is_withdrawn(tool));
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
        let agrees = self.log.announced(mode, depth as u64, offered.iter().map(|tool| &tool.name));
        drop(offered);
        shared.audit_must(agrees, "a request's audit event does not describe it");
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
