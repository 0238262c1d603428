//! An exact model of a server with tasks. Each move says what the server now owes, and the server
//! has to do all of that and nothing else. Only ids are taken from what it does.

mod deeds;
mod moves;
mod responses;
mod runs;

use deeds::Deed;
pub(crate) use moves::Effect;
use samploop::machine::Millis;
use serde_json::Value;

use crate::{
    actors::tasks::{CallView, Called, Client, Need, View},
    mark::Marks,
};

/// The server's budget. No sum of these is a multiple of a tick before the deadline.
pub(crate) const REQUEST_TIMEOUT_MS: Millis = 1_003;
pub(crate) const DEADLINE_MS: Millis = 2_507;
pub(crate) const MAX_REQUESTS: u64 = 4;

/// The time of day at the start: 2027-01-01.
pub(crate) const EPOCH: Millis = 1_798_761_600_000;

const RELATED_KEY: &str = "io.modelcontextprotocol/related-task";

#[derive(Default)]
pub(crate) struct Model {
    pub now: Millis,
    /// `None` for one that has closed.
    connections: Vec<Option<Client>>,
    runs: Vec<Run>,
    owed: Vec<Deed>,
    abandoned: Vec<Abandoned>,
    /// How many requests the clients have sent, and how many tasks they have made.
    requests: u64,
    client_tasks: usize,
    /// The first error for an unknown task.
    unknown: Option<Value>,
    pub reached: Marks,
}

/// One call, and what has come of it.
struct Run {
    client: Client,
    tool: Called,
    /// The connection and id of the call.
    call: (usize, u64),
    task: Option<Task>,
    started: Millis,
    requests: u64,
    rounds: usize,
    /// How often the current approval has been asked for.
    asks: u8,
    need: Option<Need>,
    /// When the request or approval times out.
    expires: Millis,
    /// Where its requests go, and where the last one went.
    connection: Option<usize>,
    last_connection: usize,
    /// The connection of the request in flight, and its id. On 2026-07-28 that is its key.
    sent: Option<(usize, Value)>,
    handle: Option<u64>,
    /// The client's task that holds the reply.
    client_task: Option<String>,
    /// The connection on which it was made.
    client_task_on: usize,
    /// When it is next polled.
    poll_at: Option<Millis>,
    outcome: Option<Outcome>,
}

#[derive(Default)]
struct Task {
    id: Option<String>,
    ttl: Millis,
    cancelled_at: Option<Millis>,
    /// When its status last changed.
    changed_at: Millis,
    old_keys: Vec<Value>,
    /// The connection and id of each `tasks/result` that waits.
    waiting: Vec<(usize, u64)>,
    /// Whether its owner has been told how it ended.
    is_fetched: bool,
}

/// What a call would get without a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    /// A run's result, by the name of its ending.
    Ended(&'static str),
    ToolError,
    RpcError,
    /// It goes on in retries, which are the other judges' concern.
    Elsewhere,
}

/// A request that the server no longer waits for.
struct Abandoned {
    on: usize,
    id: Value,
    run: usize,
    /// Until when a task that is made of it has to be cancelled.
    cancels_until: Millis,
}

impl Model {
    pub fn view(&self) -> View {
        let open = self.connections.iter().enumerate();
        let call = |run: &Run| {
            let is_asked = run.sent.is_some() || run.need == Some(Need::Tool);
            let has_expired = |task: &Task| self.now >= run.started + task.ttl;
            CallView {
                client: run.client,
                is_task: run.task.is_some(),
                asked: run.need.filter(|_| is_asked),
                may_use_tools: run.requests < MAX_REQUESTS,
                is_done: match &run.task {
                    Some(task) => task.is_fetched || has_expired(task),
                    None => run.outcome.is_some(),
                },
                can_withdraw: self.is_open(run.withdrawable().0),
            }
        };
        let expiries = self.runs.iter().filter_map(Run::expiry).filter(|&at| at > self.now);
        View {
            open: open.filter_map(|(on, client)| Some((on, (*client)?))).collect(),
            connections: self.connections.len(),
            calls: self.runs.iter().map(call).collect(),
            has_abandoned_request: !self.abandoned.is_empty(),
            time_left: self.next_timeout().or(expiries.min()).map(|at| at - self.now),
        }
    }

    /// Whether `text` holds the id of one of the server's tasks.
    pub fn names_task(&self, text: &str) -> bool {
        self.runs.iter().filter_map(Run::task_id).any(|id| text.contains(id))
    }

    fn is_open(&self, connection: usize) -> bool {
        self.connections.get(connection).is_some_and(Option::is_some)
    }
}

impl Run {
    fn task_id(&self) -> Option<&str> {
        self.task.as_ref()?.id.as_deref()
    }

    fn expiry(&self) -> Option<Millis> {
        Some(self.started + self.task.as_ref()?.ttl)
    }

    fn withdrawable(&self) -> (usize, u64) {
        self.task.as_ref().and_then(|task| task.waiting.last().copied()).unwrap_or(self.call)
    }

    fn status(&self) -> &'static str {
        let is_stateless = self.client.revision.is_stateless();
        match self.outcome {
            _ if self.task.as_ref().is_some_and(|task| task.cancelled_at.is_some()) => "cancelled",
            Some(Outcome::Ended("answered")) => "completed",
            Some(Outcome::Ended(_) | Outcome::ToolError) if is_stateless => "completed",
            Some(_) => "failed",
            None if matches!(self.need, None | Some(Need::Tool)) => "working",
            None => "input_required",
        }
    }

    fn is_over(&self) -> bool {
        !["working", "input_required"].contains(&self.status())
    }
}

fn owner(run: usize) -> String {
    format!("user-{}", run % 2)
}
