//! One contract for every ledger.

use std::sync::Mutex;

use samploop::{
    binding::stateless::{Claim, Entry, Expired, Issue, LedgerError, MemoryLedger, Spend, Ticket},
    machine::Key,
    protocol::Hex,
    runtime::Ledger,
};

/// Four new runs fit, at 256 bytes and the text each.
const CAPACITY: usize = 2_100;

fn ticket(run: u8, request: u64) -> Ticket {
    Ticket { run: Hex([run; 16]), request: Key(request) }
}

fn issue(run: u8, request: u64, expires: u64) -> Option<Issue> {
    Some(Issue { ticket: ticket(run, request), state: format!("s{run}.{request}"), expires })
}

fn spend(run: u8, request: u64, reply: u8) -> Spend {
    Spend { ticket: ticket(run, request), reply: Hex([reply; 32]), expires: 100, give_up_at: 500 }
}

fn entry(spent: Option<Spend>, result: &str, next: Option<Issue>) -> Entry {
    Entry { spent, result: result.into(), next }
}

async fn contract(ledger: &dyn Ledger) {
    let claim = async |spend| ledger.claim(&spend).await.unwrap();
    let begin = async |run, expires| ledger.commit(&entry(None, "", issue(run, 0, expires))).await;
    let take = async |now| ledger.take_expired(now).await.unwrap();
    let expired = |state: &str, claimed| Some(Expired { state: state.into(), claimed });

    // A state is granted once, and only if it is listed.
    assert_eq!(claim(spend(1, 0, 1)).await, Claim::Refused);
    begin(1, 100).await.unwrap();
    assert_eq!(claim(spend(1, 0, 1)).await, Claim::Granted);
    assert_eq!(claim(spend(1, 0, 1)).await, Claim::Unfinished);
    assert_eq!(claim(spend(1, 0, 2)).await, Claim::Refused);

    // Its answer goes to the same reply, until the state would have expired.
    ledger.commit(&entry(Some(spend(1, 0, 1)), "é\0\n", issue(1, 1, 200))).await.unwrap();
    assert_eq!(claim(spend(1, 0, 2)).await, Claim::Refused);
    assert_eq!(take(99).await, None);
    assert_eq!(claim(spend(1, 0, 1)).await, Claim::Answered("é\0\n".into()));
    assert_eq!(take(100).await, None);
    assert_eq!(claim(spend(1, 0, 1)).await, Claim::Refused);

    // Each state expires once, a claimed one later, and then cannot be committed.
    begin(2, 150).await.unwrap();
    assert_eq!(claim(spend(2, 0, 1)).await, Claim::Granted);
    assert_eq!(take(499).await, expired("s1.1", false));
    assert_eq!(take(499).await, None);
    assert_eq!(take(500).await, expired("s2.0", true));
    let late = entry(Some(spend(2, 0, 1)), "late", issue(2, 1, 600));
    assert_eq!(ledger.commit(&late).await, Err(LedgerError::Lost));
    assert_eq!(claim(spend(2, 1, 1)).await, Claim::Refused);

    // New runs get half of the room, and an open run goes on past that.
    for run in 3..7 {
        begin(run, u64::MAX).await.unwrap();
    }
    assert_eq!(begin(7, 100).await, Err(LedgerError::Full));
    for (request, result) in [(0, "a"), (1, "b")] {
        assert_eq!(claim(spend(3, request, 1)).await, Claim::Granted);
        let turn =
            entry(Some(spend(3, request, 1)), &result.repeat(500), issue(3, request + 1, u64::MAX));
        ledger.commit(&turn).await.unwrap();
    }

    // The oldest answer made room, and no open run did.
    assert_eq!(claim(spend(3, 0, 1)).await, Claim::Refused);
    assert_eq!(claim(spend(3, 1, 1)).await, Claim::Answered("b".repeat(500)));
    for state in ["s3.2", "s4.0", "s5.0", "s6.0"] {
        assert_eq!(take(u64::MAX).await, expired(state, false));
    }
    begin(7, 100).await.unwrap();
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    contract(&Mutex::new(MemoryLedger::with_capacity(CAPACITY))).await;
}

/// A ledger of the caller's own on the server at `SAMPLOOP_REDIS_URL`.
#[cfg(feature = "redis")]
#[allow(clippy::disallowed_methods)]
pub async fn redis() -> samploop::runtime::RedisLedger {
    let url =
        std::env::var("SAMPLOOP_REDIS_URL").expect("SAMPLOOP_REDIS_URL names a Redis for tests");
    let name = format!("test-{}", getrandom::u64().unwrap());
    samploop::runtime::RedisLedger::connect(&url, &name).await.unwrap()
}

#[cfg(feature = "redis")]
#[tokio::test]
#[ignore = "needs SAMPLOOP_REDIS_URL"]
async fn redis_keeps_the_contract() {
    contract(&redis().await.with_capacity(CAPACITY as u64)).await;
}
