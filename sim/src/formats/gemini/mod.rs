//! Gemini `generateContent`.

pub(super) mod read;
#[cfg(feature = "cli")]
pub(super) mod write;

use samploop::{
    protocol::{Document, Json},
    provider::format::{Part, given},
};

/// The extra of a part that holds its signature.
pub(super) const SIGNATURE: &str = "thoughtSignature";

/// Every field has two spellings.
fn field<'a>(object: Json<'a>, spellings: [&str; 2]) -> Json<'a> {
    object.fields(spellings).into_iter().find_map(given).unwrap_or(Json::ABSENT)
}

/// A field of a request's `thinkingConfig`.
pub(super) fn thinking<'a>(body: Json<'a>, spellings: [&str; 2]) -> Json<'a> {
    let generation = field(body, ["generationConfig", "generation_config"]);
    field(field(generation, ["thinkingConfig", "thinking_config"]), spellings)
}

/// The thought signature of `part`, in Gemini's own format or on Chat Completions.
pub(super) fn signature(part: &Part<'_>) -> Option<String> {
    let extra = Document::parse(part.extra(SIGNATURE).or(part.extra("extra_content"))?).ok()?;
    let wrapped = extra.root().get("google").get("thought_signature");
    let signature = extra.root().as_str().or(wrapped.as_str())?;
    (!signature.is_empty()).then(|| signature.into_owned())
}
