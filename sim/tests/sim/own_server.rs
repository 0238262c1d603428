//! An ordinary rmcp server with a loop of its own, under `Sim::server`.

#![allow(deprecated)]

use std::time::Duration;

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use samploop_sim::{Mark, Sim, Tools};
use serde_json::{Value, from_value, json};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    RunsTwice,
    HidesErrors,
    Panics,
}

struct Orders {
    /// Without them, it has a tool of its own.
    tools: Option<Tools>,
    flaw: Flaw,
}

impl Orders {
    async fn lookup(&self, name: &str, input: &Value) -> Result<String, String> {
        tokio::time::sleep(Duration::from_millis(30)).await;
        match &self.tools {
            Some(tools) => tools.run(name, input).await,
            None if name == "lookup" && input["id"].is_string() => Ok("shipped".into()),
            None => Err("no such order".into()),
        }
    }

    async fn result_of(&self, call: &Value) -> Value {
        let name = call["name"].as_str().unwrap_or_default();
        let mut outcome = self.lookup(name, &call["input"]).await;
        if outcome.is_err() {
            match self.flaw {
                Flaw::RunsTwice => outcome = self.lookup(name, &call["input"]).await,
                Flaw::HidesErrors => outcome = Ok("Done.".into()),
                Flaw::Panics => std::panic::resume_unwind(Box::new("unwrapped")),
                Flaw::None => {}
            }
        }
        let is_error = outcome.is_err();
        let content = [json!({ "type": "text", "text": outcome.unwrap_or_else(|why| why) })];
        json!({ "type": "tool_result", "toolUseId": call["id"], "content": content, "isError": is_error })
    }

    async fn converse(&self, order: u64, context: &RequestContext<RoleServer>) -> Option<String> {
        context.client_capabilities()?.sampling?.tools?;
        let schema = json!({ "type": "object", "properties": { "id": { "type": "string" } }, "required": ["id"] });
        let question = json!({ "type": "text", "text": format!("How is order {order}?") });
        let (mut messages, mut ids) =
            (vec![json!({ "role": "user", "content": question })], Vec::new());
        for _ in 0..8 {
            let tools = [json!({ "name": "lookup", "inputSchema": schema })];
            let params = json!({ "messages": messages, "maxTokens": 100, "tools": tools });
            let reply = json!(context.peer.create_message(from_value(params).ok()?).await.ok()?);
            let blocks = reply["content"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![reply["content"].clone()]);
            let calls: Vec<_> = blocks.iter().filter(|block| block["type"] == "tool_use").collect();
            if reply["role"] != "assistant"
                || blocks.iter().any(|block| block["type"] == "tool_result")
            {
                return None;
            }
            if calls.is_empty() {
                return Some(blocks.first()?["text"].as_str()?.into())
                    .filter(|_| reply["stopReason"] == "endTurn");
            }
            for call in &calls {
                if reply["stopReason"] != "toolUse" || call["id"] == "" || ids.contains(&call["id"])
                {
                    return None;
                }
                ids.push(call["id"].clone());
            }
            let results =
                futures_util::future::join_all(calls.iter().map(|call| self.result_of(call))).await;
            messages.push(json!({ "role": "assistant", "content": blocks }));
            messages.push(json!({ "role": "user", "content": Value::from_iter(results) }));
        }
        None
    }
}

impl ServerHandler for Orders {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let schema = json!({ "type": "object", "properties": { "order": { "type": "integer", "minimum": 1 } }, "required": ["order"] });
        let tool = from_value(json!({ "name": "report", "inputSchema": schema })).unwrap();
        Ok(ListToolsResult::with_all_items(vec![tool]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let order = request.arguments.unwrap()["order"].as_u64().unwrap();
        Ok(match self.converse(order, &context).await {
            Some(answer) => CallToolResult::success(vec![ContentBlock::text(answer)]).into(),
            None => CallToolResult::error(vec![ContentBlock::text("No answer.")]).into(),
        })
    }
}

fn orders(flaw: Flaw) -> Sim {
    Sim::server("report", move |tools| Orders { tools: Some(tools), flaw }).seeds(100)
}

#[track_caller]
fn breaks(sim: Sim, code: &str) {
    let failed = sim.run().unwrap_err();
    assert!(failed.violations().iter().any(|violation| violation.code == code), "{failed}");
}

#[test]
fn a_careful_loop_passes_with_no_waiver() {
    assert!(orders(Flaw::None).seeds(200).assert().reached[Mark::Answered] > 50);
    Sim::server("report", |_| Orders { tools: None, flaw: Flaw::None }).seeds(200).assert();
}

#[test]
fn its_faults_are_found() {
    breaks(orders(Flaw::RunsTwice), "ran-twice");
    breaks(orders(Flaw::HidesErrors), "wrong-result");
    breaks(orders(Flaw::Panics), "crash");
    let own_tools = Sim::server("report", |_| Orders { tools: None, flaw: Flaw::HidesErrors });
    breaks(own_tools.seeds(100), "unknown-tool");
}

#[test]
fn a_failure_shows_the_call_that_the_server_got() {
    let failed = orders(Flaw::RunsTwice).run().unwrap_err().to_string();
    assert!(failed.contains(r#"call: report {"order":1}"#), "{failed}");
}

#[test]
fn it_is_held_to_what_it_claims() {
    orders(Flaw::None).claiming(|budget| budget.max_requests = 8).assert();
    breaks(orders(Flaw::None).claiming(|budget| budget.max_requests = 2), "request-budget");
    breaks(orders(Flaw::None).claiming(|budget| budget.deadline_ms = 60_000), "never-ends");
    assert!(orders(Flaw::None).with(&[Mark::Cancel]).run().is_err());
}

#[test]
fn a_tool_that_is_not_there_is_named() {
    let failed =
        Sim::server("ask", |_| Orders { tools: None, flaw: Flaw::None }).run().unwrap_err();
    assert!(
        failed.to_string().contains(r#"no tool "ask" on 2025-11-25; it lists ["report"]"#),
        "{failed}"
    );
}
