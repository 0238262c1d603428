//! Reads a fuzzer's bytes as a configuration and events. Zeros make a run that goes well.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use samploop::{
    Action, Catalog, Class, Event, Loop, Mode, Policy, Task, Tool, ToolResult,
    machine::{Failure, Key, Millis, Usage},
    policy::CatalogError,
    protocol::{Capabilities, Document, Peer, Revision, WriteJson},
};
use serde_json::json;

use crate::{
    actors::{form, tools::secrets::COMMON},
    engine::choice::Choices,
};

/// One that the reference model knows, and that needs no name before it.
const SECRET: &str = COMMON[0][1];
/// The one answer here that fits a typed task.
const FITTING: &str = r#"{"ok":1}"#;
const HISTORY: &str = r#"[{"role":"assistant","content":{"type":"tool_use","id":"a","name":"read","input":{}}},
    {"role":"user","content":{"type":"tool_result","toolUseId":"a","content":[]}}]"#;

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| catalog().unwrap_or_default());

fn catalog() -> Result<Catalog, CatalogError> {
    let schema = json!({ "type": "object", "properties": { "bad": { "not": {} } } });
    let tool = |name| Tool::new(name, "", &schema);
    Catalog::new([
        tool("read")?.trusted(),
        tool("web")?.cost(7),
        tool("write")?.class(Class::Commit).trusted(),
        tool("solo")?.exclusive().trusted().max_calls(1),
        Tool::nested("nest", "", &["read", "write", "nest"])?,
    ])
}

pub struct Script<'a> {
    choices: Choices<'a>,
    /// Where to tell what happens, if anyone is listening.
    steps: Option<&'a mut Vec<String>>,
    has_forms: bool,
    is_typed: bool,
}

pub struct Setup {
    pub config: Arc<Loop>,
    pub task: Task,
    pub peer: Peer,
    pub start: Millis,
    pub is_typed: bool,
}

/// An [`Event`] that owns its reply.
#[derive(Clone, Debug)]
pub enum OwnedEvent {
    Reply(Key, Reply, Option<Usage>),
    Failed(Key, Failure),
    Unanswered(Key),
    Approval(Key, bool),
    Done(Key, ToolResult),
    Cancel,
    Disconnect,
    Tick,
}

/// JSON, shown without a second layer of quotes.
#[derive(Clone, PartialEq)]
pub struct Reply(pub String);

impl fmt::Debug for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// What a run is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Reply(Key),
    Form(Key),
    Approval(Key),
    Result(Key),
}

impl<'a> Script<'a> {
    pub fn new(bytes: &'a [u8], steps: Option<&'a mut Vec<String>>) -> Self {
        Self {
            choices: Choices::from_bytes(bytes).unrecorded(),
            steps,
            has_forms: false,
            is_typed: false,
        }
    }

    pub fn is_over(&self) -> bool {
        self.choices.bytes_left() == 0
    }

    pub fn below(&mut self, options: usize) -> usize {
        self.choices.below("", options)
    }

    pub fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    pub fn one_in(&mut self, options: usize) -> bool {
        self.below(options) == options - 1
    }

