//! Finds out which revisions a server speaks, and which of its tools sample.

use std::{sync::Mutex, time::Instant};

use anyhow::{Context, bail, ensure};
use samploop::protocol::{Document, Revision};
use serde_json::Value;

use super::{
    Driver, Server,
    actor::Actor,
    arguments::Arguments,
    manners::{Manners, Words, is_refusal, own_words},
    pace::Role,
    script::{Answer, Declared, Opening, Script, Step},
    session::{Session, Unspoken},
};
use crate::{
    actors::inputs::Inputs,
    engine::{Content, Trial},
    mark::Marks,
    subjects::outside::{
        consent::{listed, this_command_with},
        link::Address,
        process::with_stderr,
    },
    text::clip,
};

/// What the user has asked for.
#[derive(Default)]
pub(crate) struct Wishes {
    pub revision: Option<Revision>,
    pub tool: Option<String>,
    pub arguments: Option<String>,
    /// Whether an earlier drive made those, and not the user.
    pub are_generated: bool,
    /// In a replay, the inner tools that its steps name.
    pub replayed: Option<Vec<String>>,
}

/// A tool that samples with tools, on one revision.
pub(super) struct Target {
    pub opening: Opening,
    /// `None` if every call has the arguments of the opening.
    pub varied: Option<Arguments>,
    /// The tool's schema, if that has HTTP repeat arguments as headers.
    mirrors: Option<Value>,
    pub manners: Manners,
    pub health: Mutex<Health>,
}

/// How a target's runs with no fault have ended.
#[derive(Default)]
pub(super) struct Health {
    pub was_answered: bool,
    pub first_trouble: Option<String>,
}

impl Health {
    pub fn note(&mut self, trial: &Trial<Script>) {
        // Without `isError`, only a second round or the words show that the reply was taken in.
        let was_taken_in = |words| trial.sampling_requests > 1 || !is_refusal(&words);
        let trouble = match last_words(trial) {
            Some((false, _)) if outer_words(trial).is_some_and(was_taken_in) => {
                self.was_answered = true;
                return;
            }
            Some((_, text)) => format!("ends with {text:?}"),
            None => "sends no result".into(),
        };
        self.first_trouble.get_or_insert(with_stderr(trouble, &trial.stderr));
    }
}

impl Target {
    /// The headers that repeat `arguments`.
    pub fn mirrored(&self, arguments: &str) -> anyhow::Result<Vec<(String, String)>> {
        let mut headers = Vec::new();
        if let Some(schema) = &self.mirrors {
            mirror(schema, &serde_json::from_str(arguments)?, &mut headers);
        }
        Ok(headers)
    }
}

impl Server {
    /// Sets the targets, and returns remarks on what is left out.
    pub fn probe(&mut self, wishes: &Wishes) -> anyhow::Result<Vec<String>> {
        let (mut targets, mut remarks, mut causes) = (Vec::new(), Vec::new(), Vec::new());
        let mut uncallable = Vec::new();
        for mut session in self.greet_all(wishes.revision, &mut remarks)? {
            let (revision, listed) = (session.revision, session.tools(self.startup()));
            let listed = listed.context("cannot list the tools")?;
            self.release(session);
            let chosen = self.choose(&listed, wishes)?;
            if chosen.len() < listed.len() && wishes.tool.is_none() {
                let others = listed.iter().filter(|tool| !chosen.contains(tool));
                let remark = format!("Not called without --tool: {}.", names(others));
                remarks.extend(Some(remark).filter(|remark| !remarks.contains(remark)));
            }
            for tool in chosen {
                let name = tool["name"].as_str().unwrap_or_default();
                match self.aim(revision, tool, wishes, &mut uncallable)? {
                    Ok(target) => targets.push(target),
                    Err(cause) => causes.push(format!("{name} on {revision} {cause}")),
                }
            }
        }
        if targets.is_empty() && !uncallable.is_empty() {
            return Err(self.consent.refusal(&uncallable));
        }
        ensure!(
            !targets.is_empty(),
            "no sampling request with tools was reached, so nothing was tested:\n{}",
            [causes, remarks].concat().join("\n")
        );
        remarks.extend(
            causes
                .iter()
                .map(|cause| format!("Not tested: {}", cause.lines().next().unwrap_or_default())),
        );
        let inscrutable = targets.iter().flat_map(|target| target.manners.inscrutable());
        remarks.extend(inscrutable.collect::<std::collections::BTreeSet<_>>().iter().map(|name| {
            format!(
                "Not judged: whether {} runs when it must not. Valid and invalid input get the same result, without isError.",
                clip(name, 100)
            )
        }));
        self.targets = targets;
        Ok(remarks)
    }

