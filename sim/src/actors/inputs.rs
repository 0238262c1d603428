//! Makes valid and near-miss inputs from a tool's own schema.
//!
//! Generation is a best effort. A validator sorts the results, so the labels are always right.

use jsonschema::Validator;
use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Map, Value, json};

use crate::engine::choice::{Choices, Tape};

const ATTEMPTS: u64 = 48;
const MAX_DEPTH: usize = 8;
/// Bounds strings, arrays and the values in one input, whatever a schema demands.
const MAX_SIZE: u64 = 2048;

/// Inputs for one tool as JSON text, plainest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inputs {
    pub valid: Vec<String>,
    pub invalid: Vec<String>,
    /// How many of `invalid`, from the first, no lenient validator would coerce or fill in.
    pub blatant: usize,
    validator: Option<Validator>,
}

impl Inputs {
    /// There are none if the schema cannot be compiled offline.
    pub fn of(schema: &Value) -> Self {
        let Ok(validator) = jsonschema::options().offline().build(schema) else {
            return Self::default();
        };
        let plainest = Tape::default();
        let sources = std::iter::once(Choices::replaying(&plainest))
            .chain((0..ATTEMPTS).map(Choices::seeded));
        let made = sources.map(|mut choices| {
            Maker { root: schema, choices: &mut choices, fuel: MAX_SIZE }.value(schema, 0)
        });
        let valid: Vec<_> =
            made.filter(|input| input.is_object() && validator.is_valid(input)).collect();

        let (mut blatant, mut subtle) = (Vec::new(), Vec::new());
        for input in valid.iter().take(4).filter_map(Value::as_object) {
            subtle.push(with(input, "unexpected", Some(true.into())));
            for (key, value) in input.iter().take(16) {
                let has_default = schema["properties"][key].get("default").is_some();
                if has_default { &mut subtle } else { &mut blatant }.push(with(input, key, None));
                subtle.extend(
                    neighbours(value, &schema["properties"][key])
                        .into_iter()
                        .map(|near| with(input, key, Some(near))),
                );
            }
        }
        let texts = |inputs: Vec<Value>, valid| {
            let mut seen = std::collections::BTreeSet::new();
            let texts = inputs
                .iter()
                .filter(|input| validator.is_valid(input) == valid)
                .map(Value::to_string);
            texts.filter(|text| seen.insert(text.clone())).collect::<Vec<_>>()
        };
        let blatant = texts(blatant, false);
        Self {
            valid: texts(valid, true),
            blatant: blatant.len(),
            invalid: [blatant, texts(subtle, false)].concat(),
            validator: Some(validator),
        }
    }

    /// `input` grown to about `size` bytes, and whether it then fits the schema. Its last string or
    /// array is what grows, and may be `spoilt` at its very end.
    pub fn grown(&self, input: &str, size: usize, spoilt: bool) -> (String, bool) {
        let mut value: Value = serde_json::from_str(input).unwrap_or_default();
        let more = size.saturating_sub(input.len());
        let fields = value.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
        let mut text = match fields.filter(|field| field.is_string() || field.is_array()).last() {
            Some(Value::String(text)) => {
                let last = text.chars().last().unwrap_or('a');
                text.extend(std::iter::repeat_n(last, more / last.len_utf8()));
                text.extend(spoilt.then_some('?'));
                value.to_string()
            }
            Some(Value::Array(items)) => {
                let last = items.last().cloned().unwrap_or(1.into());
                items.resize(items.len() + more / (last.to_string().len() + 1), last);
                items.extend(spoilt.then_some(Value::Null));
                value.to_string()
            }
            _ => input.to_owned(),
        };
        text.insert_str(1, &" ".repeat(size.saturating_sub(text.len())));
        (text, self.accepts(&value))
    }

    pub fn accepts(&self, input: &Value) -> bool {
        self.validator.as_ref().is_some_and(|validator| validator.is_valid(input))
    }
}

fn with(input: &Map<String, Value>, key: &str, value: Option<Value>) -> Value {
    let mut input = input.clone();
    match value {
        Some(value) => input.insert(key.into(), value),
        None => input.remove(key),
    };
    input.into()
}

