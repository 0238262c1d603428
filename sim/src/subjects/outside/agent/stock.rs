//! samploop's own tools, as an agent offers them to the model.
//!
//! An agent may add arguments for its own use, such as a summary or a level of risk. They never
//! reach the tool, so calls are made and judged without them.

use serde_json::{Map, Value, json};

use crate::{actors::hosted::Offered, formats::Tool, subjects::outside::tools};

/// The tool with the schema that it is served with, if it is one of ours.
pub(super) fn as_served(tool: &Tool) -> Option<Tool> {
    let definition = json!({ "name": tool.name, "inputSchema": tools::schema_of(&tool.name)? });
    Some(Tool { definition: definition.to_string(), ..tool.clone() })
}

/// The arguments that the agent has added to one of our tools and requires.
pub(super) struct Additions(Map<String, Value>);

impl Additions {
    pub fn of(tool: &Tool) -> Option<Self> {
        let own = tools::schema_of(&tool.name)?;
        let definition: Value = serde_json::from_str(&tool.definition).ok()?;
        let required = definition["inputSchema"]["required"].as_array()?;
        let Value::Object(mut arguments) = Offered::new(tool)?.arguments(0) else { return None };
        arguments
            .retain(|key, _| own["properties"][key].is_null() && required.contains(&json!(key)));
        (!arguments.is_empty()).then_some(Self(arguments))
    }

    /// Puts them first, so that `arguments` which break off still do so in the same place.
    pub fn add_to(&self, arguments: &mut String) {
        let Some(rest) = arguments.strip_prefix('{') else { return };
        let mut added = json!(self.0).to_string();
        added.pop();
        let comma = if rest == "}" { "" } else { "," };
        *arguments = format!("{added}{comma}{rest}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_required_additions_are_sent_and_broken_arguments_stay_broken() {
        let properties = json!({
            "number": { "type": "integer" },
            "risk": { "enum": ["low"] },
            "summary": { "type": "string" },
        });
        let schema =
            json!({ "type": "object", "properties": properties, "required": ["number", "risk"] });
        let definition = json!({ "inputSchema": schema }).to_string();
        let tool = Tool { name: "mcp_samploop_order".into(), definition, strict: false };
        assert!(!as_served(&tool).unwrap().definition.contains("risk"));
        for (given, sent) in [
            ("{}", r#"{"risk":"low"}"#),
            (r#"{"number":7}"#, r#"{"risk":"low","number":7}"#),
            (r#"{"numb"#, r#"{"risk":"low","numb"#),
            ("[]", "[]"),
        ] {
            let mut arguments = given.to_owned();
            Additions::of(&tool).unwrap().add_to(&mut arguments);
            assert_eq!(arguments, sent);
        }
    }
}
