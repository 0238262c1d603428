//! samploop's own server with tasks, on several connections, held to [`Model`].

mod probes;
mod server;

use samploop::{ToolResult, admit::Party, machine::Millis, protocol::Document};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::{probes::Probe, server::Connected};
use super::{
    executor::Executor,
    observations::{Answer, Observations},
};
use crate::{
    actors::{
        client::INITIALIZED,
        tasks::{self, Move},
    },
    engine::{self, Lane, Step, Trial, choice::Choices},
    judge::{
        Invariant, Verdict, ensure,
        runtime::Event,
        tasks::{Effect, Model},
        unparsable,
        wire::Audit,
    },
    mark::Mark,
};

const MAX_MOVES: usize = 40;

/// Longer than anything waits for a client that has gone.
const LAST_WAIT_MS: Millis = 20_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Script {
    moves: Vec<Step<Move>>,
    /// In place of the moves.
    probe: Option<Probe>,
}

struct Play {
    model: Model,
    server: Option<samploop::runtime::Server>,
    observations: Observations,
    connections: Vec<Connected>,
    /// It follows one connection at a time, so it is given up once two are open.
    audit: Option<Audit>,
    trial: Trial<Script>,
    executor: Executor,
}

pub(crate) fn play(choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
    let menu = [(Mark::Suspended, 1), (Mark::FewPlaces, 1)];
    if let Some(fault) = choices.fault("probe", 4, &menu) {
        let probe = if fault == Mark::Suspended { Probe::Suspension } else { Probe::Room };
        return probe.trial();
    }
    let mut moves = 0..MAX_MOVES;
    let trial = Play::new()?.run(|model| {
        moves.next()?;
        choices.row("move", 0);
        let action = tasks::next(choices, &model.view())?;
        Some(Step { action, marks: choices.take_marks() })
    });
    trial.ok_or_else(|| anyhow::anyhow!("a client has made a move that it cannot make"))
}

/// `None` if the script answers something that the server no longer asks.
pub(crate) fn replay(script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
    let mut moves = script.moves.iter().cloned();
    match script.probe {
        Some(probe) => probe.trial().map(Some),
        None => Ok(Play::new()?.run(|_| moves.next())),
    }
}

impl Play {
    fn new() -> anyhow::Result<Self> {
        let observations = Observations::default();
        let executor = Executor::new(&observations)?;
        let server = executor.settle_after(|| server::server(&observations, usize::MAX))?;
        let (model, connections, trial) = Default::default();
        let (server, audit) = (Some(server), Some(Audit::default()));
        Ok(Self { model, server, observations, connections, audit, trial, executor })
    }

    fn run(mut self, mut next: impl FnMut(&Model) -> Option<Step<Move>>) -> Option<Trial<Script>> {
        let mut verdict = Ok(());
        while verdict.is_ok()
            && let Some(step) = next(&self.model)
        {
            let effect = self.model.apply(step.action)?;
            let event = self.described(&effect).marked(step.marks.iter().copied());
            self.trial.input(engine::Event { at: self.model.now, ..event });
            self.trial.script.moves.push(step);
            verdict = self.perform(effect);
        }
        if let Err(violation) = verdict.and_then(|()| self.finish()) {
            self.trial.blame(violation);
        }
        self.trial.reached.add(self.model.reached.drain(..));
        Some(self.trial)
    }

    fn described(&self, effect: &Effect) -> engine::Event {
        let note = |from, gist: String| engine::Event::note(from, Lane::Server, gist);
        match effect {
            Effect::Open(_, message) | Effect::Send(_, message) => {
                engine::Event::message(Party::Client, message.to_string())
            }
            Effect::Close(on) => note(Lane::Client, format!("closes connection {on}")),
            Effect::FinishTool(_) => note(Lane::Tool, "returns \"done\"".into()),
            Effect::Wait(until) => note(Lane::Server, format!("waits until {until} ms")),
        }
    }

    fn perform(&mut self, effect: Effect) -> Verdict {
        match effect {
            Effect::Open(client, opening) => {
                self.audit.take_if(|_| self.connections.iter().any(|it| it.pipe.is_some()));
                let Some(server) = self.server.clone() else { return Ok(()) };
                let connected = self.executor.settle_after(|| Connected::new(server, client));
                self.connections.push(connected);
                let on = self.connections.len() - 1;
                self.send(on, &opening.to_string())?;
                if !client.revision.is_stateless() {
                    self.send(on, INITIALIZED)?;
                }
            }
            Effect::Close(on) => {
                self.audit.iter_mut().for_each(Audit::disconnect);
                self.executor.settle_after(|| self.connections[on].pipe = None);
            }
            Effect::Send(on, message) => self.send(on, &message.to_string())?,
            Effect::FinishTool(handle) => {
                let done = Answer::Tool(ToolResult::Text("done".into()));
                self.executor.settle_after(|| self.observations.answer(handle, done));
            }
            Effect::Wait(until) => return self.wait(until),
        }
        self.observe()?;
        self.model.settled()
    }