    /// A process for each revision, since the first message may bind it to one.
    fn greet_all(
        &self,
        only: Option<Revision>,
        remarks: &mut Vec<String>,
    ) -> anyhow::Result<Vec<Session>> {
        let revisions =
            only.map_or(vec![Revision::V2025_11_25, Revision::V2026_07_28], |only| vec![only]);
        let start = |&revision: &Revision| {
            Session::start(&self.address, revision, Declared::Tools, self.timeout)
        };
        let started: Vec<_> = revisions.iter().map(start).collect::<Result<_, _>>()?;
        let (mut sessions, mut errors, began) = (Vec::new(), Vec::new(), Instant::now());
        for (session, revision) in started.into_iter().zip(revisions) {
            // A server may ignore a revision that it does not know, and by now it has had time to start.
            let is_first = sessions.is_empty() && errors.is_empty();
            let patience = if is_first {
                self.startup()
            } else {
                self.timeout + began.elapsed().min(self.timeout)
            };
            match session.greet(patience) {
                Ok(session) => sessions.push(session),
                Err(error) => errors.push((revision, error)),
            }
        }
        let is_there = errors.iter().any(|(_, error)| error.is::<Unspoken>());
        if sessions.is_empty() && !is_there {
            return Err(errors.swap_remove(0).1);
        }
        let cause = |error: &anyhow::Error| {
            clip(self.conceal(&error.to_string()).lines().next().unwrap_or_default(), 160)
        };
        let unspoken = errors
            .iter()
            .map(|(revision, error)| format!("Not tested on {revision}: {}", cause(error)));
        remarks.extend(unspoken);
        ensure!(
            !sessions.is_empty(),
            "the server accepts no revision that has sampling tools:\n{}",
            remarks.join("\n")
        );
        Ok(sessions)
    }

