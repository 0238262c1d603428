//! `samploop record`

use std::{
    cell::RefCell,
    fs::File,
    future::pending,
    io::Write,
    os::unix::{fs::OpenOptionsExt, process::ExitStatusExt},
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use super::{Exit, output::note};

/// A longer line is passed on whole, and cut in the log, where `check` reports it.
const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The log. It is added to, since a host may start its server many times
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The command that serves on stdio. Its exit status becomes this command's
    #[arg(last = true, required = true)]
    command: Vec<std::ffi::OsString>,
}

struct Log {
    /// `None` once a write has failed, which must not disturb the traffic.
    file: RefCell<Option<File>>,
    started: Instant,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    // Traffic may hold credentials.
    let file = File::options().create(true).append(true).mode(0o600).open(&args.out);
    let file = file.with_context(|| format!("cannot open {:?}", args.out))?;
    let log = Log { file: Some(file).into(), started: Instant::now() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(tap(&args.command, &log))?;
    // Without waiting for a read of stdin, which cannot be cancelled.
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(2))
}

async fn tap(
    command: &[std::ffi::OsString],
    log: &Log,
) -> anyhow::Result<std::process::ExitStatus> {
    let (program, arguments) = command.split_first().context("give a command after --")?;
    let (mut hangup, mut interrupt, mut terminate) = (
        signal(SignalKind::hangup())?,
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let child = tokio::process::Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut child = child.with_context(|| format!("cannot start {program:?}"))?;
    let (stdin, stdout) =
        child.stdin.take().zip(child.stdout.take()).context("no pipes to the server")?;
    let pid = Pid::from_raw(child.id().context("the server has no process id")?.cast_signed());
    log.write(b"{\"_type\":\"meta\",\"writer\":\"samploop record\",\"version\":1}\n");

    let (ended, has_ended) = watch::channel(false);
    let supervise = async {
        loop {
            let signal = tokio::select! {
                status = child.wait() => break (status, ended.send_replace(true)).0,
                _ = hangup.recv() => Signal::SIGHUP,
                _ = interrupt.recv() => Signal::SIGINT,
                _ = terminate.recv() => Signal::SIGTERM,
            };
            kill(pid, signal).ok();
        }
    };
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let requests = async {
        pump(input, stdin, "c2s", log, has_ended.clone()).await;
        pending().await
    };
    let responses = pump(stdout, output, "s2c", log, has_ended.clone());
    tokio::select! {
        (status, _) = async { tokio::join!(supervise, responses) } => Ok(status?),
        never = requests => never,
    }
}

/// Logs each line before its end is passed on, so that no reply comes before its request.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    direction: &str,
    log: &Log,
    mut has_ended: watch::Receiver<bool>,
) {
    let (mut buffer, mut line) = (vec![0; 1 << 16], Vec::new());
    loop {
        // A process that the server forked may hold the pipe open for ever.
        let abandoned = async {
            has_ended.wait_for(|has_ended| *has_ended).await.ok();
            tokio::time::sleep(Duration::from_millis(200)).await;
        };
        let length = tokio::select! {
            biased;
            length = from.read(&mut buffer) => length.unwrap_or(0),
            () = abandoned => 0,
        };
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &buffer[..length]).map(|at| at + 1).chain([length]) {
            let piece = &buffer[std::mem::replace(&mut start, end)..end];
            line.extend_from_slice(&piece[..piece.len().min(MAX_LINE_BYTES - line.len())]);
            if piece.ends_with(b"\n") {
                log.line(direction, &std::mem::take(&mut line));
            }
        }
        if length == 0
            || to.write_all(&buffer[..length]).await.is_err()
            || to.flush().await.is_err()
        {
            return log.line(direction, &line);
        }
    }
}

impl Log {
    fn line(&self, direction: &str, line: &[u8]) {
        let mut entry =
            format!(r#"{{"t":{},"dir":"{direction}","#, self.started.elapsed().as_millis())
                .into_bytes();
        match line.trim_ascii() {
            [] => return,
            // As it came, so that a damaged message is reported as one.
            message @ [b'{', ..] => {
                entry.reserve(message.len() + 16);
                entry.extend(br#""payload":"#);
                entry.extend(message);
            }
            other => entry.extend(
                format!(r#""junk":{}"#, serde_json::Value::from(String::from_utf8_lossy(other)))
                    .bytes(),
            ),
        }
        entry.extend(b"}\n");
        self.write(&entry);
    }

    fn write(&self, bytes: &[u8]) {
        let failure = self.file.borrow_mut().as_mut().and_then(|file| file.write_all(bytes).err());
        if let Some(error) = failure {
            note(&format!("samploop record: cannot write the log, so it ends here: {error}"));
            self.file.take();
        }
    }
}
