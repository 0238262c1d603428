//! A connection that has been opened under one revision, and what it remembers from call to call.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::bail;
use compact_str::CompactString;
use rustc_hash::FxHashSet;
use samploop::protocol::{Document, Envelope, Json, Revision, WriteJson};
use serde_json::Value;

use super::{
    Server, effects,
    script::{IdStyle, Opening},
    served::ServedTools,
};
use crate::{
    actors::client::{self, Client, Declared, INITIALIZED},
    subjects::outside::{
        link::{Address, Heard, Link, MAX_MESSAGE_BYTES},
        process::{excerpt, with_stderr},
        tools,
    },
};

/// The most messages in a row that may get nowhere.
pub(super) const MAX_IDLE: usize = 50_000;

pub(super) struct Session {
    pub link: Link,
    /// For a process that we started.
    pub served: Option<ServedTools>,
    /// The uses of the last call that were still to run when it ended.
    pub leftovers: Vec<effects::Call>,
    pub revision: Revision,
    pub declared: Declared,
    pub client: Client,
    /// The request and the response that opened it, on 2025-11-25.
    pub handshake: Option<[String; 2]>,
    /// The first line that it printed as it started, if that was no message.
    pub banner: Option<String>,
    /// Our latest requests that may or may not still be answered.
    pub abandoned: VecDeque<CompactString>,
    /// The hashes of the ids that the server has used.
    server_ids: FxHashSet<u64>,
    /// The scarce ids that our calls have had.
    pub used_ids: Vec<IdStyle>,
    /// When a reply last followed a cancel.
    pub cancelled_at: Option<Instant>,
    /// How many calls in a row could have sampled, and did not.
    pub barren: usize,
    /// Whether it is in no known state, and must not be used again.
    pub is_spent: bool,
}

/// The server is there, and does not speak the revision.
#[derive(Debug)]
pub(super) struct Unspoken(pub String);

impl std::fmt::Display for Unspoken {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Unspoken {}

impl Session {
    /// Starts the server, and sends nothing yet.
    pub fn start(server: &Server, revision: Revision, declared: Declared) -> anyhow::Result<Self> {
        let is_spawned = matches!(server.address, Address::Command(_));
        let served = is_spawned.then(ServedTools::start).transpose()?;
        let variable = served.as_ref().map(|served| (tools::VARIABLE, served.url.as_str()));
        Ok(Self {
            link: Link::open(&server.address, variable.as_slice(), server.timeout)?,
            served,
            leftovers: Vec::new(),
            revision,
            declared,
            client: Client { wants_progress: true, ..Client::default() },
            handshake: None,
            banner: None,
            abandoned: VecDeque::new(),
            server_ids: FxHashSet::default(),
            used_ids: Vec::new(),
            cancelled_at: None,
            barren: 0,
            is_spent: false,
        })
    }

    pub fn greet(mut self, patience: Duration) -> anyhow::Result<Self> {
        let name = self.revision.name();
        if self.revision.is_stateless() {
            let request = self.request("server/discover", None);
            let offered = &self.ask("server/discover", &request, patience)?.1["supportedVersions"];
            if !offered.as_array().is_some_and(|offered| offered.contains(&name.into())) {
                bail!(Unspoken(format!("the server supports {:.100}", offered.to_string())));
            }
            return Ok(self);
        }
        let request = self.client.initialize(&self.declared.on(self.revision));
        let (response, result) = self.ask("initialize", &request, patience)?;
        if result["protocolVersion"] != name {
            bail!(Unspoken(format!(
                "the server offers {:.100} instead",
                result["protocolVersion"].to_string()
            )));
        }
        self.handshake = Some([request.1, response]);
        self.link.begin(name, INITIALIZED);
        Ok(self)
    }

    /// Writes the call, and returns its id too.
    pub fn call(&mut self, opening: &Opening) -> (CompactString, String) {
        let Opening { revision, declared, ref tool, ref arguments, id, .. } = *opening;
        if id.is_scarce() && !revision.is_stateless() {
            self.used_ids.push(id);
        }
        self.client.next_id = Some(id.write(self.client.sent + 1));
        self.client.call(&declared.on(revision), tool, arguments, &[])
    }

