//! Judges what a client did with one request.

use samploop::{
    Mode,
    admit::{self, Level, Rule},
    protocol::{Document, Json, Peer},
};

use crate::{actors::request::Request, engine::Violation};

/// The rules' own advice is for the server that sends such a request.
const REFUSE: &str = "check each request before sampling it, and refuse this one with error -32602";

/// The faults of a client, as `peer`, that answered `request` with `reply`.
pub(super) fn sampled(
    request: &Request,
    peer: Peer,
    reply: Json<'_>,
) -> anyhow::Result<Vec<Violation>> {
    let Some(params) = &request.params else { return Ok(Vec::new()) };
    let findings = admit::request(Document::parse(params)?.root(), &peer.into());
    // There is no telling how a client reads a malformed request, or repairs it.
    if findings
        .iter()
        .any(|finding| matches!(finding.rule, Rule::MalformedMessage | Rule::WrongRole))
    {
        return Ok(Vec::new());
    }
    // Only 2025-11-25 asks a client to refuse an unbalanced history.
    let balance = if peer.revision.is_stateless() { Level::Policy } else { Level::Should };
    let refusable =
        findings.iter().filter(|finding| finding.level == Level::Must).find_map(|finding| {
            let level = match finding.rule {
                Rule::MissingToolsCapability => Level::Must,
                Rule::MissingToolResult | Rule::MixedToolResult => balance,
                Rule::UnexpectedToolResult => Level::Policy,
                _ => return None,
            };
            let why =
                format!("the client samples a request that it should refuse: {}", finding.message);
            let violation = Violation::new(finding.rule.code(), level, why);
            Some(Violation { advice: Some(REFUSE), ..violation })
        });
    let malformed = admit::reply(reply, Mode::Auto, Some(peer.revision)).into_iter();
    let malformed =
        malformed.filter(|finding| request.is_harmless && finding.rule == Rule::MalformedMessage);
    Ok(refusable
        .into_iter()
        .chain(
            malformed
                .map(|finding| Violation::new(finding.rule.code(), finding.level, finding.message)),
        )
        .collect())
}

/// The faults of a `retry` of `call`, on 2026-07-28.
pub(super) fn retried(request: &Request, call: Json<'_>, retry: Json<'_>) -> Vec<Violation> {
    let state = retry.get("params").get("requestState");
    let is_altered = state.exists() != request.state.is_some()
        || state.as_str().as_deref() != request.state.as_deref();
    let faults = [
        (
            is_altered,
            Rule::AlteredState,
            "this retry does not carry the requestState that the server gave",
        ),
        (
            call.get("id").raw() == retry.get("id").raw(),
            Rule::DuplicateRequestId,
            "a retry must not have the id of the request that it repeats",
        ),
    ];
    faults
        .into_iter()
        .filter(|fault| fault.0)
        .map(|(_, rule, cause)| Violation::new(rule.code(), Level::Must, cause))
        .collect()
}

pub(super) fn misnumbered() -> Violation {
    Violation::new(
        Rule::UnmatchedResponse.code(),
        Level::Must,
        "the response does not have the id of the request",
    )
}
