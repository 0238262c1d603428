//! Damages a run's state. Sealed, it must be refused; only suspended, it must do no harm.

use samploop::{
    Action, Run,
    binding::stateless::{Expired, Keyring, Request, Retry, Turn},
    protocol::{Hex, Json, Peer, Revision},
};

use super::{
    Verdict,
    events::{Awaited, Script, Setup, drain},
    violation::ensure,
};

/// `u64::MAX`, as the state's encoding writes it.
const HUGE: &[u8] = &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1];

pub(super) fn check(bytes: &[u8]) -> Verdict {
    play(&mut Script::new(bytes, None))
}

pub(super) fn narrate(bytes: &[u8], steps: &mut Vec<String>) {
    drop(play(&mut Script::new(bytes, Some(steps))));
}

fn play(script: &mut Script<'_>) -> Verdict {
    let is_sealed = script.one_in(4);
    let setup = script.setup();
    if is_sealed {
        return sealed(script, &setup);
    }
    let Setup { config, task, peer, start, .. } = setup;
    let mut run = Run::start(config.clone(), task, peer, Hex([1; 16]), start);
    let (mut now, mut awaited) = (start, Vec::new());
    while !script.is_over() {
        for action in drain(&mut run, script) {
            awaited.extend(match action {
                Action::Sample { request, .. } => Some(Awaited::Reply(request)),
                Action::Approve(call) if call.elicitation().is_some() => {
                    Some(Awaited::Form(call.key()))
                }
                Action::Approve(call) => Some(Awaited::Approval(call.key())),
                Action::Execute(call) => Some(Awaited::Result(call.key())),
                _ => None,
            });
        }
        if script.one_in(3) {
            let state = run.suspend();
            let of_later_release = [&[state[0] + 1], &state[1..]].concat();
            let unreadable = [&of_later_release[..], &state[..state.len() - 1]];
            let is_read = unreadable.iter().any(|bytes| Run::resume(config.clone(), bytes).is_ok());
            ensure!(
                !is_read,
                "state-accepted",
                "a run resumes from a later layout, or from half of its state"
            );
            run = Run::resume(config.clone(), &damage(script, &state, &state)).unwrap_or(run);
        }
        now = script.time(now, run.wake_at());
        let step = script.step(&awaited[awaited.len().saturating_sub(3)..]);
        script.tell(format_args!("at {now}: {step:?}"));
        step.deliver(|event| run.handle(now, event));
    }
    Ok(())
}

fn sealed(script: &mut Script<'_>, setup: &Setup) -> Verdict {
    let peer = Peer::with_tools(Revision::V2026_07_28);
    let request = Request {
        peer,
        principal: "owner",
        tool: "run_loop",
        arguments: Json::ABSENT,
        responses: Json::ABSENT,
    };
    let issue = |secret: u8| {
        let mut turn =
            Turn::begin(setup.config.clone(), setup.task.clone(), &request, Hex([secret; 16]), 0)
                .ok()?;
        while turn.poll().is_some() {}
        let conclusion = turn.conclude(&Keyring::new([secret; 32]), [secret; 24], 0);
        Some(conclusion.entry().next.as_ref()?.state.clone())
    };
    // Under the sealing key, an older one that is still accepted, and a stranger's.
    let [Some(current), Some(older), Some(forged)] = [7, 8, 9].map(issue) else { return Ok(()) };
    let [base, donor] = [(); 2].map(|()| script.pick([&current, &older, &forged]));
    let offered =
        String::from_utf8_lossy(&damage(script, base.as_bytes(), donor.as_bytes())).into_owned();

    let [before, after] = [(); 2].map(|()| script.pick([1, 0, 2, 20]));
    let accepted = (10..10 + before).chain([8]).chain(40..40 + after);
    let keys = accepted.fold(Keyring::new([7; 32]), |keys, secret| keys.accepting([secret; 32]));
    let genuine = offered == current || offered == older;
    let opened = Retry::open(&keys, &request, &offered, 0).is_ok();
    let recorded = keys.record_of(&Expired { state: offered.clone(), claimed: false }, 0).is_some();
    ensure!(
        genuine || !(opened || recorded),
        "state-accepted",
        "{offered}\nis accepted, and was made from\n{base}"
    );
    ensure!(!genuine || (opened && recorded), "refused-without-cause", "{offered} is genuine");
    Ok(())
}

/// `state` with a few ranges replaced.
fn damage(script: &mut Script<'_>, state: &[u8], donor: &[u8]) -> Vec<u8> {
    let mut state = state.to_vec();
    for _ in 0..script.pick([1, 1, 2, 3, 0]) {
        // From the end, where what is in flight is kept, or from the start, where the counters are.
        let (distance, size) = (script.below(state.len() + 1), state.len());
        let at = if script.flag() { size - distance } else { distance };
        let small = [script.below(256) as u8];
        let drawn;
        let (removed, new) = match script.below(8) {
            0 | 1 => (1, &small[..]),
            2 | 3 => (1, HUGE),
            4 => (0, &small[..]),
            5 => (script.below(size + 1), &[][..]),
            6 => (size, donor.get(at..).unwrap_or_default()),
            _ => {
                let removed = script.below(size + 1);
                drawn = script.bytes(255);
                (removed, &drawn[..])
            }
        };
        let range = at..size.min(at + removed);
        script.tell(format_args!(
            "bytes {range:?} of the state's {size} become \"{}\"",
            new.escape_ascii()
        ));
        state.splice(range, new.iter().copied());
    }
    state
}
