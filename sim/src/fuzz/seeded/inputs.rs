//! Inputs for the fuzz targets, made from choices alone.

use std::ops::Range;

use samploop::{Budget, protocol::Document};
use serde_json::{Value, json};

use super::{grammar, parts, stored};
use crate::{
    actors::mutate::{ODD, tree, with_more_fields},
    engine::choice::Choices,
    fuzz::{Input, MACHINE, STATE, TRANSCRIPT, Target, mutate, reference, repeat},
    mark::Mark,
};

/// What parsers of JSON get wrong, in a string or outside one.
const FRAGMENTS: [&str; 24] = [
    "\"",
    "\\",
    "\\\\",
    "\\\"",
    "\\/\\b\\f",
    "\\u00e9",
    "\\u00E",
    "\\ud83e\\udd80",
    "\\ud83e",
    "\\udd80",
    "\\x",
    "\u{1f}",
    "\u{7f}\u{2028}",
    "\n",
    "\t\r ",
    ",",
    "]",
    "}",
    "0",
    "-",
    "e999",
    ".",
    "null,",
    "é",
];

pub(super) fn choose(choices: &mut Choices<'_>, kind: Mark) -> (Target, Vec<u8>) {
    match kind {
        Mark::OddTranscript => (TRANSCRIPT, message(choices, "Transcript").into()),
        Mark::OddTranslation => {
            let rule =
                ["Params", "Reply", "Request", "Response"][choices.pick("form", &[4, 1, 5, 4])];
            (parts::ADAPTERS, message(choices, rule).into())
        }
        Mark::OddJson => (parts::READERS, damaged_json(choices).into()),
        Mark::OddPolicy => (parts::READERS, policy(choices).into()),
        Mark::OddEvents => (MACHINE, bytes(choices)),
        Mark::DamagedState => (STATE, bytes(choices)),
        Mark::StoredInput => from_corpus(choices),
        Mark::OddCatalog => (parts::CATALOG, even_bytes(choices)),
        Mark::OddUse => (parts::USE, even_bytes(choices)),
        Mark::OddSecret => (parts::REDACTION, even_bytes(choices)),
        Mark::OddResponse => (parts::ENDPOINT, even_bytes(choices)),
        Mark::OddRunner => (parts::RUNNER, even_bytes(choices)),
        _ => (parts::OUTAGE, even_bytes(choices)),
    }
}

fn from_corpus(choices: &mut Choices<'_>) -> (Target, Vec<u8>) {
    let (target, bytes) = stored::choose(choices);
    match (target.input, str::from_utf8(bytes)) {
        (Input::Json, Ok(json)) if choices.chance("mutated", 45) => {
            (target, mutated(choices, json.into()).into())
        }
        _ => (target, bytes.into()),
    }
}

/// A repeat comes last, so that it may also multiply a fault, or come before one.
fn mutated(choices: &mut Choices<'_>, mut json: String) -> String {
    if choices.chance("optional fields", 25) {
        json = with_more_fields(&json, &mut |label, count| choices.below(label, count))
            .unwrap_or(json);
    }
    for _ in 0..choices.pick("mutations", &[1, 4, 3, 2]) {
        choices.row("mutation", 0);
        json = mutate::once(&json, &mut |label, count| choices.below(label, count)).unwrap_or(json);
    }
    choices.row("repeat", 0);
    if choices.chance("repeat", 4) {
        json = repeat::mark(&json, &mut |label, count| choices.below(label, count)).unwrap_or(json);
    }
    json
}

/// `json` with any provider's word as its stop reason, if it has one.
fn with_stop_reason(choices: &mut Choices<'_>, json: &str) -> Option<String> {
    let document = Document::parse(json).ok()?;
    let is_stop = |site: &tree::Site<'_>| {
        ["stopReason", "stop_reason", "finish_reason"].iter().any(|key| site.key.is(key))
    };
    let site = tree::sites(document.root()).into_iter().find(is_stop)?;
    let words = reference::stop::words();
    let word = words[choices.vary("stop reason", words.len())];
    let word = match choices.vary("spelling", 4) {
        0 | 1 => word.to_owned(),
        2 => word.replace('_', choices.one_of("separator", ["-", " ", ".", ""])),
        _ => {
            choices.one_of("enum", ["FinishReason.", "StopReason."]).to_owned()
                + &word.to_uppercase()
        }
    };
    tree::apply(json, vec![site.replace(json!(word).to_string())])
}

