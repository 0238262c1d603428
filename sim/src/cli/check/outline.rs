//! A message without its content: still JSON, of a bounded size, and safe to pass around.

use samploop::{
    policy::Redactor,
    protocol::{Document, Json, Kind},
};

use crate::{
    logs::{SHOWN, is_data},
    text::clip,
};

/// Of a long array or object, this many of the last members are shown.
const MAX_MEMBERS: usize = 16;
const MAX_BYTES: usize = 16 << 10;
const LEFT_OUT: &str = r#""…""#;
const MEMBERS_LEFT_OUT: &str = r#""…":"…""#;

/// However long `text` is, the value at the offset `fault` is kept.
pub fn outline(text: &str, fault: Option<usize>, redactor: &Redactor) -> String {
    let mut outline = Outline { out: String::new(), fault, redactor };
    if let Ok(document) = Document::parse(text) {
        outline.value(Json::ABSENT, document.root());
    }
    outline.out
}

struct Outline<'a> {
    out: String,
    fault: Option<usize>,
    redactor: &'a Redactor,
}

impl Outline<'_> {
    fn value(&mut self, key: Json<'_>, value: Json<'_>) {
        let is_any = |names: &[&str]| names.iter().any(|name| key.is(name));
        // What a person entered into a form is also called content.
        let is_form =
            key.is("content") && value.kind() == Kind::Object && !value.get("type").exists();
        match value.kind() {
            _ if value.raw().len() == 2 && value.kind() != Kind::Number => {
                self.out.push_str(value.raw())
            }
            Kind::Object if is_data(key, value) || is_form => {
                self.out.extend(["{", MEMBERS_LEFT_OUT, "}"])
            }
            Kind::Array if is_data(key, value) => self.out.extend(["[", LEFT_OUT, "]"]),
            Kind::Number if is_data(key, value) => self.out.push_str(LEFT_OUT),
            Kind::Array => self.members(value, ['[', ']']),
            Kind::Object => self.members(value, ['{', '}']),
            Kind::String if is_any(SHOWN) => self.word(value),
            Kind::String => self.out.push_str(LEFT_OUT),
            _ if value.raw().len() > 40 || self.redactor.finds(value.raw()) => {
                self.out.push_str(LEFT_OUT)
            }
            _ => self.out.push_str(value.raw()),
        }
    }

    fn members(&mut self, value: Json<'_>, [open, close]: [char; 2]) {
        let members = || value.members().chain(value.items().map(|item| (Json::ABSENT, item)));
        let (first_shown, mut in_gap) = (members().count().saturating_sub(MAX_MEMBERS), false);
        self.out.push(open);
        for (index, (key, child)) in members().enumerate() {
            let span = child.offset()..child.offset() + child.raw().len();
            let is_shown = self.fault.is_some_and(|fault| span.contains(&fault))
                || index >= first_shown && self.out.len() < MAX_BYTES;
            if index > 0 && (is_shown || !in_gap) {
                self.out.push(',');
            }
            if is_shown && key.exists() {
                self.word(key);
                self.out.push(':');
            }
            if is_shown {
                self.value(key, child);
            } else if !in_gap {
                self.out.push_str(if key.exists() { MEMBERS_LEFT_OUT } else { LEFT_OUT });
            }
            in_gap = !is_shown;
        }
        self.out.push(close);
    }

    fn word(&mut self, string: Json<'_>) {
        let word = clip(&self.redactor.redact(&string.as_str().unwrap_or_default()), 64);
        self.out += &serde_json::Value::from(word).to_string();
    }
}
