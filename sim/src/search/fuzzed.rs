//! The simulator with a fuzzer's bytes as its choices.

use super::Origin;
use crate::{choice::Choices, oracle::Violation, report::Timeline, world::World};

pub(crate) struct Fuzzed(World);

impl Fuzzed {
    pub fn new(plant: Option<String>) -> anyhow::Result<Self> {
        Ok(Self(World::new(Origin { plant, policy: None }.plan()?)?))
    }

    pub fn run(&mut self, bytes: &[u8]) -> Option<Violation> {
        self.0.play(&mut Choices::from_bytes(bytes), false).violation
    }

    /// The run as a timeline, shrunk if it fails.
    pub fn explain(&mut self, bytes: &[u8]) -> String {
        Timeline::of(&self.0.shrunk(Choices::from_bytes(bytes))).to_string()
    }
}
