//! Lays a message out for reading. Order, repeated keys and spelling stay, since any may be the fault.

use samploop::protocol::{Document, Json, Kind};

use crate::text::{Plain, clip, thousands};

const MAX_STRING: usize = 400;
const MAX_CHARACTERS: usize = 50_000;

/// `text` in plain lines, which are at most `width` long unless one value is longer.
pub(crate) fn pretty(text: &str, width: usize) -> String {
    let mut out = String::new();
    match Document::parse(text) {
        Ok(document) => write(&mut out, document.root(), 0, 0, width),
        Err(_) => out = Plain(&clip(text, MAX_CHARACTERS)).to_string(),
    }
    out
}

/// The line already holds `indent` spaces and a key of `key` characters.
fn write(out: &mut String, value: Json<'_>, indent: usize, key: usize, width: usize) {
    let raw = value.raw();
    let fits = indent + key + raw.len() < width && !raw.contains(['\n', '\r', '\t']);
    let (open, close) = match value.kind() {
        Kind::Array if !fits => ('[', ']'),
        Kind::Object if !fits => ('{', '}'),
        _ => return out.push_str(&scalar(raw)),
    };
    out.push(open);
    let items = value.items().map(|item| (Json::ABSENT, item));
    for (index, (key, child)) in value.members().chain(items).enumerate() {
        let key = if key.exists() { scalar(key.raw()) + ": " } else { String::new() };
        out.extend([if index > 0 { ",\n" } else { "\n" }, &" ".repeat(indent + 2)]);
        if out.len() > MAX_CHARACTERS {
            out.push('…');
            break;
        }
        out.push_str(&key);
        write(out, child, indent + 2, key.len(), width);
    }
    *out += &format!("\n{:indent$}{close}", "");
}

fn scalar(raw: &str) -> String {
    let shown = clip(raw, MAX_STRING);
    match shown == raw {
        true => Plain(raw).to_string(),
        false => format!("{} ({} bytes)", Plain(&shown), thousands(raw.len() as u64)),
    }
}
