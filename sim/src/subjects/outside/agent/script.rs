//! The steps of a failure file, and smaller ones to try.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    actors::hosted::{Action, Errors, Input, Response, is_upset},
    formats::Failure,
    mark::{Mark, MarkSet},
};

/// Where a turn has no step left, the model simply answers. Where the agent ends a turn early, the
/// rest of its steps are passed over. So any part of a script is a script.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Script {
    pub(super) inputs: Vec<Input>,
    /// The body of the request at fault, as evidence. A replay does not use it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(super) last_request: Value,
    /// Whether its failure shows only beside a second run that sends the same replies plainly.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) compares: bool,
    /// Whether it is a try at shrinking.
    #[serde(skip)]
    pub(super) is_candidate: bool,
}

impl Script {
    pub(super) fn of(inputs: Vec<Input>) -> Self {
        Self { inputs, ..Self::default() }
    }

    pub(super) fn faults(&self) -> MarkSet {
        self.inputs.iter().flat_map(|input| input.faults().iter()).collect()
    }

    pub(super) fn without(&self, faults: MarkSet) -> Self {
        Self::of(self.inputs.iter().cloned().map(|input| input.without(faults)).collect())
    }

    /// With more errors than an SDK tries, in place of its last reply.
    pub(super) fn failing_at_the_end(&self) -> Self {
        let mut inputs = self.inputs.clone();
        if let Some(last) = inputs.iter_mut().rfind(|input| !input.calls().is_empty()) {
            *last = Input::of(Action::Error(Errors { failure: Failure::Server, times: 12 }));
        }
        Self::of(inputs)
    }

    /// Boldest first, since each try may cost seconds.
    pub(super) fn smaller(&self) -> impl Iterator<Item = Self> {
        let mut tried = vec![self.inputs.clone()];
        let candidates = self
            .endings()
            .chain([self.without(MarkSet::ALL.iter().filter(|&mark| !is_upset(mark)).collect())])
            .chain([1, 2].map(|count| self.with_at_most(count)))
            .chain(self.gaps().map(|gap| self.keeping(|index| !gap.contains(&index))))
            .chain(self.with_fewer_faults())
            .chain((0..self.inputs.len()).flat_map(|index| self.with_a_simpler(index)))
            .chain((1..self.inputs.len()).filter_map(|index| self.merged_at(index)));
        let candidates =
            candidates.map(|it| Self { compares: self.compares, is_candidate: true, ..it });
        candidates.filter(move |candidate| {
            let is_new = !tried.contains(&candidate.inputs);
            tried.push(candidate.inputs.clone());
            is_new
        })
    }

    fn keeping(&self, keeps: impl Fn(usize) -> bool) -> Self {
        let kept = self.inputs.iter().enumerate().filter(|(index, _)| keeps(*index));
        Self::of(kept.map(|(_, input)| input.clone()).collect())
    }

    /// The last upset with the prompts around it, or the last reply or two, is the likeliest cause.
    fn endings(&self) -> impl Iterator<Item = Self> {
        let inputs = &self.inputs;
        let upset = inputs.iter().rposition(|input| input.faults().iter().any(is_upset));
        let last = inputs.iter().rposition(|input| !input.is_prompt());
        let alone = [upset, last].into_iter().flatten().map(|index| index..index + 1);
        let pair = last.map(|last| last.saturating_sub(1)..last + 1);
        alone.chain(pair).map(move |kept| {
            let before = inputs[..kept.start].iter().rposition(Input::is_prompt);
            let after = (kept.end..inputs.len()).find(|&index| inputs[index].is_prompt());
            self.keeping(|index| kept.contains(&index) || [before, after].contains(&Some(index)))
        })
    }

