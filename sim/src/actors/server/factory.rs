//! What stays the same from seed to seed: the tools, their inputs, and the loop's base settings.

use std::{rc::Rc, sync::Arc};

use compact_str::CompactString;
use samploop::{Call, Catalog, Loop, Mode, Policy, Tool, policy::CatalogError, protocol::Revision};

use super::{Scenario, Setup, stock};
use crate::actors::{ToolSpec, model::VENDOR_STOP};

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

pub(crate) struct Factory {
    base: Base,
    policy: Policy,
    tools: Vec<(Rc<ToolSpec>, Tool)>,
    authority: Authority,
    last: Option<Rc<Setup>>,
}

impl Factory {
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
                    .map(|tool| (Rc::new(ToolSpec::from_tool(tool)), tool.clone()))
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
            .filter(|(spec, _)| spec.inputs.valid.is_empty())
            .map(|(spec, _)| spec.name.as_str())
    }

    /// The tools that have a body, unlike a nested loop.
    pub fn executable(&self) -> impl Iterator<Item = &str> {
        self.tools
            .iter()
            .filter(|(spec, _)| spec.nested.is_none())
            .map(|(spec, _)| spec.name.as_str())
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
            self.tools.iter().filter(|(spec, _)| match (&scenario.tools, self.catalogs()) {
                (Some(names), _) => names.contains(&spec.name),
                (None, catalogs) => {
                    catalogs.is_none_or(|catalogs| catalogs[0].contains(&spec.name.as_str()))
                }
            });
        let tools = chosen.clone().map(|(spec, _)| spec.clone()).collect();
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
