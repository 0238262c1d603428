//! What the actors talk to.

pub(crate) mod machine;
#[cfg(feature = "cli")]
pub(crate) mod outside;
pub(crate) mod planted;
pub(crate) mod runtime;
pub(crate) mod world;
