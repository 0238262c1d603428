//! One 2026-07-28 request, from the claim of its state to the commit of its result.

use std::{
    future::ready,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::task::JoinHandle;

use super::{
    BoxFuture, Error, Ledger, Runner, Sampler,
    clock::Clock,
    drive::{Caller, Machine, Stop, drive},
    lock,
    runner::{Shared, footprint},
    try_spawn,
};
use crate::{
    binding::stateless::{
        Entry, Expired, Keyring, LedgerError, OuterResponse, Request, Resumed, Retry, Turn,
    },
    machine::{Action, Event, Millis, Record, Task},
    protocol::{Hex, RpcError},
};

/// How late the record of an abandoned run may be.
const SWEEP_PERIOD: Duration = Duration::from_millis(250);

/// How long a response waits for its commit, which then goes on alone.
const COMMIT_WAIT: Duration = Duration::from_secs(10);

/// The pause before a commit is made again.
const COMMIT_GAP: Duration = Duration::from_millis(250);

/// The JSON of a result, and the run's record if this request has ended it.
pub(super) type Answered = Result<(String, Option<Box<Record>>), RpcError>;

pub(super) struct Store {
    pub keys: Keyring,
    pub ledger: Box<dyn Ledger>,
    /// Whether the runs in the ledger outlive this runner.
    pub is_shared: bool,
    pub sweeper: Mutex<Option<JoinHandle<()>>>,
}

impl Runner {
    /// Answers one 2026-07-28 `tools/call`: starts `task`, or continues the run in `state`, the
    /// request's `requestState`. The run is cancelled if `cancel` completes first.
    pub async fn turn(
        &self,
        task: Task,
        request: &Request<'_>,
        state: Option<&str>,
        cancel: impl Future<Output = ()> + Send,
    ) -> OuterResponse {
        let answered =
            self.turn_for(task, request, state, None, &(), cancel.map(|()| Stop::Cancel));
        answered.await.map(|(result, _)| result)
    }

    /// `sampler` is for a run that asks the server's own model.
    pub(super) async fn turn_for(
        &self,
        task: Task,
        request: &Request<'_>,
        state: Option<&str>,
        sampler: Option<&dyn Sampler>,
        caller: &impl Caller,
        stop: impl Future<Output = Stop>,
    ) -> Answered {
        let Shared { config, hooks, time, store, room, .. } = &*self.0;
        let clock = time.clock();
        self.keep_sweeping();
        let nonce = hooks.random()?;
        let mut heard_at = clock.now();
        let mut _place = None;
        let mut stop = pin!(stop);
        let turn = match state {
            None => {
                let task = self.prepare(task.with_principal(request.principal), &mut stop).await?;
                let id = Hex(hooks.random()?);
                let turn = Turn::begin(config.clone(), task, request, id, clock.now())?;
                // Such a run stays in memory until its first question.
                if turn.run.state.server_sampler {
                    let place = room.admit(request.principal, footprint(&turn.run));
                    _place = Some(place.ok_or(Error::Full)?);
                }
                turn
            }
            Some(sealed) => {
                let mut retry = Retry::open(&store.keys, request, sealed, clock.now())?;
                retry.reader = task.reader;
                // When the state was issued, or earlier if the deadline has cut its time short.
                // Another replica's clock may put that in the future.
                let timeout = config.policy().budget.request_timeout_ms;
                heard_at = retry.spend().expires.saturating_sub(timeout).min(heard_at);
                let claim = store.ledger.claim(retry.spend()).await.inspect_err(warn).map_err(|_| {
                    let message = "The server cannot continue the run now. Send this request again later.";
                    RpcError::new(RpcError::INTERNAL, message)
                })?;
                match retry.resume(claim, config.clone(), clock.now()) {
                    Resumed::Turn(turn) => turn,
                    Resumed::Response(response) => return response.map(|result| (result, None)),
                }
            }
        };
        let sealable = Sealable { turn, nonce };
        let finished = drive(self, clock, sealable, sampler, caller, heard_at, stop).await;
        let (commit, without_commit) = finished.ok_or(Error::Unfinished)?;
        let committed = tokio::time::timeout(COMMIT_WAIT, commit).await;
        committed.unwrap_or_else(|_| without_commit.map(|result| (result, None)))
    }

    /// Starts the sweeper, unless it is running. It ends with the runner or with its runtime.
    pub(super) fn keep_sweeping(&self) {
        let mut sweeper = lock(&self.0.store.sweeper);
        if sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            let shared = Arc::downgrade(&self.0);
            *sweeper = try_spawn(async move {
                loop {
                    tokio::time::sleep(SWEEP_PERIOD).await;
                    let Some(shared) = shared.upgrade() else { break };
                    shared.sweep().await;
                }
            });
        }
    }
}

