//! The providers that `drive agent` plays, on standard input and output, so that interop/ can put
//! every kind of response before the official SDKs.
//!
//! Each line in is an HTTP request and what to answer. Each line out is the response.

use std::io;

use anyhow::Context;
use samploop::protocol::Document;
use samploop_sim::formats::{Failure, Provider, Reply, Route};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Exchange {
    method: String,
    path: String,
    body: String,
    #[serde(default)]
    reply: Reply,
    failure: Option<Failure>,
}

fn main() -> anyhow::Result<()> {
    let mut provider = Provider::default();
    for line in io::stdin().lines() {
        let Exchange { method, path, body, reply, failure } = serde_json::from_str(&line?)?;
        let (mut sent, mut problems) = (None, Vec::new());
        let response = match Route::at(&path) {
            None => provider.other(&method, &path, &body).context("nothing is served there")?,
            Some(route) => {
                let request = provider.receive(&route, Document::parse(&body)?.root());
                sent = Some(request.as_sent(&reply));
                problems.extend(request.problems.iter().map(|problem| format!("{problem:?}")));
                let error = provider.refuse(&request).or(failure.map(|it| request.fail(it)));
                error.unwrap_or_else(|| provider.reply(&request, &reply))
            }
        };
        let (status, headers) = (response.status, response.headers);
        let frames: Vec<_> = response.frames.iter().map(const_hex::encode).collect();
        let line = json!({
            "status": status, "headers": headers, "frames": frames, "sent": sent, "problems": problems,
        });
        println!("{line}");
    }
    Ok(())
}
