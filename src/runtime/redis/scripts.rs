//! The ledger's three operations, in Lua, which Redis runs atomically.
//!
//! | Key | Holds |
//! |---|---|
//! | `entries` | a hash of `state:`, `claim:`, `account:`, `reply:`, `result:` and `answer:` by ticket, `held:` by account, and the totals `open` and `answered` |
//! | `due`, `charged` | the listed tickets, by when they are due |
//! | `answers` | the answered tickets, by expiry |
//! | `by_account` | `ACCOUNT EXPIRY TICKET` for each answer, in the order of that text |
//! | `ranking` | accounts, by the bytes of their answers |
//! | `order` | `EXPIRY TICKET` for each answer that a replica without accounts has stored |
//! | `taken` | the last state that this process took, in case the response is lost |
//!
//! A state and its claim are fields of one hash, so that an eviction cannot forget the claim and
//! keep the state. A replica without accounts closes a state without releasing its charge, which
//! is why `charged` stands beside `due`.

use std::sync::LazyLock;

use redis::Script;

/// The names of the keys that replicas share, in the order that the scripts take them.
pub(super) const SHARED_KEYS: [&str; 7] =
    ["entries", "due", "order", "charged", "answers", "by_account", "ranking"];

const PRELUDE: &str = "
local entries, due, order, charged, answers, by_account, ranking, taken = unpack(KEYS)
local capacity = tonumber(ARGV[1])
local function get(field) return redis.call('HGET', entries, field) end
local function bytes(field) return tonumber(get(field) or 0) end
local function cost(text) return #text + 256 end
local function account_of(principal, text) return principal .. (cost(text) > 32768 and 1 or 0) end
local function first_due(key, now)
  return redis.call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, 1)[1]
end

local function release(ticket)
  local account, size = string.match(get('account:' .. ticket) or '', '(%S+) (%d+)')
  redis.call('ZREM', charged, ticket)
  redis.call('HDEL', entries, 'account:' .. ticket)
  if account and redis.call('HINCRBY', entries, 'held:' .. account, -size) <= 0 then
    redis.call('HDEL', entries, 'held:' .. account)
  end
end
local function close(ticket)
  local state, claim = get('state:' .. ticket), get('claim:' .. ticket)
  redis.call('ZREM', due, ticket)
  release(ticket)
  if state then
    redis.call('HDEL', entries, 'state:' .. ticket, 'claim:' .. ticket)
    redis.call('HINCRBY', entries, 'open', -cost(state))
  end
  return state, claim
end

local function index_answer(ticket, account, expires, result)
  local place = account .. ' ' .. string.rep('0', 20 - #expires) .. expires .. ' ' .. ticket
  redis.call('HSET', entries, 'answer:' .. ticket, place)
  redis.call('ZADD', answers, expires, ticket)
  redis.call('ZADD', by_account, 0, place)
  redis.call('ZINCRBY', ranking, cost(result), account)
end
local function forget_answer(ticket)
  local place, result = get('answer:' .. ticket), get('result:' .. ticket)
  redis.call('ZREM', answers, ticket)
  if not (place and result) then return end
  local account = string.match(place, '%S+')
  redis.call('ZREM', by_account, place)
  redis.call('HDEL', entries, 'answer:' .. ticket, 'result:' .. ticket, 'reply:' .. ticket)
  redis.call('HINCRBY', entries, 'answered', -cost(result))
  if tonumber(redis.call('ZINCRBY', ranking, -cost(result), account)) <= 0 then
    redis.call('ZREM', ranking, account)
  end
end
local function adopt_answers()
  while true do
    local expires, ticket = string.match(redis.call('LPOP', order) or '', '(%d+) (.+)')
    if not ticket then return end
    local result = get('result:' .. ticket)
    if result then index_answer(ticket, '-', expires, result) end
  end
end
";

pub(super) static CLAIM: LazyLock<Script> = LazyLock::new(|| {
    script(
        "
local ticket, reply, at, expires, give_up_at = unpack(ARGV, 2)
local claim = get('claim:' .. ticket)
local is_listed = redis.call('HEXISTS', entries, 'state:' .. ticket) == 1
if is_listed and not claim and tonumber(at) < tonumber(expires) then
  redis.call('HSET', entries, 'claim:' .. ticket, reply)
  redis.call('ZADD', due, give_up_at, ticket)
  redis.call('ZADD', charged, give_up_at, ticket)
  return {'granted', ''}
elseif claim == reply then
  return {'unfinished', ''}
elseif get('reply:' .. ticket) == reply
  and tonumber(at) < tonumber(redis.call('ZSCORE', answers, ticket) or expires) then
  return {'answered', get('result:' .. ticket)}
end
return {'refused', ''}
",
    )
});

pub(super) static COMMIT: LazyLock<Script> = LazyLock::new(|| {
    script(
        "
local principal, spent, reply, result_expires, result, issued, state, brief, expires = unpack(ARGV, 2)
if get('reply:' .. spent) or redis.call('HEXISTS', entries, 'state:' .. issued) == 1 then
  return 'committed'
end
if spent ~= '' then
  if not close(spent) then return 'lost' end
  redis.call('HSET', entries, 'reply:' .. spent, reply, 'result:' .. spent, result)
  redis.call('HINCRBY', entries, 'answered', cost(result))
  index_answer(spent, account_of(principal, result), result_expires, result)
end
if issued ~= '' then
  local held = bytes('held:' .. account_of(principal, state)) + cost(state)
  if held > capacity - bytes('open') - cost(state) then
    if spent == '' then return 'full' end
    if brief ~= '' then state = brief end
  end
  local account = account_of(principal, state)
  redis.call('HSET', entries, 'state:' .. issued, state, 'account:' .. issued, account .. ' ' .. cost(state))
  redis.call('HINCRBY', entries, 'open', cost(state))
  redis.call('HINCRBY', entries, 'held:' .. account, cost(state))
  redis.call('ZADD', due, expires, issued)
  redis.call('ZADD', charged, expires, issued)
end
adopt_answers()
while bytes('open') + bytes('answered') > capacity do
  local account = redis.call('ZREVRANGE', ranking, 0, 0)[1]
  if not account then break end
  local place = redis.call('ZRANGEBYLEX', by_account, '[' .. account .. ' ', '(' .. account .. '!', 'LIMIT', 0, 1)[1]
  if place then
    redis.call('ZREM', by_account, place)
    forget_answer(string.match(place, '%S+$'))
  else
    redis.call('ZREM', ranking, account)
  end
end
return 'committed'
",
    )
});

pub(super) static TAKE_EXPIRED: LazyLock<Script> = LazyLock::new(|| {
    script(
        "
local now, number = unpack(ARGV, 2)
local last = redis.call('HMGET', taken, 'number', 'state', 'claimed')
if last[1] == number then return {last[2], tonumber(last[3])} end
redis.call('DEL', taken)
adopt_answers()
for ticket in function() return first_due(answers, now) end do forget_answer(ticket) end
for ticket in function() return first_due(due, now) end do
  local state, claim = close(ticket)
  if state then
    local claimed = claim and 1 or 0
    redis.call('HSET', taken, 'number', number, 'state', state, 'claimed', claimed)
    redis.call('EXPIRE', taken, 86400)
    return {state, claimed}
  end
end
for ticket in function() return first_due(charged, now) end do release(ticket) end
return false
",
    )
});

fn script(body: &str) -> Script {
    Script::new(&[PRELUDE, body].concat())
}
