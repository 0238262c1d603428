//! The command line: one file per command.

// Commands are where real time and real processes come in.
#![allow(clippy::disallowed_methods)]

mod check;
mod output;
pub mod policy;
mod serve;

use std::process::ExitCode;

use clap::Parser;

/// Find the bugs in MCP sampling tool loops.
///
/// Exit status: 0 if nothing was found, 1 if something was, 2 if the job could not be done.
#[derive(Parser)]
#[command(name = "samploop", version, max_term_width = 100)]
enum Command {
    /// Judge logs of MCP traffic, or single requests
    Check(check::Args),
    /// Run the reference server
    Serve(serve::Args),
}

/// How a command that did its job ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Clean,
    Found,
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Check(args) => check::run(args),
        Command::Serve(args) => serve::run(args),
    };
    match outcome {
        Ok(Exit::Clean) => ExitCode::SUCCESS,
        Ok(Exit::Found) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
