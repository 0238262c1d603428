//! Child processes that never outlive the command.

use std::{
    collections::{BTreeSet, VecDeque},
    io::Read,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::{
    sys::{
        signal::{Signal::SIGKILL, kill, killpg},
        wait::waitpid,
    },
    unistd::Pid,
};
use samploop::policy::Redactor;

use crate::engine::interrupt::{catch_signals, interrupted};

/// Enough to hold the largest private key, and a tail after it.
const KEPT_BYTES: usize = 32 << 10;
const TAIL_BYTES: usize = 2048;
const TAIL_LINES: usize = 12;
const EXCERPT_BYTES: usize = 300;

/// Leads a subject's process group, and kills it if samploop itself is killed.
const LEADER_SCRIPT: &str = "trap '' HUP INT TERM; read _; kill -s KILL 0";

static REDACTOR: LazyLock<Redactor> = LazyLock::new(Redactor::default);
static GROUPS: Mutex<BTreeSet<Pid>> = Mutex::new(BTreeSet::new());

/// No lock here guards anything that a panic could leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `job`. Ctrl-C and SIGTERM kill every [`Process`], so that whatever waits for one wakes up.
pub(crate) fn supervised<T>(job: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_signals();
    // A descendant that leaves its group and its parent then becomes a child of ours.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true).ok();
    thread::Builder::new().spawn(|| {
        loop {
            thread::sleep(Duration::from_millis(50));
            if interrupted() {
                lock(&GROUPS).retain(|&group| killpg(group, SIGKILL).is_err());
            }
        }
    })?;
    let outcome = job();
    while kill_adopted() {}
    outcome.map_err(|error| if interrupted() { anyhow::anyhow!("interrupted") } else { error })
}

/// Returns whether there were any. Their own children are adopted next.
fn kill_adopted() -> bool {
    let own = std::process::id().to_string();
    let adopted = std::fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
        let path = entry.ok()?.path();
        let pid = Pid::from_raw(path.file_name()?.to_str()?.parse().ok()?);
        let stat = String::from_utf8_lossy(&std::fs::read(path.join("stat")).ok()?).into_owned();
        (stat.rsplit_once(") ")?.1.split(' ').nth(1)? == own).then_some(pid)
    });
    let mut has_killed = false;
    for pid in adopted {
        let ended = kill(pid, SIGKILL).and_then(|()| waitpid(pid, None));
        has_killed |= ended.is_ok();
    }
    has_killed
}

/// A subject in a process group of its own, which is killed on drop.
pub(crate) struct Process {
    child: Child,
    leader: GroupLeader,
    tail: Arc<Mutex<VecDeque<u8>>>,
    readers: Vec<thread::JoinHandle<()>>,
}

struct GroupLeader(Child);

impl GroupLeader {
    fn group(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }
}

impl Drop for GroupLeader {
    fn drop(&mut self) {
        lock(&GROUPS).remove(&self.group());
        if killpg(self.group(), SIGKILL).is_ok() {
            while waitpid(Pid::from_raw(-self.group().as_raw()), None).is_ok() {}
        }
    }
}

impl Process {
    /// Starts `command` with no input. All that it prints goes to [`tail`](Self::tail).
    pub fn spawn(command: &[String], environment: &[(&str, &str)]) -> anyhow::Result<Self> {
        let mut process = Self::start(command, environment, None, Stdio::null())?;
        let stdout = process.child.stdout.take().context("no pipe from the subject")?;
        process.keep_tail(stdout)?;
        Ok(process)
    }

    /// Starts `command` with pipes to talk over. Its standard error goes to [`tail`](Self::tail).
    pub fn piped_with(
        command: &[String],
        environment: &[(&str, &str)],
        folder: Option<&Path>,
    ) -> anyhow::Result<(Self, ChildStdin, ChildStdout)> {
        let mut process = Self::start(command, environment, folder, Stdio::piped())?;
        let pipes = process.child.stdin.take().zip(process.child.stdout.take());
        let (stdin, stdout) = pipes.context("no pipes to the subject")?;
        Ok((process, stdin, stdout))
    }

    fn start(
        command: &[String],
        environment: &[(&str, &str)],
        folder: Option<&Path>,
        stdin: Stdio,
    ) -> anyhow::Result<Self> {
        let (program, arguments) = command.split_first().context("give a command after --")?;
        let leader = Command::new("/bin/sh")
            .args(["-c", LEADER_SCRIPT])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let leader = GroupLeader(leader.context("cannot start /bin/sh")?);
        lock(&GROUPS).insert(leader.group());
        let mut child = Command::new(program);
        if let Some(folder) = folder {
            child.current_dir(folder);
        }
        let child = child
            .args(arguments)
            .envs(environment.iter().copied())
            .process_group(leader.group().as_raw())
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let child = child.with_context(|| format!("cannot start {program:?}"))?;
        let mut process = Self { child, leader, tail: Arc::default(), readers: Vec::new() };
        let stderr = process.child.stderr.take().context("no pipe from the subject")?;
        process.keep_tail(stderr)?;
        Ok(process)
    }

    fn keep_tail(&mut self, mut pipe: impl Read + Send + 'static) -> std::io::Result<()> {
        let tail = self.tail.clone();
        self.readers.push(thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                let mut tail = lock(&tail);
                tail.extend(&buffer[length.saturating_sub(KEPT_BYTES)..length]);
                let excess = tail.len().saturating_sub(KEPT_BYTES);
                tail.drain(..excess);
            }
        })?);
        Ok(())
    }

    /// The id of its process group.
    pub fn group(&self) -> i32 {
        self.leader.group().as_raw()
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// How it ended, if it does so within `patience`. The tail is then complete.
    pub fn wait(&mut self, patience: Duration) -> Option<ExitStatus> {
        let status = poll(patience, || self.status())?;
        // A descendant may hold the pipes open for ever.
        let drained = || self.readers.iter().all(thread::JoinHandle::is_finished).then_some(());
        poll(Duration::from_millis(200), drained);
        Some(status)
    }

    /// The last few lines that it printed.
    pub fn tail(&self) -> String {
        let bytes = Vec::from(lock(&self.tail).clone());
        let text = anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string();
        // Before it is cut, since the end of a private key is not known for one.
        let text = REDACTOR.redact(&text);
        let mut tail = &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..];
        if tail.len() < text.len() {
            tail = tail.trim_start_matches(is_in_word);
        }
        let lines: Vec<_> =
            tail.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }

    /// Forgets what it has printed, as that belongs to earlier runs.
    pub fn clear_tail(&self) {
        lock(&self.tail).clear();
    }
}

impl Drop for Process {
    /// It may have left the group that the leader is about to kill.
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// The start of a subject's `text`. It is cut between words, since half a secret is not concealed.
pub(crate) fn excerpt(text: &str) -> String {
    let text = REDACTOR.redact(&text[..text.floor_char_boundary(KEPT_BYTES)]);
    if text.len() <= EXCERPT_BYTES {
        return text.into();
    }
    format!("{}…", text[..text.floor_char_boundary(EXCERPT_BYTES)].trim_end_matches(is_in_word))
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_graphic() && !"\"',;".contains(character)
}

/// An error `message`, with the tail of a subject after it.
pub(crate) fn with_stderr(message: String, stderr: &str) -> String {
    if stderr.is_empty() {
        message
    } else {
        format!("{message}\nits standard error ends:\n  {}", stderr.replace('\n', "\n  "))
    }
}

fn poll<T>(patience: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        match check() {
            None if started.elapsed() < patience => thread::sleep(Duration::from_millis(1)),
            outcome => return outcome,
        }
    }
}
