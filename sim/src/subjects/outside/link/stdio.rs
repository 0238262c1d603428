//! Lines to and from a child process.

use std::time::Duration;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
};

use super::{Heard, MAX_MESSAGE_BYTES};
use crate::subjects::outside::process::Process;

pub(super) struct Pipes {
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    /// Written while listening, so that a subject which does not read cannot block us.
    unsent: Vec<u8>,
    line: Vec<u8>,
    pub process: Process,
}

impl Pipes {
    pub fn open(command: &[String], environment: &[(&str, &str)]) -> anyhow::Result<Self> {
        let (process, stdin, stdout) = Process::piped_with(command, environment, None)?;
        Ok(Self {
            stdin: Some(ChildStdin::from_std(stdin)?),
            stdout: BufReader::with_capacity(1 << 16, ChildStdout::from_std(stdout)?),
            unsent: Vec::new(),
            line: Vec::new(),
            process,
        })
    }

    pub fn send(&mut self, message: &str) {
        self.unsent.extend_from_slice(message.as_bytes());
        self.unsent.push(b'\n');
    }

    pub fn hang_up(&mut self) {
        self.stdin = None;
    }

    pub async fn hear(&mut self, patience: Duration) -> Heard {
        match tokio::time::timeout(patience, self.line()).await {
            Ok(heard) => heard,
            // A process that it forked may hold the pipe open.
            Err(_) if self.process.status().is_some() => self.closed(),
            Err(_) => Heard::Silence,
        }
    }

    async fn line(&mut self) -> Heard {
        loop {
            let room = (MAX_MESSAGE_BYTES + 1).saturating_sub(self.line.len());
            let mut stdout = (&mut self.stdout).take(room as u64);
            let stdin = self.stdin.as_mut().filter(|_| !self.unsent.is_empty());
            tokio::select! {
                biased;
                Some(written) = async { Some(stdin?.write(&self.unsent).await) } => {
                    // If it no longer reads, what it writes will show why.
                    self.unsent.drain(..written.unwrap_or(self.unsent.len()));
                }
                _ = stdout.read_until(b'\n', &mut self.line) => break,
            }
        }
        match std::mem::take(&mut self.line) {
            line if line.len() > MAX_MESSAGE_BYTES => Heard::Flood,
            line if line.is_empty() => self.closed(),
            line => Heard::Text(String::from_utf8_lossy(line.trim_ascii()).into_owned()),
        }
    }

    fn closed(&mut self) -> Heard {
        Heard::Closed(match self.process.wait(Duration::from_secs(1)) {
            Some(status) => format!("ended ({status})"),
            None => "closed its standard output".into(),
        })
    }
}
