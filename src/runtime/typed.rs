//! An answer of a Rust type.

use schemars::JsonSchema;
use serde::{
    Deserialize,
    de::{DeserializeOwned, Error as _},
};
use serde_json::Value;

use super::tool::schema_of;
use crate::{
    machine::{Answer, Reader, Task},
    policy::for_peers,
    protocol::parse_as,
};

// An answer that is not an object. A doc comment would go into its schema.
#[derive(Deserialize, JsonSchema)]
struct Wrapped<T> {
    result: T,
}

impl Task {
    /// Asks for an answer that is a `T`, and asks again while the budget lasts if it is not. The
    /// caller gets it as `structuredContent`, and [`Answer::parse`] reads it. MCP wants an object,
    /// so any other `T` goes under the key `result`.
    ///
    /// A run that is resumed without a [`Runner`](super::Runner) checks only the schema of `T`.
    pub fn with_answer<T: DeserializeOwned + JsonSchema>(self) -> Self {
        let (schema, reader) = answer_type::<T>();
        self.with_answer_type(&schema, Some(reader))
    }
}

impl Answer {
    /// The `T` that [`Task::with_answer`] asked for.
    pub fn parse<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, serde_json::Error> {
        let untyped = || serde_json::Error::custom("the task did not ask for a typed answer");
        let json = self.structured.as_deref().ok_or_else(untyped)?;
        match object_schema::<T>() {
            Some(_) => parse_as(json),
            None => parse_as(json).map(|Wrapped { result }| result),
        }
    }
}

pub(super) fn answer_type<T: DeserializeOwned + JsonSchema>() -> (Value, Reader) {
    match object_schema::<T>() {
        Some(schema) => (for_peers(schema), read::<T>),
        None => (for_peers(schema_of::<Wrapped<T>>()), read::<Wrapped<T>>),
    }
}

fn object_schema<T: JsonSchema>() -> Option<Value> {
    Some(schema_of::<T>()).filter(|schema| schema["type"] == "object")
}

fn read<T: DeserializeOwned>(answer: &Value) -> Result<(), serde_json::Error> {
    T::deserialize(answer).map(drop)
}
