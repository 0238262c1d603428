//! Inputs for the fuzz targets, made from choices alone.

use samploop::{
    Budget,
    machine::Usage,
    protocol::Document,
    provider::{Api, Incoming, Outgoing},
};
use serde_json::{Value, json};

use super::{parts, stored};
use crate::{
    actors::mutate::{tree, with_more_fields},
    conformance,
    engine::choice::Choices,
    fuzz::{
        Input, MACHINE, PARSERS, PROVIDER, STATE, TRANSCRIPT, Target, mutate, reference, repeat,
    },
    mark::Mark,
};

const MENU: [(Mark, u32); 11] = [
    (Mark::OddTranscript, 14),
    (Mark::OddTranslation, 3),
    (Mark::OddJson, 3),
    (Mark::OddPolicy, 1),
    (Mark::OddEvents, 4),
    (Mark::DamagedState, 1),
    (Mark::StoredInput, 18),
    (Mark::OddCatalog, 1),
    (Mark::OddSecret, 4),
    (Mark::OddResponse, 2),
    (Mark::LongOutage, 1),
];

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

pub(super) fn choose(choices: &mut Choices<'_>) -> Option<(Target, Vec<u8>)> {
    Some(match choices.fault("input", 40, &MENU)? {
        Mark::OddTranscript => (TRANSCRIPT, transcript(choices).into()),
        Mark::OddTranslation => (PROVIDER, translation(choices).into()),
        Mark::OddJson => (PARSERS, damaged_json(choices).into()),
        Mark::OddPolicy => (PARSERS, policy(choices).into()),
        Mark::OddEvents => (MACHINE, bytes(choices)),
        Mark::DamagedState => (STATE, bytes(choices)),
        Mark::StoredInput => from_corpus(choices),
        Mark::OddCatalog => (parts::CATALOG, even_bytes(choices)),
        Mark::OddSecret => (parts::REDACTION, even_bytes(choices)),
        Mark::OddResponse => (parts::ENDPOINT, even_bytes(choices)),
        _ => (parts::OUTAGE, even_bytes(choices)),
    })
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
    if choices.chance("other stop reason", 20) {
        json = with_stop_reason(choices, &json).unwrap_or(json);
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
        2 => word.replace('_', "-"),
        _ => {
            choices.one_of("enum", ["FinishReason.", "StopReason."]).to_owned()
                + &word.to_uppercase()
        }
    };
    tree::apply(json, vec![site.replace(json!(word).to_string())])
}

fn transcript(choices: &mut Choices<'_>) -> String {
    let revision =
        choices.one_of("revision", ["2025-11-25", "2026-07-28", "2025-11-25", "2025-06-18"]);
    let capabilities = match choices.pick("capabilities", &[12, 2, 1, 1]) {
        0 => json!({ "sampling": { "tools": {} } }),
        1 => json!({ "sampling": { "context": {}, "tools": {} } }),
        2 => json!({ "sampling": {} }),
        _ => json!({}),
    };
    let (strict, cut) = (choices.chance("strict", 40), choices.vary("cut", 5));
    let [params, result] = conformance::exchange(choices);
    let input = json!({
        "protocolVersion": revision, "capabilities": capabilities, "strict": strict, "cut": cut,
        "params": params, "result": result,
    });
    mutated(choices, input.to_string())
}

/// A request or a reply, as sampling has it or in a provider's format.
fn translation(choices: &mut Choices<'_>) -> String {
    let (api, form) = (choices.one_of("api", Api::ALL), choices.vary("form", 4));
    let [params, result] = conformance::exchange(choices).map(|message| message.to_string());
    let request = || {
        let params = Document::parse(&params).ok()?;
        Some(Outgoing::new(api, "m", params.root()).ok()?.body)
    };
    let response = || {
        let body = request()?;
        let incoming = Incoming::read(api, Document::parse(&body).ok()?.root());
        let usage = Usage { input_tokens: 70, output_tokens: 5 };
        incoming.respond(Document::parse(&result).ok()?.root(), usage).ok()
    };
    let json = match form {
        0 => None,
        1 => Some(result.clone()),
        2 => request(),
        _ => response(),
    };
    mutated(choices, json.unwrap_or(params))
}

fn damaged_json(choices: &mut Choices<'_>) -> String {
    let [params, _] = conformance::exchange(choices);
    let mut json = mutated(choices, params.to_string());
    if choices.chance("deep", 10) {
        let levels = 118 + choices.vary("levels", 12);
        json = ["[".repeat(levels), json, "]".repeat(levels)].concat();
    }
    for _ in 0..choices.pick("edits", &[1, 4, 2]) {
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
