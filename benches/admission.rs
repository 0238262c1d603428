//! Admitting requests from bytes, alone and as a log.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use rmcp::model::CreateMessageRequestParams;
use samploop::{
    Policy,
    admit::{self, Context},
    protocol::{Document, Peer, Revision},
};
use serde_json::json;

use crate::traffic::{ESCAPED, PROSE, log, params, text};

fn by_rmcp(bytes: &[u8]) {
    serde_json::from_slice::<CreateMessageRequestParams>(black_box(bytes))
        .unwrap()
        .validate()
        .unwrap();
}

pub fn bench(criterion: &mut Criterion) {
    let policy = Policy::from_toml("budget.max_result_bytes = 1_000_000").unwrap();
    let context =
        Context { policy: Some(&policy), ..Peer::with_tools(Revision::V2025_11_25).into() };
    let image =
        json!({ "type": "image", "mimeType": "image/png", "data": "iVBORw0KGgoA".repeat(16_000) });
    let requests = [
        ("1KB", params(1, 2, &text("5"))),
        ("200KB", params(270, 2, &text(&PROSE.repeat(2)))),
        ("200KB-long-results", params(10, 2, &text(&PROSE.repeat(120)))),
        ("200KB-escaped", params(50, 2, &text(&ESCAPED.repeat(32)))),
        ("200KB-image", params(1, 1, &image)),
        ("1000-calls", params(1, 1000, &text("5"))),
    ];
    for (name, request) in requests {
        let bytes = request.to_string().into_bytes();
        let mut group = criterion.benchmark_group(format!("admit/{name}"));
        group.throughput(Throughput::BytesDecimal(bytes.len() as u64));
        group.bench_function("rmcp", |bencher| bencher.iter(|| by_rmcp(&bytes)));
        group.bench_function("samploop", |bencher| {
            bencher.iter(|| {
                let document =
                    Document::parse(simdutf8::basic::from_utf8(black_box(&bytes)).unwrap())
                        .unwrap();
                assert!(admit::request(document.root(), &context).is_empty());
            });
        });
    }

    const RUNS: usize = 40;
    let mut group = criterion.benchmark_group("check");
    let made = std::cell::LazyCell::new(|| {
        let ((log, requests), file) = (log(RUNS, 50), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, &log).unwrap();
        (file, requests)
    });
    group.throughput(Throughput::Elements(RUNS as u64 * 51));
    group.bench_function("rmcp", |bencher| {
        bencher.iter(|| {
            (0..RUNS).flat_map(|_| &made.1).for_each(|request| by_rmcp(request.as_bytes()))
        })
    });
    group.bench_function("samploop", |bencher| {
        bencher.iter(|| crate::samploop(&["check", made.0.path().to_str().unwrap()]))
    });
}
