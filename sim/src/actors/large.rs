//! The one thing that is large in some seeds, and the ceilings that leave room for it.

use samploop::{Budget, ToolResult, machine::Millis};
use serde_json::json;

use super::server::{Condition, Factory, Scenario, Scrutiny, stock};
use crate::{
    engine::choice::{Choices, Tail},
    mark::Mark,
};

const COUNT: Tail = Tail { least: 7, most: 1100, percent: 58 };
const BYTES: Tail = Tail { least: 60, most: (4 << 20) + 2, percent: 74 };

/// Each request repeats the history, so the cost of rounds grows with their square.
const ROUNDS: Tail = Tail { least: 7, most: 300, percent: 42 };

const SIZES: [(Mark, u32, Tail); 14] = [
    (Mark::ManyCalls, 3, COUNT),
    (Mark::ManyRounds, 2, ROUNDS),
    (Mark::ManyRuns, 1, Tail { most: 500, percent: 48, ..COUNT }),
    (Mark::ManyTools, 1, Tail { least: 4, most: 600, ..COUNT }),
    (Mark::ManyLevels, 1, Tail { least: 3, most: 70, percent: 40 }),
    (Mark::ManyErrors, 1, Tail { least: 3, percent: 55, ..ROUNDS }),
    (Mark::LongHistory, 1, Tail { least: 1, most: 600, percent: 66 }),
    (Mark::LongPrompt, 2, BYTES),
    (Mark::LongImage, 1, Tail { percent: 82, ..BYTES }),
    (Mark::LongInput, 3, BYTES),
    (Mark::LongId, 2, Tail { least: 20, most: 128 << 10, percent: 68 }),
    (Mark::LongResult, 4, BYTES),
    (Mark::LongAnswer, 2, BYTES),
    // In bits.
    (Mark::LargeNumbers, 2, Tail { least: 15, most: 36, percent: 50 }),
];

/// Far above anything that a seed uses, and far from overflowing.
const ROOMY: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Large {
    what: Option<Mark>,
    size: usize,
    /// The reply of a run, counted from 0, that it begins at.
    pub from_reply: usize,
}

impl Large {
    /// Also changes `scenario` to suit.
    pub fn choose(choices: &mut Choices<'_>, factory: &Factory, scenario: &mut Scenario) -> Self {
        choices.row("scenario", 1);
        let on_runtime = scenario.runtime.is_some();
        let is_slow = |condition: &Condition| {
            matches!(condition, Condition::SmallPipe(_) | Condition::ReaderStops(_))
        };
        if !scenario.is_exact() || scenario.conditions().iter().any(is_slow) {
            return Self::default();
        }
        let applies = |mark| match mark {
            // tokio's timers do not reach that far.
            Mark::LargeNumbers if on_runtime => false,
            Mark::ManyTools | Mark::LongImage => factory.catalogs().is_some(),
            Mark::ManyLevels | Mark::LargeNumbers => factory.varies_policy(),
            Mark::ManyErrors => factory.varies_policy() && !scenario.revision.is_stateless(),
            _ => true,
        };
        // A user's own test is mostly built without optimisation, where size costs far more.
        let percent = match scenario.scrutiny {
            Scrutiny::Full if factory.catalogs().is_some() => 6,
            Scrutiny::Full => 2,
            // Its author has asked for each size that is allowed.
            Scrutiny::Claimed { .. } => 25,
        };
        let Some(roll) = choices.roll("large", percent) else { return Self::default() };
        let menu = SIZES.map(|(mark, weight, _)| (mark, weight * u32::from(applies(mark))));
        let what = choices.choose_fault(roll, &menu);
        let Some(&(mark, _, tail)) = SIZES.iter().find(|(mark, ..)| Some(*mark) == what) else {
            return Self::default();
        };
        // Several of the largest texts in one request would be past the limit of a line.
        let most = if on_runtime { tail.most.min(1 << 20) } else { tail.most };
        let size = choices.size(Tail { most, ..tail });
        let large = Self { what, size, from_reply: choices.pick("from reply", &[4, 1, 1]) };
        if factory.varies_policy() && !choices.chance("usual ceilings", 15) {
            large.make_room(choices, &mut scenario.budget);
        }
        match mark {
            Mark::ManyTools => {
                scenario.extra_tools = size;
                scenario.task.task_tools = None;
            }
            Mark::LongImage => scenario.task.images = vec![size],
            Mark::ManyLevels => {
                scenario.task.task_tools = None;
                scenario.tools = Some(stock::NESTING.iter().map(|&name| name.into()).collect())
            }
            Mark::LongHistory => {
                scenario.seeded_history = true;
                scenario.extra_rounds = size;
            }
            _ => {}
        }
        if matches!(mark, Mark::ManyCalls | Mark::ManyRounds | Mark::ManyLevels | Mark::ManyErrors)
        {
            // Most faults end a run, and here it takes many more steps to get anywhere.
            choices.dilute(size);
        }
        large
    }

