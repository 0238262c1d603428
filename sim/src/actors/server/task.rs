//! What the server's outer tool sets for its own task, in place of the loop's.

use compact_str::CompactString;
use samploop::{Budget, Task, machine::ModelPreferences};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Factory, stock};
use crate::{actors::answer_type::AnswerType, engine::choice::Choices, mark::Mark};

/// What a task can set, as it has to appear in each request.
const FIELDS: [(&str, &str); 3] = [
    ("systemPrompt", r#""Be kind.\n""#),
    ("temperature", "0.0"),
    ("modelPreferences", r#"{"hints":[{"name":"large"}],"intelligencePriority":0.75}"#),
];

const MIME_TYPES: [&str; 2] = ["image/png", "image/jpeg"];

/// Part of a [`Scenario`](super::Scenario).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskSpec {
    /// Keys of [`FIELDS`].
    pub task_fields: Vec<CompactString>,
    /// A bit for each ceiling, in the order of their names, that the task holds and not the policy.
    pub task_ceilings: Option<u32>,
    pub task_tools: Option<Vec<CompactString>>,
    /// The size of each.
    pub images: Vec<usize>,
    pub untrusted_prompt: bool,
    pub answer_type: Option<AnswerType>,
    /// Whether the fallback answer fits that type.
    pub typed_fallback: bool,
}

impl TaskSpec {
    /// `tools` are those of the catalog.
    pub(super) fn choose(
        choices: &mut Choices<'_>,
        factory: &Factory,
        tools: &[CompactString],
    ) -> Self {
        let mut spec = Self::default();
        if choices.strikes(Mark::TypedAnswer, 30) {
            let kinds = [AnswerType::Struct, AnswerType::List, AnswerType::Schema];
            spec.answer_type = Some(choices.one_of("answer type", kinds));
            spec.typed_fallback = choices.chance("typed fallback", 50);
        }
        if choices.strikes(Mark::TaskSettings, 20) {
            let keys = FIELDS.into_iter().filter(|_| !choices.chance("leave field", 40));
            spec.task_fields = keys.map(|(key, _)| key.into()).collect();
        }
        if factory.varies_policy() && choices.strikes(Mark::TaskBudget, 30) {
            let bits = [u32::MAX, 0x5555_5555, 0xaaaa_aaaa, 0x7fff_ffff, 0];
            spec.task_ceilings = Some(choices.one_of("task's ceilings", bits));
        }
        if choices.strikes(Mark::FewerTools, 15) {
            let kept = tools.iter().filter(|_| choices.chance("keep tool", 65));
            spec.task_tools = Some(kept.cloned().collect());
        }
        if choices.strikes(Mark::PromptImage, 15) {
            spec.images = choices.one_of("images", [&[3][..], &[64, 1], &[5, 4]]).into();
        }
        spec.untrusted_prompt = choices.strikes(Mark::UntrustedPrompt, 8);
        spec
    }

    /// `budget` is what the run has to keep to.
    pub(super) fn apply(&self, mut task: Task, budget: Budget) -> Task {
        for key in &self.task_fields {
            task = match key.as_str() {
                // A temperature that is no number sets nothing.
                "systemPrompt" => task.with_system_prompt("Be kind.\n").with_temperature(f64::NAN),
                "temperature" => task.with_temperature(0.0),
                _ => task.with_model_preferences(&ModelPreferences {
                    hints: vec!["large".into()],
                    intelligence: Some(0.75),
                    ..ModelPreferences::default()
                }),
            };
        }
        if let Some(bits) = self.task_ceilings {
            let own = self.task_budget(budget);
            task = task.with_budget(|budget| *budget = own);
            // A second call can only lower them further.
            if bits >> 31 == 1 {
                task = task.with_budget(|budget| *budget = each(own, |_, value| looser(value)));
            }
        }
        if let Some(tools) = &self.task_tools {
            let mut names: Vec<_> = tools.iter().map(CompactString::as_str).collect();
            task = task.with_tools(&names);
            // Nor can a second list add any.
            if names.len() % 2 == 1 {
                names.extend(["sum_values", "apply_change"]);
                task = task.with_tools(&names);
            }
        }
        if self.untrusted_prompt {
            task = task.with_untrusted_prompt();
        }
        let task = self.images().fold(task, |task, (bytes, kind)| task.with_image(&bytes, kind));
        self.answer_type.into_iter().fold(task, |task, kind| kind.declare(task))
    }

    /// What the policy has to state, for the run to keep to `budget`.
    pub(super) fn policy_budget(&self, budget: Budget) -> Budget {
        let Some(bits) = self.task_ceilings else { return budget };
        let mut stated =
            each(budget, |index, value| if bits >> index & 1 == 1 { looser(value) } else { value });
        stated.token_price = budget.token_price;
        stated
    }

    /// What the task states. It leaves some of the policy's ceilings alone, and tries to raise the rest.
    pub fn task_budget(&self, budget: Budget) -> Budget {
        let Some(bits) = self.task_ceilings else { return Budget::UNLIMITED };
        let mut stated = each(budget, |index, value| match bits >> index & 1 {
            1 => value,
            _ if bits != 0 && index % 3 == 0 => u64::MAX,
            _ => looser(value),
        });
        stated.token_price = 0;
        stated
    }

    /// The JSON of the request's field `key`, if the task sets it.
    pub fn field(&self, key: &str) -> Option<&'static str> {
        let (_, value) = FIELDS.into_iter().find(|(own, _)| *own == key)?;
        self.task_fields.iter().any(|own| own == key).then_some(value)
    }

    pub fn allows(&self, tool: &str) -> bool {
        self.task_tools.as_ref().is_none_or(|tools| tools.iter().any(|own| own == tool))
    }

    /// The bytes and the type of each.
    pub fn images(&self) -> impl Iterator<Item = (Vec<u8>, &'static str)> {
        let bytes = |&size: &usize| (0..size).map(|at| (251 - at % 251) as u8).collect();
        self.images.iter().map(bytes).zip(MIME_TYPES.into_iter().cycle())
    }

    /// The text that the task gives for a denial.
    pub fn fallback_answer(&self) -> String {
        match self.answer_type.filter(|_| self.typed_fallback) {
            Some(kind) => kind.object(r#""count":0,"note":"Denied.""#),
            None => stock::FALLBACK_ANSWER.into(),
        }
    }
}

fn looser(ceiling: u64) -> u64 {
    ceiling.saturating_mul(2).saturating_add(1)
}

/// Changes every field of `budget`, given its place in the order of their names.
fn each(budget: Budget, change: impl Fn(usize, u64) -> u64) -> Budget {
    let fields: std::collections::BTreeMap<String, u64> =
        serde_json::from_value(json!(budget)).unwrap_or_default();
    let changed = fields.into_iter().enumerate().map(|(at, (key, value))| (key, change(at, value)));
    serde_json::from_value(Value::from_iter(changed)).unwrap_or(budget)
}
