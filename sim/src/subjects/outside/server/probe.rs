//! Finds out which revisions a server speaks, and which of its tools sample.

use std::{collections::BTreeSet, rc::Rc, time::Instant};

use anyhow::{Context, bail, ensure};
use samploop::protocol::{Document, Revision};
use serde_json::Value;

use super::{
    Server, ServerTester,
    arguments::Arguments,
    has_broken_down,
    pace::Role,
    plan::plans,
    player::Player,
    script::{Opening, Script},
    session::{Session, Unspoken},
    target::{Ending, Target},
};
use crate::{
    actors::{ToolSpec, client::Declared, inputs::Inputs},
    engine::Trial,
    subjects::outside::{
        consent::{listed, this_command_with},
        link::Address,
        process::{excerpt, lock, with_stderr},
        tools::VARIABLE,
    },
};

/// What the user has asked for.
#[derive(Default)]
pub(crate) struct Selection {
    pub revision: Option<Revision>,
    pub tool: Option<String>,
    pub arguments: Option<String>,
    /// Whether an earlier drive made those, and not the user.
    pub are_generated: bool,
    /// In a replay, whether it was drive that chose the tool, which then has to be safe still.
    pub was_chosen: bool,
    /// In a replay, the inner tools that its steps name.
    pub replayed: Option<Vec<String>>,
}

/// What came of a first call of a tool.
enum FirstCall {
    Samples(Box<Target>),
    /// It offers the model only the tools with these names, and none may be called.
    NeedsConsent(Vec<String>),
    /// What it does instead.
    Untestable(String),
}

/// The tools of a call's first request that has any.
struct Offer {
    names: Vec<String>,
    callable: Vec<Rc<ToolSpec>>,
}

