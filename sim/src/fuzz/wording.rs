//! What a finding says must be true of the value that it points at, and name the culprit.

use samploop::{
    admit::{Finding, Rule},
    protocol::{Json, Revision},
};
use serde_json::Value;

use super::{Verdict, violation::ensure};

pub(super) fn check(
    message: Json<'_>,
    findings: &[Finding],
    revision: Option<Revision>,
) -> Verdict {
    for finding in findings {
        let (value, words) = (at(message, finding.offset), &finding.message);
        let kind = match value.to_value() {
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "an array",
            Value::Object(_) => "an object",
        };
        let culprit = match finding.rule {
            Rule::ProtocolVersion => revision.map_or("", Revision::name),
            Rule::TokenBudget | Rule::DepthBudget => value.raw(),
            Rule::MissingToolResult => value.get("id").raw(),
            Rule::UnexpectedToolResult | Rule::DuplicateToolResult => value.get("toolUseId").raw(),
            _ => "",
        };
        let pointer = message.pointer_to(finding.offset);
        let key = pointer.rsplit('/').next().unwrap_or_default();
        // A long value is cut.
        let holds = words.split_once("; this is ").is_none_or(|(_, said)| said == kind)
            && *words != format!("{key} must be {kind}")
            && (words.contains(culprit) || culprit.len() > 60);
        ensure!(holds || !value.exists(), "misworded": finding.rule, "of {value:?} it says: {words}");
    }
    Ok(())
}

/// The value that starts at `offset`.
fn at(value: Json<'_>, offset: usize) -> Json<'_> {
    if value.offset() == offset {
        return value;
    }
    let inner = value.items().chain(value.members().map(|(_, member)| member));
    let holder = inner.take_while(|inner| inner.offset() <= offset).last();
    holder.map_or(Json::ABSENT, |holder| at(holder, offset))
}
