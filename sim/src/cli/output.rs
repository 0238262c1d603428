//! Where a command's report goes, and in what form.

use std::{
    fs,
    io::{ErrorKind, Read, Write},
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
    #[arg(long, value_name = "FILE", value_parser = page_path)]
    pub html: Option<PathBuf>,
}

/// Refuses at the start what would fail hours later, or replace a log, as `check --html *.log` would.
fn page_path(name: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(name);
    let first_byte = || {
        let mut byte = [0];
        fs::File::open(&path).and_then(|mut file| file.read_exact(&mut byte)).ok().map(|()| byte[0])
    };
    if path.is_dir() || path.file_name().is_none() || name.ends_with('/') {
        Err("give a file, not a folder")
    } else if path.ancestors().skip(1).any(|folder| folder.is_file()) {
        Err("its folder is a file")
    } else if path.is_file() && first_byte().is_some_and(|byte| byte != b'<') {
        Err("that file exists and is not a page, so it would be lost")
    } else {
        Ok(path)
    }
}

impl Output {
    /// Writes the page, if one was asked for.
    pub fn write_page(&self, page: impl FnOnce() -> String) -> anyhow::Result<()> {
        let Some(file) = &self.html else { return Ok(()) };
        let folder = file.parent().map_or(Ok(()), fs::create_dir_all);
        let written = folder.and_then(|()| fs::write(file, page()));
        written.with_context(|| format!("cannot write the page {}", file.display()))
    }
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
