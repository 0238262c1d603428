//! Each report of progress: when it comes, and what it says.

use samploop::{
    Task,
    machine::Millis,
    runtime::{AsyncTool, Runner, Server},
};
use serde_json::json;
use tokio::time::Instant;

use super::{
    fixture::{Input, REVISIONS, block_on, round_of, saying, sleep, using},
    wire::{Wire, call, with_tools},
};
use crate::{
    engine::choice::Choices,
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
};

const GAP: Millis = 10;

/// No nine of these add up to a multiple of the gap, so a report never races with anything.
const TIMES: [Millis; 4] = [1, 1, 11, 21];

#[derive(Clone, Copy, Debug)]
struct Round {
    model: Millis,
    calls: usize,
    tools: Millis,
}

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let revision = choices.one_of("revision", REVISIONS);
    let token = if choices.chance("number", 50) { json!(7) } else { json!("t") };
    let rounds = [(); 3].map(|()| Round {
        model: choices.one_of("model", TIMES),
        calls: 1 + choices.vary("calls", 2),
        tools: choices.one_of("tools", TIMES),
    });
    block_on(async {
        let wait = async |input: Input, _| {
            sleep(input.get("ms").and_then(|time| time.as_u64()).unwrap_or_default()).await;
            "done"
        };
        let runner = Runner::builder().tool(AsyncTool::new("wait", "", wait)).build();
        let route = runner.map_err(unusable)?.route("ask", "", |_: Input| Task::new("Go."));
        let server = Server::new("sim", "1").with_route(route);
        let (mut wire, mut call) = (Wire::to(server, revision, with_tools()).await, call());
        call["_meta"]["progressToken"] = token.clone();
        let start = Instant::now();
        wire.converse(call, |params| {
            let number = round_of(params);
            let Some(round) = rounds.get(number) else { return (1, saying("Done.")) };
            let mut reply = using(number, &["wait"; 2][..round.calls]);
            reply["content"][0]["input"]["ms"] = round.tools.into();
            (round.model, reply)
        })
        .await;
        wire.next(2 * GAP).await;

        let reports =
            || wire.heard_of("notifications/progress").map(|(at, it)| (*at, &it["params"]));
        let heard: Vec<_> = reports()
            .map(|(at, it)| {
                ((at - start).as_millis() as Millis, it["message"].as_str().unwrap_or(""))
            })
            .collect();
        let due = due(&rounds, revision.is_stateless());
        ensure!(
            heard == due,
            "progress": "reports",
            "{revision} {rounds:?}: {heard:?}, not {due:?}"
        );
        let is_right = reports().all(|(_, it)| it["progressToken"] == token)
            && reports().map(|(_, it)| it["progress"].as_f64()).is_sorted_by(|old, new| old < new);
        ensure!(is_right, "progress": "values", "{revision}: {:?}", Vec::from_iter(reports()));
        Ok(())
    })
}

/// A report that is held back lapses with the next reply, or with its call.
fn due(rounds: &[Round], is_stateless: bool) -> Vec<(Millis, &'static str)> {
    let (mut asked_at, mut heard_at, mut due) = (0, 0, Vec::new());
    for (number, round) in rounds.iter().enumerate() {
        let replied_at = asked_at + round.model;
        // Each response of a retry tells the caller that the run lives.
        let at = replied_at.max(GAP + if is_stateless { asked_at } else { heard_at });
        asked_at = replied_at + round.tools;
        let next_model = rounds.get(number + 1).map_or(1, |next| next.model);
        if at < asked_at + if is_stateless { 0 } else { next_model } {
            heard_at = at;
            due.push(match round.calls {
                1 => (at, "The model asked for 1 tool call."),
                _ => (at, "The model asked for 2 tool calls."),
            });
        }
    }
    due
}
