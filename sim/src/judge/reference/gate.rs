//! What a client's gate should make of a request and its reply, given the rules that they break.

use samploop::{
    admit::{Level, Rule},
    gate::{Limits, Model},
};
use serde_json::Value;

use super::{Broken, blocks, holds, list};

// From the specification, so that the library's own constants are checked too.
const DENIED: i32 = -1;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL: i32 = -32603;

/// The code to refuse `params` with, or else what to sample if that is not `params` as they came.
pub fn gate(params: &Value, broken: &Broken, limits: &Limits) -> Result<Option<Value>, i32> {
    match first_must(broken) {
        Some(Rule::MissingSamplingCapability) => return Err(METHOD_NOT_FOUND),
        Some(_) => return Err(INVALID_PARAMS),
        None => {}
    }
    let (mode, offered) = (&params["toolChoice"]["mode"], list(&params["tools"]));
    let allowed: Vec<_> = offered.iter().filter(|tool| allows(limits, tool)).collect();
    let withheld = allowed.len() < offered.len();
    let rounds =
        list(&params["messages"]).iter().filter(|message| holds(message, "tool_use")).count();
    let runaway =
        rounds as u64 >= limits.max_rounds && params["tools"].is_array() && mode != "none";
    if runaway || (withheld && allowed.is_empty() && mode == "required") {
        return Err(DENIED);
    }
    let tokens = params["maxTokens"].as_f64().unwrap_or(0.0) as u64;
    Ok((withheld || tokens > limits.max_tokens).then(|| {
        let mut sampled = params.clone();
        sampled["maxTokens"] = tokens.min(limits.max_tokens).into();
        if withheld {
            sampled["tools"] = allowed.into_iter().cloned().collect();
        }
        sampled
    }))
}

/// The code to refuse `result` with, if any.
pub fn review(result: &Value, broken: &Broken, limits: &Limits) -> Result<(), i32> {
    let mut uses = blocks(result).iter().filter(|block| block["type"] == "tool_use");
    match first_must(broken) {
        Some(_) => Err(INTERNAL),
        None if uses.all(|tool_use| allows(limits, tool_use)) => Ok(()),
        None => Err(DENIED),
    }
}

/// The best of the models that the first useful hint names. The earlier wins a tie.
pub fn model<'a>(params: &Value, models: &'a [Model]) -> Option<&'a str> {
    let preferences = &params["modelPreferences"];
    let named = |hint: &Value| {
        let hint = hint["name"].as_str()?;
        let named: Vec<_> = models.iter().filter(|model| model.name.contains(hint)).collect();
        (!named.is_empty()).then_some(named)
    };
    let candidates = list(&preferences["hints"]).iter().find_map(named);
    let weigh = |key, score: f64| preferences[key].as_f64().unwrap_or(0.0) * score;
    let score = |model: &Model| {
        weigh("costPriority", model.cheapness)
            + weigh("speedPriority", model.speed)
            + weigh("intelligencePriority", model.intelligence)
    };
    let best = candidates.unwrap_or(models.iter().collect()).into_iter();
    Some(&best.reduce(|best, next| if score(next) > score(best) { next } else { best })?.name)
}

fn first_must(broken: &Broken) -> Option<Rule> {
    broken.iter().find(|(_, level)| *level == Level::Must).map(|&(rule, _)| rule)
}

fn allows(limits: &Limits, tool: &Value) -> bool {
    limits.allowed_tools.as_ref().is_none_or(|names| names.iter().any(|name| tool["name"] == *name))
}
