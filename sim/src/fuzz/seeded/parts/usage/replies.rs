//! Replies that the simulated model does not give.

use samploop::{
    Ending, Event, Task, ToolResult,
    admit::Rule,
    machine::{AuditEvent, Execution},
};
use serde_json::{Value, json};

use super::{
    driver::{Driver, RUN, reply, text, tool_use},
    nested, refused, same,
};
use crate::{actors::form::YES, engine::choice::Choices, fuzz::Verdict};

const UNFINISHED: Ending = Ending::Rejected(Rule::UnfinishedAnswer);

/// Letters of each kind that can hide or reorder text.
const UNSEEN: &str = "\u{7f}\u{9b}\u{ad}\u{34f}\u{600}\u{61c}\u{115f}\u{200e}\u{2028}\u{2029}\
    \u{2066}\u{fe0f}\u{feff}\u{fff9}\u{e0100}";

/// The policy's own words are `all_done`, and one that is known to mean something else.
pub(super) fn stop_reason(choices: &mut Choices<'_>) -> Verdict {
    let long = "é".repeat(65);
    let (word, is_finished) = choices.one_of(
        "word",
        [("ALL-DONE", true), ("allDone", true), ("all", false), ("length", false), (&long, false)],
    );
    let stopped = |content: &str| {
        let mut driver = Driver::start(Task::new("go"));
        driver.respond(&format!(r#"{{"stopReason":"{word}",{}"#, &reply(content)[1..]));
        driver
    };
    same(word, stopped(&tool_use("look", "{}")).executed.is_some(), word != "length")?;
    let driver = stopped(&text("done"));
    let record = driver.record()?;
    let kept = (!is_finished).then(|| word.chars().take(64).collect());
    let reason = if is_finished { Ending::Answered } else { UNFINISHED };
    same(word, (record.reason, &record.stop_reason), (reason, &kept))
}

/// One block that is not blank makes an answer, which the record gives back in each form.
pub(super) fn blocks(choices: &mut Choices<'_>) -> Verdict {
    let block = |_| match choices.one_of("block", [Some(" "), Some("a"), Some("b"), None]) {
        Some(words) => json!({ "type": "text", "text": words }),
        None => json!({ "type": "image", "mimeType": "image/png", "data": "AAAA", "text": "alt" }),
    };
    let blocks = [(); 3].map(block)[..1 + choices.vary("blocks", 3)].to_vec();
    let mut driver = Driver::start(Task::new("go"));
    driver.say(&json!(blocks).to_string());
    let record = driver.record()?;
    let is_blank = blocks.iter().all(|block| block["text"] == " ");
    same("the ending", record.reason, if is_blank { UNFINISHED } else { Ending::Answered })?;
    let Some(answer) = &record.answer else { return Ok(()) };
    let texts = blocks.iter().filter(|block| block["type"] == "text");
    let texts: Vec<_> = texts.filter_map(|block| block["text"].as_str()).collect();
    same("the answer's text", answer.text(), texts.join("\n"))?;
    same("the answer's blocks", &answer.blocks::<Value>().map_err(refused)?, &blocks)?;
    let messages = record.messages::<Value>().map_err(refused)?;
    same("the last message", messages.last().map(|last| &last["content"]), Some(&json!(blocks)))
}

/// A schema that takes any object still gets none that a parser could misread.
pub(super) fn typed(choices: &mut Choices<'_>) -> Verdict {
    let (object, fits) = match choices.vary("object", 5) {
        0 => (nested(100), true),
        1 => (nested(101), false),
        2 => (r#"{"a":{"$serde_json::private::RawValue":"1"}}"#.into(), false),
        3 => ("{\"a\":[\n{}\n,{}\n]}".into(), true),
        _ => {
            let unusable = [json!({ "type": "array" }), json!({ "type": "object", "required": 1 })];
            let task = Task::new("go").with_answer_schema(&unusable[choices.vary("schema", 2)]);
            return same("an unusable schema is taken", task.is_ok(), false);
        }
    };
    let task = Task::new("go").with_answer_schema(&json!({ "type": "object" }));
    let mut driver = Driver::start(task.map_err(refused)?);
    driver.say(&text(&object));
    same(&object, driver.is_over(), fits)
}

/// The form has the input as the tool reads it, and a nested loop that is a commit needs one too.
pub(super) fn commit(choices: &mut Choices<'_>) -> Verdict {
    let mut driver = Driver::start(Task::new("go"));
    if choices.vary("nested", 4) == 3 {
        driver.say(&tool_use("plan", r#"{"prompt":"p"}"#));
        same("the form", driver.sent("message"), "Allow plan to run?\nInput: {\"prompt\":\"p\"}")?;
        driver.respond(YES);
        same("the depth after a yes", driver.sent("_meta")["samploop/depth"].as_u64(), Some(2))?;
        driver.tell(Event::Cancel);
        return same("the commits of a loop that ran none", driver.record()?.commits.len(), 0);
    }
    let input = format!("{{ \"cents\": 9,\n\"c\\u0065nts\": 1, \"note\": \"é {UNSEEN}\" }}");
    driver.say(&tool_use("pay", &input));
    let escaped: String = UNSEEN.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let message = format!("Allow pay to run?\nInput: {{\"cents\":1,\"note\":\"é {escaped}\"}}");
    same("the form", driver.sent("message"), message)?;
    let request = driver.key;
    driver.respond(YES);
    let elicited = AuditEvent::Elicited { request, tool_use_id: "a".into(), granted: Some(true) };
    same("the form has its event", driver.events.contains(&elicited), true)?;

    #[derive(serde::Deserialize)]
    struct Payment {
        cents: u64,
    }
    let call = driver.executed.clone().ok_or_else(|| refused("the commit does not run"))?;
    same("the call", (call.parse::<Payment>().map_err(refused)?.cents, call.run()), (1, RUN))?;
    driver.done(ToolResult::Text("paid".into()));
    driver.tell(Event::Cancel);
    let listed = driver.record()?.commits.iter().map(|it| (it.idempotency_key.clone(), it.outcome));
    same("the commits", Vec::from_iter(listed), [(call.idempotency_key(), Execution::Succeeded)])
}
