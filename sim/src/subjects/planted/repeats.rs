//! Bugs that do something again.

use std::rc::Rc;

use samploop::{machine::Millis, protocol::RpcError};

use super::{
    Planted,
    json::*,
    wrapper::{Handling, OWN_HANDLES},
};
use crate::{
    actors::{Execution, Input, Output, server::Setup},
    subjects::machine::{Host, Subject},
};

/// Going back costs as much as all inputs so far, so it is only done for this many.
const MAX_LOG: usize = 1024;

fn run_again(handling: &mut Handling<'_>, calls: Vec<Execution>) {
    let again = |call: Execution| Execution { handle: call.handle | OWN_HANDLES, ..call };
    handling.outputs.splice(..0, calls.into_iter().map(again).map(Output::Execute));
}

pub fn retry_reruns_tools(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        let asks = handling.pass().sent().any(|mut message| request_in(&mut message).is_some());
        if let Some(failed) =
            handling.answered().filter(|_| asks && handling.message["error"].is_object())
        {
            let of_run =
                handling.asked.iter().filter(|asked| Rc::ptr_eq(&asked.call, &failed.call));
            let round = of_run.rev().find(|asked| asked.reply.is_some());
            run_again(handling, round.map(|asked| asked.ran.clone()).unwrap_or_default());
        }
    })
}

pub fn duplicate_reply_reruns(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        let repeated = handling.answered().filter(|_| handling.message.get("result").is_some());
        let calls = repeated.map(|asked| asked.ran.clone()).unwrap_or_default();
        run_again(handling.pass(), calls);
        for run in handling.records().map(|record| record.run.to_string()).collect::<Vec<_>>() {
            handling.asked.retain(|asked| *run_of(&asked.params) != run);
        }
    })
}

pub fn denial_retried(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        let retries = handling.setup.scenario.budget.max_retries > 0;
        if retries && handling.message["error"]["code"] == RpcError::DENIED {
            handling.edit_message(|message| {
                message["error"] =
                    serde_json::json!(RpcError::new(RpcError::INTERNAL, "The model failed."))
            });
        }
        handling.pass();
    })
}

/// Without a ledger, a state is as good as when it was new. So the loop is taken back to then.
pub fn replayed_state_rewinds(setup: Rc<Setup>) -> Planted {
    let mut log: Vec<(Millis, Input)> = Vec::new();
    Planted::around(setup, move |handling| {
        let spent =
            handling.answered().filter(|asked| asked.reply.is_some() && log.len() < MAX_LOG);
        let state = spent.and(handling.message["params"]["requestState"].as_str());
        let first_use = state.and_then(|state| {
            log.iter().position(
                |(_, input)| matches!(input, Input::Wire { text, .. } if text.contains(state)),
            )
        });
        handling.pass();
        if let Some(first_use) = first_use {
            let (mut rewound, mut outputs) = (Host::new(handling.setup.clone()), Vec::new());
            for (at, input) in log[..first_use].iter().chain([&(handling.now, Input::Tick)]) {
                rewound.handle(*at, input, &mut Vec::new());
            }
            rewound.handle(handling.now, &handling.input, &mut outputs);
            outputs.retain(|output| !matches!(output, Output::Audit(_) | Output::Record(_)));
            if outputs.iter().any(|output| !handling.outputs.contains(output)) {
                (handling.alarm, handling.outputs) = (rewound.wake_at(), outputs);
                *handling.host = rewound;
                log.truncate(first_use);
            }
        }
        if log.len() < MAX_LOG {
            log.push((handling.now, handling.input.clone()));
        }
    })
}
