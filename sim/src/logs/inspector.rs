//! MCP Inspector's export, where a reply sits in its request's entry and has to be put back in time.

use std::collections::BTreeMap;

use samploop::{
    admit::Party,
    protocol::{Json, VERSION_KEY},
};

use super::{MAX_BYTES, Message, Place, Problem, head::Style, traffic::Traffic};
use crate::judge::wire::is_call;

/// Replies that are not due yet.
#[derive(Default)]
pub(super) struct Held {
    /// One that the next request may depend on, and so releases whatever the clock says.
    prompt: Option<(i64, Reply)>,
    /// Those that end a call of a session, by when they are due. Its sampling comes first.
    calls: BTreeMap<(i64, u64), Reply>,
    bytes: usize,
    serial: u64,
}

struct Reply {
    text: String,
    from: Option<Party>,
    start: Place,
}

impl Traffic<'_> {
    pub(super) fn inspector_entry<'a>(
        &mut self,
        outer: &Message<'a>,
        entry: Json<'a>,
        from: Option<Party>,
    ) -> Result<(), Problem> {
        let [message, response, timestamp, duration] =
            entry.fields(["message", "response", "timestamp", "duration"]);
        let [id, method, params] = message.fields(["id", "method", "params"]);
        let now = timestamp.as_i64().or_else(|| milliseconds(&timestamp.as_str()?)).unwrap_or(0);
        let has_response = response.members().next().is_some();
        if has_response
            || id.exists() && method.exists()
            || self.held.prompt.as_ref().is_some_and(|&(due, _)| due <= now)
        {
            self.release_prompt()?;
        }
        self.release(Some(now))?;
        self.judge_whole(&outer.part(message, from), Style::Bare)?;
        if !has_response {
            return Ok(());
        }

        let other = |party| if party == Party::Client { Party::Server } else { Party::Client };
        let Message { text, from, start, .. } = outer.part(response, from.map(other));
        let reply = Reply { text: text.into(), from, start };
        let due =
            duration.raw().parse().map_or(i64::MAX, |ms: f64| now.saturating_add(ms.ceil() as i64));
        let in_session = !params.get("_meta").get(VERSION_KEY).exists();
        let held = &mut self.held;
        held.bytes += text.len();
        held.serial += 1;
        if in_session && method.as_str().is_some_and(|method| is_call(&method)) {
            held.calls.insert((due, held.serial), reply);
        } else {
            held.prompt = Some((due, reply));
        }
        if held.bytes > MAX_BYTES {
            let cause = format!("over {} MiB of replies are due at once", MAX_BYTES >> 20);
            return Err(Problem::new(start.line, cause));
        }
        Ok(())
    }

    /// Judges the replies that were due before `now`, or all of them.
    pub(super) fn release(&mut self, now: Option<i64>) -> Result<(), Problem> {
        while let Some(call) = self.held.calls.first_entry()
            && now.is_none_or(|now| call.key().0 < now)
        {
            let reply = call.remove();
            self.release_prompt()?;
            self.reply(&reply)?;
        }
        if now.is_none() { self.release_prompt() } else { Ok(()) }
    }

    fn release_prompt(&mut self) -> Result<(), Problem> {
        self.held.prompt.take().map_or(Ok(()), |(_, reply)| self.reply(&reply))
    }

    fn reply(&mut self, &Reply { ref text, from, start }: &Reply) -> Result<(), Problem> {
        self.held.bytes -= text.len();
        let message = Message { from, ..Message::verbatim(text, start) };
        self.judge_whole(&message, Style::Bare).map(drop)
    }
}

/// A time such as `2026-07-24T02:03:14.089Z`, from an origin that does not matter.
fn milliseconds(time: &str) -> Option<i64> {
    let number = |at: usize, digits| time.get(at..at + digits)?.parse::<i64>().ok();
    // Years start in March, so that the leap day comes last.
    let months = number(0, 4)? * 12 + number(5, 2)? - 3;
    let (year, month) = (months / 12, months % 12);
    let days =
        year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + number(8, 2)?;
    let seconds = ((days * 24 + number(11, 2)?) * 60 + number(14, 2)?) * 60 + number(17, 2)?;
    Some(seconds * 1000 + number(20, 3).unwrap_or(0))
}

#[test]
fn times_are_a_millisecond_apart_across_a_leap_day_and_a_new_year() {
    for (before, after) in [("2028-02-29", "2028-03-01"), ("2026-12-31", "2027-01-01")] {
        let before = milliseconds(&format!("{before}T23:59:59.999Z")).unwrap();
        assert_eq!(milliseconds(&format!("{after}T00:00:00.000Z")), Some(before + 1));
    }
}
