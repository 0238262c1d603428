//! Whose model answers, for whom and in what room, given what the builder and the client say.

use std::future::{pending, ready};

use futures_util::{FutureExt, poll};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    handler::server::{router::tool::ToolRouter, tool::ToolCallContext},
    model::{CallToolRequestParams, CallToolResponse},
    service::RequestContext,
};
use samploop::{
    Class, Loop, Task,
    protocol::{Capabilities, Revision},
    runtime::{AsyncTool, Builder, Sample},
};
use serde_json::{Value, json};

use super::{
    fixture::{Input, REVISIONS, block_on, recording, replying, round_of, saying, sleep, using},
    wire::{Wire, call},
};
use crate::{
    actors::form,
    engine::choice::Choices,
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
};

#[derive(Clone, Copy, Debug)]
struct Case {
    revision: Revision,
    /// For each model that the builder is given, whether it is only a fallback. The last counts.
    spare: &'static [bool],
    has_tools: bool,
    has_context: bool,
    /// The client's `elicitation`, and whether that means forms.
    elicitation: (&'static str, bool),
    /// Whether its retries say the opposite about tools.
    changes: bool,
    has_hook: bool,
    is_full: bool,
}

/// A server with a router of its own, which looks into each response.
struct Router(ToolRouter<Self>);

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let revision = choices.one_of("revision", [REVISIONS[0], REVISIONS[1], REVISIONS[1]]);
    let models: [&[bool]; 6] = [&[true], &[true], &[false], &[], &[true, false], &[false, true]];
    let spare = choices.one_of("models", models);
    let modes = [
        ("{}", true),
        (r#"{"form":{}}"#, true),
        (r#"{"form":{},"url":{}}"#, true),
        (r#"{"url":{}}"#, false),
        ("null", false),
    ];
    block_on(play(Case {
        revision,
        spare,
        has_tools: spare.is_empty() || choices.chance("tools", 50),
        has_context: choices.chance("context", 50),
        elicitation: choices.one_of("elicitation", modes),
        changes: revision.is_stateless() && choices.chance("changes", 50),
        has_hook: choices.chance("hook", 50),
        is_full: choices.vary("full", 5) == 4,
    }))
}

async fn play(case: Case) -> Verdict {
    let is_own = case.spare.last().is_some_and(|&is_spare| !(is_spare && case.has_tools));
    let is_in_memory = is_own || !case.revision.is_stateless();
    let (builder, records) = recording();
    let runner = case.runner(builder).build().map_err(unusable)?;
    let route = runner.route("ask", "", |_: Input| Task::new("Go.").with_principal("task"));
    let router = Router(ToolRouter::new().with_route(route));
    let mut wire = Wire::to(router, case.revision, case.declared(case.has_tools)).await;

    let silent = |_: Sample| pending();
    let mut holder = Box::pin(runner.run(Task::new("Wait."), &silent, pending()));
    if case.is_full {
        let _ = poll!(&mut holder);
    }
    wire.request("tools/call", call()).await;
    sleep(1).await;
    let has_room = runner.run(Task::new("Me too."), &silent, ready(())).await.is_ok();
    ensure!(has_room != (case.is_full || is_in_memory), "models": "room", "{case:?}: {has_room}");
    records.take();

    let first = wire.next(9).await;
    wire.capabilities = case.declared(case.has_tools != case.changes);
    let client = |params: &Value| match params.get("messages") {
        Some(_) => (1, reply(params, "client")),
        None => (1, form::YES.parse().unwrap_or_default()),
    };
    let (response, records) = (wire.follow(call(), first, client).await, records.take());
    let refusal = match () {
        () if case.is_full && is_in_memory => Some(-32603),
        () if case.changes && !is_own => Some(-32021),
        () => None,
    };
    if let Some(code) = refusal {
        let is_refused = response["error"]["code"] == code && records.is_empty();
        ensure!(is_refused, "models": "refusal", "{case:?}: {response}, and not {code}");
        return Ok(());
    }
    let (_, has_forms) = case.elicitation;
    let answer = if is_own { "own" } else { "client" };
    ensure!(
        response["result"]["content"][0]["text"] == answer,
        "models": "answer",
        "{case:?}: {response}"
    );
    let capabilities = Capabilities {
        sampling: true,
        tools: case.has_tools != (case.changes && has_forms),
        context: case.has_context,
        elicitation: has_forms,
    };
    let principal = if case.has_hook { "hook" } else { "task" };
    let due = (is_own, case.revision, capabilities, principal, usize::from(has_forms));
    let made = records.iter().map(|it| {
        (it.server_sampler, it.revision, it.capabilities, &*it.principal, it.commits.len())
    });
    let made = Vec::from_iter(made);
    ensure!(made == [due], "models": "record", "{case:?}: {made:?}, and not {due:?}");
    Ok(())
}

fn reply(params: &Value, model: &str) -> Value {
    if round_of(params) == 0 { using(0, &["pay"]) } else { saying(model) }
}

impl Case {
    fn runner(self, builder: Builder) -> Builder {
        let pay = AsyncTool::new("pay", "", async |_: Input, _| "paid").class(Class::Commit);
        let mut builder = builder.tool(pay).configure(Loop::with_elicitation).max_open_runs(1);
        if self.has_hook {
            builder = builder.principal(|_| Ok("hook".into()));
        }
        let model = |sample: Sample| {
            let reply = replying(&reply(&sample.parse().unwrap_or_default(), "own"));
            sleep(2).map(|()| reply)
        };
        self.spare.iter().fold(builder, |builder, &is_spare| match is_spare {
            true => builder.fallback_sampler(model),
            false => builder.sampler(model),
        })
    }

    fn declared(self, has_tools: bool) -> Value {
        let mut declared = json!({ "sampling": {} });
        for (name, _) in
            [("tools", has_tools), ("context", self.has_context)].iter().filter(|it| it.1)
        {
            declared["sampling"][name] = json!({});
        }
        if let Ok(modes @ Value::Object(_)) = self.elicitation.0.parse() {
            declared["elicitation"] = modes;
        }
        declared
    }
}

impl ServerHandler for Router {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        match self.0.call(ToolCallContext::new(self, request, context)).await? {
            CallToolResponse::InputRequired(result) if result.input_requests.is_none() => {
                Err(ErrorData::invalid_request("The router cannot see the requests.", None))
            }
            response => Ok(response),
        }
    }
}
