//! A runner whose tools, approver, model and hooks are played by the simulator.

use std::{
    collections::BTreeMap,
    panic::resume_unwind,
    sync::{Arc, Mutex},
};

use compact_str::CompactString;
use rmcp::ErrorData;
use samploop::{
    Call, Loop, ToolResult,
    gate::Decision,
    machine::Failure,
    protocol::{Hex, RunId},
    runtime::{AsyncTool, Builder, IntoToolResult, Reply, Runner, Sample},
};
use serde_json::Value;

use super::observations::{Answer, Observations, lock};
use crate::{
    actors::{
        Execution, ToolSpec,
        client::STRAY_ANSWER,
        server::{CONVERSATION, Condition, Setup},
    },
    judge::{
        Invariant,
        runtime::{CREDENTIALS, Event},
    },
};

/// What the hooks of all replicas share.
#[derive(Clone)]
pub(super) struct Played {
    pub observations: Observations,
    state: Arc<Mutex<State>>,
    panics: bool,
}

#[derive(Default)]
struct State {
    /// Who sent the line that is being handled, and the prompt in it.
    sender: CompactString,
    is_signed_out: bool,
    prompt: Arc<str>,
    /// The id for a run that this line starts.
    next_run: Option<RunId>,
    prompts: BTreeMap<RunId, Arc<str>>,
    drawn: u64,
    calls: usize,
    panicking_calls: Vec<usize>,
}

impl Played {
    pub fn new(conditions: &[Condition]) -> Self {
        let panicking_calls = conditions.iter().filter_map(|condition| match *condition {
            Condition::PanicsAtOnce(call) => Some(call),
            _ => None,
        });
        let state = State { panicking_calls: panicking_calls.collect(), ..State::default() };
        let panics = conditions.contains(&Condition::Panics);
        Self { observations: Observations::default(), state: Arc::new(Mutex::new(state)), panics }
    }

    /// Says what the next line is. A run that it starts gets the id `run`, if there is one.
    pub fn announce(&self, sender: &str, prompt: &str, run: Option<RunId>) {
        let mut state = lock(&self.state);
        state.sender = sender.into();
        state.prompt = prompt.into();
        state.next_run = run;
        state.is_signed_out = false;
    }

    /// Has the principal hook refuse the line that was announced.
    pub fn sign_out(&self) {
        lock(&self.state).is_signed_out = true;
    }

    pub fn builder(&self, setup: &Setup) -> Builder {
        let (scenario, config) = (&setup.scenario, &setup.config);
        let [random, sender, recorder, approver, model] = [(); 5].map(|()| self.clone());
        let mut builder = Runner::builder()
            .configure(|_| Loop::clone(config))
            .random(move |bytes| random.fill(bytes))
            .principal(move |_| sender.principal())
            .on_record(move |record| {
                recorder.observations.push(Event::Record(record.clone().into()));
                recorder.fail();
            });
        for (tool, spec) in config.catalog().tools().iter().zip(&setup.tools) {
            let played = self.clone();
            let body = move |input, call| played.run(&input, &call);
            builder =
                builder.tool(restated(AsyncTool::declared::<Value, _>(tool.clone(), body), spec));
        }
        if scenario.past.has_record() {
            let scenario = scenario.clone();
            builder = builder.recall(move |principal, name| {
                let last = scenario.recalled(&principal);
                std::future::ready(if name == CONVERSATION { Ok(last) } else { Err("lost") })
            });
        }
        if scenario.approver {
            builder = builder.approver(move |call| approver.approve(&call));
        }
        if scenario.provider.is_some() {
            builder = builder.sampler(move |sample| model.sample(sample));
        } else if scenario.conditions().contains(&Condition::SpareModel) {
            builder = builder.fallback_sampler(|_| async { Ok(Reply::new(STRAY_ANSWER)) });
        }
        builder
    }

