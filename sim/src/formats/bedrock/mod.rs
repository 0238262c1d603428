//! Amazon Bedrock's Converse and ConverseStream.

pub(super) mod read;
#[cfg(feature = "cli")]
pub(super) mod write;
