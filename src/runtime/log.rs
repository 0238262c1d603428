//! What reaches `tracing`. Text from a peer is written as JSON or escaped, so it cannot forge a line.

use serde::Serialize;

use crate::machine::{Audit, Record};

pub(super) fn audit(audit: &Audit) {
    tracing::info!(target: "samploop::audit", run = %audit.run, event = %json(&audit.event));
}

/// Leaves out the prompt, the answer and the transcript, which only the record hook gets.
pub(super) fn record(record: &Record) {
    tracing::info!(
        target: "samploop::record",
        run = %record.run,
        principal = ?record.principal,
        revision = %record.revision,
        reason = %json(&record.reason),
        counters = %json(&record.counters),
        transcript_sha256 = %record.transcript_sha256,
        policy_version = ?record.policy_version,
    );
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
