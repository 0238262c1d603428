//! Learns from one call what a user's server offers.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, bail};
use jsonschema::Validator;
use samploop::{Catalog, Tool, protocol::Revision};
use serde_json::{Value, json};

use super::{AsyncServer, connection::Connection};
use crate::{
    actors::{
        client::{Client, Declared, INITIALIZED, response},
        inputs::Inputs,
    },
    judge::runtime::Event,
    subjects::runtime::lines,
    text::clip,
};

/// What a server has shown of itself.
pub(crate) struct Study {
    pub catalog: Catalog,
    /// Whether its loop calls [`Tools`](super::Tools).
    pub uses_played_tools: bool,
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
        let connection = Connection::open(server, None, revision)?;
        let (mut client, outer) = (Client::default(), &*server.tool);
        let identity = Declared::Tools.on(revision);
        if !revision.is_stateless() {
            connection.ask(&client.initialize(&identity).1);
            connection.send(INITIALIZED);
        }
        let listed = message(&connection.ask(&lines::list_tools(revision)));
        let listed = listed["result"]["tools"].as_array().map_or(&[][..], Vec::as_slice);
        let Some(tool) = listed.iter().find(|tool| tool["name"] == outer) else {
            let names: Vec<_> = listed.iter().map(|tool| &tool["name"]).collect();
            bail!("the server has no tool {outer:?} on {revision}; it lists {}", json!(names));
        };
        let arguments = Arguments::of(&tool["inputSchema"]).with_context(|| {
            format!("no valid arguments could be made for {outer}; add `examples` to its schema")
        })?;

        let written = arguments.with_prompt("task 0: Go.").to_string();
        let first = message(&connection.ask(&client.call(&identity, outer, &written, &[]).1));
        let embedded =
            first["result"]["inputRequests"].as_object().and_then(|all| all.iter().next());
        let request = embedded.map_or(&first, |(_, request)| request);
        let Some(offered) = request["params"]["tools"].as_array().filter(|tools| !tools.is_empty())
        else {
            bail!(
                "a call of {outer} leads to no sampling request with tools, but to {}",
                clip(&first.to_string(), 300)
            );
        };
        let (mut tools, mut schemas, mut uses) = (Vec::new(), BTreeMap::new(), Vec::new());
        for tool in offered {
            let (name, schema) = (tool["name"].as_str().unwrap_or_default(), &tool["inputSchema"]);
            tools.push(Tool::new(name, "", schema)?.trusted());
            schemas.insert(
                name.into(),
                jsonschema::options()
                    .offline()
                    .build(schema)
                    .map_err(|error| anyhow::anyhow!("{name}: {error}"))?,
            );
            let input = Inputs::of(schema)
                .valid
                .first()
                .and_then(|input| serde_json::from_str::<Value>(input).ok());
            uses.push(json!({ "type": "tool_use", "id": name, "name": name, "input": input }));
        }

        let reply = json!({ "role": "assistant", "model": "sim", "stopReason": "toolUse", "content": uses });
        let line = match embedded {
            None => response(&first["id"].to_string(), "result", &reply.to_string()),
            Some((key, _)) => {
                let state = first["result"]
                    .get("requestState")
                    .map(|state| format!(r#","requestState":{state}"#));
                let responses = format!(r#","inputResponses":{}"#, json!({ key: reply }));
                client.call(&identity, outer, &written, &[&responses, &state.unwrap_or_default()]).1
            }
        };
        let events = connection.ask(&line);
        let uses_played_tools = events.iter().any(|event| matches!(event, Event::Called { .. }));
        Ok(Self {
            catalog: Catalog::new(tools)?,
            uses_played_tools,
            schemas: schemas.into(),
            tool: server.tool.clone(),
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

/// The first request or response in `events`.
fn message(events: &[Event]) -> Value {
    let mut messages = events.iter().filter_map(|event| match event {
        Event::Line(line) => serde_json::from_str::<Value>(line).ok(),
        _ => None,
    });
    messages.find(|message| message.get("id").is_some()).unwrap_or_default()
}
