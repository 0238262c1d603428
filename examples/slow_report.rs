//! A tool whose calls can be tasks, so that a client can leave and come back for the result.
//!
//! It listens on a free loopback port, which it prints, and takes one JSON message a line.

use samploop::{Class, Task, runtime::*};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Quarter {
    quarter: u8,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sales = async |input: Quarter, _| format!("{} orders", 100 * u32::from(input.quarter));
    let sales = AsyncTool::new("sales", "Count a quarter's orders", sales).class(Class::Read);
    let runner = Runner::builder().tool(sales).build()?;
    let report = runner.route("report", "Report on a quarter", |input: Quarter| {
        Task::new(format!("Report on quarter {}.", input.quarter))
    });
    let server = Server::new("reports", "1.0.0").with_task_route(&runner, report);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    loop {
        let (input, output) = listener.accept().await?.0.into_split();
        let connecting = rmcp::serve_server(server.clone(), transport(input, output));
        tokio::spawn(async { connecting.await.ok()?.waiting().await.ok() });
    }
}
