//! A connection to an outside server, on either transport.
//!
//! Each has a runtime of its own, so it can pass between threads and works only while it is used.

mod http;
mod stdio;

use std::time::{Duration, Instant};

use anyhow::ensure;
pub(crate) use http::Endpoint;
use tokio::runtime::Runtime;

use crate::engine::interrupt::interrupted;

/// The longest message that a subject may send.
pub(crate) const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// A wait stops this often to look for Ctrl-C and for an exit.
const SLICE: Duration = Duration::from_millis(50);

pub(crate) enum Address {
    Command(Vec<String>),
    Url(Endpoint),
}

pub(crate) enum Heard {
    /// What should be a message.
    Text(String),
    /// The same, from the HTTP stream that belongs to no request.
    Unrelated(String),
    /// HTTP did not carry the request with this id, or else a message that is no request.
    Refused(Option<String>, String),
    /// The subject is gone, in this way.
    Closed(String),
    Flood,
    Silence,
}

pub(crate) struct Link {
    transport: Transport,
    runtime: Runtime,
}

enum Transport {
    Stdio(stdio::Pipes),
    Http(http::Streams),
}

impl Link {
    /// No single step of HTTP takes longer than `timeout`. A process is given `environment`.
    pub fn open(
        address: &Address,
        environment: &[(&str, &str)],
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _inside = runtime.enter();
        let transport = match address {
            Address::Command(command) => {
                Transport::Stdio(stdio::Pipes::open(command, environment)?)
            }
            Address::Url(endpoint) => Transport::Http(http::Streams::open(endpoint, timeout)?),
        };
        Ok(Self { transport, runtime })
    }

    /// Messages arrive in the order sent, except that on HTTP a request may be overtaken.
    pub fn send(&mut self, message: &str) {
        match &mut self.transport {
            Transport::Stdio(pipes) => pipes.send(message),
            Transport::Http(streams) => self.runtime.block_on(streams.send(message)),
        }
    }

    /// Fails only on Ctrl-C.
    pub fn hear(&mut self, deadline: Instant) -> anyhow::Result<Heard> {
        loop {
            let slice = deadline.saturating_duration_since(Instant::now()).min(SLICE);
            let heard = match &mut self.transport {
                Transport::Stdio(pipes) => self.runtime.block_on(pipes.hear(slice)),
                Transport::Http(streams) => self.runtime.block_on(streams.hear(slice)),
            };
            ensure!(!interrupted(), "interrupted");
            // The last slice starts after the deadline, in case this thread has been kept waiting.
            if !matches!(heard, Heard::Silence) || slice.is_zero() {
                return Ok(heard);
            }
        }
    }

    /// Sends the `notification` that begins a session under this revision.
    pub fn begin(&mut self, revision: &str, notification: &str) {
        match &mut self.transport {
            Transport::Stdio(pipes) => pipes.send(notification),
            Transport::Http(streams) => {
                self.runtime.block_on(streams.begin(revision, notification))
            }
        }
    }

    /// Readies it for a call with these `Mcp-Param-` headers, and forgets the last.
    pub fn next_call(&mut self, mirrored: &[(String, String)]) {
        match &mut self.transport {
            Transport::Stdio(pipes) => pipes.process.clear_tail(),
            Transport::Http(streams) => streams.next_call(mirrored),
        }
    }

    pub fn stderr(&self) -> String {
        match &self.transport {
            Transport::Stdio(pipes) => pipes.process.tail(),
            Transport::Http(_) => String::new(),
        }
    }

    /// Ends the subject's input, or the session.
    pub fn hang_up(&mut self) {
        match &mut self.transport {
            Transport::Stdio(pipes) => pipes.hang_up(),
            Transport::Http(streams) => self.runtime.block_on(streams.hang_up()),
        }
    }

    /// Whether a process still runs at `deadline`.
    pub fn outlasts(&mut self, deadline: Instant) -> bool {
        let Transport::Stdio(pipes) = &mut self.transport else { return false };
        pipes.process.wait(deadline.saturating_duration_since(Instant::now())).is_none()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.hang_up();
    }
}
