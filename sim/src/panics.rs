//! Turns a subject's panic into a violation.

use std::{
    cell::RefCell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use crate::{engine::Violation, judge::Invariant};

thread_local! {
    /// `Some` while this thread is catching, and then the panic's message and place.
    static CAUGHT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `body`. A panic in it prints nothing; every other panic is reported as before.
pub(crate) fn caught<T>(body: impl FnOnce() -> T) -> Result<T, Violation> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if CAUGHT
                .with_borrow_mut(|caught| {
                    caught.as_mut().map(|text| *text = info.to_string().replace('\n', " "))
                })
                .is_none()
            {
                previous(info);
            }
        }));
    });
    let outer = CAUGHT.replace(Some(String::new()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    let message = CAUGHT.replace(outer);
    outcome.map_err(|_| Invariant::Crash.broken(message.unwrap_or_default()))
}
