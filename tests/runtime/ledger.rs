//! One contract for every ledger.

use std::sync::Mutex;

use samploop::{
    binding::stateless::{Claim, Entry, Expired, Issue, LedgerError, MemoryLedger, Spend, Ticket},
    machine::Key,
    protocol::Hex,
    runtime::Ledger,
};

/// Four new runs of one principal fit, at 256 bytes and the text each.
const CAPACITY: usize = 2_100;

fn ticket(run: u8, request: u64) -> Ticket {
    Ticket { run: Hex([run; 16]), request: Key(request) }
}

fn issue(run: u8, request: u64, expires: u64) -> Option<Issue> {
    let (state, brief) = (format!("s{run}.{request}"), Some(format!("b{run}.{request}")));
    Some(Issue { ticket: ticket(run, request), state, brief, expires })
}

fn spend(run: u8, request: u64, reply: u8) -> Spend {
    let (ticket, reply) = (ticket(run, request), Hex([reply; 32]));
    Spend { ticket, reply, at: 0, expires: 100, give_up_at: 500 }
}

/// Runs 10 to 19 are one principal's, 20 to 29 another's, and so on.
fn entry(spent: Option<Spend>, result: &str, next: Option<Issue>) -> Entry {
    let ticket = spent.map(|spent| spent.ticket).or(next.as_ref().map(|next| next.ticket));
    let principal = Hex([ticket.unwrap().run.0[0] / 10; 32]);
    Entry { principal, spent, result: result.into(), result_expires: 120, next }
}

fn expired(state: &str, claimed: bool) -> Option<Expired> {
    Some(Expired { state: state.into(), claimed })
}

async fn contract(ledger: &dyn Ledger) {
    let claim = async |spend| ledger.claim(&spend).await.unwrap();
    let begin = async |run, expires| ledger.commit(&entry(None, "", issue(run, 0, expires))).await;
    let take = async |now| ledger.take_expired(now).await.unwrap();

    // A state is granted once, and only if it is listed and current.
    assert_eq!(claim(spend(1, 0, 1)).await, Claim::Refused);
    begin(1, 100).await.unwrap();
    assert_eq!(claim(Spend { at: 100, ..spend(1, 0, 1) }).await, Claim::Refused);
    assert_eq!(claim(Spend { at: 99, ..spend(1, 0, 1) }).await, Claim::Granted);
    assert_eq!(claim(spend(1, 0, 1)).await, Claim::Unfinished);
    assert_eq!(claim(spend(1, 0, 2)).await, Claim::Refused);

    // A commit may be repeated. Its answer goes to the same reply, and outlives the state.
    let turn = entry(Some(spend(1, 0, 1)), "é\0\n", issue(1, 1, 200));
    ledger.commit(&turn).await.unwrap();
    ledger.commit(&turn).await.unwrap();
    assert_eq!(claim(spend(1, 0, 2)).await, Claim::Refused);
    assert_eq!(take(119).await, None);
    assert_eq!(claim(Spend { at: 119, ..spend(1, 0, 1) }).await, Claim::Answered("é\0\n".into()));
    assert_eq!(claim(Spend { at: 120, ..spend(1, 0, 1) }).await, Claim::Refused);
    assert_eq!(take(120).await, None);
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

    // One principal gets half of the room, and another half of the rest.
    for run in [10, 11, 12, 13, 20, 21] {
        begin(run, u64::MAX).await.unwrap();
        assert!(run != 13 || begin(14, 100).await == Err(LedgerError::Full));
    }
    assert_eq!(begin(22, 100).await, Err(LedgerError::Full));

    // An open run goes on past its share, in brief.
    assert_eq!(claim(spend(10, 0, 1)).await, Claim::Granted);
    ledger.commit(&entry(Some(spend(10, 0, 1)), "", issue(10, 1, u64::MAX))).await.unwrap();
    for state in ["b10.1", "s11.0", "s12.0", "s13.0", "s20.0", "s21.0"] {
        assert_eq!(take(u64::MAX).await, expired(state, false));
    }

    // Whoever holds the most answers loses their oldest, though another's is older still.
    for (run, result) in [(20, "a"), (10, "b"), (11, "c")] {
        begin(run, 100).await.unwrap();
        assert_eq!(claim(spend(run, 0, 1)).await, Claim::Granted);
        let last = entry(Some(spend(run, 0, 1)), &result.repeat(500), None);
        let result_expires = if run == 20 { 110 } else { 120 };
        ledger.commit(&Entry { result_expires, ..last }).await.unwrap();
    }
    assert_eq!(claim(spend(20, 0, 1)).await, Claim::Answered("a".repeat(500)));
    assert_eq!(claim(spend(10, 0, 1)).await, Claim::Refused);
    assert_eq!(claim(spend(11, 0, 1)).await, Claim::Answered("c".repeat(500)));
    assert_eq!(take(u64::MAX).await, None);
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    let ledger = Mutex::new(MemoryLedger::with_capacity(CAPACITY));
    contract(&ledger).await;
    assert_eq!(ledger.lock().unwrap().bytes(), 0);
}

