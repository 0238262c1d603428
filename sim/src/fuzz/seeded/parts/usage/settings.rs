//! Settings at the ends of their ranges, and those that replace earlier ones.

use samploop::{
    Catalog, Loop, Policy, Run, Task,
    machine::ModelPreferences,
    protocol::{Peer, Revision},
};
use serde_json::json;

use super::{
    driver::{Driver, RUN},
    refused, same,
};
use crate::{
    engine::choice::Choices,
    fuzz::{Verdict, config::least_value, reference::defaults, transcript::STRICT},
};

/// Each line of a policy file, and another for the same key.
const LINES: [[&str; 2]; 6] = [
    ["name = 'a'", "name = 'b'"],
    ["owner = 'c'", "owner = 'd'"],
    ["audit_payloads = true", "audit_payloads = false"],
    ["extra_stop_reasons = ['e']", "extra_stop_reasons = []"],
    ["sensitive.patterns = []", "sensitive = {}"],
    ["budget.max_depth = 7", "budget.max_depth = 9"],
];

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    match choices.vary("settings", 4) {
        0 => least_values(),
        1 => second_file(choices),
        _ => fields(choices),
    }
}

fn least_values() -> Verdict {
    let policy = defaults::policy();
    for key in policy["budget"].as_object().into_iter().flat_map(|budget| budget.keys()) {
        let read = |value| Policy::default().with_toml(&format!("budget.{key} = {value}")).err();
        let too_low = (least_value(key) == 1).then(|| format!("budget.{key} must be at least 1"));
        same(key, read(0).map(|error| error.to_string()), too_low)?;
        same(key, read(1).map(|error| error.to_string()), None)?;
    }
    Ok(())
}

/// It replaces what it states, and nothing else.
fn second_file(choices: &mut Choices<'_>) -> Verdict {
    let stated = LINES.map(|_| choices.vary("stated", 2));
    let file = |line: &dyn Fn(usize) -> &'static str| [0, 1, 2, 3, 4, 5].map(line).join("\n");
    let mut first = Policy::from_toml(&file(&|at| LINES[at][0])).map_err(refused)?;
    first.redactor = STRICT.redactor.clone();
    let second = first.with_toml(&file(&|at| if stated[at] == 1 { LINES[at][1] } else { "" }));
    let second = second.map_err(refused)?;
    let is_new = [
        *second.version != *"a",
        *second.owner != *"c",
        !second.audit_payloads,
        second.extra_stop_reasons.is_empty(),
        second.redactor.patterns().is_empty(),
        second.budget.max_depth != 7,
    ];
    same("what a second file changes", is_new.map(usize::from), stated)
}

fn fields(choices: &mut Choices<'_>) -> Verdict {
    let priorities = [
        (Some(0.5), Some(0.5)),
        (Some(-0.5), Some(0.0)),
        (Some(f64::INFINITY), Some(1.0)),
        (Some(f64::NAN), None),
        (None, None),
    ];
    let [cost, speed, intelligence] = [(); 3].map(|()| choices.one_of("priority", priorities));
    let hints = vec!["b".into(), "a".into()];
    let preferences =
        ModelPreferences { hints, cost: cost.0, speed: speed.0, intelligence: intelligence.0 };
    let temperature = choices.one_of("temperature", [1.5, f64::INFINITY, f64::NAN]);
    let config = Loop::new(Catalog::default())
        .with_temperature(0.5)
        .with_temperature(temperature)
        .with_stop_sequences(&["b", "a"])
        .with_model_preferences(&preferences);
    let peer = Peer::with_tools(Revision::V2025_11_25);
    let driver = Driver::of(Run::start(config.into(), Task::new("go"), peer, RUN, 0));

    let mut expected = json!({ "hints": [{ "name": "b" }, { "name": "a" }] });
    for (name, (_, sent)) in [("cost", cost), ("speed", speed), ("intelligence", intelligence)] {
        if let Some(sent) = sent {
            expected[format!("{name}Priority")] = sent.into();
        }
    }
    same("modelPreferences", driver.sent("modelPreferences"), expected)?;
    same("stopSequences", driver.sent("stopSequences"), json!(["b", "a"]))?;
    same("the second temperature", driver.sent("temperature"), json!(temperature))
}
