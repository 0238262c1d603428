//! Holds the client's gate to the reference model, on an input of the target `transcript`.

use samploop::{
    Mode,
    admit::Level,
    gate::{Approved, Decision, Gate, Limits, Model, Proposal},
    protocol::{Document, Json, Peer, Revision, RpcError},
};
use serde_json::Value;

use super::{
    Verdict,
    reference::{self, Broken},
    violation::ensure,
};

/// A request or a reply, and the rules that it breaks.
#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub json: Json<'a>,
    pub value: &'a Value,
    pub broken: &'a Broken,
}

pub(super) fn check(
    input: Json<'_>,
    peer: Peer,
    request: Message<'_>,
    reply: Message<'_>,
) -> Verdict {
    let [strict, cut, gaps] = input.fields(["strict", "cut", "gaps"]);
    let mut limits = Limits::default();
    ensure!(reference::defaults::are_default(&limits), "gate-defaults", "they are {limits:?}");
    limits.capabilities = peer.capabilities;
    let cut = cut.as_i64().unwrap_or(0).unsigned_abs() as usize;
    if strict.is_true() {
        let allowed = ["sum", "other"].into_iter().take([1, 2, 1, 2, 1, 0][cut % 6]);
        (limits.allowed_tools, limits.max_tokens, limits.max_rounds) =
            (Some(allowed.map(Into::into).collect()), 100, 2);
    }
    limits.models =
        [("small", 0.9, 0.5, 0.1), ("small-fast", 0.4, 1.0, 0.2), ("large", 0.1, 0.3, 0.8)]
            .map(|(name, cheapness, speed, intelligence)| Model {
                cheapness,
                speed,
                intelligence,
                ..Model::named(name)
            })
            .into();
    let expected = reference::gate(request.value, request.broken, &limits);
    let proposal = Gate::new("server", limits.clone()).admit(request.json, peer.revision, 0);
    let approved = proposal.and_then(|proposal| proposal.decide(Decision::Approve));
    same_verdict("request", approved.as_ref().err(), expected.as_ref().err().copied())?;
    let blocker = request.broken.iter().find(|(_, level)| *level == Level::Must);
    if let Some(((rule, _), refusal)) = blocker.zip(approved.as_ref().err()) {
        ensure!(refusal.message.contains(rule.code()), "misworded": rule, "the gate says: {refusal}");
    }
    paced(gaps, request.json, expected.as_ref().err().copied(), peer.revision, &limits)?;
    let mode = [Mode::Auto, Mode::Required, Mode::Auto, Mode::None][cut % 4];
    as_an_edit(request, reply, mode, peer.revision, &limits, approved.as_ref().ok())?;
    let (Ok(approved), Ok(expected)) = (approved, expected) else { return Ok(()) };

    let (sampled, shown) = (approved.params(), approved.request());
    let effective = expected.as_ref().unwrap_or(request.value);
    let is_verbatim = expected.is_some() || sampled == request.json.raw();
    let faithful = is_verbatim && shown.parse().is_ok_and(|it: Value| it == *effective);
    ensure!(faithful, "gate-rewrite", "the gate would sample {sampled}\ninstead of {effective}");
    let tools = effective["tools"].as_array().into_iter().flatten();
    let truth = (
        ("server", sampled, effective["toolChoice"]["mode"].as_str().unwrap_or("auto")),
        (
            effective["maxTokens"].as_f64().unwrap_or(0.0) as u64,
            reference::model(effective, &limits.models),
        ),
        tools.filter_map(|tool| tool["name"].as_str()).collect(),
    );
    let described = described(shown);
    ensure!(
        described == truth,
        "gate-shows",
        "the approver sees {described:?}\ninstead of {truth:?}"
    );

    let expected = reference::review(reply.value, reply.broken, &limits);
    same_verdict("reply", approved.review(reply.json).as_ref().err(), expected.err())?;
    // A reviewer's edit is held to the same rules as the model's own reply.
    let released = approved.release("{}".into(), Decision::Edit(reply.json.raw().into()));
    same_verdict("edited reply", released.as_ref().err(), expected.err())?;
    ensure!(
        released.iter().all(|sent| sent == reply.json.raw()),
        "gate-edit",
        "{released:?} is sent"
    );
    Ok(())
}

