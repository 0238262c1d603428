//! Anthropic Messages.

pub(super) mod read;
pub(super) mod stream;
pub(super) mod write;

use super::chat::{ERROR_MARK, Part};

/// An error result needs text, so one with none gets the mark. So does one that holds nothing but
/// marks, so that the reader can always take one away.
fn only_marks(parts: &[Part<'_>]) -> bool {
    parts.iter().all(|part| part.is_blank() || part.text() == Some(ERROR_MARK))
}
