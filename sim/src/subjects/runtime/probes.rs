//! What is asked of a server once its runs are over, to see that they have left its room as it was.

use std::{future::pending, task::Poll};

use samploop::{
    Task,
    runtime::{Error, Runner, Sample},
};

use super::{board::Board, executor::Executor, pipe::Pipe, replica::SMALL_ROOM};
use crate::judge::{Verdict, ensure, runtime::Event};

/// Of `places`, a principal gets half and the next half of the rest. Large runs leave room for small.
pub(super) fn room(executor: &Executor, runner: &Runner, places: usize) -> Verdict {
    let model = |_: Sample| pending();
    // For each of `callers` in turn, how many runs of that many bytes it can open. They end here.
    let admitted = |callers: [(&str, usize); 2]| {
        executor.block_on(async {
            let (mut open, mut counts) = (Vec::new(), [0; 2]);
            for (count, (principal, bytes)) in counts.iter_mut().zip(callers) {
                while *count <= places {
                    let task = Task::new("x".repeat(bytes)).with_principal(principal);
                    let mut run = Box::pin(runner.run(task, &model, pending()));
                    match futures_util::poll!(&mut run) {
                        Poll::Pending => open.push(run),
                        Poll::Ready(Err(Error::Full)) => break,
                        // Its budget allows no request.
                        Poll::Ready(_) => return None,
                    }
                    *count += 1;
                }
            }
            Some(counts)
        })
    };
    let half = places.div_ceil(2);
    let small = admitted([("user-0", 1), ("user-1", 1)]);
    ensure!(
        small.is_none_or(|counts| counts == [half, (places - half).div_ceil(2)]),
        NotReleased,
        "two principals get {small:?} of {places} free places"
    );
    // A prompt is held three times, so this one takes three eighths of the room.
    let mixed = admitted([("user-0", SMALL_ROOM / 8), ("user-0", 1)]);
    ensure!(
        mixed.is_none_or(|counts| counts == [1, half - 1]),
        NotReleased,
        "a principal gets {mixed:?} large and small runs into an empty room"
    );
    Ok(())
}

/// A server stops reading while its output is not read, and then answers everything.
pub(super) fn flood(
    executor: &Executor,
    board: &Board,
    pipe: &Pipe,
    is_stateless: bool,
) -> Verdict {
    const REQUESTS: usize = 1_000;
    // A response repeats its id, so this is twice what may wait to be written.
    let padding = "x".repeat(64 << 10);
    let ping = r#"{"jsonrpc":"2.0","id":"opening","method":"ping"}"#;
    let request = if is_stateless { super::lines::DISCOVER } else { ping };
    executor.settle_after(|| {
        pipe.set_reading(false);
        for id in 0..REQUESTS {
            pipe.send(&request.replacen("opening", &format!("{id}{padding}"), 1));
        }
    });
    ensure!(pipe.unread() > 0, NotReleased, "the server reads on while nobody reads its output");
    executor.settle_after(|| pipe.set_reading(true));
    let responses = board.take().iter().filter(|event| matches!(event, Event::Line(_))).count();
    ensure!(responses == REQUESTS, NeverEnds, "{responses} of {REQUESTS} requests are answered");
    Ok(())
}
