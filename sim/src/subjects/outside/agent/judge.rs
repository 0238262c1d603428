//! Holds an agent's requests to its provider's rules, and keeps the account of the run.

use std::time::Duration;

use samploop::{
    admit::{Level, Party, Rule},
    protocol::SAMPLING_METHOD,
    provider::Api,
};
use serde_json::json;

use super::{
    Asked, Script,
    step::{Outcome, Step},
};
use crate::{
    engine::{Event, Lane, Trial, Violation},
    judge::{Invariant, wire::Audit},
};

#[derive(Default)]
pub(super) struct Judge {
    pub trial: Trial<Script>,
    /// It is shown each exchange as the sampling that it comes to.
    audit: Audit,
    last_request: String,
}

impl Judge {
    pub fn request(&mut self, asked: &Asked<'_>, max_requests: u64) -> anyhow::Result<()> {
        let Asked { api, body, incoming, .. } = *asked;
        self.trial.sampling_requests += 1;
        let id = self.trial.sampling_requests;
        let sampling = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{SAMPLING_METHOD}","params":{}}}"#,
            incoming.params
        );
        self.last_request = body.root().raw().into();
        self.trial.output(exchange(Party::Server, &sampling, self.last_request.clone()));

        // The provider takes whatever is below this level, so the agent may echo it.
        for finding in incoming.findings.iter().filter(|finding| finding.level == Level::Must) {
            let pointer = body.root().pointer_to(finding.offset);
            self.trial.blame(Violation::new(
                finding.rule.code(),
                Level::Must,
                format!("{} (at {pointer:?}, by the {api} rules)", finding.message),
            ));
        }
        self.audit.observe_text(id, Some(Party::Server), &sampling)?;
        for finding in self.audit.findings().filter(|finding| audits(api, finding.rule)) {
            self.trial.blame(finding.into());
        }
        if id > max_requests {
            self.trial.blame(Invariant::NeverEnds.broken(format_args!(
                "the agent is still asking after {max_requests} requests (--max-requests)"
            )));
        }
        Ok(())
    }

    pub fn response(&mut self, step: Step) -> anyhow::Result<()> {
        let id = self.trial.sampling_requests;
        let (sampling, line) = match &step.outcome {
            Outcome::Reply(result) => {
                let sampling = json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string();
                let line = exchange(Party::Client, &sampling, result.to_string());
                (sampling, line)
            }
            Outcome::Status(status) => {
                let error = json!({ "code": -32603, "message": "" });
                let gist = format!("#{id} HTTP {status}");
                let line = Event::note(Lane::Model, Lane::Agent, gist);
                (json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string(), line)
            }
        };
        self.audit.observe_text(id, Some(Party::Client), &sampling)?;
        // What is wrong with a response was meant to be.
        drop(self.audit.findings());
        self.trial.input(line.marked(step.marks()));
        self.trial.script.responses.push(step);
        Ok(())
    }

    /// After an error, an agent may back off for as long as it likes.
    pub fn silence(&mut self, patience: Duration) {
        if let Some(Step { outcome: Outcome::Reply(_), .. }) = self.trial.script.responses.last() {
            self.trial.blame(Invariant::NeverEnds.broken(format_args!(
                "the agent neither sent a request nor exited within {} (--timeout)",
                humantime::format_duration(patience)
            )));
        }
    }

    pub fn finish(self) -> Trial<Script> {
        let mut trial = self.trial;
        trial.script.last_request = serde_json::from_str(&self.last_request).unwrap_or_default();
        let responses = serde_json::to_vec(&trial.script.responses).unwrap_or_default();
        Trial { digest: twox_hash::XxHash3_64::oneshot(&responses), ..trial }
    }
}

/// A request or a response, in the words of the `sampling` that it comes to.
fn exchange(sender: Party, sampling: &str, payload: String) -> Event {
    let note = Event::message(sender, sampling).to_note(Some(""));
    let (from, to) = if sender == Party::Server {
        (Lane::Agent, Lane::Model)
    } else {
        (Lane::Model, Lane::Agent)
    };
    Event::note(from, to, note.gist).with_outline(note.outline).with_payload(payload)
}

/// The audit's rules that hold for a provider too. Most need to know that a result reports success,
/// and Chat Completions has no error flag.
fn audits(api: Api, rule: Rule) -> bool {
    match rule {
        Rule::SensitiveData => true,
        Rule::UnknownTool | Rule::InvalidToolInput | Rule::TruncatedCall => api == Api::Anthropic,
        _ => false,
    }
}
