//! The actors' lines, as a real connection has to carry them.

use samploop::protocol::{Document, Envelope, Json, Revision, SAMPLING_METHOD};
use serde_json::Value;

use crate::{
    actors::{
        Input, Output,
        client::{STRAY_ANSWER, response},
    },
    judge::runtime::{ECHO, Event, Name},
};

/// rmcp handles the first message of a connection apart, and gives up if it is junk.
pub(super) const DISCOVER: &str = r#"{"jsonrpc":"2.0","id":"opening","method":"server/discover","params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}"#;

pub(super) fn list_tools(revision: Revision) -> String {
    match revision.is_stateless() {
        true => DISCOVER.replace("server/discover", "tools/list"),
        false => r#"{"jsonrpc":"2.0","id":"opening","method":"tools/list"}"#.into(),
    }
}

/// Takes out of a line what would not reach a loop behind rmcp, so that the judges read what it does.
pub(super) fn flatten(input: &mut Input) {
    let Input::Wire { text, .. } = input else { return };
    // rmcp refuses a capability that is not an object.
    for (declared, meant) in [(r#"{"sampling":true}"#, "{}"), (r#"{"tools":true}"#, "{}")] {
        if text.contains(declared) {
            *text = text.replacen(declared, meant, 1);
        }
    }
    if text.contains(['\r', '\n']) {
        *text = text.replace(['\r', '\n'], " ");
    }
    // It hands over the replies in a retry as values.
    if text.contains(r#""inputResponses":"#)
        && let Ok(message) = serde_json::from_str::<Value>(text)
    {
        *text = message.to_string();
    }
}

/// The request that `message` answers, or the state that it returns.
pub(super) fn named_in(Envelope { id, method, params, .. }: Envelope<'_>) -> Option<Name> {
    match params.get("requestState") {
        state if state.exists() => Some(Name::State(state.raw().into())),
        _ => (id.exists() && !method.exists()).then(|| Name::Request(id.raw().into())),
    }
}

pub(super) fn renamed(line: &str, old: &Name, new: &Name) -> String {
    match (old, new) {
        (Name::Request(old), Name::Request(new)) => {
            line.replacen(&format!(r#""id":{old}"#), &format!(r#""id":{new}"#), 1)
        }
        (Name::State(old), Name::State(new)) => line.replacen(old, new, 1),
        _ => line.into(),
    }
}

/// The call in `line`, asking for progress under its own id.
pub(super) fn with_progress_token(line: &str) -> Option<String> {
    let mut call: Value = serde_json::from_str(line).ok()?;
    let id = call.get("id")?.clone();
    let meta = call.get_mut("params")?.as_object_mut()?.entry("_meta").or_insert(Value::Null);
    if meta.is_null() {
        *meta = serde_json::json!({});
    }
    meta.as_object_mut()?.insert("progressToken".into(), id);
    Some(call.to_string())
}

/// The params of each sampling request in `message`.
pub(super) fn sampling_params(message: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let embedded = message.get("result").get("inputRequests").members().map(|(_, request)| request);
    let requests = embedded.chain([message]);
    requests
        .filter(|request| request.get("method").is(SAMPLING_METHOD))
        .map(|request| request.get("params"))
}

/// What the judges of any loop get to see of `events`.
///
/// rmcp picks at random between a request and a response that are ready together, so lines come
/// last and responses last of all. Reports of progress, which race with both, are left out.
pub(super) fn outputs(events: Vec<Event>) -> Vec<Output> {
    let is_request =
        |line: &str| Document::parse(line).is_ok_and(|line| line.root().get("method").exists());
    let outputs = events.into_iter().filter_map(|event| match event {
        Event::Line(line) if line.contains(r#""method":"notifications/progress""#) => None,
        Event::Line(line) => Some(Output::Wire(line)),
        Event::Called { call, only_asks: true, .. } => Some(Output::Approve(call)),
        Event::Called { call, .. } => Some(Output::Execute(call)),
        Event::Dropped(handle) => Some(Output::Abort(handle)),
        Event::Record(record) => Some(Output::Record(record)),
        _ => None,
    });
    let mut outputs: Vec<_> = outputs.collect();
    outputs.sort_by_cached_key(|output| match output {
        Output::Wire(line) if is_request(line) => 1,
        Output::Wire(_) => 2,
        _ => 0,
    });
    outputs
}

/// `line` and a second response under its id, if it is a response.
pub(super) fn with_echo(line: &str) -> Option<String> {
    let document = Document::parse(line).ok()?;
    let Envelope { id, result, error, .. } = Envelope::read(document.root());
    let echo = STRAY_ANSWER.replace("stray", ECHO);
    let is_response = id.exists() && (result.exists() || error.exists());
    is_response.then(|| [line, "\n", &response(id.raw(), "result", &echo)].concat())
}
