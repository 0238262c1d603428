//! Where the steps of a run come from: the actors, or a script.

use std::{collections::VecDeque, rc::Rc};

use crate::{
    actors::hosted::{Input, Offered, Planner},
    engine::choice::Choices,
    formats::Request,
    mark::Mark,
};

pub(super) trait Source {
    /// The start of the next turn, if there is one.
    fn prompt(&mut self) -> Option<Input>;

    /// `None` if the model simply answers. `tools` are those that it may call.
    fn respond(&mut self, request: &Request, tools: &[Rc<Offered>]) -> Option<Input>;

    /// What goes wrong with the run's first request for a summary, if anything.
    fn summarise(&mut self) -> Option<Input>;
}

pub(super) struct Planned<'a, 'c> {
    pub planner: Planner,
    pub choices: &'a mut Choices<'c>,
}

impl Source for Planned<'_, '_> {
    fn prompt(&mut self) -> Option<Input> {
        self.planner.prompt()
    }

    fn respond(&mut self, request: &Request, tools: &[Rc<Offered>]) -> Option<Input> {
        Some(self.planner.respond(self.choices, request, tools))
    }

    fn summarise(&mut self) -> Option<Input> {
        self.planner.summarise(self.choices)
    }
}

pub(super) struct Saved {
    inputs: VecDeque<Input>,
    summary: Option<Input>,
    has_begun: bool,
    /// Whether a step was left out because the agent no longer offers its tool.
    pub missed_a_tool: bool,
}

impl Saved {
    pub fn new(inputs: &[Input]) -> Self {
        let summary = inputs.iter().find(|input| input.is_summary()).cloned();
        let inputs = inputs.iter().filter(|input| !input.is_summary()).cloned().collect();
        Self { inputs, summary, has_begun: false, missed_a_tool: false }
    }
}

impl Source for Saved {
    fn prompt(&mut self) -> Option<Input> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if is_first && !self.inputs.front().is_some_and(Input::is_prompt) {
            return Some(Input::prompt(1));
        }
        std::iter::from_fn(|| self.inputs.pop_front()).find(Input::is_prompt)
    }

    fn respond(&mut self, _: &Request, tools: &[Rc<Offered>]) -> Option<Input> {
        let input = self.inputs.front().filter(|input| !input.is_prompt())?;
        let may_call = |name: &String| tools.iter().any(|tool| tool.name == *name);
        let mut calls = input.calls().iter();
        if calls.all(|call| call.marks.contains(&Mark::UnknownTool) || may_call(&call.action.tool))
        {
            return self.inputs.pop_front();
        }
        self.missed_a_tool = true;
        None
    }

    fn summarise(&mut self) -> Option<Input> {
        self.summary.take()
    }
}
