//! What the engine needs of a subject.

use serde::{Serialize, de::DeserializeOwned};

use super::{Trial, choice::Choices};

/// Plays runs against one subject, one at a time. An error means that the job cannot be
/// done; a fault of the subject's goes into the trial.
pub(crate) trait Tester {
    /// The concrete inputs of one run, which mean the same after the actors change.
    type Script: Serialize + DeserializeOwned + Send;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Self::Script>>;

    /// Says how many runs of the search come before the next that it plays.
    fn move_to(&mut self, _place: u64) {}

    /// Says that from now on it plays only variations of runs that failed.
    fn begin_shrinking(&mut self) {}

    /// Shorter scripts that may fail in the same way, for a subject too slow to shrink by choices.
    fn shortcuts(&self, _script: &Self::Script) -> Vec<Self::Script> {
        Vec::new()
    }

    /// `None` if the script answers something that the subject no longer asks.
    fn replay(&mut self, script: &Self::Script) -> anyhow::Result<Option<Trial<Self::Script>>>;
}
