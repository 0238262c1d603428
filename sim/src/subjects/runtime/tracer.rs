//! Records what the library gives to `tracing`.

use std::{
    cell::RefCell,
    fmt::{Debug, Write},
    sync::LazyLock,
};

use tracing::{Dispatch, Metadata, Subscriber, field::Field, span};

use super::observations::Observations;
use crate::judge::runtime::Event;

thread_local! {
    static BOARD: RefCell<Option<Observations>> = const { RefCell::new(None) };
}

/// Made once, since each new one has every call site asked again. With only one, `tracing` would
/// let a thread that has no subscriber switch a call site off for all.
static DISPATCHERS: LazyLock<[Dispatch; 2]> = LazyLock::new(|| [Tracer, Tracer].map(Dispatch::new));

pub(super) fn capture<T>(observations: &Observations, work: impl FnOnce() -> T) -> T {
    BOARD.set(Some(observations.clone()));
    let done = tracing::dispatcher::with_default(&DISPATCHERS[0], work);
    BOARD.set(None);
    done
}

/// What `work` returns, and what the library gives to `tracing` meanwhile.
#[cfg(feature = "cli")]
pub(crate) fn logged<T>(work: impl FnOnce() -> T) -> (T, String) {
    let observations = Observations::default();
    let done = capture(&observations, work);
    let fields = observations.take().into_iter().filter_map(|event| match event {
        Event::Log { fields, .. } => Some(fields + "\n"),
        _ => None,
    });
    (done, fields.collect())
}

struct Tracer;

impl Subscriber for Tracer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("samploop")
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut fields = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let gap = if fields.is_empty() { "" } else { " " };
            let _ = write!(fields, "{gap}{field}={value:?}");
        });
        if let Some(observations) = BOARD.with_borrow(Clone::clone) {
            observations.push(Event::Log { target: event.metadata().target(), fields });
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
