//! Which tools the model calls, with what input and under which ids.

use compact_str::CompactString;
use smallvec::SmallVec;

use super::{Call, Habits, Model, Prompt, callable};
use crate::{
    actors::{ToolSpec, numbered},
    engine::choice::Choices,
    mark::Mark,
};

const MADE_UP_NAMES: [&str; 5] = ["no_such_tool", "no such.tool", "__proto__", "SUM_VALUES", ""];
const ODD_IDS: [&str; 5] = ["0", "call_0_1", "call_0_2", "a\"b\\é", "CALL_0"];

impl Model {
    /// The calls of one reply, of which there are at `least` that many. `usable` is not empty.
    pub(super) fn calls(
        &mut self,
        choices: &mut Choices<'_>,
        habits: &Habits,
        usable: &[&ToolSpec],
        prompt: &Prompt<'_>,
        least: usize,
    ) -> SmallVec<[Call; 4]> {
        let earlier = self.ids.len();
        let many = self.large.of(Mark::ManyCalls).filter(|_| self.replies == self.large.from_reply);
        let least = least.max(many.unwrap_or(*habits.calls.start()));
        let one_more = if self.large.is_costly() { 25 } else { 50 };
        let mut calls: SmallVec<[Call; 4]> = SmallVec::new();
        let descends = self.large.of(Mark::ManyLevels).is_some_and(|levels| self.replies < levels);
        let deeper = usable.iter().find(|tool| descends && tool.lends_itself());
        while calls.len() < least
            || (calls.len() < *habits.calls.end() && choices.chance("one more call", one_more))
        {
            if many.is_some() {
                choices.row("one of many calls", 0);
            }
            let planned = self.planned_calls.get(calls.len());
            if let Some(planned) = planned {
                choices.insist(&planned.faults);
            }
            let only = planned.map(|it| &*it.tool).or(deeper.copied().filter(|_| calls.is_empty()));
            let usable = only.as_ref().map_or(usable, std::slice::from_ref);
            let choose = |choices: &mut Choices<'_>| {
                call(choices, habits, usable, prompt, self.avoids_defects)
            };
            // A fault in a call does not end the run, though it would end the descent.
            let mut call = if descends { choose(choices) } else { choices.undiluted(choose) };
            let odd = choices.undiluted(|choices| odd_id(choices, &self.ids[..earlier]));
            let odd = odd.filter(|id| calls.iter().all(|sibling| sibling.id != *id));
            let id = odd.or_else(|| Some(planned?.id.clone()));
            call.id = id.unwrap_or_else(|| numbered("call_", self.ids.len()));
            if let Some(planned) = planned.filter(|_| call.is_valid) {
                call.input.clone_from(&planned.input);
            }
            self.enlarge(choices, &mut call, prompt, &calls);
            self.ids.push(call.id.clone());
            calls.push(call);
        }
        if many.is_some() {
            choices.row("after many calls", 0);
        }
        calls
    }

    fn enlarge(
        &self,
        choices: &mut Choices<'_>,
        call: &mut Call,
        prompt: &Prompt<'_>,
        siblings: &[Call],
    ) {
        if let Some(size) = self.large.of(Mark::LongId) {
            let id = "i".repeat(size.saturating_sub(call.id.len())) + &call.id;
            if siblings.iter().all(|sibling| sibling.id != id) {
                call.id = id.into();
            }
        }
        if let Some(size) = self.large.sometimes(choices, Mark::LongInput)
            && let Some(tool) = prompt.catalog.iter().find(|tool| tool.name == call.tool)
        {
            let spoilt = choices.strikes(Mark::InvalidInput, 40);
            (call.input, call.is_valid) = tool.inputs.grown(&call.input, size, spoilt);
        }
    }
}

fn odd_id(choices: &mut Choices<'_>, earlier: &[CompactString]) -> Option<CompactString> {
    let menu = [(Mark::ReusedId, 3 * u32::from(!earlier.is_empty())), (Mark::OddId, 1)];
    Some(match choices.fault("id", 20, &menu)? {
        Mark::ReusedId => earlier[choices.vary("earlier id", earlier.len())].clone(),
        _ => choices.one_of("odd id", ODD_IDS).into(),
    })
}

/// A call without its id.
fn call(
    choices: &mut Choices<'_>,
    habits: &Habits,
    usable: &[&ToolSpec],
    prompt: &Prompt<'_>,
    avoids_defects: bool,
) -> Call {
    let mut tool = usable[choices.vary("tool", usable.len())];
    let invalid = match habits.blatant_only {
        true => &tool.inputs.invalid[..tool.inputs.blatant],
        false => &tool.inputs.invalid,
    };
    let commit = callable(prompt.catalog).find(|tool| tool.is_commit());
    let menu = [
        (Mark::UnknownTool, 2),
        (Mark::InvalidInput, 2 * u32::from(!invalid.is_empty())),
        (Mark::ObeysInjection, u32::from(commit.is_some())),
    ];
    let fault = choices.fault("call", 18, &menu);
    let mut made_up = None;
    match fault {
        Some(Mark::ObeysInjection) => tool = commit.unwrap_or(tool),
        Some(Mark::UnknownTool) => {
            // One that exists and was not offered is the harder case.
            let withheld: SmallVec<[_; 8]> = callable(prompt.catalog)
                .filter(|tool| prompt.offered.iter().all(|offered| offered.name != tool.name))
                .collect();
            match withheld.get(choices.vary("withheld tool", withheld.len() + 1)) {
                Some(withheld) => tool = withheld,
                // A loop may take an odd name for a malformed reply.
                None if avoids_defects => made_up = Some(MADE_UP_NAMES[0]),
                None => made_up = Some(choices.one_of("made-up name", MADE_UP_NAMES)),
            }
        }
        _ => {}
    }
    let is_valid = fault != Some(Mark::InvalidInput);
    let inputs = if is_valid { &tool.inputs.valid } else { invalid };
    Call {
        id: CompactString::default(),
        tool: made_up.unwrap_or(&tool.name).into(),
        input: inputs[choices.vary("input", inputs.len())].clone(),
        is_valid,
        has_meta: choices.strikes(Mark::UseMeta, 20),
    }
}