    /// Lifts every ceiling, and may put one back where the size meets it.
    fn make_room(self, choices: &mut Choices<'_>, budget: &mut Budget) {
        let usual = *budget;
        *budget = Budget::default();
        budget.max_retries = usual.max_retries;
        budget.max_result_bytes = usual.max_result_bytes;
        for ceiling in [
            &mut budget.max_tool_calls,
            &mut budget.max_calls_per_tool,
            &mut budget.max_total_tokens,
            &mut budget.max_spend,
            &mut budget.max_bytes_in,
            &mut budget.max_bytes_out,
        ] {
            *ceiling = ROOMY;
        }
        budget.deadline_ms = 1 << 30;
        let size = self.size as u64;
        let near =
            choices.one_of("ceiling at", [4 * size + 64, 4 * size + 64, size + 1, size, size - 1]);
        match self.what {
            Some(Mark::ManyCalls) => {
                budget.max_parallel_calls = choices.one_of("parallel calls", [ROOMY, 8, size / 2]);
                match choices.vary("which ceiling", 3) {
                    0 => budget.max_tool_calls = near,
                    1 => budget.max_calls_per_tool = near,
                    _ => budget.max_parallel_calls = near,
                }
            }
            Some(Mark::ManyRounds) => budget.max_requests = near,
            Some(Mark::ManyLevels) => (budget.max_requests, budget.max_depth) = (3 * size, near),
            Some(Mark::ManyErrors) => (budget.max_requests, budget.max_retries) = (size + 10, near),
            Some(Mark::LongResult) => {
                budget.max_result_bytes = near;
                budget.max_media_bytes = choices.one_of("media bytes", [0, near / 4 * 4]);
            }
            Some(Mark::LargeNumbers) => {
                let large = (1 << size) + choices.vary("above the power", 3) as u64;
                budget.max_tokens_per_request = large;
                budget.token_price = choices.one_of("price", [1, 3, 70_000]);
                budget.max_total_tokens = large * choices.one_of("requests paid for", [20, 3, 2]);
                budget.max_spend =
                    budget.token_price * large * choices.one_of("requests paid for", [20, 3]);
                (budget.call_timeout_ms, budget.request_timeout_ms) = (large, large + 7);
                budget.deadline_ms = 3 * large;
            }
            _ => {}
        }
    }

    /// Its size, if `mark` is what is large.
    pub fn of(self, mark: Mark) -> Option<usize> {
        (self.what == Some(mark)).then_some(self.size)
    }

    /// The same for one of several things that could be large, such as one call's input.
    pub fn sometimes(self, choices: &mut Choices<'_>, mark: Mark) -> Option<usize> {
        self.of(mark)
            .filter(|&size| !choices.chance("not this one", if size > 1 << 16 { 60 } else { 30 }))
    }

    /// Whether there is time for only one run.
    pub fn is_costly(self) -> bool {
        self.what.is_some_and(|mark| mark != Mark::LargeNumbers) && self.size > 16
    }

    /// What the clock says when the seed begins.
    pub fn start(self, choices: &mut Choices<'_>) -> Millis {
        let starts = [0, 1_800_000_000_000, (1 << 32) - 4];
        self.of(Mark::LargeNumbers).map_or(0, |_| choices.one_of("clock", starts))
    }

    /// Makes a tool's result large, with what was in it at the far end or all the way through.
    pub fn grow(self, choices: &mut Choices<'_>, result: &mut ToolResult) {
        let Some(size) = self.sometimes(choices, Mark::LongResult) else { return };
        let ToolResult::Text(text) = result else {
            if let ToolResult::Error(text) | ToolResult::Internal(text) = result {
                *text = padded(choices, "", text, size);
            }
            return;
        };
        let copies = size / (text.len() + 1) + 1;
        *result = match choices.vary("long result", 5) {
            0 | 1 => ToolResult::Text(padded(choices, "", text, size)),
            2 => ToolResult::Text([text, "\n"].concat().repeat(copies)),
            3 => ToolResult::Json(json!({ "rows": vec![text.as_str(); copies] })),
            _ => {
                let bytes = (0..size / 4 * 3).map(|at| (at % 251) as u8).collect();
                ToolResult::Image { bytes, mime_type: "image/png".into() }
            }
        };
    }
}

/// `start` and `end`, with enough between them to make `size` bytes.
pub(crate) fn padded(choices: &mut Choices<'_>, start: &str, end: &str, size: usize) -> String {
    let room = size.saturating_sub(start.len() + end.len() + 1);
    let filler = choices.one_of(
        "filler",
        ["x", "some words ", "é", "数据 🦀", "a line with \"quotes\" and a \\\n", "\u{1b}[0m\0"],
    );
    let (copies, rest) = (room / filler.len(), room % filler.len());
    [start, &".".repeat(rest), &filler.repeat(copies), " ", end].concat()
}
