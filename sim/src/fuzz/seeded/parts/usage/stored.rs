//! What earlier releases have stored has to open, and to mean what it did.

use samploop::{
    Catalog, Event, Loop, Record, Run, Tool, ToolResult,
    binding::stateless::{Keyring, Request, Retry},
    machine::Key,
    protocol::{Json, Peer, Revision},
};
use serde_json::json;

use super::{
    driver::{Driver, LOOP, text},
    refused, same,
};
use crate::{actors::form::YES, engine::choice::Choices, fuzz::Verdict};

macro_rules! sample {
    ($include:ident, $name:literal) => {
        $include!(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/formats/", $name))
    };
}

/// Where the first layout's sample has its number of commits, and its one flag for distrust.
const COMMITS: usize = 0x28;
const TAINTED: usize = 0x6f;

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    match choices.vary("format", 4) {
        0 => sealed(choices),
        1 => second_layout(),
        _ => first_layout(choices),
    }
}

fn sealed(choices: &mut Choices<'_>) -> Verdict {
    let states = [sample!(include_str, "state-1.txt"), sample!(include_str, "state-2.txt")];
    let (peer, none) = (Peer::with_tools(Revision::V2026_07_28), Json::ABSENT);
    let request = Request { peer, principal: "p", tool: "ask", arguments: none, responses: none };
    let retry = Retry::open(&Keyring::new([9; 32]), &request, choices.one_of("state", states), 1);
    same("a stored state's expiry", retry.map_err(refused)?.spend().expires, 300_000)
}

/// The run waits inside a nested loop.
fn first_layout(choices: &mut Choices<'_>) -> Verdict {
    let (is_tainted, outcome) = (choices.chance("tainted", 50), choices.vary("commit", 3));
    let mut bytes = sample!(include_bytes, "suspended-1.bin").to_vec();
    bytes[TAINTED] = is_tainted.into();
    // One commit, which has succeeded or failed.
    if outcome > 0 {
        bytes.splice(COMMITS..=COMMITS, [1, 1, b't', 1, b'k', outcome as u8 - 1]);
    }
    let catalog = Tool::nested("delegate", "", &[]).and_then(|tool| Catalog::new([tool]));
    let run = Run::resume(Loop::new(catalog.map_err(refused)?).into(), &bytes);
    let mut driver = Driver::of(run.map_err(refused)?);
    (driver.key, driver.now) = (Key(2), 1);
    let is_cancelled = choices.chance("cancelled", 50);
    if is_cancelled {
        driver.tell(Event::Cancel);
    }
    driver.say(&text("Done."));
    driver.say(&text("Done."));

    let record = driver.record()?;
    let untrusted = Vec::from_iter(is_tainted.then_some("earlier messages"));
    let in_doubt = is_tainted && outcome == 2 || is_cancelled && outcome > 0;
    let trust = json!({ "untrusted": untrusted, "in_doubt": in_doubt });
    same("the trust of an old run", json!(record.trust), trust)?;
    if is_cancelled || is_tainted {
        return Ok(());
    }
    let stored = serde_json::from_str(sample!(include_str, "record-1.json"));
    let mut stored: Record = stored.map_err(refused)?;
    same("the trust in an old record", stored.trust.is_some(), false)?;
    // Tools had no annotations then.
    stored.counters.bytes_out = record.counters.bytes_out;
    (stored.trust, stored.commits) = (record.trust.clone(), record.commits.clone());
    same("the record of an old run", record, &stored)
}

/// The run waits at a form, and its task has every setting.
fn second_layout() -> Verdict {
    let run = Run::resume(LOOP.clone(), sample!(include_bytes, "suspended-2.bin"));
    let mut driver = Driver::of(run.map_err(refused)?);
    driver.key = Key(2);
    driver.respond(YES);
    driver.done(ToolResult::Text("paid".into()));
    let sent = json!([driver.sent("systemPrompt"), driver.sent("toolChoice")]);
    same("an old run's request", sent, json!(["Be brief.", { "mode": "none" }]))?;
    driver.say(&text("{}"));
    let Record { conversation, answer, commits, trust, .. } = driver.record()?;
    let answer = answer.as_ref().map(|answer| &answer.structured);
    let trusted = json!({ "untrusted": ["the prompt"], "in_doubt": false });
    let found = json!([conversation, answer, commits.len(), trust]);
    same("an old run's record", found, json!(["bills", "{}", 1, trusted]))
}
