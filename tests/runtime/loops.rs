//! Whole loops under rmcp's own client, each on both revisions.

use rmcp::ErrorData;
use samploop::{
    Ending, Policy,
    gate::Limits,
    machine::Failure,
    protocol::{Capabilities, Revision},
    runtime::{Builder, Sample},
};
use serde_json::{Value, json};

use crate::fixture::*;

/// Plays `replies` and then an answer, and hands `check` the requests that the model got.
async fn play(
    configure: impl Fn(Builder) -> Builder,
    replies: &[Value],
    check: impl Fn(&[Value], &Probe),
) {
    for revision in [SESSION, STATELESS] {
        let probe = Probe::default();
        let runner = configure(probe.builder()).build().unwrap();
        let (model, seen) = script([replies, &[text("Done.")]].concat());
        let client =
            connect(approving(Limits::default(), model), pipe(server(&runner)), revision).await;
        let result = ask(&client).await.unwrap();
        assert_eq!(result["content"], json!([{ "type": "text", "text": "Done." }]));
        assert_eq!(probe.endings(), [Ending::Answered]);
        assert_eq!(probe.records.all()[0].revision, revision);
        check(&seen.all(), &probe);
    }
}

#[tokio::test(start_paused = true)]
async fn parallel_calls_overlap_and_keep_their_order() {
    let check = |seen: &[Value], _: &Probe| assert_eq!(results(&seen[1]), ["met", "5", "met"]);
    play(|builder| builder, &[uses(&["meet", "add", "meet"])], check).await;
}

#[tokio::test(start_paused = true)]
async fn each_round_repeats_the_history() {
    play(
        |builder| builder,
        &[uses(&["add"]), uses(&["add"]), uses(&["add"])],
        |seen, probe| {
            let lengths = seen.iter().map(|params| params["messages"].as_array().unwrap().len());
            assert_eq!(Vec::from_iter(lengths), [1, 3, 5, 7]);
            assert_eq!(probe.effects.all(), ["add 2 3"; 3]);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn failures_and_panics_become_results_that_leak_nothing() {
    play(
        |builder| builder,
        &[uses(&["refuse", "fail", "panic", "add"])],
        |seen, _| {
            assert_eq!(
                results(&seen[1]),
                ["!no such order", "!The tool failed.", "!The tool failed.", "5"]
            );
            assert!(!seen[1].to_string().contains("db-7"));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn input_outside_the_derived_schema_runs_nothing() {
    let mut reply = uses(&["add"]);
    reply["content"][0]["input"]["a"] = 256.into();
    play(
        |builder| builder,
        &[reply],
        |seen, probe| {
            assert!(results(&seen[1])[0].starts_with("!The input does not fit the tool's schema"));
            assert!(probe.effects.all().is_empty());
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_tool_is_dropped_before_the_next_one_runs() {
    let policy = Policy::from_toml("budget.max_parallel_calls = 1").unwrap();
    play(
        |builder| builder.policy(policy.clone()),
        &[uses(&["hang", "add"])],
        |seen, probe| {
            assert_eq!(results(&seen[1]), ["!The tool did not finish in time.", "5"]);
            assert_eq!(probe.effects.all(), ["hang", "dropped", "add 2 3"]);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_commit_runs_only_when_approved() {
    let approver = |builder: Builder| {
        builder.approver(async |call| match call.id() {
            "commit-0" => false,
            "commit-1" => panic!("the approver broke"),
            "commit-2" => std::future::pending().await,
            _ => true,
        })
    };
    let refused = "!This call was not approved.";
    play(approver, &[uses(&["commit"; 4])], |seen, probe| {
        assert_eq!(results(&seen[1]), [refused, refused, refused, "committed"]);
        assert_eq!(probe.effects.all(), ["commit"]);
    })
    .await;
    play(
        |builder| builder,
        &[uses(&["commit"])],
        |seen, _| assert_eq!(results(&seen[1]), [refused]),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_authorizer_that_panics_has_not_authorized() {
    let broken =
        |builder: Builder| builder.configure(|config| config.with_authorizer(|_| panic!("broken")));
    play(broken, &[uses(&["add"])], |seen, _| {
        assert_eq!(results(&seen[1]), ["!This call is not authorized."])
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn tools_get_the_principal_and_their_own_idempotency_key() {
    play(
        |builder| builder.principal(|_| Ok("tenant-1".into())),
        &[uses(&["whoami"; 2])],
        |seen, probe| {
            let run = probe.records.all()[0].run;
            assert_eq!(
                results(&seen[1]),
                [format!("tenant-1 {run}-1"), format!("tenant-1 {run}-2")]
            );
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_nested_loop_answers_its_call() {
    let mut delegate = uses(&["delegate"]);
    delegate["content"][0]["input"] = json!({ "prompt": "Add." });
    play(
        |builder| builder,
        &[delegate, uses(&["add"]), text("Five.")],
        |seen, _| {
            assert_eq!(results(&seen[2]), ["5"]);
            assert_eq!(results(&seen[3]), ["Five."]);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn meta_on_uses_and_results_survives() {
    let mut reply = uses(&["add"]);
    reply["content"][0]["_meta"] = json!({ "example/signature": ["é", 1.5, null] });
    play(
        |builder| builder,
        std::slice::from_ref(&reply),
        |seen, _| {
            assert_eq!(seen[1]["messages"][1]["content"], reply["content"]);
            let source = json!({ "samploop/source": { "tool": "add", "trusted": true } });
            assert_eq!(seen[1]["messages"][2]["content"][0]["_meta"], source);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_principal_starts_no_run() {
    for revision in [SESSION, STATELESS] {
        let probe = Probe::default();
        let builder =
            probe.builder().principal(|_| Err(ErrorData::invalid_request("Sign in.", None)));
        let (model, seen) = script([]);
        let pipe = pipe(server(&builder.build().unwrap()));
        let client = connect(approving(Limits::default(), model), pipe, revision).await;
        assert!(ask(&client).await.unwrap_err().to_string().contains("Sign in."));
        assert!(seen.all().is_empty() && probe.endings().is_empty());
    }
}

/// The outcome of a call by a client with `capabilities` that denies every request.
async fn denying(
    builder: Builder,
    capabilities: Capabilities,
    revision: Revision,
) -> Option<Value> {
    let limits = Limits { capabilities, ..Limits::default() };
    let client = approving(limits, async |_: Sample| Err(Failure::Denied));
    let client = connect(client, pipe(server(&builder.build().unwrap())), revision).await;
    ask(&client).await.ok().map(|result| result["content"][0]["text"].clone())
}

#[tokio::test(start_paused = true)]
async fn the_servers_own_sampler_stands_in_but_never_after_a_denial() {
    let own = || script([uses(&["add"]), text("Direct.")]).0;
    for revision in [SESSION, STATELESS] {
        let builder = || Probe::default().builder();
        let always = denying(builder().sampler(own()), Capabilities::TOOLS, revision).await;
        assert_eq!(always.unwrap(), "Direct.");
        let fallback =
            denying(builder().fallback_sampler(own()), Capabilities::BASIC, revision).await;
        assert_eq!(fallback.unwrap(), "Direct.");
        let denied =
            denying(builder().fallback_sampler(own()), Capabilities::TOOLS, revision).await;
        assert_eq!(denied, (revision == SESSION).then(|| Ending::Denied.to_string().into()));
    }
}
