//! The tools that a request offered, with each schema compiled at most once.

use std::{cell::OnceCell, collections::BTreeMap, rc::Rc};

use compact_str::CompactString;
use rustc_hash::FxHashMap;
use samploop::{policy::Schema, protocol::Json};

use super::hash;

/// The caches are emptied when the lists behind them add up to this much text.
const MAX_CACHED_BYTES: usize = 4 << 20;

pub(super) type ToolSet = BTreeMap<CompactString, Rc<LazySchema>>;

pub(super) struct LazySchema {
    text: String,
    compiled: OnceCell<Option<Schema>>,
}

impl LazySchema {
    /// A schema that cannot be compiled offline has no objection.
    pub fn objection(&self, input: &str) -> Option<String> {
        let compile = || Schema::compile(&serde_json::from_str(&self.text).ok()?).ok();
        self.compiled
            .get_or_init(compile)
            .as_ref()
            .filter(|schema| !schema.accepts(input))?
            .objection(input)
    }
}

#[derive(Default)]
pub(super) struct ToolSets {
    sets: FxHashMap<u64, Rc<ToolSet>>,
    schemas: FxHashMap<u64, Rc<LazySchema>>,
    bytes: usize,
}

impl ToolSets {
    pub fn get(&mut self, tools: Json<'_>) -> Rc<ToolSet> {
        let key = hash(tools.raw());
        if let Some(set) = self.sets.get(&key) {
            return set.clone();
        }
        if self.bytes > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        self.bytes += tools.raw().len();
        let mut set = ToolSet::new();
        for tool in tools.items() {
            let text = tool.get("inputSchema").raw();
            let schema = self.schemas.entry(hash(text)).or_insert_with(|| {
                Rc::new(LazySchema { text: text.into(), compiled: OnceCell::new() })
            });
            set.extend(tool.get("name").as_str().map(|name| (name.into(), schema.clone())));
        }
        self.sets.entry(key).or_insert(Rc::new(set)).clone()
    }
}
