//! The files that an argument stands for.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

/// In a folder, only these are read: manuals and source code quote messages too.
const EXTENSIONS: &[&str] = &["json", "jsonl", "ndjson", "log", "txt", "out", "yaml", "yml", "har"];

pub struct Source {
    path: PathBuf,
    /// Why a folder could not be listed.
    error: Option<String>,
    pub in_folder: bool,
}

/// `path` itself, or what a folder holds that is not hidden, by name.
pub fn under(path: &Path) -> Vec<Source> {
    if path == "-" || !path.is_dir() {
        return vec![Source { path: path.into(), error: None, in_folder: false }];
    }
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|entry| entry.depth() == 0 || !entry.is_hidden());
    let sources = entries.filter_map(|entry| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| (entry.into_path(), None)),
        Err(error) => Some((error.path().unwrap_or(path).into(), Some(error.to_string()))),
    });
    sources.map(|(path, error)| Source { path, error, in_folder: true }).collect()
}

impl Source {
    pub fn name(&self) -> String {
        self.path.to_string_lossy().into()
    }

    /// Rotated logs end in a number or a date.
    pub fn may_be_log(&self) -> bool {
        let extension = self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        !self.in_folder
            || self.error.is_some()
            || EXTENSIONS.contains(&&*extension)
            || !extension.contains(char::is_alphabetic)
    }

    pub fn open(&self) -> io::Result<Box<dyn Read>> {
        match &self.error {
            Some(error) => Err(io::Error::other(error.clone())),
            None if self.path == Path::new("-") => Ok(Box::new(io::stdin().lock())),
            None => Ok(Box::new(File::open(&self.path)?)),
        }
    }
}
