//! An ordinary async server under [`Sim`].

use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use rmcp::ServerHandler;
use samploop::{Budget, Catalog, Loop, Policy, protocol::Revision};
use serde_json::Value;

use super::{Sim, claims};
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
const UNCLAIMED_FAULTS: [Mark; 6] = [
    Mark::Cancel,
    Mark::SecretResult,
    Mark::InternalError,
    Mark::OldRevision,
    Mark::DenyInWords,
    Mark::ProviderWord,
];

/// Faults that rmcp decides, or that need a principal or a kind of result that is not there.
const MEANINGLESS_FAULTS: [Mark; 8] = [
    // For some seconds rmcp lets handlers go on, and does not tell them.
    Mark::Disconnect,
    Mark::RetypedReply,
    Mark::DeepReply,
    Mark::OtherPrincipal,
    Mark::OtherCall,
    Mark::NearMiss,
    Mark::ImageResult,
    Mark::BlocksResult,
];

/// A server, and what it claims.
pub(super) struct Described {
    server: AsyncServer,
    claims: Budget,
    patience: Option<u64>,
}

impl Sim {
    /// Simulates an rmcp server with a loop of its own, behind its outer `tool`. `make` builds a new
    /// one for each seed, on a paused clock and without a network. Call it from a plain `#[test]`.
    ///
    /// Its loop may call the [`Tools`] that it is given, for all of its tools, or ignore them. It is
    /// held to the rules of the wire and to safety. What it need not claim is off until you ask for
    /// it with [`claiming`](Self::claiming), [`answering`](Self::answering) or [`with`](Self::with).
    /// The default is 1,000 seeds.
    pub fn server<S: ServerHandler>(
        tool: &str,
        make: impl Fn(Tools) -> S + Send + Sync + 'static,
    ) -> Self {
        let mut sim = Self::new(Loop::new(Catalog::default())).seeds(1_000);
        let server = AsyncServer::new(tool, make);
        sim.server = Some(Described { server, claims: claims::none(), patience: None });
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
    pub fn claiming(self, claim: impl FnOnce(&mut Budget)) -> Self {
        self.describing("claiming", |described| claim(&mut described.claims))
    }

    /// Holds a [`server`](Self::server) to running every good call and handing back the model's
    /// answer, also after a call that failed or was invalid. It may give up once it has sent
    /// `requests` requests.
    pub fn answering(self, requests: u64) -> Self {
        self.describing("answering", |described| described.patience = Some(requests))
    }

    /// Calls the outer tool of a [`server`](Self::server) with these, and not with arguments made
    /// from its schema.
    pub fn arguments(self, arguments: Value) -> Self {
        self.describing("arguments", |described| described.server.arguments = Some(arguments))
    }

    fn describing(mut self, method: &'static str, change: impl FnOnce(&mut Described)) -> Self {
        match &mut self.server {
            Some(described) => change(described),
            None => self.misused = Some(method),
        }
        self
    }
}

impl Described {
    /// Calls the server, and sets `plan` on it. Whatever would not be checked is an error.
    pub fn study(&self, plan: &mut Plan, asked: MarkSet) -> anyhow::Result<()> {
        let Self { server, claims, patience } = self;
        ensure!(
            patience.is_none_or(|requests| requests > 1),
            "`answering` needs at least 2 requests: one for a call, and one for its result"
        );
        let revision = plan.profile.revision.unwrap_or(Revision::V2025_11_25);
        let study = crate::caught(|| {
            let study = Study::of(server, revision);
            crate::panics::swallowed().filter(|_| study.is_err()).map_or(Ok(study), Err)
        });
        let study = study.flatten().map_err(|panic| anyhow!("the server {panic}"))??;
        let uses_played_tools = study.uses_played_tools;

        claims::ensure_checkable(*claims, uses_played_tools)?;
        ensure!(
            uses_played_tools || plan.own.call_checks.is_empty(),
            "`each_call` would check nothing, since the loop does not call `tools.run`"
        );
        ensure!(
            matches!(&plan.base, Base::Own(_, principals) if principals.is_empty()),
            "`principals` would change nothing, since a server is not told who calls"
        );
        for (fault, why) in self.untestable(&study) {
            if asked.contains(fault) {
                bail!("{} cannot be tested: {why}", fault.name());
            }
            plan.profile.faults = plan.profile.faults.without([fault]);
        }

        let mut policy = Policy::default();
        policy.budget = *claims;
        plan.base = Base::Own(Loop::under(policy, study.catalog.clone()).into(), Vec::new());
        plan.profile.scrutiny =
            Scrutiny::Claimed { uses_played_tools, patience: patience.unwrap_or(0) };
        plan.profile.max_runs = study.max_runs.unwrap_or(plan.profile.max_runs);
        plan.target = Target::Async(server.clone(), Arc::new(study));
        Ok(())
    }

    fn untestable(&self, study: &Study) -> Vec<(Mark, &'static str)> {
        let mut all = MEANINGLESS_FAULTS.map(|fault| (fault, "it is not up to a handler")).to_vec();
        if self.claims.max_requests >= UNCLAIMED {
            all.push((Mark::NeverStops, "it needs a claim of max_requests"));
        }
        if self.claims.max_result_bytes >= UNCLAIMED {
            all.push((Mark::HugeResult, "it needs a claim of max_result_bytes"));
        }
        if study.max_runs.is_some() {
            all.push((Mark::ManyRuns, "no text of a call's arguments reaches the model"));
        }
        all
    }
}
