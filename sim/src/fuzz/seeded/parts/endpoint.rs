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
    fuzz::{
        Verdict, broken, reference,
        violation::{ensure, unusable},
    },
    subjects::runtime::logged,
};

const MAX_BYTES: usize = 16 << 20;

/// The last is the longest that counts as a stand-in, which a reply may quote.
const KEYS: [&str; 5] =
    ["k3y-Zq81mWv0Xr7c", " k3y-Zq81mWv0\n", "k3y-\"Zq81mWv0\\", "", "k3y-Zq81mWv"];

/// In each key. With one more character, it is enough to count as a quotation.
const TELLING: &str = "Zq81mWv";

/// What the model or an error says. `PLAIN` must reach the log. `FAR` is past its 500 characters.
const WORDS: [&str; 8] = [
    "PLAIN",
    "PLAIN: tool_choice is not supported",
    "PLAIN: tool_choice is not supported",
    "PLAIN: it is KEY.",
    "PLAIN: it is KEY.",
    "PLAIN: it has PART.",
    "PLAIN: use /v1/responses with DB_PASSWORD=OTHER",
    "PLAIN FILLER FAR",
];

const USAGE: Usage = Usage { input_tokens: 7, output_tokens: 2 };

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Answered,
    /// White space fills the body up to this size.
    Padded(usize),
    Garbled,
    BrokenOff,
    /// With an error that names the URL.
    Unsent,
}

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
    fate: Fate,
}

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    if choices.vary("setup", 16) == 15 {
        return refuses_setup(choices);
    }
    let case = Case::choose(choices);
    let (body, (requests, sent)) = (case.body()?, mpsc::channel());
    let (played, played_body) = (Arc::new(case.clone()), Bytes::from(body.clone()));
    let url = ["http://provider.invalid", case.base.0, case.base.1].concat();
    let provider = Provider::new(case.api, &url, case.key, "own").map_err(unusable)?;
    let provider = provider.sending_with(move |request| {
        let url = request.url().clone();
        requests.send(request).ok();
        std::future::ready(played.response(&played_body, url)).boxed()
    });
    let mut sample = Sample::new(case.params().to_string());
    sample.model = case.chosen_model.map(Into::into);
    let (outcome, log) = logged(|| provider.sample(sample).now_or_never());

    let outcome = outcome.ok_or_else(|| broken("never-ends", "", format_args!("{case:?}")))?;
    let failure = outcome.as_ref().err().copied();
    let expected = case.failure(&body);
    ensure!(failure == expected, "misread": "head", "{case:?} is {failure:?}, not {expected:?}");
    if let Ok(reply) = outcome {
        let result: Value = reply.result.parse().unwrap_or_default();
        let said = [&result["content"], &result["content"][0]["input"]]
            .iter()
            .any(|it| it["text"] == case.words);
        ensure!(said && reply.usage == Some(USAGE), "misread": "reply", "{case:?} is {reply:?}");
    }
    let shown = format!("{log} {provider:?}");
    let leaks = [TELLING, "hunter2", "FAR"].iter().any(|it| shown.contains(it));
    ensure!(!leaks, "key-leaks", "{case:?} shows as {shown}");
    let has_words = matches!(case.fate, Fate::Answered) && ![200, 307].contains(&case.status);
    let is_sent = case.fate != Fate::Unsent;
    let is_keyless = case.status == 401 && case.key.is_empty();
    let is_misplaced = case.words.contains("v1/responses") && case.api != Api::Responses;
    let told = [
        ("a request to the provider failed", failure.is_some()),
        ("PLAIN", has_words),
        ("redirects are not followed", is_sent && case.status == 307),
        ("needs Api::Responses", has_words && is_misplaced && !is_keyless),
        ("no key was given", is_sent && is_keyless),
    ];
    let is_logged = told.iter().all(|&(words, is_due)| log.contains(words) == is_due);
    ensure!(is_logged, "misworded": "log", "{case:?} logs {log:?}");

    let sent: Vec<_> = sent.try_iter().collect();
    let asks_again = failure == Some(Failure::Permanent)
        && has_words
        && case.mode == "required"
        && case.words.contains("tool_choice");
    let count = 1 + usize::from(asks_again);
    ensure!(sent.len() == count, "miswritten": "count", "{case:?} is sent {} times", sent.len());
    sent.iter().enumerate().try_for_each(|(number, request)| case.check_request(number, request))
}

/// No error quotes what it refuses.
fn refuses_setup(choices: &mut Choices<'_>) -> Verdict {
    let setups = [
        ("http://Zq81mWv@provider.invalid", ""),
        ("http://:Zq81mWv@provider.invalid", ""),
        ("ftp://provider.invalid/Zq81mWv", ""),
        ("Zq81mWv", ""),
        ("http://provider.invalid", "k3y Zq81mWv"),
        ("http://provider.invalid", "k3y-Zq81mWvé"),
    ];
    let (url, key) = choices.one_of("setup", setups);
    let made = Provider::new(choices.one_of("api", Api::ALL), url, key, "own");
    let is_refused = made.as_ref().is_err_and(|it| !format!("{it} {it:?}").contains(TELLING));
    ensure!(is_refused, "false-pass": "setup", "{url} with {key:?} gives {made:?}");
    Ok(())
}

