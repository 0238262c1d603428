//! The client's answer to a sampling request: through the real gate, past a user, to the model.

use std::rc::Rc;

use samploop::{
    Mode,
    gate::{self, Approved, Decision, Gate, Limits},
    machine::{Failure, Millis, Usage},
    protocol::{Document, Json, Peer, RpcError},
};
use smallvec::SmallVec;

use crate::{
    actors::{
        ToolSpec,
        model::{Habits, Model, Prompt, Turn},
        refusal,
    },
    engine::{Violation, choice::Choices},
    judge::{gate as expected, unparsable},
    mark::{Mark, Marks},
};

/// The JSON of a result or of an error, and what it is.
pub(crate) enum Answer {
    Reply(String, Turn, Option<Usage>),
    /// The result of an elicitation.
    Form(&'static str),
    Error(String, Failure),
}

impl From<RpcError> for Answer {
    fn from(error: RpcError) -> Self {
        let failure = if error.code == -1 { Failure::Denied } else { Failure::Permanent };
        Self::Error(serde_json::to_string(&error).unwrap_or_default(), failure)
    }
}

/// One client's gate and user.
pub(crate) struct Reviewer {
    gate: Gate,
    limits: Limits,
    is_strict: bool,
    peer: Peer,
    /// When each request was admitted, for the judge to check the gate's rate limit by.
    admitted: SmallVec<[Millis; 8]>,
}

/// A sampling request, and who may answer it.
pub(crate) struct Question<'a> {
    pub params: Json<'a>,
    pub now: Millis,
    pub catalog: &'a [Rc<ToolSpec>],
    pub habits: &'a Habits,
}

impl Reviewer {
    pub fn choose(choices: &mut Choices<'_>, peer: Peer) -> Self {
        let mut limits = Limits {
            capabilities: peer.capabilities,
            max_rounds: u64::MAX,
            max_requests_per_minute: u64::MAX,
            ..Limits::default()
        };
        let is_strict = choices.strikes(Mark::StrictGate, 10);
        if is_strict {
            tighten(choices, &mut limits);
        }
        let gate = Gate::new("server", limits.clone());
        Self { gate, limits, is_strict, peer, admitted: SmallVec::new() }
    }

    /// Fails if the gate misjudges. `reached` gets the gate's own decisions.
    pub fn answer(
        &mut self,
        choices: &mut Choices<'_>,
        model: &mut Model,
        question: &Question<'_>,
        reached: &mut Marks,
    ) -> Result<Answer, Violation> {
        let Question { params, now, .. } = *question;
        let reviews = [(Mark::DenyReply, 1), (Mark::EditRequest, 1), (Mark::EditReply, 1)];
        let menu: SmallVec<[_; 8]> = refusal::MENU.into_iter().chain(reviews).collect();
        let fault = choices.fault("user", 14, &menu);
        // Such a gate would pass on the request and the reply as they are.
        if choices.is_cursory() && !self.is_strict && fault.is_none() {
            let names = params.get("tools").items().filter_map(|tool| tool.get("name").as_str());
            let (reply, turn) = self.ask(choices, model, question, names, Mode::of(params));
            return Ok(Answer::Reply(reply, turn, None));
        }

        let proposal = self.gate.admit(params, self.peer.revision, now);
        expected::admission(&self.limits, &self.admitted, now, params, &proposal)?;
        let proposal = match proposal {
            Ok(proposal) => proposal,
            Err(refusal) => {
                reached.push(Mark::GateRefused);
                return Ok(refusal.into());
            }
        };
        self.admitted.push(now);

        let decision = match fault {
            Some(Mark::Deny) => Decision::Deny,
            Some(Mark::EditRequest) => {
                Decision::Edit(params.raw().replacen("task ", "edited task ", 1))
            }
            _ => Decision::Approve,
        };
        let approved = proposal.decide(decision.clone());
        expected::decision(&decision, approved.as_ref().map(Approved::params))?;
        let approved = match approved {
            Err(denial) => return Ok(denial.into()),
            Ok(approved) => approved,
        };
        if let Some((error, failure)) = fault.and_then(|fault| refusal::error(choices, fault)) {
            return Ok(Answer::Error(error, failure));
        }

        let request = approved.request();
        let (reply, turn) = self.ask(choices, model, question, request.tools(), request.mode());
        // A client that lets a bad reply through is the fault under test; the gate is only checked.
        let document = Document::parse(&reply).map_err(unparsable)?;
        let review = approved.review(document.root());
        expected::review(&self.limits, params, document.root(), &turn, &review)?;
        let decision = match fault {
            Some(Mark::DenyReply) => Decision::Deny,
            Some(Mark::EditReply) if review.is_ok() => {
                Decision::Edit(reply.replacen("answer: ", "edited answer: ", 1))
            }
            _ => Decision::Approve,
        };
        let released = approved.release(reply, decision.clone());
        expected::decision(&decision, released.as_deref())?;
        Ok(released.map_or_else(Answer::from, |reply| Answer::Reply(reply, turn, None)))
    }

    /// The model's reply, if it is shown the tools of these `names`.
    fn ask(
        &self,
        choices: &mut Choices<'_>,
        model: &mut Model,
        &Question { params, catalog, habits, .. }: &Question<'_>,
        names: impl Iterator<Item = impl AsRef<str>>,
        mode: Mode,
    ) -> (String, Turn) {
        let offered = names.filter_map(|name| catalog.iter().find(|it| it.name == name.as_ref()));
        let offered: SmallVec<[_; 8]> = offered.cloned().collect();
        let mode = if params.get("tools").exists() { mode } else { Mode::None };
        let prompt = Prompt { revision: self.peer.revision, mode, offered: &offered, catalog };
        let reply = model.reply(choices, habits, &prompt);
        (reply.sampling(), reply.turn)
    }
}

/// Lowers one limit to where a short run meets it, or gives the gate models to choose from.
fn tighten(choices: &mut Choices<'_>, limits: &mut Limits) {
    let count = choices.vary("client limit value", 4);
    match choices.vary("client limit", 5) {
        0 => limits.max_rounds = count as u64,
        1 => limits.max_requests_per_minute = count as u64,
        2 => limits.max_tokens = [50, 4_095, 4_096, 4_097][count],
        3 => {
            limits.allowed_tools = Some(
                ["sum_values", "consult", "apply_change"][..count]
                    .iter()
                    .map(|&name| name.into())
                    .collect(),
            )
        }
        _ => {
            let scores = [
                ("large", 0.9, 0.9),
                ("small-a", 0.5, 0.2),
                ("small-b", 0.3, 0.9),
                ("small-c", 0.45, 0.5),
                ("small-d", 0.45, 0.5),
            ];
            limits.models = scores
                .map(|(name, cheapness, speed)| gate::Model {
                    cheapness,
                    speed,
                    intelligence: 1.0 - speed,
                    ..gate::Model::named(name)
                })
                .into();
        }
    }
}
