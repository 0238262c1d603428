//! Plays the server to an outside client.
//!
//! A run is one sampling request. They all go into the call that the client has open, so it is
//! restarted only when it leaves, or when a refusal has to be put to a fresh process.

mod cases;
mod door;
mod guest;
mod verdict;

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail, ensure};
pub(crate) use cases::Case;
pub(crate) use door::relay;
use guest::{Guest, Held, Move};
use samploop::{
    admit::Party,
    protocol::{Document, Envelope, Json, Peer, Revision, RpcError, SAMPLING_METHOD, WriteJson},
};
use serde::{Deserialize, Serialize};

use super::process::{lock, with_stderr};
use crate::{
    actors::client::response,
    engine::{Event, Lane, Tester, Trial, Violation, choice::Choices},
    judge::Invariant,
};

pub(crate) const URL: &str = "{url}";
pub(crate) const COMMAND: &str = "{command}";

/// A revision on which the client samples, and how.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub revision: Revision,
    pub has_tools: bool,
}

impl Default for Offer {
    fn default() -> Self {
        Self { revision: Revision::V2025_11_25, has_tools: true }
    }
}

pub(crate) struct Client {
    command: Vec<String>,
    timeout: Duration,
    pub offers: Vec<Offer>,
    /// Guests that nobody is using, each with its revision.
    idle: Mutex<Vec<(Revision, Guest)>>,
    /// The longest that it has taken over a request.
    slowest: Mutex<Duration>,
    /// How often each oddity was sent.
    pub delivered: Mutex<BTreeMap<String, u64>>,
}

/// What became of a request.
enum Reaction {
    Sampled,
    /// By its user or its policy, which is always its right.
    Denied,
    /// The fault that this is, if the request was harmless and the client fresh.
    Other(Violation),
}

impl Client {
    pub fn new(command: Vec<String>, timeout: Duration) -> anyhow::Result<Self> {
        let has = |placeholder| command.iter().any(|word| word.contains(placeholder));
        ensure!(
            has(URL) != has(COMMAND),
            "say where the client takes its server: put either {URL} or {COMMAND} among its arguments"
        );
        let (offers, idle, slowest, delivered) = Default::default();
        Ok(Self { command, timeout, offers, idle, slowest, delivered })
    }

    /// Finds the revisions on which it samples the plainest request. Returns remarks on the rest.
    pub fn probe(&mut self, only: Option<Revision>) -> anyhow::Result<Vec<String>> {
        let first = self.try_out(only)?;
        self.offers.push(first);
        // One that prefers the newer revision may speak the older too.
        if only.is_none() && first.revision.is_stateless() {
            match self.try_out(Some(Revision::V2025_11_25)) {
                Ok(offer) => self.offers.insert(0, offer),
                Err(error) => {
                    return Ok(vec![format!(
                        "Not tested on 2025-11-25: {}",
                        error.to_string().lines().next().unwrap_or_default()
                    )]);
                }
            }
        }
        Ok(Vec::new())
    }

    fn try_out(&self, only: Option<Revision>) -> anyhow::Result<Offer> {
        let mut guest = self.invite(only)?;
        let Held { revision, capabilities, .. } = *guest.held.as_ref().context("no call")?;
        ensure!(
            capabilities.sampling,
            "the client does not declare sampling, so nothing was tested"
        );
        let offer = Offer { revision, has_tools: capabilities.tools };
        let cause = match self.ask(&mut guest, &Case::plainest(offer), self.timeout)?.1 {
            Reaction::Sampled => {
                lock(&self.idle).push((revision, guest));
                return Ok(offer);
            }
            Reaction::Denied => "the client denies it".into(),
            Reaction::Other(violation) => violation.message,
        };
        let message =
            format!("even the plainest request is not sampled, so nothing was tested: {cause}");
        bail!(with_stderr(message, &guest.process.tail()))
    }

