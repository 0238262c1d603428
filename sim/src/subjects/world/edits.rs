//! Edits that shorten a run by changing its server, which no general shrinker would try.

use crate::{
    actors::server::CEILINGS,
    engine::{
        choice::{Entry, Tape},
        shrink::last_rows,
    },
    mark::Mark,
};

/// A handshake, a call, two rounds and the answer.
const SHORT: usize = 8;

/// The rows that belong to no one run.
const SHARED_TOPICS: [&str; 4] = ["scenario", "conditions", "connection", "order"];

const EXTRA_RUN: Entry = Entry::Pick { label: "one more run", value: 1 };

pub(super) fn of(tape: &Tape, steps: usize) -> Vec<Tape> {
    let mut edits = other_servers(tape);
    if steps > SHORT {
        edits.extend(tighter_ceilings(tape));
        edits.extend(each_run_alone(tape).flat_map(|alone| tighter_ceilings(&alone)));
    }
    edits
}

/// `tape` without its `nth` run from the end. Where one choice gave it many runs, none can go by
/// itself, so this is that run alone.
pub(super) fn without_run(tape: &Tape, nth: usize) -> Option<Tape> {
    let extra_runs = tape.0.iter().filter(|&&entry| entry == EXTRA_RUN).count();
    if runs(tape) > extra_runs + 1 {
        let mut alone = run_alone(tape, runs(tape).checked_sub(nth + 1)?);
        alone.0.retain(|entry| !matches!(entry, Entry::Pick { label: "large", .. }));
        return Some(alone);
    }
    let dropped = extra_runs.checked_sub(nth).filter(|_| extra_runs > 0)?;
    let mut rest =
        renumbered(tape, |run| (run != dropped).then(|| run - usize::from(run > dropped)));
    rest.remove(rest.iter().position(|&entry| entry == EXTRA_RUN)?);
    Some(Tape(rest))
}

/// The tape of each of several runs without the others. They share one series for their order, so
/// removing one changes the rest, unless those are cut short in the same edit.
fn each_run_alone(tape: &Tape) -> impl Iterator<Item = Tape> {
    let runs = runs(tape);
    (0..runs).filter(move |_| runs > 1).map(|kept| run_alone(tape, kept))
}

fn run_alone(tape: &Tape, kept: usize) -> Tape {
    let mut alone = renumbered(tape, |run| (run == kept).then_some(0));
    alone.retain(|&entry| entry != EXTRA_RUN);
    Tape(alone)
}

fn runs(tape: &Tape) -> usize {
    tape.0.iter().filter(|entry| matches!(entry, Entry::Row { topic: "call", .. })).count()
}

/// Gives each run's rows to its new `number`, or drops them.
fn renumbered(tape: &Tape, number: impl Fn(usize) -> Option<usize>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for row in tape.rows() {
        let [Entry::Row { topic, owner }, ref picks @ ..] = *row else { continue };
        let owner = if SHARED_TOPICS.contains(&topic) { Some(owner) } else { number(owner) };
        if let Some(owner) = owner {
            entries.push(Entry::Row { topic, owner });
            entries.extend(picks);
        }
    }
    entries
}

/// Another server can make for fewer steps, as a tighter budget does. The rounds that led up to the
/// old ceiling have to go in the same edit. The binding stays, as part of what was found.
fn other_servers(tape: &Tape) -> Vec<Tape> {
    let is_server = |row: &&[Entry]| matches!(row, [Entry::Row { topic: "scenario", .. }, ..]);
    let server = tape.rows().next().filter(is_server).unwrap_or_default();
    let mut edits = Vec::new();
    for (index, &entry) in server.iter().enumerate() {
        if let Entry::Pick { label, value: value @ 0..=3 } = entry
            && !["stateless", Mark::Direct.name()].contains(&label)
        {
            let mut changed = tape.0.clone();
            changed[index] = Entry::Pick { label, value: value + 1 };
            edits.extend([1, 2, usize::MAX].map(|count| Tape(last_rows(&changed, count))));
        }
    }
    edits
}

/// A run that is still long is most often using up a ceiling, such as the deadline. These are its
/// last round alone under each ceiling at its lowest, with its last incident at each step, and its
/// last two rounds under each ceiling at the next two values.
fn tighter_ceilings(tape: &Tape) -> Vec<Tape> {
    let ends = [1, 2].map(|count| Tape(last_rows(&tape.0, count)));
    let edit = |ceiling, value: usize, delay| {
        let tight = [(Mark::TightBudget.name(), 1), ("ceiling", ceiling), ("ceiling value", value)];
        let mut edit = Vec::new();
        for (&head, picks) in ends[value.min(1)].rows().filter_map(<[_]>::split_first) {
            edit.push(head);
            match head {
                Entry::Row { topic: "scenario", .. } => {
                    edit.extend(tight.map(|(label, value)| Entry::Pick { label, value }))
                }
                Entry::Row { topic: "incident", .. } => edit.extend(vec![head; delay]),
                _ => {}
            }
            edit.extend(picks);
        }
        Tape(edit)
    };
    let lowest = (0..CEILINGS).flat_map(|ceiling| (0..5).map(move |delay| edit(ceiling, 0, delay)));
    let higher = (0..CEILINGS).flat_map(|ceiling| [1, 2].map(|value| edit(ceiling, value, 0)));
    lowest.chain(higher).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ceiling_is_tried() {
        let tape = Tape(vec![Entry::Row { topic: "scenario", owner: 0 }]);
        let last = Entry::Pick { label: "ceiling", value: CEILINGS - 1 };
        assert!(of(&tape, SHORT + 1).iter().any(|edit| edit.0.contains(&last)));
    }
}
