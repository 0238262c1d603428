//! Keys, ledgers and sweeps, as runners and their runtimes come and go.

use std::{
    future::pending,
    sync::{Arc, Mutex},
};

use futures_util::poll;
use samploop::{
    Policy, Record, Task,
    binding::stateless::{Keyring, MemoryLedger},
    machine::Millis,
    runtime::{AsyncTool, Builder, Runner},
};
use serde_json::Value;

use super::fixture::{
    Input, List, block_on, endings, lock, recording, runtime, saying, sleep, turn, using,
};
use crate::{
    engine::choice::Choices,
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
    subjects::runtime::logged,
};

const TIMEOUT: Millis = 100;

/// By then a state has expired, and has been swept.
const SWEPT: Millis = TIMEOUT + 251;

/// Milliseconds since 1970, at a time that has passed.
const YEAR_2020: Millis = 1_577_836_800_000;

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let play = choices.vary("play", 3);
    let runs = choices.one_of("runs", [1, 2, 3, 20, 70, 300]);
    match play {
        0 => block_on(local(runs)),
        1 => shared(runs),
        _ => runtimes(),
    }
}

fn builder() -> (Builder, List<Record>) {
    let mut policy = Policy::default();
    policy.budget.request_timeout_ms = TIMEOUT;
    let (builder, records) = recording();
    let hang = AsyncTool::new("hang", "", |_: Input, _| pending::<String>());
    (builder.policy(policy).tool(hang), records)
}

async fn begin(runner: &Runner) -> Value {
    retry(runner, &Value::Null, Value::Null).await
}

async fn retry(runner: &Runner, earlier: &Value, reply: Value) -> Value {
    turn(runner, Task::new("Go.").with_principal("task"), (earlier, &reply), pending()).await
}

/// `local_ledger` takes the place of a shared one, and of its keys.
async fn local(runs: usize) -> Verdict {
    let start = |bytes| {
        let (builder, records) = builder();
        let builder =
            builder.shared_ledger(Keyring::new([1; 32]), Mutex::<MemoryLedger>::default());
        let runner = builder.local_ledger(MemoryLedger::with_capacity(bytes)).build();
        runner.map(|runner| (runner, records)).map_err(unusable)
    };
    let ((roomy, records), (full, _)) = (start(1 << 24)?, start(1)?);
    let (asked, refused) = (begin(&roomy).await, begin(&full).await);
    ensure!(refused["code"] == -32603, "lifetime": "capacity", "a full ledger gives {refused}");
    let foreign = retry(&full, &asked, saying("Done.")).await;
    let is_unread = foreign["message"].as_str().is_some_and(|it| it.contains("is not valid"));
    ensure!(is_unread, "lifetime": "key", "another runner's state gets {foreign}");

    for _ in 1..runs {
        begin(&roomy).await;
    }
    drop(roomy);
    let made =
        Vec::from_iter(records.take().into_iter().map(|it| (it.reason.name(), it.principal)));
    let due = vec![("abandoned", String::from("ann")); runs];
    ensure!(made == due, "lifetime": "drop", "a runner with {runs} runs leaves the records {made:?}");
    Ok(())
}

/// Replicas go by the time of day, and one sweeps before it has had any request.
fn shared(runs: usize) -> Verdict {
    let ledger = Arc::<Mutex<MemoryLedger>>::default();
    let replica = |builder: Builder, key| {
        builder.shared_ledger(Keyring::new([key; 32]), ledger.clone()).build().map_err(unusable)
    };
    let play = async {
        for (key, due) in [(1, vec!["abandoned"; runs]), (2, vec![])] {
            let (first, records) = builder();
            let first = replica(first, 1)?;
            for _ in 0..runs {
                begin(&first).await;
            }
            drop(first);
            let expiry = lock(&ledger).next_expiry().unwrap_or_default();
            let is_kept = expiry > YEAR_2020 && endings(&records).is_empty();
            ensure!(
                is_kept,
                "lifetime": "replica",
                "its runs end with it, or its clock is its own"
            );

            let (second, records) = builder();
            let _second = replica(second.clock(move || expiry + 60_000), key)?;
            sleep(SWEPT).await;
            let endings = endings(&records);
            ensure!(endings == due, "lifetime": "sweep", "under key {key}, it finds {endings:?}");
        }
        Ok(())
    };
    let (verdict, log) = logged(|| block_on(play));
    verdict?;
    ensure!(log.contains("has no record"), "lifetime": "log", "a record is lost without a word");
    Ok(())
}

/// A turn is recorded though its runtime has gone, and the next runtime gets a sweeper.
fn runtimes() -> Verdict {
    let (builder, records) = builder();
    let first = runtime()?;
    let runner = first.block_on(async { builder.build() }).map_err(unusable)?;
    let asked = first.block_on(begin(&runner));
    let mut open = Box::pin(retry(&runner, &asked, using(0, &["hang"])));
    let _ = first.block_on(async { poll!(&mut open) });
    drop(first);
    drop(open);
    let ended = endings(&records);
    ensure!(ended == ["cancelled"], "lifetime": "shutdown", "an open turn ends as {ended:?}");

    block_on(async {
        begin(&runner).await;
        sleep(SWEPT).await;
        let ended = endings(&records);
        ensure!(ended == ["abandoned"], "lifetime": "sweep", "on a new runtime it finds {ended:?}");
        Ok(())
    })
}