/// Values that are nearly `value`: of the next type, or just past a bound.
fn neighbours(value: &Value, schema: &Value) -> Vec<Value> {
    let mut near = vec![
        Value::Null,
        json!([value]),
        value.to_string().into(),
        7.into(),
        0.5.into(),
        "".into(),
        json!([]),
        json!([{}]),
    ];
    near.extend(schema["minimum"].as_f64().map(|least| Value::from(least - 1.0)));
    near.extend(schema["maximum"].as_f64().map(|most| Value::from(most + 1.0)));
    near.extend(
        schema["maxLength"]
            .as_u64()
            .map(|most| Value::from("a".repeat(most.min(MAX_SIZE) as usize + 1))),
    );
    near
}

/// A text that fits `pattern`, or an empty one if that is no regular expression.
#[cfg(feature = "cli")]
pub(crate) fn matching(choices: &mut Choices<'_>, pattern: &str) -> String {
    let mut text = String::new();
    if let Ok(pattern) = regex_syntax::parse(pattern) {
        Maker { root: &Value::Null, choices, fuel: MAX_SIZE }.matching(&pattern, &mut text);
    }
    text
}

struct Maker<'a, 'c> {
    root: &'a Value,
    choices: &'a mut Choices<'c>,
    fuel: u64,
}

impl Maker<'_, '_> {
    fn value(&mut self, schema: &Value, depth: usize) -> Value {
        if depth > 2 * MAX_DEPTH || self.fuel == 0 {
            return Value::Null;
        }
        self.fuel -= 1;
        if let Some(constant) = schema.get("const") {
            return constant.clone();
        }
        let listed = self.element(&schema["enum"]).or_else(|| self.element(&schema["examples"]));
        if let Some(listed) =
            listed.or(schema.get("default").filter(|_| !self.choices.chance("own value", 70)))
        {
            return listed.clone();
        }
        let root = self.root;
        let target = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
        let branches = [target, self.element(&schema["anyOf"]), self.element(&schema["oneOf"])];
        let parts: Vec<_> = branches
            .into_iter()
            .flatten()
            .chain(schema["allOf"].as_array().into_iter().flatten())
            .collect();
        if !parts.is_empty() {
            return self.value(&merge(schema, &parts), depth + 1);
        }
        let implied = if schema.get("properties").is_some() { "object" } else { "string" };
        match self.element(&schema["type"]).unwrap_or(&schema["type"]).as_str().unwrap_or(implied) {
            "object" => self.object(schema, depth),
            "array" => {
                let length = self.size(schema, "minItems", "maxItems", 1);
                (0..length)
                    .map(|index| {
                        self.value(
                            schema["prefixItems"].get(index).unwrap_or(&schema["items"]),
                            depth + 1,
                        )
                    })
                    .collect()
            }
            kind @ ("integer" | "number") => self.number(schema, kind == "integer"),
            "boolean" => self.choices.chance("true", 50).into(),
            "null" => Value::Null,
            _ => self.string(schema).into(),
        }
    }

