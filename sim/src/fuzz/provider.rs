//! Reads one JSON text as everything that an adapter could be given.

use samploop::{
    machine::Usage,
    protocol::Document,
    provider::{Api, Incoming, Response},
};

use super::{Verdict, Violation, violation::ensure};
use crate::conformance;

const RESULT: &str = r#"{"role":"assistant","model":"m","content":[
    {"type":"text","text":"t"}, {"type":"tool_use","id":"a","name":"sum","input":{}}]}"#;

pub(super) fn check(bytes: &[u8]) -> Verdict {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(()) };
    conformance::check_built_in(text).map_err(|violation| {
        Violation::new(
            "adapter",
            format_args!("{} {:?}", violation.api, violation.fault),
            violation.detail,
        )
    })?;
    Response::new(500, text).message();

    // Whatever an agent asks, the provider that the harness plays can answer it.
    let [Ok(body), Ok(result)] = [text, RESULT].map(Document::parse) else { return Ok(()) };
    let Some(api) = Api::of(body.root()) else { return Ok(()) };
    let response = Incoming::read(api, body.root()).respond(result.root(), Usage::default());
    ensure!(response.is_ok(), "no-response": api, "{response:?}");
    Ok(())
}
