//! Any sequence of events, including those that no client, model or tool would cause.

mod binding;
mod script;
mod watch;

use samploop::{Action, Run, machine::Answer, protocol::Hex};
pub(super) use script::{Awaited, OwnedEvent, Script, Setup};
pub use watch::Watch;
pub(super) use watch::admitted;

use super::{Verdict, violation::ensure};

pub(super) fn check(bytes: &[u8]) -> Verdict {
    play(&mut Script::new(bytes, None))
}

pub(super) fn narrate(bytes: &[u8], steps: &mut Vec<String>) {
    drop(play(&mut Script::new(bytes, Some(steps))));
}

fn play(script: &mut Script<'_>) -> Verdict {
    let stateless = script.flag();
    let setup = script.setup();
    if stateless { binding::play(script, &setup) } else { session(script, &setup) }
}

/// Drives a run, and beside it a twin that is suspended and resumed before every event.
fn session(script: &mut Script<'_>, setup: &Setup) -> Verdict {
    let Setup { config, task, peer, start, is_typed } = setup;
    let mut run = Run::start(config.clone(), task.clone(), *peer, Hex([1; 16]), *start);
    let (mut watch, mut now) = (Watch::new(config.clone(), *start), *start);
    let mut actions = drain(&mut run, script);
    loop {
        actions.iter().try_for_each(|action| watch.action(action, *peer))?;
        if let Some(Action::Finish(record)) = actions.last() {
            ensure!(record.principal == task.principal(), "wrong-record": "principal", "{record:?}");
            let fits = |json: &String| json.starts_with(r#"{""#) && json.contains(r#""ok":"#);
            let is_right =
                |answer: &Answer| answer.structured.as_ref().is_some_and(fits) == *is_typed;
            ensure!(record.answer.iter().all(is_right), "wrong-record": "answer", "{record:?}");
        }
        watch.settled(run.wake_at())?;
        // Once the script ends, time alone has to end the run.
        let step = match run.wake_at() {
            _ if !script.is_over() => {
                now = script.time(now, run.wake_at());
                script.step(&watch.awaited())
            }
            Some(wake_at) => {
                now = wake_at;
                OwnedEvent::Tick
            }
            None => return Ok(()),
        };
        script.tell(format_args!("at {now}: {step:?}"));

        let twin = Run::resume(config.clone(), &run.suspend());
        let matters = watch.step(now, &step, run.wake_at());
        step.deliver(|event| run.handle(now, event));
        actions = drain(&mut run, script);
        ensure!(
            matters || actions.is_empty(),
            "stray-event-acted-on",
            "nothing waited for {step:?}"
        );
        let echoed = twin.ok().map(|mut twin| {
            step.deliver(|event| twin.handle(now, event));
            (std::iter::from_fn(|| twin.poll()).collect::<Vec<_>>(), twin.suspend())
        });
        let same = echoed
            .as_ref()
            .is_some_and(|(echoed, state)| *echoed == actions && *state == run.suspend());
        ensure!(
            same,
            "resume-differs",
            "the resumed run does {:?}",
            echoed.map(|(echoed, _)| echoed)
        );
    }
}

pub(super) fn drain(run: &mut Run, script: &mut Script<'_>) -> Vec<Action> {
    std::iter::from_fn(|| run.poll()).inspect(|action| script.tell_action(action)).collect()
}
