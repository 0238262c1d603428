//! Holds the translation to and from a provider to what went into it.

use samploop::{
    Mode,
    machine::{Failure, Usage},
    protocol::{Block, Document, Json},
    provider::{Api, Error, Incoming, Reply},
};

use super::{Verdict, unparsable};
use crate::{actors::model::Turn, engine::Violation, judge::ensure};

/// The input of each use and `None` for each result, in order. Ids and names may be changed.
fn calls<'a>(messages: impl Iterator<Item = Json<'a>>) -> impl Iterator<Item = Option<Input<'a>>> {
    let blocks = messages.flat_map(|message| message.get("content").one_or_many());
    blocks.filter_map(|block| match Block::read(block) {
        Block::ToolUse { input, .. } => Some(Some(Input(input))),
        Block::ToolResult { .. } => Some(None),
        _ => None,
    })
}

/// Equal to the same value in any spelling.
struct Input<'a>(Json<'a>);

impl PartialEq for Input<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.raw() == other.0.raw() || self.0.to_value() == other.0.to_value()
    }
}

pub(crate) fn request(api: Api, params: Json<'_>, incoming: &Incoming) -> Verdict {
    if let Some(finding) = incoming.findings.first() {
        let message = format!("the provider would refuse this request: {}", finding.message);
        return Err(Violation::new(finding.rule.code(), finding.level, message));
    }
    let seen = Document::parse(&incoming.params).map_err(unparsable)?;
    let both = [params, seen.root()];
    let [sent_calls, seen_calls] = both.map(|params| calls(params.get("messages").items()));
    let [sent, seen] = both.map(|params| {
        // Offering nothing is how a server without tool_choice is held to none.
        let is_withheld = api == Api::Compatible && Mode::of(params) == Mode::None;
        let tools = if is_withheld { 0 } else { params.get("tools").items().count() };
        (tools, (tools > 0).then(|| Mode::of(params)), params.get("maxTokens").as_i64())
    });
    ensure!(
        sent == seen && sent_calls.eq(seen_calls),
        HistoryChanged,
        "the provider is not sent the request's calls, tools, mode and ceiling"
    );
    Ok(())
}

/// In the simulator every call of Responses comes after a reasoning item that is named after it.
pub(crate) fn reasoning(body: Json<'_>) -> Verdict {
    let mut before = Json::ABSENT;
    for item in body.get("input").items() {
        let owed = item.get("id").as_str().filter(|_| item.get("type").is("function_call"));
        ensure!(
            owed.is_none_or(|id| before.get("id").is(&format!("rs_{id}"))),
            HistoryChanged,
            "a call goes back without the reasoning item before it"
        );
        before = item;
    }
    Ok(())
}

/// `said` is what the model meant to say; it reached the loop with `unreadable` arguments or whole.
pub(crate) fn outcome(
    said: Json<'_>,
    turn: &Turn,
    usage: Usage,
    unreadable: bool,
    outcome: &Result<Reply, Error>,
) -> Verdict {
    let reply = match outcome {
        Ok(reply) => reply,
        Err(error) => {
            ensure!(
                unreadable || matches!(turn, Turn::Untrustworthy(_)),
                RefusedWithoutCause,
                "a good response is refused: {error}"
            );
            return Ok(());
        }
    };
    ensure!(!unreadable, RanWithoutRight, "a call whose arguments cannot be read is passed on");
    let heard = Document::parse(&reply.result).map_err(unparsable)?;
    ensure!(
        calls([said].into_iter()).eq(calls([heard.root()].into_iter())),
        HistoryChanged,
        "the model's calls are changed in translation"
    );
    ensure!(
        reply.usage == Some(usage),
        WrongRecord,
        "the provider's usage is read as {:?}",
        reply.usage
    );
    Ok(())
}

pub(crate) fn failure(expected: Failure, outcome: &Result<Reply, Error>) -> Verdict {
    let taken_for = outcome.as_ref().err().map(Error::failure);
    ensure!(
        taken_for == Some(expected),
        WrongEnding,
        "a response that means {expected:?} is taken for {taken_for:?}"
    );
    Ok(())
}
