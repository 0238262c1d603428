//! HTTP traffic with a provider, as VCR.py, Ruby VCR and HAR record it.

use std::borrow::Cow;

use samploop::{
    admit::Level,
    protocol::{Document, Json, Kind, SAMPLING_METHOD},
};

use super::{
    CUT_SHORT, Message, Problem, arrays, input::Input, layout::Layout, message::Spelling,
    traffic::Traffic,
};
use crate::{
    formats::{Format, Route},
    judge::wire::{Stop, Unjudged},
};

/// Reads a recording in JSON that opens at `open`. Returns false if the object is none.
pub(super) fn read_json(
    input: &mut Input<'_>,
    traffic: &mut Traffic<'_>,
    open: usize,
) -> Result<bool, Problem> {
    let Some((layout, list)) = find_list(input, open)? else { return Ok(false) };
    traffic.layout = Some(layout);
    input.consume(list + 1);
    arrays::each_object(input, |entry| {
        match Document::parse(entry.text) {
            Ok(document) => exchange(traffic, entry, document.root()),
            Err(error) => traffic.lose(Problem::damaged(entry.start, &error)),
        }
        Ok(())
    })?;
    arrays::close_object(input)?;
    if layout == Layout::Har {
        arrays::close_object(input)?;
    }
    Ok(true)
}

/// Looks ahead for the bracket that opens the exchanges, so that they can be read one at a time.
fn find_list(input: &mut Input<'_>, open: usize) -> Result<Option<(Layout, usize)>, Problem> {
    let (mut before, mut in_log) = (open, false);
    while let Some((key, value, first)) = arrays::peek_member(input, before + 1)? {
        let key = &input.pending()[key];
        let is_har = in_log && key == b"entries";
        let layout = if is_har { Some(Layout::Har) } else { Layout::of_cassette(key) };
        if let Some(layout) = layout.filter(|_| first == b'[') {
            let has_objects = matches!(input.peek(value + 1)?, None | Some((_, b'{' | b']')));
            return Ok(has_objects.then_some((layout, value)));
        }
        match key {
            b"log" if first == b'{' && !in_log => (before, in_log) = (value, true),
            b"jsonrpc" | b"params" | b"result" | b"messages" => break,
            _ => {
                let Ok(end) = input.value_end(value)? else { break };
                let Some((comma, b',')) = input.peek(end)? else { break };
                before = comma;
            }
        }
    }
    Ok(None)
}

/// Judges the request of `entry`, which is a value in the text of `outer`.
pub(super) fn exchange<'a>(traffic: &mut Traffic<'_>, outer: &Message<'a>, entry: Json<'a>) {
    let [request, response] = entry.fields(["request", "response"]);
    let [method, uri, url] = request.fields(["method", "uri", "url"]);
    let Some(url) = uri.as_str().or(url.as_str()) else {
        if request.exists() {
            return traffic.lose(Problem::new(outer.part(entry, None).start.line, CUT_SHORT));
        }
        return traffic.leave_unjudged(Unjudged::OtherRequests);
    };
    if !method.as_str().is_some_and(|method| method.eq_ignore_ascii_case("POST")) {
        return;
    }
    let (value, text) = body(request);
    let part = outer.part(if value.exists() { value } else { request }, None);
    let spelling = if value.kind() == Kind::String { Spelling::Escaped } else { part.spelling };
    let message = Message { text: &text, spelling, ..part };
    let document = Document::parse(&text);
    let body = document.as_ref().map_or(Json::ABSENT, Document::root);
    let status = status(response);
    if body.get("jsonrpc").exists() && is_of_sampling(body, response) {
        let cause = "MCP traffic in a recording of HTTP is not read; save its messages one a line";
        return traffic.lose(Problem::new(message.start.line, cause));
    }
    let route = Route::at(&url).filter(|route| is_sure(route, &url) || Format::of(body).is_some());
    match route {
        Some(route) if body.exists() => judge(traffic, &message, &route, body, status),
        Some(_) => {
            let cause = "the body of this request was not recorded, or is not JSON";
            traffic.lose(Problem::new(message.start.line, cause));
        }
        // Another endpoint may need other settings, but it pairs calls and results all the same.
        None => match history(body) {
            Some((format, list)) => {
                judge(traffic, &message.part(list, None), &format.into(), list, status)
            }
            None => traffic.leave_unjudged(Unjudged::OtherRequests),
        },
    }
}