impl Shared {
    /// Tools may have run, and only this turn knows, so it tries until the ledger gives it up.
    async fn commit(&self, entry: &Entry, clock: Clock) -> Result<(), LedgerError> {
        let give_up_at = entry.spent.map_or(0, |spent| spent.give_up_at);
        loop {
            match self.store.ledger.commit(entry).await.inspect_err(warn) {
                Err(LedgerError::Unavailable(_)) if clock.now() < give_up_at => {
                    tokio::time::sleep(COMMIT_GAP).await;
                }
                committed => return committed,
            }
        }
    }

    async fn sweep(&self) {
        let now = self.time.clock().now();
        while let Ok(Some(expired)) = self.store.ledger.take_expired(now).await.inspect_err(warn) {
            self.publish_expired(&expired);
            tokio::task::coop::consume_budget().await;
        }
    }

    fn publish_expired(&self, expired: &Expired) {
        match self.store.keys.record_of(expired, self.time.clock().now()) {
            Some(record) => self.publish(&record),
            None => {
                tracing::error!(target: "samploop", "a run expired under a key that this replica lacks, so it has no record")
            }
        }
    }
}

/// A key of this runner's own dies with it, and so do the runs that it sealed.
impl Drop for Shared {
    fn drop(&mut self) {
        while !self.store.is_shared
            && let Some(Ok(Some(expired))) =
                self.store.ledger.take_expired(Millis::MAX).now_or_never()
        {
            self.publish_expired(&expired);
        }
    }
}

/// A turn and its nonce, drawn beforehand so that nothing can fail once a tool has run.
struct Sealable {
    turn: Turn,
    nonce: [u8; 24],
}

impl Machine for Sealable {
    /// With the response to send if the commit takes too long.
    type Outcome = (Commit, OuterResponse);

    fn handle(&mut self, now: Millis, event: Event<'_>) {
        self.turn.handle(now, event);
    }

    fn poll(&mut self) -> Option<Action> {
        self.turn.poll()
    }

    fn wake_at(&self) -> Option<Millis> {
        self.turn.wake_at().filter(|_| !self.turn.is_over())
    }

    fn finish(self, runner: &Runner, clock: Clock, _: Option<Box<Record>>) -> Self::Outcome {
        let shared = runner.0.clone();
        let is_local = !shared.store.is_shared;
        let conclusion = self.turn.conclude(&shared.store.keys, self.nonce, clock.now());
        let without_commit = conclusion.without_commit();
        let mut commit: BoxFuture<'static, Answered> = Box::pin(async move {
            let committed = shared.commit(conclusion.entry(), clock).await;
            let (response, record) = conclusion.deliver(committed);
            if let Some(record) = &record {
                shared.publish(record);
            }
            response.map(|result| (result, record))
        });
        // A ledger in memory never waits, so a turn is recorded even if its runtime is going away.
        let done = is_local.then(|| commit.as_mut().now_or_never()).flatten();
        let commit = done.map_or(commit, |response| ready(response).boxed());
        (Commit(Some(commit)), without_commit)
    }
}

/// Goes on by itself if it is dropped, since the record depends on how the commit went.
struct Commit(Option<BoxFuture<'static, Answered>>);

impl Future for Commit {
    type Output = Answered;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answered> {
        // Taken out, so that a commit that panics is not spawned again.
        let Some(mut commit) = self.0.take() else { return Poll::Pending };
        let response = commit.poll_unpin(context);
        if response.is_pending() {
            self.0 = Some(commit);
        }
        response
    }
}

impl Drop for Commit {
    fn drop(&mut self) {
        if let Some(commit) = self.0.take() {
            try_spawn(commit.map(drop));
        }
    }
}

fn warn(error: &LedgerError) {
    tracing::warn!(target: "samploop", %error);
}
