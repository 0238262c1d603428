//! The host on 2026-07-28: processes that share nothing but keys and a ledger.

use samploop::{
    Task,
    binding::stateless::{Keyring, MemoryLedger, OuterResponse, Request, Resumed, Retry, Turn},
    machine::Millis,
    protocol::{Json, Peer},
};

use super::{Host, host::Work};
use crate::actors::Output;

pub(super) struct Replicas {
    keys: Vec<Keyring>,
    ledger: MemoryLedger,
}

impl Replicas {
    pub fn next_expiry(&self) -> Option<Millis> {
        self.ledger.next_expiry()
    }

    fn keys(&self, replica: usize) -> &Keyring {
        &self.keys[replica % self.keys.len()]
    }
}

impl Host {
    fn replicas(&mut self) -> &mut Replicas {
        let replicas = self.replicas.take().unwrap_or_else(|| {
            let (old, new) = (self.draw(), self.draw());
            let scenario = &self.setup.scenario;
            let keys = match scenario.replicas {
                0 | 1 => vec![Keyring::new(old)],
                _ => vec![Keyring::new(old).accepting(new), Keyring::new(new).accepting(old)],
            };
            Replicas {
                keys,
                ledger: scenario
                    .ledger_bytes
                    .map_or_else(MemoryLedger::default, MemoryLedger::with_capacity),
            }
        });
        self.replicas.insert(replicas)
    }

    pub(super) fn stateless_call(
        &mut self,
        params: Json<'_>,
        prompt: &str,
        peer: Peer,
        principal: &str,
        replica: usize,
    ) -> Result<Turn, OuterResponse> {
        let [tool, arguments, responses, state] =
            params.fields(["name", "arguments", "inputResponses", "requestState"]);
        let request = Request {
            peer,
            principal,
            tool: &tool.as_str().unwrap_or_default(),
            arguments,
            responses,
        };
        let (config, now) = (self.setup.config.clone(), self.now);
        let Some(state) = state.as_str() else {
            return Turn::begin(
                config,
                self.setup.scenario.task(prompt),
                &request,
                self.run_id(),
                now,
            )
            .map_err(Err);
        };
        let answer_type = self.setup.scenario.task.answer_type;
        let replicas = self.replicas();
        let mut retry = Retry::open(replicas.keys(replica), &request, &state, now).map_err(Err)?;
        retry.reader = answer_type.and_then(|kind| kind.declare(Task::default()).reader);
        let claim = replicas.ledger.claim(retry.spend());
        match retry.resume(claim, config, now) {
            Resumed::Turn(turn) => Ok(turn),
            Resumed::Response(response) => Err(response),
        }
    }

    pub(super) fn conclude(&mut self, index: usize, outputs: &mut Vec<Output>) {
        let Work::Stateless(turn) = std::mem::replace(&mut self.jobs[index].work, Work::Gone)
        else {
            return;
        };
        let (nonce, now, replica) = (self.draw(), self.now, self.jobs[index].replica);
        let replicas = self.replicas();
        let conclusion = turn.conclude(replicas.keys(replica), nonce, now);
        let committed = replicas.ledger.commit(conclusion.entry());
        let (response, record) = conclusion.deliver(committed);
        outputs.extend(record.map(Output::Record));
        self.jobs[index].respond(response, outputs);
    }

    pub(super) fn sweep(&mut self, outputs: &mut Vec<Output>) {
        let Some(replicas) = &mut self.replicas else { return };
        while let Some(expired) = replicas.ledger.take_expired(self.now) {
            outputs.extend(
                replicas
                    .keys(0)
                    .record_of(&expired, self.now)
                    .map(|record| Output::Record(record.into())),
            );
        }
    }

    /// A lone process keeps its key and ledger in memory, and loses them too.
    pub(super) fn crash(&mut self, replica: usize) {
        for job in self.jobs.iter_mut().filter(|job| job.replica == replica) {
            job.work = Work::Gone;
        }
        if self.setup.scenario.replicas < 2 {
            self.replicas = None;
        }
    }
}
