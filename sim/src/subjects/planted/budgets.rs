//! Bugs in counting.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{Planted, json::*, wrapper::configured};
use crate::actors::server::Setup;

pub fn runaway_loop(setup: Rc<Setup>) -> Planted {
    Planted::budgeting(setup, |budget| {
        (budget.max_requests, budget.max_tool_calls) = (u64::MAX, u64::MAX);
        budget.max_calls_per_tool = u64::MAX;
        // The other ceilings would end it too, unless they were set lower on purpose.
        let defaults = samploop::Budget::default();
        for (ceiling, default) in [
            (&mut budget.max_total_tokens, defaults.max_total_tokens),
            (&mut budget.max_spend, defaults.max_spend),
            (&mut budget.max_bytes_out, defaults.max_bytes_out),
        ] {
            *ceiling = if *ceiling == default { u64::MAX } else { *ceiling };
        }
    })
}

pub fn one_request_too_many(setup: Rc<Setup>) -> Planted {
    Planted::budgeting(setup, |budget| budget.max_requests = budget.max_requests.saturating_add(1))
}

pub fn depth_unlimited(setup: Rc<Setup>) -> Planted {
    Planted::budgeting(setup, |budget| budget.max_depth = u64::MAX)
}

pub fn overflow_unanswered(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        if let Some(messages) = params["messages"].as_array_mut() {
            messages
                .pop_if(|last| blocks(last).iter().any(|result| says(result, "max_tool_calls")));
        }
    })
}

pub fn counters_leak(setup: Rc<Setup>) -> Planted {
    let leaked = Arc::new(AtomicU64::new(0));
    let (calls, real) = (leaked.clone(), setup.config.clone());
    let ceiling = real.policy().budget.max_tool_calls.max(1);
    let leaky = configured(&setup, |config| {
        config.with_authorizer(move |call| real.authorizes(call) && calls.load(Relaxed) < ceiling)
    });
    Planted::around(leaky, move |handling| {
        let calls = handling.pass().records().map(|record| record.counters.tool_calls).sum();
        leaked.fetch_add(calls, Relaxed);
    })
}
