//! A user's async rmcp server, with a loop of its own.

mod connection;
mod study;
mod tools;
mod unsent;
mod visit;

use std::sync::Arc;

use compact_str::CompactString;
use connection::Connection;
use rmcp::{ServerHandler, transport::IntoTransport};
use samploop::{
    machine::Millis,
    protocol::{Document, Envelope, Json, RUN_KEY, SAMPLING_METHOD},
    runtime::mend_replies,
};
use serde_json::{Value, json};
pub(crate) use study::Study;
pub use tools::Tools;

use super::{lines, observations::Answer, pipe::End, replica::serve};
use crate::{
    actors::{Execution, Input, Output, server::Scenario},
    judge::{Invariant, Verdict, ensure, runtime::Event},
    subjects::machine::Subject,
};

/// A ceiling or a deadline that a server does not claim.
pub(crate) const UNCLAIMED: u64 = u32::MAX as u64;

/// How often in a row a server may wake without asking for anything.
const MAX_WAITS: usize = 1_000;

#[derive(Clone)]
pub(crate) struct AsyncServer {
    /// The outer tool.
    tool: Arc<str>,
    /// For every call, in place of those made from its schema.
    pub arguments: Option<Value>,
    start: Arc<dyn Fn(Tools, End) + Send + Sync>,
}

impl AsyncServer {
    pub fn new<S: ServerHandler>(
        tool: &str,
        make: impl Fn(Tools) -> S + Send + Sync + 'static,
    ) -> Self {
        let start = move |tools, end: End| {
            // What rmcp does with a reply that it cannot read is no fault of the server's.
            serve(
                make(tools),
                IntoTransport::<rmcp::RoleServer, _, _>::into_transport((
                    mend_replies(end.clone()),
                    end,
                )),
            );
        };
        Self { tool: tool.into(), arguments: None, start: Arc::new(start) }
    }
}

pub(crate) struct Foreign {
    study: Arc<Study>,
    deadline_ms: Option<Millis>,
    runs: Vec<Run>,
    /// The run that the last input was for.
    current: usize,
    events: Vec<Event>,
    verdict: Verdict,
    connection: Connection,
}

/// The server does not say which run it is working on, so this follows what each waits for.
#[derive(Default)]
struct Run {
    prompt: Arc<str>,
    principal: CompactString,
    began: Millis,
    /// The ids of its open calls, and of the requests that it has not had answered.
    calls: Vec<String>,
    requests: Vec<String>,
    running: Vec<u64>,
    /// The name and input of each use in its last reply that has not started.
    uses: Vec<[Value; 2]>,
    /// Whether it has had a reply that rmcp would not send back.
    is_excused: bool,
}

impl Foreign {
    pub fn new(server: &AsyncServer, study: &Arc<Study>, scenario: &Scenario) -> Verdict<Self> {
        let connection = Connection::open(server, Some(study.schemas.clone()), scenario.revision);
        Ok(Self {
            study: study.clone(),
            deadline_ms: Some(scenario.budget.deadline_ms).filter(|&deadline| deadline < UNCLAIMED),
            runs: Vec::new(),
            current: 0,
            events: Vec::new(),
            verdict: Ok(()),
            connection: connection.map_err(|error| Invariant::Crash.broken(error))?,
        })
    }

    fn send(&mut self, now: Millis, text: &str, principal: &str, message: Json<'_>) {
        let Envelope { id, method, params, result, .. } = Envelope::read(message);
        if method.is("tools/call") {
            let prompt = params.get("arguments").get("prompt").as_str().unwrap_or_default();
            self.current =
                self.runs.iter().position(|run| *run.prompt == *prompt).unwrap_or(self.runs.len());
            if self.current == self.runs.len() {
                let (prompt, principal) = (Arc::from(&*prompt), principal.into());
                self.runs.push(Run { prompt, principal, began: now, ..Run::default() });
            }
            let run = &mut self.runs[self.current];
            run.calls.push(id.raw().into());
            for (_, reply) in params.get("inputResponses").members() {
                run.uses.extend(uses(reply));
                run.is_excused |= unsent::is_excuse(reply);
            }
            return self.connection.send(&self.study.as_sent(text));
        }
        for (index, run) in self.runs.iter_mut().enumerate() {
            if !method.exists() && remove(&mut run.requests, id.raw()) {
                run.uses = uses(result).collect();
                run.is_excused |= unsent::is_excuse(result);
                self.current = index;
            }
            if method.is("notifications/cancelled") {
                remove(&mut run.calls, params.get("requestId").raw());
            }
        }
        self.connection.send(text);
    }

    fn collect(&mut self) -> Verdict {
        if let Some(panic) = crate::panics::swallowed() {
            return Err(Invariant::Crash.broken(panic));
        }
        for mut event in self.connection.observations.take() {
            match &mut event {
                Event::Line(line) => self.read(line)?,
                Event::Called { call, .. } => self.attribute(call),
                Event::Finished(handle) | Event::Dropped(handle) => {
                    self.runs.iter_mut().for_each(|run| run.running.retain(|own| own != handle));
                }
                _ => {}
            }
            self.events.push(event);
        }
        Ok(())
    }

