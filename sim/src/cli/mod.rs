//! The command line: one file per command.

// Commands are where real time and real processes come in.
#![allow(clippy::disallowed_methods)]

mod check;
mod drive;
mod explain;
mod list;
mod output;
mod policy;
mod progress;
mod publish;
mod record;
mod relay;
mod replay;
mod searching;
mod serve;
mod sim;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
pub use serve::reference::server as reference_server;

use crate::{engine::Secrets, text::Plain};

/// Find the bugs in MCP sampling tool loops.
///
/// Exit status: 0 if nothing was found, 1 if something was, 2 if the job could not be done.
#[derive(Parser)]
#[command(name = "samploop", version, max_term_width = 100)]
enum Command {
    /// Run the real loop against seeded clients, models and tools
    Sim(sim::Args),
    /// Run one seed or one saved failure, and show it
    Replay(replay::Args),
    /// Judge logs of MCP traffic, requests to providers, and agents' sessions
    Check(check::Args),
    /// Run seeded actors against another program, in any language
    #[command(subcommand)]
    Drive(drive::Command),
    /// Pass stdio through to a server, and keep a log for `check`
    Record(record::Args),
    /// Serve the tools of `drive agent --acp` on stdio
    #[command(hide = true)]
    Relay(relay::Args),
    /// Run the reference server
    Serve(serve::Args),
    /// Show a rule, its clause, an example and the usual cause
    Explain(explain::Args),
    /// List planted bugs, rules or marks, one per line
    List(list::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// How a command ends once it has printed its report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Clean,
    Found,
    NotDone,
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Sim(args) => sim::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Explain(args) => explain::run(args),
        Command::List(args) => list::run(args),
        Command::Completions { shell } => completions(shell),
        Command::Check(args) => check::run(args),
        Command::Drive(command) => drive::run(command),
        Command::Record(args) => record::run(args),
        Command::Relay(args) => relay::run(args),
        Command::Serve(args) => serve::run(args),
    };
    match outcome {
        Ok(Exit::Clean) => ExitCode::SUCCESS,
        Ok(Exit::Found) => ExitCode::FAILURE,
        Ok(Exit::NotDone) => ExitCode::from(2),
        Err(error) => {
            let message = secrets().conceal(&format!("error: {error:#}"));
            message.lines().for_each(|line| output::note(&Plain(line).to_string()));
            ExitCode::from(2)
        }
    }
}

/// The words of this command, less its own name.
fn words() -> Vec<String> {
    std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect()
}

/// Those that this command was given, and so may have handed to a subject.
fn secrets() -> Secrets {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    Secrets::of(&words(), std::env::vars_os().map(|(name, value)| (text(name), text(value))))
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "samploop", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Exit::Clean)
}

/// Why `words` are not a command line, if they are not. Nothing is run.
pub fn objection(words: &[String]) -> Option<String> {
    let words = ["samploop"].into_iter().chain(words.iter().map(String::as_str));
    Command::try_parse_from(words).err().map(|error| error.to_string())
}
