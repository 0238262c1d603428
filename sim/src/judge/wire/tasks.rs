//! Follows runs through tasks, where the result of a request comes by other methods.
//!
//! On 2025-11-25 a sampling request or an outer call may become a task, and `tasks/result` fetches
//! its result. On 2026-07-28 only a call may: it asks in `tasks/get`, and hears in `tasks/update`.

use std::collections::{BTreeMap, BTreeSet};

use samploop::{
    admit::{Context, Party},
    protocol::{Capabilities, Json, Revision},
};

use super::{
    Audit, hash_of,
    run::{Run, RunKey},
    sampling::Asked,
    skip::Skip,
};

/// By the party that asked for each and the hash of its id, with its serial number.
pub(super) type Tasks = BTreeMap<(Party, u64), (u64, Task)>;

pub(super) enum Task {
    Sampling(Asked),
    Call(u64),
    Stateless(StatelessTask),
}

pub(super) struct StatelessTask {
    run: RunKey,
    capabilities: Option<Capabilities>,
    /// The hashes of the keys that it has asked under. Polls repeat them.
    keys: BTreeSet<Option<u64>>,
    unanswered: BTreeMap<Option<u64>, Asked>,
}

/// A request about a task, which awaits its response.
#[derive(Clone, Copy)]
pub(super) struct TaskRequest {
    /// `None` if each side has a task of this id, and the log does not say who asks.
    pub from: Option<Party>,
    id: u64,
    /// Whether it is `tasks/result`. The others are answered with a status.
    pub fetches: bool,
}

/// The id of the task that `result` stands in for, on 2025-11-25.
pub(super) fn created(result: Json<'_>) -> Option<u64> {
    let [task, content] = result.fields(["task", "content"]);
    hash_of(task.get("taskId")).filter(|_| content.one_or_many().next().is_none())
}

impl Audit {
    pub(super) fn open_task(&mut self, from: Party, id: u64, task: Task) {
        let serial = self.next_serial();
        if let Some((_, displaced)) = self.tasks.insert((from, id), (serial, task)) {
            self.drop_task(displaced);
        }
    }

    /// Makes a call on 2026-07-28 go on as the task in `result`. `run` is what it has sampled so far.
    pub(super) fn open_stateless_task(
        &mut self,
        run: Option<RunKey>,
        capabilities: Option<Capabilities>,
        result: Json<'_>,
    ) {
        let Some(id) = hash_of(result.get("taskId")) else { return };
        let run = run.unwrap_or_else(|| self.open_run(Run { owned: true, ..Run::default() }));
        let task =
            StatelessTask { run, capabilities, keys: BTreeSet::new(), unanswered: BTreeMap::new() };
        self.open_task(Party::Client, id, Task::Stateless(task));
    }

    /// The outer call that the `related-task` of a sampling request names.
    pub(super) fn call_of_task(&self, related: Json<'_>) -> Option<u64> {
        match self.tasks.get(&(Party::Client, hash_of(related.get("taskId"))?))? {
            (_, Task::Call(call)) => Some(*call),
            _ => None,
        }
    }

    /// Returns `None` unless `method` is about a task that the log has shown.
    pub(super) fn task_request(
        &mut self,
        from: Option<Party>,
        method: &str,
        params: Json<'_>,
    ) -> Option<TaskRequest> {
        let action = method.strip_prefix("tasks/")?;
        let id = hash_of(params.get("taskId"))?;
        self.refuse_if_forgotten(id);
        let has_task =
            |party| from.is_none_or(|from| from == party) && self.tasks.contains_key(&(party, id));
        let from = match (has_task(Party::Server), has_task(Party::Client)) {
            (false, false) => return None,
            (true, false) => Some(Party::Server),
            (false, true) => Some(Party::Client),
            (true, true) => None,
        };
        if action == "update" {
            self.update_task(id, params.get("inputResponses"));
        }
        Some(TaskRequest { from, id, fetches: action == "result" })
    }

    pub(super) fn task_response(
        &mut self,
        request: TaskRequest,
        result: Json<'_>,
        error: Json<'_>,
        skip: Option<&Skip<'_>>,
    ) {
        let by_shape = if result.get("role").exists() { Party::Server } else { Party::Client };
        let from = match request.from {
            Some(from) => from,
            None if request.fetches && result.exists() => by_shape,
            None => return,
        };
        if !request.fetches {
            return self.task_status((from, request.id), result, skip);
        }
        match self.tasks.remove(&(from, request.id)) {
            Some((_, Task::Sampling(asked))) => self.sampling_response(&asked, result, error),
            Some((_, Task::Call(call))) => self.close_call(call, result),
            Some(stateless) => {
                self.tasks.insert((from, request.id), stateless);
            }
            None => {}
        }
    }