    fn read(&mut self, line: &mut String) -> Verdict {
        let mut message: Value = serde_json::from_str(line).unwrap_or_default();
        let id = message["id"].to_string();
        // One that is passed on from another thread is not seen as it happens.
        ensure!(
            message["error"]["message"] != "request handler panicked",
            Crash,
            "the server's handler panics"
        );
        if message["method"] == SAMPLING_METHOD {
            let tagged = self.runs.iter().rposition(|run| line.contains(run.tag()));
            let Some(run) = self.runs.get_mut(tagged.unwrap_or(self.current)) else {
                return Ok(());
            };
            run.requests.push(id);
            // The judges tell runs apart by a stamp or a prompt, and a server need send neither.
            if tagged.is_none() && message["params"].is_object() {
                message["params"]["_meta"][RUN_KEY] = run.tag().into();
                *line = message.to_string();
            }
        } else if message["method"] == "notifications/cancelled" {
            let request = message["params"]["requestId"].to_string();
            self.runs.iter_mut().for_each(|run| run.requests.retain(|own| *own != request));
        } else if message["method"].is_null() {
            for run in &mut self.runs {
                if remove(&mut run.calls, &id) && !run.is_excused {
                    self.verdict = unsent::check(line);
                }
            }
        }
        Ok(())
    }

    /// Gives `call` to a run whose model has asked for it, the current one first.
    fn attribute(&mut self, call: &mut Execution) {
        let wanted = [json!(call.tool), serde_json::from_str(&call.input).unwrap_or_default()];
        let mut candidates = [self.current].into_iter().chain(0..self.runs.len());
        let asked = candidates
            .find(|&index| self.runs.get(index).is_some_and(|run| run.uses.contains(&wanted)));
        let Some(run) = self.runs.get_mut(asked.unwrap_or(self.current)) else { return };
        remove(&mut run.uses, &wanted);
        run.running.push(call.handle);
        call.prompt = run.prompt.clone();
        call.principal = run.principal.clone();
    }

    fn step(&mut self, now: Millis, input: &Input) -> Verdict {
        self.connection.executor.run_until(now);
        self.collect()?;
        match input {
            Input::Wire { text, principal, .. } => {
                let document = input.document();
                self.send(
                    now,
                    text,
                    principal,
                    document.as_ref().map_or(Json::ABSENT, Document::root),
                );
            }
            Input::ToolDone { handle, result } => {
                let owner = self.runs.iter().position(|run| run.running.contains(handle));
                self.current = owner.unwrap_or(self.current);
                let Connection { observations, executor, .. } = &self.connection;
                executor
                    .settle_after(|| observations.answer(*handle, Answer::Tool(result.clone())));
            }
            _ => {}
        }
        self.collect()?;
        for _ in 0..MAX_WAITS {
            if !self.runs.iter().any(Run::keeps_to_itself) || !self.connection.wait() {
                break;
            }
            self.collect()?;
        }
        ensure!(
            self.wake_at().is_none_or(|at| at > now),
            NeverEnds,
            "a call is still open at its deadline"
        );
        Ok(())
    }
}

impl Run {
    /// The start of its prompt, which no other run's has.
    fn tag(&self) -> &str {
        self.prompt.split_inclusive(':').next().unwrap_or_default()
    }

    /// Whether it waits for nothing of the simulator's, and so for a timer or a thread.
    fn keeps_to_itself(&self) -> bool {
        !self.calls.is_empty() && self.requests.is_empty() && self.running.is_empty()
    }
}

impl Subject for Foreign {
    fn prepare(&self, input: &mut Input) {
        lines::flatten(input);
    }

    fn handle(&mut self, now: Millis, input: &Input, outputs: &mut Vec<Output>) {
        self.verdict = self.step(now, input).and(self.verdict.clone());
        outputs.extend(lines::outputs(std::mem::take(&mut self.events)));
    }

    fn wake_at(&self) -> Option<Millis> {
        let open = self.runs.iter().filter(|run| !run.calls.is_empty());
        Some(open.map(|run| run.began).min()? + self.deadline_ms?)
    }

    fn check(&mut self, _: bool) -> Verdict {
        self.verdict.clone()
    }
}

fn uses(reply: Json<'_>) -> impl Iterator<Item = [Value; 2]> {
    let blocks =
        reply.get("content").one_or_many().filter(|block| block.get("type").is("tool_use"));
    blocks.map(|block| {
        block
            .fields(["name", "input"])
            .map(|field| serde_json::from_str(field.raw()).unwrap_or_default())
    })
}

/// Returns whether `item` was there.
fn remove<T: PartialEq<Item>, Item: ?Sized>(items: &mut Vec<T>, item: &Item) -> bool {
    let index = items.iter().position(|own| own == item);
    index.map(|index| items.remove(index)).is_some()
}
