//! Plays a model provider to an agent, which is started once for each run.

mod endpoint;
mod environment;
mod judge;
mod player;
mod step;

use std::{
    collections::BTreeSet,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{anyhow, bail, ensure};
use samploop::{
    protocol::Document,
    provider::{Api, Incoming},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use step::reachable;

use self::{
    endpoint::{Arrival, Endpoint, Request},
    judge::Judge,
    player::{Kits, Player},
    step::Step,
};
use super::{
    consent::Consent,
    process::{Process, lock},
};
use crate::{
    engine::{
        Tester, Trial,
        choice::{Choices, Tape},
        interrupt::interrupted,
    },
    judge::Invariant,
};

/// How many times the timeout an agent has to send its first request.
const START_FACTOR: u32 = 6;
const MAX_STRAYS: usize = 8;

/// An agent, and how it is driven.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub command: Vec<String>,
    #[serde(flatten)]
    pub consent: Consent,
    pub max_requests: u64,
    /// Codes that do not end a run.
    pub allow: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Script {
    responses: Vec<Step>,
    /// The body of the agent's last request, as evidence. A replay does not use it.
    #[serde(default)]
    last_request: Value,
}

/// What the runs have shown between them.
#[derive(Default)]
pub(crate) struct Seen {
    /// Requests for something other than the two APIs.
    pub strays: BTreeSet<String>,
    pub offered: BTreeSet<String>,
    pub may_call: bool,
    pub returned_results: bool,
}

pub(crate) struct Agent<'a> {
    subject: &'a Subject,
    timeout: Duration,
    seen: &'a Mutex<Seen>,
    kits: Kits,
}

/// A request that has been read.
struct Asked<'a> {
    /// Whose rules hold.
    api: Api,
    body: &'a Document<'a>,
    incoming: &'a Incoming,
    params: &'a Document<'a>,
}

impl<'a> Agent<'a> {
    pub fn new(subject: &'a Subject, timeout: Duration, seen: &'a Mutex<Seen>) -> Self {
        Self { subject, timeout, seen, kits: Kits::default() }
    }

    /// Runs the agent against a model that simply answers, and says why if it cannot be driven.
    pub fn probe(&mut self) -> anyhow::Result<()> {
        let trial = self.play(&mut Choices::replaying(&Tape::default()))?;
        let output = trial.notes.first().map_or("", |(_, output)| output);
        let never_ends = trial.find(Invariant::NeverEnds.explain().code);
        if never_ends.is_some() && trial.sampling_requests <= self.subject.max_requests {
            let cause = "the agent did not exit after a plain answer. Give it one task to do and \
                         exit, or raise --timeout";
            return Err(self.unusable(cause, output));
        }
        if trial.violations.is_empty() && !lock(self.seen).may_call {
            let offered = Vec::from_iter(lock(self.seen).offered.iter().cloned());
            ensure!(offered.is_empty(), self.subject.consent.refusal(&offered));
            let cause = "the agent never offered the model a tool that it can call. Give it a task \
                         with function tools";
            return Err(self.unusable(cause, output));
        }
        Ok(())
    }

