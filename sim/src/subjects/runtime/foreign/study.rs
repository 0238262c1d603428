//! Learns from a few calls what a user's server offers.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, ensure};
use jsonschema::Validator;
use samploop::{Catalog, Tool, protocol::Revision};
use serde_json::{Value, json};

use super::{AsyncServer, visit::Visit};
use crate::actors::{inputs::Inputs, server::Profile};

const PROMPT: &str = "task 0: Go.";

/// What a server has shown of itself.
pub(crate) struct Study {
    pub catalog: Catalog,
    /// Whether its loop calls [`Tools`](super::Tools).
    pub uses_played_tools: bool,
    /// How many calls it works on at once, if its requests do not show which call they are for.
    pub max_runs: Option<usize>,
    pub(super) schemas: Arc<BTreeMap<String, Validator>>,
    /// The outer tool.
    tool: Arc<str>,
    arguments: Arguments,
}

/// Valid arguments of the outer tool.
struct Arguments {
    plainest: Value,
    /// One that takes any text, if there is one.
    prompt_key: Option<String>,
}

impl Arguments {
    fn of(schema: &Value) -> Option<Self> {
        let plainest: Value = serde_json::from_str(Inputs::of(schema).valid.first()?).ok()?;
        let validator = jsonschema::options().offline().build(schema).ok()?;
        let objects = [&plainest, &schema["properties"]].into_iter().filter_map(Value::as_object);
        let prompt_key = objects.flat_map(|object| object.keys()).find(|&key| {
            let mut arguments = plainest.clone();
            arguments[key] = "task 0: any \"text\", é".repeat(4).into();
            validator.is_valid(&arguments)
        });
        let prompt_key = prompt_key.cloned();
        Some(Self { plainest, prompt_key })
    }

    fn with_prompt(&self, prompt: &str) -> Value {
        let mut arguments = self.plainest.clone();
        if let Some(key) = &self.prompt_key {
            arguments[key] = prompt.into();
        }
        arguments
    }
}

impl Study {
    pub fn of(server: &AsyncServer, revision: Revision) -> anyhow::Result<Self> {
        let mut visit = Visit::open(server, revision)?;
        let (schema, outer) = (visit.schema()?, &server.tool);
        let arguments = match server.arguments.clone() {
            Some(plainest) => Arguments { plainest, prompt_key: None },
            None => Arguments::of(&schema).with_context(|| {
                format!("no valid arguments could be made for {outer}; give some to `arguments`")
            })?,
        };
        let call = arguments.with_prompt(PROMPT);
        visit.call(&call);
        let shows_prompt = |visit: &Visit<'_>| visit.request().to_string().contains(PROMPT);
        let is_first_tagged = shows_prompt(&visit);
        let offered = visit.offered()?;
        let is_tagged = is_first_tagged && shows_prompt(&visit);

        let (mut tools, mut schemas) = (Vec::new(), BTreeMap::new());
        for tool in &offered {
            let (name, schema) = (tool["name"].as_str().unwrap_or_default(), &tool["inputSchema"]);
            tools.push(Tool::new(name, "", schema)?.trusted());
            let validator = jsonschema::options().offline().build(schema);
            let validator = validator.map_err(|error| anyhow::anyhow!("{name}: {error}"))?;
            schemas.insert(name.into(), validator);
        }
        Ok(Self {
            catalog: Catalog::new(tools)?,
            uses_played_tools: uses_played_tools(server, revision, &call, &offered)?,
            max_runs: (!is_tagged).then(|| runs_at_once(server, revision, &call)).transpose()?,
            schemas: schemas.into(),
            tool: outer.clone(),
            arguments,
        })
    }

    /// A message of the client's as the server gets it: a call has the server's tool and arguments.
    pub fn as_sent(&self, text: &str) -> String {
        let mut message: Value = serde_json::from_str(text).unwrap_or_default();
        if message["method"] != "tools/call" || !message["params"].is_object() {
            return text.into();
        }
        let params = &mut message["params"];
        let prompt = params["arguments"].get("prompt").and_then(Value::as_str).unwrap_or_default();
        let arguments = self.arguments.with_prompt(prompt);
        params["arguments"] = arguments;
        params["name"] = (*self.tool).into();
        message.to_string()
    }
}

/// Uses each tool once. Some played and some not would look like results that are made up.
fn uses_played_tools(
    server: &AsyncServer,
    revision: Revision,
    call: &Value,
    offered: &[Value],
) -> anyhow::Result<bool> {
    let (mut is_any_played, mut own) = (false, Vec::new());
    for tool in offered {
        let inputs = Inputs::of(&tool["inputSchema"]).valid;
        let input = inputs.first().and_then(|input| serde_json::from_str::<Value>(input).ok());
        let mut visit = Visit::open(server, revision)?;
        visit.call(call);
        visit.offered()?;
        let used = json!({ "type": "tool_use", "id": "a", "name": tool["name"], "input": input });
        visit.reply("toolUse", json!([used]));
        is_any_played |= visit.has_played;
        let messages = visit.request()["params"]["messages"].as_array();
        let content = messages.and_then(|all| all.last()).map(|last| &last["content"]);
        let result = content.map(|content| content.get(0).unwrap_or(content));
        if result.is_some_and(|it| it["type"] == "tool_result" && it["isError"] != true) {
            own.extend(tool["name"].as_str().filter(|_| !visit.has_played));
        }
    }
    ensure!(
        !is_any_played || own.is_empty(),
        "the loop sends some tools to `tools.run`, but not {}; send all of them, or none",
        own.join(", ")
    );
    Ok(is_any_played)
}

/// A call that waits for a lock would later be taken for the call that held it.
fn runs_at_once(server: &AsyncServer, revision: Revision, call: &Value) -> anyhow::Result<usize> {
    let mut visit = Visit::open(server, revision)?;
    Ok((0..Profile::swarm().max_runs).take_while(|_| visit.call(call)).count())
}
