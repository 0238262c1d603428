//! What a simulation that passed has done.

use std::{collections::BTreeMap, fmt};

use crate::{Counts, engine::search::Tally, judge::read_call, text::count};

/// What a [`Sim`](crate::Sim) that passed has done. It displays as a table of who ran what.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Passed {
    /// Seeds that ran.
    pub runs: u64,
    /// How often each fault was injected and each ending reached.
    pub reached: Counts,
    /// By principal and tool.
    calls: BTreeMap<(String, String), Calls>,
    sees_tools: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Calls {
    ran: u64,
    refused: u64,
}

impl Passed {
    pub(crate) fn of(tally: &Tally, sees_tools: bool) -> Self {
        let mut calls = BTreeMap::<_, Calls>::new();
        for (fact, &times) in &tally.facts {
            let Some((ran, tool, principal)) = read_call(fact) else { continue };
            let calls = calls.entry((principal.into(), tool.into())).or_default();
            if ran {
                calls.ran += times;
            } else {
                calls.refused += times;
            }
        }
        Self { runs: tally.runs, reached: tally.counts.clone(), calls, sees_tools }
    }

    /// How many calls of `tool` ran for `principal`.
    pub fn ran(&self, principal: &str, tool: &str) -> u64 {
        self.calls(principal, tool).ran
    }

    /// How many calls of `tool` the loop refused `principal`, for any cause.
    pub fn refused(&self, principal: &str, tool: &str) -> u64 {
        self.calls(principal, tool).refused
    }

    pub(crate) fn has_run(&self, tool: &str) -> bool {
        self.calls.iter().any(|((_, called), calls)| called == tool && calls.ran > 0)
    }

    fn calls(&self, principal: &str, tool: &str) -> Calls {
        self.calls.get(&(principal.into(), tool.into())).copied().unwrap_or_default()
    }
}

impl fmt::Display for Passed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{} passed", count(self.runs, "seed"))?;
        if !self.sees_tools {
            return writeln!(formatter, "The loop ran its own tools: only messages were checked.");
        }
        writeln!(formatter, "{:>8} {:>8}  call", "ran", "refused")?;
        for ((principal, tool), Calls { ran, refused }) in &self.calls {
            writeln!(formatter, "{ran:>8} {refused:>8}  {tool} for {principal:?}")?;
        }
        Ok(())
    }
}
