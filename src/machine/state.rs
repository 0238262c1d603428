//! Everything that a run remembers. Its layout is a stored format: see [`layout`](super::layout).

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Answer, Commit, Counters, Ending, Key, Millis, Record, Trust, approval::Question,
    deferred::Tasks, settings::Settings,
};
use crate::{
    policy::Limit,
    protocol::{Digest, Mode, Peer, Revision, RunId, WriteJson},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct State {
    pub id: RunId,
    pub peer: Peer,
    /// Whether this is the fallback, which has no tools.
    pub plain: bool,
    pub server_sampler: bool,
    pub commits: Vec<Commit>,
    pub(super) principal: CompactString,
    pub(super) goal: String,
    pub(super) fallback_answer: Option<String>,
    pub(super) policy_version: Arc<str>,
    pub(super) policy_owner: Arc<str>,
    pub(super) started: Millis,
    pub deadline: Millis,
    /// The latest time seen, so that a clock that steps back extends nothing.
    pub(super) now: Millis,
    pub(super) next_key: u64,
    pub(super) counters: Counters,
    pub(super) calls_per_tool: BTreeMap<CompactString, u64>,
    /// The tokens of the last exchange, which the next request repeats. Zero without usage.
    pub(super) context_tokens: u64,
    pub(super) trust: Trust,
    /// Whether a commit has started in a round that the outermost history does not hold yet.
    pub(super) has_unreported_commit: bool,
    pub(super) conversation: Option<String>,
    pub(super) settings: Settings,
    /// How many forms have come to a no.
    pub(super) declined: u8,
    /// Set while the user is asked about the turn's next use.
    pub question: Option<Question>,
    /// What is left of `max_media_bytes`.
    pub(super) media_left: u64,
    pub(super) tasks: Tasks,
    pub(super) renamed_ids: Vec<(String, String)>,
    /// The innermost loop.
    pub(super) frame: Frame,
    /// The loops around it, outermost first, each in the middle of a turn.
    pub(super) parents: Vec<Parent>,
    pub(super) awaiting: Awaiting,
}

/// One loop's conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Frame {
    /// Whole rounds only, between commas.
    #[serde(deserialize_with = "long_text")]
    pub history: String,
    #[serde(deserialize_with = "sorted_set")]
    pub ids: BTreeSet<CompactString>,
    /// The mode of the next request, if no ceiling is near.
    pub mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Parent {
    pub frame: Frame,
    pub turn: Turn,
    /// The nested tool that it is waiting for.
    pub tool: CompactString,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) enum Awaiting {
    Reply {
        request: Key,
        mode: Mode,
        forced_by: Option<Limit>,
        expires: Millis,
    },
    Backoff {
        until: Millis,
    },
    Calls(Turn),
    /// The run has ended, or is between two of the other states.
    #[default]
    Nothing,
}

/// An assistant message whose uses are being answered. They start in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Turn {
    pub message: String,
    pub uses: Vec<Use>,
    /// The key of the first use; the others follow.
    pub first_key: u64,
    /// The first use that has not been started or refused.
    pub next: usize,
    /// The first use without a result. All share one timeout, so it is the next to expire.
    pub oldest: usize,
    pub running: u64,
    /// Whether the call that was started last must run alone.
    pub alone: bool,
    /// When the approval of `next` expires, if it has been asked for.
    pub approval: Option<Millis>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Use {
    pub id: CompactString,
    pub tool: CompactString,
    pub input: String,
    /// Set while it runs.
    pub expires: Option<Millis>,
    pub result: Option<String>,
}

/// Postcard stores text as it does bytes, and checks it several times slower than this.
fn long_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let bytes = <&[u8]>::deserialize(deserializer)?;
    simdutf8::basic::from_utf8(bytes).map(Into::into).map_err(serde::de::Error::custom)
}

/// Serde would search the set for the place of each id, and they are stored in order.
fn sorted_set<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeSet<CompactString>, D::Error> {
    Vec::deserialize(deserializer).map(BTreeSet::from_iter)
}

/// What the rules take the source of replies for.
pub(super) fn sampler(client: Peer, is_the_servers: bool) -> Peer {
    if is_the_servers { Peer::with_tools(Revision::V2025_11_25) } else { client }
}

