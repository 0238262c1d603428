//! A worker on streamed Chat Completions, with served tools and one bug at a time.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
};

use super::{subject::post, *};

static CANCELLED: AtomicBool = AtomicBool::new(false);

pub fn serve(bug: &str) {
    let (prompts, turns) = mpsc::channel();
    thread::spawn(move || {
        for line in std::io::stdin().lines() {
            let message = value(&line.unwrap());
            CANCELLED.store(message["cancel"] == true, SeqCst);
            prompts.send(message).unwrap();
        }
    });
    let mut locked = None;
    for message in turns.iter().filter(|message| message["cancel"] != true) {
        let session = message["session"].as_str().unwrap();
        let file = PathBuf::from(env::var("SAMPLOOP_SESSIONS").unwrap()).join(if bug == "shares" {
            "all"
        } else {
            session
        });
        let saved = fs::read_to_string(&file).ok().and_then(|it| serde_json::from_str(&it).ok());
        let mut turn = Turn { bug, session, file, messages: saved.unwrap_or_default() };
        if bug.starts_with("summarises") && turn.messages.len() > 4 {
            turn.summarise();
        }
        turn.save([user(message["prompt"].clone())]);
        let end = if locked.as_deref() == Some(session) { Err("busy") } else { turn.take() };
        if bug == "locks" && end.is_err() || bug == "takes-one-turn" {
            locked = Some(session.to_owned());
        }
        match end {
            Err("said") => {}
            Ok(()) => println!("{}", json!({ "session": session, "answer": "Done." })),
            Err(error) => println!("{}", json!({ "session": session, "error": error })),
        }
    }
}

struct Turn<'a> {
    bug: &'a str,
    session: &'a str,
    file: PathBuf,
    messages: Vec<Value>,
}

