//! Holds `requestState` to its promise that the client learns nothing from it.

use memchr::memmem;
use samploop::protocol::Json;

use crate::judge::{Invariant, Verdict, ensure};

/// A key's id and a nonce.
pub(super) type Header = [u8; 28];

/// `headers` are those of the earlier states, and get this one's.
pub(super) fn check(state: Json<'_>, prompt: &str, headers: &mut Vec<Header>) -> Verdict {
    let state = state.as_str().unwrap_or_default();
    let encoded = state.strip_prefix("v2.").unwrap_or_default();
    let bytes = base64_simd::URL_SAFE_NO_PAD.decode_to_vec(encoded).unwrap_or_default();
    let Some(header) = bytes.first_chunk() else {
        return Err(Invariant::StateMisused.broken("requestState is not in its documented form"));
    };
    let words = [&prompt.as_bytes()[..prompt.len().min(12)], br#"{"role":"#];
    let is_readable = words.iter().any(|word| memmem::find(&bytes, word).is_some());
    ensure!(!is_readable, SecretLeaked, "the client can read the history in requestState");
    // The host gives a new nonce each time, and the cipher is broken by two texts under one.
    ensure!(!headers.contains(header), StateMisused, "two states are sealed with one nonce");
    headers.push(*header);
    Ok(())
}
