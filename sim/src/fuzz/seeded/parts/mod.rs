//! Checks of what a simulated run always has the same way, or never has. Their inputs are choices.

mod catalog;
mod credentials;
mod endpoint;
mod names;
mod outage;
mod redaction;
mod runner;
mod usage;

use crate::{
    engine::choice::Choices,
    fuzz::{Input, Target, parsers, provider},
};

/// Its findings say what the input led to.
macro_rules! part {
    ($name:ident) => {
        Target {
            name: stringify!($name),
            input: Input::Choices(|_, _| ()),
            check: |bytes| $name::check(&mut Choices::from_bytes(bytes).unrecorded()),
        }
    };
}

pub(super) const CATALOG: Target = part!(catalog);
pub(super) const ENDPOINT: Target = part!(endpoint);
pub(super) const OUTAGE: Target = part!(outage);
pub(super) const REDACTION: Target = part!(redaction);
pub(super) const RUNNER: Target = part!(runner);
pub(super) const USE: Target = part!(usage);

/// The library's share of two fuzz targets, which is the cheaper one.
pub(super) const ADAPTERS: Target =
    Target { name: "adapters", input: Input::Json, check: provider::adapters };
pub(super) const READERS: Target =
    Target { name: "readers", input: Input::Bytes, check: parsers::readers };

pub(super) const ALL: [Target; 8] =
    [ADAPTERS, READERS, CATALOG, ENDPOINT, OUTAGE, REDACTION, RUNNER, USE];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_passes_each_part() {
        for part in ALL {
            for seed in 0..200 {
                let mut choices = Choices::seeded(seed);
                let bytes: Vec<_> = (0..64).map(|_| choices.below("", 256) as u8).collect();
                assert_eq!(part.run(&bytes), Ok(()), "{} on seed {seed}", part.name);
            }
        }
    }
}
