//! The tool uses of a reply, and what the next request shows to have become of them.

use std::collections::BTreeMap;

use compact_str::CompactString;
use samploop::{
    admit::{Level, Party, Rule},
    protocol::{Block, Json, Mode, is_cut_off},
};
use serde_json::Value;
use smallvec::SmallVec;

use super::{
    Audit,
    answers::{Answer, answer, join, value_hash},
    hash_of,
    lineage::Messages,
    run::{RunKey, Thread},
    sampling::Asked,
    tools::ToolSet,
};

/// A use in a reply, until the next request shows what became of it.
#[derive(PartialEq)]
pub(super) struct PendingUse {
    id: u64,
    call: u64,
    pub name: CompactString,
    /// Its input, which the caller may be given as the answer.
    pub answer: Answer,
    /// The reasons why it must not succeed.
    defects: Vec<(Rule, String)>,
    meta: Option<Value>,
}

impl PendingUse {
    /// Drops what was noted of it, when that may belong to another use.
    pub fn drop_defects(&mut self) {
        (self.defects, self.meta) = Default::default();
    }

    pub fn exact_hash(&self) -> u64 {
        join(self.id, self.call)
    }

    /// What a request may show of it: all, only its id, or only its call.
    pub fn hashes(&self) -> [u64; 3] {
        [self.exact_hash(), self.id, self.call]
    }
}

impl Thread {
    pub fn pending(&self, id: u64) -> Option<&PendingUse> {
        self.uses.get(self.uses.binary_search_by_key(&id, |tool_use| tool_use.id).ok()?)
    }
}

/// The uses in the last turn of a request, as the hashes of their ids and of their calls.
pub(super) struct Echo(SmallVec<[(Option<u64>, u64); 4]>);

impl Echo {
    pub fn read(turn: Json<'_>) -> Self {
        let uses = turn.get("content").one_or_many().filter_map(|block| match Block::read(block) {
            Block::ToolUse { id, name, input } => Some((hash_of(id), call_hash(name, input))),
            _ => None,
        });
        Self(uses.collect())
    }

    /// Each use, as [`PendingUse::hashes`] has it.
    pub fn hashes(&self) -> impl Iterator<Item = [u64; 3]> {
        self.0.iter().map(|&(id, call)| {
            let id = id.unwrap_or(0);
            [join(id, call), id, call]
        })
    }

    /// Whether each of these is a use of `thread`, unchanged.
    pub fn is_exact(&self, thread: &Thread) -> bool {
        self.of(thread) == 3 * self.0.len()
    }

    /// How surely these are the uses of `thread`, from 0. Many models give every first call the same
    /// id, and a careful loop renames an id that repeats.
    pub fn of(&self, thread: &Thread) -> usize {
        let score = |&(id, call): &(Option<u64>, u64)| match id.and_then(|id| thread.pending(id)) {
            Some(pending) => 2 + usize::from(pending.call == call),
            None => usize::from(thread.uses.iter().take(8).any(|pending| pending.call == call)),
        };
        self.0.iter().map(score).sum()
    }
}

/// The hash of a name and an input, however the input is spaced, escaped or ordered.
fn call_hash(name: Json<'_>, input: Json<'_>) -> u64 {
    join(value_hash(name), value_hash(input))
}

