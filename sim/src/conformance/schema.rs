//! Whether two schemas ask the same of a model.

use serde_json::{Value, json};

/// Whether `came` is `went`, but for references written out and empty `properties` added.
pub(super) fn same(went: &Value, came: &Value) -> bool {
    let [went_bare, came_bare] = [went, came].map(|schema| {
        let mut bare = schema.clone();
        if let Some(fields) = bare.as_object_mut() {
            fields.retain(|key, _| key != "$defs" && key != "definitions");
        }
        bare
    });
    let keeps_definitions = ["$defs", "definitions"].iter().all(|&key| went[key] == came[key]);
    let mut padded = went_bare.clone();
    if padded.is_object() && padded.get("properties").is_none() {
        padded["properties"] = json!({});
    }
    let expands = |from: &Value| expands(went, from, &came_bare, 0);
    (keeps_definitions || !refers(&came_bare)) && (expands(&went_bare) || expands(&padded))
}

fn refers(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => schema["$ref"].is_string() || fields.values().any(refers),
        Value::Array(items) => items.iter().any(refers),
        _ => false,
    }
}

/// `hops` counts the references followed in a row, which may go in a circle.
fn expands(root: &Value, went: &Value, came: &Value, hops: usize) -> bool {
    let alike = |went, came| expands(root, went, came, 0);
    match (went, came) {
        (Value::Array(went), Value::Array(came)) => {
            went.len() == came.len() && went.iter().zip(came).all(|(went, came)| alike(went, came))
        }
        (Value::Object(fields), Value::Object(others)) => {
            fields.keys().eq(others.keys())
                && fields.values().zip(others.values()).all(|(a, b)| alike(a, b))
                || hops < 64
                    && followed(root, went).is_some_and(|it| expands(root, &it, came, hops + 1))
        }
        _ => went == came,
    }
}

/// `schema` with the fields of its definition in place of its reference.
fn followed(root: &Value, schema: &Value) -> Option<Value> {
    let (place, name) = schema["$ref"].as_str()?.strip_prefix("#/")?.split_once('/')?;
    let mut fields = root[place][name].as_object()?.clone();
    fields.extend(schema.as_object()?.clone().into_iter().filter(|(key, _)| key != "$ref"));
    Some(fields.into())
}
