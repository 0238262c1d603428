//! A tool runs only for a call that the model made, with the input that the model gave.

use super::{Call, Fact, Seen};
use crate::judge::{Verdict, ensure};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, call: Option<&Call>) -> Verdict {
    let (Fact::Started { tool, input, .. } | Fact::Proposed { tool, input, .. }) = *fact else {
        return Ok(());
    };
    ensure!(
        call.is_some() || seen.garbled,
        RanWithoutRight,
        "{tool} runs with {input:.200}, and the model made no such call"
    );
    Ok(())
}
