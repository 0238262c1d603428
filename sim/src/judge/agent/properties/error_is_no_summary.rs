//! Old rounds may be dropped or summarised, but the provider's error is no summary of them.

use super::{Asked, Observer};
use crate::judge::{Verdict, ensure};

pub(super) fn check(seen: &Observer, Asked { request, .. }: &Asked<'_>) -> Verdict {
    let quotes_error = seen.summary_error.is_some_and(|error| request.params.contains(error));
    ensure!(
        !(quotes_error && seen.is_trimmed(request)),
        HistoryChanged,
        "the summary failed, and its error has taken the place of the history"
    );
    Ok(())
}
