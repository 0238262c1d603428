//! The layouts in which a [`State`] has been stored. Postcard names no fields, so an earlier layout
//! needs its own copy of each type that has changed since.

use std::{collections::BTreeMap, sync::Arc};

use compact_str::CompactString;
use serde::Deserialize;

use super::{
    Commit, Counters, Execution, Millis, State, Trust,
    settings::Settings,
    state::{Awaiting, Frame, Parent},
    trust::EARLIER_MESSAGES,
};
use crate::protocol::{Capabilities, Peer, Revision, RunId};

impl State {
    /// Raise it with any change to the state's types, and keep reading the earlier layouts.
    pub const VERSION: u8 = 2;

    /// Room for the serialised state of most runs.
    pub fn expected_bytes(&self) -> usize {
        self.frame.history.len() + 1024
    }

    pub fn append_to(&self, bytes: Vec<u8>) -> Option<Vec<u8>> {
        postcard::to_io(self, bytes).ok()
    }

    /// Reads what was stored in the layout `version`.
    pub fn read(version: u8, bytes: &[u8]) -> Option<Self> {
        match version {
            1 => postcard::from_bytes::<StateV1>(bytes).ok().map(Self::from),
            Self::VERSION => postcard::from_bytes(bytes).ok(),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
struct StateV1 {
    id: RunId,
    revision: Revision,
    /// `sampling`, `sampling.tools` and `sampling.context`.
    capabilities: [bool; 3],
    plain: bool,
    server_sampler: bool,
    commits: Vec<Commit>,
    principal: CompactString,
    goal: String,
    fallback_answer: Option<String>,
    policy_version: Arc<str>,
    policy_owner: Arc<str>,
    started: Millis,
    deadline: Millis,
    now: Millis,
    next_key: u64,
    counters: Counters,
    calls_per_tool: BTreeMap<CompactString, u64>,
    context_tokens: u64,
    tainted: bool,
    renamed_ids: Vec<(String, String)>,
    frame: Frame,
    parents: Vec<Parent>,
    awaiting: Awaiting,
}

impl From<StateV1> for State {
    fn from(old: StateV1) -> Self {
        let [sampling, tools, context] = old.capabilities;
        let capabilities = Capabilities { sampling, tools, context, ..Capabilities::default() };
        // One flag stood for both causes, so each is assumed wherever it is possible.
        let may_be_unknown =
            old.commits.iter().any(|commit| commit.outcome != Execution::Succeeded);
        let trust = Trust {
            untrusted: old.tainted.then(|| EARLIER_MESSAGES.into()).into_iter().collect(),
            in_doubt: old.tainted && may_be_unknown,
        };
        let is_in_round = matches!(old.awaiting, Awaiting::Calls(_)) || !old.parents.is_empty();
        let has_unreported_commit = is_in_round && !old.commits.is_empty();
        Self {
            id: old.id,
            peer: Peer { revision: old.revision, capabilities },
            plain: old.plain,
            server_sampler: old.server_sampler,
            commits: old.commits,
            principal: old.principal,
            goal: old.goal,
            fallback_answer: old.fallback_answer,
            policy_version: old.policy_version,
            policy_owner: old.policy_owner,
            started: old.started,
            deadline: old.deadline,
            now: old.now,
            next_key: old.next_key,
            counters: old.counters,
            calls_per_tool: old.calls_per_tool,
            context_tokens: old.context_tokens,
            trust,
            has_unreported_commit,
            conversation: None,
            settings: Settings::default(),
            declined: 0,
            question: None,
            // Its images so far were not counted, so the rest keep to `max_result_bytes` too.
            media_left: 0,
            tasks: Default::default(),
            renamed_ids: old.renamed_ids,
            frame: old.frame,
            parents: old.parents,
            awaiting: old.awaiting,
        }
    }
}
