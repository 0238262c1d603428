//! The translation to and from providers, in bytes of sampling JSON, parsing included.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use samploop::{
    machine::Usage,
    protocol::Document,
    provider::{Api, Incoming, Outgoing, Response},
};
use serde_json::{Value, json};

use crate::traffic::{ESCAPED, PROSE, params, reply, text, uses};

fn outgoing(api: Api, params: &str) -> Outgoing {
    Outgoing::new(api, "model", Document::parse(params).unwrap().root()).unwrap()
}

fn incoming(api: Api, body: &str) -> Incoming {
    Incoming::read(api, Document::parse(body).unwrap().root())
}

fn respond(request: &Incoming, result: &str) -> String {
    request.respond(Document::parse(result).unwrap().root(), Usage::default()).unwrap()
}

fn requests(criterion: &mut Criterion, api: Api, name: &str, params: &Value) {
    let params = params.to_string();
    let body = outgoing(api, &params).body;
    assert_eq!(incoming(api, &body).findings, []);
    let mut group = criterion.benchmark_group(format!("provider/{api}/{name}"));
    group.throughput(Throughput::Bytes(params.len() as u64));
    group.bench_function("write", |bencher| bencher.iter(|| outgoing(api, black_box(&params))));
    group.bench_function("read", |bencher| bencher.iter(|| incoming(api, black_box(&body))));
}

fn responses(criterion: &mut Criterion, api: Api, name: &str, result: &Value) {
    let result = result.to_string();
    let sent = outgoing(api, &params(0, 0, &Value::Null).to_string());
    let mut request = incoming(api, &sent.body);
    let body = respond(&request, &result);
    let mut group = criterion.benchmark_group(format!("provider/{api}/{name}"));
    group.throughput(Throughput::Bytes(result.len() as u64));
    group.bench_function("read", |bencher| {
        bencher.iter(|| sent.outcome(&Response::new(200, black_box(&body))).unwrap())
    });
    for (name, stream) in [("write", false), ("stream", true)] {
        request.stream = stream;
        group
            .bench_function(name, |bencher| bencher.iter(|| respond(&request, black_box(&result))));
    }
}

pub fn bench(criterion: &mut Criterion) {
    let image =
        json!({ "type": "image", "mimeType": "image/png", "data": "iVBORw0K".repeat(25_000) });
    for api in Api::ALL {
        for (name, params) in [
            ("request-small", params(1, 2, &text("5"))),
            ("request-100-rounds", params(100, 2, &text(PROSE))),
            ("request-1000-rounds", params(1000, 2, &text(PROSE))),
            ("request-1000-calls", params(1, 1000, &text("5"))),
            ("request-escaped", params(10, 2, &text(&ESCAPED.repeat(200)))),
            ("request-image", params(1, 1, &image)),
        ] {
            requests(criterion, api, name, &params);
        }
        for (name, content) in [
            ("response-small", uses(0, 2)),
            ("response-1000-calls", uses(0, 1000)),
            ("response-escaped", text(&ESCAPED.repeat(4000))),
        ] {
            responses(criterion, api, name, &reply(content));
        }
    }
}
