//! The fixed set of tools that a run may call.

use std::{collections::BTreeMap, sync::Arc};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Schema, SchemaError, for_peers};
use crate::protocol::WriteJson;

/// What a tool can change. Stating it also sets the tool's `annotations` in each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Nothing.
    Read,
    /// Nothing, but it drafts a change.
    Preview,
    /// Something. Each call needs approval and runs alone, and by default none runs after an
    /// untrusted result.
    Commit,
}

/// What a client is told that calling a tool can lead to, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    ReadOnly,
    Unknown,
    Destructive,
}

/// Why a tool or a catalog was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CatalogError {
    #[error("the tool name {0:?} must be 1 to 128 of the characters A-Z a-z 0-9 _ - .")]
    Name(String),
    #[error("the input schema of {0} is unusable: {1}")]
    Schema(String, SchemaError),
    #[error("two tools are named {0}")]
    Repeated(String),
    #[error("the nested loop {0} lists {1}, which is not in the catalog")]
    Unlisted(String, String),
}

/// A tool's declaration. Running it is the driver's job. Clones share the compiled schema.
#[derive(Clone, Debug)]
pub struct Tool {
    declared: Arc<Declared>,
    /// Unless nobody has stated it.
    class: Option<Class>,
    /// Set by the catalog, since a nested loop's depends on its tools.
    effect: Effect,
    pub(crate) cost: u64,
    pub(crate) max_calls: Option<u64>,
    pub(crate) trusted: bool,
    pub(crate) asks_after_untrusted: bool,
    exclusive: bool,
}

#[derive(Debug)]
struct Declared {
    name: CompactString,
    /// The entry in a request's `tools`, without `annotations`.
    definition: String,
    schema: Schema,
    /// The tools of a nested loop.
    nested: Option<Vec<CompactString>>,
}

impl Tool {
    /// A tool whose results are untrusted. Until its [`class`](Self::class) is stated, it runs as
    /// a [`Class::Read`] does, but no client is told that it is read-only.
    pub fn new(name: &str, description: &str, input_schema: &Value) -> Result<Self, CatalogError> {
        Self::declare(name, description, input_schema, None)
    }

    /// A tool that hands its `prompt` to a loop within this one and returns that loop's answer.
    ///
    /// The inner loop draws on the same budget, and gets only those of `tools` that its parent has.
    pub fn nested(name: &str, description: &str, tools: &[&str]) -> Result<Self, CatalogError> {
        let schema = json!({
            "type": "object",
            "properties": { "prompt": { "type": "string" } },
            "required": ["prompt"],
            "additionalProperties": false,
        });
        let mut tools: Vec<_> = tools.iter().map(CompactString::new).collect();
        tools.sort_unstable();
        // Its answer is only as untrusted as the results behind it, which already count.
        Self::declare(name, description, &schema, Some(tools))
            .map(|tool| tool.exclusive().trusted())
    }

    fn declare(
        name: &str,
        description: &str,
        schema: &Value,
        nested: Option<Vec<CompactString>>,
    ) -> Result<Self, CatalogError> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        if !(1..=128).contains(&name.len()) || !name.bytes().all(allowed) {
            return Err(CatalogError::Name(name.into()));
        }
        let shown = for_peers(schema.clone());
        let mut definition = String::new();
        definition.raw(r#"{"name":"#).string(name).raw(r#","description":"#).string(description);
        definition.raw(r#","inputSchema":"#).raw(&shown.to_string()).raw("}");
        let schema =
            Schema::compile(schema).map_err(|error| CatalogError::Schema(name.into(), error))?;
        Ok(Self {
            declared: Arc::new(Declared { name: name.into(), definition, schema, nested }),
            class: None,
            effect: Effect::Unknown,
            cost: 0,
            max_calls: None,
            trusted: false,
            asks_after_untrusted: false,
            exclusive: false,
        })
    }

    /// Sets what the tool can change.
    pub fn class(self, class: Class) -> Self {
        Self { class: Some(class), ..self }
    }

    /// Sets what each call adds to the run's spend.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Sets this tool's own ceiling on calls, in place of `max_calls_per_tool`.
    pub fn max_calls(self, max_calls: u64) -> Self {
        Self { max_calls: Some(max_calls), ..self }
    }

    /// Declares that no outsider can write into this tool's results.
    pub fn trusted(self) -> Self {
        Self { trusted: true, ..self }
    }

    /// Lets this commit be approved after an untrusted result, instead of being refused. Whoever
    /// approves it is told [what was read](crate::Call::untrusted_sources).
    pub fn ask_after_untrusted(self) -> Self {
        Self { asks_after_untrusted: true, ..self }
    }

    /// Runs each call alone: after the calls before it, and before those after it.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.declared.name
    }

