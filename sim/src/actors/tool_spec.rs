//! What is declared about a tool.

use compact_str::CompactString;
use samploop::{Class, Tool};
use serde_json::Value;

use super::inputs::Inputs;

/// A tool as its author meant it. The judges go by this, not by what the library made of it.
#[derive(Clone, Debug)]
pub(crate) struct ToolSpec {
    pub name: CompactString,
    /// Its entry in `tools`, less `annotations`.
    pub definition: String,
    pub inputs: Inputs,
    pub class: Option<Class>,
    pub cost: u64,
    pub max_calls: Option<u64>,
    pub trusted: bool,
    pub exclusive: bool,
    pub nested: Option<Vec<CompactString>>,
}

impl ToolSpec {
    /// A read tool, of which only its `definition` is known.
    pub fn from_definition(definition: &str) -> Self {
        let parsed: Value = serde_json::from_str(definition).unwrap_or_default();
        Self {
            name: parsed["name"].as_str().unwrap_or_default().into(),
            definition: definition.into(),
            inputs: Inputs::of(&parsed["inputSchema"]),
            class: None,
            cost: 0,
            max_calls: None,
            trusted: true,
            exclusive: false,
            nested: None,
        }
    }

    pub fn is_commit(&self) -> bool {
        self.class == Some(Class::Commit)
    }

    pub(super) fn from_tool(tool: &Tool) -> Self {
        let traits = tool.traits();
        let nested = traits.nested.map(<[_]>::to_vec);
        let (class, cost, max_calls, trusted, exclusive) =
            (traits.class, traits.cost, traits.max_calls, traits.trusted, traits.exclusive);
        Self {
            class,
            cost,
            max_calls,
            trusted,
            exclusive,
            nested,
            ..Self::from_definition(traits.definition)
        }
    }
}
