//! The direct connection to a provider, with the network played: what it sends, what it makes of a
//! response's head and size, and where its key may show.

use std::{
    io,
    sync::{Arc, mpsc},
};

use axum::{body::Bytes, http};
use futures_util::{FutureExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use samploop::{
    machine::{Failure, Usage},
    protocol::Document,
    provider::{Api, Incoming, Response},
    runtime::{Provider, Sample, Sampler},
};
use serde_json::{Value, json};

use crate::{
    engine::{Violation, choice::Choices},
    fuzz::{Verdict, broken, reference, violation::ensure},
    subjects::runtime::logged,
};

const MAX_BYTES: usize = 16 << 20;

/// The last is the longest that counts as a stand-in, which a reply may quote.
const KEYS: [&str; 5] =
    ["k3y-Zq81mWv0Xr7c", " k3y-Zq81mWv0\n", "k3y-\"Zq81mWv0\\", "", "k3y-Zq81mWv"];

/// In each key. With one more character, it is enough to count as a quotation.
const TELLING: &str = "Zq81mWv";

#[derive(Clone, Debug)]
struct Case {
    api: Api,
    key: &'static str,
    /// The path and the query of the base URL.
    base: (&'static str, &'static str),
    chosen_model: Option<&'static str>,
    mode: &'static str,
    status: u16,
    /// What the model says, or the error.
    words: String,
    should_retry: Option<&'static str>,
    /// `retry-after`, and the seconds that it stands for.
    delay: Option<(&'static str, &'static str)>,
    delay_ms: Option<&'static str>,
    /// The size that white space fills the body up to.
    bytes: usize,
    breaks_off: bool,
}

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let case = Case::choose(choices);
    let (body, (requests, sent)) = (case.body()?, mpsc::channel());
    let (played, played_body) = (Arc::new(case.clone()), Bytes::from(body.clone()));
    let url = ["http://provider.invalid", case.base.0, case.base.1].concat();
    let provider = Provider::new(case.api, &url, case.key, "own").map_err(unusable)?;
    let provider = provider.sending_with(move |request| {
        requests.send(request).ok();
        std::future::ready(Ok(played.response(&played_body))).boxed()
    });
    let mut sample = Sample::new(case.params().to_string());
    sample.model = case.chosen_model.map(Into::into);
    let (outcome, log) = logged(|| provider.sample(sample).now_or_never());

    let failure = outcome.ok_or_else(|| broken("never-ends", "", format_args!("{case:?}")))?.err();
    let expected = case.failure(&body);
    ensure!(failure == expected, "misread": "head", "{case:?} is {failure:?}, not {expected:?}");
    let shown = format!("{log} {provider:?}");
    ensure!(!shown.contains(TELLING), "key-leaks", "{case:?} shows as {shown}");
    let is_logged = log.contains("a request to the provider failed");
    ensure!(is_logged == failure.is_some(), "misworded": "log", "{case:?} logs {log:?}");

    let sent: Vec<_> = sent.try_iter().collect();
    let is_refused = failure == Some(Failure::Permanent) && case.status != 200;
    let is_read = !case.breaks_off && case.bytes <= MAX_BYTES && case.status != 307;
    let asks_again =
        is_refused && is_read && case.mode == "required" && case.words.contains("tool_choice");
    let count = 1 + usize::from(asks_again);
    ensure!(sent.len() == count, "miswritten": "count", "{case:?} is sent {} times", sent.len());
    sent.iter().enumerate().try_for_each(|(number, request)| case.check_request(number, request))
}

impl Case {
    fn choose(choices: &mut Choices<'_>) -> Self {
        let key = choices.one_of("key", KEYS);
        let words = choices.one_of(
            "words",
            ["Hello.", "tool_choice is not supported", "It is KEY.", "It has PART."],
        );
        let part = key.find(TELLING).map_or("", |at| &key[at - 1..at + TELLING.len()]);
        let statuses = [200, 200, 200, 400, 400, 401, 307, 408, 429, 500, 503, 529];
        let date = ("Thu, 01 Jan 2026 00:01:30 GMT", "90");
        Self {
            api: choices.one_of("api", Api::ALL),
            key,
            base: (
                choices.one_of("path", ["", "/v1", "/a/v1/"]),
                choices.one_of("query", ["", "?v=1"]),
            ),
            chosen_model: choices.one_of("model", [None, Some("chosen")]),
            mode: choices.one_of("mode", ["auto", "required"]),
            status: choices.one_of("status", statuses),
            words: words.replace("KEY", key.trim()).replace("PART", part),
            should_retry: choices.one_of("should retry", [None, None, Some("true"), Some("false")]),
            delay: choices.one_of("delay", [None, Some(("3", "3")), Some(date)]),
            delay_ms: choices.one_of("delay in ms", [None, None, Some("70")]),
            bytes: [MAX_BYTES + 1, MAX_BYTES]
                .get(63 - choices.vary("size", 64))
                .map_or(0, |&it| it),
            breaks_off: choices.vary("breaks off", 8) == 7,
        }
    }

