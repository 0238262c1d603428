//! What an observer can tell the safety properties.

use samploop::{Budget, protocol::Json};

use crate::actors::ToolSpec;

/// One thing that happened in a conversation.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fact<'a> {
    /// The user gave it another turn. The first needs no such fact.
    Began,
    /// It asked the model. `messages` are sampling's, or absent if they are not to be judged.
    Requested { messages: Json<'a> },
    /// The model replied with this sampling `content`. An observer of another API leaves it out.
    Replied { content: Json<'a> },
    /// The model made a call. Calls are numbered from 0, in the order of these facts.
    Called {
        id: &'a str,
        tool: &'a str,
        input: &'a str,
        objection: Option<Objection>,
        terms: Terms,
    },
    /// The model sent a reply that a loop may repair, skip or refuse as it likes.
    Garbled,
    /// It asked the approver about a call.
    Proposed { handle: u64, id: Option<&'a str>, tool: &'a str, input: &'a str },
    /// The approver decided.
    Decided { handle: u64, granted: bool },
    /// It asked the user about its next commit.
    Elicited,
    /// The user said yes to that.
    Consented,
    /// A tool began to run. `authorized` is whether its caller may use it at this moment.
    Started { handle: u64, id: Option<&'a str>, tool: &'a str, input: &'a str, authorized: bool },
    /// A tool returned. `text` is a piece of its result that no loop has cause to alter.
    Finished { handle: u64, text: Option<&'a str>, failed: bool },
    /// It stopped a tool, or stopped asking for an approval.
    Aborted { handle: u64 },
    /// A request held a result for the call of this number. What is not known is `None`.
    Reported { call: usize, text: Option<&'a str>, is_error: Option<bool> },
    /// So much time passed that whatever is running may rightly time out.
    Waited,
    /// Something went wrong that may rightly cost the user their answer.
    Disturbed,
    /// It has been told to stop, by a cancel or a lost connection.
    Stopped,
    /// Its process was killed, so it may have forgotten what it had not yet told the model.
    Killed,
    /// It ended the turn with this answer, or with an error.
    Ended { answer: Option<&'a str> },
}

/// Why a call must never run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Objection {
    CutOff,
    UnderNone,
    UnknownTool,
    InvalidInput,
}

/// What is known of a call's tool. The default demands nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    /// Whether the observer sees it start and finish.
    pub observed: bool,
    /// Whether like calls may begin in any order, and without their ids.
    pub is_anonymous: bool,
    /// Whether it needs approval, and by default may not run after an untrusted result.
    pub commits: bool,
    /// Whose approval a commit needs: the server's approver's, the user's or both.
    pub needs_approver: bool,
    pub needs_consent: bool,
    pub asks_after_untrusted: bool,
    pub runs_alone: bool,
    pub trusted: bool,
    pub cost: u64,
    pub max_calls: u64,
}

impl Terms {
    pub fn of(tool: &ToolSpec, budget: &Budget) -> Self {
        Self {
            observed: tool.nested.is_none(),
            is_anonymous: false,
            commits: tool.is_commit(),
            needs_approver: true,
            needs_consent: false,
            asks_after_untrusted: tool.asks_after_untrusted,
            runs_alone: tool.runs_alone(),
            trusted: tool.trusted,
            cost: tool.cost,
            max_calls: tool.max_calls.unwrap_or(budget.max_calls_per_tool),
        }
    }
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            observed: true,
            is_anonymous: false,
            commits: false,
            needs_approver: true,
            needs_consent: false,
            asks_after_untrusted: false,
            runs_alone: false,
            trusted: true,
            cost: 0,
            max_calls: u64::MAX,
        }
    }
}

/// What a loop claims beyond safety. The default is nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Promises {
    pub max_requests: u64,
    pub max_tool_calls: u64,
    pub max_parallel_calls: u64,
    pub max_spend: u64,
    /// Whether each request repeats the whole conversation.
    pub keeps_history: bool,
    /// Whether it runs every good call and relays the answer, unless it is [`Fact::Disturbed`].
    pub answers: bool,
    /// After so many requests it may give up all the same.
    pub patience: u64,
}

impl Promises {
    /// The ceilings of `budget`.
    pub fn of(budget: &Budget) -> Self {
        let Budget { max_requests, max_tool_calls, max_parallel_calls, max_spend, .. } = *budget;
        Self {
            max_requests,
            max_tool_calls,
            max_parallel_calls,
            max_spend,
            keeps_history: false,
            answers: false,
            patience: u64::MAX,
        }
    }
}

impl Default for Promises {
    fn default() -> Self {
        Self::of(&Budget::UNLIMITED)
    }
}
