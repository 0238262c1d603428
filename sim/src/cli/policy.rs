//! `--policy FILE`

use std::{fs::File, io, path::Path};

use anyhow::Context;
use samploop::Policy;

use crate::logs::decoded;

/// `base`, with what the file states in place of its own values.
pub fn load(base: Policy, file: Option<&Path>) -> anyhow::Result<Policy> {
    let Some(file) = file else { return Ok(base) };
    let read = || {
        let text = text(file)?;
        // It is valid TOML, but more likely a failed copy than a wish for no limits.
        anyhow::ensure!(!text.trim().is_empty(), "the file is empty");
        Ok(base.with_toml(&text)?)
    };
    read().with_context(|| format!("cannot use the policy {}", file.display()))
}

pub fn text(file: &Path) -> io::Result<String> {
    io::read_to_string(decoded(File::open(file)?))
}
