//! A new instance of a user's server, on a pipe.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use jsonschema::Validator;
use samploop::protocol::{Document, Revision};

use super::{AsyncServer, Tools};
use crate::{
    judge::runtime::Event,
    subjects::runtime::{executor::Executor, lines, observations::Observations, pipe::Pipe},
};

/// How long, on the paused clock, a server may keep to itself.
const PATIENCE: Duration = Duration::from_secs(3600);

pub(super) struct Connection {
    pub observations: Observations,
    pipe: Pipe,
    pub executor: Executor,
}

impl Connection {
    pub fn open(
        server: &AsyncServer,
        schemas: Option<Arc<BTreeMap<String, Validator>>>,
        revision: Revision,
    ) -> io::Result<Self> {
        let observations = Observations::default();
        let executor = Executor::new(&observations)?;
        let (pipe, end) = Pipe::new(&observations, usize::MAX);
        executor.settle_after(|| {
            (server.start)(Tools { observations: observations.clone(), schemas }, end)
        });
        let connection = Self { observations, pipe, executor };
        if revision.is_stateless() {
            connection.ask(lines::DISCOVER);
        }
        Ok(connection)
    }

    pub fn send(&self, line: &str) {
        self.executor.settle_after(|| self.pipe.send(line));
    }

    /// Lets time pass until the server does something. Returns whether it has.
    pub fn wait(&self) -> bool {
        let changed = async { tokio::time::timeout(PATIENCE, self.observations.changed()).await };
        let has_changed = self.executor.block_on(changed).is_ok();
        self.executor.settle_after(|| ());
        has_changed
    }

    /// Sends `line`, and returns what happens up to the next request, response or call of a tool.
    pub fn ask(&self, line: &str) -> Vec<Event> {
        let has_id =
            |line: &str| Document::parse(line).is_ok_and(|line| line.root().get("id").exists());
        let is_answer = |event: &Event| match event {
            Event::Line(line) => has_id(line),
            event => matches!(event, Event::Called { .. }),
        };
        self.send(line);
        let mut events = self.observations.take();
        for _ in 0..super::MAX_WAITS {
            if events.iter().any(is_answer) || !self.wait() {
                break;
            }
            events.extend(self.observations.take());
        }
        events
    }
}
