//! Hands each message to the audit of its connection, and what that finds to the caller.

use memchr::memmem;
use samploop::Policy;

use super::{Event, Message, Problem, Summary, head::Style, inspector::Held};
use crate::judge::wire::{self, Audit, Finding, Stop};

const MAX_SERVERS: usize = 256;

pub(super) struct Traffic<'a> {
    policy: &'a Policy,
    sink: &'a mut dyn FnMut(Event<'_>),
    /// By the name of the server. Most logs have one, with no name.
    audits: Vec<(Vec<u8>, Audit)>,
    current: usize,
    /// The strongest so far.
    style: Style,
    findings: Vec<Finding>,
    summary: Summary,
    pub held: Held,
}

impl<'a> Traffic<'a> {
    pub fn new(policy: &'a Policy, sink: &'a mut dyn FnMut(Event<'_>)) -> Self {
        Self {
            policy,
            sink,
            audits: vec![(Vec::new(), Audit::new(policy.clone()))],
            current: 0,
            style: Style::default(),
            findings: Vec::new(),
            summary: Summary::default(),
            held: Held::default(),
        }
    }

    /// Takes what follows as the traffic of `server`.
    pub fn select(&mut self, server: &[u8], line: u64) -> Result<(), Problem> {
        let known = self.audits.iter().position(|(name, _)| name == server);
        if known.is_none() {
            if self.audits.len() > MAX_SERVERS {
                return Err(Problem::new(
                    line,
                    format_args!("the log names over {MAX_SERVERS} servers"),
                ));
            }
            self.audits.push((server.into(), Audit::new(self.policy.clone())));
        }
        self.current = known.unwrap_or(self.audits.len() - 1);
        Ok(())
    }

    /// Whether `text` in this `style` is to be passed over.
    pub fn outranks(&mut self, style: Style, text: &[u8]) -> bool {
        let outranks = self.style > style;
        self.summary.echoes += u64::from(outranks && names_protocol(text));
        outranks
    }

    /// Returns whether it was a message, or else why it is not JSON.
    pub fn judge(
        &mut self,
        message: &Message<'_>,
        style: Style,
    ) -> Result<serde_json::Result<bool>, Problem> {
        let (audit, line) = (&mut self.audits[self.current].1, message.start.line);
        match audit.observe_text(line, message.from, message.text) {
            Ok(true) => {}
            Ok(false) => return Ok(Ok(false)),
            Err(wire::Error::Json(error)) => return Ok(Err(error)),
            Err(error) => return Err(Problem::new(line, error)),
        }
        if style > self.style && names_protocol(message.text.as_bytes()) {
            self.style = style;
        }
        self.summary.messages += 1;
        self.findings.clear();
        self.findings.extend(audit.findings());
        message.set_lines(&mut self.findings);
        (self.sink)(Event::Message(message, &self.findings));
        Ok(Ok(true))
    }

    /// Like `judge`, when there is no other way to read the text. Returns whether it is dealt with.
    pub fn judge_whole(&mut self, message: &Message<'_>, style: Style) -> Result<bool, Problem> {
        Ok(self.judge(message, style)?.unwrap_or_else(|error| {
            self.lose(Problem::damaged(message.start, &error));
            true
        }))
    }

    /// Reports a message that cannot be read. Those after it are still judged.
    pub fn lose(&mut self, problem: Problem) {
        self.audits[self.current].1.gap();
        (self.sink)(Event::Problem(problem));
    }

    pub fn disconnect(&mut self) {
        self.audits[self.current].1.disconnect();
    }

    pub fn finish(mut self, read: Result<(), Problem>) -> Summary {
        if let Err(problem) = read.and(self.release(None)) {
            self.lose(problem);
        }
        let stops = self.audits.iter_mut().map(|(_, audit)| audit.finish());
        let sampled: Vec<_> = stops.filter(|&stop| stop != Some(Stop::NoSampling)).collect();
        let stop = if sampled.is_empty() {
            Some(Stop::NoSampling)
        } else {
            sampled.into_iter().flatten().next()
        };
        Summary { stop, ..self.summary }
    }
}

pub(super) fn names_protocol(text: &[u8]) -> bool {
    memmem::find(text, b"\"jsonrpc\"").is_some()
}
