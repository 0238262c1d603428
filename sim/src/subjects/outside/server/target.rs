//! A tool under test, and whether its runs have shown anything.

use std::sync::Mutex;

use anyhow::ensure;
use samploop::protocol::Document;
use serde_json::Value;

use super::{
    arguments::Arguments,
    calibration::Calibration,
    script::{Opening, Script},
    words::{Words, is_refusal, own_words},
};
use crate::{
    engine::Trial,
    subjects::outside::process::{excerpt, lock, with_stderr},
};

/// A tool that samples with tools, on one revision.
#[derive(Default)]
pub(super) struct Target {
    pub opening: Opening,
    /// `None` if every call has the arguments of the opening.
    pub varied: Option<Arguments>,
    /// The tool's schema, if that has HTTP repeat arguments as headers.
    pub header_schema: Option<Value>,
    /// What the model answers, if the tool does not accept prose.
    pub typed_answer: Option<String>,
    pub calibration: Calibration,
    pub health: Mutex<Health>,
}

#[derive(Default)]
pub(super) struct Health {
    /// Whether a run of the search has been sent tools.
    pub was_reached: bool,
    /// Whether a run with no fault has ended in an answer.
    pub was_answered: bool,
    first_trouble: Option<String>,
}

/// The last thing that happened in a call.
pub(super) struct Ending {
    /// The server's own words in its result. `None` if the call did not end in a success.
    pub success: Option<Words>,
    pub text: String,
}

impl Target {
    /// The headers that repeat `arguments`.
    pub fn headers(&self, arguments: &str) -> anyhow::Result<Vec<(String, String)>> {
        let mut headers = Vec::new();
        if let Some(schema) = &self.header_schema {
            add_headers(schema, &serde_json::from_str(arguments)?, &mut headers);
        }
        Ok(headers)
    }

    /// Fails if the search has shown nothing about it.
    pub fn ensure_tested(&self) -> anyhow::Result<()> {
        let (Opening { tool, revision, .. }, health) = (&self.opening, lock(&self.health));
        ensure!(
            health.was_reached,
            "{tool} on {revision} sent no sampling request with tools after the probe, so it was not \
             tested: the runs were too few, or the server samples only at first"
        );
        ensure!(
            health.was_answered,
            "{tool} on {revision} never gave an answer, even in runs with no fault, so its loop was \
             not tested. It {}",
            health.first_trouble.as_deref().unwrap_or("had no such run"),
        );
        Ok(())
    }
}

impl Health {
    /// Notes a run with no fault.
    pub fn note(&mut self, trial: &Trial<Script>) {
        let Ending { success, text } = Ending::of(trial);
        // Without `isError`, only a second round or the words show that the reply was taken in.
        self.was_answered |=
            success.is_some_and(|it| trial.sampling_requests > 1 || !is_refusal(&it));
        self.first_trouble.get_or_insert(with_stderr(format!("ends with {text:?}"), &trial.stderr));
    }
}

impl Ending {
    pub fn of(trial: &Trial<Script>) -> Self {
        let last = trial.events.last().map(|event| event.to_note(None));
        let (gist, payload) = last.map(|note| (note.gist, note.payload)).unwrap_or_default();
        let Ok(message) = Document::parse(&payload) else {
            return Self { success: None, text: excerpt(&gist) };
        };
        let [result, error] = message.root().fields(["result", "error"]);
        let [content, is_error] = result.fields(["content", "isError"]);
        let is_success = content.exists() && !is_error.is_true();
        let sent = trial.script.texts().chain([trial.script.opening.arguments.as_str()]);
        let first_text = || content.items().next()?.get("text").as_str();
        let text = error.get("message").as_str().or_else(first_text);
        Self {
            success: is_success.then(|| own_words(result, sent)),
            text: excerpt(text.as_deref().unwrap_or(&gist)),
        }
    }
}

fn add_headers(schema: &Value, arguments: &Value, headers: &mut Vec<(String, String)>) {
    for (key, value) in arguments.as_object().into_iter().flatten() {
        let property = &schema["properties"][key];
        if let Some(name) = property["x-mcp-header"].as_str().filter(|_| !value.is_null()) {
            headers
                .push((name.into(), value.as_str().map_or_else(|| value.to_string(), Into::into)));
        }
        add_headers(property, value, headers);
    }
}
