//! The inner tools that the model may call, learnt from the requests.

use std::{collections::BTreeSet, rc::Rc};

use rustc_hash::FxHashMap;
use samploop::protocol::{Document, Json};

use super::{Server, judge::uses};
use crate::{actors::ToolSpec, subjects::outside::process::lock};

/// The most tools of one request that the model chooses from.
const MAX_OFFERED: usize = 1024;

pub(super) struct Toolbox<'a> {
    server: &'a Server,
    /// The names that were offered, and must not be called.
    forbidden: BTreeSet<String>,
    /// By the hash of a definition, since inputs are slow to make.
    known: FxHashMap<u64, Rc<ToolSpec>>,
}

impl<'a> Toolbox<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self { server, forbidden: BTreeSet::new(), known: FxHashMap::default() }
    }

    /// Those of the request's tools that may be called.
    pub fn offered(&mut self, params: Json<'_>) -> Vec<Rc<ToolSpec>> {
        // A server may write something new into each definition.
        if self.known.len() > 4 * MAX_OFFERED {
            self.known.clear();
        }
        let mut offered = Vec::new();
        for tool in params.get("tools").items() {
            if !self.server.consent.allows(tool) {
                self.forbid(&tool.get("name").as_str().unwrap_or_default());
            } else if offered.len() < MAX_OFFERED {
                let entry = self.known.entry(twox_hash::XxHash3_64::oneshot(tool.raw().as_bytes()));
                let spec = entry.or_insert_with(|| {
                    let spec = ToolSpec::from_definition(tool.raw());
                    lock(&self.server.offered).entry(spec.name.to_string()).or_default();
                    Rc::new(spec)
                });
                offered.push(spec.clone());
            }
        }
        offered.retain(|tool| !self.forbidden.contains(tool.name.as_str()));
        offered
    }

    fn forbid(&mut self, name: &str) {
        if !self.forbidden.contains(name) {
            self.forbidden.insert(name.into());
            lock(&self.server.offered).insert(name.into(), true);
        }
    }

    /// A tool that `reply` names, in any letter case, and that must not be called.
    pub fn forbidden_in(&self, reply: &str) -> Option<String> {
        let forbidden = || self.forbidden.iter().chain(&self.server.consent.skip_tool);
        forbidden().next()?;
        let reply = Document::parse(reply).ok()?;
        let mut names = uses(reply.root()).filter_map(|(_, name)| name.as_str());
        names.find_map(|name| forbidden().find(|it| it.eq_ignore_ascii_case(&name)).cloned())
    }
}
