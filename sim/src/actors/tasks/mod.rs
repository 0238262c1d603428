//! Clients that use tasks: they come and go, and ask about their own tasks and about others'.

pub(crate) mod lines;

use samploop::{machine::Millis, protocol::Revision};
use serde::{Deserialize, Serialize};

use crate::{engine::choice::Choices, mark::Mark};

/// Moves come at multiples of this, and timeouts do not, so no two things race.
pub(crate) const TICK_MS: Millis = 10;

const MAX_CALLS: usize = 3;
const MAX_CONNECTIONS: usize = 5;

/// The client of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Client {
    pub revision: Revision,
    pub on_rmcp_transport: bool,
    pub has_tools: bool,
    pub elicits: bool,
    /// Whether it makes a task of a sampling request, and whether that can be cancelled.
    pub defers: bool,
    pub cancels: bool,
}

/// `on` is a connection and `run` a call, each counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Move {
    Connect(Client),
    Disconnect(usize),
    List(usize),
    /// With a `ttl`, it asks for a task or allows one.
    Call {
        on: usize,
        tool: Called,
        ttl: Option<Millis>,
    },
    About {
        on: usize,
        run: usize,
        by: Sender,
        what: About,
    },
    /// Cancels the run's last `tasks/result`, or else its call.
    Withdraw(usize),
    /// Answers the run's request, before 2026-07-28.
    Respond {
        run: usize,
        reply: Reply,
    },
    /// Answers the last request that the server has given up on.
    RespondLate(Reply),
    ToolDone(usize),
    Wait(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Called {
    Loop,
    LoopWithWrongArguments,
    /// With a `requestState` that the server never gave out.
    LoopWithState,
    LoopOnOwnModel,
    /// A tool that cannot be a task.
    Quick,
    Panicking,
    /// A tool that never ends, and ignores a cancellation.
    Deaf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Sender {
    Owner,
    Stranger,
    SignedOut,
    OwnerWithWrongId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum About {
    Get,
    Result,
    Cancel,
    Update { reply: Reply, is_stale: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Reply {
    Answer,
    Read,
    Commit,
    Approve,
    Decline,
    Deny,
    /// An error that names no cause.
    Error,
    Task,
    /// The status of the client's task, with its `pollInterval` if it is not over.
    Working(Option<Millis>),
    Over,
}

/// What a run waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Sample,
    Approval,
    Fetch,
    Poll,
    /// `tasks/result` again, once the polls have shown that the task is over.
    LastFetch,
    Tool,
}

/// What the clients know of the server.
pub(crate) struct View {
    pub open: Vec<(usize, Client)>,
    pub connections: usize,
    pub calls: Vec<CallView>,
    pub has_abandoned_request: bool,
    /// How long it is until the next timeout.
    pub time_left: Option<Millis>,
}

pub(crate) struct CallView {
    pub client: Client,
    pub is_task: bool,
    /// What a client or a tool has been asked for and could now give.
    pub asked: Option<Need>,
    pub may_use_tools: bool,
    /// Whether its owner has nothing more to learn.
    pub is_done: bool,
    pub can_withdraw: bool,
}

/// The next move, or `None` if all is done.
pub(crate) fn next(choices: &mut Choices<'_>, view: &View) -> Option<Move> {
    let Some(&(newest, client)) = view.open.last() else {
        let earlier = view.calls.last().map(|call| call.client);
        let client = || earlier.unwrap_or_else(|| first_client(choices));
        return (view.connections < MAX_CONNECTIONS).then(client).map(Move::Connect);
    };
    let wants_more = view.calls.len() < MAX_CALLS && choices.chance("one more call", 8);
    if client.has_tools && client.elicits && (view.calls.is_empty() || wants_more) {
        return Some(call(choices, newest));
    }
    let run = choices.below("call", view.calls.len());
    let (on, client) = view.open[choices.below("connection", view.open.len())];
    if let Some(incident) = incident(choices, view, run, (on, client)) {
        return Some(incident);
    }
    let mut calls = view.calls.iter().enumerate().cycle().skip(run).take(view.calls.len());
    let (run, call) = calls.find(|(_, call)| !call.is_done)?;
    let about = |what| Move::About { on, run, by: Sender::Owner, what };
    let is_stateless = call.client.revision.is_stateless();
    Some(match call.asked {
        Some(Need::Tool) => Move::ToolDone(run),
        Some(need) if !is_stateless => Move::Respond { run, reply: reply(choices, need, call) },
        Some(need) if client.revision.is_stateless() => {
            about(About::Update { reply: reply(choices, need, call), is_stale: false })
        }
        _ if !call.is_task || choices.chance("wait", 15) => wait(view.time_left.unwrap_or(1), 0),
        _ => about(question(choices, client)),
    })
}

fn first_client(choices: &mut Choices<'_>) -> Client {
    let is_stateless = choices.chance("stateless", 35);
    let defers = !is_stateless && choices.strikes(Mark::SamplingTask, 60);
    Client {
        revision: if is_stateless { Revision::V2026_07_28 } else { Revision::V2025_11_25 },
        on_rmcp_transport: choices.strikes(Mark::RmcpTransport, 12),
        has_tools: true,
        elicits: true,
        defers,
        cancels: !choices.chance("cannot cancel", 20),
    }
}

/// The same client, or one that differs in one way.
fn second_client(choices: &mut Choices<'_>, first: Client) -> Client {
    let other_revision = match first.revision {
        Revision::V2026_07_28 => Revision::V2025_11_25,
        _ => Revision::V2026_07_28,
    };
    match choices.pick("other client", &[8, 1, 1, 1, 1, 1]) {
        0 => first,
        1 => Client { has_tools: false, ..first },
        2 => Client { elicits: false, ..first },
        3 => Client { defers: !first.defers, ..first },
        4 => Client { revision: other_revision, ..first },
        _ => Client { revision: Revision::V2025_06_18, has_tools: false, ..first },
    }
}

fn call(choices: &mut Choices<'_>, on: usize) -> Move {
    let is_task = !choices.chance("no task", 20);
    let ttl = is_task.then(|| choices.one_of("ttl", [0, 100, 9_000, 3_600_000, 3_600_010]));
    let menu = [
        (Mark::WrongArguments, 1),
        (Mark::Panics, 1),
        (Mark::TamperedState, 1),
        (Mark::Direct, 1),
        (Mark::OtherTaskTool, 2),
    ];
    let tool = match is_task.then(|| choices.fault("tool", 16, &menu)).flatten() {
        None => Called::Loop,
        Some(Mark::WrongArguments) => Called::LoopWithWrongArguments,
        Some(Mark::TamperedState) => Called::LoopWithState,
        Some(Mark::Direct) => Called::LoopOnOwnModel,
        Some(Mark::Panics) => Called::Panicking,
        Some(_) => choices.one_of("other tool", [Called::Quick, Called::Deaf]),
    };
    Move::Call { on, tool, ttl }
}

fn incident(
    choices: &mut Choices<'_>,
    view: &View,
    run: usize,
    (on, client): (usize, Client),
) -> Option<Move> {
    let call = view.calls.get(run)?;
    let when = u32::from;
    let (is_task, is_stateless) = (when(call.is_task), client.revision.is_stateless());
    let is_asked = when(call.asked.is_some());
    let menu = [
        (Mark::Disconnect, 2 + 8 * is_asked),
        (Mark::SecondConnection, (2 + 4 * is_asked) * when(view.connections < MAX_CONNECTIONS)),
        (Mark::CancelTask, is_task),
        (Mark::ExtraPoll, 5 * is_task),
        (Mark::OthersTask, 3 * is_task),
        (Mark::StaleUpdate, is_task * (1 + 4 * when(is_stateless))),
        (Mark::Cancel, 2 * when(call.can_withdraw)),
        (Mark::LateArrival, 8 * when(view.has_abandoned_request)),
        (Mark::Timeout, 2 * when(view.time_left.is_some())),
        (Mark::JustInTime, 2 * when(view.time_left > Some(TICK_MS))),
        (Mark::ListsTools, 1),
    ];
    let about = |by, what| Move::About { on, run, by, what };
    let update = |is_stale| About::Update { reply: Reply::Answer, is_stale };
    let is_last = view.calls.iter().all(|call| call.is_done);
    Some(match choices.fault("incident", if is_last { 60 } else { 25 }, &menu)? {
        Mark::Disconnect => Move::Disconnect(on),
        Mark::SecondConnection => Move::Connect(second_client(choices, call.client)),
        Mark::CancelTask => about(Sender::Owner, About::Cancel),
        Mark::ExtraPoll => about(Sender::Owner, question(choices, client)),
        Mark::OthersTask => {
            let by = [Sender::Stranger, Sender::SignedOut, Sender::OwnerWithWrongId];
            let what = [
                About::Get,
                About::Cancel,
                if is_stateless { update(false) } else { About::Result },
            ];
            about(choices.one_of("sender", by), choices.one_of("asks", what))
        }
        Mark::StaleUpdate => about(Sender::Owner, update(true)),
        Mark::Cancel => Move::Withdraw(run),
        Mark::LateArrival => {
            Move::RespondLate(choices.one_of("late reply", [Reply::Task, Reply::Task, Reply::Read]))
        }
        Mark::Timeout => wait(view.time_left?, 0),
        Mark::JustInTime => wait(view.time_left?, TICK_MS),
        _ => Move::List(on),
    })
}

fn wait(time_left: Millis, less: Millis) -> Move {
    Move::Wait(time_left.next_multiple_of(TICK_MS) - less)
}

fn question(choices: &mut Choices<'_>, client: Client) -> About {
    let only_polls = client.revision.is_stateless() || choices.chance("only polls", 40);
    if only_polls { About::Get } else { About::Result }
}

fn reply(choices: &mut Choices<'_>, need: Need, call: &CallView) -> Reply {
    let in_session = u32::from(!call.client.revision.is_stateless());
    let menu =
        [(Mark::Deny, in_session), (Mark::UnexplainedError, in_session), (Mark::MisplacedTask, 1)];
    match need {
        Need::Approval if choices.strikes(Mark::ApprovalRefused, 25) => return Reply::Decline,
        Need::Approval => return Reply::Approve,
        Need::Poll if choices.strikes(Mark::Deny, 10) => return Reply::Deny,
        Need::Poll => {
            let interval = choices.one_of("interval", [None, Some(0), Some(70), Some(90_000)]);
            let statuses = [Reply::Over, Reply::Working(interval), Reply::Error];
            return statuses[choices.pick("status", &[4, 4, 3])];
        }
        // A client may also answer at once.
        Need::Sample if call.client.defers && !choices.chance("no task", 10) => return Reply::Task,
        Need::Fetch if choices.strikes(Mark::ResultNotReady, 40) => return Reply::Error,
        _ => {}
    }
    let uses = u32::from(call.may_use_tools);
    match choices.fault("reply", 10, &menu) {
        Some(Mark::Deny) => Reply::Deny,
        Some(Mark::UnexplainedError) => Reply::Error,
        Some(_) => Reply::Task,
        None => [Reply::Answer, Reply::Read, Reply::Commit]
            [choices.pick("reply", &[3, 4 * uses, 2 * uses])],
    }
}
