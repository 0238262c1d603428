//! The reference server: one loop over the two reference tools.

use samploop::{
    Class, Task,
    runtime::{AsyncTool, Builder, Error, Server},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::tools::{LOOKUP_FACT, SUM_VALUES, lookup_fact, sum_values};

#[derive(Deserialize, JsonSchema)]
struct RunLoop {
    /// What to ask the model.
    prompt: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sum {
    values: Vec<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Lookup {
    key: String,
}

/// Adds the reference tools to `builder`, and serves the loop as `run_loop`.
pub fn server(builder: Builder) -> Result<Server, Error> {
    build(builder, false)
}

pub(super) fn build(builder: Builder, with_tasks: bool) -> Result<Server, Error> {
    let sum =
        AsyncTool::new(SUM_VALUES, "Add numbers", async |sum: Sum, _| sum_values(&sum.values));
    let lookup = AsyncTool::new(LOOKUP_FACT, "Read one stored fact", async |lookup: Lookup, _| {
        lookup_fact(&lookup.key)
    });
    let [sum, lookup] = [sum, lookup].map(|tool| tool.class(Class::Read).trusted());
    let runner = builder.tool(sum).tool(lookup).build()?;
    let description =
        "Answer a prompt with the client's model, which may add numbers and look up facts";
    let run_loop = runner.route("run_loop", description, |input: RunLoop| Task::new(input.prompt));
    let server = Server::new("samploop", env!("CARGO_PKG_VERSION"));
    Ok(if with_tasks {
        server.with_task_route(&runner, run_loop)
    } else {
        server.with_route(run_loop)
    })
}
