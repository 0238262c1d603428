//! The variables that keep an agent away from real providers.

use std::{collections::BTreeMap, path::Path};

use samploop::policy::{Redactor, is_secret_name};

use crate::subjects::outside::tools;

/// Of no shape that the audit takes for a credential.
const DUMMY_KEY: &str = "samploop-dummy-key";

/// A URL is redirected only if its name has one of these words, since tools have URLs too.
const PROVIDERS: [&str; 15] = [
    "ANTHROPIC",
    "BEDROCK",
    "CLAUDE",
    "DEEPSEEK",
    "GEMINI",
    "GROQ",
    "LITELLM",
    "LLM",
    "MISTRAL",
    "OLLAMA",
    "OPENAI",
    "OPENROUTER",
    "TOGETHER",
    "VLLM",
    "XAI",
];

/// The clients of these add the version to the URL themselves.
const VERSION_IN_PATH: [&str; 4] = ["ANTHROPIC", "BEDROCK", "CLAUDE", "GEMINI"];

const KEYS: [&str; 7] = [
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
];

/// What to set, over the variables that the agent inherits, for an endpoint at `url`.
///
/// Secrets are replaced rather than removed, so that an agent which insists on one still starts.
/// The proxy catches an agent that has a URL and a key of its own.
pub(super) fn confined(url: &str, sessions: &Path) -> BTreeMap<String, String> {
    let with_version = format!("{url}/v1");
    let redactor = Redactor::default();
    // The redactor passes over a password that reads like a placeholder, and a real one may.
    let holds_a_secret = |value: &str| {
        redactor.finds(value)
            || reqwest::Url::parse(value).is_ok_and(|url| url.password().is_some())
    };
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        let Ok(name) = name.into_string() else { continue };
        let upper = name.to_ascii_uppercase();
        let words: Vec<_> = upper.split('_').collect();
        let has = |word| words.contains(&word);
        let is_url = value.as_encoded_bytes().starts_with(b"http");
        let replacement = match () {
            () if is_secret_name(&name) => DUMMY_KEY,
            () if is_url && has("PROXY") && !has("NO") => url,
            () if is_url && PROVIDERS.into_iter().any(has) => {
                if VERSION_IN_PATH.into_iter().any(has) { url } else { &with_version }
            }
            () if holds_a_secret(&value.to_string_lossy()) => DUMMY_KEY,
            () => continue,
        };
        variables.insert(name, replacement.into());
    }

    let mut set = |name: &str, value: &str| drop(variables.insert(name.into(), value.into()));
    for name in ["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"]
    {
        set(name, url);
    }
    for name in ["OPENAI_BASE_URL", "OPENAI_API_BASE"] {
        set(name, &with_version);
    }
    for name in KEYS {
        set(name, DUMMY_KEY);
    }
    set("AWS_REGION", "us-east-1");
    set(tools::VARIABLE, &format!("{url}{}", tools::PATH));
    set("SAMPLOOP_SESSIONS", &sessions.to_string_lossy());
    let local = "127.0.0.1,localhost";
    for (name, value) in
        [("http_proxy", url), ("https_proxy", url), ("all_proxy", url), ("no_proxy", local)]
    {
        set(name, value);
        set(&name.to_ascii_uppercase(), value);
    }
    // Node ignores proxies unless asked.
    set("NODE_USE_ENV_PROXY", "1");
    variables
}
