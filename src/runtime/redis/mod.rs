//! A ledger on Redis or Valkey.

mod scripts;

use std::{fmt, sync::Arc, time::Duration};

use redis::{
    Client, ConnectionAddr, FromRedisValue, Script, ScriptInvocation,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use tokio::sync::Mutex;

use super::{BoxFuture, Ledger};
use crate::{
    binding::stateless::{Claim, Entry, Expired, LedgerError, Spend, Ticket},
    machine::Millis,
};

/// A [`Ledger`] that replicas share, with the rules and bounds of a
/// [`MemoryLedger`](crate::binding::stateless::MemoryLedger).
///
/// If Redis loses its data, open runs are refused. If it goes back to an older copy, as a failover
/// can, a state that was spent since then can be spent again: see
/// [`Call::idempotency_key`](crate::Call::idempotency_key).
#[derive(Clone)]
pub struct RedisLedger {
    connection: ConnectionManager,
    keys: Vec<String>,
    capacity: u64,
    /// How many expired states have arrived here. Asking under the same number gets the same one.
    taken: Arc<Mutex<u64>>,
}

impl RedisLedger {
    /// Connects to `url`, such as `redis://127.0.0.1/`, and holds about 128 MiB there.
    /// `rediss://` uses TLS with the system's certificates, or those in `SSL_CERT_FILE`.
    ///
    /// Replicas of one loop give the same `name`, and other loops another.
    pub async fn connect(url: &str, name: &str) -> Result<Self, LedgerError> {
        let timeout = Some(Duration::from_secs(5));
        let config = ConnectionManagerConfig::new()
            .set_connection_timeout(timeout)
            .set_response_timeout(timeout)
            .set_number_of_retries(2);
        let client = Client::open(url).map_err(unavailable)?;
        if let ConnectionAddr::TcpTls { .. } = client.get_connection_info().addr() {
            // redis takes the process's default, and panics if two are compiled in and none is set.
            // This fails if the program has set one, which then stays.
            #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let connection =
            ConnectionManager::new_with_config(client, config).await.map_err(unavailable)?;
        let own_key = format!("taken:{:x}", getrandom::u64().map_err(unavailable)?);
        let keys = scripts::SHARED_KEYS.into_iter().chain([own_key.as_str()]);
        let keys = keys.map(|key| format!("samploop:v1:{{{name}}}:{key}")).collect();
        Ok(Self { connection, keys, capacity: 128 << 20, taken: Arc::default() })
    }

    /// Holds about `bytes` instead.
    pub fn with_capacity(self, bytes: u64) -> Self {
        Self { capacity: bytes, ..self }
    }

    fn prepare(&self, script: &'static Script) -> ScriptInvocation<'static> {
        let mut invocation = script.key(&self.keys[..]);
        invocation.arg(self.capacity);
        invocation
    }

    async fn invoke<T: FromRedisValue>(
        &self,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, LedgerError> {
        call.invoke_async(&mut self.connection.clone()).await.map_err(unavailable)
    }
}

impl Ledger for RedisLedger {
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>> {
        Box::pin(async move {
            let Spend { ticket, reply, at, expires, give_up_at } = *spend;
            let mut call = self.prepare(&scripts::CLAIM);
            call.arg((field(ticket), reply.to_string(), at, expires, give_up_at));
            let (verdict, result): (String, String) = self.invoke(&call).await?;
            Ok(match &*verdict {
                "granted" => Claim::Granted,
                "unfinished" => Claim::Unfinished,
                "answered" => Claim::Answered(result),
                _ => Claim::Refused,
            })
        })
    }

    fn commit<'a>(&'a self, entry: &'a Entry) -> BoxFuture<'a, Result<(), LedgerError>> {
        Box::pin(async move {
            let mut call = self.prepare(&scripts::COMMIT);
            call.arg(entry.principal.to_string());
            match &entry.spent {
                Some(spent) => call.arg((
                    field(spent.ticket),
                    spent.reply.to_string(),
                    entry.result_expires,
                    &entry.result,
                )),
                None => call.arg(&[""; 4][..]),
            };
            match &entry.next {
                Some(next) => {
                    let brief = next.brief.as_deref().unwrap_or_default();
                    call.arg((field(next.ticket), &next.state, brief, next.expires))
                }
                None => call.arg(&[""; 4][..]),
            };
            match &*self.invoke::<String>(&call).await? {
                "committed" => Ok(()),
                "full" => Err(LedgerError::Full),
                _ => Err(LedgerError::Lost),
            }
        })
    }

    fn take_expired(&self, now: Millis) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>> {
        Box::pin(async move {
            let mut taken = self.taken.lock().await;
            let mut call = self.prepare(&scripts::TAKE_EXPIRED);
            call.arg((now, *taken));
            let expired: Option<(String, bool)> = self.invoke(&call).await?;
            *taken += u64::from(expired.is_some());
            Ok(expired.map(|(state, claimed)| Expired { state, claimed }))
        })
    }
}

/// Leaves out the connection, whose URL may hold a password.
impl fmt::Debug for RedisLedger {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RedisLedger").field("keys", &self.keys).finish_non_exhaustive()
    }
}

fn field(ticket: Ticket) -> String {
    format!("{}-{}", ticket.run, ticket.request.0)
}

fn unavailable(error: impl ToString) -> LedgerError {
    LedgerError::Unavailable(error.to_string())
}
