//! `Sim` finds the bugs in a user's authorizer and tools.

use samploop::{
    Call, Class, Policy, ToolResult,
    runtime::{AsyncTool, Runner},
};
use samploop_sim::Sim;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    cents: u16,
}

fn runner(authorizer: fn(&Call) -> bool, body: fn(u32) -> String) -> Runner {
    let refund = AsyncTool::new("refund", "", move |refund: Refund, _| async move {
        tokio::task::yield_now().await;
        body(refund.cents.into())
    });
    Runner::builder()
        .policy(Policy::from_toml("budget.max_requests = 3").unwrap())
        .tool(refund.class(Class::Commit))
        .approver(async |_| true)
        .configure(|config| config.with_authorizer(authorizer))
        .build()
        .unwrap()
}

fn only_staff(call: &Call) -> bool {
    call.principal() == "staff"
}

fn sim(authorizer: fn(&Call) -> bool, body: fn(u32) -> String) -> Sim {
    Sim::running(&runner(authorizer, body))
        .principals(&["staff", "customer"])
        .seeds(200)
        .each_call("only staff refund", |call, _| only_staff(call))
        .each_call("the amount asked for", |call, result| {
            let asked: Refund = serde_json::from_str(call.input()).unwrap();
            *result == ToolResult::Text(asked.cents.to_string())
        })
}

#[track_caller]
fn assert_finds(sim: Sim, code: &str, words: &str) {
    let failed = sim.run().unwrap_err();
    let violation = failed.violation().unwrap_or_else(|| panic!("{failed}"));
    assert!(violation.code == code && violation.message.contains(words), "{failed}");
}

#[tokio::test]
async fn right_code_passes_and_the_result_says_who_ran_what() {
    let passed = sim(only_staff, |cents| cents.to_string()).assert();
    assert!(passed.ran("staff", "refund") > 0 && passed.refused("customer", "refund") > 0);
    assert_eq!(passed.ran("customer", "refund"), 0);
    assert!(passed.to_string().contains(r#"refund for "customer""#), "{passed}");
}

#[test]
fn a_wrong_authorizer_is_found() {
    let body = |cents: u32| cents.to_string();
    assert_finds(sim(|call| !only_staff(call), body), "invariant-broken", "only staff");
    let typo = |call: &Call| call.tool() != "refnud" || only_staff(call);
    assert_finds(sim(typo, body), "invariant-broken", "only staff");
    assert_finds(sim(|call| only_staff(call) || panic!("no role"), body), "crash", "no role");
}

#[test]
fn a_wrong_body_is_found() {
    let hundredfold = |cents| format!("{}", 100 * cents);
    assert_finds(sim(only_staff, hundredfold), "invariant-broken", "the amount");
    assert_finds(sim(only_staff, |_| panic!("no ledger")), "crash", "no ledger");
}

#[test]
fn a_record_is_held_to_an_invariant() {
    let sim = sim(only_staff, |cents| cents.to_string());
    assert_finds(
        sim.each_record("no refund", |record| record.commits.is_empty()),
        "invariant-broken",
        "no refund",
    );
}

#[test]
fn a_credential_in_a_real_result_is_no_failure() {
    let leaky = runner(only_staff, |_| format!("token ghp_{}", "aB3".repeat(12)));
    Sim::running(&leaky).principals(&["staff"]).seeds(50).assert();
}
