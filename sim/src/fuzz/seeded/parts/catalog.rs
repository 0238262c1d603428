//! Loops that lend each other in any order and in circles. Each is announced as the worst tool
//! that it can reach. Or one tool, whose declaration may be unsound.

use std::collections::BTreeSet;

use samploop::{Catalog, Class, Loop, Tool};
use serde_json::{Value, json};

use crate::{
    engine::choice::Choices,
    fuzz::{
        Verdict, broken,
        config::{self, converse},
        violation::ensure,
    },
};

const SCHEMAS: [&str; 6] = [
    r#"{"type":"object","properties":{"a":false,"b":true}}"#,
    r#"{"type":"object","properties":{"a":{"prefixItems":[{"type":"string"}]}}}"#,
    r#"{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"a":{"items":[{"type":"string"}]}}}"#,
    r##"{"type":"object","$ref":"#/$defs/missing"}"##,
    r#"{"type":"array"}"#,
    "{}",
];

#[derive(Debug)]
struct Declared {
    class: Option<Class>,
    /// The places of a nested loop's tools.
    lends: Option<Vec<usize>>,
}

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    if choices.chance("odd declaration", 50) {
        return config::catalog(&odd_declaration(choices));
    }
    let count = 1 + choices.vary("tools", 8);
    let declared: Vec<_> = (0..count).map(|_| declared(choices, count)).collect();
    let tools: Result<Vec<_>, _> = declared.iter().enumerate().map(tool).collect();
    let catalog = tools.and_then(Catalog::new);
    let catalog = catalog.map_err(|error| broken("catalog-verdict", "", error))?;

    let expected: Vec<_> = (0..count).map(|place| annotations(&declared, place)).collect();
    let only_reads = expected.iter().all(|it| it["readOnlyHint"] == true);
    ensure!(catalog.is_read_only() == only_reads, "catalog-altered", "{declared:?} is misjudged");
    let sent = converse(Loop::new(catalog))?.0.unwrap_or_default();
    let told: Vec<_> =
        (0..count).map(|place| sent["tools"][place]["annotations"].clone()).collect();
    ensure!(told == expected, "catalog-altered", "{declared:?} is announced as {told:?}");
    Ok(())
}

fn odd_declaration(choices: &mut Choices<'_>) -> Vec<Value> {
    let mut tool =
        json!({ "name": "a", "inputSchema": { "type": "object" }, "input": { "a": [1] } });
    let (field, value) = match choices.vary("oddity", 8) {
        0 => ("name", "x".repeat(choices.one_of("length", [128, 129, 0])).into()),
        1 | 2 => ("name", choices.one_of("name", ["Az09_-.", "a b", "a/b", "é", "a:b"]).into()),
        3 => return vec![tool.clone(), json!({ "name": "b", "nested": [] }), tool],
        4 => ("nested", json!(["a", "b"])),
        _ => ("inputSchema", choices.one_of("schema", SCHEMAS).parse().unwrap_or_default()),
    };
    tool[field] = value;
    vec![tool]
}

fn declared(choices: &mut Choices<'_>, count: usize) -> Declared {
    if choices.chance("nested", 50) {
        let lends = (0..choices.vary("lends", 3)).map(|_| choices.vary("tool", count));
        let lends = Some(lends.collect());
        let class = (choices.vary("commits", 8) == 7).then_some(Class::Commit);
        return Declared { class, lends };
    }
    let classes = [Some(Class::Read), Some(Class::Preview), None, Some(Class::Commit)];
    Declared { class: choices.one_of("class", classes), lends: None }
}

fn tool((place, declared): (usize, &Declared)) -> Result<Tool, samploop::policy::CatalogError> {
    let name = |place: &usize| format!("tool_{place}");
    let tool = match &declared.lends {
        Some(lends) => {
            let names: Vec<_> = lends.iter().map(name).collect();
            Tool::nested(&name(&place), "", &names.iter().map(String::as_str).collect::<Vec<_>>())?
        }
        None => Tool::new(&name(&place), "", &json!({ "type": "object" }))?,
    };
    Ok(declared.class.into_iter().fold(tool, Tool::class))
}

fn annotations(declared: &[Declared], place: usize) -> Value {
    let (mut reached, mut unvisited) = (BTreeSet::new(), vec![place]);
    while let Some(place) = unvisited.pop() {
        if reached.insert(place) {
            unvisited.extend(declared[place].lends.iter().flatten());
        }
    }
    let reached = reached.iter().map(|&place| &declared[place]);
    let stated = reached.filter(|it| it.lends.is_none() || it.class.is_some());
    let classes: Vec<_> = stated.map(|it| it.class).collect();
    if classes.contains(&Some(Class::Commit)) {
        json!({ "destructiveHint": true })
    } else if classes.contains(&None) {
        Value::Null
    } else {
        json!({ "readOnlyHint": true })
    }
}
