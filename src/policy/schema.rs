//! JSON Schema validation of tool input.

use jsonschema::{Validator, json::JsonText};
use serde_json::{Value, json};

/// A compiled input schema. It never fetches a `$ref`.
#[derive(Debug)]
pub struct Schema(Validator<JsonText>);

/// Why a schema cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(String);

impl Schema {
    /// Compiles `schema`, in the dialect that it names or else 2020-12.
    pub fn compile(schema: &Value) -> Result<Self, SchemaError> {
        if schema.get("type").is_none_or(|kind| kind != "object") {
            return Err(SchemaError(r#"its root must have "type": "object""#.into()));
        }
        let options = jsonschema::options_for::<JsonText>().offline();
        options.build(schema).map(Self).map_err(|error| SchemaError(error.to_string()))
    }

    /// Whether the JSON text `input` fits.
    pub fn accepts(&self, input: &str) -> bool {
        JsonText::parse(input.as_bytes()).is_ok_and(|input| self.0.is_valid(input.root()))
    }

    /// The first reason why `input` does not fit. It names the place and quotes no value.
    pub fn objection(&self, input: &str) -> Option<String> {
        self.objection_to("input", input)
    }

    /// The same, for a value that is called `name`.
    pub(crate) fn objection_to(&self, name: &str, input: &str) -> Option<String> {
        let input = match JsonText::parse(input.as_bytes()) {
            Ok(input) => input,
            Err(error) => return Some(error.to_string()),
        };
        let error = self.0.validate(input.root()).err()?;
        Some(error.masked_with(format!("{name}{}", error.instance_path())).to_string())
    }
}

/// The protocol wants an object for each property, where JSON Schema also takes a boolean.
pub(crate) fn for_peers(mut schema: Value) -> Value {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(|properties| properties.values_mut()) {
        if let Value::Bool(accepts) = *property {
            *property = if accepts { json!({}) } else { json!({ "not": {} }) };
        }
    }
    schema
}
