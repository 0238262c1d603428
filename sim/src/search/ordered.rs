//! Does batches of work on many threads, and takes their results in order on one.

use std::{
    collections::BTreeMap,
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
};

/// What to do after a batch has been taken.
pub(super) enum Then {
    GoOn,
    /// Start no more, but take those under way, so that what ran has no gap.
    WindDown,
    Stop,
}

/// Each thread makes a `worker` and calls `next` with it until that gives no batch. Between them,
/// the calls have to number their batches from 0.
pub(super) fn run<W, B: Send>(
    threads: usize,
    worker: impl Fn() -> anyhow::Result<W> + Sync,
    next: impl Fn(&mut W) -> anyhow::Result<Option<(u64, B)>> + Sync,
    take: impl FnMut(B) -> anyhow::Result<Then>,
) -> anyhow::Result<()> {
    let stop = AtomicBool::new(false);
    // Bounded, so that memory stays flat while `take` is busy shrinking.
    let (sender, receiver) = mpsc::sync_channel(64);
    let work = |sender: &mpsc::SyncSender<_>| {
        let mut worker = worker()?;
        while !stop.load(Relaxed)
            && let Some(batch) = next(&mut worker)?
            && sender.send(Ok(batch)).is_ok()
        {}
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        // Dropped before the threads are joined, since they may be waiting on something that it holds.
        let mut take = take;
        for _ in 0..threads {
            let (sender, work) = (sender.clone(), &work);
            std::thread::Builder::new().spawn_scoped(scope, move || {
                work(&sender).map_err(|error| sender.send(Err(error)).is_ok())
            })?;
        }
        drop(sender);
        let (mut early, mut taken) = (BTreeMap::new(), 0);
        for finished in receiver {
            let (number, batch) = finished?;
            early.insert(number, batch);
            while let Some(batch) = early.remove(&taken) {
                taken += 1;
                match take(batch)? {
                    Then::GoOn => {}
                    Then::WindDown => stop.store(true, Relaxed),
                    Then::Stop => return Ok(()),
                }
            }
        }
        Ok(())
    })
}
