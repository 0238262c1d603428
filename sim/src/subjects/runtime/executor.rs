//! A tokio runtime on one thread, whose clock moves only when it is told to.

use std::{io, sync::Arc, time::Duration};

use samploop::machine::Millis;
use tokio::{runtime::Runtime, sync::Notify, time::Instant};

use super::{observations::Observations, tracer};

pub(super) struct Executor {
    runtime: Runtime,
    idle: Arc<Notify>,
    start: Instant,
    /// Gets what is traced.
    observations: Observations,
}

impl Executor {
    pub fn new(observations: &Observations) -> io::Result<Self> {
        let idle = Arc::new(Notify::new());
        let parked = idle.clone();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_park(move || parked.notify_waiters())
            .build()?;
        let start = runtime.block_on(async { Instant::now() });
        Ok(Self { runtime, idle, start, observations: observations.clone() })
    }

    /// Runs `work` and the tasks. If all of them wait, the clock jumps to the next timer.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        tracer::capture(&self.observations, || self.runtime.block_on(work))
    }

    /// Calls `work`, which may spawn, and then runs every task until it waits.
    pub fn settle_after<T>(&self, work: impl FnOnce() -> T) -> T {
        self.block_on(async {
            let done = work();
            self.idle.notified().await;
            done
        })
    }

    /// Moves the clock on to `now` in one jump, and runs what is due.
    pub fn advance_to(&self, now: Millis) {
        self.block_on(async {
            let jump = Duration::from_millis(now).saturating_sub(self.start.elapsed());
            tokio::time::advance(jump).await;
            self.idle.notified().await;
        });
    }

    /// Lets the clock run on to `now`, with each timer firing at its own time.
    pub fn run_until(&self, now: Millis) {
        self.block_on(async {
            tokio::time::sleep_until(self.start + Duration::from_millis(now)).await;
            self.idle.notified().await;
        });
    }

    pub fn tasks(&self) -> usize {
        self.runtime.metrics().num_alive_tasks()
    }
}
