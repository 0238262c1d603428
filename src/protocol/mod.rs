//! Messages as they are on the wire, on every revision.
//!
//! Nothing is decoded into owned structs. [`Json`] borrows the text, so malformed input can be
//! described exactly, and `_meta` and unknown fields survive because they are never rewritten.

mod escape;
mod hex;
mod json;
mod message;
mod peer;
mod rpc;
mod scan;
mod special;
mod stop;
mod token;
mod write;

pub use hex::{Digest, Hex, RunId};
pub use json::{Document, Items, Json, Kind};
pub use message::{Block, DEPTH_KEY, Mode, RUN_KEY, SAMPLING_METHOD};
pub use peer::{CAPABILITIES_KEY, Capabilities, Peer, Revision, VERSION_KEY};
pub use rpc::{Envelope, RpcError};
pub(crate) use stop::is_same_word;
pub use stop::{Stop, is_cut_off};
pub use write::WriteJson;
