//! Ctrl-C and SIGTERM, which end a search early.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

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
