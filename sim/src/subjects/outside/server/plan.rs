//! The runs that open every search, so that even a slow server meets every fault.

use super::{player::faults, script::IdStyle, target::Target};
use crate::mark::Mark::{self, *};

/// A loop that is played to a high bound costs as much as hundreds of runs, so only these are. A
/// server may count one kind of round only.
const LONG: [&[Mark]; 6] = [
    &[NeverStops],
    &[NeverStops, ToolError],
    &[NeverStops, UnknownTool],
    &[NeverStops, InvalidInput],
    &[NeverStops, UseUnderNone],
    &[ProviderError],
];

/// Many programs take these ids for none at all, and a session can use each only once.
const SCARCE_IDS: [(IdStyle, &[Mark]); 3] = [
    (IdStyle::Zero, &[OddClientIds]),
    (IdStyle::Zero, &[OddClientIds, Cancel]),
    (IdStyle::Empty, &[OddClientIds, Cancel]),
];

#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// The index of its target.
    pub target: usize,
    /// These strike as soon as they can, and in a long run every time. No others do.
    pub faults: &'static [Mark],
    pub is_long: bool,
    /// How many rounds go by first.
    pub delay: usize,
    /// If an odd id is among the faults.
    pub id: IdStyle,
}

/// The targets take turns.
pub(super) fn plans(targets: &[Target]) -> Vec<Plan> {
    let plan = |faults| Plan { target: 0, faults, is_long: false, delay: 0, id: IdStyle::Digits };
    let long = LONG.map(|faults| Plan { is_long: true, ..plan(faults) });
    let scarce = SCARCE_IDS.map(|(id, faults)| Plan { id, ..plan(faults) });
    // An error costs more once a tool has run.
    let late = Plan { delay: 1, ..plan(&[ProviderError]) };
    // The model's faults come last in the table, and find the most.
    let single = Mark::ALL.rchunks(1).map(plan);
    let mut plans = Vec::new();
    for plan in long.into_iter().chain(scarce).chain([late]).chain(single) {
        for (index, target) in targets.iter().enumerate() {
            if faults(target.opening.revision).includes(plan.faults.iter().copied().collect()) {
                plans.push(Plan { target: index, ..plan });
            }
        }
    }
    plans
}
