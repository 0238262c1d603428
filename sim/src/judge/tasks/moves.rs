//! What each move of the clients' has to lead to.

use samploop::machine::Millis;
use serde_json::{Value, json};

use super::{
    DEADLINE_MS, Deed, Model, Outcome, REQUEST_TIMEOUT_MS, Run, Task, owner, responses::Expected,
};
use crate::{
    actors::tasks::{About, Called, Client, Move, Need, Reply, Sender},
    mark::Mark,
};

const MAX_ASKED_TTL_MS: Millis = 3_600_000;

/// How a move reaches the server.
pub(crate) enum Effect {
    Open(Client, Value),
    Close(usize),
    Send(usize, Value),
    FinishTool(u64),
    Wait(Millis),
}

impl Model {
    /// `None` if the move cannot be made now.
    pub fn apply(&mut self, next: Move) -> Option<Effect> {
        match next {
            Move::Connect(client) => {
                self.connections.push(Some(client));
                let id = self.ask(self.connections.len() - 1, Expected::Opening(client));
                Some(Effect::Open(client, client.opening(id)))
            }
            Move::Disconnect(on) => {
                self.connections.get_mut(on)?.take()?;
                self.disconnect(on);
                Some(Effect::Close(on))
            }
            Move::List(on) => {
                let client = (*self.connections.get(on)?)?;
                let id = self.ask(on, Expected::Tools(client));
                Some(Effect::Send(on, client.request(id, "tools/list", json!({}), None, true)))
            }
            Move::Call { on, tool, ttl } => self.call(on, tool, ttl),
            Move::About { on, run, by, what } => self.about(on, run, by, what),
            Move::Withdraw(run) => self.withdraw(run),
            Move::Respond { run, reply } => {
                let (on, id) = self.runs.get_mut(run)?.sent.take()?;
                let task = self.client_task(run, reply);
                let response = reply.response(&id, run, self.runs[run].rounds, &task);
                self.reply(run, reply, task);
                Some(Effect::Send(on, response))
            }
            Move::RespondLate(reply) => {
                let late = self.abandoned.pop()?;
                let task = self.client_task(late.run, Reply::Task);
                let response = reply.response(&late.id, late.run, 99, &task);
                if reply == Reply::Task && self.now < late.cancels_until {
                    self.cancel_client_task(late.on, task);
                }
                Some(Effect::Send(late.on, response))
            }
            Move::ToolDone(run) => {
                let handle = self.runs.get_mut(run)?.handle.take()?;
                self.next_round(run);
                Some(Effect::FinishTool(handle))
            }
            Move::Wait(time) => Some(Effect::Wait(self.now + time)),
        }
    }

    /// The last clone of the server is dropped, with no connection left.
    pub fn shut_down(&mut self) {
        for run in 0..self.runs.len() {
            if self.runs[run].need.is_some() {
                self.end(run, "cancelled");
            }
        }
    }

    fn next_id(&mut self) -> u64 {
        self.requests += 1;
        self.requests
    }

    /// The id of a request that has to be answered at once.
    fn ask(&mut self, on: usize, expected: Expected) -> u64 {
        let id = self.next_id();
        self.owed.push(Deed::Response { on, id, expected });
        id
    }

    /// The client's task that `reply` speaks of. Its id needs escaping.
    fn client_task(&mut self, run: usize, reply: Reply) -> String {
        self.client_tasks += 1;
        let known = self.runs[run].client_task.clone().filter(|_| reply != Reply::Task);
        known.unwrap_or_else(|| format!("task\\{}", self.client_tasks))
    }

    fn call(&mut self, on: usize, tool: Called, ttl: Option<Millis>) -> Option<Effect> {
        let (client, run, id) = ((*self.connections.get(on)?)?, self.runs.len(), self.next_id());
        let is_stateless = client.revision.is_stateless();
        let asked_ttl = ttl.filter(|_| client.has_tasks());
        // The others mean something only with a task, and a state only on 2026-07-28.
        let has_meaning = asked_ttl.is_some() && (is_stateless || tool != Called::LoopWithState);
        let tool = if has_meaning { tool } else { Called::Loop };
        let can_be_task = !matches!(tool, Called::Quick | Called::LoopWithState);
        let task = asked_ttl.filter(|_| can_be_task).map(|ttl| {
            let ttl = if is_stateless { 0 } else { ttl.min(MAX_ASKED_TTL_MS) };
            let ttl = ttl.max(DEADLINE_MS + REQUEST_TIMEOUT_MS);
            Task { ttl, changed_at: self.now, ..Task::default() }
        });
        let (expected, outcome) = match tool {
            Called::Quick if is_stateless => (Some(Expected::Quick), Some(Outcome::Elsewhere)),
            Called::Quick => (Some(Expected::Error(Some(-32601))), Some(Outcome::Elsewhere)),
            Called::LoopWithWrongArguments => {
                (Some(Expected::Created(run)), Some(Outcome::ToolError))
            }
            Called::LoopWithState => {
                (Some(Expected::Error(Some(-32602))), Some(Outcome::Elsewhere))
            }
            Called::Panicking => (Some(Expected::Created(run)), Some(Outcome::RpcError)),
            _ if task.is_some() => (Some(Expected::Created(run)), None),
            _ if is_stateless => (Some(Expected::InputRequired), Some(Outcome::Elsewhere)),
            _ => (None, None),
        };
        self.owed.extend(expected.map(|expected| Deed::Response { on, id, expected }));
        self.runs.push(Run {
            client,
            tool,
            call: (on, id),
            connection: task.is_none().then_some(on),
            task,
            started: self.now,
            requests: 0,
            rounds: 0,
            asks: 0,
            need: None,
            expires: 0,
            last_connection: on,
            sent: None,
            handle: None,
            client_task: None,
            client_task_on: on,
            poll_at: None,
            outcome,
        });
        if tool == Called::Loop && outcome.is_none() {
            self.sample(run);
        } else if tool == Called::LoopOnOwnModel {
            self.runs[run].requests = 1;
            self.end(run, "answered");
        }
        Some(Effect::Send(on, client.call(id, tool, run, &owner(run), ttl)))
    }

