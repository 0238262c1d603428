//! Checks of what a simulated run always has the same way, or never has. Their inputs are choices.

mod catalog;
mod credentials;
mod endpoint;
mod outage;
mod redaction;

use crate::{
    engine::choice::Choices,
    fuzz::{Input, Target},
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
pub(super) const ALL: [Target; 4] = [CATALOG, ENDPOINT, OUTAGE, REDACTION];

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
