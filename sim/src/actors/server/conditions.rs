//! What a server on the real runtime has to put up with, beside what its client and tools do.

use samploop::machine::Millis;
use serde::{Deserialize, Serialize};

use super::Scenario;
use crate::{engine::choice::Choices, mark::Mark};

/// Stored in failure files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Condition {
    /// Tools, the approver and the server's own model fail by panicking, as does the record hook.
    Panics,
    /// A cancelled call's future is dropped, wherever it waits.
    DropsFutures,
    /// Each call asks for progress.
    Progress,
    /// Lines arrive in two parts, and are written in pieces of this many bytes.
    SmallPipe(usize),
    /// Each response comes in one read with a second that says something else.
    Echoes,
    /// From this step on, the client reads only what it must in order to answer.
    ReaderStops(usize),
    /// When the runs are over, the client sends far more than it reads.
    Flood,
    /// The server has a model for clients without tools.
    SpareModel,
    /// The handler calls `call_tool_with_record`, in place of a route.
    OwnHandler,
    /// When the runs are over, one more takes its tools from this other server.
    Upstream(Upstream),
    /// Each sampling request also goes to a `GatedClient`.
    Gated(Gating),
    /// From this step on, a replica's wall clock is off by this much.
    Clock {
        replica: usize,
        step: usize,
        by: i64,
    },
    /// The claim or commit of this number goes wrong.
    Ledger {
        operation: usize,
        fault: LedgerFault,
    },
    /// This many sweeps of the ledger fail.
    SweepsFail(usize),
    /// The tool or approver that is called as this number panics before it returns a future.
    PanicsAtOnce(usize),
    /// The server is on rmcp's own transport.
    RmcpTransport,
    MaxOpenRuns(usize),
    /// The first line from this step on that can have this defect has it.
    Defect {
        step: usize,
        defect: Defect,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Defect {
    NotSignedIn,
    WrongArguments,
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LedgerFault {
    Slow(Millis),
    Unreachable,
    /// It is applied, and reported as failed.
    Unconfirmed,
}

/// Another MCP server with one tool.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Upstream {
    pub hints: Hints,
    pub outcome: UpstreamOutcome,
}

/// What a tool's annotations say.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Hints {
    ReadOnly,
    None,
    Writes,
    /// That it destroys nothing, and not whether it writes.
    Harmless,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum UpstreamOutcome {
    Succeeds,
    Fails,
    RefusesInput,
    Breaks,
    Hangs,
}

/// A gated client's limits, and what it does with each request in turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gating {
    pub is_strict: bool,
    pub has_review: bool,
    pub turns: Vec<[Stance; 3]>,
}

/// What the approver, the model or the reviewer does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Stance {
    Agrees,
    /// It edits, or the model uses a tool.
    Alters,
    Denies,
    /// Its edit or reply is not JSON.
    Garbles,
    /// Its edit or reply breaks the specification.
    Breaks,
    /// It is still busy when the server cancels.
    Stalls,
}

/// What rmcp decides in its own way: it takes "1" for 1, and numbers its own requests.
const DECIDED_BY_RMCP: [Mark; 2] = [Mark::RetypedReply, Mark::OddServerIds];

impl Scenario {
    pub fn conditions(&self) -> &[Condition] {
        self.runtime.as_deref().unwrap_or_default()
    }

    /// Whether the loop has to do just what it does without I/O. If not, it only has to be safe.
    pub fn is_exact(&self) -> bool {
        self.conditions().iter().all(|condition| match condition {
            Condition::Clock { .. } | Condition::OwnHandler => !self.revision.is_stateless(),
            Condition::Ledger { .. }
            | Condition::SweepsFail(_)
            | Condition::PanicsAtOnce(_)
            | Condition::RmcpTransport
            | Condition::Defect { .. }
            | Condition::MaxOpenRuns(_) => false,
            _ => true,
        })
    }
}

