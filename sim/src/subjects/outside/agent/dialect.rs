//! Ways to hold a conversation with an agent over its standard input and output.

use serde_json::{Value, json};

use super::acp::Permission;

/// What the agent says of its turn.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Answer(String),
    Error(String),
    Cancelled,
    /// It has chosen to stop, for this reason.
    Stopped(String),
    /// It has opened the conversation, and the prompt waits for [`Dialect::go_on`].
    Opened,
    /// It could not load the conversation, for this reason, and is opening a new one.
    NotLoaded(String),
    Asks(Box<Permission>),
}

/// Speaks for the user during one life of the agent. It does no I/O: each method adds the lines to
/// write to `out`.
pub(super) trait Dialect {
    /// Begins a turn. A new `session` is a new conversation; one from an earlier life goes on.
    fn prompt(&mut self, session: &str, text: &str, out: &mut Vec<String>);

    fn go_on(&mut self, _out: &mut Vec<String>) {}

    fn cancel(&mut self, out: &mut Vec<String>);

    /// Takes a line of the agent's output.
    fn hear(&mut self, line: &str, out: &mut Vec<String>) -> Option<Verdict>;
}

/// What `--worker` speaks.
#[derive(Default)]
pub(super) struct Worker {
    session: String,
}

impl Dialect for Worker {
    fn prompt(&mut self, session: &str, text: &str, out: &mut Vec<String>) {
        session.clone_into(&mut self.session);
        out.push(json!({ "session": session, "prompt": text }).to_string());
    }

    fn cancel(&mut self, out: &mut Vec<String>) {
        out.push(json!({ "session": self.session, "cancel": true }).to_string());
    }

    fn hear(&mut self, line: &str, _: &mut Vec<String>) -> Option<Verdict> {
        // An agent that prints its stream may have left the line open.
        let starts = [
            Some(0),
            line.rfind(r#"{"session""#),
            line.rfind(r#"{"answer""#),
            line.rfind(r#"{"error""#),
        ];
        let mut objects = starts
            .into_iter()
            .flatten()
            .filter_map(|start| serde_json::from_str::<Value>(&line[start..]).ok());
        let end = objects.find(|object| object["session"] == *self.session)?;
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        match &end["error"] {
            Value::Null => end.get("answer").map(|answer| Verdict::Answer(text(answer))),
            error => Some(Verdict::Error(text(error))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_line_for_this_session_ends_a_turn() {
        let mut worker = Worker::default();
        worker.prompt("s7", "Go.", &mut Vec::new());
        let answer = |text: &str| Some(Verdict::Answer(text.into()));
        for (line, verdict) in [
            (r#"{"session": "s7", "answer": "Yes."}"#, answer("Yes.")),
            (r#"Let me check.{"answer":null,"session":"s7"}"#, answer("null")),
            (r#"{"session":"s7","answer":"","error":"no"}"#, Some(Verdict::Error("no".into()))),
            (r#"{"session":"s6","answer":"Yes."}"#, None),
            (r#"{"session":"s7","prompt":"Go."}"#, None),
            ("starting", None),
        ] {
            assert_eq!(worker.hear(line, &mut Vec::new()), verdict, "{line}");
        }
    }
}
