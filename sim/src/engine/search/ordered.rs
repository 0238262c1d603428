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
    // Everyone else would wait for ever for the batch of a thread that has panicked.
    let next = |worker: &mut W| crate::caught(|| next(worker)).map_err(anyhow::Error::msg)?;
    // In turns, so that a lone worker learns from each batch before it starts the next.
    if threads == 1 {
        let (mut worker, mut take) = (worker()?, take);
        while let Some((_, batch)) = next(&mut worker)?
            && matches!(take(batch)?, Then::GoOn)
        {}
        return Ok(());
    }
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
                if let Err(error) = work(&sender) {
                    sender.send(Err(error)).ok();
                }
            })?;
        }
        drop(sender);
        let (mut early, mut taken, mut outcome) = (BTreeMap::new(), 0, Ok(()));
        for finished in receiver {
            let (number, batch) = match finished {
                Ok(finished) => finished,
                // The batches before it may hold failures, so they are still taken.
                Err(error) => {
                    stop.store(true, Relaxed);
                    outcome = outcome.and(Err(error));
                    continue;
                }
            };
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
        outcome
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn a_panic_ends_the_work_as_an_error_after_the_batches_before_it() {
        for threads in [1, 2, 8] {
            let count = AtomicU64::new(0);
            let next = |(): &mut ()| {
                let number = count.fetch_add(1, Relaxed);
                assert_ne!(number, 5, "the sixth batch");
                Ok(Some((number, number)))
            };
            let mut taken = Vec::new();
            let take = |number| {
                taken.push(number);
                Ok(Then::GoOn)
            };
            let error = run(threads, || Ok(()), next, take).unwrap_err();
            assert!(error.to_string().contains("the sixth batch"));
            assert_eq!(taken, [0, 1, 2, 3, 4]);
        }
    }
}
