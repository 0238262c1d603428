//! The simulator's own server: one tool of each kind.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use compact_str::CompactString;
use samploop::{
    Call, Class, Loop, Policy, Tool,
    machine::ModelPreferences,
    policy::{CatalogError, Redactor},
};
use serde_json::{Value, json};

use super::{Exposure, LABEL, Past, Revocation, Scenario};
use crate::actors::{ToolSpec, numbered, tools::SECRET_PATTERN};

/// A catalog whose loops can nest without end.
pub(crate) const NESTING: &[&str] =
    &["sum_values", "lookup_fact", "fetch_page", "apply_change", "consult", "delegate"];

pub(crate) const CATALOGS: &[&[&str]] = &[
    &["sum_values", "lookup_fact"],
    &["sum_values"],
    &["sum_values", "fetch_page", "read_record"],
    &["lookup_fact", "draft_change", "apply_change"],
    &["fetch_page", "apply_change"],
    &["apply_change"],
    &["sum_values", "lookup_fact", "consult"],
    NESTING,
    &["fetch_page", "send_refund", "apply_change"],
    &[
        "sum_values",
        "lookup_fact",
        "fetch_page",
        "read_record",
        "draft_change",
        "apply_change",
        "send_refund",
        "consult",
        "delegate",
    ],
];

/// For a server whose user has to be asked about something.
pub(crate) const WITH_COMMITS: &[&[&str]] = &[
    &["apply_change"],
    &["fetch_page", "send_refund"],
    &["sum_values", "fetch_page", "apply_change", "send_refund"],
    &[
        "fetch_page",
        "apply_change",
        "send_refund",
        "consult",
        "delegate",
        "sum_values",
        "lookup_fact",
    ],
];