    /// `host` sent the notification, and runs the task.
    pub(super) fn task_notification(&mut self, host: Option<Party>, params: Json<'_>) {
        let Some(id) = hash_of(params.get("taskId")) else { return };
        let askers = [Party::Server, Party::Client].into_iter();
        let mut askers =
            askers.filter(|&party| host != Some(party) && self.tasks.contains_key(&(party, id)));
        if let (Some(asker), None) = (askers.next(), askers.next()) {
            self.task_status((asker, id), params, None);
        }
    }

    fn task_status(&mut self, key: (Party, u64), state: Json<'_>, skip: Option<&Skip<'_>>) {
        let [status, requests, result] = state.fields(["status", "inputRequests", "result"]);
        let Some((serial, mut task)) = self.tasks.remove(&key) else { return };
        match (&mut task, &*status.as_str().unwrap_or_default()) {
            (Task::Sampling(asked), "cancelled") => return self.cancel_request(asked.thread),
            // The task stays, as its result may yet show that the failure was a denial.
            (Task::Sampling(asked), "failed") => {
                self.sampling_response(asked, Json::ABSENT, Json::ABSENT)
            }
            (Task::Call(call), "cancelled") => return self.cancel_call(*call, None),
            (Task::Call(call), "failed") => return self.close_call(*call, Json::ABSENT),
            (Task::Stateless(task), "cancelled") => return self.cancel_run(task.run),
            (Task::Stateless(task), "failed") => return self.outer_result(task.run, Json::ABSENT),
            (Task::Stateless(task), "completed") => return self.outer_result(task.run, result),
            (Task::Stateless(task), _) => self.task_asks(task, requests, skip),
            _ => {}
        }
        self.tasks.insert(key, (serial, task));
    }

    fn task_asks(&mut self, task: &mut StatelessTask, requests: Json<'_>, skip: Option<&Skip<'_>>) {
        let revision = Some(Revision::V2026_07_28);
        let context = Context { revision, capabilities: task.capabilities, policy: None };
        for (name, request) in requests.members() {
            let key = hash_of(name);
            let is_new = task.keys.insert(key);
            if is_new && let Some(asked) = self.input_request(request, context, task.run, skip) {
                task.unanswered.insert(key, asked);
            }
        }
    }

    fn update_task(&mut self, id: u64, responses: Json<'_>) {
        for (name, reply) in responses.members() {
            let Some((_, Task::Stateless(task))) = self.tasks.get_mut(&(Party::Client, id)) else {
                return;
            };
            if let Some(asked) = task.unanswered.remove(&hash_of(name)) {
                self.sampling_response(&asked, reply, Json::ABSENT);
            }
        }
    }

    /// Ends the connection, except for the runs and calls that live on in tasks.
    pub(super) fn keep_only_tasks(&mut self) {
        let (mut calls, mut runs) = (BTreeSet::new(), BTreeSet::new());
        for (_, task) in self.tasks.values() {
            match task {
                Task::Sampling(asked) => runs.insert(asked.thread.run),
                Task::Stateless(task) => runs.insert(task.run),
                Task::Call(call) => calls.insert(*call),
            };
        }
        self.calls.keep_only(&calls);
        runs.extend(calls.iter().flat_map(|&call| self.calls.runs_of(call)));
        let ended: Vec<_> = self.runs.keys().copied().filter(|key| !runs.contains(key)).collect();
        ended.into_iter().for_each(|key| self.close_run(key));
        // On the next connection, the ids of this one's requests stand for others.
        for thread in self.runs.values_mut().flat_map(|run| &mut run.threads) {
            thread.answered = None;
        }
        for (_, task) in self.tasks.values_mut() {
            if let Task::Sampling(asked) = task {
                asked.id = None;
            }
        }
    }

    pub(super) fn forget_oldest_tasks(&mut self, count: usize) {
        let mut by_age: Vec<_> = self.tasks.iter().map(|(&key, task)| (task.0, key)).collect();
        by_age.sort_unstable();
        for (_, key) in by_age.into_iter().take(count) {
            self.forgotten.insert(key.1);
            if let Some((_, task)) = self.tasks.remove(&key) {
                self.drop_task(task);
            }
        }
    }

    /// Lets go of a task whose result will never be recognised.
    fn drop_task(&mut self, task: Task) {
        match task {
            Task::Sampling(asked) => self.linger_if_unowned(asked.thread.run),
            Task::Call(call) => self.close_call(call, Json::ABSENT),
            Task::Stateless(task) => self.close_run(task.run),
        }
    }
}
