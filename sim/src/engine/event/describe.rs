//! Says in a few words what a message is.

use samploop::{
    Mode,
    admit::Party,
    protocol::{
        Block, CAPABILITIES_KEY, Capabilities, Document, ELICITATION_METHOD, Envelope, Json,
        SAMPLING_METHOD,
    },
};

use super::Lane;
use crate::text::clip;

/// The lane at the client's end of a message from `sender`, and the gist of the message.
pub(super) fn describe(sender: Party, text: &str) -> (Lane, String) {
    let Ok(document) = Document::parse(text) else {
        return (Lane::Client, format!("not JSON: {text:.60}"));
    };
    let Envelope { id, method, params, result, error, .. } = Envelope::read(document.root());
    let id = format!("#{}", id.raw());
    match method.as_str().as_deref() {
        Some(SAMPLING_METHOD) => (Lane::Model, format!("{id} {}", request(params))),
        Some(ELICITATION_METHOD) => (Lane::Client, format!("{id} {}", form(params))),
        Some("initialize") => (
            Lane::Client,
            format!(
                "initialize {}, {}",
                word(params.get("protocolVersion")),
                declared(params.get("capabilities"))
            ),
        ),
        Some("tools/call") => call(&id, params),
        Some("notifications/cancelled") => {
            (Lane::Client, format!("cancel #{}", params.get("requestId").raw()))
        }
        Some(method) if params.get("taskId").exists() => {
            (Lane::Client, format!("{id} {method} {}", task_name(params)))
        }
        Some(method) => (Lane::Client, method.into()),
        None if error.exists() => (
            Lane::Client,
            format!("{id} error {}: {}", error.get("code").raw(), word(error.get("message"))),
        ),
        None if !result.exists() => (Lane::Client, format!("{text:.60}")),
        None if result.get("action").exists() => (Lane::Client, format!("{id} {}", filled(result))),
        None if sender == Party::Client && result.get("content").exists() => {
            (Lane::Model, format!("{id} {}", reply(result)))
        }
        None => match result.get("inputRequests").members().next() {
            Some((_, embedded)) if embedded.get("method").is(ELICITATION_METHOD) => {
                (Lane::Client, format!("{id} {}", form(embedded.get("params"))))
            }
            Some((_, embedded)) => {
                (Lane::Model, format!("{id} {}", request(embedded.get("params"))))
            }
            None if result.get("content").exists() => {
                let outcome = if result.get("isError").is_true() { "fails" } else { "succeeds" };
                (Lane::Client, format!("{id} {outcome}: {}", blocks(result.get("content"), 200)))
            }
            None if result.get("requestState").exists() => {
                (Lane::Client, format!("{id} asks for a retry, with only a state"))
            }
            None => {
                match [result, result.get("task")].into_iter().find(|it| it.get("taskId").exists())
                {
                    Some(task) => (
                        Lane::Client,
                        format!("{id} task {} is {}", task_name(task), word(task.get("status"))),
                    ),
                    None => (Lane::Client, format!("{id} ok")),
                }
            }
        },
    }
}

pub(super) fn word(text: Json<'_>) -> String {
    text.as_str().map_or_else(|| text.raw().into(), Into::into)
}

fn task_name(task: Json<'_>) -> String {
    format!("{:?}", clip(&word(task.get("taskId")), 20))
}

fn declared(capabilities: Json<'_>) -> &'static str {
    match Capabilities::read(capabilities) {
        Capabilities { tools: true, .. } => "with sampling.tools",
        Capabilities { sampling: true, .. } => "with sampling only",
        _ => "without sampling",
    }
}

fn call(id: &str, params: Json<'_>) -> (Lane, String) {
    let capabilities = params.get("_meta").get(CAPABILITIES_KEY);
    let lacking = (capabilities.exists() && !Capabilities::read(capabilities).tools)
        .then(|| format!(" {}", declared(capabilities)));
    let (lacking, responses) = (lacking.unwrap_or_default(), params.get("inputResponses"));
    match responses.members().next() {
        Some((_, result)) if result.get("action").exists() => {
            (Lane::Client, format!("{id} retry{lacking}: {}", filled(result)))
        }
        Some((_, result)) => (Lane::Model, format!("{id} retry{lacking}: {}", reply(result))),
        None if responses.exists() => {
            (Lane::Client, format!("{id} retry{lacking}, with no answer"))
        }
        None => (
            Lane::Client,
            format!(
                "{id} call{lacking}: {} {}",
                word(params.get("name")),
                params.get("arguments").raw()
            ),
        ),
    }
}

fn form(params: Json<'_>) -> String {
    format!("ask the user: {}", clip(params.get("message").raw(), 120))
}

fn filled(result: Json<'_>) -> String {
    let [action, content] = result.fields(["action", "content"]);
    format!("{} {}", word(action), clip(content.raw(), 60)).trim_end().into()
}

/// The mode, and the messages since the model last spoke.
fn request(params: Json<'_>) -> String {
    let messages: Vec<_> = params.get("messages").items().collect();
    let since = messages
        .iter()
        .rposition(|message| message.get("role").is("assistant"))
        .map_or(0, |index| index + 1);
    let news: Vec<_> =
        messages[since..].iter().map(|message| blocks(message.get("content"), 36)).collect();
    let mode = if params.get("tools").exists() { Mode::of(params).name() } else { "no tools" };
    match messages.last() {
        Some(last) if news.is_empty() => {
            format!("ask ({mode}), ending on the model's {}", blocks(last.get("content"), 36))
        }
        Some(_) => format!("ask ({mode}): {}", news.join(" | ")),
        None => format!("ask ({mode}): no messages"),
    }
}

fn reply(result: Json<'_>) -> String {
    let [role, content, stop] = result.fields(["role", "content", "stopReason"]);
    let uses = content.one_or_many().any(|block| block.get("type").is("tool_use"));
    let role = if role.is("assistant") { String::new() } else { format!("as {}, ", word(role)) };
    // Only a stop reason that the content does not imply.
    let stop = if stop.is(if uses { "toolUse" } else { "endTurn" }) || !stop.exists() {
        String::new()
    } else {
        format!("({}) ", word(stop))
    };
    format!("{role}{stop}{}", blocks(content, 44))
}

/// `room` is for a text that stands alone. Beside other blocks, their ids matter more.
fn blocks(content: Json<'_>, room: usize) -> String {
    let room = if content.one_or_many().nth(1).is_some() { 16 } else { room };
    let gists: Vec<_> = content.one_or_many().take(32).map(|part| block(part, room)).collect();
    if gists.is_empty() { "an empty message".into() } else { gists.join(", ") }
}

pub(super) fn block(block: Json<'_>, room: usize) -> String {
    match Block::read(block) {
        Block::Text { text } => match text.raw().strip_suffix('"') {
            Some(unclosed) => clip(unclosed, room) + "\"",
            None => clip(text.raw(), room),
        },
        Block::ToolUse { id, name, .. } => format!("use {} as {}", word(name), id.raw()),
        Block::ToolResult { id, is_error, .. } => {
            format!("{} for {}", if is_error.is_true() { "error" } else { "result" }, id.raw())
        }
        Block::Media { mime_type, .. } => word(mime_type),
        Block::Other { .. } => format!("{:.30}", block.raw()),
    }
}
