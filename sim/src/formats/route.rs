//! What a URL says of a request.

use super::Format;

/// Where a request was sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub format: Format,
    /// Gemini and Bedrock name the model here, and not in the body.
    pub model: Option<String>,
    /// They also ask for a stream here.
    pub stream: bool,
    pub host: Option<String>,
}

impl Route {
    /// `None` unless a model is asked for a reply at `url`, which may be a path alone.
    pub fn at(url: &str) -> Option<Self> {
        let url = url.split(['?', '#']).next().unwrap_or_default();
        let (host, path) = match url.split_once("://") {
            Some((_, rest)) => (rest.split(['/', ':']).next(), &rest[rest.find('/')?..]),
            None => (None, url),
        };
        let path = path.trim_end_matches('/').replace("%3A", ":").replace("%3a", ":");
        let (rest, action) = path.rsplit_once(['/', ':'])?;
        let model = ["/models/", "/model/"].iter().find_map(|key| rest.rsplit_once(key));
        let model = model.map(|(_, model)| model.replace("%2F", "/"));
        let is_claude = model.as_ref().is_some_and(|model| model.contains("claude"));
        let format = match action {
            "completions" if rest.ends_with("/chat") => Format::Chat,
            "responses" => Format::Responses,
            // OpenAI's Assistants API adds a message to a thread under the same name.
            "messages" if !rest.contains("/threads/") => Format::Anthropic,
            "rawPredict" | "streamRawPredict" | "invoke" if is_claude => Format::Anthropic,
            "generateContent" | "streamGenerateContent" => Format::Gemini,
            "converse" | "converse-stream" => Format::Bedrock,
            _ => return None,
        };
        let host = host.map(str::to_ascii_lowercase);
        Some(Self { format, model, stream: action.contains("stream"), host })
    }
}

impl From<Format> for Route {
    fn from(format: Format) -> Self {
        Self { format, model: None, stream: false, host: None }
    }
}