    /// Starts the client, and waits for its call.
    fn invite(&self, only: Option<Revision>) -> anyhow::Result<Guest> {
        let (mut guest, patience) = (Guest::start(&self.command, only)?, 6 * self.timeout);
        let next = guest.next(patience)?;
        let trouble = match (next, &guest.too_old) {
            (_, Some(revision)) => format!("speaks {revision:.20}, which has no sampling tools"),
            (Move::Call(call), _) => {
                guest.held = Some(call);
                return Ok(guest);
            }
            (Move::Exit(status), _) => format!("ended ({status}) before it called a tool"),
            _ => format!("called no tool within {}", humantime::format_duration(patience)),
        };
        Err(anyhow!(with_stderr(format!("the client {trouble}"), &guest.process.tail())))
    }

    /// For a silence that proves nothing.
    fn brief(&self) -> Duration {
        (Duration::from_millis(250) + 3 * *lock(&self.slowest)).min(self.timeout)
    }

    fn run(&self, case: &Case) -> anyhow::Result<Trial<Case>> {
        let revision = case.offer.revision;
        let mut idle = {
            let mut idle = lock(&self.idle);
            idle.iter().rposition(|(own, _)| *own == revision).map(|index| idle.remove(index).1)
        };
        let mut tries = 0;
        loop {
            let mut guest = idle.take().map_or_else(|| self.invite(Some(revision)), Ok)?;
            let is_fresh = guest.asked == 0;
            let patience = if case.is_harmless && is_fresh { self.timeout } else { self.brief() };
            let (mut trial, reaction) = self.ask(&mut guest, case, patience)?;
            tries += 1;
            let is_refused = case.is_harmless && !matches!(reaction, Reaction::Sampled);
            if is_refused && !is_fresh {
                // It may have reached a limit of its own, on the rounds of a call or on its rate.
                idle = Some(guest)
                    .filter(|guest| tries == 1 && revision.is_stateless() && guest.held.is_some());
                continue;
            }
            if let (true, Reaction::Other(violation)) = (is_refused, reaction) {
                trial.blame(violation);
            }
            if !trial.violations.is_empty() {
                trial.stderr = guest.process.tail();
                trial.notes.push(("on", revision.name().into()));
                trial.notes.extend(
                    Some(("sent", case.oddities.join(", "))).filter(|(_, names)| !names.is_empty()),
                );
            }
            lock(&self.idle).extend(guest.held.is_some().then_some((revision, guest)));
            return Ok(trial);
        }
    }