/// Puts `scenario` on the real runtime. Returns the faults that have no meaning there.
pub(super) fn choose(choices: &mut Choices<'_>, scenario: &mut Scenario) -> Vec<Mark> {
    choices.row("conditions", 0);
    let mut barred = Vec::from(DECIDED_BY_RMCP);
    let mut conditions = harmless(choices, scenario);
    let budget = &scenario.budget;
    let shortest = budget.call_timeout_ms.min(budget.request_timeout_ms).min(budget.deadline_ms);
    // Safety alone cannot say when a timeout is due, so none may come within reach.
    if shortest >= 60_000 && scenario.provider.is_none() {
        conditions.extend(disruptive(choices, scenario));
    }
    let retypes = scenario.revision.is_stateless() && conditions.contains(&Condition::OwnHandler);
    if retypes || conditions.contains(&Condition::RmcpTransport) {
        // rmcp's types drop the unknown field.
        barred.push(Mark::DeepReply);
    }
    (scenario.suspend, scenario.odd_ids) = (false, false);
    scenario.runtime = Some(conditions);
    // The loop without I/O has no second model to turn to.
    if scenario.is_exact() && scenario.conditions().contains(&Condition::SpareModel) {
        barred.extend([Mark::OldRevision, Mark::NoSampling, Mark::NoTools]);
    }
    if scenario.revision.is_stateless() {
        // Whether a timeout or a retry comes first in one millisecond is the runtime's to decide.
        barred.push(Mark::AtTheLimit);
        if !scenario.is_exact() {
            scenario.ledger_bytes = None;
        }
        // Only a shared ledger is the simulator's own.
        if !scenario.is_exact() || scenario.ledger_bytes.is_some() {
            scenario.replicas = scenario.replicas.max(2);
        }
    }
    if let (false, Some(conditions)) = (scenario.is_exact(), &mut scenario.runtime) {
        conditions.retain(|condition| !matches!(condition, Condition::ReaderStops(_)));
    }
    barred
}

fn upstream(choices: &mut Choices<'_>) -> Condition {
    use UpstreamOutcome::*;
    let hints = [Hints::ReadOnly, Hints::None, Hints::Writes, Hints::Harmless];
    Condition::Upstream(Upstream {
        hints: choices.one_of("hints", hints),
        outcome: choices.one_of("upstream outcome", [Succeeds, Fails, RefusesInput, Breaks, Hangs]),
    })
}

/// Conditions that may change nothing in what the loop does.
fn harmless(choices: &mut Choices<'_>, scenario: &Scenario) -> Vec<Condition> {
    let mut conditions = Vec::new();
    conditions.extend(choices.strikes(Mark::Panics, 40).then_some(Condition::Panics));
    conditions.extend(choices.strikes(Mark::DroppedFuture, 40).then_some(Condition::DropsFutures));
    conditions.extend(choices.strikes(Mark::Echo, 30).then_some(Condition::Echoes));
    if choices.strikes(Mark::SmallPipe, 25) {
        conditions.push(Condition::SmallPipe(choices.one_of("pipe bytes", [1000, 100, 7])));
    }
    // A report of progress that cannot be written holds up its tools.
    if choices.strikes(Mark::ReaderStops, 20) {
        // Not before the handshake, which waits for its response to be written.
        conditions.push(Condition::ReaderStops(1 + choices.vary("reader stops at", 8)));
    } else if choices.chance("progress token", 40) {
        conditions.push(Condition::Progress);
    }
    if scenario.provider.is_none() && choices.chance("spare model", 15) {
        conditions.push(Condition::SpareModel);
    }
    conditions.extend(choices.strikes(Mark::UpstreamTools, 10).then(|| upstream(choices)));
    if !scenario.revision.is_stateless() && choices.strikes(Mark::ClockSteps, 15) {
        conditions.push(clock(choices, 1));
    }
    if !scenario.revision.is_stateless() && choices.strikes(Mark::OwnHandler, 30) {
        conditions.push(Condition::OwnHandler);
    }
    if choices.chance("gated client", 15) {
        conditions.push(Condition::Gated(gating(choices)));
    }
    // It costs as much as a thousand seeds.
    if choices.vary("flood", 2_000) == 1_999 {
        conditions.push(Condition::Flood);
    }
    conditions
}

