//! One run on 2026-07-28 without a ledger, so that each claim and each commit can go any way.

use std::sync::{Arc, LazyLock};

use samploop::{
    Action, Ending, Event, Loop, Task, ToolResult,
    binding::stateless::{
        Claim, Conclusion, Expired, Issue, Keyring, LedgerError, OuterResponse, Request, Resumed,
        Retry, Turn,
    },
    policy::Limit,
    protocol::{Document, Json, Revision},
};
use serde_json::Value;

use super::{
    driver::{LOOP, RUN, peer, reply, text, tool_use},
    refused, same,
};
use crate::{
    actors::form::YES,
    engine::choice::Choices,
    fuzz::{Verdict, Violation, violation::ensure},
};

/// The same JSON as two clients write it. The empty text stands for none.
const SPELLINGS: [[&str; 2]; 3] = [
    [r#"{"a":"é/","b":[{"c":1,"d":2}]}"#, r#"{ "b": [{"d":2, "\u0063":1}], "a": "\u00e9\/" }"#],
    ["", "{}"],
    ["{ }", ""],
];

const START: u64 = 1_000;

static KEYS: LazyLock<Keyring> = LazyLock::new(|| Keyring::new([171; 32]));

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    same("what a keyring shows", format!("{:?}", *KEYS), "Keyring { .. }")?;
    let [first, later] = choices.one_of("arguments", SPELLINGS).map(Document::parse);
    let task = Task::new("go").with_principal("nobody").with_conversation("bills");
    let turn = Turn::begin(LOOP.clone(), task, &request(&first, Json::ABSENT), RUN, START);
    let mut last = conclude(turn.map_err(refused)?);
    for (kind, result) in [("sample", reply(&tool_use("pay", "{}")).as_str()), ("approve", YES)] {
        let Issue { state, ticket, .. } = issue(&last)?;
        let responses = format!(r#"{{"{kind}-{}":{result}}}"#, ticket.request.0);
        let responses = Document::parse(&responses).map_err(refused)?;
        let retry = Retry::open(&KEYS, &request(&later, responses.root()), state, START);
        match retry.map_err(refused)?.resume(Claim::Granted, LOOP.clone(), START) {
            Resumed::Turn(turn) => last = conclude(turn),
            Resumed::Response(response) => return Err(refused(format!("{response:?}"))),
        }
    }
    let request = request(&later, Json::ABSENT);
    match choices.vary("then", 4) {
        0 => spends(&request, issue(&last)?),
        1 => refusals(&request, issue(&last)?),
        2 => brief(&request, issue(&last)?, choices.chance("claimed", 50)),
        _ => {
            let (response, record) = last.deliver(Err(LedgerError::Lost));
            same("the record of a turn that is not stored", record, None)?;
            tells_of_commit(response)
        }
    }
}

/// The state's limit is inclusive, and no policy raises it above 5 MiB.
pub(super) fn size(choices: &mut Choices<'_>) -> Verdict {
    let begin = |prompt: &str, most: u64| {
        let mut policy = LOOP.policy().clone();
        policy.budget.max_state_bytes = most;
        let config = Arc::new(Loop::clone(&LOOP).with_policy(policy));
        let none = Document::parse("");
        let turn =
            Turn::begin(config, Task::new(prompt), &request(&none, Json::ABSENT), RUN, START);
        turn.map(conclude).map_err(refused)
    };
    // A state holds its prompt twice, in base64. This one costs as much as hundreds of seeds.
    let (conclusion, fits) = if choices.vary("huge", 32) == 31 {
        (begin(&"x".repeat((5 << 20) * 3 / 8), u64::MAX)?, false)
    } else {
        let bytes = issue(&begin("go", u64::MAX)?)?.state.len() as u64;
        let fits = choices.chance("fits", 50);
        (begin("go", bytes - u64::from(!fits))?, fits)
    };
    let reason = conclusion.deliver(Ok(())).1.map(|record| record.reason);
    same("the ending", reason, (!fits).then_some(Ending::Exhausted(Limit::StateBytes)))
}

fn spends(request: &Request<'_>, Issue { state, ticket, .. }: &Issue) -> Verdict {
    let spend = |result: &str| {
        let responses = format!(r#"{{"sample-{}":{result}}}"#, ticket.request.0);
        let responses = Document::parse(&responses).map_err(refused)?;
        let retry =
            Retry::open(&KEYS, &Request { responses: responses.root(), ..*request }, state, 7);
        retry.map(|retry| *retry.spend()).map_err(refused)
    };
    let [first, respelt] = SPELLINGS[0].map(spend);
    let first = first?;
    same("the spend of a respelt reply", respelt?, first)?;
    same("another reply is the same", spend(&reply(&text("a")))?.reply == first.reply, false)?;
    let times = (first.at, first.expires, first.give_up_at);
    same("the times of a spend", times, (7, START + 300_000, START + 900_000 + 10_000))
}

fn refusals(request: &Request<'_>, Issue { state, expires, .. }: &Issue) -> Verdict {
    let other = Request { principal: "other", ..*request };
    let [damaged, foreign] = [(request, &state[1..]), (&other, &state[..])]
        .map(|(request, state)| Retry::open(&KEYS, request, state, START).err());
    same("the errors for a damaged state and for another's", damaged, foreign)?;
    let respond = |claim, now| -> Result<OuterResponse, Violation> {
        let retry = Retry::open(&KEYS, request, state, now).map_err(refused)?;
        match retry.resume(claim, LOOP.clone(), now) {
            Resumed::Response(response) => Ok(response),
            Resumed::Turn(_) => Ok(Ok("another turn".into())),
        }
    };
    for (now, why) in [(expires - 1, "been used"), (*expires, "expired")] {
        let response = respond(Claim::Refused, now)?;
        let warns = |message: &str| message.contains(why) && message.contains("may have run tools");
        let is_told = response.as_ref().is_err_and(|error| warns(&error.message));
        ensure!(is_told, "misworded", "a state that has {why} gets {response:?}");
    }
    tells_of_commit(respond(Claim::Unfinished, *expires)?)
}

/// The brief makes the state's record, less its messages, and no run can go on from it.
fn brief(request: &Request<'_>, Issue { state, brief, .. }: &Issue, claimed: bool) -> Verdict {
    let brief = brief.as_ref().ok_or_else(|| refused("a later state has no brief"))?;
    // The letters that hold only the prefix, the key's id and the nonce.
    same("the brief has the state's nonce", brief.get(..40) == state.get(..40), false)?;
    same("the brief opens", Retry::open(&KEYS, request, brief, START).is_ok(), false)?;
    let [whole, short] = [state, brief].map(|state| {
        let record = KEYS.record_of(&Expired { state: state.clone(), claimed }, START + 5);
        record.ok_or_else(|| refused("an expired state has no record"))
    });
    let (mut whole, short) = (whole?, short?);
    let reason = if claimed { Ending::Interrupted } else { Ending::Abandoned };
    let in_doubt = whole.trust.as_ref().map(|trust| trust.in_doubt);
    let told = (whole.reason, &*whole.principal, whole.commits.len(), in_doubt);
    same("the record of an expired state", told, (reason, "owner", 1, Some(claimed)))?;
    (whole.transcript, whole.transcript_sha256) = ("[]".into(), short.transcript_sha256);
    whole.trust.iter_mut().for_each(|trust| trust.in_doubt = true);
    same("the record of its brief", short, whole)
}

fn tells_of_commit(response: OuterResponse) -> Verdict {
    let result: Value = response.map_err(refused)?.parse().map_err(refused)?;
    let words = result["content"][0]["text"].as_str().unwrap_or_default();
    let is_told = result["isError"] == true
        && result["resultType"] == "complete"
        && result["_meta"]["samploop/reason"] == "interrupted"
        && words.contains("may have run")
        && words.ends_with("not undone: pay.");
    ensure!(is_told, "misworded", "after a commit, an interrupted turn gives {result}");
    Ok(())
}

fn request<'a, E>(arguments: &'a Result<Document<'a>, E>, responses: Json<'a>) -> Request<'a> {
    let arguments = arguments.as_ref().map_or(Json::ABSENT, Document::root);
    let peer = peer(Revision::V2026_07_28);
    Request { peer, principal: "owner", tool: "ask", arguments, responses }
}

fn conclude(mut turn: Turn) -> Conclusion {
    while let Some(action) = turn.poll() {
        if let Action::Execute(call) = action {
            let result = ToolResult::Text("paid".into());
            turn.handle(START, Event::ToolDone { call: call.key(), result });
        }
    }
    turn.conclude(&KEYS, [3; 24], START)
}

fn issue(conclusion: &Conclusion) -> Result<&Issue, Violation> {
    conclusion.entry().next.as_ref().ok_or_else(|| refused(&conclusion.entry().result))
}
