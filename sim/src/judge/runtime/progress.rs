//! Reports of progress: only for an open call that asked, rising, at most one in 10 ms, and at
//! least one for a tool that takes longer.

use std::collections::BTreeMap;

use samploop::{machine::Millis, protocol::Envelope};

use crate::judge::{Invariant, Verdict, ensure};

const GAP_MS: Millis = 10;

/// The open calls that asked for progress, by their id, which is also their token.
#[derive(Default)]
pub(super) struct Progress(BTreeMap<String, Call>);

struct Call {
    quiet_until: Millis,
    reported: Option<f64>,
}

impl Progress {
    /// A call or retry has gone in. `begins` is whether its run starts with it.
    pub fn ask(&mut self, now: Millis, id: &str, begins: bool) {
        let quiet_until = if begins { now + GAP_MS } else { now };
        self.0.insert(id.into(), Call { quiet_until, reported: None });
    }

    pub fn observe(
        &mut self,
        now: Millis,
        Envelope { id, method, params, .. }: Envelope<'_>,
    ) -> Verdict {
        if !method.exists() {
            self.0.remove(id.raw());
        }
        if !method.is("notifications/progress") {
            return Ok(());
        }
        let call = self.0.get_mut(params.get("progressToken").raw());
        let call = call.ok_or_else(|| {
            Invariant::AfterTheEnd
                .broken("progress is reported for a call that is answered, or did not ask")
        })?;
        let progress = params.get("progress").raw().parse().ok();
        let rises = progress > call.reported;
        ensure!(rises, RuntimeDiffers, "progress does not rise");
        ensure!(now >= call.quiet_until, RuntimeDiffers, "progress is reported within {GAP_MS} ms");
        *call = Call { quiet_until: now + GAP_MS, reported: progress };
        Ok(())
    }

    /// `busy_since` is when the oldest tool that is still running began.
    pub fn settled(&self, now: Millis, busy_since: Option<Millis>) -> Verdict {
        let is_due = busy_since.is_some_and(|since| now >= since + GAP_MS);
        let is_silent = !self.0.is_empty() && self.0.values().all(|call| call.reported.is_none());
        ensure!(
            !(is_due && is_silent),
            RuntimeDiffers,
            "a round of tools gets no report of progress"
        );
        Ok(())
    }
}
