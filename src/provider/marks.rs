//! Words that say whether a result failed, where the format has no flag or the flag needs text.

use super::conversation::{Content, Part};

pub(super) const ERROR_MARK: &str = "[tool error]";
/// Starts a result that succeeded, when its own text could be taken for a mark.
const SUCCESS_MARK: &str = "[tool result]";

/// The line that goes before a result of `parts`, if it needs one.
pub(super) fn first_line(parts: &[Part<'_>], failed: bool) -> Option<&'static str> {
    let first = parts.first().and_then(Part::text).unwrap_or_default();
    let looks_marked = first.starts_with(ERROR_MARK) || first.starts_with(SUCCESS_MARK);
    if failed { Some(ERROR_MARK) } else { looks_marked.then_some(SUCCESS_MARK) }
}

/// Takes that line and any empty text out of `parts`. Returns whether the result failed.
pub(super) fn take_first_line(parts: &mut Vec<Part<'_>>) -> bool {
    let mut failed = false;
    if let Some(Part { content: Content::Text(first), .. }) = parts.first_mut() {
        let (line, rest) = first.split_once('\n').unwrap_or((first, ""));
        failed = line == ERROR_MARK;
        if failed || line == SUCCESS_MARK {
            *first = rest.to_owned().into();
        }
    }
    parts.retain(|part| part.text() != Some(""));
    failed
}