    /// `None` if `respond` has no response that applies.
    fn run(
        &self,
        mut respond: impl FnMut(&Asked<'_>) -> Option<Step>,
    ) -> anyhow::Result<Option<Trial<Script>>> {
        // A port for each run, so that nothing left over from one can reach the next.
        let mut endpoint = Endpoint::open()?;
        let variables = environment::confined(&endpoint.url);
        let variables: Vec<_> = variables.iter().map(|(name, value)| (&**name, &**value)).collect();
        let mut process = Process::spawn(&self.subject.command, &variables)?;
        let mut judge = Judge::default();
        let mut patience = self.timeout * START_FACTOR;

        while let Some(Request { api, body, responder }) =
            self.next(&mut endpoint, &mut process, patience, &mut judge)?
        {
            patience = self.timeout;
            let text = str::from_utf8(&body).ok().filter(|text| Document::parse(text).is_ok());
            // What is not JSON is refused as any other body that is not an object.
            let body = Document::parse(text.unwrap_or("null"))?;
            let api = api.for_model(&body.root().get("model").as_str().unwrap_or_default());
            let incoming = Incoming::read(api, body.root());
            let params = Document::parse(&incoming.params)?;
            let asked = Asked { api, body: &body, incoming: &incoming, params: &params };
            self.note(&asked);

            judge.request(&asked, self.subject.max_requests)?;
            let mut broken = judge.trial.violations.iter().map(|(violation, _)| &violation.code);
            if broken.any(|code| !self.subject.allow.contains(code))
                || judge.trial.sampling_requests > self.subject.max_requests
            {
                break;
            }
            let Some(step) = respond(&asked) else { return Ok(None) };
            responder.send(step.response(&asked)?).ok();
            judge.response(step)?;
        }

        let output = process.tail();
        if judge.trial.sampling_requests == 0 {
            let cause = match process.status() {
                Some(status) => format!("the agent ended ({status}) without a request to a model"),
                None => "the agent sent no request to a model in time; see --timeout".into(),
            };
            let advice = "It has to read OPENAI_BASE_URL or ANTHROPIC_BASE_URL, and take its task \
                          from its arguments, as it gets no input";
            return Err(self.unusable(&format!("{cause}. {advice}"), &output));
        }
        let notes = (!output.is_empty()).then_some(("output", output)).into_iter().collect();
        Ok(Some(Trial { notes, ..judge.finish() }))
    }

    /// `None` once the agent has exited, however it did, or has been silent for too long.
    fn next(
        &self,
        endpoint: &mut Endpoint,
        process: &mut Process,
        patience: Duration,
        judge: &mut Judge,
    ) -> anyhow::Result<Option<Request>> {
        let started = Instant::now();
        while started.elapsed() < patience {
            ensure!(!interrupted(), "interrupted");
            match endpoint.receive() {
                Some(Arrival::Request(request)) => return Ok(Some(request)),
                Some(Arrival::Stray(stray)) => {
                    let strays = &mut lock(self.seen).strays;
                    strays.extend((strays.len() < MAX_STRAYS).then_some(stray));
                }
                Some(Arrival::TooLarge) => {
                    bail!("a request from the agent is over {} MiB", endpoint::MAX_BODY >> 20)
                }
                None if process.wait(Duration::ZERO).is_some() => return Ok(None),
                None => {}
            }
        }
        judge.silence(patience);
        Ok(None)
    }

    fn note(&self, asked: &Asked<'_>) {
        let [tools, messages] = asked.params.root().fields(["tools", "messages"]);
        let mut blocks = messages.items().flat_map(|message| message.get("content").items());
        let mut seen = lock(self.seen);
        seen.may_call |= tools.items().any(|tool| self.subject.consent.allows(tool));
        seen.offered
            .extend(tools.items().filter_map(|tool| Some(tool.get("name").as_str()?.into())));
        seen.returned_results |= blocks.any(|block| block.get("type").is("tool_result"));
    }

    /// A request that was not served is a likelier cause than `cause`.
    fn unusable(&self, cause: &str, output: &str) -> anyhow::Error {
        let cause = match lock(self.seen).refusals() {
            Some(refusals) => format!("the agent sent no request with tools. {refusals}"),
            None => cause.into(),
        };
        match output {
            "" => anyhow!("{cause}."),
            _ => anyhow!("{cause}. Its last output was:\n{output}"),
        }
    }
}

impl Seen {
    /// A sentence, less its full stop, on the requests that were not served.
    pub fn refusals(&self) -> Option<String> {
        let strays = Vec::from_iter(self.strays.iter().map(String::as_str)).join(", ");
        let sentence = format!("It asked for {strays}, and {}", endpoint::SERVED);
        (!strays.is_empty()).then_some(sentence)
    }
}

impl Tester for Agent<'_> {
    type Script = Script;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let mut player = Player::new(choices, &self.kits, &self.subject.consent);
        let trial = self.run(|asked| Some(player.respond(choices, asked)))?;
        Ok(trial.unwrap_or_default())
    }

    /// A run ends at its fault, which the last response or two have usually caused.
    fn smaller(&self, script: &Script, nth: usize) -> Option<Script> {
        let ending = |length| {
            let start = script.responses.len().checked_sub(length).filter(|&start| start > 0)?;
            Some(Script { responses: script.responses[start..].to_vec(), ..Script::default() })
        };
        [1, 2].into_iter().filter_map(ending).nth(nth)
    }

    /// Past the end of the script, the model simply answers.
    fn replay(&mut self, script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        let (plain, mut steps) = (Tape::default(), script.responses.iter());
        let mut choices = Choices::replaying(&plain);
        let mut player = Player::new(&mut choices, &self.kits, &self.subject.consent);
        player.reserve_ids(&script.responses);
        self.run(|asked| match steps.next() {
            Some(step) => step.applies_to(asked).then(|| step.clone()),
            None => Some(player.respond(&mut choices, asked)),
        })
    }
}
