//! A caller that leaves at any await: after its n-th poll, its future is dropped or cancelled.

use std::{
    convert::Infallible,
    future::{poll_fn, ready},
    sync::{Arc, Mutex},
    task::Poll,
    time::Duration,
};

use futures_util::FutureExt;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{CallToolRequestParams, CallToolResponse},
    service::RequestContext,
};
use samploop::{
    Class, Policy, Record, Task,
    binding::stateless::{Claim, Entry, Expired, Keyring, LedgerError, MemoryLedger, Spend},
    machine::Millis,
    protocol::{Revision, SAMPLING_METHOD},
    runtime::{AsyncTool, BoxFuture, Ledger, Runner, Sample},
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    fixture::{Input, asked_in, block_on, lock, replying, round_of, saying, sleep, turn, using},
    wire::{Wire, call, with_tools},
};
use crate::{
    engine::{Violation, choice::Choices},
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
};

/// For a tool, an approver and a model alike.
const TIMEOUT: Millis = 40;

/// How long a party takes that stalls.
const STALL: Millis = 2 * TIMEOUT;

#[derive(Clone, Copy, Debug)]
struct Case {
    way: Way,
    is_shared: bool,
    exit: Exit,
    polls: usize,
    /// The party that begins as this number stalls.
    stalling: usize,
}

/// How the runner is called.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Run,
    Turn,
    CallTool(Revision),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Drop,
    Cancel,
    /// The cancellation comes together with whatever the run was waiting for.
    CancelOnWake,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Party {
    Recall,
    Model,
    Approver,
    Tool,
    Claim,
    Commit,
}

struct Stage {
    case: Case,
    ledger: Mutex<MemoryLedger>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    polls: usize,
    begun: Vec<Party>,
    busy: Vec<Party>,
    /// When the caller left, and who was busy then.
    left: Option<(Instant, Option<Party>)>,
    records: Vec<(Instant, Record)>,
    faults: Vec<String>,
}

/// A party's work, until it is done or dropped.
struct Busy {
    stage: Arc<Stage>,
    party: Party,
    since: Instant,
}

struct Link(Arc<Stage>);

struct Handler(Runner, Arc<Stage>);

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let [session, stateless] = super::fixture::REVISIONS.map(Way::CallTool);
    let way = choices.one_of("way", [Way::Run, Way::Turn, Way::Turn, session, stateless]);
    let is_shared = ![Way::Run, session].contains(&way) && choices.chance("shared", 50);
    let exit = choices.one_of("exit", [Exit::Drop, Exit::Drop, Exit::Cancel, Exit::CancelOnWake]);
    let polls = 1 + choices.vary("polls", if is_shared { 12 } else { 10 });
    block_on(play(Case { way, is_shared, exit, polls, stalling: choices.vary("stalling", 16) }))
}

async fn play(case: Case) -> Verdict {
    let stage = Arc::new(Stage { case, ledger: Mutex::default(), seen: Mutex::default() });
    let runner = stage.runner()?;
    let cancel = || poll_fn(|_| if stage.has_left() { Poll::Ready(()) } else { Poll::Pending });
    let model = |sample: Sample| {
        let reply = replying(&reply(&sample.parse().unwrap_or_default()));
        stage.begin(Party::Model).map(|()| reply)
    };
    match case.way {
        Way::Run => drop(stage.interrupt(runner.run(task(), &model, cancel()), || ()).await),
        Way::Turn => {
            let (mut result, mut answer) = (Value::Null, Value::Null);
            while !stage.has_left() {
                let next = turn(&runner, task(), (&result, &answer), cancel());
                result = stage.interrupt(next, || ()).await.unwrap_or_default();
                let Some((_, params)) = asked_in(&result) else { break };
                answer = reply(params);
            }
        }
        Way::CallTool(revision) => over_mcp(&runner, &stage, revision).await?,
    }
    // A write that is under way ends, and then every state expires.
    sleep(2 * STALL).await;
    if lock(&stage.seen).records.is_empty() {
        tokio::time::advance(Duration::from_secs(12)).await;
        sleep(300).await;
    }
    stage.judge()?;
    let next = runner.run(Task::new("Go."), &model, ready(())).await;
    ensure!(next.is_ok(), "interruption": "room", "{case:?}: the run keeps its place");
    Ok(())
}

