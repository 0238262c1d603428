//! What one task sets in place of its loop. It is part of the run's state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Loop, ModelPreferences, Task};
use crate::policy::Budget;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Settings {
    pub fields: Fields,
    /// By name, so that a new ceiling needs no new layout.
    pub ceilings: BTreeMap<CompactString, u64>,
    /// The only tools that it may use.
    pub tools: Option<BTreeSet<CompactString>>,
    /// The schema of a typed answer, as JSON.
    pub answer_schema: Option<String>,
}

/// Fields of every request, each as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Fields(BTreeMap<CompactString, String>);

impl Task {
    /// Sets `systemPrompt`, in place of the loop's.
    pub fn with_system_prompt(mut self, prompt: &str) -> Self {
        self.settings.fields.set("systemPrompt", prompt.into());
        self
    }

    /// Sets `temperature`, in place of the loop's. A value that is not finite keeps the loop's.
    pub fn with_temperature(mut self, temperature: f64) -> Self {
        self.settings.fields.set("temperature", temperature.into());
        self
    }

    /// Sets `modelPreferences`, in place of the loop's.
    pub fn with_model_preferences(mut self, preferences: &ModelPreferences) -> Self {
        self.settings.fields.set("modelPreferences", preferences.to_value());
        self
    }

    /// Lowers the ceilings that `tighten` assigns; it is given [`Budget::UNLIMITED`]. None can be
    /// raised above the policy's, and `token_price` stays the policy's.
    ///
    /// ```
    /// let task = samploop::Task::new("Be quick.").with_budget(|budget| budget.max_requests = 3);
    /// ```
    pub fn with_budget(mut self, tighten: impl FnOnce(&mut Budget)) -> Self {
        let mut budget = Budget::UNLIMITED;
        tighten(&mut budget);
        for (name, &mut value) in budget.ceilings().filter(|(_, value)| **value < u64::MAX) {
            let ceiling = self.settings.ceilings.entry(name.into()).or_insert(value);
            *ceiling = value.min(*ceiling);
        }
        self
    }

    /// Offers only these of the loop's tools, to nested loops too. A call of any other is refused.
    /// A second list can only narrow the first.
    pub fn with_tools(mut self, names: &[&str]) -> Self {
        let allowed = names.iter().filter(|name| self.settings.allows(name));
        self.settings.tools = Some(allowed.map(CompactString::new).collect());
        self
    }

    /// A name given to [`with_tools`](Self::with_tools) that `config` lacks.
    #[cfg(feature = "tokio")]
    pub(crate) fn unknown_tool(&self, config: &Loop) -> Option<&str> {
        let mut names = self.settings.tools.iter().flatten().map(CompactString::as_str);
        names.find(|name| config.catalog.get(name).is_none())
    }
}

impl Settings {
    /// `config` under the lower of its own ceilings and the task's.
    pub fn tighten(&self, mut config: Arc<Loop>) -> Arc<Loop> {
        if self.ceilings.is_empty() {
            return config;
        }
        let mut budget = config.policy.budget;
        for (name, ceiling) in budget.ceilings() {
            *ceiling = self.ceiling(name).min(*ceiling);
        }
        if budget != config.policy.budget {
            Arc::make_mut(&mut config).policy.budget = budget;
        }
        config
    }

    pub fn ceiling(&self, name: &str) -> u64 {
        self.ceilings.get(name).copied().unwrap_or(u64::MAX)
    }

    pub fn allows(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(tool))
    }
}

impl Fields {
    /// Null leaves the field out.
    pub fn set(&mut self, key: &'static str, value: Value) {
        match value {
            Value::Null => self.0.remove(key),
            value => self.0.insert(key.into(), value.to_string()),
        };
    }

    /// These fields, and those of `defaults` that they lack.
    pub fn or<'a>(
        &'a self,
        defaults: &'a Self,
    ) -> impl Iterator<Item = (&'a CompactString, &'a String)> {
        defaults.0.iter().filter(|(key, _)| !self.0.contains_key(*key)).chain(&self.0)
    }
}