    /// The tools that may be called thousands of times.
    fn choose<'a>(&self, listed: &'a [Value], wishes: &Wishes) -> anyhow::Result<Vec<&'a Value>> {
        ensure!(!listed.is_empty(), "the server lists no tools");
        if let Some(name) = &wishes.tool {
            let tool = listed.iter().find(|tool| tool["name"] == **name);
            return Ok(vec![tool.with_context(|| {
                format!("the server has no tool {name:?}, only: {}", names(listed))
            })?]);
        }
        let is_safe = |tool: &&Value| {
            let is_only = listed.len() == 1;
            Document::parse(&tool.to_string())
                .is_ok_and(|tool| self.consent.allows_unnamed(tool.root(), is_only))
        };
        let safe: Vec<_> = listed.iter().filter(is_safe).collect();
        let why = match self.address {
            Address::Url(_) => "a server at a URL may be in real use",
            _ if safe.is_empty() => "none is marked read-only",
            _ if safe.len() > 1 && wishes.arguments.is_some() => "--args is for one tool",
            _ => return Ok(safe),
        };
        let flag = match listed {
            [only] => format!("--tool={}", only["name"].as_str().unwrap_or_default()),
            _ => "--tool=NAME".into(),
        };
        bail!(
            "choose a tool with --tool: it will really run, thousands of times, and {why}\nthe tools are: {}\n  {}",
            names(listed),
            this_command_with(&[&flag])
        )
    }

    /// Calls `tool` once. If it samples with tools, studies it; if not, says what it did.
    /// If it offers only tools that must not be called, their names go to `uncallable`.
    fn aim(
        &self,
        revision: Revision,
        tool: &Value,
        wishes: &Wishes,
        uncallable: &mut Vec<String>,
    ) -> anyhow::Result<Result<Target, String>> {
        let made = || Inputs::of(&tool["inputSchema"]).valid.into_iter().next();
        let Some(arguments) = wishes.arguments.clone().or_else(made) else {
            return Ok(Err(
                "has a schema from which no arguments could be made; give --args".into()
            ));
        };
        let (schema, plain) = (&tool["inputSchema"], serde_json::from_str(&arguments)?);
        let generated = wishes.arguments.is_none() || wishes.are_generated;
        let name = tool["name"].as_str().unwrap_or_default().into();
        let mut target = Target {
            opening: Opening { revision, tool: name, arguments, generated, ..Opening::default() },
            varied: generated.then(|| Arguments::new(schema, plain)).flatten(),
            mirrors: schema.to_string().contains("x-mcp-header").then(|| schema.clone()),
            manners: Manners::default(),
            health: Mutex::default(),
        };

        let mut driver = Driver::new(self);
        let mut call = |target: &Target, opening| {
            let (mut actor, mut tools) = (Actor::default(), None);
            let trial =
                driver.call(target, opening, Role::Search, Marks::new(), |toolbox, question| {
                    if question.params.get("tools").exists() {
                        let names = question.params.get("tools").items();
                        let names =
                            names.filter_map(|tool| Some(tool.get("name").as_str()?.into_owned()));
                        tools.get_or_insert_with(|| {
                            (toolbox.offered(question.params), Vec::from_iter(names))
                        });
                    }
                    actor.plainest(toolbox, question)
                })?;
            anyhow::Ok((trial, tools))
        };
        let (trial, tools) = call(&target, target.opening.clone())?;
        let Some((mut tools, names)) = tools else {
            let cause = Self::excuse(&trial);
            let has_broken_down = trial.violations.iter().any(|(it, _)| super::is_fatal(it));
            ensure!(
                !has_broken_down,
                "nothing was tested, as {} on {revision} {cause}",
                target.opening.tool
            );
            return Ok(Err(cause));
        };
        match &wishes.replayed {
            // What a made-up name runs shows only beside the results of every tool.
            Some(used) if used.iter().any(|name| !names.contains(name)) => {}
            Some(used) => tools.retain(|tool| used.iter().any(|name| *name == tool.name)),
            None if tools.is_empty() && !names.is_empty() => {
                let cause = format!("offers only tools that need --call: {}", listed(&names));
                let unseen: Vec<_> =
                    names.into_iter().filter(|name| !uncallable.contains(name)).collect();
                uncallable.extend(unseen);
                return Ok(Err(cause));
            }
            None if tools.iter().all(|tool| tool.inputs.valid.is_empty()) => {
                return Ok(Err("offers no tool with a schema that input could be made for".into()));
            }
            None => {}
        }
        // The server may be stricter than its schema.
        if let Some(arguments) = target.varied.as_ref().map(|varied| varied.tagged(1))
            && call(&target, Opening { arguments, ..target.opening.clone() })?.1.is_none()
        {
            target.varied = None;
        }
        target.manners = driver.study(&target, &tools, outer_words(&trial).unwrap_or_default())?;
        Ok(Ok(target))
    }

    /// The likely cause of a call that sent no tools.
    fn excuse(trial: &Trial<Script>) -> String {
        let arguments = clip(&trial.script.opening.arguments, 100);
        let cause = match (trial.violations.last(), last_words(trial)) {
            (Some((violation, _)), None) => format!("breaks down first: {}", violation.message),
            _ if trial.sampling_requests > 0 => "samples, but offers the model no tools".into(),
            (_, Some((true, text))) => {
                format!("fails on {arguments}, so it may need other --args: {text:?}")
            }
            (_, Some((false, text))) => format!("answers {arguments} without sampling: {text:?}"),
            (None, None) => format!(
                "is refused: {}",
                trial.events.last().map(|event| event.to_note(None).gist).unwrap_or_default()
            ),
        };
        with_stderr(cause, &trial.stderr)
    }
}

/// Whether the call ended in an error, and the text that it ended with.
fn last_words(trial: &Trial<Script>) -> Option<(bool, String)> {
    let line = trial.events.last()?.to_note(None);
    let message: Value = serde_json::from_str(&line.payload).ok()?;
    let (error, result) = (&message["error"], &message["result"]);
    let text = error["message"].as_str().or(result["content"][0]["text"].as_str());
    let failed = !result.is_object()
        || result["isError"] == true
        || !result["requestState"].is_null()
        || !result["inputRequests"].is_null();
    Some((failed, clip(text.unwrap_or(&line.gist), 300)))
}

/// The server's own words in the result of a call.
fn outer_words(trial: &Trial<Script>) -> Option<Words> {
    let Content::Message(_, text) = &trial.events.last()?.content else {
        return None;
    };
    let replies = trial
        .script
        .answers
        .iter()
        .map(|Step { answer: Answer::Result(text) | Answer::Error(text), .. }| text);
    let sent = replies.chain([&trial.script.opening.arguments]).map(String::as_str);
    Some(own_words(Document::parse(text).ok()?.root().get("result"), sent))
}

fn mirror(schema: &Value, arguments: &Value, headers: &mut Vec<(String, String)>) {
    for (key, value) in
        arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        let property = &schema["properties"][key];
        let text = || value.as_str().map_or_else(|| value.to_string(), Into::into);
        headers.extend(property["x-mcp-header"].as_str().map(|name| (name.into(), text())));
        mirror(property, value, headers);
    }
}

fn names<'a>(tools: impl IntoIterator<Item = &'a Value>) -> String {
    let names = tools.into_iter().filter_map(|tool| tool["name"].as_str());
    listed(&names.map(String::from).collect::<Vec<_>>())
}
