//! A shared ledger that is down for as long as one of the runtime's timeouts, after a tool has run.

use std::{
    future::{pending, ready},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use samploop::{
    Class, Policy, Task,
    binding::stateless::{Claim, Entry, Expired, Keyring, LedgerError, MemoryLedger, Spend},
    machine::Millis,
    runtime::{AsyncTool, BoxFuture, Ledger, Runner},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout};

use super::runner::fixture::{self, asked_in, block_on, round_of, using};
use crate::{
    engine::{Violation, choice::Choices},
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
    subjects::runtime::logged,
};

/// How long a response waits for its write, and how long past the deadline that is made again.
const WAIT: Millis = 10_000;

/// Longer than the pause between two writes or sweeps.
const MARGIN: Millis = 300;

#[derive(Clone, Copy, Debug)]
struct Case {
    request_timeout: Millis,
    deadline: Millis,
    outage: Millis,
    /// When the caller's future is dropped.
    patience: Millis,
}

struct Store {
    ledger: Mutex<MemoryLedger>,
    start: Instant,
    down_until: AtomicU64,
    /// When the turn that ran the tool was written, and when that was last tried.
    written: OnceLock<Millis>,
    tried: AtomicU64,
    calls: AtomicU64,
    records: AtomicU64,
}

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let request_timeout = choices.one_of("request timeout", [2_000, 14_000]);
    let deadline = choices.one_of("deadline", [5_000, 17_000]);
    let edge = choices.one_of("edge", [1_000, WAIT, request_timeout, deadline, deadline + WAIT]);
    let outage = choices.one_of("side", [edge - 2 * MARGIN, edge + 2 * MARGIN]);
    let patience = choices.one_of("patience", [2 * WAIT, 2 * WAIT, 100]);
    let case = Case { request_timeout, deadline, outage, patience };
    let (verdict, log) = logged(|| block_on(play(case)));
    verdict?;
    ensure!(
        log.contains("it is down"),
        "outage": "log",
        "{case:?}: the ledger's error is not logged"
    );
    Ok(())
}

async fn play(case: Case) -> Verdict {
    let store = Arc::new(Store {
        ledger: Mutex::default(),
        start: Instant::now(),
        down_until: 0.into(),
        written: OnceLock::new(),
        tried: 0.into(),
        calls: 0.into(),
        records: 0.into(),
    });
    let runner = runner(case, &store)?;
    let asked = turn(&runner, &Value::Null).await;
    store.down_until.store(case.outage, Relaxed);
    let told = timeout(Duration::from_millis(case.patience), turn(&runner, &asked)).await;
    if let Ok(told) = told {
        let is_interrupted = told["_meta"].to_string().contains("interrupted");
        let is_timely = store.now() <= case.outage.min(WAIT) + MARGIN;
        let is_right = is_interrupted == (case.outage > WAIT) && is_timely;
        ensure!(is_right, "outage": "response", "{case:?}: at {} ms, {told}", store.now());
    } else {
        ensure!(case.patience < WAIT, "outage": "response", "{case:?}: the caller gets nothing");
    }

    let give_up_at = case.deadline + WAIT;
    if case.outage + MARGIN < case.request_timeout {
        sleep_until(store.start + Duration::from_millis(case.outage + MARGIN)).await;
        let again = turn(&runner, &asked).await;
        let is_stored = asked_in(&again).is_some_and(|(_, params)| round_of(params) == 1);
        ensure!(is_stored, "outage": "retry", "{case:?}: once it is written, a retry gets {again}");
    }
    let end = case.outage.max(give_up_at) + case.request_timeout + 2 * MARGIN;
    sleep_until(store.start + Duration::from_millis(end)).await;
    let (written, tried) = (store.written.get(), store.tried.load(Relaxed));
    let is_right = match case.outage < give_up_at {
        true => written.is_some_and(|&at| at <= case.outage + MARGIN),
        false => tried.abs_diff(give_up_at) <= MARGIN,
    };
    ensure!(is_right, "outage": "write", "{case:?}: last tried at {tried}, written at {written:?}");
    let counts = [&store.calls, &store.records].map(|count| count.load(Relaxed));
    ensure!(counts == [1, 1], "outage": "record", "{case:?}: calls and records are {counts:?}");
    Ok(())
}

fn runner(case: Case, store: &Arc<Store>) -> Result<Runner, Violation> {
    let mut policy = Policy::default();
    policy.budget.request_timeout_ms = case.request_timeout;
    policy.budget.deadline_ms = case.deadline;
    let [body, clock, hook] = [(); 3].map(|()| store.clone());
    let tool = samploop::Tool::new("count", "", &json!({ "type": "object" })).map_err(unusable)?;
    let count = move |_: Value, _| ready(body.calls.fetch_add(1, Relaxed).to_string());
    let drawn = AtomicU64::new(0);
    Runner::builder()
        .policy(policy)
        .tool(AsyncTool::declared(tool, count).class(Class::Read))
        .clock(move || clock.now())
        .random(move |bytes| bytes.fill(drawn.fetch_add(1, Relaxed) as u8))
        .on_record(move |_| _ = hook.records.fetch_add(1, Relaxed))
        .shared_ledger(Keyring::new([1; 32]), store.clone())
        .build()
        .map_err(unusable)
}

/// The first call, or else the retry of what was `asked`, with a use of the tool.
async fn turn(runner: &Runner, asked: &Value) -> Value {
    fixture::turn(runner, Task::new("go"), (asked, &using(0, &["count"])), pending()).await
}

impl Store {
    fn now(&self) -> Millis {
        self.start.elapsed().as_millis() as Millis
    }

    fn reach(&self) -> Result<&Mutex<MemoryLedger>, LedgerError> {
        let is_up = self.now() >= self.down_until.load(Relaxed);
        is_up.then_some(&self.ledger).ok_or(LedgerError::Unavailable("it is down".into()))
    }
}

impl Ledger for Store {
    /// The outage begins just after the claim.
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>> {
        self.ledger.claim(spend)
    }

    fn commit<'a>(&'a self, entry: &'a Entry) -> BoxFuture<'a, Result<(), LedgerError>> {
        Box::pin(async {
            self.tried.store(self.now(), Relaxed);
            self.reach()?.commit(entry).await?;
            if entry.spent.is_some() {
                self.written.get_or_init(|| self.now());
            }
            Ok(())
        })
    }

    fn take_expired(&self, now: Millis) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>> {
        Box::pin(async move { self.reach()?.take_expired(now).await })
    }
}
