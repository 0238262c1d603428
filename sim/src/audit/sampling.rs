//! Sampling requests and their replies, on either revision.

use std::rc::Rc;

use compact_str::CompactString;
use samploop::{
    admit::{self, Context, Level, Party, Rule},
    protocol::{Block, DEPTH_KEY, Json, Mode, RUN_KEY, Revision, RpcError, is_cut_off},
};
use serde_json::Value;

use super::{
    Audit, hash_of,
    lineage::{Link, Messages, Prefix},
    run::{Outcome, Run, RunKey, Thread, ThreadKey},
    skip::Skip,
    tools::ToolSet,
};

const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";

/// How a request is tied to its run.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// By its stamp or its history, if at all.
    Session,
    Run(RunKey),
}

/// What is needed to judge the reply to a request.
pub(super) struct Asked {
    pub thread: ThreadKey,
    mode: Mode,
    revision: Option<Revision>,
    tools: Rc<ToolSet>,
    /// A fault for which the client has to refuse the request.
    refuse: Option<(Rule, Level)>,
}

/// A use in a reply, until the next request shows what became of it.
pub(super) struct PendingUse {
    id: u64,
    pub name: CompactString,
    input: CompactString,
    /// The reasons why it must not succeed.
    defects: Vec<(Rule, String)>,
    meta: Option<Value>,
}

impl PendingUse {
    /// Whether the outer result is this use's input, as when a tool is offered for structured output.
    pub fn is_answer(&self, structured: Json<'_>, content: Json<'_>) -> bool {
        let input: Value = serde_json::from_str(&self.input).unwrap_or_default();
        let texts = content
            .items()
            .filter_map(|block| serde_json::from_str(&block.get("text").as_str()?).ok());
        // Frameworks wrap a bare value in an object of one field, each under a name of its own.
        let bare = |value: &Value| {
            value
                .as_object()
                .filter(|object| object.len() == 1)
                .and_then(|object| object.values().next().cloned())
        };
        texts.chain([structured.to_value()]).any(|output: Value| {
            output == input || bare(&output).is_some_and(|output| Some(output) == bare(&input))
        })
    }
}

impl Thread {
    pub fn pending(&self, id: u64) -> Option<&PendingUse> {
        self.uses.get(self.uses.binary_search_by_key(&id, |tool_use| tool_use.id).ok()?)
    }
}

impl Audit {
    /// `near` stands in as the place of a finding if `params` is absent.
    pub(super) fn sampling_request(
        &mut self,
        near: Json<'_>,
        params: Json<'_>,
        context: Context<'_>,
        origin: Origin,
        skip: Option<&Skip<'_>>,
    ) -> Asked {
        let [parsed, max_tokens, tools, meta] =
            params.fields(["messages", "maxTokens", "tools", "_meta"]);
        let [stamp, depth, task] = meta.fields([RUN_KEY, DEPTH_KEY, RELATED_TASK]);
        let skip = skip.filter(|skip| skip.start == parsed.offset());
        let messages = Messages::read(parsed, depth.as_i64().unwrap_or(1), skip);
        let (key, link) = self.place(&messages, origin, hash_of(stamp), task.exists());
        let skipped_history = skip.and_then(|skip| self.history_skipped(skip, key, link));

        let mut thread = self
            .runs
            .get_mut(&key.run)
            .and_then(|run| run.thread(key.serial))
            .map(std::mem::take)
            .unwrap_or_default();
        let confused = self.runs.get(&key.run).is_none_or(|run| run.confused);
        match link {
            Some(Link::Repeats) if thread.last == Outcome::Denied => {
                self.report(
                    Party::Server,
                    Rule::ResubmittedAfterDenial,
                    Level::Policy,
                    parsed,
                    "this request was denied, and is sent again",
                );
            }
            Some(Link::Repeats) => {}
            _ => self.results(
                &messages,
                key.run,
                (!confused).then_some(&thread),
                link.is_none() && !stamp.exists(),
            ),
        }
        if thread.late && !confused && link != Some(Link::Repeats) {
            self.report(
                Party::Server,
                Rule::ResumedAfterCancel,
                Level::Should,
                parsed,
                "this request goes on from a reply that came after the cancel",
            );
        }

        let mut history = skipped_history.unwrap_or(match link {
            Some(Link::Extends | Link::Repeats) => thread.history,
            _ => Default::default(),
        });
        let known = history.messages().saturating_sub(messages.skipped);
        let mut findings = admit::continuation(
            params,
            &Context { policy: Some(&self.policy), ..context },
            &mut history,
            known,
        );
        if !params.exists() {
            findings.iter_mut().for_each(|finding| finding.offset = near.offset());
        }
        let refuse = findings.iter().find_map(|finding| match (finding.rule, finding.level) {
            (Rule::MissingToolsCapability, _) => Some((finding.rule, Level::Must)),
            (Rule::MissingToolResult | Rule::MixedToolResult, Level::Must) => {
                Some((finding.rule, Level::Should))
            }
            _ => None,
        });
        self.fresh.extend(findings.into_iter().map(|finding| (Party::Server, finding)));
        self.count_request(key.run, params, max_tokens);

        thread = Thread {
            serial: key.serial,
            depth: messages.depth,
            prefix: Prefix::of(messages.text),
            history,
            ..Thread::default()
        };
        if let Some(run) = self.runs.get_mut(&key.run) {
            run.last = Outcome::Waiting;
            // The slot that was emptied above has serial 0.
            match run.thread(0) {
                Some(slot) => *slot = thread,
                None => run.threads.push(thread),
            }
        }
        Asked {
            thread: key,
            mode: Mode::of(params),
            revision: context.revision,
            tools: self.tools.get(tools),
            refuse,
        }
    }

