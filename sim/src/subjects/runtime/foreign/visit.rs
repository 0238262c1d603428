//! A well-behaved client of a user's server, outside any seed.

use anyhow::{bail, ensure};
use samploop::protocol::{Revision, SAMPLING_METHOD};
use serde_json::{Value, json};

use super::{AsyncServer, connection::Connection};
use crate::{
    actors::client::{Client, Declared, INITIALIZED, Identity, response},
    judge::runtime::Event,
    subjects::runtime::lines,
    text::clip,
};

/// How many requests without tools, such as for a plan, may come before the loop.
const MAX_PRELIMINARIES: usize = 8;

pub(super) struct Visit<'a> {
    connection: Connection,
    client: Client,
    identity: Identity,
    revision: Revision,
    tool: &'a str,
    /// Of the last call.
    arguments: String,
    /// What the server last sent, or null if it called a played tool or did nothing.
    last: Value,
    /// Whether it has called a played tool.
    pub has_played: bool,
}

impl<'a> Visit<'a> {
    pub fn open(server: &'a AsyncServer, revision: Revision) -> anyhow::Result<Self> {
        let connection = Connection::open(server, None, revision)?;
        let (mut client, identity) = (Client::default(), Declared::Tools.on(revision));
        if !revision.is_stateless() {
            connection.ask(&client.initialize(&identity).1);
            connection.send(INITIALIZED);
        }
        let (arguments, last, has_played) = Default::default();
        let tool = &*server.tool;
        Ok(Self { connection, client, identity, revision, tool, arguments, last, has_played })
    }

    /// The input schema of the outer tool.
    pub fn schema(&mut self) -> anyhow::Result<Value> {
        let Self { tool: outer, revision, .. } = *self;
        self.send(&lines::list_tools(revision));
        let listed = self.last["result"]["tools"].as_array().map_or(&[][..], Vec::as_slice);
        let Some(tool) = listed.iter().find(|tool| tool["name"] == outer) else {
            let names: Vec<_> = listed.iter().map(|tool| &tool["name"]).collect();
            bail!("the server has no tool {outer:?} on {revision}; it lists {}", json!(names));
        };
        Ok(tool["inputSchema"].clone())
    }

    /// Returns whether the server asks the model.
    pub fn call(&mut self, arguments: &Value) -> bool {
        self.arguments = arguments.to_string();
        let (_, line) = self.client.call(&self.identity, self.tool, &self.arguments, &[]);
        self.send(&line);
        self.is_asking()
    }

    /// Answers each request until one has tools, and returns those.
    pub fn offered(&mut self) -> anyhow::Result<Vec<Value>> {
        let outer = self.tool;
        for _ in 0..=MAX_PRELIMINARIES {
            ensure!(
                !self.has_played,
                "{outer} calls `tools.run` before the model has asked; call your own code there"
            );
            match self.request()["params"]["tools"].as_array() {
                Some(tools) if !tools.is_empty() => return Ok(tools.clone()),
                _ if self.is_asking() => {
                    self.reply("endTurn", json!({ "type": "text", "text": "Yes." }));
                }
                _ => break,
            }
        }
        bail!(
            "a call of {outer} with {} leads to no sampling request with tools, but to {}. If it \
             needs other arguments, give them to `arguments`",
            clip(&self.arguments, 300),
            clip(&self.last.to_string(), 300)
        )
    }

    pub fn reply(&mut self, stop: &str, content: Value) {
        let reply =
            json!({ "role": "assistant", "model": "sim", "stopReason": stop, "content": content });
        let line = match self.embedded() {
            None => response(&self.last["id"].to_string(), "result", &reply.to_string()),
            Some((key, _)) => {
                let state = self.last["result"].get("requestState");
                let state = state.map(|state| format!(r#","requestState":{state}"#));
                let responses = format!(r#","inputResponses":{}"#, json!({ key: reply }));
                let more = [&*responses, &state.unwrap_or_default()];
                self.client.call(&self.identity, self.tool, &self.arguments, &more).1
            }
        };
        self.send(&line);
    }

    /// What the server last sent, or the request inside that.
    pub fn request(&self) -> &Value {
        self.embedded().map_or(&self.last, |(_, request)| request)
    }

    fn is_asking(&self) -> bool {
        self.request()["method"] == SAMPLING_METHOD
    }

    fn embedded(&self) -> Option<(&String, &Value)> {
        self.last["result"]["inputRequests"].as_object()?.iter().next()
    }

    fn send(&mut self, line: &str) {
        let events = self.connection.ask(line);
        self.has_played |= events.iter().any(|event| matches!(event, Event::Called { .. }));
        let mut messages = events.iter().filter_map(|event| match event {
            Event::Line(line) => serde_json::from_str::<Value>(line).ok(),
            _ => None,
        });
        self.last = messages.find(|message| message.get("id").is_some()).unwrap_or_default();
    }
}
