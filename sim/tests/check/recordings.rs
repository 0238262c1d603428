//! Recordings of provider traffic, and what recorders do to MCP's.

use samploop::admit::Rule;
use samploop_sim::audit::{Stop, Unjudged};
use serde_json::{Value, json};

use crate::wire::*;

const URL: &str = "https://api.openai.com/v1/chat/completions";

fn body(answered: &str) -> Value {
    let call =
        json!({"id": "a", "type": "function", "function": {"name": "sum", "arguments": "{}"}});
    json!({"model": "gpt-4o", "messages": [
        {"role": "user", "content": "Grüße\n"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": answered, "content": "5"},
    ]})
}

/// One exchange, as each recorder may write it, with that recorder's name.
fn recordings(url: &str, body: &Value, status: u16) -> Vec<(&'static str, String)> {
    let (text, yaml) = (body.to_string(), |value: &Value| yaml_serde::to_string(value).unwrap());
    let base64 = base64_simd::STANDARD.encode_to_string(&text);
    let exchange = |body| {
        let request = with(json!({"method": "post", "uri": url}), body);
        json!([{"request": request, "response": {"status": {"code": status}}}])
    };
    let python = |body| json!({"interactions": exchange(body), "version": 1});
    let ruby = |body| json!({"http_interactions": exchange(json!({"body": body})), "recorded_with": "VCR"});
    let page = json!({"request": {"method": "GET", "url": "https://example.com"}});
    let request = json!({"method": "POST", "url": url, "postData": {"text": text}});
    let entries = json!([page, {"request": request, "response": {"status": status}}]);
    let har = json!({"log": {"creator": {"name": "x"}, "entries": entries, "version": "1.2"}});
    vec![
        ("VCR.py", yaml(&python(json!({"body": text})))),
        ("VCR.py", yaml(&python(json!({"parsed_body": body})))),
        (
            "VCR.py",
            yaml(&python(json!({"body": "B"})))
                .replace(": B", &format!(": !!binary |\n      {base64}")),
        ),
        ("VCR.py", format!("{:#}", python(json!({"body": text})))),
        ("Ruby VCR", format!("---\n{}", yaml(&ruby(json!({"string": text}))))),
        ("Ruby VCR", ruby(json!({"base64_string": base64})).to_string()),
        ("HAR", format!("{har:#}")),
        ("HAR", har.to_string()),
    ]
}

#[test]
fn a_recorded_status_outranks_the_rules() {
    let faults = [Rule::MissingToolResult, Rule::UnexpectedToolResult];
    for (url, answered, status, rules, stop, overruled) in [
        (URL, "a", 200, &[][..], None, 0),
        (URL, "b", 200, &[], None, 2),
        (URL, "a", 400, &[], Some(Stop::ProviderError), 0),
        (URL, "a", 0, &[], Some(Stop::ProviderError), 0),
        (URL, "b", 400, &faults, Some(Stop::ProviderError), 0),
        ("http://localhost/proxy", "b", 400, &faults, Some(Stop::ProviderError), 0),
    ] {
        for (recorder, file) in recordings(url, &body(answered), status) {
            for saved in
                [format!("\u{feff}{}", file.replace('\n', "\r\n")), file.replace('\n', "\r"), file]
            {
                let judged = judge(&saved);
                let found: Vec<_> = judged.findings.iter().map(|found| found.rule).collect();
                assert_eq!((&found[..], judged.problems), (rules, vec![]), "{saved}");
                assert_eq!((judged.summary.stop, judged.summary.overruled), (stop, overruled));
                assert!(judged.summary.format.unwrap().starts_with(recorder), "{saved}");
            }
        }
    }
}

#[test]
fn a_recording_without_its_bodies_or_its_end_has_no_verdict() {
    for (_, file) in recordings(URL, &Value::Null, 200) {
        let judged = judge(file.replace("null", "gone").replace("bnVsbA==", ""));
        assert!(!judged.problems.is_empty(), "{file}");
    }
    for (_, file) in recordings(URL, &body("b"), 400) {
        for cut in (0..file.len()).filter(|&cut| file.is_char_boundary(cut)) {
            let judged = judge(&file[..cut]);
            let passes = judged.problems.is_empty() && judged.findings.is_empty();
            assert!(!passes || judged.summary.messages == 0, "{}", &file[..cut]);
        }
    }
}

#[test]
fn another_services_messages_are_no_request() {
    for (_, file) in recordings("https://example.com/1/messages", &json!({"content": "Hi"}), 200) {
        let judged = judge(file.replace("\nversion", "\n\"version\""));
        assert_eq!((judged.summary.messages, judged.problems), (0, vec![]), "{file}");
    }
}

#[test]
fn an_alias_may_name_an_earlier_entry_but_not_fill_memory() {
    let entry = |body: &str| format!("- request: {{method: POST, uri: '{URL}', body: {body}}}\n");
    let shared = [entry(&format!("&one {}", body("b"))), entry("*one")].concat();
    let lines = judge(format!("interactions:\n{shared}")).findings.into_iter().map(|it| it.line);
    assert_eq!(lines.collect::<Vec<_>>(), [2, 2, 3, 3]);

    let doubling: String =
        (0..40).map(|n| format!("  k{n}: &a{} [*a{n}, *a{n}]\n", n + 1)).collect();
    let judged = judge(format!("interactions:\n- k: &a0 text\n{doubling}"));
    assert!(judged.problems[0].cause.contains("alias"), "{:?}", judged.problems);
}

#[test]
fn what_mcp_vcr_replaced_is_held_against_nobody() {
    let image = |data| user(json!({"type": "image", "mimeType": "image/jpeg", "data": data}));
    let run = |n| {
        let uses = [with(tool_use("a"), json!({"input": {"n": n}}))];
        vec![ask(1, &[]), reply(1, json!(uses)), ask(2, &uses)]
    };
    let mut secret_property = ask(1, &[]);
    secret_property["params"]["tools"][0]["inputSchema"]["properties"]["token"] =
        json!("<REDACTED_token>");
    let recorded = |messages: &[Value]| {
        let entries = messages.iter().map(|message| {
            let direction = if message["method"].is_null() { "c2s" } else { "s2c" };
            json!({"t": 1, "dir": direction, "payload": message})
        });
        judge(lines(&entries.collect::<Vec<_>>()))
    };
    for log in
        [vec![sample(1, params(&[image("<PATH>")]))], run("<REDACTED>"), vec![secret_property]]
    {
        let judged = recorded(&log);
        assert_eq!(judged.findings, [], "{}", lines(&log));
        assert!(judged.summary.unjudged.contains(&Unjudged::Redacted));
    }
    for log in [vec![sample(1, params(&[image("<PATH>"), image("<x>")]))], run("one")] {
        assert_eq!(recorded(&log).findings.len(), 1, "{}", lines(&log));
    }
}
