//! Turns a panic into a value.

use std::{
    cell::RefCell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

thread_local! {
    /// `Some` while this thread is catching, and then the panic's message and place.
    static CAUGHT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `body`. A panic in it prints nothing, and its place and message are returned. Every other
/// panic is reported as before.
pub(crate) fn caught<T>(body: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if CAUGHT.with_borrow(Option::is_some) {
                CAUGHT.set(Some(info.to_string().replace('\n', " ")));
            } else {
                previous(info);
            }
        }));
    });
    let outer = CAUGHT.replace(Some(String::new()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    let message = CAUGHT.replace(outer);
    outcome.map_err(|_| message.unwrap_or_default())
}

/// Within [`caught`], a panic on this thread that something else has stopped, as tokio does a task's.
pub(crate) fn swallowed() -> Option<String> {
    CAUGHT.with_borrow_mut(|caught| caught.as_mut().map(std::mem::take)).filter(|it| !it.is_empty())
}
