//! samploop beside rmcp, in one run. Each group's `rmcp` row is the peer of the others.

// rmcp marks sampling as deprecated, and a benchmark reads the real clock.
#![allow(deprecated, missing_docs, clippy::disallowed_methods, clippy::unwrap_used, clippy::panic)]

mod admission;
mod features;
mod growth;
mod loops;
mod minimal;
mod providers;
mod runner;
mod traffic;

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

/// The command's allocator, for both sides.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Times the real command, start-up included.
fn samploop(words: &[&str]) -> Duration {
    let started = Instant::now();
    let status =
        Command::new(env!("CARGO_BIN_EXE_samploop")).args(words).stdout(Stdio::null()).status();
    assert!(status.unwrap().success());
    started.elapsed()
}

criterion::criterion_group! {
    name = benches;
    config = criterion::Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(2));
    targets = loops::bench, admission::bench, growth::bench, providers::bench, runner::bench, features::bench
}
criterion::criterion_main!(benches);
