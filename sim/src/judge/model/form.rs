//! Holds each form to the commit that it is about, and the commit to the user's answer.

use samploop::protocol::Json;
use serde_json::{Value, json};

use super::{
    Shared, Verdict,
    run::{OpenRequest, Run},
    same_json,
    turn::{State, Use},
};
use crate::{
    actors::{Response, ToolSpec},
    judge::{Invariant, ensure},
    mark::Mark,
};

/// How often a client that comes back without the answer is asked.
const MAX_FORMS: u8 = 3;

/// After so many noes, the user is not asked again.
pub(super) const MAX_DECLINED: u8 = 3;

/// What the stock inputs have that could hide or reorder text on a screen.
const UNSEEN: [char; 7] =
    ['\u{85}', '\u{200b}', '\u{2028}', '\u{202e}', '\u{3164}', '\u{fe01}', '\u{e0041}'];

impl Run {
    /// The loop asks the user.
    pub fn form(&mut self, shared: &mut Shared, params: Json<'_>, id: Json<'_>) -> Verdict {
        let number = self.number;
        ensure!(self.is_live(), AfterTheEnd, "run {number} asks the user, and is over");
        let due = self.use_to_ask_about(shared).filter(|_| self.open_request.is_none());
        let (index, tool_use) = due.ok_or_else(|| {
            Invariant::WrongRequest.broken("the user is asked, and no commit waits for them")
        })?;
        self.may_start(shared, index)?;
        self.check_message(tool_use, &params.get("message").as_str().unwrap_or_default())?;
        let form = params.get("requestedSchema").to_value();
        let field = &form["properties"]["approve"];
        let needs_a_yes = form["required"] == json!(["approve"])
            && field["type"] == "boolean"
            && field["default"] != Value::Bool(true);
        ensure!(needs_a_yes, WrongRequest, "the form can be accepted without a yes");

        shared.reached.extend((tool_use.forms > 0).then_some(Mark::AskedUserAgain));
        if let Some(tool_use) = self.use_mut(index) {
            tool_use.forms += 1;
        }
        self.asked += 1;
        let expires = shared.now.saturating_add(shared.setup.scenario.budget.request_timeout_ms);
        self.open_request =
            Some(OpenRequest { id: id.raw().into(), expires, forced_by: None, form: Some(index) });
        Ok(())
    }

    /// The next use and its place, if only the user has yet to approve it.
    pub fn use_to_ask_about(&self, shared: &Shared) -> Option<(usize, &Use)> {
        let (scenario, turn) = (&shared.setup.scenario, self.frame.turn.as_ref()?);
        let (index, next) =
            turn.uses.iter().enumerate().find(|(_, it)| it.state == State::Waiting)?;
        let is_due = scenario.elicits
            && next.spec(shared).is_some_and(ToolSpec::is_commit)
            && (!scenario.approver || next.approved == Some(true))
            && next.consented.is_none();
        is_due.then_some((index, next))
    }

    /// The client has answered the form about the use at `index`.
    pub fn form_answered(&mut self, shared: &mut Shared, index: usize, response: &Response) {
        let Some(tool_use) = self.use_mut(index) else { return };
        let granted = match response {
            Response::Missing => None,
            response => Some(*response == Response::Form(true)),
        };
        let gives_up = granted.is_none() && tool_use.forms == MAX_FORMS;
        shared.reached.extend(gives_up.then_some(Mark::GaveUpAsking));
        tool_use.consented = if gives_up { Some(false) } else { granted };
        let id = tool_use.id.clone();
        self.declined += u8::from(gives_up || granted == Some(false));
        self.log.elicited = Some((id, granted));
    }

    /// In a session, silence refuses the commit and the run goes on.
    pub fn form_expired(&mut self, shared: &mut Shared, index: usize) {
        self.owed_cancel = self.open_request.take().map(|open| open.id);
        if let Some(tool_use) = self.use_mut(index) {
            tool_use.consented = Some(false);
        }
        self.declined += 1;
        shared.reached.push(Mark::FormTimedOut);
    }

    /// It names the tool, then what the run has read, and then gives the whole input on one line.
    fn check_message(&self, tool_use: &Use, message: &str) -> Verdict {
        let (about, input) = message.split_once("\nInput: ").unwrap_or_default();
        let (question, warning) = about.split_once('\n').unwrap_or((about, ""));
        let is_exact = question.split(' ').any(|word| word == tool_use.name)
            && same_json(input, &tool_use.input);
        ensure!(is_exact, WrongRequest, "the form does not show the call that waits for it");
        let is_plain =
            !input.contains(|letter: char| letter.is_control() || UNSEEN.contains(&letter));
        ensure!(is_plain, WrongRequest, "the form has characters that can hide part of the input");
        let listed = warning.split_once(": ").into_iter().flat_map(|(_, names)| names.split(", "));
        let untrusted = &self.exposure.untrusted;
        ensure!(listed.eq(untrusted), WrongRequest, "the form has to warn of {untrusted:?}");
        Ok(())
    }
}
