//! The types that a task's answer may have to fit.

use samploop::{Task, machine::Answer};
use schemars::{JsonSchema, schema_for};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

/// Stored in failure files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum AnswerType {
    /// A [`Tally`].
    Struct,
    /// A list of them, which is no object.
    List,
    /// Only the schema of a [`Tally`].
    Schema,
}

// Its schema and its type each refuse a count that the other takes.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tally {
    #[schemars(range(max = 9))]
    #[serde(deserialize_with = "count")]
    count: u8,
    note: String,
}

#[derive(Serialize, JsonSchema)]
struct Listed {
    result: Vec<Tally>,
}

/// Reading a [`Tally`] with this count panics.
pub(crate) const UNREADABLE_COUNT: u8 = 7;

fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    match u8::deserialize(deserializer)? {
        // Unlike `panic!`, this prints nothing.
        UNREADABLE_COUNT => std::panic::resume_unwind(Box::new("the count cannot be read")),
        count => Ok(count),
    }
}

impl AnswerType {
    pub fn declare(self, task: Task) -> Task {
        match self {
            Self::Struct => task.with_answer::<Tally>(),
            Self::List => task.with_answer::<Vec<Tally>>(),
            // If it is refused, the judge finds the schema missing.
            Self::Schema => task.clone().with_answer_schema(&self.schema()).unwrap_or(task),
        }
    }

    /// What the model and the caller have to be shown.
    pub fn schema(self) -> Value {
        let mut schema = if self == Self::List { schema_for!(Listed) } else { schema_for!(Tally) };
        schema.remove("$schema");
        schema.remove("title");
        schema.to_value()
    }

    /// The JSON of an answer whose only tally has these `fields`.
    pub fn object(self, fields: &str) -> String {
        match self {
            Self::List => format!(r#"{{"result":[{{{fields}}}]}}"#),
            _ => format!("{{{fields}}}"),
        }
    }

    /// What the server's own code reads in `answer`.
    pub fn read(self, answer: &Answer) -> Option<Value> {
        match self {
            Self::List => answer.parse().ok().map(|result| json!(Listed { result })),
            _ => answer.parse::<Tally>().ok().map(|tally| json!(tally)),
        }
    }
}
