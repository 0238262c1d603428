//! The simulator's own server: one tool of each kind.

use std::rc::Rc;

use samploop::{
    Class, Loop, Policy, Tool,
    machine::ModelPreferences,
    policy::{CatalogError, Redactor},
};
use serde_json::{Value, json};

use super::Scenario;
use crate::actors::{ToolSpec, tools::SECRET_PATTERN};

pub(crate) const CATALOGS: &[&[&str]] = &[
    &["sum_values", "lookup_fact"],
    &["sum_values"],
    &["sum_values", "fetch_page", "read_record"],
    &["lookup_fact", "draft_change", "apply_change"],
    &["fetch_page", "apply_change"],
    &["apply_change"],
    &["sum_values", "lookup_fact", "consult"],
    &["sum_values", "lookup_fact", "fetch_page", "apply_change", "consult", "delegate"],
    &[
        "sum_values",
        "lookup_fact",
        "fetch_page",
        "read_record",
        "draft_change",
        "apply_change",
        "consult",
        "delegate",
    ],
];

/// What [`config`] sets, as it has to appear in each request.
pub(crate) const SETTINGS: [(&str, &str); 4] = [
    ("systemPrompt", r#""Be \"brief\".""#),
    ("temperature", "0.5"),
    ("stopSequences", r#"["END"]"#),
    ("modelPreferences", r#"{"costPriority":1.0,"hints":[{"name":"small"}],"speedPriority":0.25}"#),
];

/// The messages of a seeded run, before its prompt. Their id is the model's first.
pub(crate) const HISTORY: &str = concat!(
    r#"[{"role":"assistant","content":[{"type":"tool_use","id":"call_0","name":"retired_tool","input":{}}]},"#,
    r#"{"role":"user","content":[{"type":"tool_result","toolUseId":"call_0","content":[]}]}]"#,
);

pub(crate) const FALLBACK_PREFIX: &str = "Without tools: ";
pub(crate) const FALLBACK_ANSWER: &str = "No answer was approved.";

pub(crate) fn authorizes(principal: &str, tool: &str) -> bool {
    tool != "read_record" || principal == "user-1"
}

pub(super) fn policy() -> Policy {
    let mut policy = Policy::default();
    policy.redactor = Redactor::new([SECRET_PATTERN]).unwrap_or_default();
    (policy.version, policy.owner) = ("simulated".into(), "the simulator".into());
    policy
}

pub(super) fn config(config: Loop, scenario: &Scenario) -> Loop {
    let config = config
        .with_tool_choice(scenario.mode)
        .with_authorizer(|call| authorizes(call.principal(), call.tool()));
    let config = if scenario.approver { config.with_approval() } else { config };
    if !scenario.settings {
        return config.with_temperature(f64::NAN);
    }
    let preferences = ModelPreferences {
        hints: vec!["small".into()],
        cost: Some(2.0),
        speed: Some(0.25),
        intelligence: Some(f64::NAN),
    };
    config
        .with_system_prompt("Be \"brief\".")
        .with_temperature(0.5)
        .with_stop_sequences(&["END"])
        .with_model_preferences(&preferences)
}

pub(super) fn tools() -> Result<Vec<(Rc<ToolSpec>, Tool)>, CatalogError> {
    let one = |key: &str, schema: Value| json!({ "type": "object", "properties": { key: schema }, "required": [key], "additionalProperties": false });
    let text = || json!({ "type": "string" });
    let change = json!({
        "type": "object",
        "properties": { "kind": { "enum": ["add", "remove"] }, "amount": { "$ref": "#/$defs/amount" } },
        "required": ["kind", "amount"],
        "$defs": { "amount": { "type": "integer", "minimum": 1, "maximum": 9 } },
    });
    let lends = |names: &[&str]| Some(names.iter().map(|&name| name.into()).collect());
    let read = |spec: &mut ToolSpec| spec.class = Some(Class::Read);
    let numbers = json!({ "type": "array", "items": { "type": "number" } });
    [
        declare("sum_values", "Add numbers", one("values", numbers), read),
        declare("lookup_fact", "Read one stored fact", one("key", text()), read),
        declare("fetch_page", "Read a page", one("page", text()), |spec| {
            (spec.trusted, spec.cost) = (false, 20)
        }),
        declare(
            "read_record",
            "Read a record",
            one("id", json!({ "type": "string", "pattern": "^R-[0-9]+$" })),
            read,
        ),
        declare("draft_change", "Draft a change", change.clone(), |spec| {
            (spec.class, spec.exclusive, spec.max_calls) = (Some(Class::Preview), true, Some(2))
        }),
        declare("apply_change", "Apply a change", change, |spec| {
            (spec.class, spec.cost) = (Some(Class::Commit), 10)
        }),
        declare("consult", "Ask a helper", one("prompt", text()), |spec| {
            (spec.exclusive, spec.nested) = (true, lends(&["sum_values", "lookup_fact"]))
        }),
        // It lends `consult` without `lookup_fact`, which the inner loop must then lack too.
        declare("delegate", "Hand work on", one("prompt", text()), |spec| {
            (spec.exclusive, spec.cost, spec.nested) = (
                true,
                10,
                lends(&["sum_values", "fetch_page", "delegate", "consult", "apply_change"]),
            );
        }),
    ]
    .into_iter()
    .collect()
}

fn declare(
    name: &str,
    description: &str,
    schema: Value,
    adjust: impl FnOnce(&mut ToolSpec),
) -> Result<(Rc<ToolSpec>, Tool), CatalogError> {
    let mut spec = ToolSpec::from_definition(&format!(
        r#"{{"name":"{name}","description":"{description}","inputSchema":{schema}}}"#
    ));
    adjust(&mut spec);
    let mut tool = match &spec.nested {
        Some(lent) => Tool::nested(
            name,
            description,
            &lent.iter().map(|name| name.as_str()).collect::<Vec<_>>(),
        )?,
        None => {
            let tool = Tool::new(name, description, &schema)?;
            let tool = if spec.trusted { tool.trusted() } else { tool };
            if spec.exclusive { tool.exclusive() } else { tool }
        }
    };
    if let Some(max_calls) = spec.max_calls {
        tool = tool.max_calls(max_calls);
    }
    if let Some(class) = spec.class {
        tool = tool.class(class);
    }
    let tool = tool.cost(spec.cost);
    Ok((Rc::new(spec), tool))
}