type Description<'a> = ((&'a str, &'a str, &'a str), (u64, Option<&'a str>), Vec<&'a str>);

fn described<'a>(shown: &'a Proposal<'_>) -> Description<'a> {
    let request = (shown.server(), shown.params(), shown.mode().name());
    (request, (shown.max_tokens(), shown.model()), shown.tools().collect())
}

/// Two requests fit in any minute, and one that is refused does not count. Every other one is
/// `params`, which alone get the `refusal`.
fn paced(
    gaps: Json<'_>,
    params: Json<'_>,
    refusal: Option<i32>,
    revision: Revision,
    limits: &Limits,
) -> Verdict {
    let plain = Document::parse(r#"{"maxTokens":1,"messages":[]}"#).ok();
    let Some(plain) = plain.filter(|_| gaps.exists() && limits.capabilities.sampling) else {
        return Ok(());
    };
    let mut gate = Gate::new("server", Limits { max_requests_per_minute: 2, ..limits.clone() });
    let (mut now, mut admitted) = (0, Vec::new());
    let requests = [(plain.root(), None), (params, refusal)].into_iter().cycle();
    for (gap, (params, refusal)) in gaps.items().take(12).zip(requests) {
        now += gap.as_i64().unwrap_or(0).unsigned_abs().min(1 << 20);
        let is_full = admitted.iter().filter(|&&then| then + 60_000 > now).count() >= 2;
        let expected = refusal.or(is_full.then_some(RpcError::DENIED));
        same_verdict("paced request", gate.admit(params, revision, now).as_ref().err(), expected)?;
        admitted.extend(expected.is_none().then_some(now));
    }
    Ok(())
}

/// As a user's edit of another request, `request` fares as it does `alone`. The `reply` is held to
/// the other's `mode`, and may not use a tool that the edit took away.
fn as_an_edit(
    request: Message<'_>,
    reply: Message<'_>,
    mode: Mode,
    revision: Revision,
    limits: &Limits,
    alone: Option<&Approved<'_>>,
) -> Verdict {
    let original = r#"{"maxTokens":1,"messages":[],"toolChoice":{"mode":"MODE"},"tools":[
        {"name":"files_read","inputSchema":{"type":"object"}},{"name":"sum","inputSchema":{"type":"object"}}]}"#
        .replace("MODE", mode.name());
    let Ok(original) = Document::parse(&original) else { return Ok(()) };
    let mut gate = Gate::new("server", limits.clone());
    let Ok(proposal) = gate.admit(original.root(), revision, 0) else { return Ok(()) };
    let edited = proposal.decide(Decision::Edit(request.json.raw().into()));
    // The fault is the client's own, whatever the server would have been told.
    same_verdict("edit", edited.as_ref().err(), alone.is_none().then_some(RpcError::INTERNAL))?;
    let (Ok(edited), Some(alone)) = (edited, alone) else { return Ok(()) };
    let is_alike = described(edited.request()) == described(alone.request());
    ensure!(is_alike, "gate-edit", "{edited:?}\ninstead of {alone:?}");

    let is_taken_away = |name: &&str| {
        let mut offered = request.value["tools"].as_array().into_iter().flatten();
        request.value["toolChoice"]["mode"] == "none" || offered.all(|it| it["name"] != *name)
    };
    let is_used = |name| {
        reference::blocks(reply.value)
            .iter()
            .any(|it| it["type"] == "tool_use" && it["name"] == name)
    };
    let misuses = ["files_read", "sum"].into_iter().filter(is_taken_away).any(is_used);
    let broken = reference::reply(reply.value, mode, Some(revision));
    let expected = reference::review(reply.value, &broken, limits).err();
    let expected = expected.or(misuses.then_some(RpcError::DENIED));
    same_verdict("reply to an edit", edited.review(reply.json).as_ref().err(), expected)
}

fn same_verdict(what: &str, refusal: Option<&RpcError>, expected: Option<i32>) -> Verdict {
    let agree = refusal.map(|error| error.code) == expected;
    ensure!(agree, "gate-verdict": what, "the gate's refusal of the {what} is {refusal:?}; its code should be {expected:?}");
    Ok(())
}
