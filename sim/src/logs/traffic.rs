//! Hands each message to the audit of its connection, and what that finds to the caller.

use std::collections::BTreeSet;

use memchr::memmem;
use samploop::{Policy, protocol::Json};

use super::{
    Event, Message, Problem, Summary, head::Style, inspector::Held, layout::Layout, placeholders,
    recordings::Recorded, sessions::Session, unread::Unread,
};
use crate::{
    formats::Route,
    judge::wire::{self, Audit, Coverage, Finding, Stop, Unjudged},
};

const MAX_SERVERS: usize = 256;

pub(super) struct Traffic<'a> {
    policy: &'a Policy,
    sink: &'a mut dyn FnMut(Event<'_>),
    /// By the name of the server. Most logs have one, with no name.
    audits: Vec<(Vec<u8>, Audit)>,
    current: usize,
    /// The strongest so far.
    style: Style,
    summary: Summary,
    /// The tool that wrote the file, if it shows.
    pub layout: Option<Layout>,
    pub held: Held,
    pub recorded: Recorded,
    pub session: Option<Session>,
    pub unread: Unread,
}

impl<'a> Traffic<'a> {
    pub fn new(policy: &'a Policy, sink: &'a mut dyn FnMut(Event<'_>)) -> Self {
        Self {
            policy,
            sink,
            audits: vec![(Vec::new(), Audit::new(policy.clone()))],
            current: 0,
            style: Style::default(),
            summary: Summary::default(),
            layout: None,
            held: Held::default(),
            recorded: Recorded::default(),
            session: None,
            unread: Unread::default(),
        }
    }

    /// Takes what follows as the traffic of `server`.
    pub fn select(&mut self, server: &[u8], line: u64) -> Result<(), Problem> {
        let known = self.audits.iter().position(|(name, _)| name == server);
        if known.is_none() {
            if self.audits.len() > MAX_SERVERS {
                let cause = format_args!("the log names over {MAX_SERVERS} servers");
                return Err(Problem::new(line, cause));
            }
            self.audits.push((server.into(), Audit::new(self.policy.clone())));
        }
        self.current = known.unwrap_or(self.audits.len() - 1);
        Ok(())
    }

    fn audit(&mut self) -> &mut Audit {
        &mut self.audits[self.current].1
    }

    /// Whether a message in this `style` is to be passed over.
    pub fn outranks(&self, style: Style) -> bool {
        self.style > style
    }

    /// Counts a line or a field that quotes a message, and was passed over.
    pub fn count_echo(&mut self) {
        self.summary.echoes += 1;
    }

    pub fn leave_unjudged(&mut self, reason: Unjudged) {
        self.summary.unjudged.insert(reason);
    }

    /// Keeps `stop` as the reason why the file has no answer, unless there is an earlier one.
    pub fn stop(&mut self, stop: Option<Stop>) {
        self.summary.stop = self.summary.stop.or(stop);
    }

    /// Returns whether it was a message, or else why it is not JSON.
    pub fn judge(
        &mut self,
        message: &Message<'_>,
        style: Style,
    ) -> Result<serde_json::Result<bool>, Problem> {
        let line = message.start.line;
        match self.audit().observe_text(line, message.from, message.text) {
            Ok(true) => {}
            Ok(false) => return Ok(Ok(false)),
            Err(wire::Error::Json(error)) => return Ok(Err(error)),
            Err(error) => return Err(Problem::new(line, error)),
        }
        if style > self.style && names_protocol(message.text.as_bytes()) {
            self.style = style;
        }
        let mut findings = self.audit().findings().collect();
        if self.layout == Some(Layout::McpVcr) && placeholders::occur_in(message.text) {
            self.leave_unjudged(Unjudged::Redacted);
            placeholders::excuse(message.text, &mut findings);
        }
        self.emit(message, &mut findings);
        Ok(Ok(true))
    }

    /// Like `judge`, when there is no other way to read the text. Returns whether it is dealt with.
    pub fn judge_whole(&mut self, message: &Message<'_>, style: Style) -> Result<bool, Problem> {
        match self.judge(message, style)? {
            Ok(judged) => Ok(judged),
            Err(error) => {
                self.lose(Problem::damaged(message.start, &error));
                Ok(true)
            }
        }
    }

    /// The findings on a request to a provider, or on its array of messages.
    pub fn judge_body(&mut self, route: &Route, body: Json<'_>) -> Vec<Finding> {
        self.audit().observe_body(route, body);
        self.audit().findings().collect()
    }

    /// Gives the caller a message that has been judged.
    pub fn emit(&mut self, message: &Message<'_>, findings: &mut [Finding]) {
        for finding in &mut *findings {
            finding.line = message.place(finding).line;
        }
        self.summary.messages += 1;
        let message = Message { by_agent: self.audit().by_agent, ..*message };
        (self.sink)(Event::Message(&message, findings));
    }

    /// Reports a message that cannot be read. Those after it are still judged.
    pub fn lose(&mut self, problem: Problem) {
        self.audit().gap();
        (self.sink)(Event::Problem(problem));
    }

    pub fn disconnect(&mut self) {
        self.audit().disconnect();
    }

    pub fn finish(mut self, read: Result<(), Problem>) -> Summary {
        let ended = [read, self.release(None), self.end_session()];
        if let Some(problem) = ended.into_iter().find_map(Result::err) {
            self.lose(problem);
        }
        let (stops, coverages): (Vec<_>, Vec<_>) =
            self.audits.iter_mut().map(|(_, audit)| audit.conclude()).unzip();
        let coverage = coverages.into_iter().reduce(Coverage::union).unwrap_or_default();
        let mut sampled = stops.into_iter().filter(|&stop| stop != Some(Stop::NoSampling));
        let none_sampled = sampled.clone().next().is_none();
        self.stop(if none_sampled {
            Some(Stop::NoSampling)
        } else {
            sampled.find_map(|stop| stop)
        });
        self.stop(self.recorded.stop());
        self.account_for_unread(&coverage);
        self.summary.overruled = self.recorded.overruled;
        self.summary.format = self.format(&coverage);
        self.summary.unjudged.extend(coverage.unjudged);
        self.summary
    }

    /// Sees to it that no file passes for the sake of a part, while its requests were passed over.
    fn account_for_unread(&mut self, coverage: &Coverage) {
        let has_request = coverage.lone_request || !coverage.formats.is_empty();
        let is_known = coverage.rpc || self.layout.is_some();
        let has_only_replies = self.summary.messages > 0 && !has_request && !is_known;
        match self.unread.request() {
            Some(_) if is_known => self.leave_unjudged(Unjudged::OtherRequests),
            Some(problem) => self.lose(problem),
            None if has_only_replies && !self.unread.is_empty() => {
                self.lose(Problem::new(1, "replies were found in it, but no request"));
            }
            None => {}
        }
        if self.summary.messages == 0 {
            self.summary.instead = Some(match self.layout {
                Some(layout) => format!("it is a {layout} without any"),
                None => self.unread.explain(),
            });
        }
    }

    fn format(&self, coverage: &Coverage) -> Option<String> {
        let names: BTreeSet<_> = coverage.formats.iter().map(ToString::to_string).collect();
        let apis = Vec::from_iter(names).join(", ");
        Some(match self.layout {
            Some(layout) if layout.is_recording() && !apis.is_empty() => {
                format!("{layout} ({apis})")
            }
            Some(layout) => layout.to_string(),
            None if coverage.rpc => "MCP JSON-RPC".into(),
            None if !apis.is_empty() => format!("{apis} request"),
            None if coverage.lone_request => "MCP sampling request".into(),
            None if self.summary.messages > 0 => "MCP result".into(),
            None => return None,
        })
    }
}

pub(super) fn names_protocol(text: &[u8]) -> bool {
    memmem::find(text, b"\"jsonrpc\"").is_some()
}