    fn element<'v>(&mut self, list: &'v Value) -> Option<&'v Value> {
        let list = list.as_array()?;
        list.get(self.choices.below("element", list.len()))
    }

    fn size(&mut self, schema: &Value, min: &str, max: &str, usual: u64) -> usize {
        let least = schema[min].as_u64().unwrap_or(0).min(MAX_SIZE);
        let most = schema[max].as_u64().unwrap_or(usual + 3).clamp(least, least + 64);
        self.choices.one_of("size", [usual, usual + 1, usual + 2, least, most]).clamp(least, most)
            as usize
    }

    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let required: Vec<_> =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let optional =
            schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let optional = optional.filter(|key| {
            !required.contains(key) && depth < MAX_DEPTH && self.choices.chance("optional", 50)
        });
        let keys: Vec<_> = optional.chain(required.iter().copied()).collect();
        keys.into_iter()
            .map(|key| (key, self.value(&schema["properties"][key], depth + 1)))
            .collect()
    }

    fn number(&mut self, schema: &Value, whole: bool) -> Value {
        let step = schema["multipleOf"].as_f64().unwrap_or(if whole { 1.0 } else { 0.5 });
        let bound = |closed: &str, open: &str, inward: f64| {
            schema[closed].as_f64().or(schema[open].as_f64().map(|bound| bound + inward))
        };
        let (least, most) = (
            bound("minimum", "exclusiveMinimum", step),
            bound("maximum", "exclusiveMaximum", -step),
        );
        let usual = 1.0 + step * self.choices.below("number", 20) as f64;
        let number = self.choices.one_of("bound", [None, None, least, most]).unwrap_or(usual);
        let number = ((number / step).round() * step)
            .min(most.unwrap_or(f64::MAX))
            .max(least.unwrap_or(f64::MIN));
        if number.fract() == 0.0 { (number as i64).into() } else { number.into() }
    }

    fn string(&mut self, schema: &Value) -> String {
        if let Some(pattern) =
            schema["pattern"].as_str().and_then(|pattern| regex_syntax::parse(pattern).ok())
        {
            let mut text = String::new();
            self.matching(&pattern, &mut text);
            return text;
        }
        let formatted = match schema["format"].as_str().unwrap_or_default() {
            "date" => "2026-01-31",
            "date-time" => "2026-01-31T12:00:00Z",
            "time" => "12:00:00Z",
            "email" => "user@example.com",
            "uri" | "url" => "https://example.com/",
            "uuid" => "00000000-0000-4000-8000-000000000000",
            _ => {
                let word = self
                    .choices
                    .one_of("word", ["rate", "alpha", "two words", "naïve", "say \"hi\"", "数据"]);
                let length =
                    self.size(schema, "minLength", "maxLength", word.chars().count() as u64);
                return word.chars().cycle().take(length).collect();
            }
        };
        formatted.into()
    }

    fn matching(&mut self, pattern: &Hir, text: &mut String) {
        if self.fuel == 0 {
            return;
        }
        self.fuel -= 1;
        match pattern.kind() {
            HirKind::Literal(literal) => text.push_str(&String::from_utf8_lossy(&literal.0)),
            HirKind::Class(Class::Unicode(class)) => {
                let mut printable = ('0'..='z').chain(' '..'0').filter(|character| {
                    class.iter().any(|range| (range.start()..=range.end()).contains(character))
                });
                let skip = self.choices.below("character", printable.clone().count());
                text.extend(printable.nth(skip).or(class.iter().next().map(|range| range.start())));
            }
            HirKind::Repetition(repeat) => {
                let times = repeat
                    .min
                    .saturating_add(self.choices.below("repeat", 4) as u32)
                    .min(repeat.max.unwrap_or(u32::MAX));
                (0..times.min(MAX_SIZE as u32)).for_each(|_| self.matching(&repeat.sub, text));
            }
            HirKind::Capture(group) => self.matching(&group.sub, text),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.matching(part, text)),
            HirKind::Alternation(options) => {
                let option = self.choices.below("alternative", options.len());
                self.matching(&options[option], text);
            }
            _ => {}
        }
    }
}

/// One schema that demands roughly what `schema` and all its `parts` do.
fn merge(schema: &Value, parts: &[&Value]) -> Value {
    let mut merged = schema.as_object().cloned().unwrap_or_default();
    merged.retain(|key, _| {
        !matches!(key.as_str(), "$ref" | "anyOf" | "oneOf" | "allOf" | "$defs" | "definitions")
    });
    for (key, value) in parts.iter().filter_map(|part| part.as_object()).flatten() {
        match (merged.get_mut(key), value.clone()) {
            (Some(Value::Object(own)), Value::Object(more)) => own.extend(more),
            (Some(Value::Array(own)), Value::Array(more)) if key == "required" => own.extend(more),
            (_, value) => drop(merged.insert(key.clone(), value)),
        }
    }
    merged.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demanding_schemas_get_both_kinds_of_input() {
        let properties = [
            json!({ "type": "string", "pattern": "^[A-Z]+-\\d{4}$" }),
            json!({ "type": "integer", "exclusiveMinimum": 100, "maximum": 200, "multipleOf": 7 }),
            json!({ "type": "array", "items": { "$ref": "#/$defs/node" }, "minItems": 3 }),
            json!({ "oneOf": [{ "const": "a" }, { "type": "object", "required": ["b"] }] }),
            json!({ "allOf": [{ "required": ["a"], "type": "object" }, { "required": ["b"] }] }),
            json!({ "type": ["string", "null"], "minLength": 40 }),
        ];
        for property in properties {
            let node =
                json!({ "type": "object", "properties": { "next": { "$ref": "#/$defs/node" } } });
            let inputs = Inputs::of(
                &json!({ "type": "object", "properties": { "x": property }, "required": ["x"], "$defs": { "node": node } }),
            );
            assert!(inputs.valid.len() > 1 && inputs.invalid.len() > 1, "{property}: {inputs:?}");
            assert_eq!(inputs.invalid[..inputs.blatant], ["{}"]);
        }
    }
}
