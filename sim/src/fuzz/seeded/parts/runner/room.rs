//! Runs that open, grow and end in any order, and a list that says who gets a place.

use std::{future::pending, sync::Mutex};

use futures_util::{FutureExt, poll};
use samploop::{
    Task,
    runtime::{AsyncTool, BoxFuture, Runner, Sample},
};
use tokio::sync::oneshot;

use super::fixture::{Input, block_on, lock, replying, using};
use crate::{
    engine::choice::Choices,
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
};

const ROOM: usize = 160 << 10;
const SMALL: usize = 32 << 10;

/// A run counts as three times its history and 1 KiB, which this list knows only roughly.
const DOUBT: usize = 4 << 10;

#[derive(Clone, Copy, Debug)]
struct Held {
    principal: &'static str,
    bytes: usize,
    /// It has outgrown its share, and counts with the size that it had before.
    is_overdrawn: bool,
}

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let (places, names_callers) =
        (choices.one_of("places", [4, 7, 50]), choices.chance("hook", 50));
    let tool = AsyncTool::new("tool", "", async |_: Input, _| "");
    let mut builder = Runner::builder().tool(tool).max_open_runs(places).max_open_bytes(ROOM);
    if names_callers {
        builder = builder.principal(|_| Ok(String::new()));
    }
    block_on(async {
        let runner = builder.build().map_err(unusable)?;
        let (mut held, mut runs) = (Vec::<Held>::new(), Vec::new());
        for _ in 0..14 {
            let action = choices.vary("action", 6);
            let text = choices.one_of("size", [1, 1, 6_000, 13_000, 19_000]);
            if action < 4 || held.is_empty() {
                let (principal, bytes) =
                    (choices.one_of("who", ["", "ann", "bob"]), 3 * (text + 1_100));
                let own = || held.iter().filter(|it| it.principal == principal);
                let taken = if principal.is_empty() && !names_callers { 0 } else { own().count() };
                let is_barred = taken >= places - held.len()
                    || (bytes > SMALL && own().any(|it| it.is_overdrawn));
                let Some(fits) = fits(&held, principal, bytes) else { continue };
                let (reply, mut run) = start(&runner, principal, text);
                let is_open = poll!(&mut run).is_pending();
                ensure!(
                    is_open == (fits && !is_barred),
                    "room",
                    "of {places} places with {held:?}, {bytes} bytes of {principal:?} get one: {is_open}"
                );
                if is_open {
                    held.push(Held { principal, bytes, is_overdrawn: false });
                    runs.push((Some(reply), run));
                }
                continue;
            }
            let index = choices.vary("run", held.len());
            let (mut changed, (reply, mut run)) = (held.remove(index), runs.remove(index));
            let grown = changed.bytes + 3 * (text + 12_000);
            if action == 4
                && let Some((reply, fits)) = reply.zip(fits(&held, changed.principal, grown))
            {
                let _ = reply.send(text + 11_700);
                ensure!(poll!(&mut run).is_pending(), "room", "a run ends because it has grown");
                changed.is_overdrawn = !fits;
                changed.bytes = if fits { grown } else { changed.bytes };
                held.push(changed);
                runs.push((None, run));
            }
        }
        Ok(())
    })
}

/// Whether the account would hold no more than is left free. `None` if it is too close to say.
fn fits(held: &[Held], principal: &str, bytes: usize) -> Option<bool> {
    let is_own = |it: &Held| it.principal == principal && (it.bytes > SMALL) == (bytes > SMALL);
    let counted = held.iter().map(|it| if is_own(it) { 2 * it.bytes } else { it.bytes });
    let needed = counted.sum::<usize>() + 2 * bytes;
    (needed.abs_diff(ROOM) > DOUBT).then_some(needed < ROOM)
}

/// A run with a prompt of `text` bytes. Its model replies once, with as many as it is sent.
fn start(
    runner: &Runner,
    principal: &str,
    text: usize,
) -> (oneshot::Sender<usize>, BoxFuture<'static, ()>) {
    let (reply, size) = oneshot::channel();
    let size = Mutex::new(Some(size));
    let model = move |_: Sample| {
        let size = lock(&size).take();
        async move {
            let Some(size) = size else { return pending().await };
            let mut reply = using(0, &["none"]);
            reply["content"][0]["input"]["text"] = "x".repeat(size.await.unwrap_or(0)).into();
            replying(&reply)
        }
    };
    let (runner, task) = (runner.clone(), Task::new("x".repeat(text)).with_principal(principal));
    let run = async move { drop(runner.run(task, &model, pending()).await) };
    (reply, tokio::task::unconstrained(run).boxed())
}
