//! One life of an agent's process, and waiting for what it does next.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{ChildStdin, ExitStatus},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};

use super::{
    Subject,
    endpoint::{Arrival, Endpoint},
    environment,
    opening::anchored,
};
use crate::{
    engine::interrupt::interrupted,
    subjects::outside::{
        activity::{Activity, BLIND_WAIT_MS},
        process::Process,
        tools,
    },
};

/// How many times the timeout an agent has to do its first thing.
const START_FACTOR: u32 = 6;
/// Time in which it works or waits for a core is not silence, up to this many times the patience.
const BUSY_FACTOR: u32 = 6;
/// How often its threads are looked at while it is to be quiet.
const LOOKS: u32 = 8;
const TICK: Duration = Duration::from_millis(5);

/// It has a port of its own, so that nothing left over from one life can reach the next.
pub(super) struct Program {
    pub process: Process,
    /// The empty folder that a coding agent works in.
    pub folder: Option<PathBuf>,
    input: Option<ChildStdin>,
    endpoint: Endpoint,
    /// Made when first needed, by when a launcher has started the real program.
    activity: Option<Activity>,
    timeout: Duration,
    has_asked: bool,
}

pub(super) enum Next {
    Arrival(Arrival),
    Exit(ExitStatus),
    /// Nothing came for as long as was asked.
    Nothing,
}

impl Program {
    pub fn start(subject: &Subject, sessions: &Path, timeout: Duration) -> anyhow::Result<Self> {
        let endpoint = Endpoint::open()?;
        let mut variables = environment::confined(&endpoint.url, sessions);
        let folder = subject.acp.then(|| sessions.join("work"));
        let mut command = subject.command.clone();
        if let Some(folder) = &folder {
            std::fs::create_dir_all(folder).context("cannot make a working folder")?;
            variables.insert("PWD".into(), folder.to_string_lossy().into());
            command = anchored(&command);
        }
        let variables: Vec<_> = variables.iter().map(|(name, value)| (&**name, &**value)).collect();
        let (process, input) = if subject.converses() {
            let (process, input, output) =
                Process::piped_with(&command, &variables, folder.as_deref())?;
            endpoint.listen_to(output.into())?;
            (process, Some(input))
        } else {
            (Process::spawn(&command, &variables)?, None)
        };
        Ok(Self { process, folder, input, endpoint, activity: None, timeout, has_asked: false })
    }

    pub fn tools_url(&self) -> String {
        format!("{}{}", self.endpoint.url, tools::MCP_PATH)
    }

    /// If it has gone, the next wait says so.
    pub fn write_line(&mut self, line: &str) {
        if let Some(input) = &mut self.input {
            input.write_all(format!("{line}\n").as_bytes()).ok();
        }
    }

    /// Waits until it acts, or has been idle for the timeout.
    pub fn next(&mut self) -> anyhow::Result<Next> {
        // The timeout of a coding agent is long enough as it is.
        let is_starting = !self.has_asked && self.folder.is_none();
        let patience = self.timeout * if is_starting { START_FACTOR } else { 1 };
        let (started, mut idle, mut ticks) = (Instant::now(), Duration::ZERO, 0);
        while idle < patience && started.elapsed() < patience * BUSY_FACTOR {
            let tick = Instant::now();
            let arrival = self.endpoint.receive(TICK);
            if let Some(next) = self.sort(arrival)? {
                return Ok(next);
            }
            // Most waits are over before a look at its threads would pay.
            ticks += 1;
            if ticks % 100 == 0 {
                self.activity = None;
            }
            if ticks > 20 && !self.is_busy() {
                idle += tick.elapsed().min(2 * TICK);
            }
        }
        Ok(Next::Nothing)
    }

    /// Waits until it acts, or has dealt with all that it was sent and then been idle for `quiet`.
    /// One that is never idle gets a second.
    pub fn settle(&mut self, quiet: Duration) -> anyhow::Result<Next> {
        let quiet = quiet + Duration::from_millis(BLIND_WAIT_MS);
        let (started, mut idle_since) = (Instant::now(), None);
        let mut arrival = self.endpoint.poll();
        while started.elapsed() < quiet + self.timeout.min(Duration::from_secs(1)) {
            if let Some(next) = self.sort(arrival)? {
                return Ok(next);
            }
            // Two looks, as work may pass from a thread not yet seen to one already seen.
            let was_idle = idle_since.is_some_and(|since: Instant| since.elapsed() >= quiet);
            let is_idle = !self.is_busy();
            idle_since = is_idle.then(|| idle_since.unwrap_or_else(Instant::now));
            arrival = match is_idle && (was_idle || quiet.is_zero()) {
                true => self.endpoint.poll(),
                false if is_idle => self.endpoint.receive(quiet / LOOKS),
                false => self.endpoint.receive(Duration::from_micros(1)),
            };
            if was_idle && is_idle {
                break;
            }
        }
        Ok(self.sort(arrival)?.unwrap_or(Next::Nothing))
    }

    fn sort(&mut self, arrival: Option<Arrival>) -> anyhow::Result<Option<Next>> {
        ensure!(!interrupted(), "interrupted");
        if matches!(arrival, Some(Arrival::Request(_))) && !self.has_asked {
            (self.has_asked, self.activity) = (true, None);
        }
        // A coding agent may have started a relay to the tools for this very call.
        if matches!(arrival, Some(Arrival::Tool(_))) && self.folder.is_some() {
            self.activity = None;
        }
        if let Some(arrival) = arrival {
            return Ok(Some(Next::Arrival(arrival)));
        }
        let Some(status) = self.process.wait(Duration::ZERO) else { return Ok(None) };
        // What it said last comes first.
        Ok(Some(self.endpoint.poll().map_or(Next::Exit(status), Next::Arrival)))
    }

    fn is_busy(&mut self) -> bool {
        self.activity.get_or_insert_with(|| Activity::of(self.process.group())).is_busy()
    }
}