    fn about(&mut self, on: usize, run: usize, by: Sender, what: About) -> Option<Effect> {
        let (client, id) = ((*self.connections.get(on)?)?, self.next_id());
        let known = self.runs.get(run)?;
        let mut task_id = known.task_id()?.to_owned();
        let user = match by {
            Sender::Owner => Some(owner(run)),
            Sender::Stranger => Some(owner(run + 1)),
            Sender::SignedOut => None,
            Sender::OwnerWithWrongId => task_id.pop().map(|_| owner(run)),
        };
        let mut params = json!({ "taskId": task_id });
        let method = match what {
            About::Get => "tasks/get",
            About::Result => "tasks/result",
            About::Cancel => "tasks/cancel",
            About::Update { reply, is_stale } => {
                let old_key = known.task.as_ref()?.old_keys.last();
                let key = if is_stale { old_key } else { known.sent.as_ref().map(|(_, key)| key) };
                let key = key.and_then(Value::as_str).unwrap_or("never-issued");
                params["inputResponses"] = json!({ key: reply.result(run, known.rounds, "t") });
                "tasks/update"
            }
        };
        let has_expired = Some(self.now) >= known.expiry();
        let is_own = by == Sender::Owner && client.revision == known.client.revision;
        let expected = match what {
            _ if !client.has_tasks() => Some(Expected::Error(None)),
            About::Update { .. } if !client.revision.is_stateless() => Some(Expected::Unknown),
            _ if has_expired || !is_own => {
                self.reached.push(if is_own { Mark::TaskExpired } else { Mark::RefusedTask });
                Some(Expected::Unknown)
            }
            _ => self.about_own(on, id, run, what),
        };
        self.owed.extend(expected.map(|expected| Deed::Response { on, id, expected }));
        Some(Effect::Send(on, client.request(id, method, params, user.as_deref(), true)))
    }

    /// `None` if the response has to wait.
    fn about_own(&mut self, on: usize, id: u64, run: usize, what: About) -> Option<Expected> {
        let known = &mut self.runs[run];
        let (is_stateless, is_over) = (known.client.revision.is_stateless(), known.is_over());
        let task = known.task.as_mut()?;
        match what {
            About::Get => {
                task.is_fetched |= is_over && is_stateless;
                self.connect(run, on, false);
                Some(Expected::Status(run))
            }
            About::Result if known.outcome.is_some() => {
                task.is_fetched = true;
                Some(Expected::Result(run))
            }
            About::Result => {
                task.waiting.push((on, id));
                self.connect(run, on, true);
                None
            }
            About::Cancel if is_over && !is_stateless => Some(Expected::Error(Some(-32602))),
            About::Cancel => {
                if !is_over {
                    (task.cancelled_at, task.changed_at) = (Some(self.now), self.now);
                }
                if known.need.is_some() {
                    self.end(run, "cancelled");
                }
                Some(if is_stateless { Expected::Acknowledged } else { Expected::Cancelled(run) })
            }
            About::Update { reply, is_stale } => {
                if let Some((_, key)) = known.sent.take_if(|_| !is_stale) {
                    task.old_keys.push(key);
                    self.reply(run, reply, String::new());
                }
                Some(Expected::Acknowledged)
            }
        }
    }

    /// For a task, neither its call nor a `tasks/result` stands for the run.
    fn withdraw(&mut self, run: usize) -> Option<Effect> {
        let known = self.runs.get_mut(run)?;
        let (on, id) = known.withdrawable();
        match &mut known.task {
            Some(task) => drop(task.waiting.pop()),
            None if known.need.is_some() => self.end(run, "cancelled"),
            None => {}
        }
        let params = json!({ "requestId": id });
        let cancel =
            json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params });
        self.is_open(on).then_some(Effect::Send(on, cancel))
    }

    fn disconnect(&mut self, on: usize) {
        self.abandoned.retain(|late| late.on != on);
        for run in 0..self.runs.len() {
            let known = &mut self.runs[run];
            if let Some(task) = &mut known.task {
                task.waiting.retain(|&(waits_on, _)| waits_on != on);
            }
            if known.connection.take_if(|used| *used == on).is_none() || known.need.is_none() {
                continue;
            }
            match known.task {
                Some(_) => self.lose_request(run),
                None => self.end(run, "disconnected"),
            }
        }
    }

    /// The owner of a task on 2025-11-25 has asked about it on `on`.
    fn connect(&mut self, run: usize, on: usize, takes_over: bool) {
        let (known, Some(client)) = (&mut self.runs[run], self.connections[on]) else { return };
        let can_answer = client.has_tools && client.elicits && client.defers >= known.client.defers;
        if !can_answer || client.revision.is_stateless() || known.need.is_none() {
            return;
        }
        match known.connection {
            None => {
                known.connection = Some(on);
                if known.need == Some(Need::Fetch) {
                    self.reached.push(Mark::FetchedAgain);
                }
                self.send(run);
            }
            Some(old) if old != on && takes_over => {
                known.connection = Some(on);
                self.lose_request(run);
            }
            Some(_) => {}
        }
    }
}
