//! Notices what a file holds that is not read, to say what it looks like and what to do about it.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::Problem;

const SAVE_BODY: &str = "save the body of the request to the provider as JSON";
const RECORD: &str = "record the request to the provider, with VCR.py or as HAR";

struct Kind {
    /// A line or a value of this kind holds all of these.
    signs: &'static [&'static str],
    name: &'static str,
    advice: &'static str,
}

const fn kind(signs: &'static [&'static str], name: &'static str, advice: &'static str) -> Kind {
    Kind { signs, name, advice }
}

const PYTHON: &str = "a request as Python prints it";
const DUMP: &str = "save it with json.dump";
const ROO: &str = "a Roo Code history with hidden messages";
const UNHIDE: &str = "remove those that have a condenseParent or a truncationParent";
const NESTED: &str = "a request inside other data";
const EXTRACT: &str = "save the request's body alone, as JSON";

/// The first that fits counts.
const REQUESTS: &[Kind] = &[
    kind(
        &["Request Sent from LiteLLM"],
        "a LiteLLM debug log",
        "the text after -d is a Python dict: read it with ast.literal_eval, and save it with json.dump",
    ),
    kind(
        &["Request options: {", "'json_data'"],
        "the debug log of an OpenAI or Anthropic SDK",
        "json_data is a Python dict: read it with ast.literal_eval, and save it with json.dump",
    ),
    kind(&["\"part_kind\""], "pydantic-ai's messages", RECORD),
    kind(
        &["\"additional_kwargs\""],
        "LangChain's messages",
        "save convert_to_openai_messages(messages) as JSON",
    ),
    kind(&["\"toolCallId\"", "\"tool-"], "the AI SDK's messages", "save the result's request.body"),
    kind(
        &["\"traceId\"", "\"GENERATION\""],
        "a Langfuse export",
        "save one generation's input as JSON",
    ),
    kind(&["\"sessionID\"", "\"parts\""], "an opencode export", RECORD),
    kind(&["\"condenseParent\""], ROO, UNHIDE),
    kind(&["\"truncationParent\""], ROO, UNHIDE),
    kind(
        &["\"parent_tool_use_id\""],
        "Claude Code's stream-json output",
        "check the session's file, under ~/.claude/projects",
    ),
    kind(
        &["\"tool_calls\"", "\"tool_name\""],
        "a request to Ollama's own API",
        "send it to Ollama's /v1/chat/completions, and save that body",
    ),
    kind(&["'model':", "'role':"], PYTHON, DUMP),
    kind(&["'contents':", "'parts':"], PYTHON, DUMP),
    kind(&["\"model\"", "\"messages\"", "\"role\""], NESTED, EXTRACT),
    kind(&["\\\"model\\\"", "\\\"messages\\\"", "\\\"role\\\""], NESTED, EXTRACT),
];

const PACKED: &[(&[u8], &str)] =
    &[(b"\x1f\x8b", "gzip"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"PK\x03\x04", "zip")];

#[derive(Default)]
pub(super) struct Unread {
    /// The first request that was passed over, with its line.
    request: Option<(u64, &'static Kind)>,
    /// What the first thing that was passed over looks like.
    first: Option<&'static str>,
}

impl Unread {
    /// Takes a line or a JSON value that holds no message.
    pub fn pass_over(&mut self, line: u64, text: &[u8]) {
        static FINDERS: LazyLock<Vec<Vec<Finder<'_>>>> = LazyLock::new(|| {
            REQUESTS.iter().map(|kind| kind.signs.iter().map(Finder::new).collect()).collect()
        });
        self.first.get_or_insert_with(|| describe(text));
        if self.request.is_none() {
            let fits = |signs: &Vec<Finder<'_>>| signs.iter().all(|sign| sign.find(text).is_some());
            self.request = FINDERS.iter().position(fits).map(|index| (line, &REQUESTS[index]));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn request(&self) -> Option<Problem> {
        let (line, Kind { name, advice, .. }) = self.request?;
        let cause = format_args!("this looks like {name}, which is not read; {advice}");
        Some(Problem::new(line, cause))
    }

    /// Why a file with no request has no verdict.
    pub fn explain(&self) -> String {
        match self.first {
            Some(kind) => format!("it looks like {kind}; log the MCP traffic, or {SAVE_BODY}"),
            None => "it is empty".into(),
        }
    }
}

fn describe(text: &[u8]) -> &'static str {
    let has = |word: &str| memchr::memmem::find(text, word.as_bytes()).is_some();
    let is_json = matches!(text.trim_ascii(), [b'{', .., b'}'] | [b'[', .., b']']);
    if has("\0") {
        "binary data"
    } else if !is_json {
        "text"
    } else if has("\"choices\"") || has("\"candidates\"") || has("\"stop_reason\"") {
        "a provider's response"
    } else if has("\"role\"") {
        "a program's own form of messages"
    } else {
        "JSON of another kind"
    }
}

/// Refuses a file that `start`s as a compressed one does.
pub(super) fn refuse_packed(start: &[u8]) -> Result<(), Problem> {
    match PACKED.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, name)) => {
            Err(Problem::new(1, format_args!("this is a {name} file; unpack it first")))
        }
        None => Ok(()),
    }
}
