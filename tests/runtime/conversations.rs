//! Runs that continue one another.

use std::{future::pending, time::Duration};

use samploop::{
    Class, Ending, Record, Task,
    runtime::{AsyncTool, Builder, Error, Server},
};
use serde_json::json;

use crate::{
    fixture::{Nothing, Probe, SESSION, STATELESS, call, results, script, text, uses},
    wire::{converse, with_tools},
};

/// A builder that recalls from the probe's records, and notes each time among the effects.
fn recalling(probe: &Probe) -> Builder {
    let stored = probe.clone();
    probe.builder().recall(move |principal, name| {
        stored.effects.push("recall");
        let mut records = stored.records.all().into_iter();
        let last = records
            .rfind(|it| it.principal == principal && it.conversation.as_ref() == Some(&name));
        async move { if name == "broken" { Err("db-7 is down") } else { Ok(last) } }
    })
}

#[tokio::test(start_paused = true)]
async fn a_typed_route_continues_its_conversation_and_recalls_it_once_a_run() {
    for revision in [SESSION, STATELESS] {
        let probe = Probe::default();
        let runner = recalling(&probe).build().unwrap();
        let task = |_: Nothing| Task::new("Add.").with_conversation("sums");
        let server =
            Server::new("test", "1").with_route(runner.typed_route::<u8, _, _>("ask", "", task));
        for earlier in [0, 4] {
            let replies = [uses(&["add"]), text(r#"{"result":5}"#)];
            let (asked, result) =
                converse(server.clone(), revision, with_tools(), call(), replies).await;
            assert_eq!(asked[0]["messages"].as_array().unwrap().len(), earlier + 1);
            assert_eq!(result["structuredContent"], json!({ "result": 5 }));
        }
        assert_eq!(probe.effects.all(), ["recall", "add 2 3", "recall", "add 2 3"]);
    }
}

#[tokio::test]
async fn no_run_starts_from_a_broken_store_or_from_somebody_elses_record() {
    let probe = Probe::default();
    let (runner, (model, seen)) = (recalling(&probe).build().unwrap(), script([text("Hi.")]));
    let task = |principal| Task::new("Hello.").with_principal(principal);
    let record = runner.run(task("ann"), &model, pending()).await.unwrap();
    let stolen = runner.run(task("bob").after(&record).unwrap(), &model, pending()).await;
    assert!(matches!(stolen, Err(Error::OtherPrincipal)));
    let broken = runner.run(task("ann").with_conversation("broken"), &model, pending()).await;
    assert!(matches!(broken, Err(Error::NotRecalled)));
    assert_eq!(seen.all().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_does_not_wait_for_a_store_that_hangs() {
    let probe = Probe::default();
    let builder = probe.builder().recall(|_, _| pending::<Result<Option<Record>, String>>());
    let (runner, (model, _)) = (builder.build().unwrap(), script([text("Hi.")]));
    let cancel = tokio::time::sleep(Duration::from_secs(1));
    let run = runner.run(Task::new("Hello.").with_conversation("talk"), &model, cancel);
    let outcome = tokio::time::timeout(Duration::from_secs(2), run).await.unwrap();
    assert!(matches!(outcome, Err(Error::NotRecalled)));
    assert!(probe.records.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_the_transcript_lacks_is_not_made_again() {
    for round in [&["slow"][..], &["commit", "hang"]] {
        let probe = Probe::default();
        let slow = AsyncTool::new("slow", "", |_: Nothing, _| pending::<String>());
        let builder = probe.builder().tool(slow.class(Class::Commit)).approver(async |_| true);
        let runner = builder.build().unwrap();
        let cancel = tokio::time::sleep(Duration::from_secs(1));
        let record = runner.run(Task::new("Pay."), &script([uses(round)]).0, cancel).await.unwrap();
        assert_eq!((record.reason, record.commits.len()), (Ending::Cancelled, 1));

        let (model, seen) = script([uses(&["commit"]), text("Done.")]);
        runner.run(Task::new("Again.").after(&record).unwrap(), &model, pending()).await.unwrap();
        assert!(results(&seen.all()[1])[0].starts_with("!This tool was withdrawn"));
    }
}
