//! Stands in for the tools of a user's async server.

use std::{collections::BTreeMap, sync::Arc};

use jsonschema::Validator;
use samploop::{ToolResult, protocol::Hex};
use serde::Serialize;

use crate::{
    actors::Execution,
    judge::runtime::Event,
    subjects::runtime::observations::{Answer, Observations},
};

/// The simulator's tools, for a server under [`Sim::server`](crate::Sim::server) to call in place
/// of its own. They finish in any order, fail and hang, and the judges see each call.
#[derive(Clone)]
pub struct Tools {
    pub(super) observations: Observations,
    /// By the tool's name. `None` until the server has said what its tools are.
    pub(super) schemas: Option<Arc<BTreeMap<String, Validator>>>,
}

impl Tools {
    /// Runs the tool `name` on the `input` that the model gave. Like a real tool, it refuses a
    /// name or an input that was not offered.
    pub async fn run(&self, name: &str, input: impl Serialize) -> Result<String, String> {
        let input = serde_json::to_value(input).map_err(|error| error.to_string())?;
        if let Some(schemas) = &self.schemas {
            let schema = schemas.get(name).ok_or("There is no such tool.")?;
            if !schema.is_valid(&input) {
                return Err("The input does not fit the tool's schema.".into());
            }
        }
        let answer = self.observations.ask(|handle| {
            let (prompt, principal, id) = Default::default();
            let (tool, input) = (name.into(), input.to_string());
            let call = Execution { handle, prompt, principal, id, tool, input };
            Event::Called { run: Hex([0; 16]), call, only_asks: false }
        });
        match answer.await {
            Some(Answer::Tool(ToolResult::Text(text))) => Ok(text),
            Some(Answer::Tool(ToolResult::Json(data))) => Ok(data.to_string()),
            Some(Answer::Tool(ToolResult::Error(why) | ToolResult::Internal(why))) => Err(why),
            _ => Ok("An image.".into()),
        }
    }
}

impl std::fmt::Debug for Tools {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Tools").finish_non_exhaustive()
    }
}
