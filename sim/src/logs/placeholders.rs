//! The values that mcp-vcr writes in place of paths and secrets. No peer sent them.

use samploop::{
    admit::Rule,
    protocol::{Document, Json},
};

use crate::judge::wire::Finding;

pub(super) fn occur_in(text: &str) -> bool {
    text.contains("\"<PATH>\"") || text.contains("\"<REDACTED")
}

/// Removes the findings on `message` that a placeholder may have caused.
pub(super) fn excuse(message: &str, findings: &mut Vec<Finding>) {
    let Ok(document) = Document::parse(message) else { return };
    findings.retain(|finding| !is_excused(document.root(), finding));
}

fn is_excused(message: Json<'_>, finding: &Finding) -> bool {
    let holds = |value: &Json<'_>| {
        (value.offset()..value.offset() + value.raw().len()).contains(&finding.offset)
    };
    let (mut value, mut history) = (message, Json::ABSENT);
    while let Some(child) = value.members().map(|(_, child)| child).chain(value.items()).find(holds)
    {
        if holds(&value.get("messages")) {
            history = child;
        }
        value = child;
    }
    let [id, answers] = value.fields(["id", "toolUseId"]);
    if finding.rule == Rule::InvalidToolInput {
        let blocks = history.items().flat_map(|message| message.get("content").one_or_many());
        let mut uses = blocks.filter(|block| block.get("id").as_str() == answers.as_str());
        return uses.any(|tool_use| occur_in(tool_use.get("input").raw()));
    }
    // A property of a schema is replaced whole if its name is a secret's.
    let is_properties = finding.pointer.ends_with("/properties");
    let properties = value.members().map(|(_, schema)| schema).filter(|_| is_properties);
    [value, id, answers].into_iter().chain(properties).any(is_placeholder)
}

fn is_placeholder(value: Json<'_>) -> bool {
    value.is("<PATH>") || value.raw().starts_with("\"<REDACTED")
}
