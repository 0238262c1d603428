//! Tests of the audit and the simulator, through the library.

#![allow(clippy::unwrap_used, clippy::panic)]

mod boundaries;
#[cfg(feature = "cli")]
mod command;
mod corpus;
mod endings;
mod formats;
#[cfg(feature = "cli")]
mod manual;
mod not_done;
#[cfg(feature = "cli")]
mod own_code;
mod own_server;
#[cfg(feature = "cli")]
mod reports;

use std::path::{Path, PathBuf};

fn corpus_dir(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus").join(path)
}
