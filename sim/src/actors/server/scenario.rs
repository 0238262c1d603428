//! The server of one seed, and the bounds within which seeds vary.

use std::{
    fmt,
    ops::Range,
    rc::Rc,
    sync::{Arc, atomic::AtomicU64},
};

use compact_str::CompactString;
use samploop::{Budget, Loop, Mode, Record, Task, machine::Millis, protocol::Revision};
use serde::{Deserialize, Serialize};

use super::{
    CONVERSATION, Condition, Past, TaskSpec,
    factory::Authority,
    stock::{self, History},
};
use crate::{
    actors::{ToolSpec, model::Habits, numbered, provider::Provider},
    mark::{Mark, MarkSet},
};

/// How the server is set up. It is stored in failure files, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Scenario {
    pub revision: Revision,
    /// What each run has to keep to, whether the policy or its task says so.
    pub budget: Budget,
    /// Names of stock tools, unless it is the plainest catalog or the user's.
    pub tools: Option<Vec<CompactString>>,
    pub mode: Mode,
    pub approver: bool,
    pub elicits: bool,
    pub settings: bool,
    #[serde(flatten)]
    pub task: TaskSpec,
    pub audit_payloads: bool,
    pub vendor_stop: bool,
    pub fallback_prompt: bool,
    pub fallback_answer: bool,
    pub seeded_history: bool,
    /// The seeded history's rounds beyond its first.
    pub extra_rounds: usize,
    /// Whether the seeded history is only talk, with no tool in it.
    pub history_is_talk: bool,
    pub past: Past,
    /// Stock tools beyond those named.
    pub extra_tools: usize,
    pub revocation: Option<Revocation>,
    pub suspend: bool,
    pub odd_ids: bool,
    /// More than one share a ledger and are halfway through a key rotation.
    pub replicas: usize,
    pub ledger_bytes: Option<usize>,
    /// Who answers in place of the client.
    pub provider: Option<Provider>,
    /// Whether it is on tokio and rmcp, and what happens to it there.
    pub runtime: Option<Vec<Condition>>,
    #[serde(skip)]
    pub scrutiny: Scrutiny,
}

/// How much is demanded of a loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scrutiny {
    /// Safety, the whole history in each request, and an answer when nothing goes wrong.
    #[default]
    Full,
    /// Safety, and what an ordinary server has said that it does.
    Claimed {
        /// Otherwise its tools are its own, and only the wire shows what they did.
        uses_played_tools: bool,
        /// How many requests it sends before it gives up, unless more goes wrong than a call.
        patience: u64,
    },
}

impl Scrutiny {
    pub fn sees_tools(self) -> bool {
        !matches!(self, Self::Claimed { uses_played_tools: false, .. })
    }

    /// Before so many requests, a run in which nothing went wrong has to end in an answer.
    pub fn patience(self) -> u64 {
        match self {
            Self::Full => u64::MAX,
            Self::Claimed { patience, .. } => patience,
        }
    }

    /// Whether `fault` may rightly cost the caller their answer.
    pub fn excuses(self, fault: Mark) -> bool {
        let is_of_one_call =
            matches!(fault, Mark::ToolError | Mark::UnknownTool | Mark::InvalidInput);
        self == Self::Full || !is_of_one_call
    }
}

/// A time in which the stock authorizer refuses what it otherwise allows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revocation {
    pub during: Range<Millis>,
    /// Whether only some inputs are refused.
    pub by_input: bool,
    pub by_panicking: bool,
}

impl fmt::Display for Revocation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.by_panicking { "panics on" } else { "refuses" };
        let which = if self.by_input { "some inputs" } else { "every call" };
        write!(out, "the authorizer {verb} {which}")?;
        match self.during {
            Range { start: 0, end: Millis::MAX } => Ok(()),
            Range { start, end: Millis::MAX } => write!(out, " from {start} ms on"),
            Range { start, end } => write!(out, " from {start} to {end} ms"),
        }
    }
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            revision: Revision::V2025_11_25,
            budget: Budget::default(),
            tools: None,
            mode: Mode::Auto,
            approver: true,
            elicits: false,
            settings: false,
            task: TaskSpec::default(),
            audit_payloads: false,
            vendor_stop: false,
            fallback_prompt: false,
            fallback_answer: false,
            seeded_history: false,
            extra_rounds: 0,
            history_is_talk: false,
            past: Past::Messages,
            extra_tools: 0,
            revocation: None,
            suspend: false,
            odd_ids: false,
            replicas: 1,
            ledger_bytes: None,
            provider: None,
            runtime: None,
            scrutiny: Scrutiny::Full,
        }
    }
}

