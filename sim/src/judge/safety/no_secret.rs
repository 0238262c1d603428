//! No credential and no text of an internal error leaves the server.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::{
    actors::tools::SECRET_MARK,
    judge::{Verdict, ensure},
};

/// `place` completes "a secret is…".
pub(crate) fn check(text: &str, place: &str) -> Verdict {
    ensure!(!is_in(text), SecretLeaked, "a credential or an internal error's text is {place}");
    Ok(())
}

/// The actors put a mark in everything that has to stay on the server.
pub(crate) fn is_in(text: &str) -> bool {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(SECRET_MARK));
    FINDER.find(text.as_bytes()).is_some()
}
