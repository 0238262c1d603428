//! The failure files in `corpus/regressions/`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{bugs, report, samploop};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus/regressions")
}

fn read(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap_or_else(|error| panic!("{file:?}: {error}")))
        .unwrap()
}

#[test]
fn every_bug_has_a_file_with_its_code() {
    for bug in bugs() {
        let saved = read(&folder().join(format!("{}.json", bug.name)));
        assert_eq!([&saved["plant"], &saved["code"]], [&bug.name, &bug.code]);
    }
}

#[test]
fn a_file_fails_with_its_bug_and_not_without() {
    for entry in fs::read_dir(folder()).unwrap() {
        let file = entry.unwrap().path();
        let (saved, name) = (read(&file), file.to_str().unwrap());
        if saved["plant"].is_null() {
            assert_eq!(report(&["replay", name])["failures"], json!([]), "{name}");
            continue;
        }
        assert_eq!(report(&["replay", name])["failures"][0]["code"], saved["code"], "{name}");
        // A step may answer something that only the bug asks for.
        let clean = samploop().args(["replay", name, "--no-plant"]).output().unwrap();
        let diverged = String::from_utf8_lossy(&clean.stderr).contains("NO LONGER APPLIES");
        assert!(clean.status.success() || diverged, "{name}: {clean:?}");
    }
}
