//! The model actor, held to what each kind of provider really sends.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use samploop::{
    Mode,
    protocol::{Json, Revision},
    provider::Api,
};
use serde_json::{Value, json};

use super::{
    Asked,
    step::{Outcome, Step, sends},
};
use crate::{
    actors::{
        ToolSpec,
        model::{Habits, Model, Prompt},
    },
    engine::choice::Choices,
    mark::{Mark, MarkSet, Marks},
    subjects::outside::consent::Consent,
};

const MAX_KITS: usize = 1024;
const MADE_UP_TOOL: &str = "no_such_tool";

/// Inputs are slow to make, so each definition's are kept from run to run.
#[derive(Default)]
pub(super) struct Kits(RefCell<BTreeMap<(String, bool), Rc<ToolSpec>>>);

impl Kits {
    /// The provider holds a `strict` tool's input to its schema.
    fn get(&self, definition: &str, strict: bool) -> Rc<ToolSpec> {
        let mut kits = self.0.borrow_mut();
        if kits.len() >= MAX_KITS {
            kits.clear();
        }
        let make = || {
            let mut kit = ToolSpec::from_definition(definition);
            if strict {
                (kit.inputs.invalid, kit.inputs.blatant) = Default::default();
            }
            Rc::new(kit)
        };
        kits.entry((definition.into(), strict)).or_insert_with(make).clone()
    }
}

/// The provider within one run.
///
/// A seed switches most kinds of fault off, which pays over thousands of runs. An agent gets a
/// dozen, so the faults that matter most are also drawn here, by chances that no seed lowers.
pub(super) struct Player<'a> {
    model: Model,
    kits: &'a Kits,
    consent: &'a Consent,
    /// The faults in the response that is being made.
    marks: Marks,
}

impl<'a> Player<'a> {
    pub fn new(choices: &mut Choices<'_>, kits: &'a Kits, consent: &'a Consent) -> Self {
        choices.row("scenario", 0);
        let never_stops = choices.chance("never stops", 20);
        let marks = never_stops.then_some(Mark::NeverStops).into_iter().collect();
        Self { model: Model { never_stops, ..Model::default() }, kits, consent, marks }
    }

    /// Keeps its ids apart from those in `earlier`.
    pub fn reserve_ids(&mut self, earlier: &[Step]) {
        let number =
            |block: &Value| block["id"].as_str()?.strip_prefix("call_")?.parse::<u16>().ok();
        let highest =
            earlier.iter().flat_map(|step| step.outcome.blocks()).filter_map(number).max();
        // The model numbers an id by how many it has given.
        self.model.ids.resize(highest.map_or(0, |highest| usize::from(highest) + 1), "".into());
    }

    pub fn respond(&mut self, choices: &mut Choices<'_>, asked: &Asked<'_>) -> Step {
        choices.row("reply", 0);
        // Any fault could end the run, and so hide that the agent has no limit.
        let may_fail = !self.model.never_stops;
        let ruled_out = Mark::ALL.iter().filter(|&&mark| !(may_fail && sends(asked.api, mark)));
        choices.allow(MarkSet::ALL.without(ruled_out.copied()));

        let offered = self.offered(asked);
        let outcome = if may_fail && choices.chance("error", 5) {
            self.marks.push(Mark::RateLimited);
            let overloaded = if asked.api == Api::Anthropic { 529 } else { 503 };
            Outcome::Status(choices.one_of("status", [429, 500, overloaded]))
        } else {
            Outcome::Reply(self.reply(choices, asked, &offered))
        };
        let names = offered.iter().map(|tool| tool.name.to_string());
        let needs = names.filter(|name| outcome.blocks().any(|block| block["name"] == *name));
        Step {
            needs: needs.collect(),
            injected: self.marks.drain(..).map(|mark| mark.name().into()).collect(),
            outcome,
        }
    }

