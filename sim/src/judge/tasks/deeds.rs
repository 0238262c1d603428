//! Holds what the server does to what it owes.

use samploop::{Ending, Record, protocol::SAMPLING_METHOD};
use serde_json::{Value, json};

use super::{Model, Outcome, RELATED_KEY, REQUEST_TIMEOUT_MS, Run, owner, responses::Expected};
use crate::{
    actors::{
        Execution,
        tasks::{Need, lines},
    },
    judge::{Invariant, Verdict, ensure},
};

/// Something that the server has to do within this step. `on` is a connection.
#[derive(Debug, PartialEq)]
pub(super) enum Deed {
    Response {
        on: usize,
        id: u64,
        expected: Expected,
    },
    /// For what the run needs.
    Request {
        on: usize,
        run: usize,
    },
    Cancel {
        on: usize,
        id: Value,
        run: usize,
    },
    CancelTask {
        on: usize,
        task: String,
    },
    Tool(usize),
    Abort(u64),
    Record(usize),
}

impl Model {
    /// The server has written `message` on the connection `to`.
    pub fn line(&mut self, to: usize, message: &Value) -> Verdict {
        if !self.is_open(to) {
            return Ok(());
        }
        let (params, method) = (&message["params"], message["method"].as_str());
        let is_it = |deed: &Deed| match (deed, method) {
            (&Deed::Response { on, id, .. }, None) => on == to && message["id"] == id,
            (Deed::Cancel { on, id, .. }, Some("notifications/cancelled")) => {
                *on == to && params["requestId"] == *id
            }
            (Deed::CancelTask { on, task }, Some("tasks/cancel")) => {
                *on == to && params["taskId"] == **task
            }
            (&Deed::Request { on, run }, _) => on == to && self.runs[run].is_asked_by(run, message),
            _ => false,
        };
        let index = self.owed.iter().position(is_it);
        match self.take(index, format_args!("sends {:.300}", message.to_string()))? {
            Deed::Response { expected, .. } => self.response(expected, message),
            Deed::Request { run, .. } => {
                self.runs[run].sent = Some((to, message["id"].clone()));
                self.runs[run].check_request(message)
            }
            Deed::Cancel { run, .. } => self.runs[run].check_related(params),
            _ => Ok(()),
        }
    }

    pub fn called(&mut self, call: &Execution) -> Verdict {
        let is_of = |run: usize| call.input == lines::input(run);
        let index =
            self.owed.iter().position(|deed| matches!(*deed, Deed::Tool(run) if is_of(run)));
        if let Deed::Tool(run) =
            self.take(index, format_args!("runs {} {}", call.tool, call.input))?
        {
            ensure!(call.principal == owner(run), RunsMixed, "a tool runs for {}", call.principal);
            self.runs[run].handle = Some(call.handle);
        }
        Ok(())
    }

    pub fn aborted(&mut self, handle: u64) -> Verdict {
        let index = self.owed.iter().position(|deed| *deed == Deed::Abort(handle));
        self.take(index, format_args!("aborts a tool")).map(drop)
    }

    pub fn record(&mut self, record: &Record) -> Verdict {
        let run = (0..self.runs.len()).find(|&run| record.transcript.contains(&lines::prompt(run)));
        let outcome = run.and_then(|run| self.runs[run].outcome);
        if outcome == Some(Outcome::Elsewhere) && record.reason == Ending::Abandoned {
            return Ok(());
        }
        let ending = record.reason.name();
        let index = self.owed.iter().position(|deed| Some(deed) == run.map(Deed::Record).as_ref());
        if let Deed::Record(run) = self.take(index, format_args!("ends a run as {ending}"))? {
            let (counted, sent) = (record.counters.requests, self.runs[run].requests);
            ensure!(
                outcome == Some(Outcome::Ended(ending)),
                WrongEnding,
                "run {run} ends as {ending}, in place of {outcome:?}"
            );
            ensure!(counted == sent, WrongRecord, "a record has {counted} requests, of {sent}");
        }
        Ok(())
    }

    /// Checks that the server has done all that is due.
    pub fn settled(&self) -> Verdict {
        let Some(deed) = self.owed.first() else { return Ok(()) };
        let (invariant, what) = match deed {
            Deed::Response { id, .. } => (Invariant::NeverEnds, format!("answer the request {id}")),
            Deed::Request { run, .. } => {
                (Invariant::NeverEnds, format!("send run {run}'s {}", self.runs[*run].method()))
            }
            Deed::Tool(run) => (Invariant::NeverEnds, format!("call run {run}'s tool")),
            Deed::Record(run) => (Invariant::NeverEnds, format!("end run {run}")),
            Deed::Cancel { id, .. } => (Invariant::LeftRunning, format!("cancel its request {id}")),
            Deed::CancelTask { task, .. } => (Invariant::LeftRunning, format!("cancel the {task}")),
            Deed::Abort(_) => (Invariant::LeftRunning, "abort a tool".into()),
        };
        Err(invariant.broken(format_args!("the server has to {what} now, and does not")))
    }

    fn take(&mut self, index: Option<usize>, deed: std::fmt::Arguments<'_>) -> Verdict<Deed> {
        let unowed =
            || Invariant::WrongTask.broken(format_args!("with no cause, the server {deed}"));
        Ok(self.owed.remove(index.ok_or_else(unowed)?))
    }
}

impl Run {
    fn method(&self) -> &'static str {
        match self.need {
            Some(Need::Sample) => SAMPLING_METHOD,
            Some(Need::Approval) => "elicitation/create",
            Some(Need::Poll) => "tasks/get",
            _ => "tasks/result",
        }
    }

    /// Whether `request` asks for what this run, the `number`th, needs.
    pub(super) fn is_asked_by(&self, number: usize, request: &Value) -> bool {
        let params = &request["params"];
        let is_its_own = match self.need {
            Some(Need::Sample) => params["messages"][0]["content"]["text"] == lines::prompt(number),
            Some(Need::Approval) => {
                let input = lines::input(number);
                params["message"].as_str().is_some_and(|message| message.contains(&input))
            }
            _ => self.client_task.as_ref().is_some_and(|task| params["taskId"] == **task),
        };
        is_its_own && request["method"] == self.method()
    }

    pub(super) fn check_request(&self, request: &Value) -> Verdict {
        let params = &request["params"];
        if self.need == Some(Need::Sample) {
            let messages = params["messages"].as_array().map_or(0, Vec::len);
            let rounds = self.rounds;
            ensure!(
                messages == 1 + 2 * rounds,
                HistoryChanged,
                "{rounds} rounds are {messages} messages"
            );
            let task = self.defers().then(|| json!({ "ttl": REQUEST_TIMEOUT_MS }));
            let asked = params.get("task");
            ensure!(
                asked == task.as_ref(),
                WrongTask,
                "a request has the task {asked:?}, in place of {task:?}"
            );
        }
        match self.need {
            Some(Need::Sample | Need::Approval) => self.check_related(params),
            _ => Ok(()),
        }
    }

    /// On 2025-11-25, each message of a task names it.
    pub(super) fn check_related(&self, body: &Value) -> Verdict {
        let own = self.task_id().filter(|_| !self.client.revision.is_stateless());
        let named = body["_meta"][RELATED_KEY]["taskId"].as_str();
        ensure!(named == own, WrongTask, "a message of the task {own:?} names the task {named:?}");
        Ok(())
    }
}
