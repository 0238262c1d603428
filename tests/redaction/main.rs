//! Redaction takes credentials out, and leaves all else as it is.

#![allow(clippy::unwrap_used)]

#[path = "../../sim/src/fuzz/seeded/parts/credentials.rs"]
mod credentials;
mod shapes;
mod survey;

use proptest::test_runner::TestRunner;
use samploop::{
    Policy,
    admit::{self, Context, Rule},
    policy::Redactor,
    protocol::Document,
};
use serde_json::{Value, json};

use crate::credentials::{HARMLESS, WRAPPERS};

/// Texts with one secret, each beside what must become of it.
fn examples() -> Vec<(String, String)> {
    let mut runner = TestRunner::deterministic();
    let of_shape = |shape: shapes::Shape| {
        let secrets = shape.secrets(4, &mut runner).into_iter();
        secrets.map(move |secret| (shape.around(&secret), shape.around("[redacted]")))
    };
    shapes::known().into_iter().flat_map(of_shape).collect()
}

#[test]
fn only_the_secret_goes() {
    let redactor = Redactor::default();
    let mut wrong = Vec::new();
    for (text, expected) in examples() {
        for wrap in WRAPPERS {
            let (text, expected) = (wrap(&text), wrap(&expected));
            let clean = redactor.redact(&text);
            if clean != expected || !redactor.finds(&text) || redactor.finds(&clean) {
                wrong.push(format!("{text}\n  -> {clean}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn what_only_looks_like_a_secret_stays() {
    let redactor = Redactor::default();
    let texts = HARMLESS.lines().flat_map(|line| WRAPPERS.map(|wrap| wrap(line)));
    let changed: Vec<_> = texts.filter(|text| redactor.redact(text) != *text).collect();
    assert!(changed.is_empty(), "{changed:#?}");
}

#[test]
fn encoded_data_stays() {
    let (redactor, mut runner) = (Redactor::default(), TestRunner::deterministic());
    for form in ["@{3000}", "[A-Za-z0-9+/]{3000}", r"(@{76}\n){40}", r"(%{64}  [a-z]{8}\n){40}"] {
        for text in shapes::draw(form, 20, &mut runner) {
            assert_eq!(redactor.redact(&text), text);
        }
    }
}

/// Otherwise `check` would blame the loop for a result that it had redacted and cut.
#[test]
fn no_cut_makes_a_credential() {
    let redactor = Redactor::default();
    let clean = examples().into_iter().step_by(4).map(|(_, clean)| clean);
    for text in clean.chain(HARMLESS.lines().map(str::to_owned)) {
        for (at, _) in text.char_indices() {
            let cut = format!("{}[truncated]", &text[..at]);
            assert!(!redactor.finds(&cut), "{cut}");
        }
    }
}

#[test]
fn a_token_is_found_after_an_escape() {
    let token = &shapes::draw("ghp_#{36}", 1, &mut TestRunner::deterministic())[0];
    for before in [r"a\n", r"\u0022", "a%20", "\x1b[1;32m", "-", "é", "a."] {
        let clean = Redactor::default().redact(&format!("{before}{token}.")).into_owned();
        assert_eq!(clean, format!("{before}[redacted]."));
    }
}

#[test]
fn a_coloured_name_is_found_inside_json() {
    let [text, clean] = ["hunter2", "[redacted]"]
        .map(|value| json!(format!("\x1b[32mDB_PASSWORD\x1b[0m={value}")).to_string());
    assert_eq!(Redactor::default().redact(&text), clean);
}

#[test]
fn json_stays_json_and_no_text_panics() {
    let redactor = Redactor::default();
    let words = "password|API_KEY|token|Cookie|curl -u |://|sig=|value|Bearer |§h|#{9}|#{24}";
    let signs = r#"-----BEGIN PRIVATE KEY-----|[-=:;,&<>/"' é\\\n(]|[=:"']"#;
    let form = format!("({words}|{signs}|{signs}){{1,14}}");
    for text in shapes::draw(&form, 3000, &mut TestRunner::deterministic()) {
        let text = text.replace('§', "@");
        assert!(redactor.redact(&text) != text || !redactor.finds(&text), "{text}");
        let json = json!({ "password": 12345678, "out": text, "secret": text }).to_string();
        let clean = redactor.redact(&json);
        assert!(serde_json::from_str::<Value>(&clean).is_ok(), "{json}\n  -> {clean}");
    }
}

#[test]
fn admission_points_at_a_named_secret_in_structured_content() {
    let key = &shapes::draw("#{24}", 1, &mut TestRunner::deterministic())[0];
    let structured = json!({ "account": { "api_key": key, "id": key, "password": null } });
    let params = json!({ "maxTokens": 1, "messages": [
        { "role": "assistant", "content": { "type": "tool_use", "id": "a", "name": "t", "input": {} } },
        { "role": "user", "content": { "type": "tool_result", "toolUseId": "a", "content": [], "structuredContent": structured } },
    ] });
    let (params, policy) = (params.to_string(), Policy::default());
    let params = Document::parse(&params).unwrap();
    let context = Context { policy: Some(&policy), ..Context::default() };
    let findings = admit::request(params.root(), &context);
    let found: Vec<_> =
        findings.iter().map(|it| (it.rule, params.root().pointer_to(it.offset))).collect();
    let pointer = "/messages/1/content/structuredContent/account/api_key";
    assert_eq!(found, [(Rule::SensitiveData, pointer.into())]);
}

/// It would take minutes to read the rest of the text again from each repeat.
#[test]
fn a_long_run_of_near_misses_is_read_once() {
    for unit in ["ya29.theserverisreadyintheeast.", "glpat-xxxxxxxxxxxxxxxxxxxxxxxxx."] {
        let text = unit.repeat(10_000);
        assert!(!Redactor::default().finds(&text));
    }
}

#[test]
fn a_generated_password_may_hold_any_sign() {
    let (redactor, mut runner) = (Redactor::default(), TestRunner::deterministic());
    let passwords = shapes::draw(r"(#|#|[!$&()*+,./:;<=>?\[\]^_{|}~-]){16}", 1000, &mut runner);
    for place in [
        "DB_PASSWORD=§",
        "password: §",
        "user: ann password: § ",
        "postgres://app:§@db/shop",
        r#"{"password":"§"}"#,
        "define('DB_PASSWORD', '§');",
        "\x1b[32mDB_PASSWORD\x1b[0m=§",
    ] {
        let is_caught = |password: &&String| {
            !redactor.redact(&place.replace('§', password)).contains(&password[6..14])
        };
        let caught = passwords.iter().filter(is_caught).count();
        println!("{caught} of 1000 in {place:?}");
        assert!(caught >= 850, "{caught} of 1000 in {place}");
    }
}
