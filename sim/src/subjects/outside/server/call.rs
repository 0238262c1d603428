//! One call on one connection: what is sent, what is heard, and how long is waited.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::bail;
use compact_str::CompactString;
use samploop::{
    admit::{Level, Party, Rule},
    protocol::{Document, Envelope, Json, SAMPLING_METHOD},
};

use super::{
    Server,
    actor::{FINAL_ANSWER, LATE_ID},
    judge::Judge,
    pace::Role,
    script::Script,
    session::{MAX_IDLE, Session},
};
use crate::{
    actors::client::{response, retyped},
    engine::{Event, Lane, Trial, Violation},
    judge::Invariant,
    mark::Marks,
    subjects::outside::link::{Heard, MAX_MESSAGE_BYTES},
    text::clip,
};

/// The most that a server may send in one call.
const MAX_CALL_BYTES: usize = 256 << 20;

/// A server that shows signs of life has this many timeouts for its turn: by default a minute.
const BUSY_TIMEOUTS: u32 = 12;

/// The longest pause before a retry.
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// The id of a request that was never made.
pub(super) const STRAY_ID: &str = r#""stray""#;

pub(super) struct Call<'a> {
    pub server: &'a Server,
    pub session: &'a mut Session,
    pub role: Role,
    pub judge: Judge<'a>,
    pub trial: Trial<Script>,
    /// Our call or retry, until it is answered.
    pub open: Option<CompactString>,
    /// Whether its response is kept from the judge, as the request was.
    pub is_aside: bool,
    /// Its response, unless HTTP refused it.
    pub response: Option<String>,
    /// The sampling requests that await an answer.
    pub asked: VecDeque<String>,
    /// Our ping, until it is answered.
    ping: Option<CompactString>,
    pub has_cancelled: bool,
    /// Whether the server may be waiting for something that it never got, or for its own timer.
    pub may_wait: bool,
    pub was_sent_tools: bool,
    bytes: usize,
    /// When the server last sent a notification.
    notified_at: Option<Instant>,
}

impl<'a> Call<'a> {
    pub fn new(server: &'a Server, session: &'a mut Session, role: Role, judge: Judge<'a>) -> Self {
        let (trial, open, response, asked, ping) = Default::default();
        let [is_aside, has_cancelled, may_wait, was_sent_tools] = [false; _];
        Self {
            server,
            session,
            role,
            judge,
            trial,
            open,
            is_aside,
            response,
            asked,
            ping,
            has_cancelled,
            may_wait,
            was_sent_tools,
            bytes: 0,
            notified_at: None,
        }
    }

    pub fn send(&mut self, text: String, marks: Marks) {
        if let Ok(document) = Document::parse(&text) {
            self.judge.observe(Party::Client, document.root());
        }
        self.send_aside(text, marks);
    }

    /// Sends something that the judge is not to go by.
    pub fn send_aside(&mut self, text: String, marks: Marks) {
        self.session.link.send(&text);
        self.trial.input(Event::message(Party::Client, text).marked(marks));
    }

    /// Waits for the server to ask or to answer. Returns false if it does neither.
    pub fn await_turn(&mut self) -> anyhow::Result<bool> {
        let (started, (patience, is_excused)) = (Instant::now(), self.patience());
        let mut left = patience;
        while !left.is_zero() && !self.session.is_spent {
            if self.wait(left, |call| call.open.is_none() || !call.asked.is_empty())? {
                let mut pace = self.server.pace();
                pace.slowest = pace.slowest.max(started.elapsed());
                return Ok(true);
            }
            let silence = self.notified_at.map_or(patience, |then| then.elapsed());
            let in_all = (BUSY_TIMEOUTS * patience).saturating_sub(started.elapsed());
            left = patience.saturating_sub(silence).min(in_all);
        }
        if self.session.is_spent {
            return Ok(false);
        }
        // HTTP may have refused our answer meanwhile.
        if is_excused || self.may_wait {
            self.server.pace().given_up += u64::from(self.role == Role::Search);
        } else if started.elapsed() < BUSY_TIMEOUTS * patience {
            self.hang("does not answer", 1);
        } else {
            self.hang("sends nothing but notifications", BUSY_TIMEOUTS);
        }
        self.session.is_spent = true;
        Ok(false)
    }

    /// Pauses before a retry, when the server has asked for nothing else `since` then. It may be
    /// polling for a job of its own. Returns false once it is a hang.
    pub fn bide(&mut self, since: Instant) -> bool {
        let (patience, is_excused) = self.patience();
        let is_in_time = since.elapsed() < BUSY_TIMEOUTS * patience;
        if is_in_time {
            std::thread::sleep((since.elapsed() / 4).min(MAX_PAUSE));
        } else if !is_excused {
            self.hang("asks for nothing but retries", BUSY_TIMEOUTS);
        }
        is_in_time
    }

