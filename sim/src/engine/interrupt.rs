//! What ends work early: Ctrl-C, SIGTERM and the clock.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes the signals set [`interrupted`] instead of ending the process.
#[cfg(feature = "cli")]
pub(crate) fn catch_signals() {
    // It fails only if a handler is already set, which then sets the same flag.
    ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed)).ok();
}

pub(crate) fn interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// Time to spend on a subject in real time. In virtual time there is none to run out, so that the
/// results depend on the seeds alone.
#[derive(Clone, Copy)]
pub(super) struct Allowance(Option<Instant>);

#[allow(clippy::disallowed_methods)]
impl Allowance {
    pub fn new(time: Option<Duration>) -> Self {
        Self(time.and_then(|time| Instant::now().checked_add(time)))
    }

    pub fn is_spent(self) -> bool {
        interrupted() || self.0.is_some_and(|end| Instant::now() >= end)
    }
}
