//! OpenAI Chat Completions.
//!
//! A `tool` message has no error flag and holds no image. An error starts with a line that says
//! so, and images follow in a user message, each with a note in its place.

pub(super) mod read;
pub(super) mod stream;
pub(super) mod write;

/// Starts a result that succeeded, when its own text could be taken for a mark.
const SUCCESS_MARK: &str = "[tool result]";
const IMAGE_NOTE: &str = "[An image, which follows the tool results.]";
const IMAGES_HEADING: &str = "[The images from the tool results above, in order.]";

/// The first type of each format is the one that it is read as.
const AUDIO: [(&str, &str); 4] =
    [("audio/wav", "wav"), ("audio/mpeg", "mp3"), ("audio/x-wav", "wav"), ("audio/mp3", "mp3")];

pub(super) fn audio_format(mime_type: &str) -> Option<&'static str> {
    AUDIO.iter().find(|row| row.0 == mime_type).map(|row| row.1)
}
