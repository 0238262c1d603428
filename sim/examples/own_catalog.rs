//! Puts your own catalog, policy and authorizer through 10,000 seeded runs.
//!
//! `cargo test --example own_catalog`

use samploop::{Catalog, Class, Loop, Policy, Tool};
use samploop_sim::Sim;
use serde_json::json;

fn orders() -> anyhow::Result<Loop> {
    let order = json!({
        "type": "object",
        "properties": { "order": { "type": "string", "pattern": "^ORD-[0-9]{4}$" } },
        "required": ["order"],
    });
    let catalog = Catalog::new([
        Tool::new("lookup_order", "Give an order's state", &order)?.class(Class::Read).trusted(),
        Tool::new("read_notes", "Read what the customer wrote", &order)?.class(Class::Read),
        Tool::new("refund", "Refund an order", &order)?.class(Class::Commit).max_calls(1),
    ])?;
    let policy = Policy::from_toml("[budget]\nmax_requests = 4\nmax_tool_calls = 6")?;
    let only_staff_refund =
        |call: &samploop::Call| call.tool() != "refund" || call.principal() == "staff";
    Ok(Loop::under(policy, catalog).with_approval().with_authorizer(only_staff_refund))
}

fn main() -> anyhow::Result<()> {
    let passed = Sim::new(orders()?).principals(&["staff", "customer"]).run()?;
    println!("{} runs, {} refunds", passed.runs, passed.reached[samploop_sim::Mark::RanCommit]);
    Ok(())
}

#[test]
fn the_order_loop_survives_every_fault() -> anyhow::Result<()> {
    Sim::new(orders()?).principals(&["staff", "customer"]).assert();
    Ok(())
}
