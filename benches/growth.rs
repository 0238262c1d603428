//! The machine alone, at one size and at ten times that. Throughput is in bytes sent and received.

use std::sync::Arc;

use criterion::{Criterion, Throughput};
use samploop::{
    Action, Catalog, Ending, Event, Loop, Run, Task, Tool, ToolResult,
    protocol::{Document, Hex, Peer, Revision},
};

use crate::{
    runner::unlimited,
    traffic::{reply, text, tools, uses},
};

/// Plays `runs` runs in step with each other, and returns the bytes moved.
fn play(config: &Arc<Loop>, replies: &[Document<'_>], runs: usize) -> u64 {
    let start = |_| {
        Run::start(
            config.clone(),
            Task::new("Go."),
            Peer::with_tools(Revision::V2025_11_25),
            Hex([0; 16]),
            0,
        )
    };
    let (mut runs, mut bytes): (Vec<_>, _) = ((0..runs).map(start).collect(), 0);
    for reply in replies.iter().map(Some).chain([None]) {
        for run in &mut runs {
            while let Some(action) = run.poll() {
                match (action, reply) {
                    (Action::Sample { request, .. }, Some(reply)) => {
                        run.handle(0, Event::Reply { request, result: reply.root(), usage: None });
                        break;
                    }
                    (Action::Execute(call), _) => run.handle(
                        0,
                        Event::ToolDone { call: call.key(), result: ToolResult::Text("5".into()) },
                    ),
                    (Action::Finish(record), _) => {
                        assert_eq!(
                            (record.reason, record.counters.refused_calls),
                            (Ending::Answered, 0)
                        );
                        bytes += record.counters.bytes_in + record.counters.bytes_out;
                    }
                    _ => {}
                }
            }
        }
    }
    bytes
}

pub fn bench(criterion: &mut Criterion) {
    let declared = tools();
    let tool = |index: usize| {
        let name = declared[index]["name"].as_str().map_or(format!("tool_{index}"), String::from);
        Tool::new(&name, "One of many", &declared[index % 2]["inputSchema"]).unwrap()
    };
    for (place, name) in
        ["rounds", "parallel-calls", "catalog", "concurrent-runs"].into_iter().enumerate()
    {
        let mut group = criterion.benchmark_group(format!("growth/{name}"));
        for size in [100, 1000] {
            let mut sizes = [1, 2, 2, 1];
            sizes[place] = size;
            let [rounds, calls, catalog, runs] = sizes;
            let config =
                Arc::new(Loop::under(unlimited(), Catalog::new((0..catalog).map(tool)).unwrap()));
            let contents = (0..rounds).map(|round| uses(round, calls)).chain([text("Done.")]);
            let replies: Vec<_> = contents.map(|content| reply(content).to_string()).collect();
            let replies: Vec<_> =
                replies.iter().map(|reply| Document::parse(reply).unwrap()).collect();
            group.throughput(Throughput::BytesDecimal(play(&config, &replies, runs)));
            group.bench_function(size.to_string(), |bencher| {
                bencher.iter(|| play(&config, &replies, runs))
            });
        }
    }
}
