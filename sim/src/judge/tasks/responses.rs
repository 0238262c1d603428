//! What the server's responses have to hold.

use samploop::machine::Millis;
use serde_json::{Value, json};

use super::{Model, Outcome};
use crate::{
    actors::tasks::{Called, Client, Need, lines},
    judge::{Invariant, Verdict, ensure},
    mark::Mark,
};

/// A number is that of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expected {
    Opening(Client),
    Tools(Client),
    /// With this code, if that is known.
    Error(Option<i64>),
    /// The error for a task that is not there, or not the sender's.
    Unknown,
    Quick,
    InputRequired,
    Acknowledged,
    Created(usize),
    Status(usize),
    /// The response to `tasks/cancel`, which does not wait for the run to end.
    Cancelled(usize),
    Result(usize),
}

impl Model {
    pub(super) fn response(&mut self, expected: Expected, response: &Value) -> Verdict {
        let (result, error) = (&response["result"], &response["error"]);
        let is_right = match expected {
            Expected::Opening(client) => declares(client, &result["capabilities"]),
            Expected::Tools(client) => lists(client, &result["tools"]),
            Expected::Error(code) => {
                error.is_object() && code.is_none_or(|code| error["code"] == code)
            }
            // Any difference would tell a stranger that the task exists.
            Expected::Unknown => {
                error["code"] == -32602 && self.unknown.get_or_insert(error.clone()) == error
            }
            Expected::Quick => result["content"][0]["text"] == "quick",
            Expected::InputRequired => result["resultType"] == "input_required",
            Expected::Acknowledged => result["resultType"] == "complete",
            Expected::Created(run) => self.created(run, result)?,
            Expected::Cancelled(run) => self.status(run, result)?,
            Expected::Status(run) => {
                let is_cancelled = self.runs[run].outcome == Some(Outcome::Ended("cancelled"));
                let says_why = result["statusMessage"]
                    .as_str()
                    .is_some_and(|it| it.starts_with("The call was cancelled."));
                self.status(run, result)? && says_why == is_cancelled
            }
            Expected::Result(run) => {
                if error.is_null() {
                    self.runs[run].check_related(result)?;
                }
                result.get("resultType").is_none() && self.is_outcome(run, response)
            }
        };
        ensure!(
            is_right,
            WrongTask,
            "{:.400} is not {}",
            response.to_string(),
            self.words(expected)
        );
        Ok(())
    }

    fn words(&self, expected: Expected) -> String {
        match expected {
            Expected::Opening(_) | Expected::Tools(_) => "what this connection offers".into(),
            Expected::Error(None) => "an error".into(),
            Expected::Error(Some(code)) => format!("the error {code}"),
            Expected::Unknown => "the one error for an unknown task".into(),
            Expected::Quick | Expected::InputRequired => "the response without a task".into(),
            Expected::Acknowledged => "an acknowledgement".into(),
            Expected::Created(_) => "a new task".into(),
            Expected::Status(run) | Expected::Cancelled(run) => {
                format!("its task, which is {}", self.runs[run].status())
            }
            Expected::Result(run) => format!("the result of run {run}"),
        }
    }

    fn created(&mut self, run: usize, result: &Value) -> Verdict<bool> {
        let is_stateless = self.runs[run].client.revision.is_stateless();
        let task = if is_stateless { result } else { &result["task"] };
        let id = task["taskId"].as_str().unwrap_or_default();
        ensure!(
            id.len() >= 32 && !self.names_task(id),
            WrongTask,
            "the task id {id:?} is missing, short or in use"
        );
        self.runs[run].task.iter_mut().for_each(|task| task.id = Some(id.into()));
        self.reached.push(Mark::BecameTask);
        let has_shape = match is_stateless {
            true => result["resultType"] == "task",
            false => {
                result.get("content").is_none() && self.runs[run].check_related(result).is_ok()
            }
        };
        Ok(has_shape && task["status"] == "working" && self.describes(run, task))
    }

