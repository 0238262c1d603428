//! The stateless binding under a client that retries anything, and a server that stalls and crashes.

use std::fmt;

use samploop::{
    Action, Record,
    binding::stateless::{
        Claim, Keyring, LedgerError, MemoryLedger, Request, Resumed, Retry, Turn,
    },
    machine::{Key, Millis},
    protocol::{Document, Hex, Json, Peer, Revision},
};

use super::{OwnedEvent, Script, Setup, Watch, script::Reply};
use crate::fuzz::{Verdict, Violation, reference, violation::ensure};

struct Server<'a> {
    setup: &'a Setup,
    keys: Keyring,
    ledger: MemoryLedger,
    /// Is told all that the ledger is, and must answer alike.
    model: reference::Ledger,
    now: Millis,
    /// By the first byte of the run's id.
    runs: Vec<Watch>,
    /// Runs that never reached the ledger, so that nobody is left to write their record.
    lost: Vec<usize>,
    states: Vec<Issued>,
    turns: Vec<Working>,
}

/// A `requestState` that reached the client.
struct Issued {
    run: usize,
    key: Key,
    is_form: bool,
    sealed: String,
    expires: Millis,
    /// The `inputResponses` that it was granted to, and the response if that was committed.
    spent_on: Option<Option<Reply>>,
    response: Option<String>,
}

struct Working {
    turn: Turn,
    run: usize,
    peer: Peer,
    /// The index of the state that it spent.
    state: Option<usize>,
}

pub(super) fn play(script: &mut Script<'_>, setup: &Setup) -> Verdict {
    let capacity = script.pick([1 << 20, 1 << 20, 3000, 1200]);
    script.tell(format_args!("on 2026-07-28, with a ledger of {capacity} bytes"));
    let (keys, ledger) = (Keyring::new([7; 32]), MemoryLedger::with_capacity(capacity));
    let (runs, lost, states, turns) = Default::default();
    let model = reference::Ledger::with_capacity(capacity);
    let mut world =
        Server { setup, keys, ledger, model, now: setup.start, runs, lost, states, turns };
    while !script.is_over() {
        agree(world.ledger.next_expiry(), world.model.next_expiry())?;
        agree(world.ledger.bytes(), world.model.bytes())?;
        let wake_at = world.turns.last().and_then(|working| working.turn.wake_at());
        world.now = script.time(world.now, wake_at.or(world.ledger.next_expiry())).max(world.now);
        let working = world.turns.len().checked_sub(1 + script.below(world.turns.len()));
        let state = world.states.len().checked_sub(1 + script.pick([0, 0, 0, 1, 2]));
        match (script.below(16), working, state) {
            (15, ..) => world.sweep(script)?,
            (14, Some(index), _) => world.crash(script, index),
            (13, Some(index), _) => world.conclude(script, index)?,
            (..9, Some(index), _) if world.turns[index].turn.is_over() => {
                world.conclude(script, index)?
            }
            (..10, Some(index), _) => world.work(script, index)?,
            (..=11, _, Some(index)) => world.retry(script, index)?,
            _ if world.runs.len() < 4 => world.begin(script)?,
            _ => {}
        }
    }
    while !world.turns.is_empty() {
        world.conclude(script, 0)?;
    }
    world.now = Millis::MAX;
    world.sweep(script)?;
    for (run, watch) in world.runs.iter().enumerate() {
        ensure!(
            watch.is_finished() || world.lost.contains(&run),
            "no-record",
            "run {run} never gets its record"
        );
    }
    Ok(())
}

fn agree<T: PartialEq + fmt::Debug>(ledger: T, model: T) -> Result<T, Violation> {
    ensure!(ledger == model, "ledger-differs", "it answers {ledger:?} instead of {model:?}");
    Ok(ledger)
}

fn request<'a>(peer: Peer, responses: Json<'a>) -> Request<'a> {
    Request { peer, principal: "owner", tool: "run_loop", arguments: Json::ABSENT, responses }
}

fn input_key(key: Key, is_form: bool) -> String {
    format!("{}-{}", if is_form { "approve" } else { "sample" }, key.0)
}