    /// Stops just before each timeout and at it, so that one that comes early or late is seen.
    fn wait(&mut self, until: Millis) -> Verdict {
        while self.model.now < until {
            let due = self.model.next_timeout().map_or(until, |at| at.min(until));
            let stop = if due > self.model.now + 1 { due - 1 } else { due };
            self.model.pass_time(stop);
            self.executor.run_until(stop);
            self.observe()?;
            self.model.settled()?;
        }
        Ok(())
    }

    fn send(&mut self, on: usize, line: &str) -> Verdict {
        self.audited(Party::Client, line)?;
        self.executor
            .settle_after(|| self.connections[on].pipe.iter().for_each(|it| it.send(line)));
        self.observe()
    }

    fn observe(&mut self) -> Verdict {
        for event in self.observations.take() {
            self.observe_runner(event)?;
        }
        let mut acknowledgements = Vec::new();
        for on in 0..self.connections.len() {
            let (events, is_open) =
                (self.connections[on].observations.take(), self.connections[on].pipe.is_some());
            for event in events.into_iter().filter(|_| is_open) {
                let Event::Line(line) = event else { continue };
                let message: Value = serde_json::from_str(&line).map_err(unparsable)?;
                self.output(engine::Event::message(Party::Server, &*line));
                self.audited(Party::Server, &line)?;
                self.model.line(on, &message)?;
                if message["method"] == "tasks/cancel" {
                    let result =
                        json!({ "taskId": message["params"]["taskId"], "status": "cancelled" });
                    let response =
                        json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
                    acknowledgements.push((on, response.to_string()));
                }
            }
        }
        acknowledgements.iter().try_for_each(|(on, line)| self.send(*on, line))
    }

    fn observe_runner(&mut self, event: Event) -> Verdict {
        let note = |to, gist: String| engine::Event::note(Lane::Server, to, gist);
        match event {
            Event::Called { call, .. } => {
                self.output(note(Lane::Tool, format!("run {} {}", call.tool, call.input)));
                self.model.called(&call)
            }
            Event::Dropped(handle) => {
                self.output(note(Lane::Tool, "abort a call".into()));
                self.model.aborted(handle)
            }
            Event::Record(record) => {
                self.output(note(Lane::Server, format!("record: {}", record.reason.name())));
                self.trial.sampling_requests += record.counters.requests;
                self.model.record(&record)
            }
            Event::Log { target, fields } => {
                ensure!(!self.model.names_task(&fields), SecretLeaked, "{target} logs a task's id");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn output(&mut self, event: engine::Event) {
        self.trial.output(engine::Event { at: self.model.now, ..event });
    }

    /// Fails on the first rule of the wire that the server has broken.
    fn audited(&mut self, from: Party, line: &str) -> Verdict {
        let Some(audit) = &mut self.audit else { return Ok(()) };
        let message = Document::parse(line).map_err(unparsable)?;
        let observed = audit.observe(self.trial.events.len() as u64, Some(from), message.root());
        observed.map_err(|error| Invariant::NeverEnds.broken(error))?;
        audit.findings().find(|it| it.party == Party::Server).map_or(Ok(()), |it| Err(it.into()))
    }

    /// The clients leave and the server is dropped, with whatever is still running.
    fn finish(&mut self) -> Verdict {
        for on in 0..self.connections.len() {
            self.model.apply(Move::Disconnect(on)).map_or(Ok(()), |close| self.perform(close))?;
        }
        self.model.shut_down();
        self.executor.settle_after(|| self.server = None);
        self.executor.run_until(self.model.now + LAST_WAIT_MS);
        self.observe()?;
        self.model.settled()?;
        let tasks = self.executor.tasks();
        ensure!(tasks == 0, NotReleased, "{tasks} tasks outlive the server and its connections");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_moves_give_the_very_same_run() {
        for seed in 0..60 {
            let first = play(&mut Choices::seeded(seed)).unwrap();
            let saved = serde_json::from_str(&serde_json::to_string(&first.script).unwrap());
            let second = replay(&saved.unwrap()).unwrap().unwrap();
            assert_eq!((first.violations, second.violations), (vec![], vec![]), "seed {seed}");
            assert_eq!(first.events.len(), second.events.len(), "seed {seed}");
        }
    }
}
