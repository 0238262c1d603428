//! Picks the server's own faults out of what the audit finds.

use std::collections::BTreeSet;

use samploop::{
    admit::{Party, Rule},
    protocol::{Block, Document, Json},
};

use super::{
    calibration::{Calibration, InnerResult},
    effects::Effects,
    player::{LATE_ID, Question},
    script::{Answer, Move},
    served::Run,
    task_restart::TaskRestart,
    words::{own_words, without_numbers},
};
use crate::{
    engine::{Step, Violation},
    judge::{
        safety::Fact,
        wire::{Audit, Finding},
    },
};

/// Follows one call.
pub(super) struct Judge<'a> {
    audit: &'a mut Audit,
    calibration: &'a Calibration,
    pub effects: Effects<'a>,
    task_restart: TaskRestart,
    /// The rules that we broke first, so that the server may only be passing that on.
    excused: BTreeSet<Rule>,
    /// Whether we sent a reply with no one meaning, after which no history is right or wrong.
    pub is_garbled: bool,
    /// The arguments, and then every reply.
    sent: Vec<String>,
    /// Whether the last reply held nothing that a server could refuse.
    was_sound: bool,
}

impl<'a> Judge<'a> {
    pub fn new(audit: &'a mut Audit, calibration: &'a Calibration, arguments: &str) -> Self {
        audit.finish();
        // The other holds only once a reply has followed a cancel, since a cancel of the server's
        // own may cross a reply.
        let excused = [Rule::ResumedAfterCancel].into();
        Self {
            audit,
            calibration,
            effects: Effects::new(&calibration.served),
            task_restart: TaskRestart::default(),
            excused,
            is_garbled: false,
            sent: vec![arguments.into()],
            was_sound: true,
        }
    }

    pub fn excuse(&mut self, rule: Rule) {
        self.excused.insert(rule);
    }

    /// Returns the faults in a run of a tool that we serve.
    pub fn note_run(&mut self, run: &Run) -> Vec<Violation> {
        self.pass_on_doubt();
        self.effects.ran(run);
        self.effects.take_violations()
    }

    /// Returns the faults in a request that show only beside what the tools did.
    pub fn note_request(&mut self, params: Json<'_>) -> Vec<Violation> {
        self.pass_on_doubt();
        self.effects.requested(params);
        let mut faults = self.effects.take_violations();
        faults.extend(self.task_restart.requested(params));
        faults
    }

    fn pass_on_doubt(&mut self) {
        if self.is_garbled {
            self.effects.note(Fact::Garbled);
        }
    }

    /// Notes the `step` that answers `question`, before it is sent.
    pub fn note_step(&mut self, question: Question<'_>, step: &Step<Move>) {
        let params = question.params;
        self.task_restart.answered(params, step);
        let Answer::Result(reply) = &step.action.answer else { return };
        let Ok(document) = Document::parse(reply) else {
            self.is_garbled = true;
            return;
        };
        self.effects.replied(question, document.root());
        let is_final = |name| self.calibration.final_tools.iter().any(|tool| Json::is(name, tool));
        for (id, name) in uses(document.root()) {
            let history = || params.get("messages").items().flat_map(uses);
            if history().any(|(earlier, _)| earlier.as_str() == id.as_str()) {
                self.excused.insert(Rule::ReusedToolUseId);
            }
            if is_final(name) {
                self.excused.insert(Rule::PendingToolUse);
            }
            if id.is(LATE_ID) {
                self.excused.remove(&Rule::ResumedAfterCancel);
            }
        }
        self.was_sound = step.marks.iter().all(|mark| mark.is_harmless());
        self.sent.push(reply.into());
    }

    /// Returns the server's faults in `message`, or `None` if it is no message at all.
    pub fn observe(&mut self, from: Party, message: Json<'_>) -> Option<Vec<Violation>> {
        let recognised = self.audit.observe(0, Some(from), message).unwrap_or(true);
        let mut faults = Vec::new();
        for finding in self.audit.findings().collect::<Vec<_>>() {
            match (finding.party, finding.rule) {
                (Party::Server, _) if self.is_fault(&finding, message) => {
                    faults.push(finding.into())
                }
                (
                    Party::Client,
                    Rule::MalformedMessage | Rule::WrongRole | Rule::UnexpectedToolResult,
                ) => self.is_garbled = true,
                (Party::Client, rule @ (Rule::EmptyToolUseId | Rule::DuplicateToolUseId)) => {
                    self.excused.insert(rule);
                }
                _ => {}
            }
        }
        recognised.then_some(faults)
    }

    fn is_fault(&self, finding: &Finding, message: Json<'_>) -> bool {
        use Rule::*;
        match finding.rule {
            rule if self.excused.contains(&rule) => false,
            MissingSamplingCapability
            | MissingToolsCapability
            | DuplicateRequestId
            | WrongMethod => true,
            _ if self.is_garbled => false,
            UnknownTool | InvalidToolInput | TruncatedCall | CallUnderNone => {
                let (result, messages) = locate(message, &finding.pointer);
                let id = result.get("toolUseId").as_str();
                let blocks =
                    messages.items().flat_map(|message| message.get("content").one_or_many());
                let call = blocks.filter(|block| block.get("id").as_str() == id).last();
                let call = call.unwrap_or(Json::ABSENT).fields(["name", "input"]);
                let name = call[0].as_str().unwrap_or_default();
                self.calibration.ran(
                    finding.rule,
                    &name,
                    &InnerResult::read(result, call.map(Json::raw)),
                )
            }
            PendingToolUse => {
                let words = own_words(message.get("result"), self.sent.iter().map(String::as_str));
                let words = if self.calibration.loops { without_numbers(words) } else { words };
                self.calibration.claims_success(&words, self.was_sound && self.sent.len() == 2)
            }
            _ => true,
        }
    }
}

/// The id and the name of each use in a message.
pub(super) fn uses(message: Json<'_>) -> impl Iterator<Item = (Json<'_>, Json<'_>)> {
    message.get("content").one_or_many().filter_map(|block| match Block::read(block) {
        Block::ToolUse { id, name, .. } => Some((id, name)),
        _ => None,
    })
}

/// The value at `pointer`, and the history that it is in.
fn locate<'a>(mut value: Json<'a>, pointer: &str) -> (Json<'a>, Json<'a>) {
    let mut messages = Json::ABSENT;
    for part in pointer.split('/').skip(1) {
        let item = part.parse().ok().and_then(|index| value.items().nth(index));
        value = item.unwrap_or_else(|| value.get(&part.replace("~1", "/").replace("~0", "~")));
        if part == "messages" {
            messages = value;
        }
    }
    (value, messages)
}
