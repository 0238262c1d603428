//! Bugs about deadlines, and about what arrives too late.

use std::{collections::VecDeque, rc::Rc};

use samploop::{Ending, machine::Millis};

use super::{
    Planted,
    json::*,
    wrapper::{Handling, parse, remember},
};
use crate::actors::{Input, Output, server::Setup};

/// The tools see that the run was cancelled and fail at once, and the loop asks again.
pub fn late_reply_resumes(setup: Rc<Setup>) -> Planted {
    let mut cancelled = VecDeque::new();
    Planted::around(setup, move |handling| {
        for mut cancel in handling.pass().sent().filter(is_cancel).collect::<Vec<_>>() {
            if is_cancel(&handling.message) {
                remember(&mut cancelled, cancel["params"]["requestId"].take());
            }
        }
        if let Some((asked, reply)) = handling.answered().zip(handling.reply())
            && has_uses(reply)
            && let Some(index) = cancelled.iter().position(|id| *id == asked.ticket)
        {
            cancelled.remove(index);
            let failed = uses(reply).map(|call| result_block(&call["id"], "Cancelled.", true));
            let id = format!("after {}", asked.ticket).into();
            let request = asked.continued(&id, reply, &failed.collect::<Vec<_>>());
            handling.outputs.push(request);
        }
    })
}

/// The loop's next timeout, if that is a run's deadline.
fn next_deadline(handling: &Handling<'_>) -> Option<Millis> {
    handling.alarm.filter(|&at| handling.asked.iter().any(|asked| asked.call.deadline == at))
}

pub fn deadline_not_while_waiting(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        if next_deadline(handling.pass()).is_some() {
            handling.alarm = None;
        }
    })
}

pub fn deadline_not_before_tools(setup: Rc<Setup>) -> Planted {
    acts_before_looking(setup, |handling| handling.reply().is_some_and(has_uses))
}

pub fn deadline_not_before_request(setup: Rc<Setup>) -> Planted {
    acts_before_looking(setup, |handling| matches!(handling.input, Input::ToolDone { .. }))
}

/// A loop that takes the inputs that `picks` as if they were in time, and then looks at the clock.
fn acts_before_looking(setup: Rc<Setup>, picks: fn(&Handling<'_>) -> bool) -> Planted {
    Planted::around(setup, move |handling| {
        let now = handling.now;
        if let Some(deadline) = next_deadline(handling).filter(|&at| at <= now && picks(handling)) {
            handling.now = deadline.saturating_sub(1);
            handling.pass();
            (handling.now, handling.input) = (now, Input::Tick);
        }
        handling.pass();
    })
}

pub fn timeout_cancels_nothing(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        if handling.pass().records().any(|record| matches!(record.reason, Ending::TimedOut(_))) {
            handling.outputs.retain(|output| match output {
                Output::Wire(text) => !is_cancel(&parse(text)),
                output => !matches!(output, Output::Abort(_)),
            });
        }
    })
}