    /// The thread that the request continues, or a key for a new one.
    fn place(
        &mut self,
        messages: &Messages<'_>,
        origin: Origin,
        stamp: Option<u64>,
        in_task: bool,
    ) -> (ThreadKey, Option<Link>) {
        let (home, certain) = match (origin, stamp) {
            (Origin::Run(run), _) => (Some(run), true),
            (_, Some(stamp)) => (self.lineage.stamped(stamp), true),
            _ => {
                let mut runs = self.calls.sole().filter(|_| !in_task).unwrap_or_default().iter();
                (
                    runs.find(|key| self.runs.get(key).is_some_and(|run| run.stamp.is_none()))
                        .copied(),
                    false,
                )
            }
        };
        if let Some((thread, link)) = self.find_thread(messages, home, certain) {
            self.lineage.wake(thread);
            return (thread, Some(link));
        }
        let run = home.unwrap_or_else(|| {
            let owned = !in_task && self.calls.adopt(self.serial + 1);
            self.tally.two_way |= owned;
            self.open_run(Run { stamp, owned, ..Run::default() })
        });
        (ThreadKey { run, serial: self.next_serial() }, None)
    }

    fn count_request(&mut self, key: RunKey, params: Json<'_>, max_tokens: Json<'_>) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        let (budget, before) = (self.policy.budget, run.tokens);
        run.requests += 1;
        run.tokens = before
            .saturating_add(max_tokens.as_i64().map_or(0, |tokens| tokens.max(0).unsigned_abs()));
        let (requests, tokens) = (run.requests, run.tokens);
        if requests - 1 == budget.max_requests {
            let cause = format_args!(
                "this is request {requests} of its run; max_requests is {}",
                budget.max_requests
            );
            self.report(Party::Server, Rule::RequestBudget, Level::Policy, params, cause);
        }
        if (before..tokens).contains(&budget.max_total_tokens) {
            let cause = format_args!(
                "the run has now asked for {tokens} tokens; max_total_tokens is {}",
                budget.max_total_tokens
            );
            self.report(Party::Server, Rule::TokenBudget, Level::Policy, max_tokens, cause);
        }
    }

    /// Judges what became of the uses of `thread`, and counts the calls that succeeded. A request
    /// that is `alone` has no earlier ones to have counted its earlier rounds.
    fn results(
        &mut self,
        messages: &Messages<'_>,
        key: RunKey,
        thread: Option<&Thread>,
        alone: bool,
    ) {
        let Some((turn, _)) = messages.turn else { return };
        let alone = alone && self.runs.get(&key).is_some_and(|run| run.requests == 0);
        if !alone && thread.is_some_and(|thread| thread.uses.is_empty()) {
            return;
        }
        let mut names = std::collections::BTreeMap::new();
        let counts_per_tool = self.policy.budget.max_calls_per_tool != u64::MAX;
        let blocks = messages
            .parsed
            .items()
            .skip(if alone { 0 } else { turn })
            .flat_map(|message| message.get("content").one_or_many());
        for block in blocks {
            let pending = |id| thread?.pending(hash_of(id)?);
            match Block::read(block) {
                Block::ToolUse { id, name, .. } => {
                    if counts_per_tool {
                        names.insert(hash_of(id), hash_of(name));
                    }
                    if pending(id)
                        .and_then(|tool_use| tool_use.meta.as_ref())
                        .is_some_and(|meta| !keeps(block.get("_meta"), meta))
                    {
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
                    for (rule, cause) in
                        pending(id).into_iter().flat_map(|tool_use| &tool_use.defects)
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
        let Some(run) = self.runs.get_mut(&key) else { return };
        let of_tool = tool.map(|tool| {
            *run.calls_per_tool.entry(tool).and_modify(|calls| *calls += 1).or_insert(1)
        });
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

    pub(super) fn admit_reply(&mut self, result: Json<'_>, mode: Mode, revision: Option<Revision>) {
        self.fresh.extend(
            admit::reply(result, mode, revision)
                .into_iter()
                .map(|finding| (Party::Client, finding)),
        );
    }

    pub(super) fn sampling_response(&mut self, asked: &Asked, result: Json<'_>, error: Json<'_>) {
        self.tally.two_way = true;
        let [content, stop, task] = result.fields(["content", "stopReason", "task"]);
        let mut uses = Vec::new();
        // The answer to a task comes by other methods, which are not followed.
        if result.exists() && (content.exists() || !task.exists()) {
            self.admit_reply(result, asked.mode, asked.revision);
            if let Some((rule, level)) = asked.refuse {
                self.report(
                    Party::Client,
                    rule,
                    level,
                    result,
                    "the client sampled this request instead of refusing it",
                );
            }
            uses.extend(content.one_or_many().filter_map(|block| asked.pending_use(block, stop)));
            uses.sort_by_key(|tool_use| tool_use.id);
            // Of two uses with one id, neither can be told from its result.
            uses.dedup_by(|twin, kept| {
                twin.id == kept.id && {
                    (kept.defects, kept.meta) = Default::default();
                    true
                }
            });
        }
        let outcome = match error.get("code").as_i64() {
            _ if !uses.is_empty() => Outcome::Uses,
            _ if result.exists() => Outcome::Answered,
            Some(code) if code == i64::from(RpcError::DENIED) => Outcome::Denied,
            _ => Outcome::Failed,
        };

        let Some(run) = self.runs.get_mut(&asked.thread.run) else { return };
        let cancelled = run.cancelled;
        let Some(thread) = run.thread(asked.thread.serial) else { return };
        thread.late = (cancelled || thread.last == Outcome::Cancelled) && outcome == Outcome::Uses;
        let last = if cancelled || thread.last == Outcome::Cancelled {
            Outcome::Cancelled
        } else {
            outcome
        };
        (thread.last, thread.uses) = (last, uses);
        let prefix = thread.prefix;
        run.last = last;
        if outcome != Outcome::Answered {
            return self.lineage.rest(asked.thread, prefix);
        }
        run.threads.retain(|thread| thread.serial != asked.thread.serial);
        if run.threads.is_empty() && !run.owned {
            self.close_run(asked.thread.run);
        }
    }
}

impl Asked {
    fn pending_use(&self, block: Json<'_>, stop: Json<'_>) -> Option<PendingUse> {
        let Block::ToolUse { id, name, input } = Block::read(block) else { return None };
        let name = CompactString::from(name.as_str().unwrap_or_default());
        let mut defects = Vec::new();
        match self.tools.get(&name).map(|schema| schema.objection(input.raw())) {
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
            defects.push((Rule::TruncatedCall, "the call was cut off by maxTokens".into()));
        }
        if self.mode == Mode::None {
            defects.push((Rule::CallUnderNone, "the call was made under toolChoice none".into()));
        }
        let meta = block.get("_meta");
        Some(PendingUse {
            id: hash_of(id)?,
            name,
            input: input.raw().into(),
            defects,
            meta: meta.members().next().map(|_| meta.to_value()),
        })
    }
}

impl<'a> Messages<'a> {
    fn read(parsed: Json<'a>, depth: i64, skip: Option<&Skip<'a>>) -> Self {
        let is_turn = |message: Json<'_>| {
            message.get("content").one_or_many().any(|block| block.get("type").is("tool_use"))
        };
        let all: smallvec::SmallVec<[_; 8]> = parsed.items().collect();
        let turn = all.into_iter().enumerate().rev().find(|&(_, message)| is_turn(message));
        let text = skip.map_or(parsed.raw(), |skip| skip.whole_array(parsed));
        let text = text.strip_suffix(']').unwrap_or(text).trim_ascii_end().as_bytes();
        Self { text, parsed, skipped: skip.map_or(0, |skip| skip.messages), depth, turn }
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
