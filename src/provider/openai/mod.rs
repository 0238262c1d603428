//! OpenAI Chat Completions.
//!
//! A `tool` message has no error flag and holds no image. An error starts with a line that says
//! so, and images follow in a user message, each with a note in its place.

pub(super) mod read;
pub(super) mod stream;
pub(super) mod write;

/// Where compatible servers put reasoning: on the message, and for Gemini's signature on the call.
pub(super) const MESSAGE_EXTRAS: [&str; 3] =
    ["reasoning_content", "reasoning", "reasoning_details"];
pub(super) const CALL_EXTRAS: [&str; 1] = ["extra_content"];

const IMAGE_NOTE: &str = "[An image, which follows the tool results.]";
const IMAGES_HEADING: &str = "[The images from the tool results above, in order.]";

/// The first type of each format is the one that it is read as.
const AUDIO: [(&str, &str); 4] =
    [("audio/wav", "wav"), ("audio/mpeg", "mp3"), ("audio/x-wav", "wav"), ("audio/mp3", "mp3")];

pub(super) fn audio_format(mime_type: &str) -> Option<&'static str> {
    AUDIO.iter().find(|row| row.0 == mime_type).map(|row| row.1)
}
