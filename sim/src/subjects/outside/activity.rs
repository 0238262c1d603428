//! Tells a subject that waits from one that works, or would if the machine let it.

use std::{fs, path::PathBuf};

/// How long a subject has to be silent to count as waiting, where its threads cannot be seen.
pub(crate) const BLIND_WAIT_MS: u64 = if cfg!(target_os = "linux") { 0 } else { 50 };

/// The processes of one group.
pub(crate) struct Activity {
    group: String,
    /// The `task` folder of each.
    members: Vec<PathBuf>,
}

impl Activity {
    pub fn of(group: i32) -> Self {
        let mut activity = Self { group: group.to_string(), members: Vec::new() };
        activity.find_members();
        activity
    }

    /// Reads the whole process table, so it is for when the subject may have started another.
    pub fn find_members(&mut self) {
        let is_member =
            |folder: &PathBuf| field(folder, 2).is_some_and(|group| group == self.group);
        let members = entries("/proc".into()).filter(is_member).map(|folder| folder.join("task"));
        self.members = members.collect();
    }

    /// Whether any thread is running, ready to run or waiting for the disk.
    pub fn is_busy(&self) -> bool {
        let mut threads = self.members.iter().cloned().flat_map(entries);
        threads.any(|thread| field(&thread, 0).is_some_and(|state| state == "R" || state == "D"))
    }
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A field of `stat`, counted from the one after the program's name.
fn field(folder: &std::path::Path, index: usize) -> Option<String> {
    let stat = fs::read(folder.join("stat")).ok()?;
    Some(String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(index)?.into())
}