    fn status(&mut self, run: usize, task: &Value) -> Verdict<bool> {
        let known = &self.runs[run];
        let status = known.status();
        // The first report of progress waits for 10 ms.
        let has_progress = known.need == Some(Need::Tool) && self.now >= known.started + 10;
        let message = &task["statusMessage"];
        let has_message = match message == "The model asked for 1 tool call." {
            true => !known.is_over(),
            false => !has_progress && (message.is_string() || status != "failed"),
        };
        let has_status = task["status"] == status && has_message && self.describes(run, task);
        if !has_status || !known.client.revision.is_stateless() {
            return Ok(has_status);
        }
        let mut requests = task["inputRequests"].as_object().into_iter().flatten();
        let (first, second) = (requests.next(), requests.next());
        let (Some((key, request)), None, "input_required") = (first, second, status) else {
            let is_given = !["completed", "failed"].contains(&status) || self.is_outcome(run, task);
            return Ok(first.is_none() && status != "input_required" && is_given);
        };
        known.check_request(request)?;
        let key = Value::from(&**key);
        let is_reused = known.task.iter().any(|task| task.old_keys.contains(&key));
        let has_changed = known.sent.as_ref().is_some_and(|(_, shown)| *shown != key);
        if is_reused || has_changed {
            let message = format_args!("the key {key} does not stand for one request alone");
            return Err(Invariant::WrongTask.broken(message));
        }
        let is_asked = known.is_asked_by(run, request);
        self.runs[run].sent = Some((0, key));
        Ok(is_asked)
    }

    /// Whether `described` has the id, the lifetime and the times of the run's task.
    fn describes(&self, run: usize, described: &Value) -> bool {
        let known = &self.runs[run];
        let Some(task) = &known.task else { return false };
        let [ttl, interval] = match known.client.revision.is_stateless() {
            true => ["ttlMs", "pollIntervalMs"],
            false => ["ttl", "pollInterval"],
        };
        let latest = if known.is_over() { task.changed_at } else { self.now };
        let updated_at = described["lastUpdatedAt"].as_str().unwrap_or_default().to_owned();
        described["taskId"].as_str() == known.task_id()
            && described[ttl] == task.ttl
            && described[interval].as_u64().is_some_and(|interval| (1..1_000).contains(&interval))
            && described["createdAt"] == timestamp(known.started)
            && (timestamp(task.changed_at)..=timestamp(latest)).contains(&updated_at)
    }

    /// Whether `holder` has the run's `result` or `error`.
    fn is_outcome(&self, run: usize, holder: &Value) -> bool {
        let result = &holder["result"];
        let (is_error, reason) = (result["isError"] == true, &result["_meta"]["samploop/reason"]);
        match self.runs[run].outcome {
            Some(Outcome::Ended("answered")) => {
                !is_error && result["content"][0]["text"] == lines::answer(run)
            }
            Some(Outcome::Ended(ending)) => is_error && reason == ending,
            Some(Outcome::ToolError) => is_error,
            _ => holder["error"]["code"] == -32603,
        }
    }
}

fn declares(client: Client, capabilities: &Value) -> bool {
    let extension = capabilities["extensions"].get("io.modelcontextprotocol/tasks");
    let tasks = json!({ "cancel": {}, "requests": { "tools": { "call": {} } } });
    let is_stateless = client.revision.is_stateless();
    extension.is_some() == is_stateless
        && capabilities.get("tasks") == (client.has_tasks() && !is_stateless).then_some(&tasks)
}

fn lists(client: Client, tools: &Value) -> bool {
    let offers = client.has_tasks() && !client.revision.is_stateless();
    let is_right = |tool: &Value| {
        let support = (offers && tool["name"] != Called::Quick.name()).then_some("optional");
        tool["execution"]["taskSupport"].as_str() == support && tool.get("_meta").is_none()
    };
    tools.as_array().is_some_and(|tools| tools.len() == 5 && tools.iter().all(is_right))
}

fn timestamp(time: Millis) -> String {
    let (seconds, millis) = (time / 1_000, time % 1_000);
    let [hour, minute, second] = [seconds / 3_600, seconds / 60 % 60, seconds % 60];
    format!("2027-01-01T{hour:02}:{minute:02}:{second:02}.{millis:03}Z")
}
