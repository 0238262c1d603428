//! The host on 2025-11-25 and before: a handshake, and sampling as requests of its own.

use compact_str::{CompactString, ToCompactString};
use samploop::{
    Event, Run,
    binding::stateless::OuterResponse,
    machine::{Failure, Key},
    protocol::{Capabilities, Envelope, Json, Peer, Revision, RpcError, WriteJson},
};

use super::Host;
use crate::actors::{
    Output,
    client::{cancelled, odd_id},
};

#[derive(Default)]
pub(super) struct Session {
    peer: Option<Peer>,
    /// Every request's id as JSON, its job and its key.
    sent: Vec<(CompactString, usize, Key)>,
    count: u64,
}

impl Session {
    pub fn initialize(&mut self, params: Json<'_>) -> String {
        let [version, capabilities] = params.fields(["protocolVersion", "capabilities"]);
        let asked = version.as_str().and_then(|name| Revision::parse(&name));
        let revision =
            asked.filter(|revision| !revision.is_stateless()).unwrap_or(Revision::V2025_11_25);
        self.peer = Some(Peer { revision, capabilities: Capabilities::read(capabilities) });
        [
            r#"{"protocolVersion":""#,
            revision.name(),
            r#"","capabilities":{"tools":{}},"serverInfo":{"name":"samploop","version":"1"}}"#,
        ]
        .concat()
    }

    pub fn forget(&mut self) {
        self.sent.clear();
    }

    pub fn cancel(&self, job: usize, request: Key) -> Option<Output> {
        self.sent
            .iter()
            .rfind(|sent| (sent.1, sent.2) == (job, request))
            .map(|(id, ..)| Output::Wire(cancelled(id)))
    }
}

impl Host {
    /// Sends the client a request.
    pub(super) fn ask(&mut self, job: usize, request: Key, method: &str, params: &str) -> Output {
        let Session { sent, count, .. } = &mut self.session;
        let id = match self.setup.scenario.odd_ids {
            true => odd_id(*count),
            false => (*count + 1).to_compact_string(),
        };
        let mut text = String::with_capacity(params.len() + 96);
        text.raw(r#"{"jsonrpc":"2.0","id":"#).raw(&id).raw(r#","method":""#).raw(method);
        text.raw(r#"","params":"#).raw(params).raw("}");
        *count += 1;
        sent.push((id, job, request));
        Output::Wire(text)
    }

    pub(super) fn session_call(
        &mut self,
        prompt: &str,
        principal: &str,
    ) -> Result<Run, OuterResponse> {
        let peer = self.session.peer.ok_or_else(|| {
            Err(RpcError::new(RpcError::INVALID_PARAMS, "Send initialize first."))
        })?;
        let (task, id) =
            (self.setup.scenario.task(prompt).with_principal(principal), self.run_id());
        Ok(Run::start(self.setup.config.clone(), task, peer, id, self.now))
    }

    pub(super) fn sampling_response(
        &mut self,
        message: Json<'_>,
        Envelope { id, result, error, .. }: Envelope<'_>,
        outputs: &mut Vec<Output>,
    ) {
        let Some(&(_, job, request)) =
            self.session.sent.iter().rfind(|(sent, ..)| sent == id.raw())
        else {
            return;
        };
        let direct = self.setup.scenario.provider.is_some();
        let event = match error.get("code").as_i64() {
            Some(code) => {
                let classified = direct.then(|| serde_json::from_str(error.get("data").raw()).ok());
                let words = error.get("message").as_str().unwrap_or_default();
                let failure =
                    classified.flatten().unwrap_or_else(|| Failure::from_error(code, &words));
                Event::Failed { request, failure }
            }
            None => {
                let usage = direct.then(|| serde_json::from_str(message.get("usage").raw()).ok());
                Event::Reply { request, result, usage: usage.flatten() }
            }
        };
        self.tell(job, event, outputs);
    }
}