async fn over_mcp(runner: &Runner, stage: &Arc<Stage>, revision: Revision) -> Verdict {
    let mut wire = Wire::to(Handler(runner.clone(), stage.clone()), revision, with_tools()).await;
    let mut message = wire.converse(call(), |params| (1, reply(params))).await;
    while !message.is_null() {
        message = wire.next(1).await;
    }
    let left_at = lock(&stage.seen).left.map(|(at, _)| at);
    for (_, request) in wire.heard_of(SAMPLING_METHOD).filter(|&&(at, _)| Some(at) >= left_at) {
        let mut cancels = wire.heard_of("notifications/cancelled");
        let is_cancelled = cancels.any(|(_, it)| it["params"]["requestId"] == request["id"]);
        let case = stage.case;
        ensure!(
            is_cancelled || left_at.is_none(),
            "interruption": "request",
            "{case:?}: it stays open"
        );
    }
    Ok(())
}

fn task() -> Task {
    Task::new("Go.").with_conversation("talk")
}

fn reply(params: &Value) -> Value {
    match round_of(params) {
        0 => using(0, &["read", "read"]),
        1 => using(1, &["pay"]),
        _ => saying("Done."),
    }
}

impl Stage {
    fn runner(self: &Arc<Self>) -> Result<Runner, Violation> {
        let mut policy = Policy::default();
        (policy.budget.call_timeout_ms, policy.budget.request_timeout_ms) = (TIMEOUT, TIMEOUT);
        policy.budget.deadline_ms = 1_000;
        let tool = |name, class| {
            let stage = self.clone();
            let body = move |_: Input, _| stage.begin(Party::Tool).map(|()| "done");
            AsyncTool::new(name, "", body).class(class).trusted()
        };
        let (start, [approver, recall, hook]) = (Instant::now(), [(); 3].map(|()| self.clone()));
        let mut builder = Runner::builder()
            .policy(policy)
            .tools([tool("read", Class::Read), tool("pay", Class::Commit)])
            .max_open_runs(1)
            .approver(move |_| approver.begin(Party::Approver).map(|()| true))
            .recall(move |_, _| recall.begin(Party::Recall).map(|()| Ok::<_, Infallible>(None)))
            .on_record(move |record| hook.record(record));
        if self.case.is_shared {
            builder = builder.clock(move || start.elapsed().as_millis() as Millis);
            builder = builder.shared_ledger(Keyring::new([1; 32]), Link(self.clone()));
        }
        builder.build().map_err(unusable)
    }

    fn has_left(&self) -> bool {
        lock(&self.seen).left.is_some()
    }

