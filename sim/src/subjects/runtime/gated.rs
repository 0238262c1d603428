//! A `GatedClient` on rmcp, which has to treat each sampling request as the gate without I/O does.

use std::collections::VecDeque;

use rmcp::ServiceExt;
use samploop::{
    gate::{Decision, Gate, Limits, Model, Proposal},
    machine::{Failure, Millis},
    protocol::{Document, Json, Revision, RpcError},
    runtime::{GatedClient, Reply, Sample},
};
use serde_json::{Value, json};

use super::{
    executor::Executor,
    observations::{Answer, Observations},
    pipe::Pipe,
};
use crate::{
    actors::{
        client::{STRAY_ANSWER, cancelled, response},
        server::{Gating, Stance},
    },
    engine::Violation,
    judge::{Invariant, Verdict, ensure, runtime::Event, unparsable},
    text::clip,
};

const TOOL_USE: &str = r#"{"role":"assistant","content":[{"type":"tool_use","id":"g","name":"lookup_fact","input":{}}],"model":"sim","stopReason":"toolUse"}"#;

pub(super) struct Gated {
    observations: Observations,
    pipe: Pipe,
    gate: Gate,
    gating: Gating,
    requests: usize,
    events: VecDeque<Event>,
}

/// Why a request gets no result.
enum Stop {
    Refused(i32),
    Cancelled,
    Broken(Violation),
}

impl From<RpcError> for Stop {
    fn from(error: RpcError) -> Self {
        Self::Refused(error.code)
    }
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Broken(violation)
    }
}

impl Gated {
    pub fn connect(executor: &Executor, gating: &Gating) -> Verdict<Self> {
        let limits = match gating.is_strict {
            false => Limits::default(),
            true => Limits {
                allowed_tools: Some(vec!["sum_values".into()]),
                max_tokens: 7,
                max_requests_per_minute: 2,
                models: vec![Model::named("small")],
                ..Limits::default()
            },
        };
        let observations = Observations::default();
        // Made inside the executor, or its clock would start from the real time.
        let client =
            executor.settle_after(|| client(&observations, limits.clone(), gating.has_review));
        let (pipe, end) = Pipe::new(&observations, usize::MAX);
        executor.settle_after(|| {
            tokio::spawn(async move {
                if let Ok(service) = client.serve((end.clone(), end)).await {
                    let _ = service.waiting().await;
                }
            });
        });
        let (gate, gating) = (Gate::new("server", limits), gating.clone());
        let mut gated =
            Self { observations, pipe, gate, gating, requests: 0, events: VecDeque::new() };

        let initialize = gated.message()?;
        ensure!(
            initialize["params"]["capabilities"]["sampling"] == json!({ "tools": {} }),
            GateMisjudged,
            "the client does not declare the capabilities in its limits"
        );
        let result = r#"{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"s","version":"1"}}"#;
        executor.settle_after(|| {
            gated.pipe.send(&response(&initialize["id"].to_string(), "result", result))
        });
        gated.observations.take();
        Ok(gated)
    }

