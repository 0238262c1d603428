//! An ordinary rmcp server with a loop of its own, under `Sim::server`.

#![allow(deprecated)]

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rmcp::{
    ErrorData, Peer, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use samploop_sim::{Mark, Sim, Tools};
use serde_json::{Value, from_value, json};
use tokio::sync::Mutex;

/// How it differs from the plainest loop that is right.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Plain,
    // These are right too.
    WrapsResults,
    PlansFirst,
    TakesTurns,
    StartsBackwards,
    KeepsOneRound,
    HeedsCancel,
    KnowsOneOrder,
    // These are not.
    RunsTwice,
    HidesErrors,
    Panics,
    PanicsAside,
    SkipsFailed,
    StopsAtFailure,
    TakesFirstCall,
    TakesTenCalls,
    DropsAnswer,
    CutsResults,
    SwapsResults,
    MixesTools,
    RunsUnderNone,
}

struct Orders {
    /// Without them, it has a tool of its own.
    tools: Option<Tools>,
    way: Way,
    turn: Mutex<()>,
}

impl Orders {
    async fn lookup(&self, name: &str, input: &Value) -> Result<String, String> {
        tokio::time::sleep(Duration::from_millis(30)).await;
        match &self.tools {
            _ if self.way == Way::MixesTools && name == "clock" => Ok("noon".into()),
            Some(tools) => tools.run(name, input).await,
            None if name == "lookup" && input["id"].is_string() => Ok("shipped".into()),
            None => Err("no such order".into()),
        }
    }

    async fn result_of(&self, call: &Value) -> Value {
        let name = call["name"].as_str().unwrap_or_default();
        let mut outcome = self.lookup(name, &call["input"]).await;
        match (self.way, &outcome) {
            (Way::RunsTwice, Err(_)) => outcome = self.lookup(name, &call["input"]).await,
            (Way::HidesErrors, Err(_)) => outcome = Ok("Done.".into()),
            (Way::Panics, Err(_)) => std::panic::resume_unwind(Box::new("unwrapped")),
            (Way::PanicsAside, Err(_)) => drop(tokio::spawn(async { panic!("no log file") })),
            (Way::WrapsResults, Ok(text)) => outcome = Ok(json!({ "rows": [text] }).to_string()),
            (Way::CutsResults, Ok(text)) => outcome = Ok(text.chars().take(1_000).collect()),
            _ => {}
        }
        let is_error = outcome.is_err();
        let content = [json!({ "type": "text", "text": outcome.unwrap_or_else(|why| why) })];
        json!({ "type": "tool_result", "toolUseId": call["id"], "content": content, "isError": is_error })
    }

