//! Measures redaction in both directions. `docs/redaction.md` has the commands and the figures.

// A measurement needs the clock.
#![allow(clippy::disallowed_methods)]

use std::time::{Duration, Instant};

use proptest::test_runner::TestRunner;
use samploop::policy::Redactor;

use crate::shapes;

#[test]
#[ignore = "a measurement"]
fn secrets() {
    const EACH: usize = 1000;
    let (redactor, mut runner) = (Redactor::default(), TestRunner::deterministic());
    let all: Vec<_> = shapes::known().into_iter().chain(shapes::missed()).collect();
    let (mut caught_shapes, mut caught_secrets) = (0, 0);
    for shape in &all {
        let is_caught =
            |secret: &&String| redactor.redact(&shape.around(secret)) == shape.around("[redacted]");
        let caught = shape.secrets(EACH, &mut runner).iter().filter(is_caught).count();
        if caught < EACH {
            println!("{caught:4} of {EACH}: {} {}", shape.place, shape.forms[0]);
        }
        caught_shapes += usize::from(caught * 100 >= EACH * 99);
        caught_secrets += caught;
    }
    println!("{caught_shapes} of {} shapes are caught 99 times in 100", all.len());
    println!("{caught_secrets} of {} secrets are caught", all.len() * EACH);
}

/// Reads the names of files from standard input, and shows each place where one is changed.
#[test]
#[ignore = "a measurement"]
fn files() {
    let redactor = Redactor::default();
    let (mut read, mut changed, mut bytes, mut time) = (0, 0, 0, Duration::ZERO);
    for path in std::io::stdin().lines().map(Result::unwrap) {
        let Ok(text) = std::fs::read_to_string(&path) else { continue };
        let start = Instant::now();
        let clean = redactor.redact(&text);
        time += start.elapsed();
        (read, bytes) = (read + 1, bytes + text.len());
        if clean != text {
            changed += 1;
            println!("{path}");
            show_changes(&text, &clean);
        }
    }
    let speed = bytes as f64 / 1e6 / time.as_secs_f64();
    println!("{changed} of {read} files are changed; {bytes} bytes at {speed:.0} MB/s");
}

/// Prints what stood at each mark, after the words before it.
fn show_changes(text: &str, clean: &str) {
    let mut pieces = clean.split("[redacted]");
    let mut at = pieces.next().map_or(0, str::len);
    for piece in pieces {
        let length = if piece.is_empty() { 0 } else { text[at..].find(piece).unwrap_or(0) };
        let before = &text[text.floor_char_boundary(at.saturating_sub(32))..at];
        let removed = &text[at..text.floor_char_boundary(at + length.min(48))];
        println!("    {}«{}»", before.escape_debug(), removed.escape_debug());
        at = text.floor_char_boundary(at + length + piece.len());
    }
}
