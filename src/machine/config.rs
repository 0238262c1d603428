//! What every run of one loop shares.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde_json::{Map, Value, json};

use super::{Call, settings::Fields};
use crate::{
    policy::{Catalog, Policy},
    protocol::Mode,
};

type Authorizer = dyn Fn(&Call) -> bool + Send + Sync;

/// A catalog, a policy and the settings of each request.
///
/// ```
/// use samploop::{Catalog, Loop, Mode, Tool};
///
/// let schema = serde_json::json!({ "type": "object" });
/// let catalog = Catalog::new([Tool::new("list_orders", "List open orders", &schema)?])?;
/// let orders = Loop::new(catalog)
///     .with_tool_choice(Mode::Required)
///     .with_authorizer(|call| call.principal().starts_with("staff/"));
/// # Ok::<(), samploop::policy::CatalogError>(())
/// ```
#[derive(Clone)]
pub struct Loop {
    pub(super) catalog: Catalog,
    pub(super) policy: Policy,
    pub(super) mode: Mode,
    pub(super) has_approver: bool,
    pub(super) elicits: bool,
    authorizer: Option<Arc<Authorizer>>,
    pub(super) fields: Fields,
}

/// Advice to the client on which model to pick. Priorities run from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct ModelPreferences {
    /// Parts of model names, best first.
    pub hints: Vec<String>,
    pub cost: Option<f64>,
    pub speed: Option<f64>,
    pub intelligence: Option<f64>,
}

impl Loop {
    /// A loop under the default policy and `toolChoice` auto. Every principal may call every
    /// tool, except that commits are refused until there is an approver.
    pub fn new(catalog: Catalog) -> Self {
        Self::under(Policy::default(), catalog)
    }

    /// Like [`new`](Self::new), under `policy`.
    pub fn under(policy: Policy, catalog: Catalog) -> Self {
        Self {
            catalog,
            policy,
            mode: Mode::Auto,
            has_approver: false,
            elicits: false,
            authorizer: None,
            fields: Fields::default(),
        }
    }

    /// Replaces the policy.
    pub fn with_policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Replaces the catalog.
    #[doc(hidden)]
    pub fn with_catalog(self, catalog: Catalog) -> Self {
        Self { catalog, ..self }
    }

    /// Sets `toolChoice`. `Required` lasts until the model has used a tool, and then becomes `Auto`.
    pub fn with_tool_choice(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Asks `authorizer` just before each valid call runs. Take identity from
    /// [`Call::principal`]; the input is the model's. A panic in it refuses the call.
    pub fn with_authorizer(
        self,
        authorizer: impl Fn(&Call) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { authorizer: Some(Arc::new(authorizer)), ..self }
    }

    /// Promises that the driver answers [`Action::Approve`](super::Action::Approve).
    pub fn with_approval(self) -> Self {
        Self { has_approver: true, ..self }
    }

    /// Asks the client's user before each commit, through MCP elicitation. If there is an approver
    /// too, both have to agree, and it is asked first. Commits are refused for a client that
    /// cannot elicit.
    pub fn with_elicitation(self) -> Self {
        Self { elicits: true, ..self }
    }

    /// Sets `systemPrompt`.
    pub fn with_system_prompt(self, prompt: &str) -> Self {
        self.setting("systemPrompt", prompt.into())
    }

    /// Sets `temperature`. A value that is not finite leaves it out.
    pub fn with_temperature(self, temperature: f64) -> Self {
        self.setting("temperature", temperature.into())
    }

    /// Sets `stopSequences`.
    pub fn with_stop_sequences(self, sequences: &[&str]) -> Self {
        self.setting("stopSequences", sequences.into())
    }

    /// Sets `modelPreferences`.
    pub fn with_model_preferences(self, preferences: &ModelPreferences) -> Self {
        self.setting("modelPreferences", preferences.to_value())
    }

    /// The tools.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The limits and rules.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The `toolChoice` of a run's first request.
    #[doc(hidden)]
    pub fn tool_choice(&self) -> Mode {
        self.mode
    }

    /// Whether commits can be approved.
    #[doc(hidden)]
    pub fn has_approver(&self) -> bool {
        self.has_approver
    }

    /// Whether the user is asked about commits.
    #[doc(hidden)]
    pub fn elicits(&self) -> bool {
        self.elicits
    }

    /// The authorizer's verdict on `call`.
    #[doc(hidden)]
    pub fn authorizes(&self, call: &Call) -> bool {
        // It reads the model's input, and unwinding from here would leave the run without a record.
        catch_unwind(AssertUnwindSafe(|| self.ask_authorizer(call))).unwrap_or(false)
    }

    /// The same, but a panic goes through.
    #[doc(hidden)]
    pub fn ask_authorizer(&self, call: &Call) -> bool {
        self.authorizer.as_ref().is_none_or(|authorizer| authorizer(call))
    }

    fn setting(mut self, key: &'static str, value: Value) -> Self {
        self.fields.set(key, value);
        self
    }
}

impl ModelPreferences {
    pub(super) fn to_value(&self) -> Value {
        let ModelPreferences { hints, cost, speed, intelligence } = self;
        let mut fields = Map::new();
        for (key, priority) in [
            ("costPriority", cost),
            ("intelligencePriority", intelligence),
            ("speedPriority", speed),
        ] {
            if let Some(priority) = priority.filter(|priority| !priority.is_nan()) {
                fields.insert(key.into(), priority.clamp(0.0, 1.0).into());
            }
        }
        fields.insert("hints".into(), hints.iter().map(|name| json!({ "name": name })).collect());
        fields.into()
    }
}

impl fmt::Debug for Loop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Loop");
        fields.field("catalog", &self.catalog).field("policy", &self.policy).finish_non_exhaustive()
    }
}
