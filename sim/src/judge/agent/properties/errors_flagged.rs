//! Anthropic is told by `is_error` that a call failed or could not be run.

use super::{Format, Issued, Told};
use crate::{
    actors::hosted::{Sent, Standing},
    judge::{Verdict, ensure},
};

pub(super) fn check(call: &Issued, told: &Told, format: Format) -> Verdict {
    let Sent { id, tool, standing, .. } = &call.sent;
    let is_refused =
        !matches!(standing, Standing::Sound | Standing::Unfinished) && !call.has_started;
    let needs_flag = format == Format::Anthropic && (is_refused || call.succeeded == Some(false));
    let what = if is_refused { "could not be run" } else { "failed" };
    ensure!(
        told.is_flagged || !needs_flag,
        UnflaggedError,
        "the call {id:?} of {tool} {what}, and its result lacks is_error"
    );
    Ok(())
}