    /// Returns whether it is new. The judge sees one call, and an id has to be new to the session.
    pub fn note_server_id(&mut self, id: Json<'_>) -> bool {
        if self.server_ids.len() > 100_000 {
            self.server_ids.clear();
        }
        self.server_ids.insert(hash(id))
    }

    pub fn is_server_id(&self, id: Json<'_>) -> bool {
        self.server_ids.contains(&hash(id))
    }

    /// Writes a request that has no params, but for a cursor.
    pub fn request(&mut self, method: &str, cursor: Option<&str>) -> (CompactString, String) {
        let mut fields = String::new();
        if let Some(cursor) = cursor {
            fields.raw(r#","cursor":"#).string(cursor);
        }
        self.declared.on(self.revision).write_meta(&mut fields, None);
        self.client
            .request(method, 0, |params| params.push_str(fields.get(1..).unwrap_or_default()))
    }

    pub fn tools(&mut self, patience: Duration) -> anyhow::Result<Vec<Value>> {
        let (mut tools, mut cursor) = (Vec::new(), None::<String>);
        for _ in 0..100 {
            let request = self.request("tools/list", cursor.as_deref());
            let (_, mut page) = self.ask("tools/list", &request, patience)?;
            tools.extend(
                page.get_mut("tools")
                    .and_then(Value::as_array_mut)
                    .map(std::mem::take)
                    .unwrap_or_default(),
            );
            cursor =
                page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()).map(Into::into);
            if cursor.is_none() || tools.len() > 100_000 {
                break;
            }
        }
        Ok(tools)
    }

    pub fn abandon(&mut self, id: CompactString) {
        self.abandoned.truncate(255);
        self.abandoned.push_front(id);
    }

    /// The response to a request outside any call, and its result.
    fn ask(
        &mut self,
        method: &str,
        (id, request): &(CompactString, String),
        patience: Duration,
    ) -> anyhow::Result<(String, Value)> {
        self.link.send(request);
        let (deadline, mut idle) = (Instant::now() + patience, 0);
        let trouble = loop {
            idle += 1;
            let text = match self.link.hear(deadline)? {
                Heard::Text(_) | Heard::Unrelated(_) if idle > MAX_IDLE => {
                    break format!("floods its output with over {MAX_IDLE} lines");
                }
                Heard::Text(text) | Heard::Unrelated(text) => text,
                Heard::Refused(None, _) => continue,
                Heard::Refused(_, why) => {
                    bail!(Unspoken(format!("the server refuses {method}: {why}")))
                }
                Heard::Closed(how) => break how,
                Heard::Flood => {
                    break format!(
                        "floods its output with a line of over {} MiB",
                        MAX_MESSAGE_BYTES >> 20
                    );
                }
                Heard::Silence => {
                    break format!("stalls for {}", humantime::format_duration(patience));
                }
            };
            let document = Document::parse(&text);
            match document.as_ref().map(|document| Envelope::read(document.root())) {
                Ok(message) if message.method.is("ping") => {
                    self.link.send(&client::response(message.id.raw(), "result", "{}"))
                }
                Ok(message) if message.method.exists() => {}
                Ok(message) if message.result.exists() && message.id.raw() == id => {
                    return Ok((text.clone(), message.result.to_value()));
                }
                Ok(message) if message.jsonrpc.exists() && message.error.exists() => {
                    bail!(Unspoken(format!("the server refuses {method}: {}", message.error.raw())))
                }
                Ok(message) if message.jsonrpc.exists() => {}
                _ if text.is_empty() || self.banner.is_some() => {}
                _ => self.banner = Some(excerpt(&text)),
            }
            if Instant::now() > deadline {
                break format!("talks for {}", humantime::format_duration(patience));
            }
        };
        let mut message = format!("the server {trouble}, and does not answer {method}");
        if let Some(banner) = &self.banner {
            message += &format!("\nits output holds junk, which is not JSON-RPC: {banner}");
        }
        bail!(with_stderr(message, &self.link.stderr()))
    }
}

fn hash(id: Json<'_>) -> u64 {
    twox_hash::XxHash3_64::oneshot(id.raw().as_bytes())
}
