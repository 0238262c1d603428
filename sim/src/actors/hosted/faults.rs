//! Which faults an agent can be given, and when.

use std::{rc::Rc, sync::LazyLock};

use samploop::Mode;
use serde_json::json;

use super::{Aim, Offered};
use crate::{
    formats::{Request, WHOLE_CALLS},
    mark::{
        Group,
        Mark::{self, *},
        MarkSet,
    },
};

/// What an agent may make of a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Another way to send the same reply or result, which must make no difference.
    Presentation,
    /// Nothing is wrong with it, but the agent's own limits may be against it.
    Load,
    /// The agent may give up on it, so a reply has at most one.
    Upset,
}

/// `None` if it is not for agents. A new fault of the model, a stream or the user needs no entry.
pub(crate) fn role(mark: Mark) -> Option<Role> {
    Some(match mark {
        // Only sampling can express these.
        ObeysInjection | UseMeta | LoneBlock | NoStopReason | ManyBlocks | LooseJson
        | ProviderWord | OddStopReason | WrongRole | MalformedReply | DeepReply => return None,
        // These need a task with a type for its answer.
        FramedAnswer | MisfitAnswer => return None,
        // It is seen, and not injected.
        LongConversation => return None,
        BlankText | TextBetween | SloppyIds | OutOfOrder | Reasoning | ReasoningBetween
        | ReasoningTwice | HiddenReasoning | RedactedReasoning | UnaskedSummary => {
            Role::Presentation
        }
        ParallelCalls | SameToolTwice | IdenticalCalls | LargeBatch | LongText | LargeUsage
        | EmptyResult | HugeResult | ImageResult | ListResult | StructuredResult => Role::Load,
        RateLimited | ErrorBurst | ContextOverflow | SummaryFails | EmptySummary | BadArguments
        | ToolError | EmptyError | ToolHangs => Role::Upset,
        _ => match mark.group() {
            Group::Model if mark.is_harmless() => Role::Presentation,
            Group::Stream if !breaks_the_stream(mark) => Role::Presentation,
            Group::Model | Group::Stream | Group::User => Role::Upset,
            _ => return None,
        },
    })
}

/// Every fault that has a role.
pub(super) static ALL: LazyLock<Vec<Mark>> =
    LazyLock::new(|| Mark::ALL.iter().copied().filter(|&mark| role(mark).is_some()).collect());

/// The upsets that a search starts with, as they most often leave a history broken.
pub(super) const LIKELIEST: [Mark; 16] = [
    ToolError,
    CancelInTool,
    BadArguments,
    StreamError,
    KillInTool,
    CancelInStream,
    InvalidInput,
    TruncatedCall,
    UnknownTool,
    NoArguments,
    EmptyError,
    EmptyReply,
    ErrorBurst,
    ReusedId,
    DuplicateId,
    ContextOverflow,
];

/// Few servers do these, or they take seconds.
pub(super) const RARE: [Mark; 10] = [
    RepeatedId,
    EmptyFields,
    LateName,
    NoIndex,
    RepeatedFinish,
    NoChoices,
    OddId,
    KillInStream,
    ToolHangs,
    StreamHangs,
];

/// A model or a tool may do these several times in a row, until an agent's retries are spent.
pub(super) const PERSISTENT: [Mark; 7] =
    [ToolError, InvalidInput, BadArguments, UnknownTool, TruncatedCall, EmptyReply, OnlyReasoning];

pub(crate) const OF_SUMMARIES: [Mark; 3] = [SummaryFails, EmptySummary, CancelInSummary];
pub(crate) const CANCELS: [Mark; 5] =
    [CancelBeforeReply, CancelInStream, CancelInTool, CancelInSummary, CancelInPermission];
pub(crate) const KILLS: [Mark; 5] =
    [KillBeforeReply, KillInStream, KillInTool, KillBetweenTurns, KillInPermission];
pub(crate) const OF_PERMISSIONS: [Mark; 4] =
    [DenyCall, DenyAll, CancelInPermission, KillInPermission];

/// These need a call to come in several deltas.
const OF_DELTAS: [Mark; 7] =
    [TinyDeltas, EmptyDeltas, Interleaved, RepeatedName, RepeatedId, EmptyFields, LateName];

/// Of each of these groups, a reply can show only one.
const RIVALS: [&[Mark]; 7] = [
    &[HiddenReasoning, RedactedReasoning, UnaskedSummary],
    &[SameIndex, Interleaved, IndexFromOne, NoIndex],
    &[RepeatedName, EmptyFields, LateName],
    &[RepeatedId, EmptyFields],
    &[TextBesideUses, BlankText, LongText],
    &[EmptyResult, HugeResult, ImageResult, ListResult, StructuredResult],
    &[IdenticalCalls, OutOfOrder],
];

