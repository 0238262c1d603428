//! The arguments of a call, tagged so that no cache has the answer.
//!
//! Only text is varied. A number or a flag may set the loop's bound, or switch a safeguard off.

use jsonschema::Validator;
use serde_json::Value;

/// Consonants, so that no tag makes a word.
const LETTERS: &[u8; 16] = b"bcdfghjklmnpqvwz";
const TAG_LETTERS: usize = 7;

/// How many tags there are. Tag 0 changes nothing.
pub(super) const TAGS: usize = 1 << (4 * TAG_LETTERS);

/// The most strings that are tried for whether they take a tag.
const MAX_STRINGS: usize = 16;

pub(super) struct Arguments {
    plain: Value,
    validator: Validator,
    /// Pointers to the strings that take a tag.
    free: Vec<String>,
}

impl Arguments {
    /// `None` if the schema leaves no string in `plain` free.
    pub fn new(schema: &Value, plain: Value) -> Option<Self> {
        let options = jsonschema::options().offline().should_validate_formats(true);
        let (validator, mut free) = (options.build(schema).ok()?, Vec::new());
        find_strings(&plain, "", &mut free);
        free.truncate(MAX_STRINGS);
        free.retain(|one| validator.is_valid(&with_tag(&plain, std::slice::from_ref(one), 1)));
        (!free.is_empty()).then_some(Self { plain, validator, free })
    }

    /// As JSON.
    pub fn tagged(&self, tag: usize) -> String {
        let tagged = with_tag(&self.plain, &self.free, tag);
        if tag > 0 && self.validator.is_valid(&tagged) { &tagged } else { &self.plain }.to_string()
    }

    /// With a tag that no earlier drive is likely to have used either.
    pub fn fresh(&self) -> String {
        use std::hash::{BuildHasher, RandomState};
        self.tagged(RandomState::new().hash_one(0) as usize % TAGS)
    }
}

fn with_tag(plain: &Value, pointers: &[String], tag: usize) -> Value {
    let letters = (0..TAG_LETTERS).map(|place| char::from(LETTERS[(tag >> (4 * place)) % 16]));
    let mut tagged = plain.clone();
    for pointer in pointers {
        if let Some(Value::String(text)) = tagged.pointer_mut(pointer) {
            text.extend(letters.clone());
        }
    }
    tagged
}

fn find_strings(value: &Value, at: &str, pointers: &mut Vec<String>) {
    match value {
        // With a tag, an address or a path would name somebody else's.
        Value::String(text) if !text.contains(['.', '/', ':', '@', '\\']) => {
            pointers.push(at.into());
        }
        Value::Array(items) => {
            items.iter().take(1).for_each(|item| find_strings(item, &format!("{at}/0"), pointers));
        }
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            let key = key.replace('~', "~0").replace('/', "~1");
            find_strings(member, &format!("{at}/{key}"), pointers);
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_free_text_takes_a_tag() {
        let schema = json!({ "properties": {
            "unit": { "enum": ["c", "f"] }, "code": { "maxLength": 4 }, "day": { "format": "date" },
        } });
        let mut plain = json!({
            "unit": "c", "code": "rate", "day": "2026-01-31", "to": "user@example.com", "rounds": 1,
        });
        assert!(Arguments::new(&schema, plain.clone()).is_none());

        plain["a/b"] = json!([{ "question": "rate" }]);
        let arguments = Arguments::new(&schema, plain.clone()).unwrap();
        assert_eq!(arguments.tagged(0), plain.to_string());
        plain["a/b"][0]["question"] = "ratedcbbbbb".into();
        assert_eq!(arguments.tagged(0x12), plain.to_string());
    }
}