/// A message by the grammar's `rule`, mostly with one fault.
fn message(choices: &mut Choices<'_>, rule: &str) -> String {
    let fault = choices.pick("fault", &[2, 5, 3, 2]);
    let (mut json, aim) = grammar::write(choices, rule, fault == 1);
    if fault == 2 {
        json = spoiled(choices, &json, aim).unwrap_or(json);
    }
    if fault != 1 && choices.chance("other stop reason", 60) {
        json = with_stop_reason(choices, &json).unwrap_or(json);
    }
    if fault == 3 { mutated(choices, json) } else { json }
}

/// `json` with a value at its `aim` left out, or of another type.
fn spoiled(choices: &mut Choices<'_>, json: &str, aim: Range<usize>) -> Option<String> {
    let document = Document::parse(json).ok()?;
    let sites = tree::sites(document.root());
    let inside: Vec<_> = sites.iter().filter(|site| aim.contains(&site.value.offset())).collect();
    let site = inside.get(choices.vary("value", inside.len())).copied();
    let site = site.or_else(|| sites.iter().rfind(|site| site.value.offset() < aim.start))?;
    let odd = ODD.get(choices.vary("type", ODD.len() + 4));
    tree::apply(json, vec![odd.map_or_else(|| site.remove(json), |&odd| site.replace(odd))])
}

fn damaged_json(choices: &mut Choices<'_>) -> String {
    let mut json = match choices.vary("json", 8) {
        7 => message(choices, "Params"),
        _ => grammar::write(choices, "Json", false).0,
    };
    // Strings are read 64 bytes at a time, and the end of a text in other ways.
    while let Some(at) = json.find('…') {
        let longest = choices.one_of("longest", [4, 20, 70, 270]);
        let filler = choices.one_of("filler", ["a", "a", " !#", "é"]).chars().cycle();
        json.replace_range(
            at..at + '…'.len_utf8(),
            &String::from_iter(filler.take(choices.vary("length", longest))),
        );
    }
    if choices.chance("deep", 10) {
        let levels = 124 + choices.vary("levels", 5);
        json = ["[".repeat(levels), json, "]".repeat(levels)].concat();
    }
    for _ in 0..choices.pick("edits", &[4, 3, 1]) {
        choices.row("edit", 0);
        let at = json.floor_char_boundary(choices.vary("at", json.len() + 1));
        match choices.pick("edit", &[6, 1, 1]) {
            0 => json.insert_str(at, choices.one_of("fragment", FRAGMENTS)),
            1 => json.replace_range(at..json.ceil_char_boundary(at + 1), ""),
            _ => json.truncate(at),
        }
    }
    json
}

fn policy(choices: &mut Choices<'_>) -> String {
    const SETTINGS: [&str; 10] = [
        "version = 1",
        "version = 2",
        "name = 'n'",
        "owner = 'o'",
        "audit_payloads = true",
        "audit_payloads = false",
        "extra_stop_reasons = ['done']",
        "sensitive.patterns = ['pin', 'code7']",
        "sensitive.pattern = []",
        "names = 'n'",
    ];
    let budget = json!(Budget::default());
    let ceilings: Vec<_> =
        Value::as_object(&budget).into_iter().flat_map(|budget| budget.keys()).collect();
    let mut file = String::new();
    for _ in 0..1 + choices.vary("lines", 4) {
        let line = match ceilings.get(choices.vary("key", ceilings.len() + 8)) {
            Some(key) => {
                let value =
                    choices.one_of("value", ["7", "1", "0", "300000", "5000000000", "-1", "'7'"]);
                format!("budget.{key} = {value}")
            }
            None => choices.one_of("setting", SETTINGS).into(),
        };
        file += &line;
        file.push('\n');
    }
    file
}

/// Choices for a target that reads its bytes as such. Zeros make a run that goes well.
fn bytes(choices: &mut Choices<'_>) -> Vec<u8> {
    let length = 16 << choices.vary("length", 5);
    (0..length).map(|_| choices.vary("byte", 400).saturating_sub(144) as u8).collect()
}

fn even_bytes(choices: &mut Choices<'_>) -> Vec<u8> {
    (0..48).map(|_| choices.vary("byte", 256) as u8).collect()
}
