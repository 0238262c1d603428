//! Writes a response as server-sent events.

use super::write::{call, carried, head, usage};
use crate::{protocol::WriteJson, provider::chat::*};

const OBJECT: &str = "chat.completion.chunk";
const MORE: &str = "},\"finish_reason\":null}]}\n\n";

pub fn response(out: &mut String, id: &str, answer: &Answer<'_>, with_usage: bool) {
    let mut start = String::new();
    head(start.raw("data: "), OBJECT, id, answer);
    let delta = format!(r#"{start}{{"index":0,"delta":{{"#);
    let calls = || answer.parts.iter().filter_map(Part::as_use);

    out.raw(&delta).raw(r#""role":"assistant","content":"#);
    match calls().next() {
        Some(first) => carried(out.raw("null"), first, &MESSAGE_EXTRAS).raw(MORE),
        None => out.string("").raw(MORE),
    };
    for piece in halves(&joined(&answer.parts, "\n")).iter().filter(|piece| !piece.is_empty()) {
        out.raw(&delta).raw(r#""content":"#).string(piece).raw(MORE);
    }
    for (index, tool_use) in (0u64..).zip(calls()) {
        let entry = format!(r#"{delta}"tool_calls":[{{"index":{index},"#);
        call(out.raw(&entry), tool_use, "").raw("}]").raw(MORE);
        for piece in halves(&tool_use.input) {
            out.raw(&entry).raw(r#""function":{"arguments":"#).string(piece).raw("}}]").raw(MORE);
        }
    }
    out.raw(&delta).raw(r#"},"finish_reason":"#);
    out.string(answer.stop.as_deref().unwrap_or_default()).raw("}]}\n\n");
    if with_usage {
        usage(out.raw(&start).raw("]"), answer).raw("}\n\n");
    }
    out.raw("data: [DONE]\n\n");
}
