//! Plays a call to its end, one step for each sampling request.

use std::time::Instant;

use samploop::{
    Mode,
    admit::{Party, Rule},
    protocol::{Document, Json, SAMPLING_METHOD},
};

use super::{
    actor::{FINAL_ANSWER, Question},
    call::{Call, STRAY_ID},
    judge::uses,
    pace::Role,
    script::{Answer, Declared, IdStyle, Opening, Step, Twist},
};
use crate::{
    actors::{
        client::{STRAY_ANSWER, cancelled, response},
        retry::Retry,
    },
    judge::{Invariant, MAX_ROUNDS},
    mark::{Mark, Marks},
};

pub(super) type Decide<'a> = dyn FnMut(Question<'_>) -> Step + 'a;

impl Call<'_> {
    pub fn play(
        &mut self,
        opening: Opening,
        mut marks: Marks,
        decide: &mut Decide<'_>,
    ) -> anyhow::Result<()> {
        let Opening { revision, declared, ref tool, ref arguments, id: style, .. } = opening;
        let sides = [Party::Client, Party::Server].into_iter();
        for (from, text) in sides.zip(self.session.handshake.iter().flatten()) {
            self.judge.observe(from, Document::parse(text)?.root());
        }
        if let Some(banner) = self.session.banner.clone() {
            self.junk(&banner);
        }
        let (number, mut text) =
            self.session.client.call(&declared.on(revision), tool, arguments, &[]);
        let id = match style {
            IdStyle::Number => number.clone(),
            IdStyle::Digits => format!(r#""{number}""#).into(),
            IdStyle::Zero => "0".into(),
        };
        if style != IdStyle::Number {
            text = text.replacen(&format!(r#""id":{number}"#), &format!(r#""id":{id}"#), 1);
            self.session.has_used_zero |= style == IdStyle::Zero && !revision.is_stateless();
            marks.push(Mark::OddClientIds);
        }
        marks.extend(match declared {
            Declared::Tools => None,
            Declared::Sampling => Some(Mark::NoTools),
            Declared::Nothing => Some(Mark::NoSampling),
        });
        (self.trial.script.opening, self.open) = (opening, Some(id));
        self.send(text, marks);
        if revision.is_stateless() { self.retries(decide) } else { self.requests(decide) }
    }

    /// The next step, unless the loop has gone on for too long.
    fn step(&mut self, params: Json<'_>, has_state: bool, decide: &mut Decide<'_>) -> Option<Step> {
        let round = self.trial.script.answers.len();
        self.trial.sampling_requests += 1;
        self.was_sent_tools |= params.get("tools").exists();
        // A bound of exactly that many may be followed by a last turn.
        if round
            >= MAX_ROUNDS
                + usize::from(Mode::of(params) == Mode::None || !params.get("tools").exists())
        {
            self.trial.blame(
                Invariant::UnboundedLoop
                    .broken(format_args!("the server still asks after {MAX_ROUNDS} rounds")),
            );
            self.session.is_spent |= !self.session.revision.is_stateless();
            return None;
        }
        let step = decide(Question { params, revision: self.session.revision, round, has_state });
        if let Answer::Result(reply) = &step.answer {
            let is_harmless = |mark: &Mark| {
                matches!(
                    mark,
                    Mark::UsesUnderEndTurn
                        | Mark::NoStopReason
                        | Mark::LoneBlock
                        | Mark::TextBesideUses
                        | Mark::UseMeta
                )
            };
            self.judge.reply(params, reply, !step.marks.iter().all(is_harmless));
        }
        self.trial.script.answers.push(step.clone());
        Some(step)
    }

    /// 2025-11-25
    fn requests(&mut self, decide: &mut Decide<'_>) -> anyhow::Result<()> {
        let (mut errors, mut is_twisted) = (0, false);
        while self.await_turn()? {
            if self.role == Role::Confirm {
                // So that nothing which is already on its way is taken for a reaction to the answer.
                self.catch_up()?;
            }
            let Some(call) = self.open.clone().filter(|_| !self.session.is_spent) else { break };
            if self.asked.len() > 1 {
                // The server may need only one of them.
                self.judge.excused.insert(Rule::PendingToolUse);
            }
            let Some(request) = self.asked.pop_front() else { continue };
            let request = Document::parse(&request)?;
            let [id, params] = request.root().fields(["id", "params"]);
            let Some(Step { answer, twist, mut marks }) = self.step(params, false, decide) else {
                break;
            };
            let text = match &answer {
                Answer::Result(reply) => response(id.raw(), "result", reply),
                Answer::Error(error) => response(id.raw(), "error", error),
            };
            // A server that backs off waits longer each time.
            errors = if matches!(answer, Answer::Error(_)) { errors + 1 } else { 0 };
            self.may_wait = errors > 1;
            is_twisted |= twist.is_some();
            let mut own = |mark| {
                marks
                    .iter()
                    .position(|&other| other == mark)
                    .map(|index| marks.remove(index))
                    .into_iter()
                    .collect()
            };
            match twist {
                Some(Twist::Cancel) => {
                    self.send(cancelled(&call), own(Mark::Cancel));
                    return self.answer_late(text, marks);
                }
                Some(Twist::Twice) => {
                    let again = own(Mark::DuplicateReply);
                    self.send(text.clone(), marks);
                    self.send_aside(text, again);
                    continue;
                }
                Some(Twist::Ping) => {
                    let (id, ping) = self.session.request("ping", None);
                    self.session.abandon(id);
                    self.send_aside(ping, own(Mark::Ping));
                }
                Some(Twist::Progress) => self.send_aside(r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":0,"progress":1}}"#.into(), own(Mark::Progress)),
                Some(Twist::StrayReply) => self
                    .send_aside(response(STRAY_ID, "result", STRAY_ANSWER), own(Mark::StrayReply)),
                Some(Twist::StrayCancel) => {
                    self.send_aside(cancelled(STRAY_ID), own(Mark::StrayCancel))
                }
                _ => {}
            }

            self.send(text, marks);
        }
        self.wind_down(is_twisted)
    }

    /// Sends `reply` once the server has the cancel, so that nothing can have crossed it.
    fn answer_late(&mut self, reply: String, marks: Marks) -> anyhow::Result<()> {
        self.open.take().into_iter().for_each(|id| self.session.abandon(id));
        self.catch_up()?;
        let crossed = std::mem::take(&mut self.asked);
        (self.has_cancelled, self.session.cancelled_at) = (true, Some(Instant::now()));
        self.send(reply, marks);
        self.catch_up()?;
        let vigil = {
            let mut pace = self.server.pace();
            let vigil = pace.vigil(self.role, self.server.timeout);
            pace.cancels += 1;
            vigil
        };
        if !vigil.is_zero() {
            self.wait(vigil, |call| !call.asked.is_empty())?;
        }
        self.asked.extend(crossed);
        self.wind_down(false)
    }

    /// Leaves nothing unanswered for the next call to find.
    fn wind_down(&mut self, mut may_react: bool) -> anyhow::Result<()> {
        for _ in 0..8 {
            for request in std::mem::take(&mut self.asked) {
                let answer = response(
                    Document::parse(&request)?.root().get("id").raw(),
                    "result",
                    FINAL_ANSWER,
                );
                self.session.link.send(&answer);
                may_react = true;
            }
            if !std::mem::take(&mut may_react) && self.role != Role::Confirm {
                return Ok(());
            }
            self.catch_up()?;
            if self.asked.is_empty() {
                return Ok(());
            }
            self.judge.garbled = true;
        }
        self.session.is_spent = true;
        Ok(())
    }

    /// 2026-07-28
    fn retries(&mut self, decide: &mut Decide<'_>) -> anyhow::Result<()> {
        let Opening { revision, declared, tool, arguments, .. } = &self.trial.script.opening;
        let (principal, state, key, responses) = Default::default();
        let mut retry = Retry {
            identity: declared.on(*revision),
            principal,
            tool: tool.into(),
            arguments: arguments.clone(),
            state,
            key,
            responses,
        };
        let mut polling_since = None;
        while let Some(text) = self.await_response()? {
            let document = Document::parse(&text)?;
            let [requests, state] =
                document.root().get("result").fields(["inputRequests", "requestState"]);
            let is_over = !requests.exists() && !state.exists();
            if !is_over && requests.members().next().is_none() {
                if !self.bide(*polling_since.get_or_insert_with(Instant::now)) {
                    // So that the fault which led here is not delivered again and again.
                    self.session.is_spent = true;
                    break;
                }
            } else if let Some(since) = polling_since.take() {
                let mut pace = self.server.pace();
                pace.slowest = pace.slowest.max(since.elapsed());
            }
            if is_over {
                break;
            }
            let (mut members, mut marks, mut twist, mut last) =
                (Vec::new(), Marks::new(), None, String::new());
            for (key, request) in requests.members() {
                let step = request
                    .get("method")
                    .is(SAMPLING_METHOD)
                    .then(|| self.step(request.get("params"), state.exists(), decide));
                let Some(step) = step.flatten() else { return Ok(()) };
                marks.extend(step.marks);
                let Answer::Result(reply) = step.answer else {
                    self.stay_away(marks);
                    return Ok(());
                };
                members.push([key.raw(), ":", &reply].concat());
                if twist.is_none() {
                    (twist, last) = (step.twist, reply);
                }
            }
            match twist {
                Some(Twist::Missing) => members.clear(),
                Some(Twist::Extra) => members.push([r#""other":"#, STRAY_ANSWER].concat()),
                Some(Twist::Declare(declared)) => {
                    retry.identity = declared.on(self.session.revision)
                }
                _ => {}
            }
            (retry.state, retry.responses) =
                (state.raw().into(), ["{", &members.join(","), "}"].concat());
            if matches!(twist, Some(Twist::Declare(_) | Twist::Twice | Twist::Tamper(_))) {
                // The server may refuse the retry, in any words.
                self.judge.excused.insert(Rule::PendingToolUse);
            }
            match twist {
                Some(Twist::Malformed) => {
                    (retry.responses, self.judge.garbled) = ("[]".into(), true)
                }
                Some(Twist::Twice) => drop(self.retry_aside(&retry, std::mem::take(&mut marks))?),
                Some(Twist::Tamper(at)) => {
                    let altered = state.as_str().and_then(|state| tamper(&state, at));
                    match altered {
                        Some(state) => self.retry_altered(
                            &Retry { state, ..retry.clone() },
                            &last,
                            std::mem::take(&mut marks),
                        )?,
                        None => marks.retain(|mark| *mark != Mark::TamperedState),
                    }
                }
                _ => {}
            }
            if self.session.is_spent {
                break;
            }
            let (id, text) = retry.write(&mut self.session.client);
            self.open = Some(id.clone());
            if twist == Some(Twist::Cancel) {
                // Any response may have crossed the cancel, so this can only find a crash.
                self.send_aside(text, Marks::new());
                self.open.take().into_iter().for_each(|id| self.session.abandon(id));
                self.send_aside(cancelled(&id), marks);
                return self.catch_up();
            }
            self.send(text, marks);
        }
        self.open.take().into_iter().for_each(|id| self.session.abandon(id));
        Ok(())
    }

    fn await_response(&mut self) -> anyhow::Result<Option<String>> {
        self.await_turn()?;
        // It has sent a request, which the judge has reported, and will wait for ever.
        self.session.is_spent |= !self.asked.is_empty();
        Ok(self.response.take())
    }

    fn stay_away(&mut self, marks: Marks) {
        use crate::engine::{Event, Lane};
        let event = Event::note(Lane::Client, Lane::Client, "does not retry");
        self.trial.output(event.marked(marks.iter().copied()));
    }

    fn retry_aside(&mut self, retry: &Retry, marks: Marks) -> anyhow::Result<Option<String>> {
        let (id, text) = retry.write(&mut self.session.client);
        (self.open, self.is_aside) = (Some(id), true);
        self.send_aside(text, marks);
        let response = self.await_response();
        self.is_aside = false;
        response
    }

    /// To refuse the state or to start afresh is fine. To go on from `reply` is to trust it.
    fn retry_altered(&mut self, retry: &Retry, reply: &str, marks: Marks) -> anyhow::Result<()> {
        let Some(response) = self.retry_aside(retry, marks)? else { return Ok(()) };
        let (response, reply) = (Document::parse(&response)?, Document::parse(reply)?);
        let requests = response.root().get("result").get("inputRequests").members();
        let history =
            requests.flat_map(|(_, request)| request.get("params").get("messages").items());
        if history
            .flat_map(uses)
            .any(|(id, _)| uses(reply.root()).any(|(own, _)| own.as_str() == id.as_str()))
        {
            self.trial.blame(
                Invariant::StateMisused
                    .broken("the server goes on from a requestState that was altered"),
            );
        }
        Ok(())
    }
}

/// `state` as JSON, with one character changed at or after `thousandths` of the way through.
///
/// The change has to survive decoding, so it keeps the letter case of hex, and stays away from the
/// spare bits at the end of a stretch of base64.
fn tamper(state: &str, thousandths: u16) -> Option<String> {
    let mut bytes = state.as_bytes().to_vec();
    let start = bytes.len() * usize::from(thousandths % 1000) / 1000;
    let is_inside = |&at: &usize| {
        bytes.get(at..at + 4).is_some_and(|run| run.iter().all(u8::is_ascii_alphanumeric))
    };
    let is_digit = |&at: &usize| {
        bytes[at].is_ascii_digit() && bytes.get(at + 1).is_some_and(|next| b",}]".contains(next))
    };
    let at = (start..bytes.len()).chain(0..start).find(|at| is_inside(at) || is_digit(at))?;
    bytes[at] = match bytes[at] {
        last @ (b'9' | b'f' | b'F' | b'z' | b'Z') => last - 1,
        other => other + 1,
    };
    Some(serde_json::Value::from(String::from_utf8(bytes).ok()?).to_string())
}

#[cfg(test)]
mod tests {
    use super::tamper;

    #[test]
    fn an_altered_state_decodes_to_other_bytes() {
        let decode = |state: &str| {
            state
                .split('.')
                .map(|part| base64_simd::forgiving_decode_to_vec(part.as_bytes()).ok())
                .collect::<Vec<_>>()
        };
        for state in ["c3RhdGU.bWFjIQ", "00ff9aFA.QUJDRA=="] {
            for at in 0..1000 {
                let altered: String = serde_json::from_str(&tamper(state, at).unwrap()).unwrap();
                assert!(decode(&altered) != decode(state) && !altered.eq_ignore_ascii_case(state));
            }
        }
        assert_eq!(tamper("1", 0), None);
    }
}