    /// At most `count` calls in each reply, and those with a fault first.
    fn with_at_most(&self, count: usize) -> Self {
        let mut inputs = self.inputs.clone();
        for input in &mut inputs {
            let Action::Reply(Response { calls, .. }) = &mut input.action else { continue };
            while calls.len() > count {
                let plain = calls.iter().rposition(|call| call.marks.is_empty());
                calls.remove(plain.unwrap_or(count));
            }
        }
        Self::of(inputs)
    }

    /// Stretches to leave out: whole turns and then replies, each by halves, quarters and so on.
    fn gaps(&self) -> impl Iterator<Item = Range<usize>> {
        let inputs = &self.inputs;
        let starts = (0..inputs.len()).filter(|&index| inputs[index].is_prompt());
        let bounds: Vec<_> = starts.chain([inputs.len()]).collect();
        let turns = parts(bounds.len() - 1).filter(|turns| turns.len() < bounds.len() - 1);
        let turns: Vec<_> = turns.map(|turns| bounds[turns.start]..bounds[turns.end]).collect();
        let is_within_a_turn =
            |gap: &Range<usize>| !inputs[gap.clone()].iter().any(Input::is_prompt);
        turns.into_iter().chain(parts(inputs.len()).filter(is_within_a_turn))
    }

    fn with_fewer_faults(&self) -> impl Iterator<Item = Self> {
        let is_implied = |mark| matches!(mark, Mark::ParallelCalls | Mark::LargeBatch);
        let faults: Vec<_> = self.faults().iter().filter(|&mark| !is_implied(mark)).collect();
        parts(faults.len()).map(move |part| self.without(faults[part].iter().copied().collect()))
    }

    /// Fewer calls in one reply, or fewer errors in one burst.
    fn with_a_simpler(&self, index: usize) -> Vec<Self> {
        let simpler: Vec<Action> = match &self.inputs[index].action {
            Action::Prompt(_) | Action::Summary {} => Vec::new(),
            Action::Error(errors) => {
                let fewer = [1, 3, errors.times / 2].into_iter();
                let fewer = fewer.filter(|times| (1..errors.times).contains(times));
                fewer.map(|times| Action::Error(Errors { times, ..*errors })).collect()
            }
            Action::Reply(response) => {
                let count = response.calls.len();
                // Plain calls of a large batch are alike, so only a few gaps are worth a try.
                let is_worth_a_try = |gap: &Range<usize>| {
                    gap.len() < count && (count <= 3 || gap.start == 0 || gap.end == count)
                };
                let without = |gap| {
                    let mut response = response.clone();
                    response.calls.drain(gap);
                    Action::Reply(response)
                };
                let plainest = Response { variant: None, ..response.clone() };
                let plainest = response.variant.map(|_| Action::Reply(plainest));
                parts(count).filter(is_worth_a_try).map(without).chain(plainest).collect()
            }
        };
        let with = |action| {
            let mut inputs = self.inputs.clone();
            inputs[index].action = action;
            Self::of(inputs)
        };
        simpler.into_iter().map(with).collect()
    }

    /// Two rounds as one batch fill a window in fewer steps.
    fn merged_at(&self, index: usize) -> Option<Self> {
        let mut inputs = self.inputs.clone();
        let later = inputs.remove(index);
        let Action::Reply(earlier) = &mut inputs[index - 1].action else { return None };
        let is_long = self.inputs.len() > 6;
        (is_long && !earlier.calls.is_empty() && !later.calls().is_empty()).then_some(())?;
        earlier.calls.extend_from_slice(later.calls());
        Some(Self::of(inputs))
    }
}

/// `0..count` in two parts, then in four, and so on down to single items.
fn parts(count: usize) -> impl Iterator<Item = Range<usize>> {
    let halve = |&size: &usize| (size > 1).then(|| size.div_ceil(2));
    let sizes = std::iter::successors((count > 0).then(|| count.div_ceil(2)), halve);
    sizes.flat_map(move |size| {
        (0..count).step_by(size).map(move |start| start..count.min(start + size))
    })
}
