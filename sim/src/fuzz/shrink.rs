//! Makes a failing input smaller: by its structure if it has one, and else by its bytes.

use super::{Input, mutate};

/// Enough for any input that a fuzzer makes; a larger one is shrunk only this far.
const MAX_TRIES: usize = 50_000;

/// Makes the nth candidate from the best input so far, until there are no more.
type Candidates<'a> = dyn Fn(&[u8], usize) -> Option<Vec<u8>> + 'a;

pub(super) fn shrink(bytes: &[u8], input: Input, mut fails: impl FnMut(&[u8]) -> bool) -> Vec<u8> {
    let (mut best, mut tries) = (bytes.to_vec(), 0);
    loop {
        let before = best.clone();

        let mut pass = |nth: &Candidates<'_>| {
            let mut index = 0;
            while let Some(candidate) = nth(&best, index).filter(|_| tries < MAX_TRIES) {
                let smaller = (candidate.len(), &candidate) < (best.len(), &best);
                tries += usize::from(smaller);
                if smaller && fails(&candidate) {
                    best = candidate;
                } else {
                    index += 1;
                }
            }
        };
        pass(&|best, index| mutate::without(best, input, index));
        let structured = matches!(input, Input::Json | Input::Lines)
            && mutate::without(&before, input, 0).is_some();
        // Cutting into keys and words would only make JSON harder to read.
        let shortest = if structured { 32 } else { 1 };
        let halves = std::iter::successors(Some(before.len()), |size| Some(size / 2));
        for size in halves
            .take_while(|&size| size > 8)
            .chain((1..=8).rev())
            .filter(|&size| size >= shortest)
        {
            let stride = if size > 8 { size } else { 1 };
            pass(&|best, index| {
                let (kept, rest) =
                    best.split_at_checked(index * stride).filter(|(_, rest)| !rest.is_empty())?;
                Some([kept, rest.get(size..).unwrap_or_default()].concat())
            });
        }
        if let Input::Choices(_) = input {
            for lower in [|_| 0, |byte| byte / 2, |byte: u8| byte.saturating_sub(1)] {
                pass(&|best, index| {
                    let mut candidate = best.to_vec();
                    candidate.get_mut(index).map(|byte| *byte = lower(*byte))?;
                    Some(candidate)
                });
            }
        }
        if best == before {
            return best;
        }
    }
}
