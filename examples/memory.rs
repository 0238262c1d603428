//! Measures resident memory on Linux: per run with 10,000 open, and over a million that end.
//!
//!     cargo run --release --features rmcp --example memory
//!
//! The loop is a request, two parallel calls, a request and the answer. Each case has a process of
//! its own, which holds the server, rmcp, a pipe, and a client that keeps nothing per run.

use std::{
    process::Command,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use samploop::{
    Class, Policy, Task,
    runtime::{AsyncTool, Runner, Server, mend_replies},
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const OPEN: usize = 10_000;
const ENDED: usize = 1_000_000;

static RECORDS: AtomicUsize = AtomicUsize::new(0);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Text {
    text: String,
}

struct Client {
    pipe: BufReader<DuplexStream>,
    is_stateless: bool,
    last_id: u64,
}

impl Client {
    async fn connect(revision: &str, policy: Policy) -> Result<Self> {
        let runner = Runner::builder()
            .policy(policy)
            .tool(
                AsyncTool::new("echo", "Repeat a text", async |input: Text, _| input.text)
                    .class(Class::Read),
            )
            .on_record(|_| _ = RECORDS.fetch_add(1, Relaxed))
            .build()?;
        let server =
            Server::new("memory", "1")
                .with_route(runner.route("ask", "Ask", |input: Text| Task::new(input.text)));
        let (near, far) = tokio::io::duplex(1 << 16);
        let (input, output) = tokio::io::split(far);
        tokio::spawn(async {
            rmcp::serve_server(server, (mend_replies(input), output))
                .await
                .ok()?
                .waiting()
                .await
                .ok()
        });

        let mut client =
            Self { pipe: BufReader::new(near), is_stateless: revision == "2026-07-28", last_id: 0 };
        if !client.is_stateless {
            let params = json!({
                "protocolVersion": revision,
                "capabilities": { "sampling": { "tools": {} } },
                "clientInfo": { "name": "memory", "version": "1" },
            });
            client.exchange(json!({ "id": 0, "method": "initialize", "params": params })).await?;
            client.send(json!({ "method": "notifications/initialized" })).await?;
        }
        Ok(client)
    }

    async fn send(&mut self, mut message: Value) -> Result {
        message["jsonrpc"] = "2.0".into();
        Ok(self.pipe.write_all(format!("{message}\n").as_bytes()).await?)
    }

    /// Passes over what the server says about runs that were left to time out.
    async fn exchange(&mut self, message: Value) -> Result<Value> {
        self.send(message).await?;
        loop {
            let mut line = String::new();
            self.pipe.read_line(&mut line).await?;
            let message: Value = serde_json::from_str(&line)?;
            if message["error"].is_object() {
                return Err(line.into());
            } else if message["method"] == "sampling/createMessage"
                || message["id"] == self.last_id && message["result"].is_object()
            {
                return Ok(message);
            }
        }
    }

    async fn call(&mut self, mut params: Value) -> Result<Value> {
        (params["name"], params["arguments"]) = (json!("ask"), json!({ "text": "Echo a and b." }));
        if self.is_stateless {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": { "sampling": { "tools": {} } },
            });
        }
        self.last_id += 1;
        self.exchange(json!({ "id": self.last_id, "method": "tools/call", "params": params })).await
    }

    async fn reply(&mut self, request: &Value, content: Value) -> Result<Value> {
        let result = json!({ "role": "assistant", "model": "m", "content": content });
        let Some((key, _)) =
            request["result"]["inputRequests"].as_object().and_then(|all| all.iter().next())
        else {
            return self.exchange(json!({ "id": request["id"], "result": result })).await;
        };
        self.call(json!({ "requestState": request["result"]["requestState"], "inputResponses": { key: result } })).await
    }

    /// Plays one run up to its second request, and answers that if `finish`.
    async fn run(&mut self, finish: bool) -> Result {
        let echo =
            |id| json!({ "type": "tool_use", "id": id, "name": "echo", "input": { "text": id } });
        let request = self.call(json!({})).await?;
        let request = self.reply(&request, json!([echo("a"), echo("b")])).await?;
        if finish {
            let response = self.reply(&request, json!({ "type": "text", "text": "a b" })).await?;
            assert_eq!(response["result"]["_meta"]["samploop/reason"], "answered");
        }
        Ok(())
    }
}

async fn open(revision: &str) -> Result {
    let mut client = Client::connect(revision, Policy::default()).await?;
    client.run(true).await?;
    let before = resident_mib()?;
    for _ in 0..OPEN {
        client.run(false).await?;
    }
    assert_eq!(RECORDS.load(Relaxed), 1, "the others are still open");
    let after = resident_mib()?;
    let each = (after - before) * 1024.0 / OPEN as f64;
    println!(
        "{revision}: {OPEN} open runs, {before:.1} MiB before and {after:.1} MiB after, {each:.1} KiB each"
    );
    Ok(())
}

/// Every other run is abandoned. Time is virtual, with one run a millisecond, so that a thousand
/// are waiting for their timeout on a machine of any speed.
async fn ended(revision: &str) -> Result {
    let mut client =
        Client::connect(revision, Policy::from_toml("budget.request_timeout_ms = 2000")?).await?;
    let mut samples = Vec::new();
    for run in 1..=ENDED {
        client.run(run % 2 == 0).await?;
        tokio::time::advance(Duration::from_millis(1)).await;
        if run % (ENDED / 10) == 0 {
            samples.push(resident_mib()?);
        }
    }
    tokio::spawn(async move { tokio::io::copy(&mut client.pipe, &mut tokio::io::sink()).await });
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(RECORDS.load(Relaxed), ENDED, "each run has one record");
    println!("{revision}: {ENDED} ended runs, MiB after each tenth: {samples:.1?}");
    Ok(())
}

fn resident_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [case, revision] if case == "open" => return open(revision).await,
        [case, revision] if case == "ended" => return ended(revision).await,
        [] => {}
        _ => return Err("usage: memory [open|ended REVISION]".into()),
    }
    for case in ["open", "ended"] {
        for revision in ["2025-11-25", "2026-07-28"] {
            if !Command::new(std::env::current_exe()?).args([case, revision]).status()?.success() {
                return Err(format!("{case} {revision} failed").into());
            }
        }
    }
    Ok(())
}