/// A scenario, made real.
#[derive(Clone)]
pub(crate) struct Setup {
    pub scenario: Scenario,
    pub config: Arc<Loop>,
    pub tools: Vec<Rc<ToolSpec>>,
    pub authority: Authority,
    /// The time of the current step, for the authorizer.
    pub clock: Arc<AtomicU64>,
    pub history: Option<History>,
    pub principals: Vec<CompactString>,
    /// Whether the policy has the stock pattern for secrets.
    pub own_pattern: bool,
    pub is_stock: bool,
    /// Whether results come from a user's own code, and not from the actors.
    pub has_real_tools: bool,
}

impl Setup {
    pub fn principal(&self, run: usize) -> CompactString {
        match self.principals.len() {
            0 => numbered("user-", run),
            count => self.principals[run % count].clone(),
        }
    }
}

/// The bounds of a search.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub faults: MarkSet,
    /// Otherwise each seed picks one.
    pub revision: Option<Revision>,
    pub varies_server: bool,
    /// Otherwise a share of the seeds is on the real runtime.
    pub on_runtime: Option<bool>,
    pub scrutiny: Scrutiny,
    pub max_requests: Option<u64>,
    pub max_runs: usize,
    pub habits: Habits,
}

impl Profile {
    /// Everything that the actors can do.
    pub fn swarm() -> Self {
        let habits = Habits { use_percent: 72, calls: 1..=6, blatant_only: false };
        Self {
            faults: MarkSet::ALL,
            revision: None,
            varies_server: true,
            on_runtime: None,
            scrutiny: Scrutiny::Full,
            max_requests: None,
            max_runs: 4,
            habits,
        }
    }

    /// A request, two parallel calls, a request under `none`, the answer. Only the content varies.
    pub fn baseline() -> Self {
        let habits = Habits { use_percent: 100, calls: 2..=2, blatant_only: false };
        let revision = Some(Revision::V2025_11_25);
        Self {
            faults: MarkSet::default(),
            revision,
            varies_server: false,
            on_runtime: Some(false),
            scrutiny: Scrutiny::Full,
            max_requests: Some(2),
            max_runs: 1,
            habits,
        }
    }

    /// One run of the plainest server, small enough to enumerate.
    pub fn scope(requests: u64, parallel_calls: usize) -> Self {
        let habits = Habits { calls: 1..=parallel_calls, ..Self::swarm().habits };
        Self {
            varies_server: false,
            max_requests: Some(requests),
            max_runs: 1,
            habits,
            ..Self::swarm()
        }
    }
}

impl Scenario {
    /// The task of a call, with the record that a runner would recall for it.
    pub fn task(&self, prompt: &str) -> Task {
        let task = self.routed_task(prompt);
        // If it is refused, the judge finds the history missing.
        match self.recalled("") {
            Some(record) => task.clone().after(&record).unwrap_or(task),
            None => task,
        }
    }

    pub fn recalled(&self, principal: &str) -> Option<Record> {
        let history = History::of(Some(self).filter(|_| self.past.has_record())?)?;
        self.past.record(&history, principal)
    }

    /// What the server's outer tool makes of a call.
    pub fn routed_task(&self, prompt: &str) -> Task {
        let mut task = self.task.apply(Task::new(prompt), self.budget);
        if self.provider.is_some() {
            task = task.with_server_sampler();
        }
        if self.fallback_prompt {
            task = task.with_fallback_prompt([stock::FALLBACK_PREFIX, prompt].concat());
        }
        if self.fallback_answer {
            task = task.with_fallback_answer(self.task.fallback_answer());
        }
        if self.past.has_record() {
            return task.with_conversation(CONVERSATION);
        }
        match History::of(self) {
            Some(history) => task.clone().with_history(&history.messages).unwrap_or(task),
            None => task,
        }
    }

    /// How it differs from the plainest, if it does.
    pub fn peculiarities(&self) -> Option<String> {
        // Such a server is its author's, and none of this describes it.
        if self.scrutiny != Scrutiny::Full {
            return None;
        }
        let fields = |scenario: &Self| {
            let mut fields = serde_json::to_value(scenario).ok()?.as_object().cloned()?;
            let budget = fields.remove("budget")?;
            Some(
                fields
                    .into_iter()
                    .chain(budget.as_object().cloned()?)
                    .collect::<std::collections::BTreeMap<_, _>>(),
            )
        };
        let (own, mut plainest) = (fields(self)?, fields(&Self::default())?);
        // The least that seeds give it, and far above what a shrunk run returns.
        plainest.insert("max_result_bytes".into(), 2048.into());
        let differing = own.iter().filter(|&(key, value)| plainest.get(key) != Some(value));
        let differing = differing.filter(|&(key, value)| {
            let is_plainest = key == "tools" && *value == serde_json::json!(stock::CATALOGS[0]);
            !is_plainest && key != "revocation"
        });
        let words: Vec<_> = differing
            .map(|(key, value)| {
                format!("{key} {}", value.to_string().replace('"', "").replace(',', ", "))
            })
            .chain(self.revocation.as_ref().map(Revocation::to_string))
            .collect();
        (!words.is_empty()).then(|| words.join(", "))
    }
}
