//! `samploop list`

use super::{Exit, output::print};
use crate::{judge::explanations, mark::Mark, subjects::planted::BUGS};

#[derive(clap::Args)]
pub struct Args {
    what: What,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    /// What `--plant` takes
    Bugs,
    /// What `explain` and `--allow` take
    Rules,
    /// The faults and endings that a search counts
    Marks,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let rows: Vec<_> = match args.what {
        What::Bugs => BUGS.iter().map(|bug| (bug.name, bug.summary)).collect(),
        What::Rules => {
            explanations().map(|explanation| (explanation.code, explanation.rule)).collect()
        }
        What::Marks => Mark::ALL.iter().map(|mark| (mark.name(), mark.meaning())).collect(),
    };
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    print(
        &rows
            .iter()
            .map(|(name, summary)| format!("{name:width$}  {summary}\n"))
            .collect::<String>(),
    )?;
    Ok(Exit::Clean)
}
