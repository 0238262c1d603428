//! Whole loops on one core: a request, two parallel calls, a request under `none`, the answer.

use std::{future::ready, process::Command, time::Duration};

use criterion::{Bencher, Criterion, Throughput};
use rmcp::{
    ClientHandler, ServerHandler, ServiceExt,
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt},
};
use samploop::{
    Policy,
    gate::{Decision, Limits},
    runtime::{GatedClient, Reply, Runner, Sample, transport},
};
use samploop_sim::cli::reference_server;
use serde_json::{Value, json};

use crate::{
    minimal, samploop,
    traffic::{reply, text, uses},
};

/// The server's side of the pipe.
#[derive(Clone, Copy)]
enum Transport {
    Rmcp,
    /// What `samploop serve` puts on its standard streams.
    Samploop,
}

/// A real rmcp client calls `server` over an in-memory pipe, on a connection that stays open.
fn under_rmcp_client(
    bencher: &mut Bencher<'_>,
    client: impl ClientHandler,
    server: impl ServerHandler,
    stateless: bool,
    on: Transport,
) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (near, far) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(far);
    runtime.spawn(async move {
        let service = match on {
            Transport::Rmcp => server.serve((input, output)).await,
            Transport::Samploop => server.serve(transport(input, output)).await,
        };
        service.unwrap().waiting().await
    });
    let lifecycle = match stateless {
        true => ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        },
        false => ClientLifecycleMode::Initialize,
    };
    let client = runtime.block_on(client.serve_with_lifecycle(near, lifecycle)).unwrap();
    let call = json!({ "name": "run_loop", "arguments": { "prompt": "Add 2 and 3, then look up the rate." } });
    let call: CallToolRequestParams = serde_json::from_value(call).unwrap();
    bencher.iter(|| {
        assert_ne!(runtime.block_on(client.call_tool(call.clone())).unwrap().is_error, Some(true))
    });
}

/// [`minimal::Client`]'s model, behind the gate.
fn gated_client() -> GatedClient {
    let replies =
        [uses(0, 2), text("5, at a rate of 0.2.")].map(|content| reply(content).to_string());
    let model = move |request: Sample| {
        ready(Ok(Reply::new(&replies[usize::from(request.params.contains("toolUseId"))])))
    };
    let limits = Limits { max_requests_per_minute: u64::MAX, ..Limits::default() };
    GatedClient::new("bench", limits, model, |_| ready(Decision::Approve))
}

/// The time of `runs` seeds, from enough of them that start-up does not count.
fn sim(runs: u64, options: &[&str]) -> Duration {
    let seeds = runs.max(20_000);
    samploop(&[&["sim", "--seeds", &seeds.to_string()], options].concat())
        .mul_f64(runs as f64 / seeds as f64)
}

fn sampling_requests_per_seed() -> f64 {
    let report = Command::new(env!("CARGO_BIN_EXE_samploop"))
        .args(["sim", "--seeds", "20000", "--format", "json"])
        .output();
    serde_json::from_slice::<Value>(&report.unwrap().stdout).unwrap()["sampling_requests"]
        .as_f64()
        .unwrap()
        / 20_000.0
}

pub fn bench(criterion: &mut Criterion) {
    for (revision, stateless) in [("2025-11-25", false), ("2026-07-28", true)] {
        let mut group = criterion.benchmark_group(format!("loop/{revision}"));
        group.throughput(Throughput::Elements(1)).sampling_mode(criterion::SamplingMode::Flat);
        group.bench_function("rmcp", |bencher| {
            under_rmcp_client(
                bencher,
                minimal::Client::new(),
                minimal::Server::new(stateless),
                stateless,
                Transport::Rmcp,
            )
        });
        for (name, on) in [("serve", Transport::Samploop), ("on-rmcp-transport", Transport::Rmcp)] {
            group.bench_function(name, |bencher| {
                let policy = Policy::from_toml("budget.max_requests = 2").unwrap();
                let server = reference_server(Runner::builder().policy(policy)).unwrap();
                under_rmcp_client(bencher, minimal::Client::new(), server, stateless, on);
            });
        }
        group.bench_function("gated-client", |bencher| {
            under_rmcp_client(
                bencher,
                gated_client(),
                minimal::Server::new(stateless),
                stateless,
                Transport::Rmcp,
            )
        });
        group.bench_function("sim", |bencher| {
            bencher.iter_custom(|runs| {
                sim(runs, &["--jobs", "1", "--profile", "baseline", "--revision", revision])
            })
        });
    }

    // An element is one sampling request. rmcp's loop above makes two.
    let per_seed = std::cell::LazyCell::new(sampling_requests_per_seed);
    let mut group = criterion.benchmark_group("swarm");
    group.throughput(Throughput::Elements(1)).sampling_mode(criterion::SamplingMode::Flat);
    for jobs in ["1", "2"] {
        group.bench_function(format!("jobs-{jobs}"), |bencher| {
            bencher.iter_custom(|runs| sim(runs, &["--jobs", jobs]).div_f64(*per_seed))
        });
    }
}