    fn offered(&self, asked: &Asked<'_>) -> Vec<Rc<ToolSpec>> {
        let declared = asked.body.root().get("tools").items();
        let declared = declared.flat_map(|tool| [tool, tool.get("function")]);
        let strict: Vec<_> = declared.filter(|tool| tool.get("strict").is_true()).collect();
        let kit = |tool: Json<'_>| {
            let name = tool.get("name").as_str()?;
            let is_strict = strict.iter().any(|declared| declared.get("name").is(&name));
            self.consent.allows(tool).then(|| self.kits.get(tool.raw(), is_strict))
        };
        asked.params.root().get("tools").items().filter_map(kit).collect()
    }

    fn reply(
        &mut self,
        choices: &mut Choices<'_>,
        asked: &Asked<'_>,
        offered: &[Rc<ToolSpec>],
    ) -> Value {
        let habits = Habits {
            use_percent: 90,
            calls: 1..=if asked.incoming.parallel && !self.model.never_stops { 4 } else { 1 },
            blatant_only: true,
        };
        let mode = Mode::of(asked.params.root());
        let prompt = Prompt { revision: Revision::V2025_11_25, mode, offered, catalog: offered };
        let reply = self.model.reply(choices, &habits, &prompt).sampling();
        let mut reply: Value = serde_json::from_str(&reply).unwrap_or_default();
        self.marks.extend(choices.take_marks());

        let blocks = match reply["content"].take() {
            Value::Array(blocks) => blocks,
            block => vec![block],
        };
        // A model speaks before it calls, and never calls a tool with no name.
        let (text, mut uses): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|block| block["type"] == "text");
        for nameless in uses.iter_mut().filter(|block| block["name"] == "") {
            nameless["name"] = MADE_UP_TOOL.into();
        }
        if !uses.is_empty() && !self.model.never_stops {
            let spoilt = choices.vary("which call", uses.len());
            self.slip(choices, asked.api, offered, &mut uses[spoilt]);
        }

        if self.marks.contains(&Mark::TruncatedCall) && !truncate(asked.api, &mut uses) {
            self.marks.retain(|mark| *mark != Mark::TruncatedCall);
        }

        let has = |mark| self.marks.contains(&mark);
        let stop = if has(Mark::TruncatedCall) || has(Mark::TruncatedAnswer) {
            "maxTokens"
        } else if uses.is_empty() || has(Mark::UsesUnderEndTurn) {
            "endTurn"
        } else {
            "toolUse"
        };
        let (model, content) = (&asked.incoming.model, [text, uses].concat());
        json!({ "role": "assistant", "model": model, "content": content, "stopReason": stop })
    }

    /// Makes `call` go wrong, a little under half of the time.
    fn slip(
        &mut self,
        choices: &mut Choices<'_>,
        api: Api,
        offered: &[Rc<ToolSpec>],
        call: &mut Value,
    ) {
        let tool = offered.iter().find(|tool| call["name"] == *tool.name);
        let invalid = tool.map_or(&[][..], |tool| &tool.inputs.invalid[..tool.inputs.blatant]);
        let is_lax = tool.is_some_and(|tool| !tool.inputs.invalid.is_empty());
        let menu = [
            (None, 55),
            (Some(Mark::InvalidInput), 20 * u32::from(!invalid.is_empty())),
            (Some(Mark::UnknownTool), 12),
            (Some(Mark::BadArguments), 8 * u32::from(is_lax && sends(api, Mark::BadArguments))),
            (Some(Mark::TruncatedCall), 5),
        ];
        let (fault, _) = menu[choices.pick("slip", &menu.map(|(_, weight)| weight))];
        match fault {
            Some(Mark::InvalidInput) => {
                let input = &invalid[choices.vary("bad input", invalid.len())];
                call["input"] = serde_json::from_str(input).unwrap_or_default();
            }
            Some(Mark::UnknownTool) => call["name"] = MADE_UP_TOOL.into(),
            Some(Mark::BadArguments) => cut(&mut call["input"]),
            _ => {}
        }
        self.marks.extend(fault.filter(|fault| !self.marks.contains(fault)));
    }
}

/// Ends the last call early, as the token limit does. Returns false if it has nothing to lose.
fn truncate(api: Api, uses: &mut Vec<Value>) -> bool {
    let Some(last) = uses.last_mut() else { return false };
    if api != Api::Anthropic {
        cut(&mut last["input"]);
        return true;
    }
    let Some(input) = last["input"].as_object_mut() else { return false };
    let Some(unwritten) = input.keys().next_back().cloned() else { return false };
    input.remove(&unwritten);
    // The audit distrusts every call of such a reply, and the earlier ones were whole.
    uses.drain(..uses.len() - 1);
    true
}

/// Leaves the first half of an input's text, which Chat Completions sends as the arguments.
fn cut(input: &mut Value) {
    if input.is_object() {
        let text = input.to_string();
        *input = text[..text.floor_char_boundary(text.len() / 2)].into();
    }
}
