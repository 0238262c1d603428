//! Carries out a machine's actions and feeds it what comes of them.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, pin::pin};

use futures_util::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable},
    stream::FuturesUnordered,
};

use super::{BoxFuture, Reply, Runner, Sample, Sampler, clock::Clock, log};
use crate::{
    machine::{Action, AuditEvent, Event, Failure, Key, Millis, Record, ToolResult},
    protocol::{Document, ELICITATION_METHOD, Json, SAMPLING_METHOD, naming_task},
};

/// The least time from the start of a run, or from one report of progress, to the next report.
/// MCP asks for a limit on their rate. A report that comes sooner waits, and its tools do not.
const PROGRESS_GAP_MS: Millis = 10;

pub(super) const FETCH_METHOD: &str = "tasks/result";

/// A whole run, or one turn of it.
pub(super) trait Machine {
    /// What is left once it has no more to do here.
    type Outcome;

    fn handle(&mut self, now: Millis, event: Event<'_>);
    fn poll(&mut self) -> Option<Action>;
    /// `None` once it has no more to do here.
    fn wake_at(&self) -> Option<Millis>;
    /// As [`Run::sampling_task`](crate::Run::sampling_task).
    fn sampling_task(&self) -> Option<(Key, &str)> {
        None
    }
    /// Takes the outcome, given the record if `poll` gave one. Also called when nobody waits.
    fn finish(self, runner: &Runner, clock: Clock, record: Option<Box<Record>>) -> Self::Outcome;
}

/// Whoever waits for the run.
pub(super) trait Caller {
    /// Reports that the reply to `request` asked for `calls` tools.
    fn progress(&self, request: Key, calls: usize) -> impl Future<Output = ()> + Send;

    /// Sends the caller a request. Dropping the future cancels it.
    fn request(
        &self,
        _method: &'static str,
        _params: String,
    ) -> impl Future<Output = Response> + Send {
        std::future::ready(Response::Failed(Failure::Permanent))
    }
}

/// What has come of a request.
pub(super) enum Response {
    Reply(Reply),
    Failed(Failure),
    /// Its connection has gone.
    #[cfg_attr(not(feature = "rmcp"), expect(dead_code))]
    Lost,
}

/// Why the caller no longer waits.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Cancel,
    #[cfg_attr(not(feature = "rmcp"), expect(dead_code))]
    Disconnect,
}

/// Drives `machine` until it has no more to do here. Dropping the future cancels it. The caller
/// last heard of the run at `heard_at`. Without a `sampler`, it is the caller who samples.
pub(super) async fn drive<M: Machine>(
    runner: &Runner,
    clock: Clock,
    machine: M,
    sampler: Option<&dyn Sampler>,
    caller: &impl Caller,
    mut heard_at: Millis,
    stop: impl Future<Output = Stop>,
) -> Option<M::Outcome> {
    let shared = &*runner.0;
    // Declared before the work, so that tools are dropped before the record says that they were.
    let mut guard = Guard { runner, clock, machine: Some(machine), record: None };
    let mut work = Work::default();
    let mut stop = pin!(stop);
    let mut unreported = None;
    loop {
        let machine = guard.machine.as_mut()?;
        while let Some(action) = machine.poll() {
            match action {
                Action::Sample { request, params } => match sampler {
                    Some(sampler) => work.start(request, sample(sampler, params).map(Done::Asked)),
                    None => work
                        .start(request, caller.request(SAMPLING_METHOD, params).map(Done::Asked)),
                },
                Action::Approve(call) => match call.elicitation() {
                    Some(params) => {
                        let reply = caller.request(ELICITATION_METHOD, params.into());
                        work.start(call.key(), reply.map(Done::Asked));
                    }
                    None => work.start(call.key(), shared.approve(call).map(Done::Decided)),
                },
                Action::Execute(call) => {
                    work.start(call.key(), shared.execute(call).map(Done::Ran))
                }
                Action::CancelRequest(key) | Action::Abort(key) => work.abort(key),
                Action::Audit(audit) => {
                    log::audit(&audit);
                    match audit.event {
                        AuditEvent::Replied { request, tool_use_ids, .. } => {
                            unreported =
                                Some((request, tool_use_ids.len())).filter(|&(_, calls)| calls > 0);
                        }
                        // On 2026-07-28 the rest of the round is in another call.
                        AuditEvent::Elicited { request, .. } => unreported = Some((request, 1)),
                        _ => {}
                    }
                }
                Action::Finish(record) => guard.record = Some(record),
            }
        }
        let Some(wake_at) = machine.wake_at() else { break };
        if let Some((key, task)) = machine.sampling_task().filter(|(key, _)| !work.has(*key)) {
            work.start(key, caller.request(FETCH_METHOD, naming_task(task)).map(Done::Asked));
        }
        let report_at = heard_at.saturating_add(PROGRESS_GAP_MS);
        let round = unreported.take_if(|_| clock.now() >= report_at);
        let wake_at = if unreported.is_some() { wake_at.min(report_at) } else { wake_at };
        let next = async {
            // Awaited in line, since a report must not overtake the response.
            if let Some((request, calls)) = round {
                caller.progress(request, calls).await;
            }
        };
        tokio::select! {
            // `stop` comes first, so that work which was queued after a cancel is never polled.
            biased;
            stop = &mut stop => {
                let event = match stop {
                    Stop::Cancel => Event::Cancel,
                    Stop::Disconnect => Event::Disconnect,
                };
                machine.handle(clock.now(), event);
            }
            () = next, if round.is_some() => heard_at = clock.now(),
            Some((key, done)) = work.next(), if round.is_none() => done.report(key, machine, clock.now()),
            () = clock.sleep_until(wake_at) => machine.handle(clock.now(), Event::Tick),
        }
    }
    drop(work);
    Some(guard.machine.take()?.finish(runner, clock, guard.record.take()))
}

