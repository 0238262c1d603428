//! A support desk, on stdio and on both revisions. The client's model reads a ticket, may refund
//! its order if the client's user agrees, and gives a typed verdict.

use std::{collections::BTreeMap, sync::Arc};

use samploop::{
    Call, Class, Record, Task, ToolResult,
    runtime::{AsyncTool, Error, Runner, Server, stdio},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

#[derive(Deserialize, JsonSchema)]
struct Case {
    /// Such as `T-1`.
    ticket: String,
    /// Whether only to advise, and refund nothing.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Id {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Refund {
    order: String,
    cents: u32,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Refunded,
    Declined,
    Escalated,
}

#[derive(Deserialize, JsonSchema)]
struct Verdict {
    outcome: Outcome,
    /// What to tell the customer.
    reply: String,
}

/// The cents of each order that have not been refunded.
type Orders = Arc<Mutex<BTreeMap<String, u32>>>;

async fn read_ticket(Id { id }: Id, _: Call) -> ToolResult {
    match &*id {
        "T-1" => ToolResult::Text("The mug in order A-7 arrived broken.".into()),
        _ => ToolResult::Error("There is no such ticket.".into()),
    }
}

async fn look_up(orders: Orders, Id { id }: Id) -> ToolResult {
    match orders.lock().await.get(&id) {
        Some(cents) => ToolResult::Json(json!({ "refundable_cents": cents })),
        None => ToolResult::Error("There is no such order.".into()),
    }
}

async fn refund(orders: Orders, Refund { order, cents }: Refund, call: Call) -> ToolResult {
    let mut orders = orders.lock().await;
    let Some(left) = orders.get_mut(&order).filter(|left| **left >= cents) else {
        return ToolResult::Error("That order does not have so much left to refund.".into());
    };
    *left -= cents;
    ToolResult::Text(format!("Refunded, under the reference {}.", call.idempotency_key()))
}

/// The server, with one open order.
pub fn server() -> Result<Server, Error> {
    let orders = Orders::new(Mutex::new([("A-7".into(), 1200)].into()));
    let seen = orders.clone();
    let look_up = move |id, _| look_up(seen.clone(), id);
    let refund = move |input, call| refund(orders.clone(), input, call);
    let refund = AsyncTool::new("refund", "Refund part or all of an order", refund);

    let runner = Runner::builder()
        // Customers write tickets, so this tool is not `trusted`.
        .tool(AsyncTool::new("read_ticket", "Read a ticket", read_ticket).class(Class::Read))
        .tool(AsyncTool::new("look_up", "Look up an order", look_up).class(Class::Read).trusted())
        .tool(refund.class(Class::Commit).max_calls(1).trusted().ask_after_untrusted())
        .configure(|config| config.with_elicitation().with_system_prompt("You staff a help desk."))
        .on_record(log)
        .build()?;

    let task = |case: Case| {
        let task = Task::new(format!("Resolve ticket {:?}.", case.ticket));
        if case.dry_run { task.with_tools(&["read_ticket", "look_up"]) } else { task }
    };
    let resolve = runner.typed_route::<Verdict, _, _>("resolve", "Resolve a ticket", task);
    Ok(Server::new("support-desk", "1.0.0").with_route(resolve))
}

fn log(record: &Record) {
    match record.answer.as_ref().map(|answer| answer.parse()) {
        Some(Ok(Verdict { outcome, reply })) => eprintln!("{}: {outcome:?}: {reply:?}", record.run),
        _ => eprintln!("{}: {}", record.run, record.explanation()),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    rmcp::serve_server(server()?, stdio()).await?.waiting().await?;
    Ok(())
}