    /// How long the server may take over its turn, and whether it has an excuse for taking longer.
    fn patience(&self) -> (Duration, bool) {
        let (pace, timeout) = (self.server.pace(), self.server.timeout);
        let is_excused = self.may_wait || self.judge.garbled;
        (
            if is_excused { pace.brief(timeout) } else { pace.patience(self.role, timeout) },
            is_excused,
        )
    }

    fn hang(&mut self, how: &str, timeouts: u32) {
        self.server.pace().has_hung |= self.role == Role::Confirm;
        let timeout = humantime::format_duration(timeouts * self.server.timeout);
        self.happen(
            format!("{how} for {timeout}"),
            Invariant::NeverEnds.broken(format_args!(
                "the call is not answered within {timeout}, although all its requests were"
            )),
        );
    }

    /// Waits until the server has read all that was sent, as far as a request can show that.
    pub fn catch_up(&mut self) -> anyhow::Result<()> {
        let (answers, patience) = {
            let pace = self.server.pace();
            (pace.answers_pings, pace.brief(self.server.timeout))
        };
        if answers == Some(false) || self.session.is_spent {
            return Ok(());
        }
        let method = if self.session.revision.is_stateless() { "server/discover" } else { "ping" };
        let (id, request) = self.session.request(method, None);
        self.session.link.send(&request);
        self.ping = Some(id);
        let answered = self.wait(patience, |call| call.ping.is_none())?;
        self.ping.take().into_iter().for_each(|id| self.session.abandon(id));
        if !self.session.is_spent {
            let answers = &mut self.server.pace().answers_pings;
            *answers = Some(answered || *answers == Some(true));
        }
        Ok(())
    }

    /// Listens until `is_done`, and returns whether that came to be.
    pub fn wait(&mut self, patience: Duration, is_done: fn(&Self) -> bool) -> anyhow::Result<bool> {
        let (deadline, mut idle) = (Instant::now() + patience, 0);
        while !is_done(self) {
            idle += 1;
            // What has piled up is still read after the deadline, but a trickle does not extend it.
            if self.session.is_spent || idle > 100 && Instant::now() > deadline {
                return Ok(false);
            }
            match self.session.link.hear(deadline)? {
                Heard::Text(_) if idle > MAX_IDLE => bail!(
                    "the server floods its output: over {MAX_IDLE} messages came in one turn of a call"
                ),
                Heard::Text(text) => self.receive(text)?,
                Heard::Refused(id, why) => self.refused(id.as_deref(), &why),
                Heard::Closed(how) => {
                    self.session.is_spent = true;
                    self.happen(
                        how.clone(),
                        Invariant::Crash.broken(format_args!("the server {how}")),
                    );
                }
                Heard::Flood => bail!(
                    "the server floods its output: a message has over {} MiB",
                    MAX_MESSAGE_BYTES >> 20
                ),
                Heard::Silence => return Ok(false),
            }
        }
        Ok(true)
    }

    pub fn junk(&mut self, text: &str) {
        let violation =
            Invariant::BadFraming.broken("the server writes a line that is not JSON-RPC");
        if !text.is_empty() && self.trial.find(&violation.code).is_none() {
            self.happen(format!("writes {}", clip(&self.server.conceal(text), 200)), violation);
        }
    }

    fn happen(&mut self, gist: String, violation: Violation) {
        self.trial.output(Event::note(Lane::Server, Lane::Server, gist));
        self.trial.blame(violation);
    }

    fn refused(&mut self, id: Option<&str>, why: &str) {
        let is_ours = |own: &mut CompactString| Some(own.as_str()) == id;
        if self.ping.take_if(is_ours).is_none()
            && (self.open.take_if(is_ours).is_some() || id.is_none())
        {
            self.may_wait |= id.is_none() && !why.starts_with("HTTP 5");
            // The session has expired.
            self.session.is_spent |= why.starts_with("HTTP 404");
            let gist = clip(&self.server.conceal(why), 200);
            self.trial.output(Event::note(Lane::Server, Lane::Client, gist));
        }
    }

