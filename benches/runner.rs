//! Whole runs on the tokio driver, with a model that answers at once.

use std::{
    future::{pending, ready},
    sync::Arc,
};

use axum::{Router, serve::ListenerExt};
use criterion::Criterion;
use futures_util::future::join_all;
use samploop::{
    Budget, Ending, Policy, Record, Task, Tool,
    machine::Usage,
    protocol::Document,
    provider::{Api, Incoming},
    runtime::{AsyncTool, Provider, Reply, Runner, Sample, Sampler},
};
use serde::de::IgnoredAny;
use tokio::{net::TcpListener, task::yield_now};

use crate::traffic::{ESCAPED, PROSE, reply, text, tools, uses};

pub fn unlimited() -> Policy {
    let mut policy = Policy::default();
    policy.budget = Budget::UNLIMITED;
    (policy.budget.max_tokens_per_request, policy.budget.token_price) = (256, 0);
    policy
}

/// A catalog of `size` tools, each of which waits once and then returns `result`.
fn runner(size: usize, result: &str) -> Runner {
    let (declared, result) = (tools(), Arc::<str>::from(result));
    let tool = |index: usize| {
        let name = declared[index]["name"].as_str().map_or(format!("tool_{index}"), String::from);
        let tool = Tool::new(&name, "One of many", &declared[index % 2]["inputSchema"]).unwrap();
        let result = result.clone();
        AsyncTool::declared(tool, move |_: IgnoredAny, _| {
            let result = result.to_string();
            async { (yield_now().await, result).1 }
        })
    };
    let builder = Runner::builder().policy(unlimited());
    (0..size).map(tool).fold(builder, |builder, tool| builder.tool(tool)).build().unwrap()
}

pub fn script(rounds: usize, calls: usize) -> Vec<String> {
    let contents = (0..rounds).map(|round| uses(round, calls)).chain([text("Done.")]);
    contents.map(|content| reply(content).to_string()).collect()
}

async fn run(runner: &Runner, task: Task, model: &dyn Sampler) -> Record {
    let record = runner.run(task, model, pending()).await.unwrap();
    assert_eq!((record.reason, record.counters.refused_calls), (Ending::Answered, 0));
    record
}

pub async fn scripted(runner: &Runner, task: Task, replies: &[String]) -> Record {
    let replies = std::sync::Mutex::new(replies.iter());
    run(runner, task, &|_: Sample| ready(Ok(Reply::new(replies.lock().unwrap().next().unwrap()))))
        .await
}

/// A provider on loopback that asks for two calls, and then answers.
async fn provider(api: Api) -> Provider {
    let replies = script(1, 2);
    let answer = async move |body: String| {
        let request = Incoming::read(api, Document::parse(&body).unwrap().root());
        let result = &replies[usize::from(request.params.contains("toolUseId"))];
        request.respond(Document::parse(result).unwrap().root(), Usage::default()).unwrap()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    let answer = Arc::new(answer);
    let router = Router::new().fallback(async move |body: String| answer(body).await);
    tokio::spawn(axum::serve(listener, router).into_future());
    Provider::new(api, &url, "", "model").unwrap()
}

pub fn bench(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut group = criterion.benchmark_group("runner");
    let mut time = |name: &str, [rounds, calls, catalog, runs]: [usize; 4], result: &str| {
        group.bench_function(name, |bencher| {
            let (runner, replies) = (runner(catalog, result), script(rounds, calls));
            bencher.iter(|| {
                runtime.block_on(join_all(
                    (0..runs).map(|_| scripted(&runner, Task::new("Go."), &replies)),
                ))
            })
        });
    };
    const SMALL: [usize; 4] = [1, 2, 2, 1];
    time("small", SMALL, "5");
    time("long-results", SMALL, &PROSE.repeat(1250));
    time("escaped-results", SMALL, &ESCAPED.repeat(2000));
    for (place, name) in
        ["rounds", "parallel-calls", "catalog", "concurrent-runs"].iter().enumerate()
    {
        for size in [100, 1000] {
            let mut sizes = SMALL;
            sizes[place] = size;
            time(&format!("{name}/{size}"), sizes, "5");
        }
    }
    for api in Api::ALL {
        group.bench_function(format!("over-http/{api}"), |bencher| {
            let (runner, provider) = (runner(2, "5"), runtime.block_on(provider(api)));
            bencher.iter(|| runtime.block_on(run(&runner, Task::new("Go."), &provider)))
        });
    }
}