impl Case {
    fn choose(choices: &mut Choices<'_>) -> Self {
        let key = choices.one_of("key", KEYS);
        let words = choices.one_of("words", WORDS).replace("OTHER", "hunter2");
        let words = words.replace("FILLER", &"so ".repeat(170));
        let part = key.find(TELLING).map_or("", |at| &key[at - 1..at + TELLING.len()]);
        let fate = match choices.vary("fate", 128) {
            0..96 => Fate::Answered,
            96..106 => Fate::Garbled,
            106..116 => Fate::BrokenOff,
            116..125 => Fate::Unsent,
            125..127 => Fate::Padded(MAX_BYTES + 1),
            _ => Fate::Padded(MAX_BYTES),
        };
        let statuses = [200, 200, 200, 200, 400, 400, 400, 401, 307, 408, 409, 429, 500, 503, 529];
        let status = choices.one_of("status", statuses);
        let delays = [
            None,
            Some(("3", "3")),
            Some(("Thu, 01 Jan 2026 00:01:30 GMT", "90")),
            Some(("Wed, 31 Dec 2025 23:59:00 GMT", "past")),
        ];
        Self {
            api: choices.one_of("api", Api::ALL),
            key,
            base: (
                choices.one_of("path", ["", "/v1", "/Zq81mWv/v1/"]),
                choices.one_of("query", ["", "?v=Zq81mWv"]),
            ),
            chosen_model: choices.one_of("model", [None, Some("chosen")]),
            mode: choices.one_of("mode", ["auto", "required"]),
            status: if matches!(fate, Fate::Padded(_)) { 200 } else { status },
            words: words.replace("KEY", key.trim()).replace("PART", part),
            should_retry: choices.one_of("should retry", [None, None, Some("true"), Some("false")]),
            delay: choices.one_of("delay", delays),
            delay_ms: choices.one_of("delay in ms", [None, None, Some("70")]),
            fate,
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

    fn content(&self) -> Value {
        match self.mode {
            "auto" => json!({ "type": "text", "text": self.words }),
            _ => {
                json!({ "type": "tool_use", "id": "a", "name": "sum", "input": { "text": self.words } })
            }
        }
    }

    /// Without the white space that makes it large.
    fn body(&self) -> Result<String, Violation> {
        if self.fate == Fate::Garbled {
            return Ok("<html>Bad gateway</html>".into());
        }
        if self.status != 200 {
            return Ok(
                reference::provider::error_body(self.api, self.status, &self.words).to_string()
            );
        }
        let asked = r#"{"model":"m","max_tokens":9,"input":"Go.","messages":[]}"#;
        let said = json!({ "role": "assistant", "model": "m", "content": self.content() });
        // A key is the same however it is escaped.
        let said = said.to_string().replace("k3y", r"k\u0033y");
        let [asked, said] = [asked, &said].map(Document::parse);
        let (asked, said) = (asked.map_err(unusable)?, said.map_err(unusable)?);
        let incoming = Incoming::read(self.api, asked.root());
        incoming.respond(said.root(), USAGE).map_err(unusable)
    }

    fn response(&self, body: &Bytes, url: reqwest::Url) -> reqwest::Result<reqwest::Response> {
        if self.fate == Fate::Unsent {
            let mut failed = http::Response::new("");
            *failed.status_mut() = http::StatusCode::BAD_GATEWAY;
            return reqwest::Response::from(failed)
                .error_for_status()
                .map_err(|it| it.with_url(url));
        }
        static SPACE: [u8; 4096] = [b' '; _];
        let filler = if let Fate::Padded(bytes) = self.fate { bytes - body.len() } else { 0 };
        let filler =
            (0..filler).step_by(SPACE.len()).map(|at| &SPACE[..SPACE.len().min(filler - at)]);
        let pieces = [body.slice(..9), body.slice(9..)].into_iter().chain(filler.map(Bytes::from));
        let mut frames: Vec<_> = pieces.map(|piece| Ok(Frame::data(piece))).collect();
        if self.fate == Fate::BrokenOff {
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
        Ok(response.into())
    }

    fn failure(&self, body: &str) -> Option<Failure> {
        let key = self.key.trim();
        match (self.fate, self.status) {
            (Fate::Unsent, _) | (Fate::BrokenOff, 200) => return Some(Failure::Provider),
            (Fate::Padded(bytes), _) if bytes > MAX_BYTES => return Some(Failure::Permanent),
            (Fate::Answered | Fate::Padded(_), 200) => {
                return (key.len() >= 12 && self.words.contains(key)).then_some(Failure::Permanent);
            }
            _ => {}
        }
        let response = Response {
            retry_after: self.delay.map(|(_, seconds)| seconds),
            retry_after_ms: self.delay_ms,
            ..Response::new(self.status, body)
        };
        Some(
            match (
                self.should_retry,
                reference::provider::outcome(self.api, "m", &[], &response).err()?,
            ) {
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
