//! The built-in adapters pass the suite, and broken ones do not.

use std::{fs, path::Path};

use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};
use samploop_sim::conformance::{self, Adapter, Fault, Pass};

use super::*;

#[test]
fn generated_cases_pass_and_are_of_every_kind() {
    for api in Api::ALL {
        let passes = conformance::run(&api, 600).unwrap_or_else(|violation| panic!("{violation}"));
        for (kind, least) in [(Pass::Intact, 300), (Pass::Unsupported, 30), (Pass::Rejected, 60)] {
            let count = passes.iter().filter(|&&pass| pass == kind).count();
            assert!(count >= least, "{api}: {count} {kind:?}");
        }
    }
}

/// Every object inside `value` that is a sampling request's params or a sampling result.
fn transcripts(value: &Value, found: &mut Vec<String>) {
    let has = |key| value.get(key).is_some();
    if has("messages") || has("role") && has("model") {
        return found.push(value.to_string());
    }
    let inner = value.as_array().into_iter().flatten();
    let inner = inner.chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
    inner.for_each(|inner| transcripts(inner, found));
}

fn collect(path: &Path, found: &mut Vec<String>) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| collect(&entry.unwrap().path(), found));
    } else {
        let text = fs::read_to_string(path).unwrap();
        let values = serde_json::Deserializer::from_str(&text).into_iter();
        values.map_while(Result::ok).for_each(|value| transcripts(&value, found));
    }
}

#[test]
fn the_corpus_passes() {
    let (corpus, mut found) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus"), Vec::new());
    for folder in ["drill", "cases", "captures"] {
        collect(&corpus.join(folder), &mut found);
    }
    found.sort();
    found.dedup();
    for api in Api::ALL {
        let check =
            |text: &String| conformance::check(&api, text).unwrap_or_else(|it| panic!("{it}"));
        let passes: Vec<_> = found.iter().map(check).collect();
        let count = |kind| passes.iter().filter(|&&pass| pass == kind).count();
        let counts = [Pass::Intact, Pass::Unsupported, Pass::Rejected, Pass::Skipped].map(count);
        println!("{api}: {counts:?} intact, unsupported, rejected and skipped");
        assert!(counts[0] > 100 && counts[2] > 10);
    }
}

fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    all.push(at.into());
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, &format!("{at}/{index}"), all);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        pointers(field, &format!("{at}/{}", key.replace('/', "~1")), all);
    }
}

/// Replaces values with others: from elsewhere in the text where none is given.
fn edited(text: &str, edits: &[(Index, Index, Option<Value>)]) -> String {
    let mut value = value(text);
    for (target, source, replacement) in edits {
        let mut all = Vec::new();
        pointers(&value, "", &mut all);
        let copy = value.pointer(source.get::<String>(&all)).cloned();
        *value.pointer_mut(target.get::<String>(&all)).unwrap() =
            replacement.clone().or(copy).unwrap();
    }
    value.to_string()
}

fn edits() -> impl Strategy<Value = Vec<(Index, Index, Option<Value>)>> {
    let replacement = prop_oneof![
        4 => vec(any::<char>(), 0..6).prop_map(|text| json!(String::from_iter(text))),
        1 => (-1..3).prop_map(Value::from),
        1 => proptest::sample::select(vec![json!(null), json!(true), json!([]), json!({})]),
    ];
    vec((any::<Index>(), any::<Index>(), proptest::option::of(replacement)), 0..3)
}

/// The whole fuzz target: this suite, and the reference model.
fn fuzz(text: &str) -> Result<(), TestCaseError> {
    let target = samploop_sim::fuzz::TARGETS.iter().find(|it| it.name == "provider").unwrap();
    target.run(text.as_bytes()).map_err(|it| TestCaseError::fail(format!("{it}\n{text}")))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_transcript_passes(choices in vec(any::<u8>(), 0..200), edits in edits()) {
        let text = edited(&conformance::generate(&choices), &edits);
        fuzz(&text)?;
        let document = Document::parse(&text)?;
        for api in Api::ALL {
            if let Err(Error::Unsupported { what, .. }) = Outgoing::new(api, "m", document.root()) {
                prop_assert!(conformance::obstacles(api, document.root()).contains(&what));
            }
        }
    }

    #[test]
    fn any_body_is_read_and_findings_point_into_it(choices in vec(any::<u8>(), 0..200), edits in edits()) {
        for api in Api::ALL {
            let Ok(body) = api.request(&conformance::generate(&choices)) else { continue };
            let body = edited(&body, &edits);
            fuzz(&body)?;
            for finding in Incoming::read(api, Document::parse(&body)?.root()).findings {
                let mut values = serde_json::Deserializer::from_str(&body[finding.offset..]).into_iter::<Value>();
                prop_assert!(matches!(values.next(), Some(Ok(_))), "{finding:?}");
            }
        }
    }
}

