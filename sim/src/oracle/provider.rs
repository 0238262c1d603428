//! Holds the translation to and from a provider to what went into it.

use samploop::{
    Mode,
    machine::{Failure, Usage},
    protocol::{Block, Document, Json},
    provider::{Error, Incoming, Reply},
};
use serde_json::Value;

use super::{Verdict, Violation, ensure, unparsable};
use crate::actors::model::Turn;

/// The input of each use and a null for each result, in order. Ids and names may be changed.
fn calls<'a>(messages: impl Iterator<Item = Json<'a>>) -> Vec<Value> {
    let blocks = messages.flat_map(|message| message.get("content").one_or_many());
    let call = |block| match Block::read(block) {
        Block::ToolUse { input, .. } => Some(input.to_value()),
        Block::ToolResult { .. } => Some(Value::Null),
        _ => None,
    };
    blocks.filter_map(call).collect()
}

pub(crate) fn request(params: Json<'_>, incoming: &Incoming) -> Verdict {
    if let Some(finding) = incoming.findings.first() {
        let message = format!("the provider would refuse this request: {}", finding.message);
        return Err(Violation { code: finding.rule.code().into(), level: finding.level, message });
    }
    let seen = Document::parse(&incoming.params).map_err(unparsable)?;
    let [sent, seen] = [params, seen.root()].map(|params| {
        let tools = params.get("tools").items().count();
        (
            calls(params.get("messages").items()),
            tools,
            (tools > 0).then(|| Mode::of(params)),
            params.get("maxTokens").as_i64(),
        )
    });
    ensure!(
        sent == seen,
        HistoryChanged,
        "the provider is not sent the request's calls, tools, mode and ceiling"
    );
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
        calls([said].into_iter()) == calls([heard.root()].into_iter()),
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