    async fn converse(&self, order: u64, peer: &Peer<RoleServer>) -> anyhow::Result<String> {
        let _turn = if self.way == Way::TakesTurns { Some(self.turn.lock().await) } else { None };
        ensure!(self.way != Way::KnowsOneOrder || order == 77, "no such order");
        let schema = json!({ "type": "object", "properties": { "id": { "type": "string" } }, "required": ["id"] });
        let mut tools = vec![json!({ "name": "lookup", "inputSchema": schema })];
        if self.way == Way::MixesTools {
            tools.push(json!({ "name": "clock", "inputSchema": { "type": "object" } }));
        }
        let question = json!({ "type": "text", "text": format!("How is order {order}?") });
        let (mut messages, mut ids) =
            (vec![json!({ "role": "user", "content": question })], Vec::new());
        if self.way == Way::PlansFirst {
            ensure!(peer.supports_sampling_tools(), "no tools");
            let plan = json!({ "messages": messages, "maxTokens": 100 });
            peer.create_message(from_value(plan)?).await?;
        }
        for round in 0..8 {
            let mut params = json!({ "messages": messages, "maxTokens": 100, "tools": tools });
            if self.way == Way::RunsUnderNone && round == 5 {
                params["toolChoice"] = json!({ "mode": "none" });
            }
            let reply = json!(peer.create_message(from_value(params)?).await?);
            let mut blocks = reply["content"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![reply["content"].clone()]);
            ensure!(reply["role"] == "assistant");
            ensure!(blocks.iter().all(|block| block["type"] != "tool_result"));
            if self.way == Way::TakesFirstCall {
                blocks.truncate(1);
            }
            let calls: Vec<_> = blocks.iter().filter(|block| block["type"] == "tool_use").collect();
            if calls.is_empty() {
                ensure!(reply["stopReason"] == "endTurn" || reply["stopReason"] == "stopSequence");
                let text = blocks.first().and_then(|block| block["text"].as_str());
                let text = text.context("no text")?;
                return Ok(if self.way == Way::DropsAnswer { "" } else { text }.into());
            }
            for call in &calls {
                ensure!(reply["stopReason"] == "toolUse");
                ensure!(call["id"] != "" && !ids.contains(&call["id"]));
                ids.push(call["id"].clone());
            }
            let mut work: Vec<_> = calls.iter().map(|call| self.result_of(call)).collect();
            if matches!(self.way, Way::StartsBackwards | Way::SwapsResults) {
                work.reverse();
            }
            let mut results = futures_util::future::join_all(work).await;
            match self.way {
                Way::SwapsResults => {
                    let pairs = results.iter_mut().zip(&calls);
                    pairs.for_each(|(result, call)| result["toolUseId"] = call["id"].clone());
                }
                Way::SkipsFailed => results.retain(|result| result["isError"] == false),
                Way::StopsAtFailure => ensure!(results.iter().all(|it| it["isError"] == false)),
                Way::TakesTenCalls => results.truncate(10),
                _ => {}
            }
            if self.way == Way::KeepsOneRound {
                messages.truncate(1);
            }
            messages.push(json!({ "role": "assistant", "content": blocks }));
            messages.push(json!({ "role": "user", "content": Value::from_iter(results) }));
        }
        bail!("too many rounds")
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
        let answer = tokio::select! {
            biased;
            () = context.ct.cancelled(), if self.way == Way::HeedsCancel => Ok(String::new()),
            answer = self.converse(order, &context.peer) => answer,
        };
        Ok(match answer {
            Ok(answer) => CallToolResult::success(vec![ContentBlock::text(answer)]).into(),
            Err(why) => CallToolResult::error(vec![ContentBlock::text(why.to_string())]).into(),
        })
    }
}

fn orders(way: Way) -> Sim {
    let make = move |tools| Orders { tools: Some(tools), way, turn: Mutex::default() };
    Sim::server("report", make).seeds(100)
}

fn own_tools(way: Way) -> Sim {
    Sim::server("report", move |_| Orders { tools: None, way, turn: Mutex::default() }).seeds(100)
}

#[track_caller]
fn says(sim: Sim, words: &str) {
    let failed = sim.run().unwrap_err().to_string();
    assert!(failed.contains(words), "{failed}");
}

#[track_caller]
fn breaks(sim: Sim, code: &str) {
    let failed = sim.run().unwrap_err();
    assert!(failed.violations().iter().any(|violation| violation.code == code), "{failed}");
}

#[test]
fn a_careful_loop_passes_with_no_waiver() {
    for way in
        [Way::Plain, Way::WrapsResults, Way::PlansFirst, Way::TakesTurns, Way::StartsBackwards]
    {
        assert!(orders(way).seeds(200).assert().reached[Mark::Answered] > 40, "{way:?}");
    }
    orders(Way::KeepsOneRound).seeds(400).assert();
    let passed = own_tools(Way::Plain).seeds(200).assert();
    assert!(passed.to_string().contains("only messages were checked"), "{passed}");
}

#[test]
fn its_faults_are_found() {
    breaks(orders(Way::RunsTwice), "ran-twice");
    breaks(orders(Way::HidesErrors), "wrong-result");
    breaks(orders(Way::SwapsResults), "wrong-result");
    breaks(orders(Way::RunsUnderNone).seeds(1_000), "ran-without-right");
    breaks(own_tools(Way::HidesErrors), "unknown-tool");
}

