//! Picks a model from a request's preferences.

use crate::protocol::Json;

/// A model that the client can use. Scores run from 0 to 1, and higher is better.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Model {
    /// The provider's name for it.
    pub name: String,
    pub cheapness: f64,
    pub speed: f64,
    pub intelligence: f64,
}

impl Model {
    /// A model with no scores.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// The first hint that is part of any name narrows the choice, and the priorities settle it.
pub(super) fn select<'m>(models: &'m [Model], preferences: Json<'_>) -> Option<&'m Model> {
    models.first()?;
    let mut hints = preferences.get("hints").items().filter_map(|hint| hint.get("name").as_str());
    let hint = hints
        .find(|hint| models.iter().any(|model| model.name.contains(&**hint)))
        .unwrap_or_default();
    let priorities = preferences.fields(["costPriority", "speedPriority", "intelligencePriority"]);
    let [cost, speed, intelligence] =
        priorities.map(|priority| priority.raw().parse().unwrap_or(0.0));
    let score = |model: &Model| {
        cost * model.cheapness + speed * model.speed + intelligence * model.intelligence
    };
    let candidates = models.iter().filter(|model| model.name.contains(&*hint));
    candidates.min_by(|left, right| score(right).total_cmp(&score(left)))
}
