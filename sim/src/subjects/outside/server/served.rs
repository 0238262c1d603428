//! The tools that one server process finds at `SAMPLOOP_TOOLS_URL`, and the log of what they ran.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use axum::serve::ListenerExt;
use samploop::ToolResult;
use serde_json::Value;
use tokio::{net::TcpListener, sync::oneshot};

use crate::subjects::outside::{process::lock, tools};

/// The most runs that are kept between two messages of the server's.
const MAX_RUNS: usize = 4096;

#[derive(Clone)]
pub(super) struct Run {
    pub name: String,
    pub arguments: Value,
    /// Its result, which only the same call gets. `None` if it failed.
    pub text: Option<String>,
}

/// They are served until this is dropped.
pub(super) struct ServedTools {
    pub url: String,
    log: Arc<Mutex<Log>>,
    _alive: oneshot::Sender<()>,
}

#[derive(Default)]
struct Log {
    runs: Vec<Run>,
    /// Whether the next call to run fails.
    is_failing: bool,
    /// The call that did. It goes on failing, since nothing tells it from an equal one.
    failed: Option<u64>,
}

impl ServedTools {
    /// On a thread of their own, since a server may connect while nobody listens to it.
    pub fn start() -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let listener = listener.context("cannot listen on loopback")?;
        let url = format!("http://{}{}", listener.local_addr()?, tools::PATH);
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let log = Arc::<Mutex<Log>>::default();
        let shared = log.clone();
        let router = tools::router(move |call| lock(&shared).run(call));
        let (alive, dropped) = oneshot::channel();
        runtime.spawn(axum::serve(listener, router).into_future());
        std::thread::Builder::new().spawn(move || runtime.block_on(dropped))?;
        Ok(Self { url, log, _alive: alive })
    }

    /// Begins a round, in which the first call to run fails or none does.
    pub fn begin_round(&self, is_failing: bool) {
        let mut log = lock(&self.log);
        log.is_failing = is_failing;
        log.failed = None;
    }

    pub fn take_runs(&self) -> Vec<Run> {
        std::mem::take(&mut lock(&self.log).runs)
    }
}

impl Log {
    fn run(&mut self, tools::Call { name, arguments, responder }: tools::Call) {
        let hash = twox_hash::XxHash3_64::oneshot(format!("{name} {arguments}").as_bytes());
        let fails = self.is_failing && *self.failed.get_or_insert(hash) == hash;
        let text = (!fails).then(|| format!("result-{:010x}", hash >> 24));
        let failure = || ToolResult::Error("The tool failed.".into());
        let result = text.clone().map_or_else(failure, ToolResult::Text);
        if self.runs.len() < MAX_RUNS {
            self.runs.push(Run { name, arguments, text });
        }
        responder.send(result).ok();
    }
}

impl Run {
    /// Whether its arguments hold `input`. A framework may add defaults, and write 1 as 1.0.
    pub fn holds(&self, input: &Value) -> bool {
        holds(&self.arguments, input)
    }
}

fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => {
            part.iter().all(|(key, value)| holds(&whole[key], value))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len()
                && whole.iter().zip(part).all(|(one, other)| holds(one, other))
        }
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        _ => whole == part,
    }
}
