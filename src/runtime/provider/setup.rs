//! Makes a connection from arguments, or from the variables that the official SDKs read.

use std::sync::Arc;

use futures_util::FutureExt;
use reqwest::{
    Url,
    header::{HeaderMap, HeaderValue},
};

use super::{Provider, causes, client, key::Key};
use crate::provider::Api;

const BEARER: (&str, &str) = ("authorization", "Bearer ");
/// OpenAI's headers that say who is billed, by their variables.
const ACCOUNT: [(&str, &str); 2] =
    [("OPENAI_ORG_ID", "openai-organization"), ("OPENAI_PROJECT_ID", "openai-project")];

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
    #[error("{0} cannot be sent in a header")]
    Header(&'static str),
    #[error("the HTTP client could not start: {0}")]
    Client(String),
}

impl Provider {
    /// Asks `model` at `base_url`, unless a client's gate chooses another model. An empty `key` is
    /// not sent. As in the providers' SDKs, a base URL for OpenAI's formats includes its `/v1`.
    pub fn new(api: Api, base_url: &str, key: &str, model: &str) -> Result<Self, SetupError> {
        Self::with(api, base_url, (key, api.key_header()), HeaderMap::new(), model)
    }

    /// Reads `ANTHROPIC_BASE_URL`, and `ANTHROPIC_API_KEY` or else `ANTHROPIC_AUTH_TOKEN`. For the
    /// other APIs it reads `OPENAI_BASE_URL` and `OPENAI_API_KEY`, and for OpenAI's own also
    /// `OPENAI_ORG_ID` and `OPENAI_PROJECT_ID`. Without a URL it is the provider's own, which needs
    /// a key.
    pub fn from_env(api: Api, model: &str) -> Result<Self, SetupError> {
        let (url_name, key_name, usual_url) = match api {
            Api::Anthropic => {
                ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "https://api.anthropic.com")
            }
            _ => ("OPENAI_BASE_URL", "OPENAI_API_KEY", "https://api.openai.com/v1"),
        };
        let token = variable("ANTHROPIC_AUTH_TOKEN").filter(|_| api == Api::Anthropic);
        let (key, header) = match variable(key_name) {
            Some(key) => (key, api.key_header()),
            None => (token.unwrap_or_default(), BEARER),
        };
        let url = match variable(url_name) {
            Some(url) => url,
            None if api == Api::Compatible => return Err(SetupError::Unset(url_name)),
            None if key.is_empty() => return Err(SetupError::Unset(key_name)),
            None => usual_url.into(),
        };
        let mut headers = HeaderMap::new();
        for (name, header) in ACCOUNT {
            if let (Api::OpenAi | Api::Responses, Some(value)) = (api, variable(name)) {
                let value = value.trim().parse().map_err(|_| SetupError::Header(name))?;
                headers.insert(header, value);
            }
        }
        Self::with(api, &url, (&key, header), headers, model)
    }

    fn with(
        api: Api,
        base_url: &str,
        (key, key_header): (&str, (&'static str, &str)),
        mut headers: HeaderMap,
        model: &str,
    ) -> Result<Self, SetupError> {
        let mut url = Url::parse(base_url).map_err(|_| SetupError::BaseUrl)?;
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        if !matches!(url.scheme(), "http" | "https") || has_credentials {
            return Err(SetupError::BaseUrl);
        }
        url.set_path(&[url.path().trim_end_matches('/'), api.path()].concat());
        for &(name, value) in api.headers() {
            headers.insert(name, HeaderValue::from_static(value));
        }
        let key = Key::new(key)?;
        key.add_to(&mut headers, key_header)?;
        let client = client::build(&url).map_err(|error| SetupError::Client(causes(&*error)))?;
        let network = Arc::new(move |request| client.execute(request).boxed());
        Ok(Self { network, headers, api, url, key, model: model.into() })
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}