impl Caller for () {
    async fn progress(&self, _: Key, _: usize) {}
}

/// Cancels a machine whose driver is dropped.
struct Guard<'a, M: Machine> {
    runner: &'a Runner,
    clock: Clock,
    machine: Option<M>,
    record: Option<Box<Record>>,
}

impl<M: Machine> Drop for Guard<'_, M> {
    fn drop(&mut self) {
        let Some(mut machine) = self.machine.take() else { return };
        machine.handle(self.clock.now(), Event::Cancel);
        while let Some(action) = machine.poll() {
            match action {
                Action::Audit(audit) => log::audit(&audit),
                Action::Finish(record) => self.record = Some(record),
                _ => {}
            }
        }
        machine.finish(self.runner, self.clock, self.record.take());
    }
}

/// The requests, approvals and calls in flight.
#[derive(Default)]
struct Work<'a> {
    running: FuturesUnordered<Abortable<BoxFuture<'a, (Key, Done)>>>,
    handles: BTreeMap<Key, AbortHandle>,
}

impl<'a> Work<'a> {
    fn start(&mut self, key: Key, job: impl Future<Output = Done> + Send + 'a) {
        let (handle, registration) = AbortHandle::new_pair();
        self.handles.insert(key, handle);
        self.running.push(Abortable::new(job.map(move |done| (key, done)).boxed(), registration));
    }

    fn has(&self, key: Key) -> bool {
        self.handles.contains_key(&key)
    }

    fn abort(&mut self, key: Key) {
        if let Some(handle) = self.handles.remove(&key) {
            handle.abort();
        }
    }

    async fn next(&mut self) -> Option<(Key, Done)> {
        loop {
            if let Ok((key, done)) = self.running.next().await? {
                self.handles.remove(&key);
                return Some((key, done));
            }
        }
    }
}

enum Done {
    Asked(Response),
    Decided(bool),
    Ran(ToolResult),
}

impl Done {
    fn report(self, key: Key, machine: &mut impl Machine, now: Millis) {
        match self {
            Self::Asked(Response::Reply(Reply { result, usage })) => {
                // Text that is not JSON is refused like any other reply without a shape.
                let document = Document::parse(&result);
                let result = document.as_ref().map_or(Json::ABSENT, Document::root);
                machine.handle(now, Event::Reply { request: key, result, usage });
            }
            Self::Asked(Response::Lost) => machine.handle(now, Event::Unanswered { request: key }),
            Self::Asked(Response::Failed(failure)) => {
                machine.handle(now, Event::Failed { request: key, failure })
            }
            Self::Decided(granted) => machine.handle(now, Event::Approval { call: key, granted }),
            Self::Ran(result) => machine.handle(now, Event::ToolDone { call: key, result }),
        }
    }
}

async fn sample(sampler: &dyn Sampler, params: String) -> Response {
    let reply = AssertUnwindSafe(async { sampler.sample(Sample::new(params)).await });
    let reply = reply.catch_unwind().await.unwrap_or(Err(Failure::Permanent));
    reply.map_or_else(Response::Failed, Response::Reply)
}
