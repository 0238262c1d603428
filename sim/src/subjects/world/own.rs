//! A user's own code within a simulation: their tools' bodies, and their invariants.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use samploop::{Call, Record, ToolResult, machine::Key, runtime::Runner};
use tokio::runtime::{Builder, Runtime};

use crate::{
    actors::Execution,
    judge::{Invariant, Verdict, ensure},
};

type CallCheck = dyn Fn(&Call, &ToolResult) -> bool + Send + Sync;
type RecordCheck = dyn Fn(&Record) -> bool + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct OwnCode {
    /// Whose bodies run, in place of the simulator's stand-ins.
    pub runner: Option<Runner>,
    pub call_checks: Vec<(String, Arc<CallCheck>)>,
    pub record_checks: Vec<(String, Arc<RecordCheck>)>,
}

impl OwnCode {
    /// What the tool's real body returns, if there are real bodies.
    pub fn run(&self, execution: &Execution) -> Verdict<Option<ToolResult>> {
        // Bodies may use real sockets and timers, and a test may be inside a runtime of its own.
        static RUNTIME: LazyLock<std::io::Result<Runtime>> =
            LazyLock::new(|| Builder::new_current_thread().enable_all().build());
        // A backend that outlives a seed must not take a new call for a repeat.
        static CALLS: AtomicU64 = AtomicU64::new(0);

        let Some(runner) = &self.runner else { return Ok(None) };
        let runtime = RUNTIME.as_ref().map_err(|error| Invariant::Crash.broken(error))?;
        let limit = Duration::from_millis(runner.config().policy().budget.call_timeout_ms);
        let call = call(execution).with_key(Key(CALLS.fetch_add(1, Relaxed)));
        let body = async { tokio::time::timeout(limit, runner.body(call)?).await.ok() };
        let finished = std::thread::scope(|scope| {
            scope.spawn(|| crate::caught(|| runtime.block_on(body))).join()
        });
        let tool = &execution.tool;
        match finished.unwrap_or_else(|_| Err(String::new())) {
            Ok(Some(result)) => Ok(Some(result)),
            Ok(None) => Err(Invariant::NeverEnds
                .broken(format_args!("{tool} does not finish within call_timeout_ms"))),
            Err(panic) => Err(Invariant::Crash.broken(format_args!("{tool} {panic}"))),
        }
    }

    pub fn check_call(&self, execution: &Execution, result: &ToolResult) -> Verdict {
        let Execution { principal, tool, input, .. } = execution;
        for (name, holds) in &self.call_checks {
            ensure!(
                holds(&call(execution), result),
                InvariantBroken,
                "{name:?} does not hold: {tool} runs for {principal:?} with {input:.200}, and gives {:.200}",
                format!("{result:?}")
            );
        }
        Ok(())
    }

    pub fn check_record(&self, record: &Record) -> Verdict {
        for (name, holds) in &self.record_checks {
            let (principal, reason) = (&record.principal, record.reason.name());
            ensure!(
                holds(record),
                InvariantBroken,
                "{name:?} does not hold of a run for {principal:?} that ends as {reason}"
            );
        }
        Ok(())
    }
}

fn call(execution: &Execution) -> Call {
    Call::new(&execution.principal, &execution.tool, &execution.input)
}
