//! A ledger that cannot be reached, or does not say that it has written.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use samploop::{
    Ending,
    binding::stateless::{Claim, Entry, Expired, Keyring, LedgerError, MemoryLedger, Spend},
    runtime::{BoxFuture, Ledger},
};
use tokio::time::{Duration, Instant, sleep};

use crate::{fixture::*, wire::*};

#[derive(Default)]
struct Flaky {
    inner: Mutex<MemoryLedger>,
    /// How many of the next commits report a failure.
    failures: AtomicUsize,
    /// Whether those are written all the same.
    writes: bool,
}

impl Ledger for Flaky {
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>> {
        self.inner.claim(spend)
    }

    fn commit<'a>(&'a self, entry: &'a Entry) -> BoxFuture<'a, Result<(), LedgerError>> {
        Box::pin(async move {
            if self.failures.load(Ordering::SeqCst) == 0 {
                return self.inner.commit(entry).await;
            }
            self.failures.fetch_sub(1, Ordering::SeqCst);
            if self.writes {
                self.inner.commit(entry).await?;
            }
            Err(LedgerError::Unavailable("down".into()))
        })
    }

    fn take_expired(&self, now: u64) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>> {
        self.inner.take_expired(now)
    }
}

fn connect(probe: &Probe, writes: bool) -> (Wire, Arc<Flaky>) {
    let (ledger, start) = (Arc::new(Flaky { writes, ..Flaky::default() }), Instant::now());
    let builder = probe.builder().approver(async |_| true);
    let builder = builder.clock(move || start.elapsed().as_millis() as u64);
    let runner = builder.shared_ledger(Keyring::new([1; 32]), ledger.clone()).build().unwrap();
    (Wire::to(server(&runner)), ledger)
}

#[tokio::test(start_paused = true)]
async fn a_run_outlasts_an_outage_and_has_one_record() {
    for writes in [false, true] {
        let probe = Probe::default();
        let (mut wire, ledger) = connect(&probe, writes);
        let params = retry(&wire.call(first(with_tools())).await, uses(&["commit"]));

        // A minute is longer than a response waits.
        ledger.failures.store(240, Ordering::SeqCst);
        let told = wire.call(params.clone()).await["result"]["content"][0]["text"].to_string();
        assert!(told.contains("interrupted") && told.contains("not undone: commit"), "{told}");
        sleep(Duration::from_secs(60)).await;
        let response = wire.call(params).await;

        ledger.failures.store(3, Ordering::SeqCst);
        let answer = wire.call(retry(&response, text("Done."))).await;
        assert_eq!(answer["result"]["content"][0]["text"], "Done.");
        sleep(Duration::from_secs(1000)).await;
        assert_eq!(probe.effects.all(), ["commit"]);
        assert_eq!(probe.endings(), [Ending::Answered]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_ledger_may_have_listed_never_has_two_records() {
    for (writes, endings) in [(false, &[][..]), (true, &[Ending::Abandoned])] {
        let probe = Probe::default();
        let (mut wire, ledger) = connect(&probe, writes);
        ledger.failures.store(1, Ordering::SeqCst);
        assert_eq!(wire.call(first(with_tools())).await["error"]["code"], -32603);
        sleep(Duration::from_secs(1000)).await;
        assert_eq!(probe.endings(), endings);
    }
}

#[test]
fn a_turn_that_is_open_when_the_runtime_goes_is_in_the_record() {
    let probe = Probe::default();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _wire = runtime.block_on(async {
        let runner = probe.builder().approver(async |_| true).build().unwrap();
        let mut wire = Wire::to(server(&runner));
        let params = retry(&wire.call(first(with_tools())).await, uses(&["commit", "hang"]));
        wire.request("tools/call", params).await;
        settle().await;
        wire
    });
    drop(runtime);
    let records = probe.records.all();
    assert_eq!(probe.endings(), [Ending::Cancelled]);
    assert_eq!((records[0].commits.len(), records[0].counters.tool_calls), (1, 2));
}
