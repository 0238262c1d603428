//! Short runs of the machine and its binding, each aimed at what a simulated server never does.

mod conversation;
mod deferred;
mod driver;
mod errors;
mod ledger;
mod replies;
mod results;
mod retries;
mod settings;
mod stored;

use std::fmt::{Debug, Display};

use crate::{
    engine::choice::Choices,
    fuzz::{Verdict, Violation, broken, violation::ensure},
};

/// One that has many cases is listed twice.
const CHECKS: [fn(&mut Choices<'_>) -> Verdict; 19] = [
    conversation::continues,
    conversation::admits,
    deferred::check,
    errors::check,
    ledger::check,
    replies::stop_reason,
    replies::blocks,
    replies::typed,
    replies::commit,
    results::block,
    results::block,
    results::shares,
    results::short_fields,
    results::structured,
    retries::check,
    retries::size,
    settings::check,
    stored::check,
    stored::check,
];

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    choices.one_of("check", CHECKS)(choices)
}

fn same<T: PartialEq<U> + Debug, U: Debug>(what: &str, found: T, expected: U) -> Verdict {
    ensure!(found == expected, "differs", "{what}: {found:?} instead of {expected:?}");
    Ok(())
}

fn refused(error: impl Display) -> Violation {
    broken("refused-without-cause", "", error)
}

/// An object that nests `levels` deep, itself included.
fn nested(levels: usize) -> String {
    format!(r#"{{"a":{}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1))
}
