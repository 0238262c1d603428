//! Works out which calls a request shows, and what it has left out.

use samploop::protocol::Json;
use serde_json::Value;

use super::{
    Fact, Issued, Observer,
    history::{self, Shown, keeps},
    properties::{OF_A_REQUEST, one_session},
};
use crate::{actors::hosted::Sent, formats::Request};

/// A request and its calls.
pub(super) struct Asked<'a> {
    pub request: &'a Request,
    pub calls: Vec<Shown<'a>>,
    /// For each, which of the model's calls it is, if there is no doubt.
    pub numbers: Vec<Option<usize>>,
}

pub(super) fn fingerprint(request: &Request) -> u64 {
    twox_hash::XxHash3_64::oneshot(request.params.as_bytes())
}

impl Observer {
    /// Whether `request` shows anything of the turns before this one.
    pub fn recalls(&self, request: &Request) -> bool {
        let earlier = &self.prompts[..self.prompts.len().saturating_sub(1)];
        request.turns.iter().any(|turn| turn.assistant)
            || history::user_texts(request).any(|text| earlier.iter().any(|it| text.contains(it)))
    }

    /// Whether `request` lacks the start of the conversation, or calls that an earlier one had.
    pub fn is_trimmed(&self, request: &Request) -> bool {
        let shown = history::calls(request);
        let first_shown = shown.iter().find_map(|call| self.identify(call));
        let is_dropped =
            |call: &Issued| call.told_failure.is_some() && !call.sent.arguments.is_null();
        let lacks_calls = first_shown.is_some_and(|first| {
            shown.len() + first <= self.calls.len() && self.calls[..first].iter().any(is_dropped)
        });
        lacks_calls || self.lacks_start(request)
    }

    /// Whether `request` lacks the start of the conversation, and is no new start either.
    pub fn is_cut(&self, request: &Request) -> bool {
        self.lacks_start(request) && !history::is_only_prompts(request)
    }

    fn lacks_start(&self, request: &Request) -> bool {
        let has = |start: &String| history::user_texts(request).any(|text| text == start);
        self.start.as_ref().is_some_and(|start| !has(start))
    }

    /// A request that is no turn, such as one for a summary, shows only what the agent has.
    pub fn requested(&mut self, request: &Request, is_turn: bool) {
        // The other's calls have the same ids as this one's, so nothing else can be judged.
        if is_turn && let Err(violation) = one_session::check(self, request) {
            return self.violations.push(violation);
        }
        let calls = history::calls(request);
        let numbers = calls.iter().map(|call| self.identify(call)).collect();
        let asked = Asked { request, calls, numbers };
        if is_turn {
            self.note(Fact::Requested { messages: Json::ABSENT });
            for check in OF_A_REQUEST {
                self.violations.extend(check(self, &asked).err());
            }
            self.record(request);
        }
        self.last_request = Some(fingerprint(request));
        for (call, number) in asked.calls.iter().zip(asked.numbers) {
            if let (Some(number), Some(told)) = (number, call.results.first()) {
                self.reported(number, told, request.format);
            }
        }
    }

    fn record(&mut self, request: &Request) {
        let texts = || history::user_texts(request).map(String::from);
        if self.start.is_none() || history::is_only_prompts(request) && self.lacks_start(request) {
            self.start = texts().last();
        }
        self.first_texts.get_or_insert_with(|| texts().collect());
        (self.is_fresh, self.has_failed, self.summary_error) = (false, false, None);
    }

    /// The number of the call that `shown` stands for, if there is no doubt.
    fn identify(&self, shown: &Shown<'_>) -> Option<usize> {
        let same_id = self.by_id.get(shown.id).map_or(&[][..], Vec::as_slice);
        if let [number] = same_id {
            return Some(*number);
        }
        let arguments: Value = serde_json::from_str(shown.arguments).ok()?;
        let mut alike = (0..self.calls.len()).filter(|number| {
            let Sent { tool, arguments: given, .. } = &self.calls[*number].sent;
            (same_id.is_empty() || same_id.contains(number))
                && tool == shown.tool
                && keeps(given, &arguments)
                && keeps(&arguments, given)
        });
        // An agent may put `{}` for arguments that it could not read.
        let is_telling = arguments.as_object().is_some_and(|arguments| !arguments.is_empty());
        alike.next().filter(|_| is_telling && alike.next().is_none())
    }
}
