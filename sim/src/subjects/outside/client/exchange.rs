//! Sends a client one request, and sees what it does.

use std::time::Duration;

use anyhow::Context;
use samploop::{
    admit::Party,
    protocol::{Document, Envelope, Json, SAMPLING_METHOD, WriteJson},
};

use super::{
    Script,
    process::{ClientProcess, Next},
    verdict,
};
use crate::{
    actors::{client::response, request::Request},
    engine::{Event, Lane, Trial, Violation},
    judge::{Invariant, wire::is_denial},
    subjects::outside::process::excerpt,
};

/// The key of the request, on 2026-07-28.
const KEY: &str = "sample";

pub(super) enum Reaction {
    Accepted,
    /// By its user or its policy, which is always its right.
    Denied,
    /// The fault that this is, if the request was harmless and the client fresh.
    Refused(Violation),
}

pub(super) fn exchange(
    process: &mut ClientProcess,
    step: &Script,
    patience: Duration,
) -> anyhow::Result<(Trial<Script>, Reaction)> {
    let (request, open) = (&step.action, process.call.clone().context("no call")?);
    let (call, is_stateless) = (Document::parse(&open.text)?, open.peer.revision.is_stateless());
    // From 0, which some take for no id.
    let quote = if request.string_id { "\"" } else { "" };
    let id = format!("{quote}{}{quote}", process.asked);
    let message = write(request, &id, call.root());
    process.send(message.clone());
    let digest = twox_hash::XxHash3_64::oneshot(serde_json::to_string(request)?.as_bytes());
    let mut trial =
        Trial { script: step.clone(), sampling_requests: 1, digest, ..Trial::default() };
    trial.input(Event::message(Party::Server, message).marked(step.marks.clone()));

    let mut faults = Vec::new();
    let reaction = match process.next(patience)? {
        Next::Response(text) if !is_stateless => {
            trial.output(Event::message(Party::Client, text.clone()));
            let document = Document::parse(&text)?;
            let Envelope { id: answered, result, error, .. } = Envelope::read(document.root());
            if result.exists() {
                faults = verdict::sampled(request, open.peer, result)?;
                faults.extend((answered.raw() != id).then(verdict::misnumbered));
                Reaction::Accepted
            } else if is_denial(error) {
                Reaction::Denied
            } else {
                refused(&excerpt(error.get("message").raw()))
            }
        }
        Next::Call(retry) if is_stateless && retry.is_retry => {
            trial.output(Event::message(Party::Client, retry.text.clone()));
            let retry = Document::parse(&process.call.insert(retry).text)?;
            let reply = retry.root().get("params").get("inputResponses").get(KEY);
            let is_sampled = reply.get("content").exists();
            if is_sampled {
                faults = verdict::sampled(request, open.peer, reply)?;
            }
            faults.extend(verdict::retried(request, call.root(), retry.root()));
            let is_accepted = is_sampled || request.params.is_none();
            if is_accepted { Reaction::Accepted } else { refused("its retry holds no answer") }
        }
        Next::Call(another) if is_stateless => {
            process.call = Some(another);
            trial.output(Event::note(Lane::Client, Lane::Client, "does not retry"));
            refused("it does not retry")
        }
        other => {
            process.call = None;
            let (gist, invariant) = left(&other, is_stateless, patience);
            let why = format!("the client {gist}, with a legal request unanswered");
            trial.output(Event::note(Lane::Client, Lane::Client, gist));
            Reaction::Refused(invariant.broken(why))
        }
    };
    faults.into_iter().for_each(|fault| trial.blame(fault));
    Ok((trial, reaction))
}

fn refused(how: &str) -> Reaction {
    let why = format!("the client refuses a legal request: {how}");
    Reaction::Refused(Invariant::LegalRefused.broken(why))
}

/// How the client left its call. On 2026-07-28, leaving is its only way to refuse.
fn left(how: &Next, is_stateless: bool, patience: Duration) -> (String, Invariant) {
    match how {
        Next::Exit(status) if !is_stateless && !status.success() => {
            (format!("ends ({status})"), Invariant::Crash)
        }
        Next::Exit(status) => (format!("ends ({status})"), Invariant::LegalRefused),
        Next::Silence if !is_stateless => {
            let patience = humantime::format_duration(patience);
            (format!("is silent for {patience}"), Invariant::NeverEnds)
        }
        _ => ("gives up its call".into(), Invariant::LegalRefused),
    }
}

/// The message that carries `request`: a request under `id`, or the response to `call`.
fn write(request: &Request, id: &str, call: Json<'_>) -> String {
    let mut fields = String::new();
    if let Some(params) = &request.params {
        fields.raw(r#""method":"#).string(SAMPLING_METHOD).raw(r#","params":"#).unbroken(params);
    }
    if !request.offer.revision.is_stateless() {
        return format!(r#"{{"jsonrpc":"2.0","id":{id},{fields}}}"#);
    }
    let mut result = String::from(r#"{"resultType":"input_required""#);
    if request.params.is_some() {
        result += &format!(r#","inputRequests":{{"{KEY}":{{{fields}}}}}"#);
    }
    if let Some(state) = &request.state {
        result.raw(r#","requestState":"#).string(state);
    }
    response(call.get("id").raw(), "result", &(result + "}"))
}
