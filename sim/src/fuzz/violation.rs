//! A broken promise, as a value.

use std::{
    cell::{Cell, RefCell},
    fmt,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

/// What a target makes of an input.
pub type Verdict = Result<(), Violation>;

/// A promise that the product broke.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// A stable name, such as `false-alarm`.
    pub code: &'static str,
    /// What tells it from others of its code: a rule, a ceiling or the place of a panic.
    pub detail: String,
    /// What was expected, and what happened.
    pub explanation: String,
}

impl Violation {
    #[cold]
    pub(super) fn new(
        code: &'static str,
        detail: impl ToString,
        explanation: impl ToString,
    ) -> Self {
        Self { code, detail: detail.to_string(), explanation: explanation.to_string() }
    }

    /// The same for every input that shows the same fault.
    pub fn signature(&self) -> String {
        format!("{} {}", self.code, self.detail).trim_end().into()
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.signature(), self.explanation)
    }
}

impl std::error::Error for Violation {}

/// `ensure!(condition, "code", "format", args…)`, or with `"code": detail`.
macro_rules! ensure {
    ($holds:expr, $code:literal, $($explanation:tt)+) => {
        ensure!($holds, $code: "", $($explanation)+)
    };
    ($holds:expr, $code:literal: $detail:expr, $($explanation:tt)+) => {
        if !$holds {
            return Err($crate::fuzz::Violation::new($code, $detail, format_args!($($explanation)+)));
        }
    };
}
pub(super) use ensure;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static PLACE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Turns a panic in `body` into a violation, without printing it. Other panics print as before.
pub(super) fn catch(body: impl FnOnce() -> Verdict) -> Verdict {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(place) if CATCHING.get() => {
                // A fuzzer's build names files from the root of the disk.
                let workspace = env!("CARGO_MANIFEST_DIR").trim_end_matches("sim");
                PLACE.set(format!(
                    "{}:{}",
                    place.file().trim_start_matches(workspace),
                    place.line()
                ))
            }
            _ => earlier(info),
        }));
    });
    let was_catching = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    CATCHING.set(was_catching);
    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(Violation::new("panic", PLACE.take(), text.unwrap_or("the code panicked")))
    })
}