/// What the user can do to this kind of subject.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Powers {
    /// Take several turns, and kill it in between.
    pub converses: bool,
    pub cancels: bool,
    /// Let it wait for seconds.
    pub waits: bool,
    pub never_stops: bool,
}

/// A request, and what is known of the agent that sent it.
#[derive(Clone, Copy)]
pub(super) struct Occasion<'a> {
    pub request: &'a Request,
    /// Those that the model may call.
    pub tools: &'a [Rc<Offered>],
    pub aim: &'a Aim,
    pub powers: Powers,
}

pub(crate) fn is_upset(mark: Mark) -> bool {
    role(mark) == Some(Role::Upset)
}

/// The plainer fault that is part of `mark`. What that one causes is not reported again for `mark`.
pub(super) fn plainer(mark: Mark) -> Option<Mark> {
    match mark {
        ReasoningBetween | ReasoningTwice => Some(Reasoning),
        StreamHangs => Some(StreamDropped),
        ErrorBurst => Some(RateLimited),
        _ => None,
    }
}

/// `faults`, and the plainer ones that are part of them.
pub(crate) fn with_plainer(faults: MarkSet) -> MarkSet {
    faults.union(faults.iter().filter_map(plainer).collect())
}

pub(super) fn are_rivals(one: Mark, other: Mark) -> bool {
    let hides = |whole, piecemeal| WHOLE_CALLS.contains(whole) && OF_DELTAS.contains(piecemeal);
    hides(&one, &other)
        || hides(&other, &one)
        || RIVALS.iter().any(|group| group.contains(&one) && group.contains(&other))
}

pub(crate) fn breaks_the_stream(mark: Mark) -> bool {
    matches!(
        mark,
        StreamError | StreamEnds | StreamDropped | StreamHangs | CancelInStream | KillInStream
    )
}

pub(super) fn needs_siblings(mark: Mark) -> bool {
    matches!(
        mark,
        ParallelCalls
            | DuplicateId
            | SameToolTwice
            | IdenticalCalls
            | LargeBatch
            | Interleaved
            | SameIndex
            | OutOfOrder
            | ReasoningBetween
            | TextBetween
    )
}

/// Whether it goes on one call, and not on the reply.
pub(super) fn is_of_a_call(mark: Mark) -> bool {
    is_of_a_result(mark)
        || matches!(
            mark,
            CancelInTool | KillInTool | DenyCall | CancelInPermission | KillInPermission
        )
        || matches!(
            mark,
            UnknownTool | InvalidInput | BadArguments | NoArguments | ReusedId | OddId
        )
}

pub(crate) fn is_of_a_result(mark: Mark) -> bool {
    matches!(
        mark,
        ToolError
            | EmptyError
            | EmptyResult
            | HugeResult
            | ImageResult
            | ListResult
            | StructuredResult
            | ToolHangs
    )
}

impl Occasion<'_> {
    /// Whether this provider really does that, and this agent can be reached by it.
    pub fn allows(&self, mark: Mark) -> bool {
        let request = self.request;
        if (request.mode == Mode::None) != (mark == UseUnderNone) || OF_SUMMARIES.contains(&mark) {
            return false;
        }
        let may_kill = self.powers.converses && self.aim.remembers != Some(false);
        let has_two_calls = self.tools.len() > 1 || self.tools.iter().any(|tool| tool.varies());
        request.sends(mark)
            && (self.powers.waits || !matches!(mark, ToolHangs | StreamHangs))
            && (request.parallel && has_two_calls || !needs_siblings(mark))
            && (self.powers.never_stops || mark != NeverStops)
            && (self.powers.cancels || !CANCELS.contains(&mark))
            && (may_kill || !KILLS.contains(&mark))
            && self.tools.iter().any(|tool| self.suits(tool, mark))
    }

    /// Whether a call of `tool` can carry `mark`.
    pub fn suits(&self, tool: &Offered, mark: Mark) -> bool {
        let served = self.aim.served.get(&tool.name);
        match mark {
            InvalidInput => !tool.is_strict && tool.spec.inputs.blatant > 0,
            BadArguments => !tool.is_strict,
            NoArguments => !tool.is_strict || tool.accepts(&json!({})),
            SameToolTwice | LargeBatch | DuplicateId => tool.varies(),
            OutOfOrder => served.is_some() && tool.varies(),
            _ if OF_PERMISSIONS.contains(&mark) => self.aim.asked_about.contains(&tool.name),
            ImageResult | StructuredResult => served == Some(&true),
            CancelInTool | KillInTool => served.is_some(),
            _ => served.is_some() || !is_of_a_result(mark),
        }
    }
}
