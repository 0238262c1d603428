//! What a runner's author writes in Rust: tools, answers and hooks with types and errors.

use std::{
    convert::Infallible,
    future::{pending, ready},
    panic::resume_unwind,
};

use anyhow::anyhow;
use samploop::{
    Policy, Record, Task,
    runtime::{AsyncTool, Error, Runner, Sample},
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::fixture::{Input, List, block_on, replying, round_of, saying, using};
use crate::{
    engine::{Violation, choice::Choices},
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
    subjects::runtime::logged,
};

const POLICY: &str = "sensitive.patterns = ['pin-[0-9]+']";

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Flag {
    on: bool,
}

/// Its schema takes any object, and its type none.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Input")]
struct Picky;

impl TryFrom<Input> for Picky {
    type Error = &'static str;

    fn try_from(_: Input) -> Result<Self, Self::Error> {
        Err("too plain")
    }
}

/// An error with a cause, which only the server may see, and a secret, which nobody may.
fn failure() -> anyhow::Error {
    anyhow!("db-7 refuses pin-1234").context("no store")
}

fn check_log(log: &str) -> Verdict {
    let is_right = log.contains("no store: db-7 refuses") && !log.contains("pin-1234");
    ensure!(is_right, "authoring": "log", "an error is logged as {log}");
    Ok(())
}

pub(super) fn tools(_: &mut Choices<'_>) -> Verdict {
    let named = |name| AsyncTool::new(name, "Says so.", async |_: Flag, _| "so");
    let faulty = [
        vec![named("no spaces")],
        vec![named("a"), named("a")],
        vec![AsyncTool::nested("a", "", &["b"])],
    ];
    for (tools, name) in faulty.into_iter().zip(["no spaces", "a", "a"]) {
        let is_named = tools[0].name() == name;
        let is_refused = matches!(Runner::builder().tools(tools).build(), Err(Error::Catalog(_)));
        ensure!(is_named && is_refused, "authoring": "build", "the faulty tool {name:?} passes");
    }

    let tools = [
        named("flag"),
        AsyncTool::new("picky", "", async |_: Picky, _| "ran"),
        AsyncTool::new("text", "", async |_: Input, _| Ok::<_, String>("plain")),
        AsyncTool::new("fails", "", async |_: Input, _| Err::<String, _>(failure())),
    ];
    let requests = List::<Value>::default();
    let model = |sample: Sample| {
        let params = sample.parse().unwrap_or_default();
        let is_first = round_of(&params) == 0;
        requests.push(params);
        ready(replying(&if is_first {
            using(0, &["picky", "text", "fails"])
        } else {
            saying("Done.")
        }))
    };
    let (verdict, log) = logged(|| {
        block_on(async {
            // The policy replaces nothing else.
            let builder =
                Runner::builder().configure(|config| config.with_system_prompt("Be brief."));
            let builder = builder.policy(Policy::from_toml(POLICY).map_err(unusable)?);
            let builder = builder.on_record(|_| resume_unwind(Box::new("a simulated panic")));
            let runner = builder.tools(tools.map(AsyncTool::trusted)).build().map_err(unusable)?;
            let first = runner.run(Task::new("Go."), &model, pending()).await.map_err(unusable)?;
            let second = runner.run(Task::new("Go."), &model, ready(())).await.map_err(unusable)?;
            ensure!(first.run != second.run, "authoring": "random", "two runs have one id");
            Ok(())
        })
    });
    verdict?;
    let warnings = log.lines().filter(|line| !line.starts_with("run="));
    check_log(&warnings.collect::<String>())?;
    ensure!(log.contains("the record hook panicked"), "authoring": "log", "a hook's panic is lost");

    let last = requests.take().pop().unwrap_or_default();
    let schema = json!({ "type": "object", "properties": { "on": { "type": "boolean" } }, "required": ["on"] });
    let flag = json!({ "name": "flag", "description": "Says so.", "inputSchema": schema });
    let is_offered = last["tools"].as_array().is_some_and(|tools| tools.contains(&flag));
    ensure!(is_offered && last["systemPrompt"] == "Be brief.", "authoring": "request", "{last}");
    let results = &last["messages"][2]["content"];
    let [picky, text, fails] = [0, 1, 2]
        .map(|index| (results[index]["isError"] == true, results[index]["content"].to_string()));
    let is_right = (picky.0 && picky.1.contains("too plain"))
        && (!text.0 && text.1.contains(r#""text":"plain""#))
        && (fails.0 && !fails.1.contains("no store"));
    ensure!(is_right, "authoring": "results", "the model gets {results}");
    Ok(())
}

/// `recall` is asked once, and only for a conversation. Its failure starts no run.
pub(super) fn recall(_: &mut Choices<'_>) -> Verdict {
    let asked = List::default();
    let hook = asked.clone();
    let recall = move |principal: String, name: String| {
        hook.push(format!("{principal} {name}"));
        if name == "panics at once" {
            resume_unwind(Box::new("a simulated panic"));
        }
        async move {
            match &*name {
                "fails" => Err(failure()),
                "panics" => resume_unwind(Box::new("a simulated panic")),
                _ => Ok(None),
            }
        }
    };
    let model = |_: Sample| ready(replying(&saying("Done.")));
    let (verdict, log) = logged(|| {
        block_on(async {
            let builder = Runner::builder().policy(Policy::from_toml(POLICY).map_err(unusable)?);
            let runner = builder.recall(recall).build().map_err(unusable)?;
            let task = Task::new("Go.").with_principal("ann");
            runner.run(task.clone(), &model, pending()).await.map_err(unusable)?;
            for name in ["new", "fails", "panics", "panics at once"] {
                let task = task.clone().with_conversation(name);
                let outcome = runner.run(task, &model, pending()).await.map(drop);
                let is_right = match name {
                    "new" => outcome.is_ok(),
                    _ => matches!(outcome, Err(Error::NotRecalled)),
                };
                let asked = asked.take();
                let is_asked = asked == [format!("ann {name}")];
                ensure!(
                    is_right && is_asked,
                    "authoring": "recall",
                    "{asked:?} leads to {outcome:?}"
                );
            }
            Ok(())
        })
    });
    verdict?;
    check_log(&log.lines().filter(|line| !line.starts_with("run=")).collect::<String>())
}

/// A conversation goes on only for its own principal, whether a hook or the task brings it.
pub(super) fn principals(choices: &mut Choices<'_>) -> Verdict {
    const NAMES: [&str; 5] = ["ann", "bob", "Ann", "ann ", ""];
    let [owner, caller] = [(); 2].map(|()| choices.one_of("principal", NAMES));
    let go = |principal: &str| Task::new("Go.").with_principal(principal);
    let model = |_: Sample| ready(replying(&saying("Done.")));
    block_on(async {
        let plain = Runner::builder().build().map_err(unusable)?;
        let earlier = answered(&plain, go(owner), "Earlier.").await?;
        let kept = earlier.clone();
        let recall = move |_, _| ready(Ok::<_, Infallible>(Some(kept.clone())));
        let runner = Runner::builder().recall(recall).build().map_err(unusable)?;
        let tasks = [
            go(caller).with_conversation("kept"),
            go(caller).after(&earlier).map_err(unusable)?,
            go(owner).after(&earlier).map_err(unusable)?.with_principal(caller),
        ];
        for task in tasks {
            let outcome = runner.run(task, &model, pending()).await;
            let is_right = match &outcome {
                Ok(record) => owner == caller && record.transcript.contains("Earlier."),
                Err(error) => owner != caller && matches!(error, Error::OtherPrincipal),
            };
            ensure!(is_right, "authoring": "principal", "{caller:?} after {owner:?}: {outcome:?}");
        }
        Ok(())
    })
}

/// A typed answer is read back as the value that the model gave.
pub(super) fn answers(_: &mut Choices<'_>) -> Verdict {
    block_on(async {
        let runner = Runner::builder().build().map_err(unusable)?;
        read_back(&runner, r#"{"on":true}"#, Flag { on: true }).await?;
        read_back(&runner, r#"{"result":[1,2]}"#, vec![1_u8, 2]).await?;
        read_back(&runner, r#"{"result":null}"#, None::<Flag>).await?;
        let untyped = answered(&runner, Task::new("Go."), r#"{"on":true}"#).await?.answer;
        let is_refused = untyped.is_some_and(|answer| answer.parse::<Flag>().is_err());
        ensure!(is_refused, "authoring": "answer", "text that nothing has checked is parsed");
        Ok(())
    })
}

async fn read_back<T>(runner: &Runner, text: &str, value: T) -> Verdict
where
    T: DeserializeOwned + JsonSchema + PartialEq,
{
    let record = answered(runner, Task::new("Go.").with_answer::<T>(), text).await?;
    let read = record.answer.and_then(|answer| answer.parse().ok());
    ensure!(read == Some(value), "authoring": "answer", "{text} is not read back");
    Ok(())
}

async fn answered(runner: &Runner, task: Task, text: &str) -> Result<Record, Violation> {
    let model = |_: Sample| ready(replying(&saying(text)));
    runner.run(task, &model, pending()).await.map_err(unusable)
}