#[test]
fn a_panic_fails_in_whatever_task_it_is() {
    breaks(orders(Way::Panics), "crash");
    says(orders(Way::PanicsAside), "no log file");
}

#[test]
fn a_history_that_rmcp_will_not_send_is_found() {
    breaks(orders(Way::SkipsFailed), "missing-tool-result");
    breaks(own_tools(Way::SkipsFailed), "missing-tool-result");
}

#[test]
fn a_failure_shows_the_call_that_the_server_got() {
    says(orders(Way::RunsTwice), r#"call: report {"order":1}"#);
    says(orders(Way::RunsTwice), "run call 1: lookup");
}

#[test]
fn it_is_held_to_what_it_claims() {
    let plain = || orders(Way::Plain);
    plain().claiming(|budget| budget.max_requests = 8).assert();
    breaks(plain().claiming(|budget| budget.max_requests = 2), "request-budget");
    breaks(plain().claiming(|budget| budget.deadline_ms = 60_000), "never-ends");
    breaks(plain().claiming(|budget| budget.max_tokens_per_request = 99), "token-budget");
    breaks(plain().claiming(|budget| budget.max_result_bytes = 500), "result-budget");
    assert!(plain().claiming(|budget| budget.max_tool_calls = 2).run().is_err());
    assert!(plain().claiming(|budget| budget.max_calls_per_tool = 2).run().is_err());
    assert!(plain().claiming(|budget| budget.max_parallel_calls = 2).run().is_err());
    breaks(plain().with(&[Mark::Cancel]), "after-the-end");
    orders(Way::HeedsCancel).with(&[Mark::Cancel]).assert();
}

#[test]
fn one_that_claims_to_answer_has_to() {
    orders(Way::Plain).answering(8).seeds(300).assert();
    own_tools(Way::PlansFirst).answering(8).assert();
    breaks(orders(Way::Plain).answering(9).seeds(300), "refused-without-cause");
    for way in [Way::StopsAtFailure, Way::TakesFirstCall, Way::DropsAnswer] {
        breaks(orders(way).answering(8).seeds(300), "refused-without-cause");
    }
}

#[test]
fn the_sizes_that_are_asked_for_come_up() {
    let large = |way| orders(way).with(&[Mark::ManyCalls, Mark::LongResult]).seeds(200);
    large(Way::Plain).assert();
    breaks(large(Way::TakesTenCalls), "missing-tool-result");
    breaks(large(Way::CutsResults), "wrong-result");
}

#[test]
fn it_can_be_given_its_arguments() {
    says(orders(Way::KnowsOneOrder), "give them to `arguments`");
    orders(Way::KnowsOneOrder).arguments(json!({ "order": 77 })).assert();
}

#[test]
fn what_would_not_be_checked_is_refused() {
    let (plain, own) = (|| orders(Way::Plain), || own_tools(Way::Plain));
    says(plain().claiming(|budget| budget.call_timeout_ms = 60_000), "call_timeout_ms cannot");
    says(own().claiming(|budget| budget.max_parallel_calls = 2), "only if the loop calls");
    says(own().each_call("nothing", |_, _| false), "`each_call` would check nothing");
    says(own().with(&[Mark::SecretResult]), "secret-result never came up");
    says(plain().with(&[Mark::NeverStops]), "a claim of max_requests");
    says(plain().with(&[Mark::Disconnect]), "disconnect cannot be tested");
    says(plain().answering(1), "at least 2 requests");
    says(plain().principals(&["staff"]), "`principals` would change nothing");
    says(orders(Way::MixesTools), "but not clock");
    let other = Sim::new(samploop::Loop::new(samploop::Catalog::default()));
    says(other.answering(8), "`answering` is only for");
}

#[test]
fn a_tool_that_is_not_there_is_named() {
    let make = |_| Orders { tools: None, way: Way::Plain, turn: Mutex::default() };
    says(Sim::server("ask", make), r#"no tool "ask" on 2025-11-25; it lists ["report"]"#);
}