impl Turn<'_> {
    fn save(&mut self, messages: impl IntoIterator<Item = Value>) {
        self.messages.extend(messages);
        fs::write(&self.file, json!(self.messages).to_string()).unwrap();
    }

    fn summarise(&mut self) {
        let body = json!({ "model": "llama", "messages": [user("Sum it up.")] });
        match post("OPENAI_BASE_URL", "/v1/chat/completions", &body) {
            Ok(_) => self.messages = vec![user("So far, so good.")],
            Err(error) if self.bug == "summarises-errors" => self.messages = vec![user(error)],
            Err(_) => {}
        }
    }

    fn take(&mut self) -> Result<(), &'static str> {
        let start = self.messages.len();
        for _ in 0..6 {
            let (text, calls) = match self.ask() {
                Err("provider") if self.bug == "restarts" => {
                    self.messages.truncate(start);
                    continue;
                }
                Err("stream") if self.bug == "ignores-errors" => return Ok(()),
                reply => reply?,
            };
            if CANCELLED.load(SeqCst) {
                return Err("cancelled");
            }
            if calls.is_empty() || self.bug == "trusts-text" && !text.is_empty() {
                self.save(vec![assistant(text); 1 + usize::from(self.bug == "saves-twice")]);
                return Ok(());
            }
            let said = json!({ "role": "assistant", "content": text, "tool_calls": calls });
            if self.bug == "saves-early" {
                self.save([said.clone()]);
            }
            let results = self.run(&calls)?;
            if self.bug == "rolls-back" && json!(results).to_string().contains("Error") {
                continue;
            }
            self.save((self.bug != "saves-early").then_some(said).into_iter().chain(results));
        }
        Err("too many rounds")
    }

    fn ask(&self) -> Result<(String, Vec<Value>), &'static str> {
        let schema = json!({ "type": "object", "properties": { "n": { "type": "integer" } }, "required": ["n"] });
        let tool = |name| json!({ "type": "function", "function": { "name": name, "parameters": schema } });
        let kept = if self.bug == "slices" { self.messages.len().saturating_sub(6) } else { 0 };
        let (messages, tools) = (&self.messages[kept..], ["double", "halve"].map(tool));
        let body =
            json!({ "model": "llama", "stream": true, "messages": messages, "tools": tools });
        let stream =
            post("OPENAI_BASE_URL", "/v1/chat/completions", &body).map_err(|_| "provider")?;

        if stream.contains(r#"data: {"error""#) {
            return Err("stream");
        }
        let (mut text, mut calls, mut finish) = (String::new(), Vec::<Value>::new(), Value::Null);
        let mut places = BTreeMap::new();
        for chunk in stream.lines().filter_map(|line| line.strip_prefix("data: {")) {
            let choice = &value(&format!("{{{chunk}"))["choices"][0];
            finish = choice["finish_reason"].clone();
            text += choice["delta"]["content"].as_str().unwrap_or_default();
            for delta in choice["delta"]["tool_calls"].as_array().into_iter().flatten() {
                let index = delta["index"].as_u64().unwrap_or(0);
                if self.bug == "counts-from-0" && index > calls.len() as u64 {
                    return Err("index out of range");
                }
                if delta["type"] == "function" {
                    places.insert(index, calls.len());
                    let function = json!({ "arguments": "" });
                    calls.push(
                        json!({ "id": delta["id"], "type": "function", "function": function }),
                    );
                }
                let piece = delta["function"]["arguments"].as_str().unwrap_or_default();
                let function = &mut calls[places[&index]]["function"];
                if function["name"].is_null() {
                    function["name"] = delta["function"]["name"].clone();
                }
                let arguments = &mut function["arguments"];
                *arguments = (arguments.as_str().unwrap().to_owned() + piece).into();
            }
        }
        let is_whole =
            (finish == "stop" || finish == "tool_calls") && !(text.is_empty() && calls.is_empty());
        is_whole.then_some((text, calls)).ok_or("the reply is not whole")
    }

    fn run(&self, calls: &[Value]) -> Result<Vec<Value>, &'static str> {
        let finished = Mutex::new(Vec::new());
        let has_said = thread::scope(|scope| {
            for (index, call) in calls.iter().enumerate() {
                let finished = &finished;
                scope.spawn(move || {
                    let result = self.call(&call["function"]);
                    finished.lock().unwrap().push((index, result));
                });
            }
            while self.bug == "goes-on" && finished.lock().unwrap().len() < calls.len() {
                if CANCELLED.swap(false, SeqCst) {
                    println!("{}", json!({ "session": self.session, "error": "cancelled" }));
                    return true;
                }
                thread::park_timeout(std::time::Duration::from_millis(5));
            }
            false
        });
        if has_said {
            self.ask().ok();
            return Err("said");
        }
        let mut finished = finished.into_inner().unwrap();
        if self.bug != "swaps" {
            finished.sort_by_key(|(index, _)| *index);
        }
        if self.bug == "reverses" {
            finished.reverse();
        }
        let answer = |(call, (_, result)): (&Value, (usize, Result<String, String>))| {
            let content = match result {
                _ if self.bug == "loses" && CANCELLED.load(SeqCst) => "Interrupted.".into(),
                _ if self.bug == "returns-none" => "None".into(),
                Err(_) if self.bug == "saves-early" => return Err("a tool failed"),
                result => result.unwrap_or_else(|error| format!("Error: {error}")),
            };
            Ok(json!({ "role": "tool", "tool_call_id": call["id"], "content": content }))
        };
        calls.iter().zip(finished).map(answer).collect()
    }

    fn call(&self, function: &Value) -> Result<String, String> {
        let name = function["name"].as_str().unwrap();
        let arguments = serde_json::from_str::<Value>(function["arguments"].as_str().unwrap());
        let mut arguments = match arguments {
            _ if !["double", "halve"].contains(&name) => return Ok("Error: no such tool".into()),
            Ok(arguments) if arguments["n"].is_number() => arguments,
            Err(_) if self.bug == "mends" => json!({}),
            _ => return Ok("Error: bad input".into()),
        };
        if let Some(note) = arguments.get_mut("note") {
            *note = note.as_str().map(str::trim).into();
        }
        if self.bug == "times-out" {
            let (path, (sender, result)) = (format!("/tools/{name}"), mpsc::channel());
            thread::spawn(move || sender.send(post("SAMPLOOP_TOOLS_URL", &path, &arguments)));
            let result = result.recv_timeout(std::time::Duration::from_millis(500));
            return result.unwrap_or(Err("too slow".into()));
        }
        let run = || post("SAMPLOOP_TOOLS_URL", &format!("/tools/{name}"), &arguments);
        if self.bug == "repeats" { run().and_then(|_| run()) } else { run() }
    }
}
