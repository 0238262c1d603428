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
    pub asks_after_untrusted: bool,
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
            asks_after_untrusted: false,
            exclusive: false,
            nested: None,
        }
    }

    pub fn is_commit(&self) -> bool {
        self.class == Some(Class::Commit)
    }

    /// Whether it is a nested loop that can start another of its kind.
    pub fn lends_itself(&self) -> bool {
        self.nested.as_ref().is_some_and(|lent| lent.contains(&self.name))
    }

    pub fn runs_alone(&self) -> bool {
        self.exclusive || self.is_commit()
    }

    pub fn from_tool(tool: &Tool) -> Self {
        let Self { definition, inputs, .. } = Self::from_definition(tool.traits().definition);
        Self { definition, inputs, ..Self::without_inputs(tool) }
    }

    /// Enough to judge its calls by, though not to make any.
    pub fn without_inputs(tool: &Tool) -> Self {
        let traits = tool.traits();
        Self {
            name: tool.name().into(),
            definition: String::new(),
            inputs: Inputs::default(),
            class: traits.class,
            cost: traits.cost,
            max_calls: traits.max_calls,
            trusted: traits.trusted,
            asks_after_untrusted: traits.asks_after_untrusted,
            exclusive: traits.exclusive,
            nested: traits.nested.map(<[_]>::to_vec),
        }
    }
}
