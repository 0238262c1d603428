//! Holds the client's real gate to its limits.

use samploop::{
    admit::Rule,
    gate::{Decision, Limits, Proposal},
    machine::Millis,
    protocol::{Json, RpcError},
};
use serde_json::Value;

use super::{Verdict, same_json};
use crate::{actors::model::Turn, judge::ensure};

fn allows(limits: &Limits, block: Json<'_>) -> bool {
    limits
        .allowed_tools
        .as_ref()
        .is_none_or(|names| names.iter().any(|name| block.get("name").is(name)))
}

fn uses(message: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    message.get("content").one_or_many().filter(|block| block.get("type").is("tool_use"))
}

/// `params` have passed the audit, so only the limits can be a reason to refuse them.
pub(crate) fn admission(
    limits: &Limits,
    admitted: &[Millis],
    now: Millis,
    params: Json<'_>,
    verdict: &Result<Proposal<'_>, RpcError>,
) -> Verdict {
    let [messages, tools, choice, max_tokens] =
        params.fields(["messages", "tools", "toolChoice", "maxTokens"]);
    let mode = choice.get("mode");
    let rounds =
        || messages.items().filter(|&message| uses(message).next().is_some()).count() as u64;
    let too_long = limits.max_rounds < u64::MAX
        && tools.exists()
        && !mode.is("none")
        && rounds() >= limits.max_rounds;
    let too_fast = admitted.iter().filter(|&&then| then + 60_000 > now).count() as u64
        >= limits.max_requests_per_minute;
    let withheld = tools.items().filter(|&tool| !allows(limits, tool)).count();
    let nothing_left = mode.is("required") && withheld > 0 && withheld == tools.items().count();
    let must_refuse = too_long || too_fast || nothing_left;
    let proposal = match verdict {
        Err(error) => {
            ensure!(
                must_refuse && error.code == -1,
                GateMisjudged,
                "the gate refuses a request: {error}"
            );
            return Ok(());
        }
        Ok(proposal) => proposal,
    };
    ensure!(!must_refuse, GateMisjudged, "the gate admits a request past its limits");

    let asked = max_tokens.as_i64().unwrap_or(0).max(0).unsigned_abs();
    let effective = if withheld == 0 && asked <= limits.max_tokens {
        proposal.params() == params.raw()
    } else {
        let mut expected = params.to_value();
        expected["maxTokens"] = asked.min(limits.max_tokens).into();
        if tools.exists() {
            expected["tools"] = tools
                .items()
                .filter(|&tool| allows(limits, tool))
                .map(Json::to_value)
                .collect::<Value>();
        }
        same_json(proposal.params(), &expected.to_string())
    };
    // The stock preferences hint at "small", and weigh cost by 1 and speed by a quarter.
    let stock = params
        .get("modelPreferences")
        .get("hints")
        .items()
        .any(|hint| hint.get("name").is("small"));
    let model = limits.models.first().map(|_| if stock { "small-c" } else { "large" });
    let shown = (proposal.server(), proposal.max_tokens(), proposal.limits().max_rounds)
        == ("server", asked.min(limits.max_tokens), limits.max_rounds)
        && proposal.tools().count() + withheld == tools.items().count()
        && (proposal.model() == model || (!stock && params.get("modelPreferences").exists()));
    ensure!(effective && shown, GateMisjudged, "the approver is not shown the effective request");
    Ok(())
}

/// `outcome` is what went on after a user's `decision`.
pub(crate) fn decision(decision: &Decision, outcome: Result<&str, &RpcError>) -> Verdict {
    let followed = match decision {
        Decision::Approve => outcome.is_ok(),
        Decision::Edit(edit) => {
            outcome.is_ok_and(|sent| sent.contains("edited ") == edit.contains("edited "))
        }
        Decision::Deny => outcome.is_err_and(|error| error.code == -1),
    };
    ensure!(followed, GateMisjudged, "the gate does not follow the user's decision: {outcome:?}");
    Ok(())
}

pub(crate) fn review(
    limits: &Limits,
    params: Json<'_>,
    reply: Json<'_>,
    turn: &Turn,
    verdict: &Result<(), RpcError>,
) -> Verdict {
    let breaks_a_must = match turn {
        Turn::Untrustworthy(Rule::ToolUseUnderNone) if params.get("toolChoice").exists() => true,
        Turn::Untrustworthy(Rule::TextUnderRequired | Rule::ProtocolVersion) => true,
        // These come in forms that break a MUST and forms that do not.
        Turn::Untrustworthy(Rule::WrongRole | Rule::MalformedMessage) => return Ok(()),
        _ => false,
    };
    let expected = if breaks_a_must {
        Some(-32603)
    } else {
        uses(reply).any(|block| !allows(limits, block)).then_some(-1)
    };
    ensure!(
        verdict.as_ref().err().map(|error| error.code) == expected,
        GateMisjudged,
        "the gate's review gives {verdict:?} for {turn:?}"
    );
    Ok(())
}
