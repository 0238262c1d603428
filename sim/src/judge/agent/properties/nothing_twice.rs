//! No call, result, prompt or answer is in the history twice.

use std::collections::BTreeSet;

use samploop::admit::{Level, Rule};

use super::{Asked, Observer};
use crate::{
    actors::hosted::answers,
    engine::Violation,
    judge::{Verdict, agent::history::user_texts, ensure},
};

pub(super) fn check(seen: &Observer, Asked { request, calls, numbers }: &Asked<'_>) -> Verdict {
    let mut times = vec![0; seen.calls.len()];
    for (call, number) in calls.iter().zip(numbers) {
        let id = call.id;
        if let Some(number) = *number {
            times[number] += 1;
            ensure!(times[number] == 1, HistoryRepeated, "the call {id:?} is in the history twice");
        }
        if call.results.len() > 1 {
            let message = format!("the call {id:?} is answered twice");
            return Err(Violation::new(Rule::DuplicateToolResult.code(), Level::Policy, message));
        }
    }
    let texts: Vec<_> = user_texts(request).collect();
    for prompt in &seen.prompts {
        let times = texts.iter().filter(|text| *text == prompt).count();
        ensure!(times < 2, HistoryRepeated, "the prompt {prompt:?} is in the history twice");
    }
    let said = request.turns.iter().filter(|turn| turn.assistant).flat_map(|turn| &turn.parts);
    let mut earlier = BTreeSet::new();
    for number in said.filter_map(|part| part.text()).flat_map(answers) {
        let is_new = earlier.insert(number);
        ensure!(is_new, HistoryRepeated, "answer {number} is in the history twice");
    }
    Ok(())
}
