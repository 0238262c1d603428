//! All that judges a mutant: seeds and the fuzz corpus, in stages, up to the first violation.
//!
//! Arguments name the stages to run, and `--list` prints them. See docs/mutation.md.

use std::{env, fs, path::Path};

use anyhow::{Context, Result, ensure};
use samploop_sim::{Mark, fuzz};

/// A range of seeds this long must reach every mark.
const ENOUGH_SEEDS: u64 = 50_000;

fn main() -> Result<()> {
    let mut stages = vec!["0..100"];
    stages.extend(fuzz::TARGETS.iter().map(|target| target.name));
    stages.extend(["100..2000", "2000..20000"]);
    let arguments: Vec<_> = env::args().skip(1).collect();
    if arguments == ["--list"] {
        println!("{}", stages.join("\n"));
        return Ok(());
    }
    if !arguments.is_empty() {
        stages = arguments.iter().map(String::as_str).collect();
    }
    stages.into_iter().try_for_each(|stage| match stage.split_once("..") {
        Some((start, end)) => seeds(start.parse()?, end.parse()?),
        None => corpus(stage),
    })
}

fn seeds(start: u64, end: u64) -> Result<()> {
    let counts = fuzz::seeds(start..end)?;
    let unreached: Vec<_> =
        Mark::ALL.iter().filter(|&&mark| mark.in_simulation() && counts[mark] == 0).collect();
    ensure!(
        end.saturating_sub(start) < ENOUGH_SEEDS || unreached.is_empty(),
        "unreached: {unreached:?}"
    );
    Ok(())
}

fn corpus(name: &str) -> Result<()> {
    let target = fuzz::TARGETS.iter().find(|target| target.name == name);
    let target = target.with_context(|| format!("no fuzz target is called {name}"))?;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    let mut inputs = Vec::new();
    for file in fs::read_dir(folder)? {
        let file = file?;
        inputs.push((file.metadata()?.len(), file.path()));
    }
    inputs.sort();
    for (_, path) in inputs {
        if let Err(violation) = target.run(&fs::read(&path)?) {
            anyhow::bail!("{violation}\nin {}", path.display());
        }
    }
    Ok(())
}
