//! How long a call waits for the server, and when a silence is a hang.

use std::time::{Duration, Instant};

use anyhow::bail;
use samploop::protocol::Json;

use super::{
    call::{Call, State},
    pace::Role,
    session::MAX_IDLE,
};
use crate::{
    actors::client::{STRAY_ANSWER, response},
    judge::Invariant,
    subjects::outside::link::{Heard, MAX_MESSAGE_BYTES},
};

/// A server that shows signs of life has this many timeouts for its turn: by default a minute.
const BUSY_TIMEOUTS: u32 = 12;

/// The longest pause before a retry.
const MAX_PAUSE: Duration = Duration::from_millis(100);

impl Call<'_, '_> {
    /// Waits for the server to ask or to answer. Returns false if it does neither.
    pub fn await_turn(&mut self) -> anyhow::Result<bool> {
        let (started, patience) = (Instant::now(), self.patience());
        let mut left = patience;
        while !left.is_zero() {
            if self.wait(left, |state| state.open.is_none() || !state.asked.is_empty())? {
                self.server.pace().note_turn(started.elapsed());
                return Ok(true);
            }
            if self.session.is_spent {
                return Ok(false);
            }
            let silence = self.state.notified_at.map_or(patience, |then| then.elapsed());
            let in_all = (BUSY_TIMEOUTS * patience).saturating_sub(started.elapsed());
            left = patience.saturating_sub(silence).min(in_all);
        }
        if started.elapsed() < BUSY_TIMEOUTS * patience {
            self.give_up("does not answer", 1);
        } else {
            self.give_up("sends nothing but notifications", BUSY_TIMEOUTS);
        }
        Ok(false)
    }

    /// Pauses before a retry, when the server has asked for nothing else `since` then. It may be
    /// polling for a job of its own. Returns false once it is a hang.
    pub fn pause(&mut self, since: Instant) -> bool {
        let is_in_time = since.elapsed() < BUSY_TIMEOUTS * self.patience();
        if is_in_time {
            std::thread::sleep((since.elapsed() / 4).min(MAX_PAUSE));
        } else {
            self.give_up("asks for nothing but retries", BUSY_TIMEOUTS);
        }
        is_in_time
    }

    fn may_be_silent(&self) -> bool {
        self.state.may_wait || self.judge.is_garbled
    }

    fn patience(&self) -> Duration {
        let pace = self.server.pace();
        if self.may_be_silent() { pace.brief() } else { pace.patience(self.role) }
    }

    /// The server has done nothing but that for this many `timeouts`.
    fn give_up(&mut self, how: &str, timeouts: u32) {
        self.session.is_spent = true;
        if self.may_be_silent() {
            self.server.pace().given_up += u64::from(self.role == Role::Search);
            return;
        }
        self.server.pace().has_hung |= self.role == Role::Confirm;
        let time = humantime::format_duration(timeouts * self.server.timeout);
        let why = format!("the call is not answered within {time}, although all its requests were");
        self.blame(format!("{how} for {time}"), Invariant::NeverEnds.broken(why));
    }

    /// Waits until the server has read all that was sent, as far as a request can show that.
    pub fn catch_up(&mut self) -> anyhow::Result<()> {
        if self.server.pace().answers_pings == Some(false) || self.session.is_spent {
            return Ok(());
        }
        let method = if self.session.revision.is_stateless() { "server/discover" } else { "ping" };
        let (id, request) = self.session.request(method, None);
        self.session.link.send(&request);
        self.state.ping = Some(id);
        let patience = self.server.pace().brief();
        let is_answered = self.wait(patience, |state| state.ping.is_none())?;
        if let Some(id) = self.state.ping.take() {
            self.session.abandon(id);
        }
        if !self.session.is_spent {
            *self.server.pace().answers_pings.get_or_insert(false) |= is_answered;
        }
        Ok(())
    }

    /// Listens until `is_done`, and returns whether that came to be.
    pub fn wait(
        &mut self,
        patience: Duration,
        is_done: fn(&State) -> bool,
    ) -> anyhow::Result<bool> {
        let deadline = Instant::now() + patience;
        for heard in 0..=MAX_IDLE {
            if is_done(&self.state) {
                return Ok(true);
            }
            // What has piled up is still read after the deadline, but a trickle does not extend it.
            if self.session.is_spent || heard > 100 && Instant::now() > deadline {
                return Ok(false);
            }
            match self.session.link.hear(deadline)? {
                Heard::Text(text) => self.receive(&text, false)?,
                Heard::Unrelated(text) => self.receive(&text, true)?,
                Heard::Refused(id, why) => self.refused(id.as_deref(), why),
                Heard::Closed(how) => {
                    self.session.is_spent = true;
                    let violation = Invariant::Crash.broken(format_args!("the server {how}"));
                    self.blame(how, violation);
                }
                Heard::Flood => bail!(
                    "the server floods its output: a message has over {} MiB",
                    MAX_MESSAGE_BYTES >> 20
                ),
                Heard::Silence => return Ok(false),
            }
        }
        bail!("the server floods its output: over {MAX_IDLE} messages came in one turn of a call")
    }

    /// Answers the request `id` of a cancelled call, which went on later than was waited for.
    pub fn end_earlier_call(&mut self, id: Json<'_>) {
        self.session.link.send(&response(id.raw(), "result", STRAY_ANSWER));
        let delay = self.session.cancelled_at.map(|then| then.elapsed());
        self.server.pace().note_lag(delay.unwrap_or_default());
        // It may as well be this call's, with a history that is shared.
        self.state.may_wait = true;
    }
}