#[cfg(feature = "redis")]
#[allow(clippy::disallowed_methods)]
pub mod on_redis {
    use redis::{Commands, Connection};
    use samploop::runtime::RedisLedger;

    use super::*;

    /// A ledger of the caller's own on the server at `SAMPLOOP_REDIS_URL`, a plain connection to
    /// that server, and the start of the ledger's keys.
    pub async fn connect() -> (RedisLedger, Connection, String) {
        let url = std::env::var("SAMPLOOP_REDIS_URL").expect("SAMPLOOP_REDIS_URL names a Redis");
        let name = format!("test-{}", getrandom::u64().unwrap());
        let ledger = RedisLedger::connect(&url, &name).await.unwrap();
        let plain = redis::Client::open(url).unwrap().get_connection().unwrap();
        (ledger, plain, format!("samploop:v1:{{{name}}}:"))
    }

    #[track_caller]
    fn assert_empty(plain: &mut Connection, prefix: &str) {
        let keys: Vec<String> = plain.keys(format!("{prefix}*")).unwrap();
        assert_eq!(keys, [format!("{prefix}entries")]);
        let mut fields: Vec<(String, String)> = plain.hgetall(&keys[0]).unwrap();
        fields.sort();
        assert_eq!(fields, [("answered".into(), "0".into()), ("open".into(), "0".into())]);
    }

    #[tokio::test]
    #[ignore = "needs SAMPLOOP_REDIS_URL"]
    async fn it_keeps_the_contract() {
        let (ledger, mut plain, prefix) = connect().await;
        contract(&ledger.with_capacity(CAPACITY as u64)).await;
        assert_empty(&mut plain, &prefix);
    }

    #[tokio::test]
    #[ignore = "needs SAMPLOOP_REDIS_URL"]
    async fn a_state_whose_taking_goes_unheard_is_given_again() {
        let (ledger, mut plain, prefix) = connect().await;
        ledger.commit(&entry(None, "", issue(1, 0, 100))).await.unwrap();
        // This loads the script, so that the next call needs only one poll to be sent.
        assert_eq!(ledger.take_expired(0).await, Ok(None));
        let mut unheard = ledger.take_expired(100);
        assert!(futures_util::poll!(&mut unheard).is_pending());
        while plain.exists(format!("{prefix}due")).unwrap() {
            tokio::task::yield_now().await;
        }
        drop(unheard);
        assert_eq!(ledger.take_expired(100).await, Ok(expired("s1.0", false)));
        assert_eq!(ledger.take_expired(100).await, Ok(None));
    }

    #[tokio::test]
    #[ignore = "needs SAMPLOOP_REDIS_URL"]
    async fn it_shares_its_data_with_replicas_that_have_no_accounts() {
        let (ledger, mut plain, prefix) = connect().await;
        let [entries, due, order] = ["entries", "due", "order"].map(|key| prefix.clone() + key);
        let name = |run, request| format!("{}-{request}", Hex([run; 16]));

        // Such a replica has closed run 2, answered one state of run 1 and listed the next.
        ledger.commit(&entry(None, "", issue(2, 0, 100))).await.unwrap();
        let fields = [
            (format!("reply:{}", name(1, 0)), Hex([1; 32]).to_string()),
            (format!("result:{}", name(1, 0)), "r".into()),
            (format!("state:{}", name(1, 1)), "s1.1".into()),
            ("answered".into(), "257".into()),
        ];
        let mut old = redis::pipe();
        old.hdel(&entries, format!("state:{}", name(2, 0))).zrem(&due, name(2, 0));
        old.hset_multiple(&entries, &fields).zadd(&due, name(1, 1), 100);
        old.rpush(&order, format!("100 {}", name(1, 0))).exec(&mut plain).unwrap();

        assert_eq!(ledger.claim(&spend(1, 0, 1)).await, Ok(Claim::Answered("r".into())));
        assert_eq!(ledger.claim(&spend(1, 1, 1)).await, Ok(Claim::Granted));
        ledger.commit(&entry(Some(spend(1, 1, 1)), "done", None)).await.unwrap();
        assert_eq!(ledger.claim(&spend(1, 0, 1)).await, Ok(Claim::Answered("r".into())));
        assert_eq!(ledger.take_expired(120).await, Ok(None));
        assert_empty(&mut plain, &prefix);
    }
}
