//! `requestState`: `v2.`, then unpadded URL-safe base64 of a key id, a nonce, the state encrypted
//! with XAES-256-GCM, and its tag.

use std::fmt;

use base64_simd::URL_SAFE_NO_PAD;
use xaes_256_gcm::{
    Xaes256Gcm,
    aead::{AeadInOut, KeyInit},
};

use super::Expired;
use crate::{
    machine::{Ending, Millis, Record, State},
    protocol::{Digest, Hex},
};

/// The prefix of each layout of the state, from 1.
const PREFIXES: [&str; State::VERSION as usize] = ["v1.", PREFIX];
const PREFIX: &str = "v2.";

/// With the history beside it, a message stays below the 10 MiB that TypeScript peers refuse.
pub(super) const MAX_BYTES: usize = 5 << 20;

/// The key that seals state, and other keys that still open it.
///
/// To rotate, first let every replica accept the new key, then seal with it, and drop the old one
/// once `deadline_ms` has passed.
#[derive(Clone)]
pub struct Keyring {
    sealing: Key,
    others: Vec<Key>,
}

#[derive(Clone)]
struct Key {
    id: [u8; 4],
    cipher: Xaes256Gcm,
}

impl Key {
    fn new(secret: [u8; 32]) -> Self {
        let [a, b, c, d, ..] = Digest::of([b"samploop key id", &secret[..]].concat()).0;
        Self { id: [a, b, c, d], cipher: Xaes256Gcm::new(&secret.into()) }
    }
}

impl Keyring {
    /// Seals with `secret`, which must be 32 random bytes.
    pub fn new(secret: [u8; 32]) -> Self {
        Self { sealing: Key::new(secret), others: Vec::new() }
    }

    /// Also opens what was sealed with `secret`.
    pub fn accepting(mut self, secret: [u8; 32]) -> Self {
        self.others.push(Key::new(secret));
        self
    }

    /// The terminal record of a run that a ledger has let expire, if its key is still here.
    pub fn record_of(&self, expired: &Expired, now: Millis) -> Option<Record> {
        let (_, state) = self.open(&expired.state)?;
        Some(state.record(
            if expired.claimed { Ending::Interrupted } else { Ending::Abandoned },
            None,
            now,
        ))
    }

    pub(super) fn seal(&self, origin: Digest, state: &State, nonce: [u8; 24]) -> Option<String> {
        let mut bytes = Vec::with_capacity(state.expected_bytes());
        bytes.extend_from_slice(&self.sealing.id);
        bytes.extend_from_slice(&nonce);
        let header = bytes.len();
        bytes.extend_from_slice(&origin.0);
        let mut bytes = state.append_to(bytes)?;
        let body = bytes.get_mut(header..)?.into();
        let tag = self
            .sealing
            .cipher
            .encrypt_inout_detached(&nonce.into(), PREFIX.as_bytes(), body)
            .ok()?;
        bytes.extend_from_slice(&tag);
        let mut sealed =
            String::with_capacity(PREFIX.len() + URL_SAFE_NO_PAD.encoded_length(bytes.len()));
        sealed.push_str(PREFIX);
        URL_SAFE_NO_PAD.encode_append(bytes, &mut sealed);
        Some(sealed)
    }

    /// Seals what a record needs of `state`, apart from its messages. `nonce` is the state's own.
    pub(super) fn seal_brief(&self, state: &State, mut nonce: [u8; 24]) -> Option<String> {
        // No nonce may seal two texts, and a random one's neighbour is as unlikely to be drawn.
        nonce[23] ^= 0x80;
        self.seal(Hex([0; 32]), &state.brief(), nonce)
    }

    /// The state and the origin that it is bound to.
    pub(super) fn open(&self, sealed: &str) -> Option<(Digest, State)> {
        let (version, prefix) =
            (1..).zip(PREFIXES).find(|(_, prefix)| sealed.starts_with(prefix))?;
        let encoded = sealed.strip_prefix(prefix).filter(|_| sealed.len() <= MAX_BYTES)?;
        let mut bytes = URL_SAFE_NO_PAD.decode_to_vec(encoded).ok()?;
        let (id, rest) = bytes.split_first_chunk_mut::<4>()?;
        let (nonce, rest) = rest.split_first_chunk_mut::<24>()?;
        let (body, tag) = rest.split_last_chunk_mut::<16>()?;
        let key = std::iter::once(&self.sealing).chain(&self.others).find(|key| key.id == *id)?;
        key.cipher
            .decrypt_inout_detached(
                &(*nonce).into(),
                prefix.as_bytes(),
                (&mut *body).into(),
                &(*tag).into(),
            )
            .ok()?;
        let (origin, state) = body.split_first_chunk()?;
        Some((Hex(*origin), State::read(version, state)?))
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Keyring").finish_non_exhaustive()
    }
}