impl Frame {
    /// `images` are blocks, which go in the prompt's message.
    pub fn new(mut history: String, images: &[String], prompt: &str, mode: Mode) -> Self {
        history.reserve(images.iter().map(String::len).sum::<usize>() + prompt.len() + 1024);
        let (open, close) = if images.is_empty() { ("", "") } else { ("[", "]") };
        history.raw(r#"{"role":"user","content":"#).raw(open);
        for image in images {
            history.raw(image).raw(",");
        }
        history.raw(r#"{"type":"text","text":"#).string(prompt).raw("}").raw(close).raw("}");
        Self { history, ids: BTreeSet::new(), mode }
    }
}

impl Turn {
    pub fn key(&self, index: usize) -> Key {
        Key(self.first_key.wrapping_add(index as u64))
    }

    pub fn index(&self, key: Key) -> Option<usize> {
        key.0.checked_sub(self.first_key)?.try_into().ok()
    }

    pub fn expires(&self) -> Option<Millis> {
        self.approval.or_else(|| self.uses.get(self.oldest)?.expires)
    }
}

impl State {
    /// Whether no count is about to overflow and no cursor is outside its turn.
    pub(super) fn is_plausible(&self) -> bool {
        let Counters { requests, retries, tool_calls, refused_calls, bytes_out, .. } =
            self.counters;
        let mut counts = [requests, retries, tool_calls, refused_calls, bytes_out]
            .into_iter()
            .chain(self.calls_per_tool.values().copied());
        let current = if let Awaiting::Calls(turn) = &self.awaiting { Some(turn) } else { None };
        let mut turns = self.parents.iter().map(|parent| &parent.turn).chain(current);
        counts.all(|count| i64::try_from(count).is_ok())
            && turns.all(|turn| turn.next <= turn.uses.len() && turn.running <= turn.next as u64)
    }

    pub(super) fn sampler(&self) -> Peer {
        sampler(self.peer, self.server_sampler)
    }

    pub(super) fn depth(&self) -> u64 {
        self.parents.len() as u64 + 1
    }

    pub(super) fn take_keys(&mut self, count: usize) -> u64 {
        let first = self.next_key;
        self.next_key = first.wrapping_add(count as u64);
        first
    }

    /// The sampling request or elicitation in flight.
    pub fn request(&self) -> Option<Key> {
        match self.awaiting {
            Awaiting::Reply { request, .. } => Some(request),
            _ => self.question.map(|question| question.key),
        }
    }

    /// When the run next has to act without being told anything.
    pub fn wake_at(&self) -> Option<Millis> {
        let expires = match &self.awaiting {
            Awaiting::Reply { expires: at, .. } | Awaiting::Backoff { until: at } => *at,
            Awaiting::Calls(turn) => turn.expires().unwrap_or(Millis::MAX),
            Awaiting::Nothing => return None,
        };
        Some(expires.min(self.deadline))
    }

    /// What a record needs, less the messages. No run can go on from it.
    pub fn brief(&self) -> Self {
        Self {
            commits: self.commits.clone(),
            principal: self.principal.clone(),
            goal: self.goal.clone(),
            fallback_answer: None,
            trust: self.trust.clone(),
            has_unreported_commit: !self.commits.is_empty(),
            conversation: self.conversation.clone(),
            settings: Settings::default(),
            tasks: Tasks::default(),
            policy_version: self.policy_version.clone(),
            policy_owner: self.policy_owner.clone(),
            calls_per_tool: BTreeMap::new(),
            renamed_ids: Vec::new(),
            frame: Frame { history: String::new(), ids: BTreeSet::new(), mode: Mode::None },
            parents: Vec::new(),
            awaiting: Awaiting::Nothing,
            ..*self
        }
    }

    pub fn record(&self, reason: Ending, answer: Option<Answer>, now: Millis) -> Record {
        let outermost = self.parents.first().map_or(&self.frame, |parent| &parent.frame);
        let transcript = ["[", &outermost.history, "]"].concat();
        let mut trust = self.trust.clone();
        // A model that continues from this transcript could make the same change again.
        let has_lost_turn = reason == Ending::Interrupted && self.counters.requests > 0;
        trust.in_doubt |= self.has_unreported_commit || has_lost_turn;
        Record {
            version: 1,
            run: self.id,
            principal: self.principal.as_str().into(),
            revision: self.peer.revision,
            capabilities: self.peer.capabilities,
            server_sampler: self.server_sampler,
            commits: self.commits.clone(),
            trust: Some(trust),
            conversation: self.conversation.clone(),
            reason,
            stop_reason: None,
            answer,
            counters: Counters { elapsed_ms: now.saturating_sub(self.started), ..self.counters },
            unresolved_goal: (reason != Ending::Answered).then(|| self.goal.clone()),
            transcript_sha256: Digest::of(&transcript),
            transcript,
            renamed_ids: self.renamed_ids.clone(),
            policy_version: self.policy_version.clone(),
            policy_owner: self.policy_owner.clone(),
        }
    }
}
