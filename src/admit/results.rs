//! What a tool result may hold: its shape, its size, and no credential.

use super::finding::{Findings, report};
use crate::{
    policy::{CUT, Policy, credentials},
    protocol::{Block, Json},
};

impl Findings {
    /// A result's size is that of its text and data, so it does not depend on who wrote the JSON.
    /// Images and audio count only as far as they exceed `max_media_bytes`.
    pub fn result_content(
        &mut self,
        result: Json<'_>,
        content: Json<'_>,
        structured: Json<'_>,
        policy: Option<&Policy>,
    ) {
        let max = policy.map(|policy| policy.budget.max_result_bytes).filter(|&max| max < u64::MAX);
        let counts = structured.exists() && max.is_some();
        let mut bytes = if counts { structured.to_value().to_string().len() } else { 0 };
        if let Some(policy) = policy.filter(|_| structured.exists()) {
            self.structured(structured, policy);
        }
        let mut media = 0;
        for json in content.items() {
            bytes += match self.result_block(json) {
                Block::Text { text } => self.text(text, policy),
                Block::Media { data, .. } => {
                    media += data.as_str().map_or(0, |data| data.len() as u64);
                    0
                }
                _ => {
                    let resource = json.get("resource");
                    let [text, blob, uri] = resource.fields(["text", "blob", "uri"]);
                    for label in json
                        .fields(["uri", "name", "title", "description"])
                        .into_iter()
                        .chain([uri])
                    {
                        self.text(label, policy);
                    }
                    self.text(text, policy) + blob.as_str().map_or(0, |blob| blob.len())
                }
            };
        }
        let allowed_media = policy.map_or(0, |policy| policy.budget.max_media_bytes);
        let bytes = bytes as u64 + media.saturating_sub(allowed_media);
        if let Some(max) = max.filter(|&max| bytes > max) {
            report!(
                self,
                ResultBudget,
                Policy,
                result,
                "this result holds {bytes} bytes; max_result_bytes is {max}"
            );
        }
    }

    /// Reads the JSON text too, since a string may be a secret only by the name of its field.
    fn structured(&mut self, value: Json<'_>, policy: &Policy) {
        let starts = credentials(value.raw()).into_iter().map(|span| value.offset() + span.start);
        let mut starts = starts.peekable();
        for json in value.strings() {
            while starts.next_if(|&start| start < json.offset()).is_some() {}
            let is_named =
                starts.peek().is_some_and(|&start| start < json.offset() + json.raw().len());
            if is_named && !json.raw().contains(CUT) {
                self.credential(json);
            } else {
                self.text(json, Some(policy));
            }
        }
    }

    /// Looks for a credential in a string, and returns its length.
    #[inline]
    fn text(&mut self, json: Json<'_>, policy: Option<&Policy>) -> usize {
        let Some((policy, text)) = policy.and_then(|policy| Some((policy, json.as_str()?))) else {
            return 0;
        };
        if policy.redactor.finds(&text) {
            self.credential(json);
        }
        text.len()
    }

    fn credential(&mut self, json: Json<'_>) {
        report!(self, SensitiveData, Policy, json, "this text matches a credential pattern");
    }
}