    pub fn exchange(&mut self, executor: &Executor, now: Millis, params: Json<'_>) -> Verdict {
        self.requests += 1;
        let (id, raw) = (self.requests, params.raw());
        let request = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"sampling/createMessage","params":{raw}}}"#
        );
        executor.settle_after(|| self.pipe.send(&request));
        match self.follow(executor, now, params) {
            Ok(result) => {
                let result: Value = serde_json::from_str(&result).map_err(unparsable)?;
                let sent = self.message()?;
                ensure!(
                    sent["result"] == result,
                    GateMisjudged,
                    "the client sends {sent}, and not {result}"
                );
            }
            Err(Stop::Refused(code)) => {
                let sent = self.message()?;
                ensure!(
                    sent["error"]["code"] == code,
                    GateMisjudged,
                    "the client sends {sent}, and not the error {code}"
                );
            }
            Err(Stop::Cancelled) => {
                executor.settle_after(|| self.pipe.send(&cancelled(&id.to_string())));
                let is_dropped = matches!(self.event(), Some(Event::Dropped(_)));
                ensure!(
                    is_dropped,
                    LeftRunning,
                    "the client works on at a request that is cancelled"
                );
            }
            Err(Stop::Broken(violation)) => return Err(violation),
        }
        let event = self.event();
        ensure!(
            event.is_none(),
            GateMisjudged,
            "the client goes on: {}",
            clip(&format!("{event:?}"), 200)
        );
        Ok(())
    }

    /// Takes the request through the gate without I/O, and the client's hooks along with it.
    fn follow(
        &mut self,
        executor: &Executor,
        now: Millis,
        params: Json<'_>,
    ) -> Result<String, Stop> {
        let turn = self.gating.turns.iter().cycle().nth(self.requests - 1);
        let [approver, model, reviewer] = turn.copied().unwrap_or([Stance::Agrees; 3]);

        let proposal = self.gate.admit(params, Revision::V2025_11_25, now)?;
        let handle = self.asked(&question("approve", proposal.params(), proposal.model()))?;
        let decision = decide(approver, || proposal.params().replacen("task ", "edited task ", 1))?;
        executor
            .settle_after(|| self.observations.answer(handle, Answer::Decision(decision.clone())));
        let approved = proposal.decide(decision)?;

        let handle =
            self.asked(&question("sample", approved.params(), approved.request().model()))?;
        let outcome = match model {
            Stance::Agrees => Ok(STRAY_ANSWER.to_owned()),
            Stance::Alters => Ok(TOOL_USE.into()),
            Stance::Denies if self.requests.is_multiple_of(2) => Err(Failure::Provider),
            Stance::Denies => Err(Failure::Denied),
            Stance::Garbles => Ok("{".into()),
            Stance::Breaks => Ok(STRAY_ANSWER.replace("assistant", "system")),
            Stance::Stalls => return Err(Stop::Cancelled),
        };
        executor.settle_after(|| {
            self.observations.answer(handle, Answer::Sample(outcome.clone().map(Reply::new)))
        });
        let reply = outcome.map_err(|failure| {
            Stop::Refused(if failure == Failure::Denied {
                RpcError::DENIED
            } else {
                RpcError::INTERNAL
            })
        })?;
        approved.review(
            Document::parse(&reply).map_err(|_| Stop::Refused(RpcError::INTERNAL))?.root(),
        )?;
        if !self.gating.has_review {
            return Ok(reply);
        }

        let handle = self.asked(&question("review", approved.params(), Some(&reply)))?;
        let decision = decide(reviewer, || TOOL_USE.into())?;
        executor
            .settle_after(|| self.observations.answer(handle, Answer::Decision(decision.clone())));
        Ok(approved.release(reply, decision)?)
    }

    fn event(&mut self) -> Option<Event> {
        let events = self.observations.take().into_iter();
        self.events.extend(events.filter(|event| !matches!(event, Event::Finished(_))));
        self.events.pop_front()
    }

    fn asked(&mut self, expected: &str) -> Verdict<u64> {
        match self.event() {
            Some(Event::Sampled { handle, params }) if params == expected => Ok(handle),
            event => Err(unexpected(event, expected)),
        }
    }

    fn message(&mut self) -> Verdict<Value> {
        match self.event() {
            Some(Event::Line(line)) => serde_json::from_str(&line).map_err(unparsable),
            event => Err(unexpected(event, "write a message")),
        }
    }
}

fn unexpected(event: Option<Event>, expected: &str) -> Violation {
    let [expected, event] = [expected, &format!("{event:?}")].map(|text| clip(text, 200));
    Invariant::GateMisjudged.broken(format_args!("the client has to {expected}, and does {event}"))
}

/// What a hook is shown, less what rmcp's types may respell.
fn question(verb: &str, params: &str, detail: Option<&str>) -> String {
    let is_edited = params.contains("edited task ");
    let params: Value = serde_json::from_str(params).unwrap_or_default();
    let [messages, tools] = ["messages", "tools"].map(|key| params[key].as_array().map(Vec::len));
    let max_tokens = &params["maxTokens"];
    format!(
        "{verb} {messages:?} messages, {tools:?} tools, {max_tokens} tokens, edited {is_edited}, {detail:?}"
    )
}

fn decide(stance: Stance, edit: impl FnOnce() -> String) -> Result<Decision, Stop> {
    Ok(match stance {
        Stance::Agrees => Decision::Approve,
        Stance::Alters => Decision::Edit(edit()),
        Stance::Denies => Decision::Deny,
        Stance::Garbles => Decision::Edit("{".into()),
        Stance::Breaks => Decision::Edit("{}".into()),
        Stance::Stalls => return Err(Stop::Cancelled),
    })
}

fn client(observations: &Observations, limits: Limits, has_review: bool) -> GatedClient {
    let [model, approver, reviewer] = [(); 3].map(|()| observations.clone());
    let model = move |Sample { params, model: name, .. }: Sample| {
        let params = question("sample", &params, name.as_deref());
        let answer = model.ask(|handle| Event::Sampled { handle, params });
        async move {
            match answer.await {
                Some(Answer::Sample(outcome)) => outcome,
                _ => Err(Failure::Permanent),
            }
        }
    };
    let client = GatedClient::new("server", limits, model, move |request: &Proposal<'_>| {
        decision(&approver, question("approve", request.params(), request.model()))
    });
    match has_review {
        false => client,
        true => client.with_review(move |request: &Proposal<'_>, reply: &str| {
            decision(&reviewer, question("review", request.params(), Some(reply)))
        }),
    }
}

fn decision(observations: &Observations, params: String) -> impl Future<Output = Decision> + use<> {
    let answer = observations.ask(|handle| Event::Sampled { handle, params });
    async move {
        match answer.await {
            Some(Answer::Decision(decision)) => decision,
            _ => Decision::Deny,
        }
    }
}
