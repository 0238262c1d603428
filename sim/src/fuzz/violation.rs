//! How a fuzz target names a broken promise.

use samploop::admit::Level;

use crate::engine::Violation;

/// What a target makes of an input.
pub type Verdict = Result<(), Violation>;

/// `detail` tells it from others of its `kind`: a rule, a ceiling or the place of a panic. Together
/// they are its code, which is the same for every input that shows the same fault.
#[cold]
pub(crate) fn broken(kind: &str, detail: impl ToString, message: impl ToString) -> Violation {
    let code = format!("{kind} {}", detail.to_string());
    Violation::new(code.trim_end(), Level::Policy, message.to_string())
}

/// The library has refused to set up what a check needs.
pub(super) fn unusable(error: impl ToString) -> Violation {
    broken("refused-without-cause", "", error)
}

/// From a panic's own words: `panicked at FILE:LINE:COLUMN: MESSAGE`.
pub(super) fn panicked(words: &str) -> Violation {
    let (place, message) = words.split_once(": ").unwrap_or(("", words));
    // A fuzzer's build names files from the root of the disk.
    let workspace = env!("CARGO_MANIFEST_DIR").trim_end_matches("sim");
    broken("panic", place.trim_start_matches("panicked at ").trim_start_matches(workspace), message)
}

/// `ensure!(condition, "kind", "format", args…)`, or with `"kind": detail`.
macro_rules! ensure {
    ($holds:expr, $kind:literal, $($message:tt)+) => {
        ensure!($holds, $kind: "", $($message)+)
    };
    ($holds:expr, $kind:literal: $detail:expr, $($message:tt)+) => {
        if !$holds {
            return Err($crate::fuzz::broken($kind, $detail, format_args!($($message)+)));
        }
    };
}
pub(super) use ensure;
