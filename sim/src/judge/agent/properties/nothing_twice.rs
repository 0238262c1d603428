//! No call, result or prompt is in the history twice.

use samploop::admit::{Level, Rule};

use super::{Asked, Observer};
use crate::{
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
    Ok(())
}
