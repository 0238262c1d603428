//! `--policy FILE`

use std::{fs::File, io, path::Path};

use anyhow::Context;
use samploop::Policy;

use crate::logs::decoded;

/// `base`, with what the file states in place of its own values.
pub fn load(base: Policy, file: Option<&Path>) -> anyhow::Result<Policy> {
    let Some(file) = file else { return Ok(base) };
    let read = || anyhow::Ok(base.with_toml(&text(file)?)?);
    read().with_context(|| format!("cannot use the policy {}", file.display()))
}

pub fn text(file: &Path) -> io::Result<String> {
    io::read_to_string(decoded(File::open(file)?))
}
