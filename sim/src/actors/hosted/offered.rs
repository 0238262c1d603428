//! A tool that an agent offers, and arguments for it that tell one call from another.

use jsonschema::Validator;
use serde_json::{Value, json};

use crate::{actors::inputs::Inputs, formats::Tool};

pub(crate) struct Offered {
    pub name: String,
    validator: Validator,
    valid: Vec<Value>,
    /// The provider holds its input to the schema.
    pub(super) is_strict: bool,
    /// Input that no validator would coerce or fill in.
    pub(super) invalid: Vec<Value>,
}

impl Offered {
    /// `None` if no valid input can be made for it.
    pub fn new(tool: &Tool) -> Option<Self> {
        let definition: Value = serde_json::from_str(&tool.definition).ok()?;
        let schema = &definition["inputSchema"];
        let inputs = Inputs::of(schema);
        let parsed = |texts: &[String]| -> Vec<Value> {
            texts.iter().filter_map(|text| serde_json::from_str(text).ok()).collect()
        };
        let blatant = if tool.strict { 0 } else { inputs.blatant };
        let offered = Self {
            name: tool.name.clone(),
            validator: jsonschema::options().offline().build(schema).ok()?,
            valid: parsed(&inputs.valid),
            is_strict: tool.strict,
            invalid: parsed(&inputs.invalid[..blatant]),
        };
        (!offered.valid.is_empty()).then_some(offered)
    }

    pub fn accepts(&self, arguments: &Value) -> bool {
        self.validator.is_valid(arguments)
    }

    /// Whether two calls of it can be told apart.
    pub(super) fn varies(&self) -> bool {
        self.valid.len() > 1
    }

    /// Valid arguments that no other `number` gives, as far as the schema allows. A served tool is
    /// not told the id of its call, so that is how the call is known.
    pub fn arguments(&self, number: usize) -> Value {
        let base = &self.valid[number % self.valid.len()];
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