    /// Never gives the same bytes twice. Sixteen are a run's id.
    fn fill(&self, bytes: &mut [u8]) {
        let mut state = lock(&self.state);
        state.drawn += 1;
        // The loop without I/O draws small numbers.
        let drawn = (!state.drawn).to_le_bytes();
        for (byte, drawn) in bytes.iter_mut().zip(drawn.iter().cycle()) {
            *byte = *drawn;
        }
        if let Ok(id) = <&mut [u8; 16]>::try_from(bytes) {
            *id = state.next_run.take().map_or(*id, |run| run.0);
            let prompt = state.prompt.clone();
            state.prompts.insert(Hex(*id), prompt);
        }
    }

    fn principal(&self) -> Result<String, ErrorData> {
        let state = lock(&self.state);
        match state.is_signed_out {
            true => Err(ErrorData::invalid_request("Sign in first.", None)),
            false => Ok(state.sender.to_string()),
        }
    }

    fn fail(&self) {
        if self.panics {
            panic();
        }
    }

    fn ask(&self, call: &Call, only_asks: bool) -> impl Future<Output = Option<Answer>> + use<> {
        let run = call.run();
        let (prompt, panics) = {
            let mut state = lock(&self.state);
            let panics = state.panicking_calls.contains(&state.calls);
            state.calls += 1;
            (state.prompts.get(&run).cloned().unwrap_or_default(), panics)
        };
        if panics {
            panic();
        }
        let (principal, id, tool) = (call.principal().into(), call.id().into(), call.tool().into());
        let call = Execution { handle: 0, prompt, principal, id, tool, input: call.input().into() };
        self.observations.ask(move |handle| Event::Called {
            run,
            call: Execution { handle, ..call },
            only_asks,
        })
    }

    fn run(
        &self,
        input: &Value,
        call: &Call,
    ) -> impl Future<Output = Result<ToolResult, String>> + use<> {
        if serde_json::from_str::<Value>(call.input()).ok().as_ref() != Some(input) {
            let message = format!("{} gets another input than its schema judged", call.tool());
            self.observations.blame(Invariant::RanWithoutRight.broken(message));
        }
        let (played, answer) = (self.clone(), self.ask(call, false));
        async move {
            match answer.await {
                Some(Answer::Tool(ToolResult::Text(text))) => Ok(text.into_tool_result()),
                Some(Answer::Tool(ToolResult::Json(data))) => Ok(data.into_tool_result()),
                Some(Answer::Tool(ToolResult::Internal(cause))) => {
                    played.fail();
                    // It is logged, which has to redact it and keep it on one line.
                    Err(format!("{cause}\n{}", CREDENTIALS.join(" ")))
                }
                Some(Answer::Tool(result)) => Ok(result),
                _ => std::future::pending().await,
            }
        }
    }

    fn approve(&self, call: &Call) -> impl Future<Output = bool> + use<> {
        let (played, answer) = (self.clone(), self.ask(call, true));
        async move {
            let is_granted = matches!(answer.await, Some(Answer::Decision(Decision::Approve)));
            if !is_granted {
                played.fail();
            }
            is_granted
        }
    }

    fn sample(
        &self,
        Sample { params, .. }: Sample,
    ) -> impl Future<Output = Result<Reply, Failure>> + use<> {
        let (played, answer) =
            (self.clone(), self.observations.ask(|handle| Event::Sampled { handle, params }));
        async move {
            let Some(Answer::Sample(outcome)) = answer.await else {
                return std::future::pending().await;
            };
            if matches!(outcome, Err(Failure::Permanent)) {
                played.fail();
            }
            outcome
        }
    }
}

/// Says again what `spec` says, through the setters that a runner's author uses.
fn restated(tool: AsyncTool, spec: &ToolSpec) -> AsyncTool {
    let tool = spec.class.into_iter().fold(tool.cost(spec.cost), AsyncTool::class);
    let tool = spec.max_calls.into_iter().fold(tool, AsyncTool::max_calls);
    let tool = if spec.asks_after_untrusted { tool.ask_after_untrusted() } else { tool };
    match (spec.nested.is_some(), spec.trusted, spec.exclusive) {
        (false, true, true) => tool.trusted().exclusive(),
        (false, true, false) => tool.trusted(),
        (false, false, true) => tool.exclusive(),
        _ => tool,
    }
}

/// Unwinds as a panic does, without a message on standard error.
fn panic() -> ! {
    resume_unwind(Box::new("a simulated panic"))
}