#[test]
fn nesting_near_the_limit_passes_or_is_refused_by_name() {
    for depth in 108..124 {
        let deep = format!(r#"{{"type":"object","a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        let mut call = tool_use("a", "sum");
        call["input"] = value(&deep);
        let mut offering = round(&json!([tool_use("a", "sum")]), &json!([]));
        offering["tools"] = json!([{ "name": "sum", "inputSchema": value(&deep) }]);
        let result = json!({ "role": "assistant", "model": "m", "content": call });
        for transcript in [round(&json!([call]), &json!([])), offering, result] {
            conformance::check_built_in(&transcript.to_string()).unwrap();
        }
    }
}

/// The built-in adapter, with one thing done to the text at one stage.
struct Broken(Api, Stage, fn(&str) -> String);

#[derive(PartialEq)]
enum Stage {
    Params,
    Body,
    Response,
    Result,
}

impl Broken {
    fn at(&self, stage: Stage, text: &str) -> String {
        if stage == self.1 { self.2(text) } else { text.into() }
    }
}

impl Adapter for Broken {
    fn api(&self) -> Api {
        self.0
    }

    fn request(&self, params: &str) -> Result<String, String> {
        Ok(self.at(Stage::Body, &self.0.request(&self.at(Stage::Params, params))?))
    }

    fn result(&self, params: &str, response: &str) -> Result<String, String> {
        Ok(self.at(Stage::Result, &self.0.result(params, &self.at(Stage::Response, response))?))
    }
}

#[test]
fn broken_adapters_are_caught() {
    use Api::*;
    let caught = |fault: Fault, api, stage, change| {
        let violation = conformance::run(&Broken(api, stage, change), 1000).unwrap_err();
        assert!(violation.is(fault), "{violation}");
        let (_, transcript) = violation.message.split_once("transcript: ").unwrap();
        assert!(transcript.len() < 700, "not shrunk: {violation}");
    };
    caught(Fault::Changed, Anthropic, Stage::Body, |it| it.replace(r#","is_error":true"#, ""));
    caught(Fault::Changed, OpenAi, Stage::Params, |it| it.replace("systemPrompt", "unread"));
    caught(Fault::Changed, OpenAi, Stage::Result, |it| it.replace("maxTokens", "endTurn"));
    caught(Fault::Changed, OpenAi, Stage::Result, |it| it.replace("files.read", "files_read"));
    caught(Fault::Invalid, Anthropic, Stage::Body, |it| it.replace(r#""any""#, r#""required""#));
    caught(Fault::Refused, Anthropic, Stage::Params, |it| it.replace("image/png", "png"));
    caught(Fault::ReasoningLost, Anthropic, Stage::Result, |it| it.replace("_meta", "unread"));
    caught(Fault::ReasoningLost, Compatible, Stage::Body, |it| {
        it.replace("reasoning_content\":\"Hm.", "x\":\"")
    });
    caught(Fault::ReasoningLost, Responses, Stage::Result, |it| it.replace("_meta", "unread"));
    caught(Fault::ReasoningLost, Responses, Stage::Body, |it| {
        it.replace(r#""id":"fc_"#, r#""x":""#)
    });
    caught(Fault::Changed, Compatible, Stage::Body, |it| {
        it.replace(r#""type":"array""#, r#""type":"null""#)
    });
    // Mends arguments that were cut short.
    caught(Fault::Laundered, OpenAi, Stage::Response, |it| it.replace(r#"[1, ""#, r#"[1]}""#));
    // Moves results to the role that they should have had.
    caught(Fault::Laundered, OpenAi, Stage::Params, |it| {
        let mut params = value(it);
        for message in params["messages"].as_array_mut().unwrap() {
            if message["content"][0]["type"] == "tool_result" {
                message["role"] = json!("user");
            }
        }
        params.to_string()
    });
}
