//! Where a command's report goes, and in what form.

use std::{
    io::{ErrorKind, Write},
    path::PathBuf,
};

use anyhow::Context;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Junit,
}

#[derive(clap::Args)]
pub struct Output {
    /// The form of the report on standard output
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

/// Writes to standard output, without colour unless it is a terminal. A closed pipe is no error,
/// so that the exit status still gives the verdict.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the report")
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error, if anybody is there to read it.
pub fn note(line: &str) {
    writeln!(anstream::stderr(), "{line}").ok();
}
