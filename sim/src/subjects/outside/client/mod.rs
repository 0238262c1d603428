//! Plays the server to an outside client.
//!
//! A run is one sampling request. They all go into the call that the client has open, so it is
//! restarted only when it leaves, or when a refusal has to be put to a fresh process.

mod exchange;
mod listener;
mod process;
mod verdict;

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use exchange::{Reaction, exchange};
pub(crate) use listener::relay;
use process::{ClientProcess, Next};
use samploop::protocol::Revision;

use super::process::{lock, with_stderr};
use crate::{
    actors::request::{Offer, Request, Requester},
    engine::{Step, Tester, Trial, choice::Choices},
    mark::{Mark, MarkSet},
    text::count,
};

const URL: &str = "{url}";
const COMMAND: &str = "{command}";

pub(crate) type Script = Step<Request>;

pub(crate) struct Client {
    command: Vec<String>,
    timeout: Duration,
    pub offers: Vec<Offer>,
    /// The processes that nobody is using. Each has a call open.
    idle: Mutex<Vec<ClientProcess>>,
    /// The longest that it has taken over a request.
    slowest: Mutex<Duration>,
    /// How often a process failed on a legal request that a fresh one then sampled.
    worn_out: AtomicU64,
}

impl Client {
    pub fn new(command: Vec<String>, timeout: Duration) -> anyhow::Result<Self> {
        let has = |placeholder| command.iter().any(|word| word.contains(placeholder));
        ensure!(
            has(URL) != has(COMMAND),
            "say where the client takes its server: put either {URL} or {COMMAND} among its arguments"
        );
        let (offers, idle, slowest, worn_out) = Default::default();
        Ok(Self { command, timeout, offers, idle, slowest, worn_out })
    }

    /// Finds the revisions on which it samples the plainest request. Returns a remark on the rest.
    pub fn probe(&mut self, only: Option<Revision>) -> anyhow::Result<Option<String>> {
        let first = self.try_out(only)?;
        self.offers.push(first);
        // One that prefers the newer revision may speak the older too.
        if only.is_none() && first.revision.is_stateless() {
            match self.try_out(Some(Revision::V2025_11_25)) {
                Ok(offer) => self.offers.insert(0, offer),
                Err(error) => {
                    let cause = error.to_string();
                    let cause = cause.lines().next().unwrap_or_default();
                    return Ok(Some(format!("Not tested on 2025-11-25: {cause}")));
                }
            }
        }
        Ok(None)
    }

    /// The faults that can be delivered.
    pub fn faults(&self) -> Vec<Mark> {
        let each = self.offers.iter().map(|offer| offer.faults());
        each.fold(MarkSet::default(), MarkSet::union).iter().collect()
    }

    /// A remark on how the client bore the search.
    pub fn remark(&self) -> Option<String> {
        let times = self.worn_out.load(Relaxed);
        (times > 0).then(|| {
            format!(
                "Not judged: {} that a fresh process sampled, after one in use had refused, stalled \
                 or ended. That may be a limit of its own.",
                count(times, "legal request")
            )
        })
    }

    fn try_out(&self, only: Option<Revision>) -> anyhow::Result<Offer> {
        let mut process = self.start(only)?;
        let peer = process.call.as_ref().context("no call")?.peer;
        ensure!(
            peer.capabilities.sampling,
            "the client does not declare sampling, so nothing was tested"
        );
        let offer = Offer { revision: peer.revision, has_tools: peer.capabilities.tools };
        let plainest = Requester::default().request(&mut Choices::from_bytes(&[]), offer);
        let cause = match self.ask(&mut process, &plainest, self.timeout)?.1 {
            Reaction::Accepted => {
                lock(&self.idle).push(process);
                return Ok(offer);
            }
            Reaction::Denied => "the client denies it".into(),
            Reaction::Refused(violation) => violation.message,
        };
        let message =
            format!("even the plainest request is not sampled, so nothing was tested: {cause}");
        bail!(with_stderr(message, &process.tail()))
    }

