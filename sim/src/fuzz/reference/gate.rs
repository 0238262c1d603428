//! What a client's gate should make of a request and its reply, given the rules that they break.

use samploop::{
    admit::{Level, Rule},
    gate::Limits,
    protocol::RpcError,
};
use serde_json::Value;

use super::{Broken, blocks, holds, list};

/// The code to refuse `params` with, or else what to sample if that is not `params` as they came.
pub fn gate(params: &Value, broken: &Broken, limits: &Limits) -> Result<Option<Value>, i32> {
    match first_must(broken) {
        Some(Rule::MissingSamplingCapability) => return Err(RpcError::METHOD_NOT_FOUND),
        Some(_) => return Err(RpcError::INVALID_PARAMS),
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
        return Err(RpcError::DENIED);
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
        Some(_) => Err(RpcError::INTERNAL),
        None if uses.all(|tool_use| allows(limits, tool_use)) => Ok(()),
        None => Err(RpcError::DENIED),
    }
}

fn first_must(broken: &Broken) -> Option<Rule> {
    broken.iter().find(|(_, level)| *level == Level::Must).map(|&(rule, _)| rule)
}

fn allows(limits: &Limits, tool: &Value) -> bool {
    limits.allowed_tools.as_ref().is_none_or(|names| names.iter().any(|name| tool["name"] == *name))
}
