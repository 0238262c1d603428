//! The file of `--records`.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::Context;
use samploop::Record;

pub struct Records {
    path: PathBuf,
    file: File,
    lost: AtomicU64,
}

impl Records {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // A pipe that is also open for reading would never report that its reader has gone.
        let is_stream = path.metadata().is_ok_and(|metadata| !metadata.is_file());
        // Records hold prompts and transcripts.
        let file =
            File::options().create(true).read(!is_stream).append(true).mode(0o600).open(path);
        let file = file.with_context(|| format!("cannot open {path:?}"))?;
        let mode = file.metadata()?.permissions().mode();
        if !is_stream && mode & 0o077 != 0 {
            let private = file.set_permissions(Permissions::from_mode(mode & 0o700));
            private
                .with_context(|| format!("others can read {path:?}, and that cannot be changed"))?;
        }
        Ok(Self { path: path.into(), file, lost: AtomicU64::new(0) })
    }

    pub fn write(&self, record: &Record) {
        if let Err(error) = self.append(record) {
            self.lost.fetch_add(1, Ordering::Relaxed);
            // Standard error may be on the same full disk, where `eprintln` would panic.
            let run = record.run;
            let _ = writeln!(io::stderr(), "error: cannot write the record of run {run}: {error}");
        }
    }

    /// Fails if any record was not written.
    pub fn check(&self) -> anyhow::Result<()> {
        let lost = self.lost.load(Ordering::Relaxed);
        anyhow::ensure!(lost == 0, "{:?} lacks {lost} of this server's records", self.path);
        Ok(())
    }

    fn append(&self, record: &Record) -> io::Result<()> {
        let line = serde_json::to_string(record)? + "\n";
        if !self.file.metadata()?.is_file() {
            return (&self.file).write_all(line.as_bytes());
        }
        // Servers can share the file.
        self.file.lock()?;
        let appended = append_whole(&self.file, line);
        self.file.unlock()?;
        appended
    }
}

/// Adds all of `line` or none of it, and never to the end of a line that a killed writer left.
fn append_whole(mut file: &File, mut line: String) -> io::Result<()> {
    let length = file.metadata()?.len();
    let mut last = *b"\n";
    file.read_at(&mut last, length.saturating_sub(1))?;
    if last != *b"\n" {
        line.insert(0, '\n');
    }
    let written = file.write_all(line.as_bytes());
    if written.is_err() {
        // If this fails too, the next record still starts a line of its own.
        let _ = file.set_len(length);
    }
    written
}
