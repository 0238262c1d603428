//! Sampling params, to the provider and back.

use samploop::{
    admit::{self, Context, Level, Rule},
    protocol::Json,
    provider::Incoming,
};

use super::{Adapter, Fault, Judged, Pass, obstacles, outline, parse};

pub(super) fn trip(adapter: &dyn Adapter, params: Json<'_>) -> Judged<Pass> {
    let api = adapter.api();
    // An id from an earlier round leaves a history balanced, so it has to be renamed, not refused.
    let mut findings = admit::request(params, &Context::default()).into_iter();
    let broken = findings.find(|finding| finding.rule != Rule::ReusedToolUseId);
    let body = match (adapter.request(params.raw()), broken) {
        (Err(_), Some(_)) => return Ok(Pass::Rejected),
        (Ok(body), Some(broken)) => {
            let admitted = |body: Json<'_>| Incoming::read(api, body).findings.is_empty();
            if parse(&body).is_ok_and(|body| admitted(body.root())) {
                return Err((Fault::Laundered, format!("{} is gone from {body}", broken.rule)));
            }
            return Ok(Pass::Rejected);
        }
        (Err(_), None) if !obstacles(api, params).is_empty() || obstacles::has_resource(params) => {
            return Ok(Pass::Unsupported);
        }
        (Err(why), None) => return Err((Fault::Refused, why)),
        (Ok(body), None) => body,
    };
    receive(adapter, &body)?;
    let back = adapter.params(&body).map_err(|why| (Fault::Refused, why))?;
    let (went, came) = (outline::params(api, params), outline::params(api, parse(&back)?.root()));
    outline::compare(&went, &came, Some(api))?;
    Ok(Pass::Intact)
}

/// Takes in a request as the provider would.
pub(super) fn receive(adapter: &dyn Adapter, body: &str) -> Judged<Incoming> {
    let incoming = Incoming::read(adapter.api(), parse(body)?.root());
    match incoming.findings.iter().find(|finding| finding.level <= Level::Should) {
        Some(finding) => Err((Fault::Invalid, format!("{} in {body}", finding.message))),
        None => Ok(incoming),
    }
}
