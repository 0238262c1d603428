//! The model's answer to a task that has a type.

use serde_json::Value;

use super::{Block, Reply, Turn};
use crate::{
    actors::answer_type::{AnswerType, UNREADABLE_COUNT},
    engine::choice::Choices,
    mark::Mark,
};

/// What may stand before and after the object.
const FRAMES: [(&str, &str); 5] = [
    ("```json\n", "\n```"),
    ("Here it is:\r\n\r\n  ", " \r\nThat is all."),
    ("My draft {\"count\":2} was wrong.\n", ""),
    ("\n\t", "\n\nI left out {\"more\":1}, as asked."),
    ("", ""),
];

/// Puts the words of a sound answer into an object of the type `kind`, or into one that misses it.
pub(super) fn give_type(choices: &mut Choices<'_>, reply: &mut Reply, kind: AnswerType) {
    let (Turn::Answer, Some(Block::Text(prose))) = (&reply.turn, reply.blocks.first()) else {
        return;
    };
    // A user may edit those words.
    let note = Value::from(prose.replace("answer: ", "")).to_string();
    let with_count = |count: &str| kind.object(&format!(r#""count":{count},"note":{note}"#));
    let object = with_count("1");
    let fault = choices.fault("typed", 55, &[(Mark::MisfitAnswer, 1), (Mark::FramedAnswer, 1)]);
    let text = if fault == Some(Mark::MisfitAnswer) {
        let has_reader = kind != AnswerType::Schema;
        let (text, word) = match choices.vary("misfit", if has_reader { 11 } else { 9 }) {
            0 => (prose.clone(), "JSON"),
            1 => (kind.object(r#""count":1"#), "note"),
            2 => (with_count(r#""1""#), "count"),
            3 => (with_count("10"), "count"),
            4 => (with_count(r#"1,"count":10"#), "count"),
            5 => (with_count(&format!(r#"1,"{}":0"#, "more ".repeat(400))), "more"),
            6 => (format!("I cannot say {object} in good faith."), "JSON"),
            7 => (format!("{object}\nOr else:\n{}", with_count("2")), ""),
            8 => (format!("[{object}]"), "JSON"),
            9 => (with_count("1.0"), "u8"),
            _ => (with_count(&UNREADABLE_COUNT.to_string()), ""),
        };
        reply.turn = Turn::Misfit(word.into());
        text
    } else {
        reply.turn = Turn::Typed(object.clone());
        match fault {
            Some(_) => framed(choices, &object, || with_count(r#"10,"count":1"#)),
            None => object,
        }
    };
    reply.blocks.clear();
    if fault.is_some() && !reply.is_lone && choices.chance("after a remark", 30) {
        reply.blocks.push(Block::Text("I am done.\n".into()));
    }
    reply.blocks.push(Block::Text(text));
}

fn framed(choices: &mut Choices<'_>, object: &str, repeating: impl FnOnce() -> String) -> String {
    let (before, after) = choices.one_of("frame", FRAMES);
    let object = match choices.vary("object", 3) {
        0 => object.into(),
        1 => format!("{:#}", object.parse::<Value>().unwrap_or_default()),
        _ => repeating(),
    };
    [before, &object, after].concat()
}
