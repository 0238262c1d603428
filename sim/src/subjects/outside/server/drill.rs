//! The runs that open every search. Each is too dear to be left to chance: a loop that is played to
//! a high bound costs as much as hundreds of runs, and a session can use the id 0 only once.

use samploop::Mode;

use super::{
    actor::{Question, Toolbox, one_use},
    manners::Manners,
    probe::Target,
    script::{Answer, Step},
};
use crate::mark::Mark;

/// The name of a tool that no server has.
pub(super) const UNKNOWN_TOOL: &str = "no_such_tool";

/// In all but the last the model never stops, and a server may count one kind of round only.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Drill {
    ValidCalls,
    FailingCalls,
    UnknownTools,
    InvalidInputs,
    IdZero,
}

impl Drill {
    pub const ALL: [Self; 5] = {
        use Drill::*;
        [ValidCalls, FailingCalls, UnknownTools, InvalidInputs, IdZero]
    };

    /// The drill at this place in a search, and the index of its target.
    pub fn at(run: u64, targets: &[Target]) -> Option<(Self, usize)> {
        let (run, each) = (usize::try_from(run).ok()?, Self::ALL.len() - 1);
        if run < each * targets.len() {
            return Some((Self::ALL[run % each], run / each));
        }
        let has_session = |target: &Target| !target.opening.revision.is_stateless();
        let target = targets.iter().position(has_session).filter(|_| run == each * targets.len());
        Some((Self::IdZero, target?))
    }

    /// A call that fails in this drill's way, if the request leaves room for one.
    pub fn failing_call(
        self,
        manners: &Manners,
        toolbox: &mut Toolbox<'_>,
        Question { params, round, .. }: Question<'_>,
    ) -> Option<Step> {
        let offered = toolbox.offered(params);
        let (calls, mark): (Vec<(&str, &str)>, _) = match self {
            _ if offered.is_empty() || Mode::of(params) == Mode::None => return None,
            Self::ValidCalls | Self::IdZero => return None,
            Self::FailingCalls => {
                let calls = manners.failing.iter().map(|(name, input)| (&**name, &**input));
                let is_offered = |name: &str| offered.iter().any(|tool| tool.name == name);
                (calls.filter(|(name, _)| is_offered(name)).collect(), None)
            }
            Self::UnknownTools => (vec![(UNKNOWN_TOOL, "{}")], Some(Mark::UnknownTool)),
            Self::InvalidInputs => {
                let calls = offered.iter().flat_map(|tool| {
                    let inputs = tool.inputs.invalid.iter().take(tool.inputs.blatant);
                    inputs.map(|input| (tool.name.as_str(), input.as_str()))
                });
                (calls.collect(), Some(Mark::InvalidInput))
            }
        };
        let (name, input) = calls[round.checked_rem(calls.len())?];
        let answer = Answer::Result(one_use(&format!("call_{round}"), name, input));
        Some(Step { marks: mark.into_iter().collect(), ..Step::plain(answer) })
    }
}
