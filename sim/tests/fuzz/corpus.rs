//! Every committed input, through its target.

use std::{fs, path::Path};

use rayon::prelude::*;
use samploop_sim::fuzz::{TARGETS, Target};

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// The names and contents of a target's inputs, in order.
pub fn inputs(target: &Target) -> Vec<(String, Vec<u8>)> {
    let files = fs::read_dir(root().join("sim/corpus").join(target.name)).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let mut inputs: Vec<_> =
        paths.map(|path| (path.display().to_string(), fs::read(path).unwrap())).collect();
    inputs.sort();
    inputs
}

#[test]
fn the_corpus_breaks_nothing() {
    for target in TARGETS {
        let inputs = inputs(target);
        assert!(!inputs.is_empty(), "{} has no corpus", target.name);
        inputs.par_iter().for_each(|(path, input)| {
            target.run(input).unwrap_or_else(|violation| panic!("{path}: {violation}"));
        });
    }
}

#[test]
fn every_target_has_a_fuzzer() {
    let manifest = fs::read_to_string(root().join("fuzz/Cargo.toml")).unwrap();
    assert_eq!(manifest.matches("[[bin]]").count(), TARGETS.len());
    for Target { name, .. } in TARGETS {
        let source =
            fs::read_to_string(root().join(format!("fuzz/fuzz_targets/{name}.rs"))).unwrap();
        assert!(
            manifest.contains(&format!("name = \"{name}\""))
                && source.contains(&name.to_uppercase()),
            "{name}"
        );
    }
}