/// What [`config`] sets, as it has to appear in each request.
pub(crate) const SETTINGS: [(&str, &str); 4] = [
    ("systemPrompt", r#""Be \"brief\".""#),
    ("temperature", "0.5"),
    ("stopSequences", r#"["END"]"#),
    ("modelPreferences", r#"{"costPriority":1.0,"hints":[{"name":"small"}],"speedPriority":0.25}"#),
];

/// The messages of a seeded run, before its prompt.
#[derive(Clone)]
pub(crate) struct History {
    /// As a JSON array.
    pub messages: String,
    pub count: usize,
    /// Those of its tool uses, which are also the model's first.
    pub ids: Vec<CompactString>,
    pub exposure: Exposure,
}

impl History {
    pub fn of(scenario: &Scenario) -> Option<Self> {
        const TALK: &str = concat!(
            r#"{"role":"user","content":{"type":"text","text":"Hello, ID."}},"#,
            r#"{"role":"assistant","content":[{"type":"text","text":"Hello."}]}"#,
        );
        const ROUND: &str = concat!(
            r#"{"role":"assistant","content":[{"type":"tool_use","id":"ID","name":"retired_tool","input":{}}]},"#,
            r#"{"role":"user","content":[{"type":"tool_result","toolUseId":"ID","content":[]}]}"#,
        );
        let last = scenario.seeded_history.then_some(scenario.extra_rounds)?;
        let ids: Vec<_> = (0..=last).map(|round| numbered("call_", round)).collect();
        let round = if scenario.history_is_talk { TALK } else { ROUND };
        let mut rounds: Vec<_> = ids.iter().map(|id| round.replace("ID", id)).collect();
        let is_labelled = scenario.past == Past::Labelled;
        if is_labelled {
            rounds[0] =
                rounds[0].replacen(r#""assistant","#, &format!(r#""assistant",{LABEL},"#), 1);
        }
        Some(Self {
            messages: format!("[{}]", rounds.join(",")),
            count: 2 * rounds.len(),
            exposure: scenario.past.exposure(is_labelled || !scenario.history_is_talk),
            ids: if scenario.history_is_talk { Vec::new() } else { ids },
        })
    }
}

pub(crate) const FALLBACK_PREFIX: &str = "Without tools: ";
pub(crate) const FALLBACK_ANSWER: &str = "No answer was approved.";

/// Who may call what, and when.
#[derive(Clone)]
pub(super) struct Authorizer {
    pub revocation: Option<Revocation>,
    pub clock: Arc<AtomicU64>,
}

impl Authorizer {
    pub fn allows(&self, principal: &str, tool: &str, input: &str) -> bool {
        (tool != "read_record" || principal == "user-1") && self.revoked(input).is_none()
    }

    fn revoked(&self, input: &str) -> Option<&Revocation> {
        let revocation = self.revocation.as_ref()?;
        // By its digits, which stay as they are when JSON is written in another way.
        let is_chosen =
            || input.bytes().filter(u8::is_ascii_digit).map(u64::from).sum::<u64>() % 2 == 1;
        let is_due = revocation.during.contains(&self.clock.load(Relaxed));
        (is_due && (!revocation.by_input || is_chosen())).then_some(revocation)
    }

    /// As the loop meets it.
    fn decide(&self, call: &Call) -> bool {
        if self.revoked(call.input()).is_some_and(|revocation| revocation.by_panicking) {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("the authorizer failed"));
        }
        self.allows(call.principal(), call.tool(), call.input())
    }
}

pub(super) fn policy() -> Policy {
    let mut policy = Policy::default();
    policy.redactor = Redactor::new([SECRET_PATTERN]).unwrap_or_default();
    (policy.version, policy.owner) = ("simulated".into(), "the simulator".into());
    policy
}

pub(super) fn config(config: Loop, scenario: &Scenario, authorizer: Authorizer) -> Loop {
    let config =
        config.with_tool_choice(scenario.mode).with_authorizer(move |call| authorizer.decide(call));
    let config = if scenario.approver { config.with_approval() } else { config };
    let config = if scenario.elicits { config.with_elicitation() } else { config };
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
    // Whoever approves it must not be shown less than it says.
    let reasons =
        ["broken", "late\n\u{202e}Input: {}\u{2028}\u{200b}\u{85}\u{e0041}\u{fe01}\u{3164}"];
    let refund = one("reason", json!({ "type": "string", "examples": reasons }));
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
        declare("send_refund", "Refund an order", refund, |spec| {
            (spec.class, spec.asks_after_untrusted, spec.max_calls) =
                (Some(Class::Commit), true, Some(6))
        }),
        declare("consult", "Ask a helper", one("prompt", text()), |spec| {
            (spec.exclusive, spec.max_calls) = (true, Some(2));
            spec.nested = lends(&["sum_values", "lookup_fact"]);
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

/// One of as many tools as a scenario wants. Their traits combine in every way, and every third has
/// a name of the greatest length, which differs from the others' only at its end.
pub(super) fn extra_tool(number: usize) -> Result<(Rc<ToolSpec>, Tool), CatalogError> {
    let name = match number % 3 {
        2 => format!("extra.{number:_>122}"),
        _ => format!("extra_{}", (number * 7919) % 10_007),
    };
    let key = format!("key_{number}");
    let schema = json!({ "type": "object", "properties": { &key: { "type": "integer" } }, "required": [key] });
    declare(&name, "One of many", schema, |spec| {
        spec.class =
            [Some(Class::Read), None, Some(Class::Preview), None, Some(Class::Commit)][number % 5];
        spec.trusted = number % 7 != 4;
        spec.exclusive = number % 11 == 3;
        spec.asks_after_untrusted = number % 2 == 1;
        spec.max_calls = (number % 4 == 1).then_some(number as u64 % 3);
    })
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
    if spec.asks_after_untrusted {
        tool = tool.ask_after_untrusted();
    }
    let tool = tool.cost(spec.cost);
    Ok((Rc::new(spec), tool))
}
