//! A provider on loopback that gives scripted responses.

use std::{collections::VecDeque, sync::Mutex};

use axum::{
    body::Body,
    http::{HeaderMap, Response, Uri},
};
use samploop::{
    machine::Usage,
    protocol::Document,
    provider::{Api, Incoming},
    runtime::Provider,
};
use serde_json::Value;

use crate::fixture::Log;

/// Of no shape that the redactor knows.
pub const KEY: &str = "k7Qx/92mVt4-ZpLw83hRb0Ye";

pub enum Step {
    /// A sampling result, in the provider's format, for 100 tokens in and 10 out.
    Say(Value),
    Send(Response<Body>),
}

#[derive(Clone)]
pub struct Request {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
    /// The sampling params that it comes to.
    pub params: Value,
}

pub struct Endpoint {
    pub api: Api,
    pub url: String,
    pub seen: Log<Request>,
}

pub fn raw(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Step {
    let start = Response::builder().status(status);
    let response =
        headers.iter().fold(start, |response, &(name, value)| response.header(name, value));
    Step::Send(response.body(body.into()).unwrap())
}

impl Endpoint {
    pub async fn start(api: Api, steps: impl Into<VecDeque<Step>>) -> Self {
        let (steps, seen) = (std::sync::Arc::new(Mutex::new(steps.into())), Log::default());
        let log = seen.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let incoming = Incoming::read(api, Document::parse(&body).unwrap().root());
            assert_eq!(incoming.findings, []);
            let [body, params] = [&body, &incoming.params].map(|json| json.parse().unwrap());
            log.push(Request { uri, headers, body, params });
            match steps.lock().unwrap().pop_front().unwrap() {
                Step::Send(response) => response,
                Step::Say(result) => {
                    let (result, usage) =
                        (result.to_string(), Usage { input_tokens: 100, output_tokens: 10 });
                    let body = incoming.respond(Document::parse(&result).unwrap().root(), usage);
                    Response::new(body.unwrap().into())
                }
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { api, url, seen }
    }

    pub fn provider(&self) -> Provider {
        Provider::new(self.api, &self.url, KEY, "usual").unwrap()
    }

    pub fn count(&self) -> usize {
        self.seen.all().len()
    }
}
