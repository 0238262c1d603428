//! Holds the audit to itself, however a session is read, and to the reference model.
//!
//! An input is a log with one JSON-RPC message a line.

use std::collections::BTreeSet;

use samploop::{
    Policy,
    admit::{Context, Party, Rule},
    protocol::{Document, Revision, SAMPLING_METHOD},
};
use serde_json::Value;

use super::{
    Verdict, reference,
    transcript::{STRICT, is_shadowed, may_be_credential},
    violation::ensure,
};
use crate::judge::wire::{Audit, Finding, Stop};

/// The rules that one request can break whatever came before it, and whoever it goes to.
const OF_ONE_REQUEST: &[Rule] = &[
    Rule::MalformedMessage,
    Rule::WrongRole,
    Rule::DuplicateToolUseId,
    Rule::EmptyToolUseId,
    Rule::ReusedToolUseId,
    Rule::MixedToolResult,
    Rule::MissingToolResult,
    Rule::UnexpectedToolResult,
    Rule::DuplicateToolResult,
    Rule::ResultBudget,
    Rule::SensitiveData,
];

/// Everything that an audit says of a session.
#[derive(Debug, PartialEq)]
struct Report {
    findings: Vec<Finding>,
    /// For each line, whether it was recognised, unless it is not JSON.
    recognised: Vec<Option<bool>>,
    stop: Option<Stop>,
}

pub(super) fn check(bytes: &[u8]) -> Verdict {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(()) };
    let lines: Vec<_> = text.lines().collect();
    let messages: Vec<Value> =
        lines.iter().map(|line| serde_json::from_str(line).unwrap_or_default()).collect();
    let mut audit = Audit::new(STRICT.clone());
    let mut read = |senders: &[Party], as_text| read(&mut audit, &lines, senders, as_text);

    // One audit reads them all, so this also shows that `finish` leaves nothing behind.
    let plain = read(&[], false);
    same("observe_text", &plain, &read(&[], true))?;
    let mut senders = senders(&messages);
    let certain = senders.len();
    senders.extend(
        lines.iter().skip(certain).map(|line| [Party::Server, Party::Client][line.len() % 2]),
    );
    let directed = read(&senders, false);
    same("observe_text", &directed, &read(&senders, true))?;
    let until_unsure = |report: &Report| {
        let findings = report.findings.iter().filter(|finding| finding.line < certain as u64);
        Report { findings: findings.cloned().collect(), recognised: Vec::new(), stop: None }
    };
    same("directions", &until_unsure(&plain), &until_unsure(&directed))?;
    // From a message that the audit refuses, as when sessions overlap, there is no verdict to check.
    let is_refused =
        |(line, seen): (&&str, &Option<bool>)| seen.is_none() && Document::parse(line).is_ok();
    let judged = lines.iter().zip(&plain.recognised).position(is_refused).unwrap_or(lines.len());
    consistent(&lines[..judged], &plain.findings, &STRICT)
}

fn read(audit: &mut Audit, lines: &[&str], senders: &[Party], as_text: bool) -> Report {
    let mut observe =
        |(index, line): (usize, &&str)| match (index as u64, senders.get(index).copied()) {
            (number, from) if as_text => audit.observe_text(number, from, line).ok(),
            (number, from) => audit.observe(number, from, Document::parse(line).ok()?.root()).ok(),
        };
    let recognised = lines.iter().enumerate().map(&mut observe).collect();
    Report { findings: audit.findings().collect(), recognised, stop: audit.finish() }
}

fn same(with: &str, one: &Report, other: &Report) -> Verdict {
    let only = |one: &Report, other: &Report| {
        one.findings.iter().find(|finding| !other.findings.contains(finding)).cloned()
    };
    let tell = |one: &Report, other| match only(one, other) {
        Some(finding) => format!("{finding:?}"),
        None => format!(
            "{} findings, stop {:?}, recognised {:?}",
            one.findings.len(),
            one.stop,
            one.recognised
        ),
    };
    ensure!(one == other, "audit-differs": with, "without {with}: {}\nwith {with}: {}", tell(one, other), tell(other, one));
    Ok(())
}

