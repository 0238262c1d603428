//! Tells a subject that waits from one that works, or would if the machine let it.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    path::{Path, PathBuf},
};

/// How long a subject has to be silent to count as waiting, where its threads cannot be seen.
pub(crate) const BLIND_WAIT_MS: u64 = if cfg!(target_os = "linux") { 0 } else { 50 };

/// The processes of one group, and those that they have started in groups of their own.
pub(crate) struct Activity {
    /// The `task` folder of each.
    members: Vec<PathBuf>,
}

impl Activity {
    /// Reads the whole process table, so it is for when the subject may have started another.
    pub fn of(group: i32) -> Self {
        let (mut members, mut by_parent) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for folder in entries("/proc".into()) {
            match fields(&folder) {
                Some([_, _, its_group]) if its_group == group.to_string() => members.push(folder),
                Some([_, parent, _]) => {
                    by_parent.entry(Path::new("/proc").join(parent)).or_default().push(folder);
                }
                None => {}
            }
        }
        let mut tasks = Vec::new();
        while let Some(member) = members.pop() {
            members.extend(by_parent.remove(&member).unwrap_or_default());
            tasks.push(member.join("task"));
        }
        Self { members: tasks }
    }

    /// Whether any thread is running, ready to run or waiting for the disk.
    pub fn is_busy(&self) -> bool {
        let mut threads = self.members.iter().cloned().flat_map(entries);
        threads
            .any(|thread| fields(&thread).is_some_and(|[state, ..]| state == "R" || state == "D"))
    }
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The state, the parent and the group, which follow the program's name in `stat`.
fn fields(folder: &Path) -> Option<[String; 3]> {
    // One read holds them, where reading it all takes six. This runs for every thread at every look.
    let mut stat = [0; 128];
    let length = fs::File::open(folder.join("stat")).ok()?.read(&mut stat).ok()?;
    let stat = String::from_utf8_lossy(&stat[..length]);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').map(String::from);
    Some([fields.next()?, fields.next()?, fields.next()?])
}
