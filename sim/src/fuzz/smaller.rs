//! Ways to make an input smaller: by its structure if it has one, and else by its bytes.

use super::{Input, mutate};

enum Edit {
    Cut { start: usize, length: usize },
    Lower { index: usize, to: u8 },
}

/// The `nth` candidate, the boldest first.
pub(super) fn smaller(bytes: &[u8], input: Input, nth: usize) -> Option<Vec<u8>> {
    let values = mutate::count_values(bytes, input);
    let Some(nth) = nth.checked_sub(values) else {
        return Some(mutate::without(bytes, input, nth).unwrap_or_else(|| bytes.into()));
    };
    // Cutting into keys and words would only make JSON harder to read.
    let is_structured = matches!(input, Input::Json | Input::Lines) && values > 0;
    let shortest = if is_structured { 32 } else { 1 };
    let halves = std::iter::successors(Some(bytes.len()), |length| Some(length / 2));
    let lengths = halves.take_while(|&length| length > 8).chain((1..=8).rev());
    let cuts = lengths.filter(|&length| length >= shortest).flat_map(|length| {
        let starts = (0..bytes.len()).step_by(if length > 8 { length } else { 1 });
        starts.map(move |start| Edit::Cut { start, length })
    });
    let choices = if let Input::Choices(_) = input { bytes } else { &[] };
    let lower = |(index, &byte): (usize, &u8)| {
        [0, byte / 2, byte.saturating_sub(1)].map(|to| Edit::Lower { index, to })
    };
    let mut candidate = bytes.to_vec();
    match cuts.chain(choices.iter().enumerate().flat_map(lower)).nth(nth)? {
        Edit::Cut { start, length } => {
            drop(candidate.drain(start..bytes.len().min(start + length)))
        }
        Edit::Lower { index, to } => candidate[index] = to,
    }
    Some(candidate)
}
