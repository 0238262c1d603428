//! A 2026-07-28 loop over HTTP. It is correct until a test changes one of its parts.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

const MAX_ROUNDS: usize = 4;

/// Why a call does not succeed.
#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    Unknown,
    CutOff,
    Invalid,
    /// The input is valid, and the tool has no answer to it.
    Failed,
}

/// The text of a result, in which `INPUT` stands for the input, and whether it has `isError`.
pub type Refusal = fn(Trouble) -> (&'static str, bool);

#[derive(Clone, Copy)]
pub struct Mock {
    /// The inner tools, each of which requires a `city`.
    pub tools: &'static [&'static str],
    /// Runs a tool on a city.
    pub run: fn(&str, &str) -> Option<String>,
    pub refusal: Refusal,
    /// It runs such a call all the same.
    pub overlooks: Option<Trouble>,
    /// It does not count a round in which every call has this trouble.
    pub forgives: Option<Trouble>,
    /// How long it asks for nothing but retries after a call that was cut off.
    pub polls: Duration,
    /// Whether it samples only once for each question.
    pub caches: bool,
    /// The most bytes in a question, which its schema does not tell.
    pub longest: usize,
    /// Whether it refuses every state, its own included.
    pub forgets: bool,
}

pub const CORRECT: Mock = Mock {
    tools: &["weather"],
    run: |_, city| Some(format!("Sunny in {city}")),
    refusal: |_| ("Error", true),
    overlooks: None,
    forgives: None,
    polls: Duration::ZERO,
    caches: false,
    longest: usize::MAX,
    forgets: false,
};

#[derive(Clone)]
struct Run {
    messages: Vec<Value>,
    rounds: usize,
    busy_until: Instant,
}

#[derive(Default)]
pub struct Memory {
    runs: HashMap<String, Run>,
    /// How often each question has been asked.
    pub questions: HashMap<String, usize>,
}

fn text(text: &str, is_error: bool) -> Value {
    json!({ "content": [{ "type": "text", "text": text }], "isError": is_error })
}

fn schema(field: &str) -> Value {
    json!({ "type": "object", "properties": { field: { "type": "string" } }, "required": [field] })
}

impl Mock {
    /// Its URL, and what it has seen.
    pub fn start(self) -> (String, Arc<Mutex<Memory>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let memory = Arc::<Mutex<Memory>>::default();
        let shared = memory.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let memory = shared.clone();
                std::thread::spawn(move || self.serve(&stream, &memory));
            }
        });
        (url, memory)
    }

    fn serve(self, mut stream: &TcpStream, memory: &Mutex<Memory>) -> Option<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let lines = (&mut reader).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty());
            let length =
                head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.last()?];
            reader.read_exact(&mut body).ok()?;
            let request: Value = serde_json::from_slice(&body).ok()?;
            let mut result = match request["method"].as_str()? {
                "server/discover" => json!({ "supportedVersions": ["2026-07-28"] }),
                "tools/list" => {
                    json!({ "tools": [{ "name": "ask", "inputSchema": schema("question") }] })
                }
                _ => self.call(&request["params"], &mut memory.lock().unwrap()),
            };
            let is_over = result["requestState"].is_null();
            result["resultType"] = if is_over { "complete" } else { "input_required" }.into();
            let body =
                json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string();
            let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length";
            stream.write_all(format!("{head}: {}\r\n\r\n{body}", body.len()).as_bytes()).ok()?;
        }
    }

    fn call(self, params: &Value, memory: &mut Memory) -> Value {
        let capabilities = &params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
        let question = params["arguments"]["question"].as_str().unwrap_or_default();
        if capabilities["sampling"]["tools"].is_null() || question.len() > self.longest {
            return text("refused", true);
        }
        let mut run = match params["requestState"].as_str().map(|state| memory.runs.get(state)) {
            Some(Some(run)) if !self.forgets => run.clone(),
            Some(_) => return text("no such state", true),
            None => {
                let times = memory.questions.entry(question.into()).or_default();
                *times += 1;
                if self.caches && *times > 1 {
                    return text("as before", false);
                }
                let first =
                    json!({ "role": "user", "content": { "type": "text", "text": question } });
                Run { messages: vec![first], rounds: 0, busy_until: Instant::now() }
            }
        };
        if let Some(reply) = params["inputResponses"].get("turn")
            && let Some(end) = self.advance(&mut run, reply)
        {
            return end;
        }

        // Twice, so that no state with one character changed is another's.
        let state = format!("{0:08}{0:08}", memory.runs.len());
        let mut result = json!({ "requestState": state });
        if run.busy_until <= Instant::now() {
            let tool = |name| json!({ "name": name, "inputSchema": schema("city"), "annotations": { "readOnlyHint": true } });
            let tools: Vec<_> = self.tools.iter().map(tool).collect();
            let params = json!({ "messages": run.messages, "maxTokens": 9, "tools": tools });
            result["inputRequests"] =
                json!({ "turn": { "method": "sampling/createMessage", "params": params } });
        }
        memory.runs.insert(state, run);
        result
    }

    /// Adds a round, or returns the outer result.
    fn advance(self, run: &mut Run, reply: &Value) -> Option<Value> {
        let content = &reply["content"];
        let blocks = content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice);
        let (mut results, mut is_counted) = (Vec::new(), false);
        for tool_use in blocks.iter().filter(|block| block["type"] == "tool_use") {
            let outcome = self.execute(tool_use, reply["stopReason"] == "maxTokens");
            is_counted |= self.forgives.is_none_or(|trouble| outcome != Err(trouble));
            if outcome == Err(Trouble::CutOff) {
                run.busy_until = Instant::now() + self.polls;
            }
            let (words, is_error) = outcome
                .as_deref()
                .map_or_else(|&trouble| (self.refusal)(trouble), |words| (words, false));
            let mut result =
                text(&words.replace("INPUT", &tool_use["input"].to_string()), is_error);
            (result["type"], result["toolUseId"]) = ("tool_result".into(), tool_use["id"].clone());
            results.push(result);
        }
        run.rounds += usize::from(is_counted);
        if results.is_empty() || run.rounds > MAX_ROUNDS {
            return Some(text("the end", !results.is_empty()));
        }
        // So that a long loop is quick.
        if run.messages.len() > 2 * MAX_ROUNDS {
            run.messages.drain(1..3);
        }
        run.messages.push(json!({ "role": "assistant", "content": blocks }));
        run.messages.push(json!({ "role": "user", "content": results }));
        None
    }

    fn execute(self, tool_use: &Value, is_cut_off: bool) -> Result<String, Trouble> {
        let name = tool_use["name"].as_str().unwrap_or_default();
        let city = tool_use["input"]["city"].as_str();
        for (trouble, applies) in [
            (Trouble::Unknown, !self.tools.contains(&name)),
            (Trouble::CutOff, is_cut_off),
            (Trouble::Invalid, city.is_none()),
        ] {
            if applies && self.overlooks != Some(trouble) {
                return Err(trouble);
            }
        }
        (self.run)(name, city.unwrap_or("None")).ok_or(Trouble::Failed)
    }
}
