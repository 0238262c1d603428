//! What a finding says must be true of the value that it points at, and name the culprit.

use samploop::{
    admit::{Finding, Rule},
    protocol::{Json, Kind, Revision},
};

use super::{Verdict, violation::ensure};

pub(super) fn check(
    message: Json<'_>,
    findings: &[Finding],
    revision: Option<Revision>,
) -> Verdict {
    for finding in findings {
        let (value, words) = (at(message, finding.offset), &finding.message);
        let kind = match value.kind() {
            Kind::Absent | Kind::Null => "null",
            Kind::Bool => "a boolean",
            Kind::Number => "a number",
            Kind::String => "a string",
            Kind::Array => "an array",
            Kind::Object => "an object",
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
        // A mistyped value may be a credential. Only an unknown type is quoted.
        let is_mistyped =
            finding.rule == Rule::MalformedMessage && key != "type" && kind == "a string";
        let tells = is_mistyped && value.raw().len() > 8 && words.contains(value.raw());
        let holds = holds && !tells && words.chars().count() < 200;
        ensure!(holds || !value.exists(), "misworded": finding.rule, "of {value:?} it says: {words}");
        let is_placed = match finding.rule {
            Rule::WrongRole => key == "role",
            Rule::DuplicateToolUseId | Rule::EmptyToolUseId | Rule::ReusedToolUseId => key == "id",
            Rule::MixedToolResult => {
                pointer.contains("/content/") && !value.get("type").is("tool_result")
            }
            Rule::MissingToolResult => value.get("type").is("tool_use"),
            Rule::UnexpectedToolResult | Rule::DuplicateToolResult | Rule::ResultBudget => {
                value.get("type").is("tool_result")
            }
            Rule::MissingToolsCapability => key == "tools" || key == "toolChoice",
            Rule::ContextWithoutCapability => key == "includeContext",
            Rule::TokenBudget => key == "maxTokens",
            Rule::DepthBudget => key == "samploop~1depth",
            Rule::ToolUseUnderNone => key == "content",
            Rule::ToolStopWithoutUse => key == "stopReason",
            Rule::SensitiveData => kind == "a string" || !value.exists(),
            _ => true,
        };
        ensure!(is_placed, "finding-misplaced": finding.rule, "it points at {pointer:?}");
        let code = finding.rule.code();
        ensure!(Rule::from_code(code) == Some(finding.rule), "misworded": code, "it has no rule");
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
