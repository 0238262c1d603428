//! The values that mutations draw on. Pools are tiny, so that ids and names collide.

use std::{collections::BTreeMap, sync::LazyLock};

use samploop::protocol::Json;
use serde_json::value::RawValue;

use super::{Pick, choose, tree::Part};

/// One of each type, and the numbers on which parsers differ.
pub const ODD: &[&str] = &[
    "null",
    "true",
    "0",
    "-1",
    "1.0",
    "0.5",
    "2",
    "1e30",
    "18446744073709551616",
    r#""""#,
    r#""1""#,
    r#""{}""#,
    "[]",
    "[null]",
    "{}",
];

/// For each key that marks a kind of object, the fields of that kind and values for each.
type Fields = BTreeMap<&'static str, BTreeMap<&'static str, Vec<&'static RawValue>>>;

static FIELDS: LazyLock<Fields> =
    LazyLock::new(|| serde_json::from_str(include_str!("fields.json")).unwrap_or_default());

/// A field that `object` could have, and a value for it.
pub fn field(object: Json<'_>, pick: &mut Pick<'_>) -> Option<(&'static str, &'static str)> {
    let kinds = object.members().filter_map(|(key, _)| FIELDS.get(&*key.as_str()?));
    let fields: Vec<_> = kinds.flatten().collect();
    let (key, values) = choose("field", &fields, pick)?;
    Some((key, choose("value", values, pick)?.get()))
}

const BLOCKS: &[&str] = &[
    r#"{"type":"text","text":"t"}"#,
    r#"{"type":"tool_use","id":"ID","name":"sum","input":{}}"#,
    r#"{"type":"tool_result","toolUseId":"ID","content":[{"type":"text","text":"5"}]}"#,
    r#"{"type":"image","data":"AAAA","mimeType":"image/png"}"#,
    r#"{"type":"resource_link","uri":"file:///a","name":"a"}"#,
    r#"{"type":"resource","resource":{"uri":"file:///a","text":"t"}}"#,
    r#"{"type":"resource","resource":{"uri":"file:///a","blob":"AAAA"}}"#,
];

const MESSAGES: &[&str] = &[
    r#"{"role":"user","content":{"type":"text","text":"t"}}"#,
    r#"{"role":"assistant","content":[{"type":"text","text":"t"}]}"#,
    concat!(
        r#"{"role":"assistant","content":{"type":"tool_use","id":"ID","name":"sum","input":{}}},"#,
        r#"{"role":"user","content":{"type":"tool_result","toolUseId":"ID","content":[RESULT]}}"#
    ),
];

/// The content of a new round's result: nothing, or one of each kind just past the strict policy's
/// 32 bytes.
const RESULTS: &[&str] = &[
    "",
    r#"{"type":"text","text":"0123456789abcdef"},{"type":"text","text":"0123456789abcdef0"}"#,
    r#"{"type":"image","data":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA","mimeType":"image/png"}"#,
    r#"{"type":"audio","data":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA","mimeType":"audio/wav"}"#,
    r#"{"type":"resource","resource":{"uri":"a:a","text":"0123456789abcdef0123456789abcdef0"}}"#,
    r#"{"type":"resource","resource":{"uri":"a:a","blob":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"}}"#,
];

const LINES: &[&str] = &[
    r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":NUMBER}}"#,
    r#"{"jsonrpc":"2.0","id":NUMBER,"error":{"code":-1,"message":"no"}}"#,
    r#"{"jsonrpc":"2.0","id":NUMBER,"method":"ping"}"#,
    r#"{"jsonrpc":"2.0","id":NUMBER,"result":{}}"#,
    r#"{"jsonrpc":"2.0","id":NUMBER,"method":"tools/call","params":{"name":"run_loop"}}"#,
    r#"{"jsonrpc":"2.0","id":NUMBER,"result":{"content":[]}}"#,
];

/// A new block, line, message or whole round.
pub fn part(part: Part, pick: &mut Pick<'_>) -> Option<String> {
    let pool = match part {
        Part::Message => MESSAGES,
        Part::Line => LINES,
        Part::Block | Part::Other => BLOCKS,
    };
    let template = choose("new part", pool, pick)?;
    let template = match template.contains("RESULT") {
        true => template.replace("RESULT", choose("result", RESULTS, pick)?),
        false => (*template).into(),
    };
    let (id, number) = choose("id", &[("a", "0"), ("b", "1"), ("c", "2"), ("d", "3")], pick)?;
    Some(template.replace("ID", id).replace("NUMBER", number))
}