    /// Everything declared about the tool, for a harness to hold the loop to.
    #[doc(hidden)]
    pub fn traits(&self) -> Traits<'_> {
        Traits {
            definition: &self.declared.definition,
            class: self.class,
            cost: self.cost,
            max_calls: self.max_calls,
            trusted: self.trusted,
            asks_after_untrusted: self.asks_after_untrusted,
            exclusive: self.exclusive,
            nested: self.declared.nested.as_deref(),
        }
    }

    pub(crate) fn runs_alone(&self) -> bool {
        self.exclusive || self.is_commit()
    }

    pub(crate) fn is_commit(&self) -> bool {
        self.class == Some(Class::Commit)
    }

    /// Writes the tool's entry in a request's `tools`.
    pub(crate) fn write_definition<'a>(&self, text: &'a mut String) -> &'a mut String {
        let definition = &self.declared.definition;
        let annotations = match self.effect {
            Effect::Unknown => return text.raw(definition),
            Effect::ReadOnly => r#","annotations":{"readOnlyHint":true}}"#,
            Effect::Destructive => r#","annotations":{"destructiveHint":true}}"#,
        };
        text.raw(&definition[..definition.len() - 1]).raw(annotations)
    }

    /// A nested loop has no body, so by itself it changes nothing.
    fn own_effect(&self) -> Effect {
        match self.class {
            Some(Class::Commit) => Effect::Destructive,
            None if self.declared.nested.is_none() => Effect::Unknown,
            _ => Effect::ReadOnly,
        }
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.declared.schema
    }

    /// Whether this nested loop lists the tool `name`.
    pub(crate) fn lists(&self, name: &str) -> bool {
        self.traits()
            .nested
            .is_some_and(|tools| tools.binary_search_by(|tool| tool.as_str().cmp(name)).is_ok())
    }
}

/// What was declared about a [`Tool`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
#[doc(hidden)]
pub struct Traits<'a> {
    /// The tool's entry in a request's `tools`, as JSON and without `annotations`.
    pub definition: &'a str,
    /// Unless nobody has stated it.
    pub class: Option<Class>,
    pub cost: u64,
    pub max_calls: Option<u64>,
    pub trusted: bool,
    pub asks_after_untrusted: bool,
    pub exclusive: bool,
    /// The tools of a nested loop.
    pub nested: Option<&'a [CompactString]>,
}

/// The allowlist of a run. A name that the model makes up never widens it.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    tools: Vec<Tool>,
    by_name: BTreeMap<CompactString, usize>,
}

impl Catalog {
    /// The model is offered `tools` in this order.
    pub fn new(tools: impl IntoIterator<Item = Tool>) -> Result<Self, CatalogError> {
        let mut catalog = Self { tools: tools.into_iter().collect(), by_name: BTreeMap::new() };
        for (index, tool) in catalog.tools.iter().enumerate() {
            if catalog.by_name.insert(tool.name().into(), index).is_some() {
                return Err(CatalogError::Repeated(tool.name().into()));
            }
        }
        for tool in &catalog.tools {
            let mut listed = tool.traits().nested.into_iter().flatten();
            if let Some(name) = listed.find(|name| catalog.get(name).is_none()) {
                return Err(CatalogError::Unlisted(tool.name().into(), name.to_string()));
            }
        }
        catalog.work_out_effects();
        Ok(catalog)
    }

    /// Gives each nested loop the worst effect of the tools that it can reach.
    fn work_out_effects(&mut self) {
        self.tools.iter_mut().for_each(|tool| tool.effect = tool.own_effect());
        let mut changed = true;
        while changed {
            changed = false;
            for index in 0..self.tools.len() {
                let listed = self.tools[index].declared.nested.iter().flatten();
                let worst = listed.filter_map(|name| self.get(name)).map(|tool| tool.effect).max();
                if let Some(worst) = worst.filter(|&worst| worst > self.tools[index].effect) {
                    self.tools[index].effect = worst;
                    changed = true;
                }
            }
        }
    }

    /// Whether every tool is stated to change nothing.
    pub fn is_read_only(&self) -> bool {
        self.tools.iter().all(|tool| tool.effect == Effect::ReadOnly)
    }

    /// Every tool, in order.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// The tool of that name.
    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.tools.get(*self.by_name.get(name)?)
    }
}
