//! A ledger on Redis or Valkey.

use std::{fmt, sync::LazyLock, time::Duration};

use redis::{
    Client, FromRedisValue, RedisError, Script, ScriptInvocation,
    aio::{ConnectionManager, ConnectionManagerConfig},
};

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
    keys: [String; 3],
    capacity: u64,
}

/// What the scripts share. A state and its claim are fields of one hash, so that an eviction
/// cannot forget the claim and keep the state.
const PRELUDE: &str = "
local entries, due, order = KEYS[1], KEYS[2], KEYS[3]
local capacity = tonumber(ARGV[1])
local function get(field) return redis.call('HGET', entries, field) end
local function bytes(kind) return tonumber(get(kind) or 0) end
local function cost(text) return #text + 256 end
local function close(ticket)
  local state, claim = get('state:' .. ticket), get('claim:' .. ticket)
  redis.call('ZREM', due, ticket)
  if state then
    redis.call('HDEL', entries, 'state:' .. ticket, 'claim:' .. ticket)
    redis.call('HINCRBY', entries, 'open', -cost(state))
  end
  return state, claim
end
local function forget_answers(now)
  while true do
    local expires, ticket = string.match(redis.call('LINDEX', order, 0) or '', '(%d+) (.+)')
    if not ticket or (tonumber(expires) > now and bytes('open') + bytes('answered') <= capacity) then
      return
    end
    redis.call('LPOP', order)
    local result = get('result:' .. ticket)
    if result then
      redis.call('HDEL', entries, 'result:' .. ticket, 'reply:' .. ticket)
      redis.call('HINCRBY', entries, 'answered', -cost(result))
    end
  end
end
";

static CLAIM: LazyLock<Script> = LazyLock::new(|| {
    script(
        "
local ticket, reply, give_up_at = ARGV[2], ARGV[3], ARGV[4]
local claim = get('claim:' .. ticket)
if not claim and redis.call('HEXISTS', entries, 'state:' .. ticket) == 1 then
  redis.call('HSET', entries, 'claim:' .. ticket, reply)
  redis.call('ZADD', due, give_up_at, ticket)
  return {'granted', ''}
elseif claim == reply then
  return {'unfinished', ''}
elseif get('reply:' .. ticket) == reply then
  return {'answered', get('result:' .. ticket)}
end
return {'refused', ''}
",
    )
});

static COMMIT: LazyLock<Script> = LazyLock::new(|| {
    script(
        "
local again, spent, reply, spent_expires, result, issued, state, expires = unpack(ARGV, 2)
if again == '1' and (get('reply:' .. spent) == reply or get('state:' .. issued) == state) then
  return 'committed'
end
local room = spent ~= '' and capacity or math.floor(capacity / 2)
if issued ~= '' and bytes('open') + cost(state) > room then return 'full' end
if spent ~= '' then
  if not close(spent) then return 'lost' end
  redis.call('HSET', entries, 'reply:' .. spent, reply, 'result:' .. spent, result)
  redis.call('HINCRBY', entries, 'answered', cost(result))
  redis.call('RPUSH', order, spent_expires .. ' ' .. spent)
end
if issued ~= '' then
  redis.call('HSET', entries, 'state:' .. issued, state)
  redis.call('HINCRBY', entries, 'open', cost(state))
  redis.call('ZADD', due, expires, issued)
end
forget_answers(0)
return 'committed'
",
    )
});

static TAKE_EXPIRED: LazyLock<Script> = LazyLock::new(|| {
    script(
        "
forget_answers(tonumber(ARGV[2]))
while true do
  local ticket = redis.call('ZRANGEBYSCORE', due, '-inf', ARGV[2], 'LIMIT', 0, 1)[1]
  if not ticket then return false end
  local state, claim = close(ticket)
  if state then return {state, claim and 1 or 0} end
end
",
    )
});

impl RedisLedger {
    /// Connects to `url`, such as `redis://127.0.0.1/`, and holds about 128 MiB there.
    ///
    /// Replicas of one loop give the same `name`, and other loops another.
    pub async fn connect(url: &str, name: &str) -> Result<Self, LedgerError> {
        let timeout = Some(Duration::from_secs(5));
        let config = ConnectionManagerConfig::new()
            .set_connection_timeout(timeout)
            .set_response_timeout(timeout)
            .set_number_of_retries(2);
        let client = Client::open(url).map_err(unavailable)?;
        let connection =
            ConnectionManager::new_with_config(client, config).await.map_err(unavailable)?;
        let keys = ["entries", "due", "order"].map(|key| format!("samploop:v1:{{{name}}}:{key}"));
        Ok(Self { connection, keys, capacity: 128 << 20 })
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

    /// With `again`, an entry that is already there counts as committed.
    async fn try_commit(&self, entry: &Entry, again: bool) -> Result<String, LedgerError> {
        let mut call = self.prepare(&COMMIT);
        call.arg(u8::from(again));
        match &entry.spent {
            Some(spent) => call.arg((
                field(spent.ticket),
                spent.reply.to_string(),
                spent.expires,
                &entry.result,
            )),
            None => call.arg(&["", "", "", ""][..]),
        };
        match &entry.next {
            Some(next) => call.arg((field(next.ticket), &next.state, next.expires)),
            None => call.arg(&["", "", ""][..]),
        };
        self.invoke(&call).await
    }
}

impl Ledger for RedisLedger {
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>> {
        Box::pin(async move {
            let mut call = self.prepare(&CLAIM);
            call.arg((field(spend.ticket), spend.reply.to_string(), spend.give_up_at));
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
            // Tools have run by now, so a connection that broke meanwhile gets a second try.
            let verdict = match self.try_commit(entry, false).await {
                Ok(verdict) => verdict,
                Err(_) => self.try_commit(entry, true).await?,
            };
            match &*verdict {
                "committed" => Ok(()),
                "full" => Err(LedgerError::Full),
                _ => Err(LedgerError::Lost),
            }
        })
    }

    fn take_expired(&self, now: Millis) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>> {
        Box::pin(async move {
            let mut call = self.prepare(&TAKE_EXPIRED);
            call.arg(now);
            let expired: Option<(String, bool)> = self.invoke(&call).await?;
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

fn script(body: &str) -> Script {
    Script::new(&[PRELUDE, body].concat())
}

fn field(ticket: Ticket) -> String {
    format!("{}-{}", ticket.run, ticket.request.0)
}

fn unavailable(error: RedisError) -> LedgerError {
    LedgerError::Unavailable(error.to_string())
}
