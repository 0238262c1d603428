//! The server's author: picks a revision, a catalog, budgets and settings.

mod conditions;
mod factory;
mod past;
mod scenario;
pub(crate) mod stock;
mod task;

pub(crate) use conditions::{
    Condition, Defect, Gating, Hints, LedgerFault, Stance, Upstream, UpstreamOutcome,
};
pub(crate) use factory::{Base, Factory};
pub(crate) use past::{CONVERSATION, Exposure, LABEL, Past};
use samploop::{Budget, Mode, protocol::Revision};
pub(crate) use scenario::{Profile, Revocation, Scenario, Scrutiny, Setup};
pub(crate) use task::TaskSpec;

use super::provider::{CLIENT_ONLY, Provider};
use crate::{engine::choice::Choices, mark::Mark};

pub(crate) fn scenario(
    choices: &mut Choices<'_>,
    profile: &Profile,
    factory: &Factory,
) -> Scenario {
    choices.row("scenario", 0);
    let revision = profile.revision.unwrap_or_else(|| {
        if choices.chance("stateless", 40) { Revision::V2026_07_28 } else { Revision::V2025_11_25 }
    });
    let mut scenario = factory.scenario(revision);
    scenario.scrutiny = profile.scrutiny;
    if let Some(requests) = profile.max_requests {
        scenario.budget.max_requests = requests;
    }
    if !profile.varies_server {
        return scenario;
    }
    if let Some(catalogs) = factory.catalogs() {
        scenario.elicits = choices.strikes(Mark::AsksUser, 35);
        let catalogs = if scenario.elicits { stock::WITH_COMMITS } else { catalogs };
        let catalog = catalogs[choices.vary("catalog", catalogs.len())];
        let tools: Vec<_> = catalog.iter().map(|&name| name.into()).collect();
        scenario.task = TaskSpec::choose(choices, factory, &tools);
        scenario.tools = Some(tools);
        scenario.mode = [Mode::Auto, Mode::Required, Mode::None][choices.pick("mode", &[24, 7, 1])];
        scenario.settings = choices.chance("settings", 20);
        scenario.approver = match scenario.elicits {
            true => choices.chance("approver too", 40),
            false => !choices.strikes(Mark::NoApprover, 10),
        };
        scenario.revocation =
            choices.strikes(Mark::ChangedAuthority, 20).then(|| revocation(choices));
    }
    if factory.varies_policy() {
        scenario.audit_payloads = choices.chance("audit payloads", 10);
        scenario.vendor_stop = choices.chance("vendor stop", 50);
        scenario.budget.max_retries = choices.pick("retries", &[2, 1, 1]) as u64;
        scenario.budget.max_depth = choices.one_of("depth", [2, 3, 4]);
        // Calls that wait for a place start, and so time out, at different moments.
        scenario.budget.max_parallel_calls = choices.one_of("parallel calls", [8, 2, 3]);
        scenario.budget.max_result_bytes = choices.one_of("result bytes", [2048, 256, 32_768]);
        let usual = scenario.budget.max_media_bytes;
        scenario.budget.max_media_bytes = choices.one_of("media bytes", [usual, 0, 8, 404]);
        for _ in 0..3 {
            if choices.strikes(Mark::TightBudget, 35) {
                tighten(choices, &mut scenario.budget);
            }
        }
    }
    if factory.varies_policy() && choices.strikes(Mark::TightTool, 6) {
        tighten_for_tool(choices, &mut scenario);
    }
    scenario.fallback_prompt = choices.chance("fallback prompt", 40);
    scenario.fallback_answer = choices.chance("fallback answer", 30);
    scenario.seeded_history = choices.strikes(Mark::SeededHistory, 8);
    scenario.history_is_talk = scenario.seeded_history && choices.chance("only talk", 30);
    if scenario.seeded_history && choices.strikes(Mark::Continued, 90) {
        scenario.past = Past::choose(choices);
        // A label matters only without results, and may be far from the last message.
        if scenario.past == Past::Labelled {
            (scenario.history_is_talk, scenario.extra_rounds) = (true, 1);
        }
    }
    if revision.is_stateless() {
        scenario.replicas = 1 + choices.pick("replicas", &[2, 1, 1]);
        scenario.ledger_bytes = choices
            .strikes(Mark::SmallLedger, 8)
            .then(|| 1_000 + choices.vary("ledger bytes", 6_000));
    } else {
        scenario.suspend = choices.strikes(Mark::Suspended, 15);
        if choices.strikes(Mark::Direct, 25) {
            scenario.provider = Some(choices.one_of(
                "provider",
                [Provider::OpenAi, Provider::Anthropic, Provider::Compatible, Provider::Responses],
            ));
            choices.allow(profile.faults.without(CLIENT_ONLY));
        }
        scenario.odd_ids = choices.strikes(Mark::OddServerIds, 40);
    }
    if profile.on_runtime.unwrap_or_else(|| choices.strikes(Mark::OnRuntime, 20)) {
        let mut barred = conditions::choose(choices, &mut scenario);
        barred.extend(scenario.provider.iter().flat_map(|_| CLIENT_ONLY));
        choices.allow(profile.faults.without(barred));
    }
    scenario
}