/// Conditions that may cost a run its answer.
fn disruptive(choices: &mut Choices<'_>, scenario: &Scenario) -> Vec<Condition> {
    let stateless = u32::from(scenario.revision.is_stateless());
    let menu = [
        (Mark::SlowLedger, 4 * stateless),
        (Mark::LedgerUnreachable, 4 * stateless),
        (Mark::WriteUnconfirmed, 4 * stateless),
        (Mark::ClockSteps, 2 * stateless),
        (Mark::OwnHandler, 3 * stateless),
        (Mark::PanicsAtOnce, 1),
        (Mark::RmcpTransport, 1),
        (Mark::FewPlaces, 1 - stateless),
        (Mark::NotSignedIn, 1),
        (Mark::WrongArguments, 1),
        (Mark::Unreadable, 1),
    ];
    let mut conditions = Vec::new();
    // Together these delays stay below the 10 seconds for which a response waits.
    while conditions.len() < 4
        && let Some(fault) = choices.fault("disruption", 25 + 25 * stateless, &menu)
    {
        let mut ledger =
            |fault| Condition::Ledger { operation: choices.vary("operation", 8), fault };
        conditions.push(match fault {
            Mark::SlowLedger => {
                let operation = choices.vary("operation", 8);
                let fault = LedgerFault::Slow(choices.one_of("delay", [2, 5, 2_000]));
                Condition::Ledger { operation, fault }
            }
            Mark::WriteUnconfirmed => ledger(LedgerFault::Unconfirmed),
            Mark::LedgerUnreachable if conditions.len() == 1 => Condition::SweepsFail(3),
            Mark::LedgerUnreachable => ledger(LedgerFault::Unreachable),
            Mark::ClockSteps => clock(choices, 2),
            Mark::OwnHandler => Condition::OwnHandler,
            Mark::PanicsAtOnce => Condition::PanicsAtOnce(choices.vary("call", 3)),
            Mark::FewPlaces => Condition::MaxOpenRuns(1 + choices.vary("places", 8)),
            Mark::NotSignedIn => defect(choices, Defect::NotSignedIn),
            Mark::WrongArguments => defect(choices, Defect::WrongArguments),
            Mark::Unreadable => defect(choices, Defect::Unreadable),
            _ => Condition::RmcpTransport,
        });
    }
    // Replicas need clocks that agree: one that is minutes ahead gives up on a write, or sweeps
    // its result away, while that write is still being made.
    if conditions.iter().any(|condition| matches!(condition, Condition::Ledger { .. })) {
        for condition in &mut conditions {
            if let Condition::Clock { by, .. } = condition {
                *by = (*by).clamp(-4_000, 4_000);
            }
        }
    }
    conditions
}

fn defect(choices: &mut Choices<'_>, defect: Defect) -> Condition {
    Condition::Defect { step: choices.vary("defect from", 6), defect }
}

fn clock(choices: &mut Choices<'_>, replicas: usize) -> Condition {
    Condition::Clock {
        replica: choices.vary("replica", replicas),
        step: choices.vary("clock steps at", 8),
        by: choices.one_of("clock steps by", [-5, 5, -70_000, 70_000, -400_000, 400_000]),
    }
}

fn gating(choices: &mut Choices<'_>) -> Gating {
    use Stance::{Agrees, Alters, Breaks, Denies, Garbles, Stalls};
    let (is_strict, has_review) = (choices.chance("strict", 50), choices.chance("review", 70));
    let mut stance = || {
        [Agrees, Alters, Denies, Garbles, Breaks, Stalls]
            [choices.pick("stance", &[8, 4, 1, 1, 1, 1])]
    };
    let turns = (0..3).map(|_| [stance(), stance(), stance()]).collect();
    Gating { is_strict, has_review, turns }
}
