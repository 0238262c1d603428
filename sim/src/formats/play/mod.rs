//! Plays a provider: keeps what it keeps, refuses what it refuses, and answers as it does.

mod answer;
mod compatible;
mod conversations;
mod delivery;
mod issued;
mod reply;
mod request;
mod response;
mod store;

pub(crate) use reply::WHOLE_CALLS;
pub use reply::{Block, BreakOff, Delivery, Reply, Stop};
pub use request::{Problem, Request, Tool};
pub use response::{Failure, Response};
use samploop::{
    admit::{Level, Rule},
    protocol::{Document, Json},
    provider::format::{Conversation, Judge, Judged},
};
use serde_json::json;

use self::{issued::Issued, store::Store};
use super::{Format, Route, model::Model, reasoning};

/// The providers of one run.
#[derive(Default)]
pub struct Provider {
    store: Store,
    issued: Issued,
    responses: u64,
}

impl Provider {
    /// Reads a request, and judges it together with what the provider has stored and signed.
    pub fn receive(&mut self, route: &Route, body: Json<'_>) -> Request {
        // Whatever its URL, the request is to the provider that is being played.
        let route = &Route { host: None, ..route.clone() };
        let model = Model::of(route, body);
        let recalled = self.store.recall(route.format, body);
        let document = Document::parse(&recalled);
        let recalled = document.as_ref().map_or(Json::ABSENT, Document::root);
        let body = recalled.get("body");

        let mut judge = Judge::new(model.limits());
        let source = super::source(route.format, body, &mut judge);
        let mut source =
            source.filter(|it| judge.require(it.body.exists(), body, "the body must be an object"));
        let is_continued = std::mem::take(&mut judge.stored);
        let (mut conversation, mut history) = (Conversation::default(), None);
        if let Some(source) = &mut source {
            history = self.store.resolve(route.format, recalled, source, &mut judge);
            conversation = super::read(&model, source, &mut judge);
            reasoning::judge_steps(&model, &conversation, Level::Must, &mut judge);
            self.issued.judge(&model, source, &conversation, &mut judge);
        }
        let mut judged = Judged::new(&conversation, judge, route.format.api());
        if is_continued && model.limits() == samploop::provider::Api::Responses {
            // Once stored state has the result, the call is no longer there to be answered.
            for finding in
                judged.findings.iter_mut().filter(|it| it.rule == Rule::DuplicateToolResult)
            {
                finding.level = Level::Must;
            }
        }
        Request::new(route, model, body, conversation, judged, history)
    }

    /// The provider's 400, if it refuses `request`.
    pub fn refuse(&self, request: &Request) -> Option<Response> {
        let problem = request.problems.iter().find(|problem| problem.level == Level::Must)?;
        let place = problem.pointer.as_deref().unwrap_or("stored state");
        Some(request.format.error(400, &format!("{place}: {}", problem.message)))
    }

    /// Says `reply` as the provider would, and remembers it as the provider would.
    pub fn reply(&mut self, request: &Request, reply: &Reply) -> Response {
        self.send(request, &request.as_sent(reply))
    }

    /// The same, for a `reply` that is already [as it is sent](Request::as_sent).
    pub(crate) fn send(&mut self, request: &Request, reply: &Reply) -> Response {
        self.responses += 1;
        let answer = answer::of(request, reply, self.responses);
        let is_whole = reply.delivery.break_off.is_none();
        let body = delivery::body(request.format, &answer);
        self.issued.remember(request, &answer);
        if request.format == Format::Anthropic && request.history.is_some() {
            let stored = delivery::body(request.format, &answer::with_whole_inputs(&answer));
            self.store.remember(request, &stored, is_whole);
        } else {
            self.store.remember(request, &body, is_whole);
        }
        if request.stream {
            delivery::stream(request, &answer, &reply.delivery)
        } else {
            Response::json(200, body)
        }
    }

    /// Answers a request that asks for no reply, or `None` if no provider serves it.
    pub fn other(&mut self, method: &str, path: &str, body: &str) -> Option<Response> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let tokens = request::tokens(body);
        let counted = match path.rsplit(['/', ':']).next()? {
            "count_tokens" => json!({ "input_tokens": tokens }),
            "input_tokens" => json!({ "object": "response.input_tokens", "input_tokens": tokens }),
            "models" if method == "GET" => {
                json!({ "object": "list", "data": [], "has_more": false })
            }
            "countTokens" => json!({ "totalTokens": tokens }),
            "count-tokens" => json!({ "inputTokens": tokens }),
            _ => {
                if let Some((_, rest)) = path.split_once("/conversations") {
                    return self.store.conversations.serve(method, rest, query, body);
                }
                let id = path.split_once("/responses/").filter(|_| method == "GET")?.1;
                let missing = || Format::Responses.error(404, "There is no such response.");
                return Some(
                    self.store
                        .body(id)
                        .map_or_else(missing, |body| Response::json(200, body.into())),
                );
            }
        };
        Some(Response::json(200, counted.to_string()))
    }
}