/// Many services that are no provider have a path that ends in `messages` or `responses`.
fn is_sure(route: &Route, url: &str) -> bool {
    match route.format {
        Format::Anthropic => route.model.is_some() || url.contains("/v1/messages"),
        Format::Responses => url.contains("/v1/responses"),
        _ => true,
    }
}

/// Whether a JSON-RPC `message` answers a sampling request, or its `response` holds one.
fn is_of_sampling(message: Json<'_>, response: Json<'_>) -> bool {
    let [params, result] = message.fields(["params", "result"]);
    [message, response].iter().any(|value| value.raw().contains(SAMPLING_METHOD))
        || params.get("inputResponses").exists()
        || result.get("role").exists()
}

fn judge(
    traffic: &mut Traffic<'_>,
    message: &Message<'_>,
    route: &Route,
    body: Json<'_>,
    status: Option<i64>,
) {
    let mut findings = traffic.judge_body(route, body);
    for finding in &mut findings {
        finding.offset = finding.offset.saturating_sub(body.offset());
    }
    let recorded = &mut traffic.recorded;
    match status {
        Some(200..300) => {
            let before = findings.len();
            findings.retain(|finding| finding.level != Level::Must);
            recorded.overruled += (before - findings.len()) as u64;
            recorded.last_failed = false;
        }
        // These say nothing of the request, and a retry may follow. HAR has 0 for no response.
        Some(..=0 | 408 | 429 | 500..) => recorded.last_failed = true,
        Some(400..) => recorded.refused = true,
        _ => {}
    }
    traffic.emit(&Message { text: body.raw(), ..*message }, &mut findings);
}

/// What the provider made of the recorded requests.
#[derive(Default)]
pub(super) struct Recorded {
    /// How many findings of level `must` were dropped, since it accepted the request.
    pub overruled: u64,
    refused: bool,
    last_failed: bool,
}

impl Recorded {
    pub fn stop(&self) -> Option<Stop> {
        (self.refused || self.last_failed).then_some(Stop::ProviderError)
    }
}

/// The value that holds a request's body, and the body's text.
fn body(request: Json<'_>) -> (Json<'_>, Cow<'_, str>) {
    // `parsed_body` is from serialisers that keep JSON readable.
    let [body, parsed, posted] = request.fields(["body", "parsed_body", "postData"]);
    let [string, base64] = body.fields(["string", "base64_string"]);
    let [text, encoding] = posted.fields(["text", "encoding"]);
    let is_given = |value: &Json<'_>| matches!(value.kind(), Kind::String | Kind::Object);
    let value = [parsed, string, base64, text, body].into_iter().find(is_given);
    let value = value.unwrap_or(Json::ABSENT);
    let Some(text) = value.as_str() else { return (value, value.raw().into()) };
    if !base64.exists() && !encoding.is("base64") {
        return (value, text);
    }
    let bytes = base64_simd::forgiving_decode_to_vec(text.as_bytes()).unwrap_or_default();
    (value, String::from_utf8(bytes).unwrap_or_default().into())
}

fn status(response: Json<'_>) -> Option<i64> {
    let [status, code] = response.fields(["status", "status_code"]);
    [status.get("code"), status, code].into_iter().find_map(Json::as_i64)
}

/// The array of messages in a body that is like one of the five APIs'.
fn history(body: Json<'_>) -> Option<(Format, Json<'_>)> {
    let format = Format::of(body)?;
    let [response, conversation] = body.fields(["previous_response_id", "conversation"]);
    let is_stored =
        [response, conversation].iter().any(|id| id.exists() && id.kind() != Kind::Null);
    let mut lists = body.fields(["messages", "input", "contents"]).into_iter();
    let list = lists.find(|list| list.items().any(|item| item.kind() == Kind::Object))?;
    (!is_stored).then_some((format, list))
}
