//! Puts your own catalog, policy and authorizer through 2,000 seeded runs.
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

fn simulation() -> anyhow::Result<Sim> {
    Ok(Sim::new(orders()?)
        .principals(&["staff", "customer"])
        .each_call("no customer refunds", |call, _| {
            (call.principal(), call.tool()) != ("customer", "refund")
        })
        .each_record("one refund at most", |record| record.commits.len() <= 1))
}

fn main() -> anyhow::Result<()> {
    println!("{}", simulation()?.run()?);
    Ok(())
}

#[test]
fn the_order_loop_survives_every_fault() -> anyhow::Result<()> {
    let passed = simulation()?.assert();
    assert!(passed.ran("customer", "lookup_order") > 0);
    Ok(())
}
