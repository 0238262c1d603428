//! A whole server, on stdio and on both revisions: the client's model looks up an order.

use samploop::{Class, Mode, Task, ToolResult, runtime::*};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Order {
    order_id: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let state = async |order: Order, _| match &*order.order_id {
        "ORD-1042" => ToolResult::Text("shipped".into()),
        _ => ToolResult::Error("There is no such order.".into()),
    };
    let lookup = AsyncTool::new("lookup_order", "Give one order's current state", state);
    let runner = Runner::builder()
        .tool(lookup.class(Class::Read).trusted())
        .configure(|config| config.with_tool_choice(Mode::Required))
        .build()?;
    let report = runner.route("report_order", "Say how an order is doing", |order: Order| {
        Task::new(format!("Report the current state of order {:?}.", order.order_id))
    });
    let server = Server::new("orders", "1.0.0").with_route(report);
    rmcp::serve_server(server, stdio()).await?.waiting().await?;
    Ok(())
}
