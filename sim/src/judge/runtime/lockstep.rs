//! Given the same inputs, the runtime does what the loop does without I/O, and nothing else.
//!
//! The exact model judges that loop, so all that it demands holds for the runtime too. Each side's
//! outputs are put in words that leave out what the two may name differently: request ids, handles
//! and sealed states. The order of unrelated outputs within a step is free.

use std::collections::BTreeMap;

use samploop::{
    Ending, Record,
    machine::Millis,
    protocol::{Document, ELICITATION_METHOD, Envelope, Json, RUN_KEY, SAMPLING_METHOD},
};
use serde_json::{Value, json};

use super::{Event, SWEEP_MS};
use crate::{
    actors::{Execution, Output},
    judge::{Invariant, Verdict, ensure, unparsable},
    text::clip,
};

#[derive(Default)]
pub(crate) struct Lockstep {
    /// What the loop has done and the runtime has not, in order.
    owed: Vec<Owed>,
    /// The runtime's name for each of the loop's.
    names: BTreeMap<Name, Name>,
    /// What it means if the runtime cancels the request, or drops the future, of this name.
    endings: BTreeMap<Name, String>,
    is_disconnected: bool,
}

struct Owed {
    deed: String,
    name: Option<Name>,
    due: Millis,
    is_line: bool,
    /// The cancellation that has to be written before it.
    after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    /// The JSON of a request's id.
    Request(String),
    /// The JSON of a `requestState`.
    State(String),
    Call(u64),
    Approval(u64),
}

impl Lockstep {
    /// Notes what the loop has done in one step.
    pub fn expect(&mut self, now: Millis, outputs: &[Output]) -> Verdict {
        let mut cancel = None;
        for output in outputs {
            let (deed, name) = match output {
                Output::Wire(line) => {
                    let document = Document::parse(line).map_err(unparsable)?;
                    let message = Envelope::read(document.root());
                    match cancelled(message) {
                        Some(request) => (stopping(&request), None),
                        None => match sending(message) {
                            Some(sent) => sent,
                            None => continue,
                        },
                    }
                }
                Output::Execute(call) => (calling(call, false), Some(Name::Call(call.handle))),
                Output::Approve(call) => (calling(call, true), Some(Name::Approval(call.handle))),
                // The runtime hands on the very call that these are read from.
                Output::Sources(..) => continue,
                &Output::Abort(handle) => (stopping(&Name::Call(handle)), None),
                Output::Audit(audit) => {
                    let event = serde_json::to_string(&audit.event).unwrap_or_default();
                    (auditing(&format!("run={} event={event}", audit.run)), None)
                }
                Output::Record(record) => (recording(record), None),
            };
            let is_swept = matches!(output, Output::Record(record) if may_be_swept(record));
            let due = if is_swept { now + SWEEP_MS } else { now };
            let is_line = matches!(output, Output::Wire(_));
            let after = cancel.take_if(|_| is_line).filter(|_| deed.starts_with("answers"));
            if deed.starts_with("cancels") {
                cancel = Some(deed.clone());
            }
            self.owed.push(Owed { deed, name, due, is_line, after });
        }
        Ok(())
    }

    /// From now on the runtime may write what it likes, since nobody is there.
    pub fn disconnect(&mut self) {
        self.is_disconnected = true;
    }

    pub fn observe(&mut self, event: &Event) -> Verdict {
        let (deed, name) = match event {
            Event::Line(_) if self.is_disconnected => return Ok(()),
            Event::Line(line) => {
                let document = Document::parse(line).map_err(unparsable)?;
                let message = Envelope::read(document.root());
                match (cancelled(message), sending(message)) {
                    (Some(request), _) => (self.ending(&request), None),
                    (None, Some(sent)) => sent,
                    (None, None) => return Ok(()),
                }
            }
            Event::Called { call, only_asks, .. } => {
                (calling(call, *only_asks), Some(Name::Call(call.handle)))
            }
            Event::Sampled { handle, params } => (sampling(params), Some(Name::Call(*handle))),
            &Event::Dropped(handle) => match self.ending(&Name::Call(handle)) {
                // A request to the server's own model is dropped, where the loop has nobody to tell.
                deed if self.is_disconnected && deed.starts_with("cancels") => return Ok(()),
                deed => (deed, None),
            },
            Event::Record(record) => (recording(record), None),
            Event::Log { target: "samploop::audit", fields } => (auditing(fields), None),
            Event::Log { .. } | Event::Finished(_) | Event::Returned { .. } | Event::Broken(_) => {
                return Ok(());
            }
        };
        let index = self.owed.iter().position(|owed| owed.deed == deed);
        let owed = self.owed.remove(index.ok_or_else(|| self.unexpected(&deed))?);
        ensure!(
            owed.after.is_none_or(|cancel| self.owed.iter().all(|owed| owed.deed != cancel)),
            RuntimeDiffers,
            "a call is answered before its request is cancelled"
        );
        if let Some((theirs, ours)) = owed.name.zip(name) {
            self.endings.insert(ours.clone(), stopping(&theirs));
            let earlier = self.names.insert(theirs, ours.clone());
            ensure!(
                earlier.is_none_or(|earlier| earlier == ours),
                WrongReplay,
                "an identical retry gets another state"
            );
        }
        Ok(())
    }

