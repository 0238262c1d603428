//! A plain agent, with no MCP: the loop on a direct connection to a provider.
//!
//! `agent responses MODEL PROMPT` asks OpenAI with `OPENAI_API_KEY`, and `agent anthropic` asks
//! Anthropic with `ANTHROPIC_API_KEY`. `agent compatible` asks the server at `OPENAI_BASE_URL`.
//! `agent openai` uses OpenAI's older Chat Completions.

use std::error::Error;

use samploop::{Class, Task, ToolResult, provider::Api, runtime::*};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    id: String,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Parcel {
    grams: u16,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    // Why a request to the provider failed is told to `tracing`.
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    log.with_max_level(tracing::Level::WARN).init();

    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [api, model, prompt] = &arguments[..] else {
        return Err("usage: agent responses|anthropic|compatible|openai MODEL PROMPT".into());
    };
    let api: Api = serde_json::from_value(api.as_str().into())?;
    let provider = Provider::from_env(api, model)?;

    let state = async |order: Order, _| match &*order.id {
        "ORD-1042" => ToolResult::Text("shipped".into()),
        _ => ToolResult::Error("There is no such order.".into()),
    };
    let postage = async |parcel: Parcel, _| format!("{} cents", 300 + parcel.grams / 10);
    let runner = Runner::builder()
        .tool(
            AsyncTool::new("lookup_order", "Give one order's current state", state)
                .class(Class::Read)
                .trusted(),
        )
        .tool(
            AsyncTool::new("quote_postage", "Price a parcel by weight", postage)
                .class(Class::Read)
                .trusted(),
        )
        .build()?;

    let interrupt = async { drop(tokio::signal::ctrl_c().await) };
    let record = runner.run(Task::new(prompt), &provider, interrupt).await?;
    let answer = record.answer.ok_or(format!("no answer: {}", record.reason.name()))?;
    println!("{}", answer.text());
    Ok(())
}
