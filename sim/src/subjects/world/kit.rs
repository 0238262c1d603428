//! What stays the same from seed to seed: the tools, their inputs, and the loop's base settings.

use std::{rc::Rc, sync::Arc};

use compact_str::CompactString;
use samploop::{
    Call, Catalog, Class, Loop, Mode, Policy, Tool, policy::CatalogError, protocol::Revision,
};
use serde_json::Value;

use super::{Scenario, Setup, stock};
use crate::actors::{inputs::Inputs, model::VENDOR_STOP};

/// A tool as its author meant it. The oracle goes by this, not by what the library made of it.
#[derive(Clone, Debug)]
pub(crate) struct ToolKit {
    pub name: CompactString,
    /// Its entry in `tools`, less `annotations`.
    pub definition: String,
    pub inputs: Inputs,
    pub class: Option<Class>,
    pub cost: u64,
    pub max_calls: Option<u64>,
    pub trusted: bool,
    pub exclusive: bool,
    pub nested: Option<Vec<CompactString>>,
}

impl ToolKit {
    /// A read tool, of which only its `definition` is known.
    pub fn from_definition(definition: &str) -> Self {
        let parsed: Value = serde_json::from_str(definition).unwrap_or_default();
        Self {
            name: parsed["name"].as_str().unwrap_or_default().into(),
            definition: definition.into(),
            inputs: Inputs::of(&parsed["inputSchema"]),
            class: None,
            cost: 0,
            max_calls: None,
            trusted: true,
            exclusive: false,
            nested: None,
        }
    }

    pub fn is_commit(&self) -> bool {
        self.class == Some(Class::Commit)
    }

    fn from_tool(tool: &Tool) -> Self {
        let traits = tool.traits();
        let nested = traits.nested.map(<[_]>::to_vec);
        let (class, cost, max_calls, trusted, exclusive) =
            (traits.class, traits.cost, traits.max_calls, traits.trusted, traits.exclusive);
        Self {
            class,
            cost,
            max_calls,
            trusted,
            exclusive,
            nested,
            ..Self::from_definition(traits.definition)
        }
    }
}

/// Whose loop is simulated.
#[derive(Clone, Debug)]
pub(crate) enum Base {
    /// The stock catalog, under this policy or else under random ones.
    Stock(Option<Policy>),
    /// A user's own, with the principals to act as.
    Own(Arc<Loop>, Vec<CompactString>),
}

/// Says whether a principal may call a tool with an input.
pub(crate) type Authority = Rc<dyn Fn(&str, &str, &str) -> bool>;

pub(crate) struct Kit {
    base: Base,
    policy: Policy,
    tools: Vec<(Rc<ToolKit>, Tool)>,
    authority: Authority,
    last: Option<Rc<Setup>>,
}

impl Kit {
    pub fn new(base: Base) -> Result<Self, CatalogError> {
        let (policy, tools, authority): (_, _, Authority) = match &base {
            Base::Stock(policy) => (
                policy.clone().unwrap_or_else(stock::policy),
                stock::tools()?,
                Rc::new(|principal, tool, _| stock::authorizes(principal, tool)),
            ),
            Base::Own(config, _) => {
                let tools = config
                    .catalog()
                    .tools()
                    .iter()
                    .map(|tool| (Rc::new(ToolKit::from_tool(tool)), tool.clone()))
                    .collect();
                let (policy, config) = (config.policy().clone(), config.clone());
                (
                    policy,
                    tools,
                    Rc::new(move |principal, tool, input| {
                        config.authorizes(&Call::new(principal, tool, input))
                    }),
                )
            }
        };
        Ok(Self { base, policy, tools, authority, last: None })
    }

    /// The catalogs to choose from, unless there is only the user's.
    pub fn catalogs(&self) -> Option<&'static [&'static [&'static str]]> {
        matches!(self.base, Base::Stock(_)).then_some(stock::CATALOGS)
    }

    pub fn varies_policy(&self) -> bool {
        matches!(self.base, Base::Stock(None))
    }

    /// The tools for which no valid input could be made.
    pub fn uncallable(&self) -> impl Iterator<Item = &str> {
        self.tools
            .iter()
            .filter(|(kit, _)| kit.inputs.valid.is_empty())
            .map(|(kit, _)| kit.name.as_str())
    }

    /// The tools that have a body, unlike a nested loop.
    pub fn executable(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().filter(|(kit, _)| kit.nested.is_none()).map(|(kit, _)| kit.name.as_str())
    }

    /// The plainest scenario.
    pub fn scenario(&self, revision: Revision) -> Scenario {
        let (mode, approver) = match &self.base {
            Base::Stock(_) => (Mode::Auto, true),
            Base::Own(config, _) => (config.tool_choice(), config.has_approver()),
        };
        let vendor_stop = self.policy.extra_stop_reasons.iter().any(|reason| reason == VENDOR_STOP);
        let (budget, audit_payloads) = (self.policy.budget, self.policy.audit_payloads);
        Scenario {
            revision,
            budget,
            mode,
            approver,
            audit_payloads,
            vendor_stop,
            ..Scenario::default()
        }
    }

    /// Builds the loop that `scenario` describes.
    pub fn setup(&mut self, scenario: &Scenario) -> Result<Rc<Setup>, CatalogError> {
        if let Some(last) = self.last.as_ref().filter(|last| last.scenario == *scenario) {
            return Ok(last.clone());
        }
        let chosen =
            self.tools.iter().filter(|(kit, _)| match (&scenario.tools, self.catalogs()) {
                (Some(names), _) => names.contains(&kit.name),
                (None, catalogs) => {
                    catalogs.is_none_or(|catalogs| catalogs[0].contains(&kit.name.as_str()))
                }
            });
        let tools = chosen.clone().map(|(kit, _)| kit.clone()).collect();
        let (config, principals) = match &self.base {
            Base::Own(config, principals) => (config.clone(), principals.clone()),
            Base::Stock(_) => {
                let mut policy = self.policy.clone();
                (policy.budget, policy.audit_payloads) = (scenario.budget, scenario.audit_payloads);
                policy.extra_stop_reasons.extend(scenario.vendor_stop.then(|| VENDOR_STOP.into()));
                (
                    stock::config(
                        Loop::under(policy, Catalog::new(chosen.map(|(_, tool)| tool.clone()))?),
                        scenario,
                    )
                    .into(),
                    Vec::new(),
                )
            }
        };
        let (authority, own_pattern, is_stock) =
            (self.authority.clone(), self.varies_policy(), self.catalogs().is_some());
        let setup = Setup {
            scenario: scenario.clone(),
            config,
            tools,
            authority,
            principals,
            own_pattern,
            is_stock,
        };
        Ok(self.last.insert(Rc::new(setup)).clone())
    }
}
