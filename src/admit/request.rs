//! Admission of a sampling request.

use super::{
    Context, Finding, History,
    finding::{Findings, Quote, report},
};
use crate::protocol::{DEPTH_KEY, Json, Kind, Revision};

/// Every rule that the `params` of a sampling request break, first blocker first.
pub fn request(params: Json<'_>, context: &Context<'_>) -> Vec<Finding> {
    continuation(params, context, &mut History::default(), 0)
}

/// Like [`request`], when `history` has already admitted the first `known` of these messages and
/// any that were left out before them. Only the rest are read, and added to `history`.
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
    ]);

    findings.required(params, "messages", messages, Kind::Array);
    history.extend(messages.items().skip(known), context, &mut findings);
    if max_tokens.as_i64().is_none() {
        findings.mistyped(params, "maxTokens", max_tokens, "an integer");
    }
    findings.tools(tools, choice);
    findings.optional("_meta", meta, Kind::Object);
    findings.optional("systemPrompt", system, Kind::String);
    findings.optional("temperature", temperature, Kind::Number);
    findings.optional("metadata", metadata, Kind::Object);
    findings.optional("stopSequences", stops, Kind::Array);
    for stop in stops.items() {
        findings.optional("a stop sequence", stop, Kind::String);
    }
    if findings.optional("modelPreferences", preferences, Kind::Object) {
        findings.preferences(preferences);
    }
    findings.one_of("includeContext", include, ["none", "thisServer", "allServers"]);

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

impl Findings {
    fn tools(&mut self, tools: Json<'_>, choice: Json<'_>) {
        self.optional("toolChoice", choice, Kind::Object);
        self.one_of("mode", choice.get("mode"), ["auto", "required", "none"]);
        self.optional("tools", tools, Kind::Array);
        for tool in tools.items() {
            if self.optional("a tool", tool, Kind::Object) {
                let [name, description, schema] =
                    tool.fields(["name", "description", "inputSchema"]);
                self.required(tool, "name", name, Kind::String);
                self.optional("description", description, Kind::String);
                if self.required(tool, "inputSchema", schema, Kind::Object)
                    && !schema.get("type").is("object")
                {
                    self.mistyped(
                        schema,
                        "the type of inputSchema",
                        schema.get("type"),
                        r#""object""#,
                    );
                }
            }
        }
    }

    fn preferences(&mut self, preferences: Json<'_>) {
        for name in ["costPriority", "speedPriority", "intelligencePriority"] {
            let priority = preferences.get(name);
            if priority.exists()
                && !priority.raw().parse().is_ok_and(|value: f64| (0.0..=1.0).contains(&value))
            {
                self.mistyped(preferences, name, priority, "a number from 0 to 1");
            }
        }
        let hints = preferences.get("hints");
        self.optional("hints", hints, Kind::Array);
        for hint in hints.items() {
            self.optional("a hint", hint, Kind::Object);
            self.optional("a hint's name", hint.get("name"), Kind::String);
        }
    }
}
