//! The reference tools, as plain functions.

use samploop::ToolResult;

pub const SUM_VALUES: &str = "sum_values";
pub const LOOKUP_FACT: &str = "lookup_fact";

const FACTS: [(&str, &str); 3] =
    [("rate", "0.2"), ("boiling_point_c", "100"), ("capital_of_france", "Paris")];

pub fn sum_values(values: &[f64]) -> ToolResult {
    // Folded from zero, since the sum of no floats is `-0`.
    let sum = values.iter().fold(0.0, |sum, value| sum + value);
    if sum.is_finite() {
        ToolResult::Text(sum.to_string())
    } else {
        ToolResult::Error("the sum is too large".into())
    }
}

pub fn lookup_fact(key: &str) -> ToolResult {
    match FACTS.iter().find(|(name, _)| *name == key) {
        Some((_, fact)) => ToolResult::Text((*fact).into()),
        None => ToolResult::Error(format!("no fact named {key}")),
    }
}