/// Who sent each message, up to the first of which a reader could be unsure.
fn senders(messages: &[Value]) -> Vec<Party> {
    let mut unanswered: Vec<&Value> = Vec::new();
    let mut senders = Vec::new();
    let asker = |request: &Value| {
        if request["method"] == SAMPLING_METHOD { Party::Server } else { Party::Client }
    };
    for message in messages.iter().take_while(|message| message["jsonrpc"] == "2.0") {
        let (method, result) = (message["method"].as_str(), &message["result"]);
        let cancels = method == Some("notifications/cancelled") && message.get("id").is_none();
        let id = if cancels { &message["params"]["requestId"] } else { &message["id"] };
        let requests: Vec<_> = unanswered.iter().filter(|request| request["id"] == *id).collect();
        // A log may start mid-session, so an answer has to look like one to its request.
        let sampled = ["role", "model", "stopReason"].iter().any(|key| result.get(key).is_some());
        let fits = |request: &Value| match request["method"].as_str() {
            _ if message.get("result").is_none() => message.get("error").is_some(),
            Some(SAMPLING_METHOD) => sampled,
            Some("tools/call") => {
                !sampled && (result["content"].is_array() || result.get("resultType").is_some())
            }
            _ => !sampled,
        };
        let is_new = requests.iter().all(|request| asker(request) != asker(message));
        let sender = match (method, &requests[..]) {
            (Some("notifications/initialized"), _) if message.get("id").is_none() => Party::Client,
            _ if !id.is_string() && !id.is_i64() => break,
            (_, [request]) if cancels => asker(request),
            (Some(SAMPLING_METHOD | "tools/call" | "tools/list" | "server/discover"), _)
                if is_new =>
            {
                asker(message)
            }
            (Some("initialize"), _) if unanswered.is_empty() => Party::Client,
            (None, [request]) if fits(request) && asker(request) == Party::Server => Party::Client,
            (None, [request]) if fits(request) => Party::Server,
            _ => break,
        };
        match method {
            None => unanswered.retain(|request| request["id"] != *id),
            Some(_) => unanswered.extend(message.get("id").map(|_| message)),
        }
        senders.push(sender);
    }
    senders
}

/// Whether `findings`, numbered from line 0, say of each sampling request what the reference model
/// does. A fault in a history that is repeated need only be reported the first time.
pub fn consistent(lines: &[&str], findings: &[Finding], policy: &Policy) -> Verdict {
    let mut reported = BTreeSet::new();
    for (number, line) in (0..).zip(lines) {
        let Ok(document) = Document::parse(line) else { continue };
        let (message, here) =
            (document.root(), findings.iter().filter(|finding| finding.line == number));
        reported.extend(here.clone().map(|finding| finding.rule));
        let embedded =
            message.get("result").get("inputRequests").members().map(|(_, request)| request);
        for request in
            embedded.chain([message]).filter(|request| request.get("method").is(SAMPLING_METHOD))
        {
            let params = request.get("params");
            let broken = |revision| {
                let context = Context { revision, capabilities: None, policy: Some(policy) };
                reference::request(&params.to_value(), &context)
            };
            // 2025-11-25 has the strictest types, and an unknown revision the loosest.
            let (at_most, at_least) = (broken(Some(Revision::V2025_11_25)), broken(None));
            let inside = |finding: &&Finding| {
                (params.offset() + 1..params.offset() + params.raw().len())
                    .contains(&finding.offset)
            };
            for Finding { rule, level, offset, pointer, party, .. } in here.clone().filter(inside) {
                let unfounded = *party == Party::Server
                    && OF_ONE_REQUEST.contains(rule)
                    && !at_most.contains(&(*rule, *level));
                let unseen = || match rule {
                    Rule::SensitiveData => may_be_credential(message, *offset),
                    _ => is_shadowed(message, *offset),
                };
                ensure!(!unfounded || unseen(), "false-alarm": rule, "the audit reports {rule} ({level}) at {pointer:?} of line {}, and the reference model does not", number + 1);
            }
            if request.offset() == message.offset()
                && message.fields(["jsonrpc", "id"]).iter().all(|field| field.exists())
            {
                for (rule, _) in at_least {
                    ensure!(reported.contains(&rule), "false-pass": rule, "the reference model finds {rule} on line {}, and the audit does not", number + 1);
                }
            }
        }
    }
    Ok(())
}