    /// Starts the client, and waits for its call.
    fn start(&self, only: Option<Revision>) -> anyhow::Result<ClientProcess> {
        let (mut process, patience) =
            (ClientProcess::start(&self.command, only)?, 6 * self.timeout);
        let trouble = match (process.next(patience)?, &process.too_old) {
            (_, Some(revision)) => format!("speaks {revision:.20}, which has no sampling tools"),
            (Next::Call(call), _) => {
                process.call = Some(call);
                return Ok(process);
            }
            (Next::Exit(status), _) => format!("ended ({status}) before it called a tool"),
            _ => format!("called no tool within {}", humantime::format_duration(patience)),
        };
        bail!(with_stderr(format!("the client {trouble}"), &process.tail()))
    }

    fn take_idle(&self, revision: Revision) -> Option<ClientProcess> {
        let mut idle = lock(&self.idle);
        let index = idle.iter().rposition(|process| process.revision() == Some(revision))?;
        Some(idle.remove(index))
    }

    fn ask(
        &self,
        process: &mut ClientProcess,
        step: &Script,
        patience: Duration,
    ) -> anyhow::Result<(Trial<Script>, Reaction)> {
        let started = Instant::now();
        let (trial, reaction) = exchange(process, step, patience)?;
        if matches!(reaction, Reaction::Accepted) {
            let mut slowest = lock(&self.slowest);
            *slowest = started.elapsed().max(*slowest);
        }
        Ok((trial, reaction))
    }

    fn run(&self, step: &Script) -> anyhow::Result<Trial<Script>> {
        let Request { offer: Offer { revision, .. }, is_harmless, .. } = step.action;
        let (mut used, mut tries, mut was_worn_out) = (self.take_idle(revision), 0, false);
        loop {
            let mut process = used.take().map_or_else(|| self.start(Some(revision)), Ok)?;
            let is_fresh = process.asked == 0;
            // Any other silence proves nothing.
            let brief = (Duration::from_millis(250) + 3 * *lock(&self.slowest)).min(self.timeout);
            let patience = if is_harmless && is_fresh { self.timeout } else { brief };
            let (mut trial, reaction) = self.ask(&mut process, step, patience)?;
            tries += 1;
            match reaction {
                _ if !is_harmless => {}
                Reaction::Accepted => {
                    self.worn_out.fetch_add(u64::from(was_worn_out && is_fresh), Relaxed);
                }
                // It may have reached a limit of its own, on the rounds of a call or on its rate.
                _ if !is_fresh => {
                    // On 2026-07-28, to end a call after some rounds is usual.
                    was_worn_out = !revision.is_stateless();
                    if tries == 1 && revision.is_stateless() && process.call.is_some() {
                        used = Some(process);
                    }
                    continue;
                }
                Reaction::Denied => {}
                Reaction::Refused(violation) => trial.blame(violation),
            }
            if !trial.violations.is_empty() {
                trial.stderr = process.tail();
                trial.notes.push(("on", revision.name().into()));
            }
            if process.call.is_some() {
                lock(&self.idle).push(process);
            }
            return Ok(trial);
        }
    }
}

/// One thread's way to the client.
pub(crate) struct ClientTester<'a> {
    client: &'a Client,
    requester: Requester,
}

impl<'a> ClientTester<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, requester: Requester::default() }
    }
}

impl Tester for ClientTester<'_> {
    type Script = Script;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let offers = &self.client.offers;
        choices.row("connection", 0);
        let offer = *offers.get(choices.below("offer", offers.len())).context("no revision")?;
        self.client.run(&self.requester.request(choices, offer))
    }

    fn replay(&mut self, step: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        let (mut step, saved) = (step.clone(), step.action.offer);
        // A request with tools is harmless only to a client that still declares them.
        let declares = |offer: &Offer| offer.revision == saved.revision && offer.has_tools;
        step.action.is_harmless &= !saved.has_tools || self.client.offers.iter().any(declares);
        self.client.run(&step).map(Some)
    }
}
