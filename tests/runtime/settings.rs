//! What one task sets.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use samploop::{Ending, Task, runtime::Server};
use serde_json::json;

use crate::{
    fixture::{Nothing, Probe, STATELESS, call, text, uses},
    wire::{converse, with_tools},
};

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_the_first_calls_settings_whatever_its_handler_asks_for() {
    let is_first = AtomicBool::new(true);
    let task = move |_: Nothing| match is_first.swap(false, Relaxed) {
        true => Task::new("Go.")
            .with_system_prompt("Be brief.")
            .with_tools(&["add"])
            .with_budget(|budget| budget.max_requests = 2),
        false => Task::new("Other.").with_system_prompt("Be long."),
    };
    let server =
        Server::new("test", "1").with_route(Probe::default().runner().route("ask", "", task));
    let replies = [uses(&["add"]), text("Five.")];
    let (asked, _) = converse(server, STATELESS, with_tools(), call(), replies).await;
    assert_eq!(asked[1]["systemPrompt"], "Be brief.");
    assert_eq!(asked[1]["tools"].as_array().unwrap().len(), 1);
    assert_eq!(asked[1]["toolChoice"], json!({ "mode": "none" }));
}

#[tokio::test(start_paused = true)]
async fn an_image_of_two_megabytes_lasts_through_every_round_of_the_default_budget() {
    let probe = Probe::default();
    let task = Task::new("Describe.").with_image(&vec![7; 2 << 20], "image/png");
    let route = probe.runner().route("ask", "", move |_: Nothing| task.clone());
    let mut replies = vec![uses(&["add"]); 9];
    replies.push(text("A cat."));
    let server = Server::new("test", "1").with_route(route);
    let (asked, _) = converse(server, STATELESS, with_tools(), call(), replies).await;
    let image = asked[9]["messages"][0]["content"][0]["data"].as_str().unwrap();
    assert_eq!(image.len(), (2_usize << 20).div_ceil(3) * 4);
    assert_eq!(asked[8]["toolChoice"]["mode"], "auto");
    assert_eq!(probe.endings(), [Ending::Answered]);
}