/// How many ways there are to lower a ceiling.
pub(crate) const CEILINGS: usize = 17;

/// Most steps take a millisecond, so this falls among a run's first few.
fn revocation(choices: &mut Choices<'_>) -> Revocation {
    let from = choices.vary("revoked at", 12) as u64;
    Revocation {
        during: from..choices.one_of("revoked until", [u64::MAX, from + 1, from + 3]),
        by_input: choices.chance("by input", 30),
        by_panicking: choices.chance("by panicking", 10),
    }
}

/// Leaves the model one tool, whose own ceiling or cost decides whether it may run.
fn tighten_for_tool(choices: &mut Choices<'_>, scenario: &mut Scenario) {
    let tool = choices.one_of("tight tool", ["draft_change", "consult", "delegate"]);
    let names = stock::NESTING.iter().chain(&["draft_change"]);
    scenario.tools = Some(names.map(|&name| name.into()).collect());
    scenario.task.task_tools = Some(vec![tool.into()]);
    let budget = &mut scenario.budget;
    if tool == "delegate" {
        budget.max_tokens_per_request = 10;
        budget.max_spend = 29 + choices.vary("spend", 32) as u64;
    } else {
        // It is the one ceiling that a tool's own replaces, unless the task holds it.
        budget.max_calls_per_tool = choices.one_of("calls of each", [1, 3]);
        scenario.task.task_ceilings = choices.chance("in the task", 60).then_some(u32::MAX);
    }
}

/// Lowers one ceiling to where a short run meets it.
fn tighten(choices: &mut Choices<'_>, budget: &mut Budget) {
    let which = choices.vary("ceiling", CEILINGS);
    let mut from = |least: u64, count: usize| least + choices.vary("ceiling value", count) as u64;
    match which {
        0 | 1 => budget.max_requests = from(1, 5),
        2 | 3 => budget.max_tool_calls = from(0, 5),
        4 => budget.max_calls_per_tool = from(0, 3),
        5 => budget.max_parallel_calls = from(1, 2),
        6 => {
            (budget.max_tokens_per_request, budget.max_total_tokens) =
                (100, from(1, 4) * 100 + from(0, 3) - 1)
        }
        // The stock tools cost multiples of 10.
        7 => {
            (budget.max_tokens_per_request, budget.token_price, budget.max_spend) =
                (10, from(0, 3), from(1, 12) * 10 - from(0, 2))
        }
        8 => budget.max_result_bytes = [1, 11, 12, 40, 117, 118, 119][from(0, 7) as usize],
        9 => budget.max_bytes_in = from(100, 500),
        10 => budget.max_bytes_out = from(500, 5_000),
        11 => budget.max_state_bytes = from(400, 1_200),
        12 => budget.max_depth = 1,
        13..=15 => budget.deadline_ms = [2, 5, 10, 60_001, 300_000][from(0, 5) as usize],
        _ => (budget.call_timeout_ms, budget.request_timeout_ms) = (from(1, 4), from(2, 6)),
    }
}
