//! What the model gets of each field of a block, and of results at the edge of what is well formed.

use samploop::{Task, ToolResult};
use serde_json::{Value, json};

use super::{
    driver::{Driver, tool_use},
    nested, refused, same,
};
use crate::{
    actors::tools::secrets::COMMON,
    engine::choice::Choices,
    fuzz::{Verdict, violation::ensure},
};

/// One that needs no name before it.
const SECRET: &str = COMMON[0][1];

const ROOM: u64 = 4_096;

const MALFORMED: &str = r#"{"type":"text","text":"A malformed block is left out."}"#;

/// A block, and what has to be shown of it. `$` is a secret, `*` its mark, and `%` 253 letters.
const BLOCKS: [(&str, &str); 17] = [
    (
        r#"{"type":"resource_link","uri":"a:$","name":"b $","title":"c $","description":"d $","mimeType":"e/ $","size":7,"icons":[],"_meta":{"k":"$"}}"#,
        r#"{"type":"resource_link","uri":"a:*","name":"b *","title":"c *","description":"d *","mimeType":"e/ *","size":7}"#,
    ),
    (
        r#"{"type":"resource_link","uri":"a:$","title":7,"size":"$"}"#,
        r#"{"type":"resource_link","uri":"a:*","name":"a:*"}"#,
    ),
    (
        r#"{"type":"resource","resource":{"uri":"a:$","mimeType":"b/ $","text":"c $","_meta":{"k":"$"}},"annotations":{}}"#,
        r#"{"type":"resource","resource":{"uri":"a:*","mimeType":"b/ *","text":"c *"}}"#,
    ),
    (
        r#"{"type":"resource","resource":{"uri":"a:","mimeType":"image/svg+xml","text":"<svg/>"}}"#,
        r#"{"type":"resource","resource":{"uri":"a:","mimeType":"image/svg+xml","text":"<svg/>"}}"#,
    ),
    (
        r#"{"type":"resource","resource":{"uri":"a:","mimeType":"image/webp","blob":"AAAA"}}"#,
        r#"{"type":"image","mimeType":"image/webp","data":"AAAA"}"#,
    ),
    (
        r#"{"type":"resource","resource":{"uri":"a:$","blob":"AAAA"}}"#,
        r#"{"type":"resource_link","uri":"a:*","name":"a:*"}"#,
    ),
    (
        r#"{"type":"audio","mimeType":"a/ $","data":"AAAA\nAA","_meta":{"k":"$"}}"#,
        r#"{"type":"audio","mimeType":"a/ *","data":"AAAAAA=="}"#,
    ),
    (
        r#"{"type":"image","mimeType":"a/%","data":"AAAA"}"#,
        r#"{"type":"image","mimeType":"a/%","data":"AAAA"}"#,
    ),
    (
        r#"{"type":"image","mimeType":"a/b","data":"AAAAAAAAAAAA"}"#,
        r#"{"type":"text","text":"The image is too large."}"#,
    ),
    (r#"{"type":"image","mimeType":"ab/%","data":"AAAA"}"#, MALFORMED),
    (r#"{"type":"image","mimeType":"a/b","data":""}"#, MALFORMED),
    (r#"{"type":"audio","data":"AAAA"}"#, MALFORMED),
    (r#"{"type":"resource_link","name":"a"}"#, MALFORMED),
    (r#"{"type":"resource","resource":{"text":"a"}}"#, MALFORMED),
    (r#"{"type":"text","text":7}"#, MALFORMED),
    ("null", MALFORMED),
    (r#"{"type":"text","text":" "}"#, r#"{"type":"text","text":""}"#),
];

pub(super) fn block(choices: &mut Choices<'_>) -> Verdict {
    let (given, expected) = choices.one_of("block", BLOCKS);
    let read = |block: &str| {
        let block = block.replace('$', SECRET).replace('*', "[redacted]");
        block.replace('%', &"x".repeat(253)).parse::<Value>().map_err(refused)
    };
    let shown = shown(json!({ "content": [read(given)?], "structuredContent": null }));
    same(given, &shown["content"], &json!([read(expected)?]))
}

/// Blocks share their room, in whatever order: the longest are cut, and to the same length.
pub(super) fn shares(choices: &mut Choices<'_>) -> Verdict {
    let mut sizes = [5_000, 20, 3_000, 900];
    sizes.rotate_left(choices.vary("order", 4));
    let content = sizes.map(|size| json!({ "type": "text", "text": ".".repeat(size) }));
    let shown = shown(json!({ "content": content }));
    let kept = [0, 1, 2, 3].map(|at| shown["content"][at]["text"].as_str().map_or(0, str::len));
    let longest = kept.into_iter().max().unwrap_or(0);
    same("the lengths of the blocks", kept, sizes.map(|size| size.min(longest)))?;
    let total = kept.iter().sum::<usize>() as u64;
    ensure!((ROOM - 64..=ROOM).contains(&total), "differs", "{kept:?} do not fill {ROOM} bytes");
    Ok(())
}

/// When an object is cut, its short fields stay whole, wherever its long one stands.
pub(super) fn short_fields(choices: &mut Choices<'_>) -> Verdict {
    let (count, key) = (1 + choices.vary("fields", 8), "k".repeat(choices.one_of("key", [1, 120])));
    let place = choices.vary("place", count + 1);
    let mut object = Value::from_iter((0..=count).map(|at| (format!("{at}{key}"), json!(at))));
    let long = format!("{place}{key}");
    object[&long] = if choices.chance("list", 50) {
        vec!["row"; 2_000].into()
    } else {
        ".".repeat(9_000).into()
    };
    let shown = shown(json!({ "content": [{ "type": "text", "text": object.to_string() }] }));
    let cut: Value = shown["content"][0]["text"].as_str().unwrap_or("").parse().map_err(refused)?;
    object[&long] = cut[&long].clone();
    same("the fields of a cut object", cut, object)
}

/// Data is always among the blocks, and is a field too unless a parser could misread it.
pub(super) fn structured(choices: &mut Choices<'_>) -> Verdict {
    let (data, is_kept) = match choices.vary("data", 4) {
        0 => (nested(96).parse().map_err(refused)?, true),
        1 => (nested(97).parse().map_err(refused)?, false),
        2 => (json!({ "a": { "$serde_json::private::RawValue": "1" } }), false),
        _ => return objection(choices),
    };
    let shown =
        shown(json!({ "content": [{ "type": "text", "text": "[1]" }], "structuredContent": data }));
    let blocks = ["[1]".into(), data.to_string()].map(|it| json!({ "type": "text", "text": it }));
    same("the blocks", &shown["content"], &json!(blocks))?;
    same("structuredContent", shown.get("structuredContent"), is_kept.then_some(&data))
}

/// An objection to an input names the place, and quotes neither a value nor a secret.
fn objection(choices: &mut Choices<'_>) -> Verdict {
    let (input, named, hidden) = match choices.chance("in a key", 50) {
        true => (json!({ SECRET: 1 }), "[redacted]", SECRET),
        false => (json!({ "count": "private" }), "input/count", "private"),
    };
    let mut driver = Driver::start(Task::new("go"));
    driver.say(&tool_use("look", &input.to_string()));
    let told = driver.shown().to_string();
    ensure!(told.contains(named) && !told.contains(hidden), "misworded", "{input} draws {told}");
    Ok(())
}

fn shown(result: Value) -> Value {
    let task =
        Task::new("go").with_budget(|it| (it.max_media_bytes, it.max_result_bytes) = (8, ROOM));
    let mut driver = Driver::start(task);
    driver.say(&tool_use("look", "{}"));
    driver.done(ToolResult::Mcp(result));
    driver.shown()
}
