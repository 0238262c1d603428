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
mod task;
mod token;
mod write;

pub use hex::{Digest, Hex, RunId};
pub(crate) use json::parse_as;
pub use json::{Document, Items, Json, Kind};
pub(crate) use message::ANTHROPIC_KEY;
#[doc(hidden)]
pub use message::{Block, ELICITATION_METHOD, SAMPLING_METHOD};
pub use message::{DEPTH_KEY, Mode, RUN_KEY};
#[doc(hidden)]
pub use peer::{CAPABILITIES_KEY, VERSION_KEY};
pub use peer::{Capabilities, Peer, Revision};
pub use rpc::{Envelope, RpcError};
pub(crate) use stop::is_same_word;
pub use stop::{Stop, is_cut_off};
pub(crate) use task::{RELATED_TASK_KEY, created_task, naming_task};
pub use write::WriteJson;
