//! Mutates a fuzzer's input as JSON, where it is that.
//!
//! ```
//! use samploop_sim::fuzz::mutate;
//!
//! let params = r#"{"messages":[{"role":"user","content":[]}],"maxTokens":9}"#;
//! let drop_a_message = &mut |label, _options| usize::from(label == "mutation");
//! assert_eq!(mutate::once(params, drop_a_message).unwrap(), r#"{"messages":[],"maxTokens":9}"#);
//! ```

use std::borrow::Cow;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use samploop::protocol::{Document, Json};

use super::Input;
use crate::actors::mutate::tree;
pub(super) use crate::actors::mutate::tree::span;
pub use crate::actors::mutate::{Pick, cross, once};

impl Input {
    /// A fuzzer's mutation of `bytes`, or their crossover with `donor`. `None` leaves this turn to
    /// the fuzzer's own mutations, which reach what is not JSON.
    pub fn mutate(self, bytes: &[u8], donor: Option<&[u8]>, seed: u32) -> Option<Vec<u8>> {
        let mut random = ChaCha8Rng::seed_from_u64(seed.into());
        if donor.is_none() && random.random_ratio(1, 8) {
            return None;
        }
        let pick = &mut |_, options| random.random_range(0..options);
        let (json, donor) = (self.open(bytes)?, donor.and_then(|donor| self.open(donor)));
        let changed = (0..8).find_map(|_| match &donor {
            Some(donor) => cross(&json, donor, pick),
            // In a session, a mark would stand between lines.
            None if !matches!(self, Self::Lines) && pick("repeat", 64) == 0 => {
                super::repeat::mark(&json, pick)
            }
            None => once(&json, pick),
        });
        self.close(changed?)
    }

    /// The input as one JSON text.
    fn open(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        let text = str::from_utf8(bytes).ok()?;
        match self {
            Self::Json | Self::Bytes => Some(text.into()),
            Self::Lines => Some(format!("[{}]", text.trim_ascii().replace('\n', ",")).into()),
            Self::Choices(_) => None,
        }
    }

    fn close(self, json: String) -> Option<Vec<u8>> {
        let Self::Lines = self else { return Some(json.into()) };
        let document = Document::parse(&json).ok()?;
        Some(document.root().items().map(Json::raw).collect::<Vec<_>>().join("\n").into())
    }
}

/// How many values [`without`] can remove.
pub(super) fn count_values(bytes: &[u8], input: Input) -> usize {
    let json = input.open(bytes).unwrap_or_default();
    Document::parse(&json).map_or(0, |document| tree::sites(document.root()).len())
}

/// The input without its `index`th value, if it is JSON and has that many.
pub(super) fn without(bytes: &[u8], input: Input, index: usize) -> Option<Vec<u8>> {
    let json = input.open(bytes)?;
    let document = Document::parse(&json).ok()?;
    let edit = tree::sites(document.root()).get(index)?.remove(&json);
    input.close(tree::apply(&json, vec![edit])?)
}