    fn ask(
        &self,
        guest: &mut Guest,
        case: &Case,
        patience: Duration,
    ) -> anyhow::Result<(Trial<Case>, Reaction)> {
        let held = guest.held.as_ref().context("no call")?;
        let (call, peer) =
            (held.text.clone(), Peer { revision: held.revision, capabilities: held.capabilities });
        let call = Document::parse(&call)?;
        // From 0, which some take for no id.
        let id =
            if case.string_id { format!(r#""{}""#, guest.asked) } else { guest.asked.to_string() };
        let request = write(case, &id, call.root());
        guest.asked += 1;
        guest.process.clear_tail();
        held.back.send(request.clone()).ok();
        let digest = twox_hash::XxHash3_64::oneshot(case.params.as_bytes());
        let mut trial =
            Trial { script: case.clone(), sampling_requests: 1, digest, ..Trial::default() };
        trial.input(Event::message(Party::Server, request));

        let started = Instant::now();
        let refused = |how: &str| {
            Reaction::Other(
                Invariant::LegalRefused
                    .broken(format_args!("the client refuses a legal request: {how}")),
            )
        };
        let is_stateless = peer.revision.is_stateless();
        let (gist, reaction) = match guest.next(patience)? {
            Move::Response(text) if !is_stateless => {
                let document = Document::parse(&text)?;
                let Envelope { id: answered, result, error, .. } = Envelope::read(document.root());
                trial.output(Event::message(Party::Client, text.clone()));
                let mut faults = if result.exists() {
                    verdict::sampled(case, peer, result)?
                } else {
                    Vec::new()
                };
                faults.extend((answered.raw() != id && result.exists()).then(verdict::misnumbered));
                faults.into_iter().for_each(|fault| trial.blame(fault));
                let reaction = match error.get("code").as_i64() {
                    _ if result.exists() => Reaction::Sampled,
                    Some(code) if code == i64::from(RpcError::DENIED) => Reaction::Denied,
                    _ => refused(&format!("{:.200}", error.get("message").raw())),
                };
                (None, reaction)
            }
            Move::Call(retry) if is_stateless && retry.is_retry => {
                let text = guest.held.insert(retry).text.clone();
                let document = Document::parse(&text)?;
                let reply = document.root().get("params").get("inputResponses").get(KEY);
                trial.output(Event::message(Party::Client, text.clone()));
                let is_sampled = reply.get("content").exists();
                let faults =
                    if is_sampled { verdict::sampled(case, peer, reply)? } else { Vec::new() };
                faults
                    .into_iter()
                    .chain(verdict::retried(case, call.root(), document.root()))
                    .for_each(|fault| trial.blame(fault));
                (
                    None,
                    if is_sampled {
                        Reaction::Sampled
                    } else {
                        refused("its retry holds no answer")
                    },
                )
            }
            Move::Call(another) if is_stateless => {
                guest.held = Some(another);
                (Some("does not retry".into()), refused("it does not retry"))
            }
            other => {
                guest.held = None;
                let (gist, invariant) = match other {
                    Move::Exit(status) if !is_stateless && !status.success() => {
                        (format!("ends ({status})"), Invariant::Crash)
                    }
                    Move::Exit(status) => (format!("ends ({status})"), Invariant::LegalRefused),
                    Move::Silence if !is_stateless => (
                        format!("is silent for {}", humantime::format_duration(patience)),
                        Invariant::NeverEnds,
                    ),
                    _ => ("gives up its call".into(), Invariant::LegalRefused),
                };
                let violation = invariant
                    .broken(format_args!("the client {gist}, with a legal request unanswered"));
                (Some(gist), Reaction::Other(violation))
            }
        };
        if let Some(gist) = gist {
            trial.output(Event::note(Lane::Client, Lane::Client, gist));
        } else {
            let mut slowest = lock(&self.slowest);
            *slowest = started.elapsed().max(*slowest);
        }
        Ok((trial, reaction))
    }
}

const KEY: &str = "sample";

/// The message that carries `case`: a request under `id`, or the response to `call`.
fn write(case: &Case, id: &str, call: Json<'_>) -> String {
    let mut request = String::new();
    request.raw(r#""method":"#).string(SAMPLING_METHOD).raw(r#","params":"#).unbroken(&case.params);
    if !case.offer.revision.is_stateless() {
        return format!(r#"{{"jsonrpc":"2.0","id":{id},{request}}}"#);
    }
    let mut result =
        format!(r#"{{"resultType":"input_required","inputRequests":{{"{KEY}":{{{request}}}}}"#);
    case.state.as_ref().map(|state| result.raw(r#","requestState":"#).string(state));
    response(call.get("id").raw(), "result", &(result + "}"))
}

/// One thread's way to the client.
pub(crate) struct Host<'a> {
    client: &'a Client,
    is_searching: bool,
}

impl<'a> Host<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, is_searching: false }
    }
}

impl Tester for Host<'_> {
    type Script = Case;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Case>> {
        let offers = &self.client.offers;
        choices.row("connection", 0);
        let offer = *offers.get(choices.below("offer", offers.len())).context("no revision")?;
        let case = Case::choose(choices, offer);
        for name in case.oddities.iter().filter(|_| self.is_searching) {
            *lock(&self.client.delivered).entry(name.clone()).or_default() += 1;
        }
        self.client.run(&case)
    }

    fn move_to(&mut self, _place: u64) {
        self.is_searching = true;
    }

    fn replay(&mut self, case: &Case) -> anyhow::Result<Option<Trial<Case>>> {
        let offer = self.client.offers.iter().find(|offer| offer.revision == case.offer.revision);
        // A request with tools is harmless only to a client that still declares them.
        let is_declared = offer.is_some_and(|offer| offer.has_tools) || !case.offer.has_tools;
        let is_harmless = case.is_harmless && is_declared;
        self.client.run(&Case { is_harmless, ..case.clone() }).map(Some)
    }
}