    pub fn pick<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        options[self.below(N)]
    }

    pub fn bytes(&mut self, most: usize) -> Vec<u8> {
        let count = self.below(most + 1).min(self.choices.bytes_left());
        (0..count).map(|_| self.below(256) as u8).collect()
    }

    pub fn tell(&mut self, step: fmt::Arguments<'_>) {
        if let Some(steps) = &mut self.steps {
            steps.push(step.to_string());
        }
    }

    pub fn tell_action(&mut self, action: &Action) {
        match action {
            Action::Audit(_) => {}
            Action::Sample { request, params } => {
                self.tell(format_args!("  -> Sample({request:?}, {} bytes)", params.len()))
            }
            Action::Approve(call) => {
                self.tell(format_args!("  -> Approve({:?}, {})", call.key(), call.tool()))
            }
            Action::Execute(call) => {
                self.tell(format_args!("  -> Execute({:?}, {})", call.key(), call.tool()))
            }
            Action::Finish(record) => self.tell(format_args!("  -> Finish({:?})", record.reason)),
            _ => self.tell(format_args!("  -> {action:?}")),
        }
    }

    pub fn setup(&mut self) -> Setup {
        let mut policy = Policy::default();
        // Each choice is a change, so that shrinking leaves only the ceilings that matter.
        for _ in 0..self.below(6) {
            macro_rules! change_one {
                ($($name:ident $values:expr;)*) => {{
                    let name = self.pick([$(stringify!($name)),*]);
                    $(if name == stringify!($name) {
                        policy.budget.$name = if self.one_in(8) { u64::MAX } else { self.pick($values) };
                        self.tell(format_args!("{name} = {}", policy.budget.$name));
                    })*
                }};
            }
            change_one! {
                max_requests [3, 1, 2, 4];
                max_retries [1, 2];
                max_tool_calls [2, 0, 1, 3];
                max_calls_per_tool [1, 0, 2];
                max_parallel_calls [2, 1];
                max_tokens_per_request [10, 1];
                max_total_tokens [8192, 1, 30, 12_287, 12_288];
                max_result_bytes [30, 1, 11, 12, 117, 118, 140];
                max_bytes_in [300, 1, 120];
                max_bytes_out [3000, 1, 900, 1800];
                max_state_bytes [800, 1, 400, 1200];
                max_spend [8199, 0, 27, 8198, 12_295];
                token_price [0, 2];
                max_depth [3, 1];
                call_timeout_ms [5, 1];
                request_timeout_ms [5, 1];
                deadline_ms [10, 1, 300_000];
            }
        }
        let mode = self.pick([Mode::Auto, Mode::Auto, Mode::Required, Mode::None]);
        let mut config = Loop::under(policy, CATALOG.clone()).with_tool_choice(mode);
        config = config.with_authorizer(|call| !call.input().contains("forbidden"));
        if !self.one_in(4) {
            config = config.with_approval();
        }
        let task = Task::new("go").with_principal("owner");
        // One byte says all three, so that most stored inputs keep their meaning.
        let kind = self.below(252);
        (self.has_forms, self.is_typed) = (kind >= 168, (138..192).contains(&kind));
        let (mut task, extra) = match kind % 6 {
            3 => (task.with_fallback_prompt("plain"), ", with a fallback prompt"),
            4 => (task.with_fallback_answer("sorry"), ", with a fallback answer"),
            5 => (task.with_history(HISTORY).unwrap_or_default(), ", with a history"),
            _ => (task, ""),
        };
        if self.has_forms {
            self.tell(format_args!("the user is asked about commits"));
            config = config.with_elicitation();
        }
        if self.is_typed {
            self.tell(format_args!("the answer has a type"));
            let schema = json!({ "type": "object", "required": ["ok"] });
            task = task.with_answer_schema(&schema).unwrap_or_default();
        }
        let start = self.pick([0, 1000, 1000, u64::MAX - 20]);
        let approver = if config.has_approver() { "" } else { ", with no approver" };
        self.tell(format_args!("at {start}: toolChoice {}{approver}{extra}", mode.name()));
        let peer = self.peer(Revision::V2025_11_25);
        Setup { config: config.into(), task, peer, start, is_typed: self.is_typed }
    }

    pub fn peer(&mut self, revision: Revision) -> Peer {
        let peer = match self.below(16) {
            13 => Peer { revision, capabilities: Capabilities::BASIC },
            14 => Peer { revision, capabilities: Capabilities::default() },
            15 if !revision.is_stateless() => Peer::with_tools(Revision::V2025_06_18),
            choice => {
                let elicitation = self.has_forms && choice != 12;
                let capabilities = Capabilities { elicitation, ..Capabilities::TOOLS };
                return Peer { revision, capabilities };
            }
        };
        self.tell(format_args!("the client is now {peer:?}"));
        peer
    }

    /// The time of the next event: mostly soon, sometimes around `wake_at`, and sometimes earlier.
    pub fn time(&mut self, now: Millis, wake_at: Option<Millis>) -> Millis {
        match (self.below(16), wake_at) {
            (12, Some(at)) => at.saturating_sub(1),
            (13, Some(at)) => at,
            (14, _) => now.saturating_add(self.pick([4, 60_000, 1_000_000, u64::MAX])),
            (15, _) => now.saturating_sub(3),
            (choice, _) => now.saturating_add(choice as u64 % 2),
        }
    }

    /// Mostly something that is `awaited`, and otherwise anything under any key.
    pub fn step(&mut self, awaited: &[Awaited]) -> OwnedEvent {
        let choice = self.below(16);
        let subject = match (choice, awaited.get(self.below(awaited.len()))) {
            (13, _) => return OwnedEvent::Tick,
            (14, _) => {
                return if self.flag() { OwnedEvent::Disconnect } else { OwnedEvent::Cancel };
            }
            (..11, Some(awaited)) => *awaited,
            _ => {
                let key = Key(self.pick([0, 1, 2, 3, 4, 5, 6, u64::MAX]));
                self.pick([Awaited::Reply(key), Awaited::Approval(key), Awaited::Result(key)])
            }
        };
        match subject {
            Awaited::Approval(key) => OwnedEvent::Approval(key, !self.one_in(3)),
            Awaited::Result(key) => OwnedEvent::Done(key, self.result()),
            Awaited::Form(key) => match self.below(8) {
                6 => OwnedEvent::Unanswered(key),
                7 => OwnedEvent::Failed(key, Failure::Provider),
                _ => OwnedEvent::Reply(key, self.form(), None),
            },
            Awaited::Reply(key) => match self.below(12) {
                8 => OwnedEvent::Unanswered(key),
                9 => OwnedEvent::Failed(
                    key,
                    self.pick([Failure::Provider, Failure::Denied, Failure::Permanent]),
                ),
                10 => OwnedEvent::Failed(
                    key,
                    Failure::Busy { retry_after_ms: self.pick([0, 2, u64::MAX]) },
                ),
                11 => {
                    let usage =
                        Usage { input_tokens: self.pick([5, 0, 9000, u64::MAX]), output_tokens: 1 };
                    OwnedEvent::Reply(key, self.reply(), Some(usage))
                }
                _ => OwnedEvent::Reply(key, self.reply(), None),
            },
        }
    }

    pub fn form(&mut self) -> Reply {
        Reply(self.pick([form::YES, form::NO]).into())
    }

    pub fn reply(&mut self) -> Reply {
        let blocks: Vec<_> = (0..self.below(5)).map(|index| self.block(index)).collect();
        let content = match &blocks[..] {
            [] if self.is_typed && !self.one_in(3) => {
                json!({ "type": "text", "text": FITTING }).to_string()
            }
            [] => r#"{"type":"text","text":"done"}"#.into(),
            [block] if self.flag() => block.clone(),
            _ => format!("[{}]", blocks.join(",\n")),
        };
        let mut reply = format!(r#"{{"role":"assistant","model":"m","content":{content}"#);
        if self.one_in(4) {
            let stop = self.pick(["toolUse", "endTurn", "maxTokens", "refusal"]);
            reply.raw(r#","stopReason":"#).string(stop);
        }
        reply.raw("}");
        let mutated = self
            .one_in(8)
            .then(|| crate::fuzz::mutate::once(&reply, &mut |_, options| self.below(options)));
        Reply(mutated.flatten().unwrap_or(reply))
    }

    fn block(&mut self, index: usize) -> String {
        // `a_1` is what a repeated `a` is renamed to.
        let id =
            ["a", "b", "c", "d", "a_1", "a_2"][(index + self.pick([0, 0, 0, 0, 0, 1, 3, 4])) % 6];
        let usual = if self.has_forms { "write" } else { "read" };
        let name = self.pick([usual, "web", "write", "solo", "nest", "unknown"]);
        let input = match self.below(8) {
            5 => r#"{"bad":1}"#,
            6 => r#"{"prompt":"forbidden"}"#,
            7 => return r#"{"type":"text","text":"thinking"}"#.into(),
            _ => r#"{"prompt":"p"}"#,
        };
        format!(r#"{{"type":"tool_use","id":"{id}","name":"{name}","input":{input}}}"#)
    }

    fn result(&mut self) -> ToolResult {
        let text = match self.below(5) {
            2 => "é\n".repeat(self.below(64)),
            3 => format!("{} {SECRET}", "x".repeat(self.below(32))),
            4 => String::from_utf8_lossy(&self.bytes(24)).into(),
            _ => "ok".into(),
        };
        match self.below(6) {
            2 => ToolResult::Json(json!({ "value": [text] })),
            3 => ToolResult::Error(text),
            4 => ToolResult::Internal(text),
            5 => ToolResult::Image { bytes: text.into(), mime_type: "image/png".into() },
            _ => ToolResult::Text(text),
        }
    }
}

impl OwnedEvent {
    pub fn deliver(&self, handle: impl FnOnce(Event<'_>)) {
        match *self {
            Self::Reply(request, Reply(ref reply), usage) => {
                if let Ok(reply) = Document::parse(reply) {
                    handle(Event::Reply { request, result: reply.root(), usage });
                }
            }
            Self::Failed(request, failure) => handle(Event::Failed { request, failure }),
            Self::Unanswered(request) => handle(Event::Unanswered { request }),
            Self::Approval(call, granted) => handle(Event::Approval { call, granted }),
            Self::Done(call, ref result) => {
                handle(Event::ToolDone { call, result: result.clone() })
            }
            Self::Cancel => handle(Event::Cancel),
            Self::Disconnect => handle(Event::Disconnect),
            Self::Tick => handle(Event::Tick),
        }
    }
}