impl Server<'_> {
    fn begin(&mut self, script: &mut Script<'_>) -> Verdict {
        let (Setup { config, task, .. }, run) = (self.setup, self.runs.len());
        let peer = script.peer(Revision::V2026_07_28);
        script.tell(format_args!("at {}: run {run} begins", self.now));
        let begun = Turn::begin(
            config.clone(),
            task.clone(),
            &request(peer, Json::ABSENT),
            Hex([run as u8; 16]),
            self.now,
        );
        ensure!(
            begun.is_ok() || !peer.accepts_tools(),
            "refused-without-cause",
            "{:?}",
            begun.err()
        );
        let Ok(turn) = begun else { return Ok(()) };
        self.runs.push(Watch::new(config.clone(), self.now));
        self.turns.push(Working { turn, run, peer, state: None });
        self.poll(script, self.turns.len() - 1)
    }

    fn retry(&mut self, script: &mut Script<'_>, index: usize) -> Verdict {
        let (state, now) = (&mut self.states[index], self.now);
        let reply = match (script.below(8), &state.spent_on) {
            (..4, Some(earlier)) => earlier.clone(),
            (7, _) => None,
            _ if state.is_form => Some(script.form()),
            _ => Some(script.reply()),
        };
        let name = input_key(state.key, state.is_form);
        let responses =
            reply.as_ref().map_or("{}".into(), |reply| format!(r#"{{"{name}":{reply:?}}}"#));
        let [Ok(document), Ok(other)] = [&responses, r#"{"other":1}"#].map(Document::parse) else {
            return Ok(());
        };
        let peer = script.peer(Revision::V2026_07_28);
        let (own, foreign) = (request(peer, document.root()), script.one_in(16));
        let request = match foreign.then(|| script.below(3)) {
            None => own,
            Some(0) => Request { principal: "other", ..own },
            Some(1) => Request { tool: "other", ..own },
            Some(_) => Request { arguments: other.root(), ..own },
        };
        script.tell(format_args!(
            "at {now}: retry {:?} of run {}, foreign: {foreign}, {responses}",
            state.key, state.run
        ));

        let entitled = !foreign;
        let retry = match Retry::open(&self.keys, &request, &state.sealed, now) {
            Ok(retry) => retry,
            Err(error) => {
                ensure!(!entitled || !peer.accepts_tools(), "refused-without-cause", "{error}");
                return Ok(());
            }
        };
        ensure!(entitled, "state-accepted", "the state is another call's");
        let claim = agree(self.ledger.claim(retry.spend()), self.model.claim(retry.spend()))?;
        ensure!(
            (claim == Claim::Granted) == (state.spent_on.is_none() && now < state.expires),
            "wrong-claim",
            "{claim:?} for a state spent on {:?}",
            state.spent_on
        );
        if let Claim::Answered(response) = &claim {
            let value = |reply: &Option<Reply>| {
                reply
                    .as_ref()
                    .and_then(|reply| serde_json::from_str::<serde_json::Value>(&reply.0).ok())
            };
            let identical =
                state.spent_on.as_ref().is_some_and(|earlier| value(earlier) == value(&reply));
            ensure!(
                identical && state.response.as_ref() == Some(response),
                "wrong-stored-answer",
                "{response}"
            );
        }
        let Resumed::Turn(turn) = retry.resume(claim, self.setup.config.clone(), now) else {
            return Ok(());
        };
        state.spent_on = Some(reply.clone());
        let step = reply.map_or(OwnedEvent::Unanswered(state.key), |reply| {
            OwnedEvent::Reply(state.key, reply, None)
        });
        self.runs[state.run].step(now, &step, None);
        self.turns.push(Working { turn, run: state.run, peer, state: Some(index) });
        self.poll(script, self.turns.len() - 1)
    }

    fn work(&mut self, script: &mut Script<'_>, index: usize) -> Verdict {
        let Working { turn, run, .. } = &mut self.turns[index];
        // A form that times out does not end its run, so a driver has to conclude the turn first.
        if turn.is_over() && self.setup.config.elicits() {
            return Ok(());
        }
        let step = match script.step(&self.runs[*run].awaited()) {
            // On this revision, only a retry answers a request.
            OwnedEvent::Reply(..) | OwnedEvent::Failed(..) | OwnedEvent::Unanswered(_) => {
                OwnedEvent::Tick
            }
            step => step,
        };
        script.tell(format_args!("at {}: run {run}: {step:?}", self.now));
        self.runs[*run].step(self.now, &step, turn.wake_at());
        step.deliver(|event| turn.handle(self.now, event));
        self.poll(script, index)
    }

    fn poll(&mut self, script: &mut Script<'_>, index: usize) -> Verdict {
        let Working { turn, run, peer, .. } = &mut self.turns[index];
        while let Some(action) = turn.poll() {
            script.tell_action(&action);
            // A turn that outlives its record may still tidy up.
            if !(self.runs[*run].is_finished()
                && matches!(action, Action::Abort(_) | Action::Audit(_)))
            {
                self.runs[*run].action(&action, *peer)?;
            }
        }
        Ok(())
    }

    fn crash(&mut self, script: &mut Script<'_>, index: usize) {
        let Working { run, state, .. } = self.turns.remove(index);
        script.tell(format_args!("at {}: the turn of run {run} crashes", self.now));
        self.lost.extend(state.is_none().then_some(run));
    }

    fn conclude(&mut self, script: &mut Script<'_>, index: usize) -> Verdict {
        let Working { turn, run, peer, state } = self.turns.remove(index);
        let conclusion = turn.conclude(&self.keys, [self.states.len() as u8; 24], self.now);
        let next = conclusion.entry().next.clone();
        let committed = match script.one_in(16) {
            true => Err(LedgerError::Unavailable("down".into())),
            false => agree(
                self.ledger.commit(conclusion.entry()),
                self.model.commit(conclusion.entry()),
            )?,
        };
        script.tell(format_args!(
            "at {}: the turn of run {run} concludes, and its commit is {committed:?}",
            self.now
        ));
        ensure!(
            state.is_none() || committed != Err(LedgerError::Full),
            "refused-without-cause",
            "run {run} was admitted, and has no room to go on"
        );
        let is_unlisted = state.is_none() && matches!(committed, Err(LedgerError::Unavailable(_)));
        self.lost.extend(is_unlisted.then_some(run));
        let (response, record) = conclusion.deliver(committed.clone());
        if let Some(state) = state.filter(|_| committed.is_ok()) {
            self.states[state].response = response.clone().ok();
        }
        if let Some(record) = record {
            self.record(script, &record)?;
        }
        let Ok(response) = response else { return Ok(()) };
        let document = Document::parse(&response);
        let result = document.as_ref().map_or(Json::ABSENT, Document::root);
        let Some(next) = next.filter(|_| committed.is_ok()) else {
            ensure!(
                result.get("resultType").is("complete"),
                "wrong-response",
                "no state is listed for {response}"
            );
            return Ok(());
        };
        let key = next.ticket.request;
        let asked = |is_form| result.get("inputRequests").get(&input_key(key, is_form));
        let is_form = asked(true).get("method").is("elicitation/create");
        ensure!(
            result.get("requestState").is(&next.state),
            "wrong-response",
            "another state is listed for {response}"
        );
        let max = self.setup.config.policy().budget.max_state_bytes;
        ensure!(next.state.len() as u64 <= max, "over-budget": "max_state_bytes", "{} is more than {max}", next.state.len());
        self.states.push(Issued {
            run,
            key,
            is_form,
            sealed: next.state,
            expires: next.expires,
            spent_on: None,
            response: None,
        });
        if is_form {
            script.tell(format_args!("  -> the form {key:?}"));
            return self.runs[run].form(key, peer);
        }
        let params = asked(false).get("params").raw().into();
        let sample = Action::Sample { request: key, params };
        script.tell_action(&sample);
        self.runs[run].action(&sample, peer)
    }

    fn sweep(&mut self, script: &mut Script<'_>) -> Verdict {
        script.tell(format_args!("at {}: the ledger is swept", self.now));
        while let Some(expired) =
            agree(self.ledger.take_expired(self.now), self.model.take_expired(self.now))?
        {
            if let Some(record) = self.keys.record_of(&expired, self.now) {
                self.record(script, &record)?;
            }
        }
        Ok(())
    }

    fn record(&mut self, script: &mut Script<'_>, record: &Record) -> Verdict {
        let run = usize::from(record.run.0[0]);
        script.tell(format_args!("  -> the record of run {run}: {:?}", record.reason));
        self.runs[run].finish(record)
    }
}
