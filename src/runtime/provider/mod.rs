//! A connection to a provider's HTTP endpoint.

mod client;
mod key;
mod setup;

use std::{fmt, sync::Arc, time::SystemTime};

use reqwest::{
    Method, Request, StatusCode, Url,
    header::{DATE, HeaderMap, RETRY_AFTER},
};

use self::key::Key;
pub use self::setup::SetupError;
use super::{BoxFuture, Reply, Sample, Sampler};
use crate::{
    machine::Failure,
    protocol::{Document, Mode},
    provider::{self, Api, Outgoing, Response},
};

const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// A model behind an Anthropic- or OpenAI-style endpoint, as a [`Sampler`]. Clones share connections.
///
/// Waiting and retrying are the run's, within its budget. It asks a second time only when a model
/// refuses to be forced to call a tool. Why a request failed goes to `tracing`, under the target
/// `samploop`.
#[derive(Clone)]
pub struct Provider {
    network: Arc<Network>,
    headers: HeaderMap,
    api: Api,
    url: Url,
    key: Key,
    model: String,
}

#[cfg(all(doctest, feature = "rmcp"))]
#[doc = include_str!("../../../docs/providers.md")]
struct ProvidersGuide;

type Received = BoxFuture<'static, reqwest::Result<reqwest::Response>>;
type Network = dyn Fn(Request) -> Received + Send + Sync;

/// What to tell the run, and what to tell the operator.
struct Trouble(Failure, String);

impl Provider {
    /// Gives each request to `network`, as a simulation does.
    #[doc(hidden)]
    pub fn sending_with(
        self,
        network: impl Fn(Request) -> Received + Send + Sync + 'static,
    ) -> Self {
        Self { network: Arc::new(network), ..self }
    }

    async fn ask(&self, request: Sample) -> Result<Reply, Trouble> {
        let model = request.model.as_deref().unwrap_or(&self.model);
        let params = Document::parse(&request.params)
            .map_err(|_| Trouble(Failure::Permanent, "the params are not JSON".into()))?;
        let params = params.root();
        match self.post(Outgoing::new(self.api, model, params)?).await {
            // Whoever asked for a call checks that the reply has one, so it need not be forced.
            Err(Trouble(Failure::Permanent, cause))
                if Mode::of(params) == Mode::Required && cause.contains("tool_choice") =>
            {
                tracing::warn!(target: "samploop", model, "the model refuses toolChoice required, so it is asked with auto");
                self.post(Outgoing::unforced(self.api, model, params)?).await
            }
            outcome => outcome,
        }
    }

    async fn post(&self, mut outgoing: Outgoing) -> Result<Reply, Trouble> {
        let mut request = Request::new(Method::POST, self.url.clone());
        *request.headers_mut() = self.headers.clone();
        *request.body_mut() = Some(std::mem::take(&mut outgoing.body).into());
        let mut received = (self.network)(request).await?;
        let (status, headers) = (received.status(), std::mem::take(received.headers_mut()));
        let body = match read_body(received).await {
            // An error's status says enough without its body.
            Err(_) if !status.is_success() => Vec::new(),
            body => body?,
        };

        let header = |name| headers.get(name)?.to_str().ok();
        let until_date = seconds_until_retry(&headers);
        let response = Response {
            status: status.as_u16(),
            retry_after: until_date.as_deref().or(header("retry-after")),
            retry_after_ms: header("retry-after-ms"),
            body: str::from_utf8(&body).unwrap_or_default(),
        };
        let reply = outgoing.outcome(&response).map_err(|error| {
            let failure = match (header("x-should-retry"), error.failure()) {
                (Some("false"), _) => Failure::Permanent,
                (Some("true"), Failure::Permanent) if !status.is_success() => Failure::Provider,
                (_, failure) => failure,
            };
            Trouble(failure, self.explain(&error, status, &response))
        })?;
        if self.key.is_quoted_in(&reply.result) {
            return Err(Trouble(Failure::Permanent, "the provider's reply quotes the key".into()));
        }
        Ok(reply)
    }

    /// What to change if that is known, then the error and the provider's own words for it.
    fn explain(
        &self,
        error: &provider::Error,
        status: StatusCode,
        response: &Response<'_>,
    ) -> String {
        let message = response.message().filter(|_| !status.is_redirection());
        let needs_responses = message.as_ref().is_some_and(|it| it.contains("v1/responses"));
        let advice = match status {
            _ if status.is_redirection() => "redirects are not followed, so correct the base URL: ",
            StatusCode::UNAUTHORIZED if self.key.is_empty() => "no key was given: ",
            _ if needs_responses && self.api != Api::Responses => {
                "this model needs Api::Responses: "
            }
            _ => "",
        };
        match message {
            Some(message) => format!("{advice}{error}: {message}"),
            None => format!("{advice}{error}"),
        }
    }
}

impl Sampler for Provider {
    fn sample(&self, request: Sample) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async {
            self.ask(request).await.map_err(|Trouble(failure, cause)| {
                let cause = self.key.hide_in(&cause);
                tracing::warn!(target: "samploop", api = %self.api, ?failure, ?cause, "a request to the provider failed");
                failure
            })
        })
    }
}

/// Leaves out the URL's path and query too, where some gateways keep a key.
impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Provider")
            .field("api", &self.api)
            .field("origin", &self.url.origin().ascii_serialization())
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}

impl From<provider::Error> for Trouble {
    fn from(error: provider::Error) -> Self {
        Self(error.failure(), error.to_string())
    }
}

impl From<reqwest::Error> for Trouble {
    fn from(error: reqwest::Error) -> Self {
        Self(Failure::Provider, causes(&error.without_url()))
    }
}

async fn read_body(mut response: reqwest::Response) -> Result<Vec<u8>, Trouble> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
            let cause = format!("the response is over {} MiB", MAX_RESPONSE_BYTES >> 20);
            return Err(Trouble(Failure::Permanent, cause));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// For a `retry-after` that is a date still to come, by the provider's own clock if it gave one.
fn seconds_until_retry(headers: &HeaderMap) -> Option<String> {
    let date = |name| httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok();
    let delay = date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now));
    Some(delay.ok()?.as_secs_f64().to_string())
}

fn causes(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {}", causes(source)),
        None => error.to_string(),
    }
}