    /// Polls `work`, and leaves when the case says so. `None` if that has dropped it.
    async fn interrupt<T>(&self, work: impl Future<Output = T>, cancel: impl Fn()) -> Option<T> {
        let (Case { exit, polls, .. }, mut work) = (self.case, Box::pin(work));
        let leave_if = |is_now: bool| {
            let mut seen = lock(&self.seen);
            let is_due = is_now && seen.polls == polls && seen.left.is_none();
            if is_due {
                seen.left = Some((Instant::now(), seen.busy.last().copied()));
            }
            is_due
        };
        poll_fn(move |context| {
            if leave_if(exit == Exit::CancelOnWake) {
                cancel();
            }
            if let Poll::Ready(done) = work.as_mut().poll(context) {
                return Poll::Ready(Some(done));
            }
            lock(&self.seen).polls += 1;
            if leave_if(exit == Exit::Drop) {
                return Poll::Ready(None);
            }
            if leave_if(exit == Exit::Cancel) {
                cancel();
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }

    fn begin(self: &Arc<Self>, party: Party) -> impl Future<Output = ()> + use<> {
        let mut seen = lock(&self.seen);
        if seen.left.is_some() && !party.is_ledger() {
            seen.faults.push(format!("the {party:?} begins after the caller has left"));
        }
        // A stalled ledger would let states expire, which is the outage's concern.
        let stalls = seen.begun.len() == self.case.stalling && !party.is_ledger();
        seen.begun.push(party);
        seen.busy.push(party);
        let busy = Busy { stage: self.clone(), party, since: Instant::now() };
        async move {
            sleep(if stalls { STALL } else { 1 }).await;
            drop(busy);
        }
    }

    fn record(&self, record: &Record) {
        let mut seen = lock(&self.seen);
        if let Some(&party) = seen.busy.first() {
            seen.faults.push(format!("the {party:?} is still busy when the record is made"));
        }
        seen.records.push((Instant::now(), record.clone()));
    }

    fn judge(&self) -> Verdict {
        let (case, seen) = (self.case, lock(&self.seen));
        ensure!(seen.faults.is_empty(), "interruption": "work", "{case:?}: {}", seen.faults[0]);
        let has_stalled = seen.begun.get(case.stalling).is_some_and(|party| !party.is_ledger());
        let allowed: &[&[&str]] = match seen.left {
            None if has_stalled => &[&["answered"], &["timed-out"]],
            None => &[&["answered"]],
            // A first turn waits for nothing else, so it may be over before it sees a cancellation.
            Some((_, Some(Party::Recall))) if case.exit == Exit::CancelOnWake => match case.way {
                Way::Turn | Way::CallTool(Revision::V2026_07_28) => {
                    &[&["abandoned"], &["cancelled"]]
                }
                _ => &[&["cancelled"]],
            },
            Some((_, Some(Party::Recall))) => &[&[]],
            Some((_, Some(Party::Claim))) if case.exit == Exit::Drop => &[&["interrupted"]],
            Some((_, Some(Party::Model))) if has_stalled && case.exit == Exit::CancelOnWake => {
                &[&["cancelled"], &["timed-out"]]
            }
            // The reply that came with the claim may be the answer.
            Some((_, Some(Party::Claim))) => &[&["cancelled"], &["answered"]],
            Some((_, Some(Party::Commit))) => &[&["abandoned"], &["answered"]],
            Some(_) => &[&["cancelled"]],
        };
        let endings: Vec<_> = seen.records.iter().map(|(_, it)| it.reason.name()).collect();
        let is_right = allowed.contains(&&*endings);
        ensure!(
            is_right,
            "interruption": "ending",
            "{case:?}: {endings:?}, after {:?}", seen.begun
        );

        let Some((at, record)) = seen.records.first() else { return Ok(()) };
        let ran = seen.begun.iter().filter(|&&party| party == Party::Tool).count();
        let is_counted =
            record.counters.tool_calls >= ran as u64 && (ran < 3 || record.commits.len() == 1);
        ensure!(is_counted, "interruption": "record", "{case:?}: it leaves out calls that ran");
        let may_wait = case.is_shared || endings == ["abandoned"];
        let is_prompt = may_wait || seen.left.is_none_or(|(left_at, _)| *at == left_at);
        ensure!(is_prompt, "interruption": "record", "{case:?}: it comes late");
        Ok(())
    }
}

impl Party {
    fn is_ledger(self) -> bool {
        matches!(self, Self::Claim | Self::Commit)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let (party, mut seen) = (self.party, lock(&self.stage.seen));
        if let Some(index) = seen.busy.iter().position(|&busy| busy == party) {
            seen.busy.remove(index);
        }
        if party != Party::Recall && self.since.elapsed() > Duration::from_millis(TIMEOUT) {
            seen.faults.push(format!("the {party:?} outlives its timeout"));
        }
        if !party.is_ledger() && seen.left.is_some_and(|(at, _)| at < Instant::now()) {
            seen.faults.push(format!("the {party:?} works on after the caller has left"));
        }
    }
}

/// A claim takes effect before its wait, and a commit after it: the worse case of each.
impl Ledger for Link {
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>> {
        let claim = lock(&self.0.ledger).claim(spend);
        self.0.begin(Party::Claim).map(|()| Ok(claim)).boxed()
    }

    fn commit<'a>(&'a self, entry: &'a Entry) -> BoxFuture<'a, Result<(), LedgerError>> {
        Box::pin(async {
            self.0.begin(Party::Commit).await;
            lock(&self.0.ledger).commit(entry)
        })
    }

    fn take_expired(&self, now: Millis) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>> {
        self.0.ledger.take_expired(now)
    }
}

impl ServerHandler for Handler {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let left = || Err(ErrorData::invalid_request("The caller has left.", None));
        if self.1.has_left() {
            return left();
        }
        let call = self.0.call_tool(task(), &request, &context);
        self.1.interrupt(call, || context.ct.cancel()).await.unwrap_or_else(left)
    }
}
