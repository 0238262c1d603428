//! A tool that an agent offers, and arguments for it that tell one call from another.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::{actors::ToolSpec, formats::Tool};

pub(crate) struct Offered {
    pub name: String,
    pub(super) spec: Rc<ToolSpec>,
    /// The provider holds its input to the schema.
    pub(super) is_strict: bool,
}

impl Offered {
    /// `None` if no valid input can be made for it.
    pub fn new(tool: &Tool) -> Option<Self> {
        let spec = Rc::new(ToolSpec::from_definition(&tool.definition));
        let has_input = !spec.inputs.valid.is_empty();
        has_input.then(|| Self { name: tool.name.clone(), spec, is_strict: tool.strict })
    }

    pub fn accepts(&self, arguments: &Value) -> bool {
        self.spec.inputs.accepts(arguments)
    }

    /// Whether two calls of it can be told apart.
    pub(super) fn varies(&self) -> bool {
        self.spec.inputs.valid.len() > 1
    }

    /// Valid arguments that no other `number` gives, as far as the schema allows. A served tool is
    /// not told the id of its call, so that is how the call is known.
    pub fn arguments(&self, number: usize) -> Value {
        let valid = &self.spec.inputs.valid;
        let base: Value = valid[number % valid.len()].parse().unwrap_or_default();
        let mut numbered = base.as_object().into_iter().flatten().filter_map(|(key, value)| {
            let mut arguments = base.clone();
            arguments[key] = match value {
                Value::String(text) => format!("{text} {number}").into(),
                Value::Number(_) => json!(100 + number),
                _ => return None,
            };
            self.accepts(&arguments).then_some(arguments)
        });
        numbered.next_back().unwrap_or_else(|| base.clone())
    }
}
