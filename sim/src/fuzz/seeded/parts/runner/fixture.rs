//! What the plays share: a paused runtime, tools, replies and turns.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use samploop::{
    Record, Task,
    binding::stateless::{OuterResponse, Request},
    machine::{Failure, Millis},
    protocol::{Document, Json, Peer, Revision},
    runtime::{Builder, Reply, Runner},
};
use serde_json::{Map, Value, json};
use tokio::runtime::Runtime;

use crate::{
    engine::Violation,
    fuzz::{Verdict, broken, violation::unusable},
};

pub const REVISIONS: [Revision; 2] = [Revision::V2025_11_25, Revision::V2026_07_28];

pub type Input = Map<String, Value>;

/// A list that hooks add to.
pub struct List<T>(Arc<Mutex<Vec<T>>>);

impl<T> List<T> {
    pub fn push(&self, item: T) {
        lock(&self.0).push(item);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn runtime() -> Result<Runtime, Violation> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().map_err(unusable)
}

/// On a paused clock, so a play that waits for ever fails at once.
pub fn block_on(play: impl Future<Output = Verdict>) -> Verdict {
    let limited = async { tokio::time::timeout(Duration::from_secs(3_600), play).await };
    runtime()?.block_on(limited).map_err(|_| broken("never-ends", "", "a runner waits for ever"))?
}

pub async fn sleep(time: Millis) {
    tokio::time::sleep(Duration::from_millis(time)).await;
}

/// A builder, and the records that its runner will make.
pub fn recording() -> (Builder, List<Record>) {
    let records = List::default();
    let hook = records.clone();
    (Runner::builder().on_record(move |record| hook.push(record.clone())), records)
}

/// Takes the records, and names how each run ended.
pub fn endings(records: &List<Record>) -> Vec<&'static str> {
    records.take().iter().map(|record| record.reason.name()).collect()
}

pub fn saying(text: &str) -> Value {
    json!({ "role": "assistant", "model": "m", "content": { "type": "text", "text": text } })
}

pub fn using(round: usize, tools: &[&str]) -> Value {
    let uses = tools.iter().enumerate().map(|(index, tool)| {
        json!({ "type": "tool_use", "id": format!("{round}-{index}"), "name": tool, "input": {} })
    });
    json!({ "role": "assistant", "model": "m", "content": Value::from_iter(uses) })
}

pub fn replying(reply: &Value) -> Result<Reply, Failure> {
    Ok(Reply::new(reply.to_string()))
}

/// How many rounds of tools come before the request with these `params`.
pub fn round_of(params: &Value) -> usize {
    params["messages"].as_array().map_or(0, Vec::len) / 2
}

/// The key and params of what an `input_required` result asks for.
pub fn asked_in(result: &Value) -> Option<(&String, &Value)> {
    let (key, request) = result["inputRequests"].as_object()?.iter().next()?;
    Some((key, &request["params"]))
}

/// Ann's first call, or else her retry of an earlier result, with `reply`.
pub async fn turn(
    runner: &Runner,
    task: Task,
    (earlier, reply): (&Value, &Value),
    cancel: impl Future<Output = ()> + Send,
) -> Value {
    let responses = asked_in(earlier).map(|(key, _)| json!({ key: reply }).to_string());
    let responses = responses.as_deref().and_then(|text| Document::parse(text).ok());
    let request = Request {
        peer: Peer::with_tools(Revision::V2026_07_28),
        principal: "ann",
        tool: "ask",
        arguments: Json::ABSENT,
        responses: responses.as_ref().map_or(Json::ABSENT, Document::root),
    };
    read(runner.turn(task, &request, earlier["requestState"].as_str(), cancel).await)
}

fn read(response: OuterResponse) -> Value {
    match response {
        Ok(result) => result.parse().unwrap_or_default(),
        Err(error) => json!({ "code": error.code, "message": error.message }),
    }
}
