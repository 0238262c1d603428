//! A connection to a provider's HTTP endpoint.

mod client;
mod key;

use std::{fmt, time::SystemTime};

use reqwest::{
    StatusCode, Url,
    header::{DATE, HeaderMap, RETRY_AFTER},
};

use self::key::Key;
use super::{BoxFuture, Reply, Sample, Sampler};
use crate::{
    machine::Failure,
    protocol::Document,
    provider::{self, Api, Outgoing, Response},
};

const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// A model behind an Anthropic- or OpenAI-style endpoint, as a [`Sampler`]. Clones share connections.
///
/// It makes one attempt per request; waiting and retrying are the run's, within its budget. Why a
/// request failed goes to `tracing`, under the target `samploop`.
#[derive(Clone)]
pub struct Provider {
    client: reqwest::Client,
    api: Api,
    url: Url,
    key: Key,
    model: String,
}

/// Why a [`Provider`] could not be set up. None quotes the URL or the key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum SetupError {
    #[error("{0} is not set")]
    Unset(&'static str),
    #[error("the base URL must be an http or https URL, with no user name or password")]
    BaseUrl,
    #[error("the key must be printable ASCII, with no spaces")]
    Key,
    #[error("the HTTP client could not start: {0}")]
    Client(String),
}

#[cfg(all(doctest, feature = "rmcp"))]
#[doc = include_str!("../../../docs/providers.md")]
struct ProvidersGuide;

/// What to tell the run, and what to tell the operator.
struct Trouble(Failure, String);

impl Provider {
    /// Asks `model` at `base_url`, unless a client's gate chooses another model. An empty `key` is
    /// not sent. As in the providers' SDKs, a base URL for Chat Completions includes its `/v1`.
    pub fn new(api: Api, base_url: &str, key: &str, model: &str) -> Result<Self, SetupError> {
        let mut url = Url::parse(base_url).map_err(|_| SetupError::BaseUrl)?;
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        if !matches!(url.scheme(), "http" | "https") || has_credentials {
            return Err(SetupError::BaseUrl);
        }
        url.set_path(&[url.path().trim_end_matches('/'), api.path()].concat());
        let key = Key::new(key)?;
        let client = client::build(&url, key.headers(api)?)
            .map_err(|error| SetupError::Client(causes(&*error)))?;
        Ok(Self { client, api, url, key, model: model.into() })
    }

    /// Reads `ANTHROPIC_BASE_URL` and `ANTHROPIC_API_KEY`, or else `OPENAI_BASE_URL` and
    /// `OPENAI_API_KEY`. Without a URL it is the provider's own, which needs a key.
    pub fn from_env(api: Api, model: &str) -> Result<Self, SetupError> {
        let (url_name, key_name, usual_url) = match api {
            Api::Anthropic => {
                ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "https://api.anthropic.com")
            }
            _ => ("OPENAI_BASE_URL", "OPENAI_API_KEY", "https://api.openai.com/v1"),
        };
        let read = |name| {
            let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
            Some(value.to_string_lossy().into_owned())
        };
        match (read(url_name), read(key_name)) {
            (Some(url), key) => Self::new(api, &url, &key.unwrap_or_default(), model),
            (None, _) if api == Api::Compatible => Err(SetupError::Unset(url_name)),
            (None, None) => Err(SetupError::Unset(key_name)),
            (None, Some(key)) => Self::new(api, usual_url, &key, model),
        }
    }

    async fn ask(&self, request: Sample) -> Result<Reply, Trouble> {
        let model = request.model.as_deref().unwrap_or(&self.model);
        let params = Document::parse(&request.params)
            .map_err(|_| Trouble(Failure::Permanent, "the params are not JSON".into()))?;
        let mut outgoing = Outgoing::new(self.api, model, params.root())?;

        let post = self.client.post(self.url.clone()).body(std::mem::take(&mut outgoing.body));
        let mut received = post.send().await?;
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
        let provider::Reply { result, usage } =
            outgoing.outcome(&response).map_err(|error| explain(error, status, &response))?;
        if self.key.is_quoted_in(&result) {
            return Err(Trouble(Failure::Permanent, "the provider's reply quotes the key".into()));
        }
        Ok(Reply { result, usage })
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

fn explain(error: provider::Error, status: StatusCode, response: &Response<'_>) -> Trouble {
    let detail = match status.is_redirection() {
        true => Some("redirects are not followed; correct the base URL".into()),
        false => response.message(),
    };
    let Trouble(failure, cause) = error.into();
    Trouble(failure, detail.into_iter().fold(cause, |cause, detail| format!("{cause}: {detail}")))
}

fn causes(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {}", causes(source)),
        None => error.to_string(),
    }
}
