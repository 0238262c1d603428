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
    /// As many as any scenario has wanted.
    extra_tools: Vec<(Rc<ToolSpec>, Tool)>,
    has_real_tools: bool,
    last: Option<Rc<Setup>>,
}

impl Factory {
    pub fn new(base: Base) -> Result<Self, CatalogError> {
        let (policy, tools) = match &base {
            Base::Stock(policy) => (policy.clone().unwrap_or_else(stock::policy), stock::tools()?),
            Base::Own(config, _) => {
                let declared = |tool: &Tool| (Rc::new(ToolSpec::from_tool(tool)), tool.clone());
                (config.policy().clone(), config.catalog().tools().iter().map(declared).collect())
            }
        };
        Ok(Self { base, policy, tools, extra_tools: Vec::new(), has_real_tools: false, last: None })
    }

    pub fn with_real_tools(self, has_real_tools: bool) -> Self {
        Self { has_real_tools, ..self }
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
        let (mode, approver, elicits) = match &self.base {
            Base::Stock(_) => (Mode::Auto, true, false),
            Base::Own(config, _) => (config.tool_choice(), config.has_approver(), config.elicits()),
        };
        let vendor_stop = self.policy.extra_stop_reasons.iter().any(|reason| reason == VENDOR_STOP);
        let (budget, audit_payloads) = (self.policy.budget, self.policy.audit_payloads);
        Scenario {
            revision,
            budget,
            mode,
            approver,
            elicits,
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
        for number in self.extra_tools.len()..scenario.extra_tools {
            self.extra_tools.push(stock::extra_tool(number)?);
        }
        let is_named = |name: &CompactString| match (&scenario.tools, self.catalogs()) {
            (Some(names), _) => names.contains(name),
            (None, catalogs) => {
                catalogs.is_none_or(|catalogs| catalogs[0].contains(&name.as_str()))
            }
        };
        let named = self.tools.iter().filter(|(spec, _)| is_named(&spec.name));
        let chosen = named.chain(&self.extra_tools[..scenario.extra_tools]);
        let clock = Arc::default();
        let (config, authority, principals): (_, Authority, _) = match &self.base {
            Base::Own(config, principals) => {
                let own = config.clone();
                // A panic in a user's authorizer goes through, and fails the seed.
                let authority = move |principal: &str, tool: &str, input: &str| {
                    own.ask_authorizer(&Call::new(principal, tool, input))
                };
                (config.clone(), Rc::new(authority), principals.clone())
            }
            Base::Stock(_) => {
                let revocation = scenario.revocation.clone();
                let authorizer = stock::Authorizer { revocation, clock: Arc::clone(&clock) };
                let catalog = Catalog::new(chosen.clone().map(|(_, tool)| tool.clone()))?;
                let config = Loop::under(self.policy_of(scenario), catalog);
                let config = stock::config(config, scenario, authorizer.clone());
                let authority = move |principal: &str, tool: &str, input: &str| {
                    authorizer.allows(principal, tool, input)
                };
                (config.into(), Rc::new(authority), Vec::new())
            }
        };
        let setup = Setup {
            scenario: scenario.clone(),
            config,
            tools: chosen.map(|(spec, _)| spec.clone()).collect(),
            authority,
            clock,
            history: stock::History::of(scenario),
            principals,
            has_real_tools: self.has_real_tools,
            own_pattern: self.varies_policy(),
            is_stock: self.catalogs().is_some(),
        };
        Ok(self.last.insert(Rc::new(setup)).clone())
    }

    fn policy_of(&self, scenario: &Scenario) -> Policy {
        let mut policy = self.policy.clone();
        policy.budget = scenario.task.policy_budget(scenario.budget);
        policy.audit_payloads = scenario.audit_payloads;
        policy.extra_stop_reasons.extend(scenario.vendor_stop.then(|| VENDOR_STOP.into()));
        policy
    }
}