    fn receive(&mut self, text: String) -> anyhow::Result<()> {
        self.bytes += text.len();
        if self.bytes > MAX_CALL_BYTES {
            bail!(
                "the server floods its output: over {} MiB came in one call",
                MAX_CALL_BYTES >> 20
            );
        }
        let Ok(document) = Document::parse(&text) else {
            self.junk(&text);
            return Ok(());
        };
        let message = document.root();
        let Envelope { id, method, params, result, error, .. } = Envelope::read(message);
        let is_response = !method.exists() && (result.exists() || error.exists());
        if method.exists() && !id.exists() {
            self.notified_at = Some(Instant::now());
        }
        let is_open = is_response && self.answers_call(id, error);
        if is_response && !is_open && self.is_bystander(id, error) {
            return Ok(());
        }
        let is_sampling =
            id.exists() && method.as_str().is_some_and(|method| method.starts_with("sampling/"));
        if is_sampling && !self.has_cancelled && text.contains(LATE_ID) {
            self.haunted(id);
            return Ok(());
        }

        let faults = if is_open && self.is_aside {
            Some(Vec::new())
        } else {
            self.judge.observe(Party::Server, message)
        };
        let Some(mut faults) = faults else {
            self.junk(&text);
            return Ok(());
        };
        if method.exists() && id.exists() {
            faults.extend(self.reused(id));
        }
        if is_sampling && self.has_cancelled && text.contains(LATE_ID) {
            faults.push(Violation::new(
                Rule::ResumedAfterCancel.code(),
                Level::Should,
                "this request goes on from a reply that came after the cancel",
            ));
        }
        let is_new = |fault: &Violation| self.trial.find(&fault.code).is_none();
        if is_open || is_sampling || faults.iter().any(is_new) {
            self.trial.output(Event::message(Party::Server, text.clone()));
            faults.into_iter().for_each(|fault| self.trial.blame(fault));
        }

        if is_open {
            (self.open, self.response) = (None, Some(text.clone()));
        } else if method.is(SAMPLING_METHOD) && id.exists() {
            self.asked.push_back(text.clone());
        } else if method.exists() && id.exists() {
            let (field, body) = if method.is("ping") {
                ("result", "{}")
            } else {
                ("error", r#"{"code":-32601,"message":"Method not found"}"#)
            };
            let answer = response(id.raw(), field, body);
            Document::parse(&answer)
                .map(|answer| self.judge.observe(Party::Client, answer.root()))?;
            self.session.link.send(&answer);
        } else if method.is("notifications/cancelled") {
            let withdrawn = |request: &String| {
                Document::parse(request).is_ok_and(|request| {
                    request.root().get("id").raw() == params.get("requestId").raw()
                })
            };
            self.asked.retain(|request| !withdrawn(request));
        }
        Ok(())
    }

    /// A response under the other type of id is the judge's to report, and is no hang besides.
    fn answers_call(&self, id: Json<'_>, error: Json<'_>) -> bool {
        let is_nameless = error.exists() && ["", "null"].contains(&id.raw());
        self.open.as_ref().is_some_and(|open| {
            id.raw() == open
                || retyped(open).as_deref() == Some(id.raw())
                || is_nameless && self.session.revision.is_stateless()
        })
    }

    /// Whether a response belongs to a ping or an earlier call, or objects to a stray of ours.
    fn is_bystander(&mut self, id: Json<'_>, error: Json<'_>) -> bool {
        let is_it = |own: &CompactString| own.trim_matches('"') == id.raw().trim_matches('"');
        self.ping.take_if(|ping| is_it(ping)).is_some()
            || self.session.abandoned.iter().any(is_it)
            || error.exists()
                && (id.raw() == STRAY_ID || self.session.server_ids.contains(&hash(id)))
    }

    /// Ends the loop of a cancelled call, which went on later than was waited for.
    fn haunted(&mut self, id: Json<'_>) {
        self.session.link.send(&response(id.raw(), "result", FINAL_ANSWER));
        let mut pace = self.server.pace();
        let delay = self.session.cancelled_at.map(|then| then.elapsed()).unwrap_or_default();
        // The connection may have lain idle since.
        let delay = (delay + Duration::from_millis(10)).min(pace.brief(self.server.timeout));
        pace.afterlife = pace.afterlife.max(delay);
        // It may as well be this call's, with a history that is shared.
        self.may_wait = true;
    }

    /// The judge sees one call, and an id has to be new to the whole session.
    fn reused(&mut self, id: Json<'_>) -> Option<Violation> {
        let ids = &mut self.session.server_ids;
        if ids.len() > 100_000 {
            ids.clear();
        }
        (!ids.insert(hash(id))).then(|| {
            Violation::new(
                Rule::DuplicateRequestId.code(),
                Level::Must,
                "the server has already used this id in this session",
            )
        })
    }
}

fn hash(id: Json<'_>) -> u64 {
    twox_hash::XxHash3_64::oneshot(id.raw().as_bytes())
}