    /// Checks that the runtime has done all that is due. Lines are due only if they are read.
    pub fn settled(&self, now: Millis, is_reading: bool) -> Verdict {
        let overdue = |owed: &&Owed| owed.due <= now && (is_reading || !owed.is_line);
        let Some(Owed { deed, .. }) = self.owed.iter().find(overdue) else { return Ok(()) };
        Err(Invariant::RuntimeDiffers
            .broken(format_args!("the loop {}, and the runtime does not", clip(deed, 240))))
    }

    /// The runtime's name for what the loop calls `name`.
    pub fn translate(&self, name: &Name) -> Option<&Name> {
        self.names.get(name)
    }

    /// Whether `name` is in a line that has not been read yet.
    pub fn is_unread(&self, name: &Name) -> bool {
        self.owed.iter().any(|owed| owed.name.as_ref() == Some(name))
    }

    fn ending(&self, name: &Name) -> String {
        self.endings.get(name).cloned().unwrap_or_else(|| format!("stops the unknown {name:?}"))
    }

    /// Shows `deed` beside the most similar that is owed, from where they part.
    fn unexpected(&self, deed: &str) -> crate::Violation {
        let shared = |owed: &Owed| {
            let pairs = deed.char_indices().zip(owed.deed.chars());
            pairs.take_while(|&((_, own), other)| own == other).last().map_or(0, |((at, _), _)| at)
        };
        let nearest = self.owed.iter().map(|owed| (shared(owed), owed)).max_by_key(|pair| pair.0);
        let excerpt = |text: &str, at: usize| match at.checked_sub(80) {
            None => clip(text, 200),
            Some(_) => {
                let rest = &text[text.floor_char_boundary(at - 40)..];
                format!("{} {}", clip(text, 40), clip(rest, 160))
            }
        };
        Invariant::RuntimeDiffers.broken(match nearest {
            Some((at, owed)) if at > 3 => {
                format!(
                    "the runtime {}, where the loop {}",
                    excerpt(deed, at),
                    excerpt(&owed.deed, at)
                )
            }
            _ => format!("the runtime {}, and the loop does not", excerpt(deed, 0)),
        })
    }
}

fn cancelled(message: Envelope<'_>) -> Option<Name> {
    let request = || Name::Request(message.params.get("requestId").raw().into());
    message.method.is("notifications/cancelled").then(request)
}

fn stopping(name: &Name) -> String {
    match name {
        Name::Request(id) => format!("cancels the request {id}"),
        Name::Call(handle) | Name::Approval(handle) => format!("aborts the call {handle}"),
        Name::State(_) => String::new(),
    }
}

fn sampling(params: &str) -> String {
    format!("samples {params}")
}

/// `None` for a notification, and for an error that answers nothing.
fn sending(
    Envelope { id, method, params, result, error, .. }: Envelope<'_>,
) -> Option<(String, Option<Name>)> {
    let id = Some(id.raw()).filter(|&id| !id.is_empty() && id != "null")?;
    if method.is(SAMPLING_METHOD) {
        return Some((sampling(params.raw()), Some(Name::Request(id.into()))));
    }
    if method.is(ELICITATION_METHOD) {
        let [message, form, meta] = params.fields(["message", "requestedSchema", "_meta"]);
        let asked = [message, form, meta.get(RUN_KEY)].map(value);
        return Some((format!("elicits {}", json!(asked)), Some(Name::Request(id.into()))));
    }
    let [requests, state, version] =
        result.fields(["inputRequests", "requestState", "protocolVersion"]);
    let answer = match error.get("code").as_i64() {
        Some(code @ -32021) => format!("the error {code} {}", value(error.get("data"))),
        Some(code) => format!("the error {code}"),
        None if version.exists() => version.raw().into(),
        None if requests.exists() => [result.get("resultType").raw(), requests.raw()].concat(),
        None => outer_result(result).to_string(),
    };
    let state = state.exists().then(|| Name::State(state.raw().into()));
    Some((format!("answers {id} with {answer}"), state))
}

/// What rmcp's types keep of a result.
fn outer_result(result: Json<'_>) -> Value {
    let [meta, is_error, content] = result.fields(["_meta", "isError", "content"]);
    let labels = meta.members().filter(|(key, _)| key.raw().starts_with("\"samploop/"));
    let labels: BTreeMap<_, _> = labels.map(|(key, label)| (key.raw(), value(label))).collect();
    let blocks =
        content.items().map(|block| block.fields(["type", "text", "data", "mimeType"]).map(value));
    json!([
        is_error.is_true(),
        labels.into_values().collect::<Vec<_>>(),
        blocks.collect::<Vec<_>>(),
        value(result.get("structuredContent")),
    ])
}

fn value(json: Json<'_>) -> Value {
    serde_json::from_str(json.raw()).unwrap_or_default()
}

fn calling(call: &Execution, only_asks: bool) -> String {
    let Execution { prompt, principal, id, tool, input, .. } = call;
    let verb = if only_asks { "asks about" } else { "runs" };
    format!("{verb} {tool} {id:?} for {principal} with {input} in {prompt:?}")
}

/// The text of a failure is left out, since a panic has the runtime's own.
fn auditing(fields: &str) -> String {
    let failed = r#""outcome":"failed""#;
    format!("logs {}", fields.split_inclusive(failed).next().unwrap_or_default())
}

fn may_be_swept(record: &Record) -> bool {
    matches!(record.reason, Ending::Abandoned | Ending::Interrupted)
}

fn recording(record: &Record) -> String {
    let mut record = record.clone();
    if may_be_swept(&record) {
        record.counters.elapsed_ms = 0;
    }
    format!("records {}", serde_json::to_string(&record).unwrap_or_default())
}