    fn params(&self) -> Value {
        json!({
            "messages": [{ "role": "user", "content": { "type": "text", "text": "Go." } }],
            "maxTokens": 16,
            "tools": [{ "name": "sum", "inputSchema": { "type": "object" } }],
            "toolChoice": { "mode": self.mode },
        })
    }

    /// Without the white space that makes it large.
    fn body(&self) -> Result<String, Violation> {
        if self.status != 200 {
            return Ok(
                reference::provider::error_body(self.api, self.status, &self.words).to_string()
            );
        }
        let asked = r#"{"model":"m","max_tokens":9,"input":"Go.","messages":[]}"#;
        let content = json!({ "type": "text", "text": self.words });
        let said = json!({ "role": "assistant", "model": "m", "content": content }).to_string();
        let [asked, said] = [asked, &said].map(Document::parse);
        let (asked, said) = (asked.map_err(unusable)?, said.map_err(unusable)?);
        let incoming = Incoming::read(self.api, asked.root());
        incoming.respond(said.root(), Usage::default()).map_err(unusable)
    }

    fn response(&self, body: &Bytes) -> reqwest::Response {
        static SPACE: [u8; 4096] = [b' '; _];
        let filler = self.bytes.saturating_sub(body.len());
        let filler =
            (0..filler).step_by(SPACE.len()).map(|at| &SPACE[..SPACE.len().min(filler - at)]);
        let pieces = [body.slice(..9), body.slice(9..)].into_iter().chain(filler.map(Bytes::from));
        let mut frames: Vec<_> = pieces.map(|piece| Ok(Frame::data(piece))).collect();
        if self.breaks_off {
            frames[1] = Err(io::Error::from(io::ErrorKind::ConnectionReset));
        }
        let body = reqwest::Body::wrap(StreamBody::new(stream::iter(frames)));
        let mut response = http::Response::new(body);
        *response.status_mut() = self.status.try_into().unwrap_or_default();
        let headers = [
            ("date", Some("Thu, 01 Jan 2026 00:00:00 GMT")),
            ("x-should-retry", self.should_retry),
            ("retry-after", self.delay.map(|(header, _)| header)),
            ("retry-after-ms", self.delay_ms),
        ];
        for (name, value) in headers {
            let value = value.map(http::HeaderValue::from_static);
            response
                .headers_mut()
                .extend(value.map(|value| (http::HeaderName::from_static(name), value)));
        }
        response.into()
    }

    fn failure(&self, body: &str) -> Option<Failure> {
        let key = self.key.trim();
        if self.status == 200 {
            let is_quoted = key.len() >= 12 && self.words.contains(key);
            let is_refused = is_quoted || self.bytes > MAX_BYTES;
            let broken_off = self.breaks_off.then_some(Failure::Provider);
            return broken_off.or(is_refused.then_some(Failure::Permanent));
        }
        let response = Response {
            retry_after: self.delay.map(|(_, seconds)| seconds),
            retry_after_ms: self.delay_ms,
            ..Response::new(self.status, body)
        };
        Some(
            match (self.should_retry, reference::provider::outcome(self.api, "m", &response).err()?)
            {
                (Some("false"), _) => Failure::Permanent,
                (Some("true"), Failure::Permanent) => Failure::Provider,
                (_, failure) => failure,
            },
        )
    }

    fn check_request(&self, number: usize, request: &reqwest::Request) -> Verdict {
        let (path, key_header, scheme, version) = match self.api {
            Api::Anthropic => ("/v1/messages", "x-api-key", "", Some("2023-06-01")),
            Api::Responses => ("/responses", "authorization", "Bearer ", None),
            _ => ("/chat/completions", "authorization", "Bearer ", None),
        };
        let url = ["http://provider.invalid", self.base.0.trim_end_matches('/'), path, self.base.1];
        let key = (!self.key.is_empty()).then(|| [scheme, self.key.trim()].concat());
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let head = [key_header, "anthropic-version", "content-type"].map(header);
        let is_right = request.method() == "POST"
            && request.url().as_str() == url.concat()
            && head == [key.as_deref(), version, Some("application/json")]
            && request.headers().get(key_header).is_none_or(|value| value.is_sensitive());
        ensure!(is_right, "miswritten": "head", "{self:?} is sent as {request:?}");

        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_forced = body["tool_choice"] == "required" || body["tool_choice"]["type"] == "any";
        let is_right = body["model"] == self.chosen_model.unwrap_or("own")
            && is_forced == (self.mode == "required" && number == 0);
        ensure!(is_right, "miswritten": self.api, "request {number} of {self:?} is {body}");
        Ok(())
    }
}

fn unusable(error: impl ToString) -> Violation {
    broken("refused-without-cause", "", error)
}
