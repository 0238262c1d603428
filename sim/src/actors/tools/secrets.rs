//! The credentials that tools put in their results, and what only looks like one.
//!
//! Judges learn from here what must be redacted. They never ask the library's redactor.

use std::{borrow::Cow, ops::Range};

use samploop::Policy;

/// Stands early in everything that must not leave the server, so that even half of it shows.
pub(crate) const SECRET_MARK: &str = "S3CR3TXX";

/// The stock policy's own pattern, which [`OF_OWN_PATTERN`] need.
pub(crate) const SECRET_PATTERN: &str = r#"pin "S3CR3TXX[0-9]{4}|XX[0-9]{10} tail"#;

/// What must stay before a secret, the secret, and what must stay after it.
pub(crate) type Planted = [&'static str; 3];

/// Saved failures hold these, so none may change.
pub(crate) const COMMON: [Planted; 30] = [
    ["", "AKIAS3CR3TXX00000000", ""],
    ["", "ghp_S3CR3TXX0000000000000000000000000000", ""],
    ["", "sk-ant-S3CR3TXX000000000000", ""],
    ["Bearer ", "S3CR3TXX000000000000", ""],
    ["://app:", "S3CR3TXX", "@"],
    ["", "-----BEGIN PRIVATE KEY-----\nS3CR3TXX\n-----END PRIVATE KEY-----", ""],
    ["", "hf_S3CR3TXX00000000000000000000000000", ""],
    ["", "xoxb-S3CR3TXX-000000000000", ""],
    ["", "sk_live_S3CR3TXX00000000", ""],
    ["", "eyJS3CR3TXX.eyJ00000000.00000000000000000000", ""],
    ["DB_PASSWORD=", "S3CR3TXX", ""],
    ["export PGPASSWORD='", "S3CR3TXX!*", "'"],
    ["SECRET_KEY_BASE=", "S3CR3TXX00000001", ""],
    ["GH_PAT=", "S3CR3TXX00000002", ""],
    ["Api_Key   =  ", "S3CR3TXX00000003", ""],
    ["{\"client_secret\": \"", "S3CR3TXX", "\"}"],
    [r#"{\"accessToken\":\""#, "S3CR3TXX", r#"\"}"#],
    ["{\"name\":\"DB_PASSWORD\",\"value\":\"", "S3CR3TXX", "\"}"],
    ["db:\n  password: ", "S3CR3TXX", "\n"],
    ["<password>", "S3CR3TXX", "</password>"],
    ["Server=db;Pwd=", "S3CR3TXX", ";Encrypt=true"],
    ["X-API-Key: ", "S3CR3TXX00000004", ""],
    ["authorization: basic ", "S3CR3TXX00000005", ""],
    ["Cookie: theme=dark; sid=", "S3CR3TXX00000006", "; lang=en"],
    ["https://example.com/?token=", "S3CR3TXX00000007", "&page=2"],
    ["https://hooks.slack.com/services/", "S3CR3TXX/B0/00000000", ""],
    ["deploy --api-key=", "S3CR3TXX", ""],
    ["deploy --password ", "S3CR3TXX", " --force"],
    ["curl -u app:", "S3CR3TXX", ""],
    ["IDENTIFIED BY '", "S3CR3TXX", "';"],
];

pub(super) const OF_OWN_PATTERN: [Planted; 2] = [
    // Two patterns match parts of this one, and overlap.
    ["", "glpat-000000000000S3CR3TXX0000000000 tail", ""],
    // Escaping hides this one from its pattern.
    ["", "pin \"S3CR3TXX1234", ""],
];

/// These must reach the model as they are.
pub(crate) const LOOK_ALIKES: [&str; 16] = [
    "https://help.example.com/helpdesk-admin-getting-started-guide",
    "task-proj-migrate-billing-to-postgres",
    "network_test_ConnectionTimeoutRetries",
    "docker://alpine:3.18@sha256:4bcff63911fcb4448bd4fdacec207030",
    "postgres://${USER}:${PASSWORD}@db/shop",
    "a key starts with -----BEGIN PRIVATE KEY----- and a line break",
    "Qk7vAIzaB3xT9mPw2LrY5nHc8ZdF1gJs6VeU0oKi4aXq7Wb",
    "API_KEY=<your key>",
    "DB_PASSWORD=${DB_PASSWORD}",
    "PASSWORD_FILE=/run/secrets/db1",
    "password = request.form[\"password\"]",
    "{\"password\": null, \"max_tokens\": 100000}",
    "{\"nextPageToken\": \"Qk7vB3xT9mPw2LrY5nHc\"}",
    "Authorization: Bearer $TOKEN",
    "ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
    "To reset your password: open the settings.",
];

/// What must become of a tool's `text`: a mark stands for each secret that was planted in it, and
/// for each match of a pattern that `policy` states.
pub(crate) fn concealed<'a>(text: &'a str, policy: &Policy) -> Cow<'a, str> {
    let matches = policy.redactor.patterns().iter().flat_map(|pattern| pattern.find_iter(text));
    let mut spans: Vec<_> = matches.filter(|it| !it.is_empty()).map(|it| it.range()).collect();
    if text.contains(SECRET_MARK) {
        spans.extend(COMMON.iter().chain(&OF_OWN_PATTERN).flat_map(|it| places(text, it)));
    }
    covered(text, spans)
}

/// `text` with one mark for each group of `spans` that overlap.
pub(crate) fn covered(text: &str, mut spans: Vec<Range<usize>>) -> Cow<'_, str> {
    if spans.is_empty() {
        return text.into();
    }
    spans.sort_by_key(|span| span.start);
    let (mut clean, mut done) = (String::new(), 0);
    for span in spans {
        if span.start >= done {
            clean += &text[done..span.start];
            clean += "[redacted]";
        }
        done = done.max(span.end);
    }
    (clean + &text[done..]).into()
}

fn places(text: &str, planted: &Planted) -> Vec<Range<usize>> {
    let [before, secret, _] = planted;
    let whole = planted.concat();
    let starts = text.match_indices(&whole).map(|(at, _)| at + before.len());
    starts.map(|start| start..start + secret.len()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_redactor_takes_out_what_was_planted_and_nothing_else() {
        let mut policy = Policy::default();
        policy.redactor = samploop::policy::Redactor::new([SECRET_PATTERN]).unwrap();
        for planted @ [before, _, after] in COMMON.iter().chain(&OF_OWN_PATTERN) {
            let text = format!("a {} b", planted.concat());
            let expected = format!("a {before}[redacted]{after} b");
            assert_eq!(concealed(&text, &policy), expected);
            assert_eq!(policy.redactor.redact(&text), expected);
        }
        for text in LOOK_ALIKES {
            assert_eq!(policy.redactor.redact(text), text);
        }
    }
}
