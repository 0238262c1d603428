//! What the fuzzers check. Each target's body is a plain function of bytes, so that cargo-fuzz,
//! `cargo test` and `samploop replay` all run the same code.
//!
//! ```
//! let input = br#"{"params": {"maxTokens": 1, "messages": [{"role": "system", "content": []}]}}"#;
//! // The request is faulty, and `admit` and the reference model agree on how.
//! assert_eq!(samploop_sim::fuzz::TRANSCRIPT.run(input), Ok(()));
//! ```

mod config;
pub mod events;
mod gate;
pub mod mutate;
pub mod parsers;
mod payloads;
mod provider;
mod repeat;
mod replay;
#[cfg(feature = "cli")]
pub(crate) mod seeded;
pub mod session;
mod simulator;
mod smaller;
mod state;
pub mod transcript;
mod trimming;
mod violation;
mod wording;

pub use replay::Replay;
pub(crate) use replay::cause;
#[cfg(feature = "cli")]
pub use seeded::seeds;
#[cfg(feature = "cli")]
pub(crate) use simulator::{PLANT, planted};
pub use violation::Verdict;
use violation::broken;

pub use crate::{engine::Violation, judge::reference};

/// One fuzz target.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// Its name in `fuzz/` and in `sim/corpus/`.
    pub name: &'static str,
    /// How it reads its bytes.
    pub input: Input,
    /// The body, which may panic.
    pub check: fn(&[u8]) -> Verdict,
}

/// What a target's bytes are, which decides how they are mutated, shrunk and shown.
#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// A file of any kind.
    Bytes,
    /// One JSON value.
    Json,
    /// One JSON value a line.
    Lines,
    /// Choices, and a function that appends what they lead to, one step a line.
    Choices(fn(&[u8], &mut Vec<String>)),
}

/// Every target. A fuzzer names its own constant, so that the others' code is not linked in.
pub const TARGETS: &[Target] =
    &[TRANSCRIPT, SESSION, PARSERS, MACHINE, STATE, PROVIDER, SIM, RUNTIME];

/// A request and its reply, into admission and the client's gate.
pub const TRANSCRIPT: Target =
    Target { name: "transcript", input: Input::Json, check: transcript::check };
/// Whole sessions into the audit.
pub const SESSION: Target = Target { name: "session", input: Input::Lines, check: session::check };
/// Raw bytes into the JSON parser, the policy file and the log readers.
pub const PARSERS: Target = Target { name: "parsers", input: Input::Bytes, check: parsers::check };
/// Any sequence of events into a run, or into the stateless binding and its ledger.
pub const MACHINE: Target =
    Target { name: "machine", input: Input::Choices(events::narrate), check: events::check };
/// Damaged state, sealed or only suspended.
pub const STATE: Target =
    Target { name: "state", input: Input::Choices(state::narrate), check: state::check };

/// Transcripts, and providers' own requests and responses, into the adapters.
pub const PROVIDER: Target =
    Target { name: "provider", input: Input::Json, check: provider::check };

/// The simulator on every binding, with the bug that `SAMPLOOP_PLANT` names, if any.
pub const SIM: Target = Target {
    name: "sim",
    input: Input::Choices(simulator::narrate::<false>),
    check: simulator::check::<false>,
};

/// The simulator, with every run on tokio and rmcp.
pub const RUNTIME: Target = Target {
    name: "runtime",
    input: Input::Choices(simulator::narrate::<true>),
    check: simulator::check::<true>,
};

impl Target {
    /// Runs the body. A panic comes back as the violation `panic`.
    pub fn run(&self, input: &[u8]) -> Verdict {
        let input = match self.input {
            Input::Json | Input::Bytes => repeat::expand(input),
            Input::Lines | Input::Choices(_) => input.into(),
        };
        crate::caught(|| (self.check)(&input)).map_err(|panic| violation::panicked(&panic))?
    }

    /// Runs the body for a fuzzer, which only notices crashes.
    ///
    /// # Panics
    ///
    /// On a violation, with the line by which `fuzz/overnight` tells findings apart.
    #[allow(clippy::panic)]
    pub fn assert(&self, input: &[u8]) {
        if let Err(violation) = self.run(input) {
            panic!("finding: {}\n{}", violation.code, violation.message);
        }
    }
}
