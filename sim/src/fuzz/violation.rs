//! A broken promise, as a value.

use std::fmt;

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

    /// From a panic's own words: `panicked at FILE:LINE:COLUMN: MESSAGE`.
    pub(super) fn of_panic(words: &str) -> Self {
        let (place, message) = words.split_once(": ").unwrap_or(("", words));
        // A fuzzer's build names files from the root of the disk.
        let workspace = env!("CARGO_MANIFEST_DIR").trim_end_matches("sim");
        Self::new(
            "panic",
            place.trim_start_matches("panicked at ").trim_start_matches(workspace),
            message,
        )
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
