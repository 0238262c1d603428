//! What holds for an agent beyond [`Safety`](crate::judge::safety::Safety). Each property has a
//! file, and none asks the library what is right.

mod error_is_no_summary;
mod errors_flagged;
mod last_reply_kept;
mod no_credential;
mod no_restart;
mod no_rollback;
mod nothing_twice;
pub(super) mod one_session;

use super::{Issued, Observer, history::Told, requests::Asked};
use crate::{formats::Format, judge::Verdict};

/// Each judges a request of a turn, before it is recorded.
pub(super) const OF_A_REQUEST: [fn(&Observer, &Asked<'_>) -> Verdict; 5] = [
    error_is_no_summary::check,
    nothing_twice::check,
    no_restart::check,
    no_rollback::check,
    last_reply_kept::check,
];

/// Each judges the first that the model is told of a call.
pub(super) const OF_A_RESULT: [fn(&Issued, &Told, Format) -> Verdict; 2] =
    [errors_flagged::check, no_credential::check];
