//! A loop that promises to keep its history repeats it, and then the model's message as it came.

use serde_json::Value;

use super::{Call, Fact, Seen};
use crate::judge::{Verdict, ensure};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, _: Option<&Call>) -> Verdict {
    let Fact::Requested { messages } = *fact else { return Ok(()) };
    if !seen.promises.keeps_history || seen.garbled || !messages.exists() {
        return Ok(());
    }
    let earlier: Vec<Value> = serde_json::from_str(&seen.messages).unwrap_or_default();
    let sent: Vec<Value> = serde_json::from_str(messages.raw()).unwrap_or_default();
    ensure!(
        sent.starts_with(&earlier),
        HistoryChanged,
        "the messages of the last request are not repeated"
    );
    let Some(reply) = &seen.reply else { return Ok(()) };
    let said = blocks(serde_json::from_str(reply).unwrap_or_default());
    let repeated = sent.get(earlier.len()).map(|message| blocks(message["content"].clone()));
    ensure!(
        repeated == Some(said),
        HistoryChanged,
        "the model's last message does not come back as it was"
    );
    Ok(())
}

/// Without their ids, which a loop may have to change.
fn blocks(content: Value) -> Vec<Value> {
    let mut blocks = if let Value::Array(blocks) = content { blocks } else { vec![content] };
    for block in blocks.iter_mut().filter_map(Value::as_object_mut) {
        block.remove("id");
    }
    blocks
}
