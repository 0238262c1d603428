//! Which faults an agent can be given, and when.

use std::rc::Rc;

use samploop::Mode;
use serde_json::json;

use super::{Aim, Offered};
use crate::{
    formats::{Format, Quirk, Request},
    mark::Mark::{self, *},
};

/// Ways to send the same reply or result. They must make no difference to what the agent does.
pub(crate) const PRESENTATION: [Mark; 21] = [
    TextBesideUses,
    BlankText,
    Reasoning,
    ReasoningBetween,
    ReasoningTwice,
    HiddenReasoning,
    RedactedReasoning,
    UnaskedSummary,
    TextBetween,
    UsesUnderEndTurn,
    SloppyIds,
    TinyDeltas,
    EmptyDeltas,
    EmptyContent,
    WholeCalls,
    Interleaved,
    IndexFromOne,
    SameIndex,
    RepeatedName,
    StreamStalls,
    OutOfOrder,
];

/// Nothing is wrong with these, but an agent's own limits may be against them.
pub(super) const LOADS: [Mark; 9] = [
    ParallelCalls,
    SameToolTwice,
    LargeBatch,
    LongText,
    LargeUsage,
    EmptyResult,
    HugeResult,
    ImageResult,
    ListResult,
];

/// An agent may give up on each of these, so a reply has at most one.
pub(super) const UPSETS: [Mark; 31] = [
    ToolError,
    CancelInTool,
    BadArguments,
    StreamError,
    KillInTool,
    CancelInStream,
    InvalidInput,
    UnknownTool,
    NoArguments,
    ReusedId,
    DuplicateId,
    EmptyError,
    TruncatedCall,
    EmptyReply,
    OnlyReasoning,
    RateLimited,
    ErrorBurst,
    ContextOverflow,
    StreamEnds,
    StreamDropped,
    CancelBeforeReply,
    KillBeforeReply,
    KillBetweenTurns,
    TruncatedAnswer,
    Refusal,
    UseUnderNone,
    TextUnderRequired,
    DenyCall,
    DenyAll,
    CancelInPermission,
    KillInPermission,
];

pub(crate) const CANCELS: [Mark; 4] =
    [CancelBeforeReply, CancelInStream, CancelInTool, CancelInPermission];
pub(crate) const KILLS: [Mark; 4] =
    [KillBeforeReply, KillInTool, KillBetweenTurns, KillInPermission];
pub(crate) const OF_PERMISSIONS: [Mark; 4] =
    [DenyCall, DenyAll, CancelInPermission, KillInPermission];

pub(super) const QUIRKS: [(Mark, Quirk); 12] = [
    (EmptyDeltas, Quirk::EmptyDeltas),
    (BlankText, Quirk::BlankText),
    (EmptyContent, Quirk::EmptyContent),
    (Interleaved, Quirk::Interleaved),
    (IndexFromOne, Quirk::IndexFromOne),
    (SameIndex, Quirk::SameIndex),
    (RepeatedName, Quirk::RepeatedName),
    (WholeCalls, Quirk::WholeCalls),
    (NoArguments, Quirk::NoArguments),
    (SloppyIds, Quirk::NoCallIds),
    (RedactedReasoning, Quirk::RedactedReasoning),
    (UnaskedSummary, Quirk::UnaskedSummary),
];

/// Of each of these groups, a reply can show only one.
const RIVALS: [&[Mark]; 6] = [
    &[HiddenReasoning, RedactedReasoning, UnaskedSummary],
    &[SameIndex, Interleaved, IndexFromOne],
    &[WholeCalls, Interleaved, RepeatedName],
    &[WholeCalls, TinyDeltas],
    &[TextBesideUses, BlankText, LongText],
    &[EmptyResult, HugeResult, ImageResult, ListResult],
];

/// What the user can do to this kind of subject.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Powers {
    /// Take several turns, and kill it in between.
    pub converses: bool,
    pub cancels: bool,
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
    mark == NeverStops || UPSETS.contains(&mark)
}

pub(super) fn are_rivals(one: Mark, other: Mark) -> bool {
    RIVALS.iter().any(|group| group.contains(&one) && group.contains(&other))
}

pub(super) fn breaks_the_stream(mark: Mark) -> bool {
    matches!(mark, StreamError | StreamEnds | StreamDropped | CancelInStream)
}

pub(super) fn needs_siblings(mark: Mark) -> bool {
    matches!(
        mark,
        ParallelCalls
            | DuplicateId
            | SameToolTwice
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
        || matches!(mark, DenyCall | CancelInPermission | KillInPermission)
        || matches!(mark, UnknownTool | InvalidInput | BadArguments | NoArguments | ReusedId)
}

fn is_of_a_result(mark: Mark) -> bool {
    matches!(
        mark,
        ToolError
            | EmptyError
            | EmptyResult
            | HugeResult
            | ImageResult
            | ListResult
            | CancelInTool
            | KillInTool
    )
}

impl Occasion<'_> {
    /// Whether this provider really does that, and this agent can be reached by it.
    pub fn allows(&self, mark: Mark) -> bool {
        let request = self.request;
        if request.mode == Mode::None {
            return mark == UseUnderNone && request.compatible && !self.tools.is_empty();
        }
        let has_blocks = !matches!(request.format, Format::Chat | Format::Gemini);
        let quirk = QUIRKS.iter().find(|(quirky, _)| *quirky == mark);
        let is_sent = match mark {
            Reasoning | OnlyReasoning => request.reasons(),
            // The others reason once, and have one text for the whole reply.
            ReasoningBetween | ReasoningTwice | HiddenReasoning => request.reasons() && has_blocks,
            TextBetween => request.format != Format::Chat,
            TinyDeltas | StreamStalls | StreamError | StreamEnds | StreamDropped
            | CancelInStream => request.stream,
            BadArguments => request.sends_broken_arguments(),
            UsesUnderEndTurn => request.format == Format::Chat,
            ReusedId => request.compatible,
            DuplicateId => request.compatible && request.format == Format::Chat,
            TextUnderRequired => request.compatible && request.mode == Mode::Required,
            UseUnderNone => false,
            _ => quirk.is_none_or(|(_, quirk)| request.sends(*quirk)),
        };
        let may_kill = self.powers.converses && self.aim.remembers != Some(false);
        let has_two_calls = self.tools.len() > 1 || self.tools.iter().any(|tool| tool.varies());
        is_sent
            && (request.parallel && has_two_calls || !needs_siblings(mark))
            && (self.powers.cancels || !CANCELS.contains(&mark))
            && (self.aim.asks_permission || !OF_PERMISSIONS.contains(&mark))
            && (may_kill || !KILLS.contains(&mark))
            && self.tools.iter().any(|tool| self.suits(tool, mark))
    }

    /// Whether a call of `tool` can carry `mark`.
    pub fn suits(&self, tool: &Offered, mark: Mark) -> bool {
        let served = self.aim.served.get(&tool.name);
        match mark {
            InvalidInput => !tool.invalid.is_empty(),
            BadArguments => !tool.is_strict,
            NoArguments => !tool.is_strict || tool.accepts(&json!({})),
            SameToolTwice | LargeBatch | DuplicateId => tool.varies(),
            OutOfOrder => served.is_some() && tool.varies(),
            ImageResult => served == Some(&true),
            _ => served.is_some() || !is_of_a_result(mark),
        }
    }
}