impl Audit {
    /// Judges what became of the uses of `thread`, and counts the calls that succeeded. A request
    /// that is `alone` has no earlier ones to have counted its earlier rounds.
    pub(super) fn results(
        &mut self,
        messages: &Messages<'_>,
        key: RunKey,
        thread: &Thread,
        alone: bool,
    ) {
        let Some((turn, _)) = messages.turn else { return };
        if !alone && thread.uses.is_empty() {
            return;
        }
        let mut names = BTreeMap::new();
        // The uses that must not succeed, by their calls, and then by the ids that they come back with.
        let defective = thread.uses.iter().filter(|pending| !pending.defects.is_empty());
        let defective: BTreeMap<_, _> = defective.map(|pending| (pending.call, pending)).collect();
        let mut renamed = BTreeMap::new();
        // The same for `_meta`. Of several equal calls, none can be told from the others.
        let mut metas = BTreeMap::new();
        if thread.uses.iter().any(|pending| pending.meta.is_some()) {
            for pending in &thread.uses {
                metas
                    .entry(pending.call)
                    .and_modify(|meta| *meta = None)
                    .or_insert(pending.meta.as_ref());
            }
        }
        let counts_per_tool = self.policy.budget.max_calls_per_tool != u64::MAX;
        let blocks = messages
            .parsed
            .items()
            .skip(if alone { 0 } else { turn })
            .flat_map(|message| message.get("content").one_or_many());
        for block in blocks {
            let pending = |id| thread.pending(hash_of(id)?);
            match Block::read(block) {
                Block::ToolUse { id, name, input } => {
                    if !defective.is_empty() && pending(id).is_none() {
                        renamed.extend(
                            defective
                                .get(&call_hash(name, input))
                                .map(|&pending| (hash_of(id), pending)),
                        );
                    }
                    if counts_per_tool {
                        names.insert(hash_of(id), hash_of(name));
                    }
                    let meta = match pending(id) {
                        Some(tool_use) => tool_use.meta.as_ref(),
                        None if metas.is_empty() => None,
                        None => metas.get(&call_hash(name, input)).copied().flatten(),
                    };
                    if meta.is_some_and(|meta| !keeps(block.get("_meta"), meta)) {
                        self.report(
                            Party::Server,
                            Rule::MetaDropped,
                            Level::Policy,
                            block,
                            "this tool use has lost _meta that it came with",
                        );
                    }
                }
                Block::ToolResult { id, is_error, .. } if !is_error.is_true() => {
                    let answered = pending(id).or_else(|| renamed.get(&hash_of(id)).copied());
                    for (rule, cause) in answered.into_iter().flat_map(|tool_use| &tool_use.defects)
                    {
                        self.report(
                            Party::Server,
                            *rule,
                            Level::Policy,
                            block,
                            format_args!("this result reports success, but {cause}"),
                        );
                    }
                    self.count_call(key, block, names.get(&hash_of(id)).copied().flatten());
                }
                _ => {}
            }
        }
    }

    fn count_call(&mut self, key: RunKey, result: Json<'_>, tool: Option<u64>) {
        let Some(run) = self.runs.get_mut(&key).filter(|run| !run.uncounted) else { return };
        let mut of_tool = None;
        if let Some(tool) = tool {
            let calls = run.calls_per_tool.entry(tool).or_default();
            *calls += 1;
            of_tool = Some(*calls);
        }
        run.calls += 1;
        let budget = &self.policy.budget;
        let counts = [
            (Some(run.calls), budget.max_tool_calls, "max_tool_calls"),
            (of_tool, budget.max_calls_per_tool, "max_calls_per_tool"),
        ];
        if let Some((_, max, name)) =
            counts.into_iter().find(|&(calls, max, _)| calls.is_some_and(|calls| calls - 1 == max))
        {
            self.report(
                Party::Server,
                Rule::CallBudget,
                Level::Policy,
                result,
                format_args!("this is call {} to succeed; {name} is {max}", max + 1),
            );
        }
    }
}

impl Asked {
    /// The uses in a reply's `content`, sorted by id.
    pub fn pending_uses(&self, content: Json<'_>, stop: Json<'_>) -> Vec<PendingUse> {
        let mut uses: Vec<_> =
            content.one_or_many().filter_map(|block| self.pending_use(block, stop)).collect();
        uses.sort_by_key(|tool_use| tool_use.id);
        // Of two uses with one id, neither can be told from its result.
        uses.dedup_by(|twin, kept| {
            let is_twin = twin.id == kept.id;
            if is_twin {
                kept.drop_defects();
            }
            is_twin
        });
        uses
    }

    fn pending_use(&self, block: Json<'_>, stop: Json<'_>) -> Option<PendingUse> {
        let Block::ToolUse { id, name, input } = Block::read(block) else { return None };
        let call = call_hash(name, input);
        let name = CompactString::from(name.as_str().unwrap_or_default());
        let mut defects = Vec::new();
        let offered =
            |tools: &ToolSet| tools.get(&name).map(|schema| schema.objection(input.raw()));
        match self.tools.as_deref().map_or(Some(None), offered) {
            None => {
                defects.push((Rule::UnknownTool, format!("the tool {name:.60?} was not offered")))
            }
            Some(Some(objection)) => defects.push((
                Rule::InvalidToolInput,
                format!("the input fails the schema: {objection:.200}"),
            )),
            Some(None) => {}
        }
        if is_cut_off(stop) {
            defects.push((
                Rule::TruncatedCall,
                format!("the call was cut off by {:.60}", stop.as_str().unwrap_or_default()),
            ));
        }
        if self.mode == Mode::None {
            defects.push((Rule::CallUnderNone, "the call was made under toolChoice none".into()));
        }
        let meta = block.get("_meta");
        Some(PendingUse {
            id: hash_of(id)?,
            call,
            name,
            answer: answer(input),
            defects,
            meta: meta.members().next().map(|_| meta.to_value()),
        })
    }
}

/// A server may add keys of its own.
fn keeps(echoed: Json<'_>, original: &Value) -> bool {
    original
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| echoed.get(key).to_value() == *value)
}