impl Server {
    /// Sets the targets, and returns remarks on what is left out.
    pub fn probe(&mut self, selection: &Selection) -> anyhow::Result<Vec<String>> {
        let (mut targets, mut remarks, mut causes) = (Vec::new(), Vec::new(), Vec::new());
        let mut uncallable = Vec::new();
        for mut session in self.greet_all(selection.revision, &mut remarks)? {
            let revision = session.revision;
            let tools = session.tools(self.startup()).context("cannot list the tools")?;
            self.release(session);
            for name in tools.iter().filter_map(|tool| tool["name"].as_str()) {
                lock(&self.offered).entry(name.into()).or_default();
            }
            let chosen = self.choose(&tools, selection)?;
            if chosen.len() < tools.len() && selection.tool.is_none() {
                let others = names(tools.iter().filter(|tool| !chosen.contains(tool)));
                remarks.push(format!("Not called without --tool: {others}."));
                remarks.dedup();
            }
            for tool in chosen {
                let cause = match self.try_tool(revision, tool, selection)? {
                    FirstCall::Samples(target) => {
                        targets.push(*target);
                        continue;
                    }
                    FirstCall::NeedsConsent(names) => {
                        uncallable = names;
                        format!("offers only tools that need --call: {}", listed(&uncallable))
                    }
                    FirstCall::Untestable(cause) => cause,
                };
                let name = tool["name"].as_str().unwrap_or_default();
                causes.push(format!("{name} on {revision} {cause}"));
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
        remarks.extend(causes.iter().map(|cause| format!("Not tested: {}", first_line(cause))));
        let served = targets.iter().flat_map(|target| target.calibration.served.values().cloned());
        let served = Vec::from_iter(served.collect::<BTreeSet<_>>());
        if !served.is_empty() {
            remarks.push(format!("Judged by what ran at {VARIABLE}: {}.", listed(&served)));
        }
        let unreadable = targets.iter().flat_map(|target| target.calibration.unreadable());
        for name in unreadable.collect::<BTreeSet<_>>() {
            remarks.push(format!(
                "Not judged: whether {} runs when it must not. Valid and invalid input get the same \
                 result, without isError.",
                excerpt(name)
            ));
        }
        self.plans = plans(&targets);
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
        let start = |&revision: &Revision| Session::start(self, revision, Declared::Tools);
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
        for (revision, error) in errors {
            remarks.push(format!("Not tested on {revision}: {}", first_line(&error.to_string())));
        }
        ensure!(
            !sessions.is_empty(),
            "the server accepts no revision that has sampling tools:\n{}",
            remarks.join("\n")
        );
        Ok(sessions)
    }

    /// The tools that may be called thousands of times.
    fn choose<'a>(
        &self,
        listed: &'a [Value],
        selection: &Selection,
    ) -> anyhow::Result<Vec<&'a Value>> {
        ensure!(!listed.is_empty(), "the server lists no tools");
        let is_safe = |tool: &&Value| {
            let is_only = listed.len() == 1;
            Document::parse(&tool.to_string())
                .is_ok_and(|tool| self.consent.allows_unnamed(tool.root(), is_only))
        };
        if let Some(name) = &selection.tool {
            let Some(tool) = listed.iter().find(|tool| tool["name"] == **name) else {
                bail!("the server has no tool {name:?}, only: {}", names(listed));
            };
            ensure!(
                !selection.was_chosen || is_safe(&tool),
                "{name:?} is no longer marked as safe. To allow it, set \"named_tool\" to true in the file"
            );
            return Ok(vec![tool]);
        }
        let safe: Vec<_> = listed.iter().filter(is_safe).collect();
        let why = match self.address {
            Address::Url(_) => "a server at a URL may be in real use",
            _ if safe.is_empty() => "none is marked read-only",
            _ if safe.len() > 1 && selection.arguments.is_some() => "--args is for one tool",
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

    fn try_tool(
        &self,
        revision: Revision,
        tool: &Value,
        selection: &Selection,
    ) -> anyhow::Result<FirstCall> {
        let (name, schema) = (tool["name"].as_str().unwrap_or_default(), &tool["inputSchema"]);
        let made = || Inputs::of(schema).valid.into_iter().next();
        let Some(arguments) = selection.arguments.clone().or_else(made) else {
            let cause = "has a schema from which no arguments could be made; give --args";
            return Ok(FirstCall::Untestable(cause.into()));
        };
        let plain = serde_json::from_str(&arguments)?;
        let generated = selection.arguments.is_none() || selection.are_generated;
        let mut target = Target {
            opening: Opening {
                revision,
                tool: name.into(),
                arguments,
                generated,
                ..Opening::default()
            },
            varied: generated.then(|| Arguments::new(schema, plain)).flatten(),
            header_schema: schema.to_string().contains("x-mcp-header").then(|| schema.clone()),
            ..Target::default()
        };

        let mut tester = ServerTester::new(self);
        let (mut trial, offer) = call_plainly(&mut tester, &target, target.opening.clone())?;
        let Some(Offer { names, mut callable }) = offer else {
            let cause = why_no_tools(&trial);
            ensure!(
                !has_broken_down(&trial),
                "nothing was tested, as {name} on {revision} {cause}"
            );
            return Ok(FirstCall::Untestable(cause));
        };
        if selection.replayed.is_none() {
            // A slip matters only if the tool that was meant would run.
            let offered = lock(&self.offered);
            let skipped = self.consent.skip_tool.iter().filter(|name| offered.contains_key(*name));
            let allowed = callable.iter().map(|tool| tool.name.as_str());
            self.consent
                .check_spelling(&Vec::from_iter(allowed.chain(skipped.map(String::as_str))))?;
        }
        match &selection.replayed {
            // What a made-up name runs shows only beside the results of every tool.
            Some(used) if used.iter().any(|name| !names.contains(name)) => {}
            Some(used) => callable.retain(|tool| used.iter().any(|name| *name == tool.name)),
            None if callable.is_empty() && !names.is_empty() => {
                return Ok(FirstCall::NeedsConsent(names));
            }
            None if callable.iter().all(|tool| tool.inputs.valid.is_empty()) => {
                let cause = "offers no tool with a schema that input could be made for";
                return Ok(FirstCall::Untestable(cause.into()));
            }
            None => {}
        }
        // A tool that fails on prose may want the model to write its result.
        if let (None, Some(schema)) = (Ending::of(&trial).success, tool.get("outputSchema")) {
            target.typed_answer = Inputs::of(schema).valid.into_iter().next();
            (trial, _) = call_plainly(&mut tester, &target, target.opening.clone())?;
        }
        // The server may be stricter than its schema.
        if let Some(varied) = &target.varied {
            let opening = Opening { arguments: varied.tagged(1), ..target.opening.clone() };
            if call_plainly(&mut tester, &target, opening)?.1.is_none() {
                target.varied = None;
            }
        }
        let frame = Ending::of(&trial).success.unwrap_or_default();
        target.calibration = tester.calibrate(&target, &callable, frame)?;
        Ok(FirstCall::Samples(Box::new(target)))
    }
}

fn call_plainly(
    tester: &mut ServerTester<'_>,
    target: &Target,
    opening: Opening,
) -> anyhow::Result<(Trial<Script>, Option<Offer>)> {
    let (mut player, mut offer) = (Player::plain(target), None);
    let outcome = tester.call(target, opening, Role::Search, &mut |question| {
        if question.has_tools() && offer.is_none() {
            let tools = question.params.get("tools").items();
            let names = tools.filter_map(|tool| tool.get("name").as_str()).map(String::from);
            offer = Some(Offer { names: names.collect(), callable: question.offered.to_vec() });
        }
        player.plainest(question)
    })?;
    Ok((outcome.trial, offer))
}

fn why_no_tools(trial: &Trial<Script>) -> String {
    let Ending { success, text } = Ending::of(trial);
    let arguments = excerpt(&trial.script.opening.arguments);
    let cause = match trial.violations.last() {
        Some((violation, _)) if has_broken_down(trial) => {
            format!("breaks down first: {}", violation.message)
        }
        _ if trial.sampling_requests > 0 => "samples, but offers the model no tools".into(),
        _ if success.is_some() => format!("answers {arguments} without sampling: {text:?}"),
        _ => format!("fails on {arguments}, so it may need other --args: {text:?}"),
    };
    with_stderr(cause, &trial.stderr)
}

fn first_line(text: &str) -> String {
    excerpt(text.lines().next().unwrap_or_default())
}

fn names<'a>(tools: impl IntoIterator<Item = &'a Value>) -> String {
    let names = tools.into_iter().filter_map(|tool| tool["name"].as_str());
    listed(&names.map(String::from).collect::<Vec<_>>())
}
