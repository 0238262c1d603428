//! The form in which a user is asked about a commit, and what counts as their yes.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::{Call, deferred::Tasks};
use crate::protocol::{Json, RUN_KEY, WriteJson};

/// It has a field, since some clients accept a form without any and ask nobody.
const FORM: &str = r#"{"type":"object","properties":{"approve":{"type":"boolean","title":"Approve this call"}},"required":["approve"]}"#;

/// The params of `elicitation/create`. Without `mode` they are a form on every revision.
pub(super) fn params(call: &Call, tasks: &Tasks) -> String {
    let mut message = format!("Allow {} to run?\n", call.tool);
    // Before the input, which could be long enough to push it out of sight.
    if !call.untrusted.is_empty() {
        message.raw("The model may have been steered by untrusted text from: ");
        message.raw(&call.untrusted.join(", ")).raw("\n");
    }
    message.raw("Input: ").raw(&shown(call));
    let mut params = String::with_capacity(message.len() + 256);
    params.raw(r#"{"message":"#).string(&message).raw(r#","requestedSchema":"#).raw(FORM);
    params.raw(r#","_meta":{"#).string(RUN_KEY).raw(":").string(call.run.digits().as_str());
    tasks.write_related(&mut params);
    params + "}}"
}

pub(super) fn is_yes(result: Json<'_>) -> bool {
    let [action, content] = result.fields(["action", "content"]);
    action.is("accept") && content.get("approve").is_true()
}

/// The whole input as the tool will read it, on one line. What could hide or reorder text is escaped.
fn shown(call: &Call) -> String {
    static UNSEEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]").ok()
    });
    let escape = |found: &Captures<'_>| -> String {
        found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
    };
    let input = call.parse::<Value>().map_or_else(|_| call.input.clone(), |it| it.to_string());
    match &*UNSEEN {
        Some(unseen) => unseen.replace_all(&input, escape).into_owned(),
        None => input,
    }
}
