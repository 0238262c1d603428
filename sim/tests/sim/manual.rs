//! The commands and links in the README and in `docs/`. Their Rust runs as doctests.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// A command with one of these needs something of the reader's, or does not end by itself.
const NOT_RUN: [&str; 9] =
    ["python", "node", "npx", "--url", "--http", "--for", "NAME", "./", "record"];

fn root() -> PathBuf {
    crate::corpus_dir("..")
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.chain([root().join("README.md")])
        .map(|page| (page.clone(), fs::read_to_string(page).unwrap()))
}

/// Each `samploop` command in a code block, and the output shown after it.
fn commands(page: &str) -> Vec<(Vec<String>, String)> {
    let mut commands = Vec::new();
    for block in page.replace("\\\n", " ").split("\n```").skip(1).step_by(2) {
        let lines = block.lines().filter_map(|line| line.strip_prefix("samploop "));
        commands.extend(lines.map(|line| (shlex::split(line).unwrap(), String::new())));
        if let Some((line, shown)) =
            block.strip_prefix("console\n$ samploop ").and_then(|rest| rest.split_once('\n'))
        {
            commands.push((shlex::split(line).unwrap(), shown.into()));
        }
    }
    commands
}

fn run(words: &[String], folder: &Path) -> (Option<i32>, String) {
    let binary = env!("CARGO_BIN_EXE_samploop");
    let in_place = |word: &String| match word.as_str() {
        "samploop" => binary.into(),
        path if path.starts_with("corpus/") => root().join(path),
        word => word.into(),
    };
    let mut words: Vec<PathBuf> = words.iter().map(in_place).collect();
    if words[0] == Path::new("drive") && !words.contains(&"--seeds".into()) {
        words.splice(2..2, ["--seeds".into(), "30".into()]);
    }
    let output =
        Command::new(binary).args(words).current_dir(folder).stdin(Stdio::null()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text.replace(&*root().join("").to_string_lossy(), ""))
}

#[test]
fn every_command_parses_and_those_that_stand_alone_run() {
    let (folder, mut ran) = (tempfile::tempdir().unwrap(), 0);
    for (page, text) in pages() {
        for (words, shown) in commands(&text) {
            assert_eq!(samploop_sim::cli::objection(&words), None, "{page:?}: {words:?}");
            let needs_more = |word: &String| {
                ["corpus/drive", "failures/"].iter().any(|folder| word.starts_with(folder))
                    || NOT_RUN.iter().any(|sign| word.contains(sign))
            };
            if !words.iter().any(needs_more) {
                let (status, output) = run(&words, folder.path());
                // A page may show a refusal on purpose.
                let is_expected = matches!(status, Some(0 | 1)) || shown.contains("error: ");
                assert!(is_expected && output.starts_with(&shown), "{page:?}: {words:?}\n{output}");
                ran += 1;
            }
        }
    }
    assert!(ran > 10, "only {ran} commands were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (page, text) in pages() {
        let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(file.exists(), "{page:?}: {target}");
            let slug = |heading: &str| {
                heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', '.', '\''], "")
            };
            let has_anchor = || {
                fs::read_to_string(&file)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(anchor.is_empty() || has_anchor(), "{page:?}: {target}");
        }
    }
}
