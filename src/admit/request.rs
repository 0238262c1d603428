//! Admission of a sampling request.

use super::{
    Context, Finding, History,
    fields::{self, Type},
    finding::{Findings, Quote, report},
};
use crate::protocol::{DEPTH_KEY, Json, Kind, Revision};

/// Every rule that the `params` of a sampling request break, first blocker first.
pub fn request(params: Json<'_>, context: &Context<'_>) -> Vec<Finding> {
    continuation(params, context, &mut History::default(), 0)
}

/// Like [`request`], when `history` has already admitted the first `known` of these messages and
/// any that were left out before them. Only the rest are read, and added to `history`.
#[doc(hidden)]
pub fn continuation(
    params: Json<'_>,
    context: &Context<'_>,
    history: &mut History,
    known: usize,
) -> Vec<Finding> {
    let mut findings = Findings::default();
    if !findings.required(params, "params", params, Kind::Object) {
        return findings.sorted();
    }
    let [
        messages,
        max_tokens,
        tools,
        choice,
        meta,
        system,
        temperature,
        stops,
        preferences,
        metadata,
        include,
        task,
    ] = params.fields([
        "messages",
        "maxTokens",
        "tools",
        "toolChoice",
        "_meta",
        "systemPrompt",
        "temperature",
        "stopSequences",
        "modelPreferences",
        "metadata",
        "includeContext",
        "task",
    ]);

    findings.required(params, "messages", messages, Kind::Array);
    history.extend(messages.items().skip(known), context, &mut findings);
    if max_tokens.as_i64().is_none() {
        findings.mistyped(params, "maxTokens", max_tokens, "an integer");
    }
    findings.tools(tools, context.revision);
    findings.optional("toolChoice", choice, Kind::Object);
    findings.typed("mode", choice.get("mode"), &fields::MODE);
    findings.optional("_meta", meta, Kind::Object);
    findings.optional("systemPrompt", system, Kind::String);
    findings.optional("temperature", temperature, Kind::Number);
    findings.optional("metadata", metadata, Kind::Object);
    findings.typed("stopSequences", stops, &fields::TEXTS);
    findings.typed("modelPreferences", preferences, &fields::PREFERENCES);
    findings.typed("includeContext", include, &fields::CONTEXT);
    if context.revision == Some(Revision::V2025_11_25) {
        findings.typed("task", task, &fields::TASK);
        findings.typed("progressToken", meta.get("progressToken"), &Type::Id);
    }

    let tool_field = [tools, choice].into_iter().find(|field| field.exists());
    if let Some(field) = tool_field {
        findings.needs_tools_revision(field, "tools", context.revision);
    }
    if let Some(declared) = context.capabilities {
        if !declared.sampling {
            report!(
                findings,
                MissingSamplingCapability,
                Must,
                params,
                "the client did not declare sampling"
            );
        }
        if let Some(field) = tool_field.filter(|_| !declared.tools) {
            report!(
                findings,
                MissingToolsCapability,
                Must,
                field,
                "the client did not declare sampling.tools"
            );
        }
        let asks = include.is("thisServer") || include.is("allServers");
        if asks && !declared.context && context.revision.is_some_and(Revision::has_tools) {
            report!(
                findings,
                ContextWithoutCapability,
                Should,
                include,
                "the client did not declare sampling.context"
            );
        }
    }

    if let Some(policy) = context.policy {
        let above = |value: Json<'_>, max: u64| {
            value.as_i64().is_some_and(|value| i128::from(value) > max.into())
        };
        let (max, depth) = (policy.budget.max_tokens_per_request, meta.get(DEPTH_KEY));
        if above(max_tokens, max) {
            report!(
                findings,
                TokenBudget,
                Policy,
                max_tokens,
                "maxTokens is {}; max_tokens_per_request is {max}",
                Quote(max_tokens)
            );
        }
        let max = policy.budget.max_depth;
        if above(depth, max) {
            report!(
                findings,
                DepthBudget,
                Policy,
                depth,
                "this loop is at depth {}; max_depth is {max}",
                Quote(depth)
            );
        }
    }
    findings.sorted()
}
