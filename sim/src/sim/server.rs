//! An ordinary async server under [`Sim`].

use std::sync::Arc;

use rmcp::ServerHandler;
use samploop::{Budget, Catalog, Loop, Policy, protocol::Revision};

use super::Sim;
use crate::{
    Group, Mark,
    actors::server::{Base, Scrutiny},
    mark::MarkSet,
    subjects::{
        runtime::{AsyncServer, Study, Tools, UNCLAIMED},
        world::{Plan, Target},
    },
};

/// Faults that test what a server may never have claimed.
const UNCLAIMED_FAULTS: [Mark; 9] = [
    Mark::Cancel,
    Mark::Disconnect,
    Mark::NeverStops,
    Mark::HugeResult,
    Mark::SecretResult,
    Mark::InternalError,
    Mark::OldRevision,
    Mark::DenyInWords,
    Mark::ProviderWord,
];

/// Faults that rmcp decides, or that need a principal or a kind of result that is not there.
const MEANINGLESS_FAULTS: [Mark; 7] = [
    Mark::RetypedReply,
    Mark::DeepReply,
    Mark::OtherPrincipal,
    Mark::OtherCall,
    Mark::NearMiss,
    Mark::ImageResult,
    Mark::BlocksResult,
];

/// A server, and the ceilings that it claims.
pub(super) struct Described {
    server: AsyncServer,
    claims: Budget,
}

impl Sim {
    /// Simulates an rmcp server with a loop of its own, behind its outer `tool`. `make` builds a new
    /// one for each seed, on a paused clock and without a network. Call it from a plain `#[test]`.
    ///
    /// Its loop may call the [`Tools`] that it is given, for all of its tools, or ignore them. It is
    /// held to the rules of the wire and to safety. What it need not claim is off until you ask for
    /// it with [`claiming`](Self::claiming) or [`with`](Self::with).
    pub fn server<S: ServerHandler>(
        tool: &str,
        make: impl Fn(Tools) -> S + Send + Sync + 'static,
    ) -> Self {
        let mut sim = Self::new(Loop::new(Catalog::default())).seeds(1_000);
        sim.server = Some(Described { server: AsyncServer::new(tool, make), claims: unclaimed() });
        sim.plan.profile.varies_server = false;
        sim.plan.profile.habits.blatant_only = true;
        // No size is claimed either, and the library's own parts are not under test.
        let is_apart = |mark: &Mark| matches!(mark.group(), Group::Size | Group::Input);
        let apart: Vec<_> = Mark::ALL.iter().copied().filter(is_apart).collect();
        sim.without(&apart)
            .revision(Revision::V2025_11_25)
            .without(&UNCLAIMED_FAULTS)
            .without(&MEANINGLESS_FAULTS)
    }

    /// Holds a [`server`](Self::server) to the ceilings that `claim` sets, such as `max_requests`,
    /// `max_tool_calls` or `deadline_ms`.
    pub fn claiming(mut self, claim: impl FnOnce(&mut Budget)) -> Self {
        let Some(Described { claims, .. }) = &mut self.server else { return self };
        claim(claims);
        let tested =
            [(claims.max_requests, Mark::NeverStops), (claims.max_result_bytes, Mark::HugeResult)];
        let faults = tested.into_iter().filter(|&(ceiling, _)| ceiling < UNCLAIMED);
        self.with(&faults.map(|(_, fault)| fault).collect::<Vec<_>>())
    }

    /// Injects these faults too, such as [`Mark::Cancel`] for a [`server`](Self::server).
    pub fn with(mut self, faults: &[Mark]) -> Self {
        let off = MarkSet::ALL.except(self.plan.profile.faults).without(faults.iter().copied());
        self.plan.profile.faults = MarkSet::ALL.except(off);
        self
    }
}

impl Described {
    /// Calls the server once, and sets `plan` on it.
    pub fn study(&self, plan: &mut Plan) -> anyhow::Result<()> {
        let revision = plan.profile.revision.unwrap_or(Revision::V2025_11_25);
        let study = crate::caught(|| Study::of(&self.server, revision));
        let study =
            study.map_err(|panic| anyhow::anyhow!("the server cannot start: {panic}"))??;
        let mut policy = Policy::default();
        policy.budget = self.claims;
        plan.base = Base::Own(Loop::under(policy, study.catalog.clone()).into(), Vec::new());
        plan.profile.scrutiny =
            if study.uses_played_tools { Scrutiny::Safety } else { Scrutiny::Wire };
        plan.target = Target::Async(self.server.clone(), Arc::new(study));
        Ok(())
    }
}

fn unclaimed() -> Budget {
    let mut budget = Budget::default();
    let ceilings = [
        &mut budget.max_requests,
        &mut budget.max_retries,
        &mut budget.max_tool_calls,
        &mut budget.max_calls_per_tool,
        &mut budget.max_parallel_calls,
        &mut budget.max_tokens_per_request,
        &mut budget.max_result_bytes,
        &mut budget.max_bytes_in,
        &mut budget.max_bytes_out,
        &mut budget.max_depth,
        &mut budget.deadline_ms,
    ];
    ceilings.into_iter().for_each(|ceiling| *ceiling = UNCLAIMED);
    (budget.max_total_tokens, budget.max_spend) = (u64::MAX, u64::MAX);
    budget
}
