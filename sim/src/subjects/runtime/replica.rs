//! One process of the server: a runner behind rmcp, on a pipe.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicI64, Ordering},
};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams,
        ServerConfig,
    },
    service::RequestContext,
};
use samploop::{
    Task,
    binding::stateless::Keyring,
    machine::Millis,
    protocol::RUN_KEY,
    runtime::{Error, Runner, Server, mend_replies, transport, watch_input},
};

use super::{
    ledger::{Link, Store},
    observations::Observations,
    pipe::Pipe,
    played::Played,
};
use crate::{
    actors::{
        answer_type::{AnswerType, Tally},
        client::OUTER_TOOL,
        server::{Condition, Scenario, Setup},
    },
    judge::runtime::Event,
};

/// What a wall clock reads at the start, if it may step back.
const EPOCH: Millis = 1 << 21;

/// `max_open_bytes`, where there are few places.
pub(super) const SMALL_ROOM: usize = 1 << 20;

pub(super) struct Replica {
    pub runner: Runner,
    /// Until the connection is lost.
    pub pipe: Option<Pipe>,
    /// How far its wall clock is off.
    pub skew: Arc<AtomicI64>,
    is_alive: Arc<AtomicBool>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Ask {
    #[serde(default)]
    prompt: String,
}

/// A server that may give up on a call when it is cancelled, and not wait for it to notice.
struct Handler {
    server: Server,
    drops_futures: bool,
    own: Option<OwnHandler>,
}

/// Starts runs without a route, and records what it gets back.
struct OwnHandler {
    runner: Runner,
    scenario: Scenario,
    observations: Observations,
}

impl Replica {
    /// Starts replica `number` at `now`. It has to be called within the runtime.
    pub fn start(
        setup: &Setup,
        played: &Played,
        store: Option<&Arc<Mutex<Store>>>,
        number: usize,
        now: Millis,
    ) -> Result<Self, Error> {
        let conditions = setup.scenario.conditions();
        let (skew, is_alive) = (Arc::new(AtomicI64::new(0)), Arc::new(AtomicBool::new(true)));
        let mut builder = played.builder(setup);
        let mut piece = usize::MAX;
        let mut epoch = 0;
        for condition in conditions {
            match *condition {
                Condition::SmallPipe(bytes) => piece = bytes,
                Condition::Clock { .. } => epoch = EPOCH,
                Condition::MaxOpenRuns(runs) => {
                    builder = builder.max_open_runs(runs).max_open_bytes(SMALL_ROOM);
                }
                _ => {}
            }
        }
        // Otherwise the runner's own clock reads the same as the simulator's.
        if store.is_some() || epoch + now > 0 {
            let (start, skew) = (tokio::time::Instant::now(), skew.clone());
            builder = builder.clock(move || {
                let time = epoch + now + start.elapsed().as_millis() as Millis;
                time.saturating_add_signed(skew.load(Ordering::Relaxed))
            });
        }
        if let Some(store) = store {
            // Halfway through a rotation.
            let [sealing, other] = if number.is_multiple_of(2) { [1, 2] } else { [2, 1] };
            let keys = Keyring::new([sealing; 32]).accepting([other; 32]);
            builder = builder
                .shared_ledger(keys, Link { store: store.clone(), is_alive: is_alive.clone() });
        }
        let runner = builder.build()?;

        let (pipe, end) = Pipe::new(&played.observations, piece);
        let drops_futures = conditions.contains(&Condition::DropsFutures);
        // The runner has to say by itself that its own model answers.
        let scenario = Scenario { provider: None, ..setup.scenario.clone() };
        let server = server(&runner, &scenario);
        let own = conditions.contains(&Condition::OwnHandler).then(|| OwnHandler {
            runner: runner.clone(),
            scenario,
            observations: played.observations.clone(),
        });
        let handler = Handler { server, drops_futures, own };
        if conditions.contains(&Condition::RmcpTransport) {
            serve(handler, watch_input((mend_replies(end.clone()), end)));
        } else {
            serve(handler, transport(end.clone(), end));
        }
        Ok(Self { runner, pipe: Some(pipe), skew, is_alive })
    }

    /// Cuts it off from the ledger, and lets it go.
    pub fn crash(self) {
        self.is_alive.store(false, Ordering::Relaxed);
    }
}

/// Spawns `handler` on `transport`. How its connection ends shows in what it fails to write.
pub(super) fn serve(
    handler: impl ServerHandler,
    transport: impl rmcp::transport::Transport<RoleServer> + 'static,
) {
    tokio::spawn(async {
        if let Ok(service) = handler.serve(transport).await {
            let _ = service.waiting().await;
        }
    });
}

/// Has a second tool, to which a state of the first must not be taken.
fn server(runner: &Runner, scenario: &Scenario) -> Server {
    let fallback = scenario.task.fallback_answer();
    let names = [OUTER_TOOL.to_owned(), format!("{OUTER_TOOL}2")];
    names.iter().fold(Server::new("samploop", "1"), |server, name| {
        let mut scenario = scenario.clone();
        // A typed route has to give its tasks their type.
        let routed = scenario.task.answer_type.take_if(|kind| *kind != AnswerType::Schema);
        let fallback = scenario.fallback_answer.then_some(fallback.clone());
        let task = move |ask: Ask| {
            fallback.iter().fold(scenario.routed_task(&ask.prompt), Task::with_fallback_answer)
        };
        server.with_route(match routed {
            Some(AnswerType::List) => runner.typed_route::<Vec<Tally>, _, _>(name, "", task),
            Some(_) => runner.typed_route::<Tally, _, _>(name, "", task),
            None => runner.route(name, "", task),
        })
    })
}

impl Handler {
    async fn answer(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let prompt = request.arguments.as_ref().and_then(|all| all.get("prompt")?.as_str());
        let Some((OwnHandler { runner, scenario, observations }, prompt)) =
            self.own.as_ref().zip(prompt)
        else {
            return self.server.call_tool(request, context).await;
        };
        let task = scenario.routed_task(prompt);
        let (response, record) = runner.call_tool_with_record(task, &request, &context).await?;
        let result = match &response {
            CallToolResponse::Complete(result) => serde_json::json!(result),
            _ => serde_json::Value::Null,
        };
        observations.push(Event::Returned {
            run: result["_meta"][RUN_KEY].as_str().map(Into::into),
            is_retry: request.request_state.is_some(),
            record: record.map(Box::new),
        });
        Ok(response)
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        self.server.get_info()
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        self.server.list_tools(request, context).await
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let cancel = context.ct.clone();
        tokio::select! {
            biased;
            () = cancel.cancelled(), if self.drops_futures => Err(ErrorData::invalid_request("Cancelled.", None)),
            response = self.answer(request, context) => response,
        }
    }
}
