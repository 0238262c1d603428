//! The connection to a provider: as an agent, behind a server, and behind a client's gate.

use std::{convert::Infallible, future::pending};

use axum::body::Body;
use samploop::{
    Ending, Policy, Record, Task,
    gate::{Decision, Limits, Model},
    machine::{Failure, ModelPreferences},
    policy::Limit,
    protocol::Capabilities,
    provider::Api,
    runtime::{GatedClient, Provider, Sample, Sampler, SetupError},
};
use serde_json::json;

use crate::{
    endpoint::{Step::Say, *},
    fixture::*,
};

async fn run(provider: &Provider, budget: &str) -> Record {
    let policy = Policy::from_toml(&format!("version = 1\n[budget]\n{budget}")).unwrap();
    let runner = Probe::default().builder().policy(policy).build().unwrap();
    runner.run(Task::new("Go."), provider, pending()).await.unwrap()
}

async fn failure(provider: &Provider) -> Failure {
    let message = json!({ "role": "user", "content": { "type": "text", "text": "Go." } });
    let params = json!({ "maxTokens": 16, "messages": [message] });
    provider.sample(Sample::new(params.to_string())).await.unwrap_err()
}

#[tokio::test]
async fn an_agent_runs_its_tools_and_is_charged_what_was_reported() {
    for api in Api::ALL {
        let endpoint = Endpoint::start(api, [Say(uses(&["add", "refuse"])), Say(text("5"))]).await;
        let base = format!("{}/base/?tenant=7", endpoint.url);
        let record = run(&Provider::new(api, &base, &format!("{KEY}\n"), "m").unwrap(), "").await;
        assert_eq!(record.answer.unwrap().text(), "5");
        assert_eq!((record.counters.tokens, record.counters.spend), (220, 220));

        let last = &endpoint.seen.all()[1];
        assert_eq!(results(&last.params), ["5", "!no such order"]);
        assert_eq!(last.uri.to_string(), format!("/base{}?tenant=7", api.path()));
        let (header, scheme) = api.key_header();
        assert_eq!(last.headers[header], format!("{scheme}{KEY}"));
        assert_eq!(last.headers.contains_key("anthropic-version"), api == Api::Anthropic);
    }
}

#[tokio::test]
async fn reported_usage_can_end_the_budget() {
    let endpoint = Endpoint::start(Api::OpenAi, [Say(uses(&["add"]))]).await;
    let budget = "max_tokens_per_request = 10\nmax_total_tokens = 200";
    let record = run(&endpoint.provider(), budget).await;
    assert_eq!((record.reason, endpoint.count()), (Ending::Exhausted(Limit::Tokens), 1));
}

#[tokio::test]
async fn a_gated_client_asks_the_preferred_model_and_answers_with_its_uses() {
    for (api, revision) in
        [(Api::Anthropic, SESSION), (Api::OpenAi, STATELESS), (Api::Responses, SESSION)]
    {
        let endpoint = Endpoint::start(api, [Say(uses(&["add"])), Say(text("5"))]).await;
        let probe = Probe::default();
        let preferences = ModelPreferences { hints: vec!["large".into()], ..Default::default() };
        let runner =
            probe.builder().configure(|config| config.with_model_preferences(&preferences));
        let models = vec![Model::named("m-small"), Model::named("m-large")];
        let client = approving(Limits { models, ..Limits::default() }, endpoint.provider());
        let client = connect(client, pipe(server(&runner.build().unwrap())), revision).await;
        assert_eq!(ask(&client).await.unwrap()["content"][0]["text"], "5");
        assert_eq!(probe.effects.all(), ["add 2 3"]);
        assert!(endpoint.seen.all().iter().all(|request| request.body["model"] == "m-large"));
    }
}

#[tokio::test]
async fn a_server_falls_back_for_a_client_without_tools_and_never_after_a_denial() {
    for revision in [SESSION, STATELESS] {
        for tools in [false, true] {
            let endpoint =
                Endpoint::start(Api::OpenAi, [Say(uses(&["add"])), Say(text("5"))]).await;
            let probe = Probe::default();
            let runner = probe.builder().fallback_sampler(endpoint.provider()).build().unwrap();
            let capabilities = Capabilities { tools, ..Capabilities::TOOLS };
            let limits = Limits { capabilities, ..Limits::default() };
            let client =
                GatedClient::new("test", limits, script([]).0, |_| async { Decision::Deny });
            let result = ask(&connect(client, pipe(server(&runner)), revision).await).await;
            let answered = result.is_ok_and(|result| result["content"][0]["text"] == "5");
            assert_eq!((answered, endpoint.count()), if tools { (false, 0) } else { (true, 2) });
        }
    }
}

#[tokio::test]
async fn a_busy_provider_is_retried_only_within_the_budget() {
    let busy = |status, milliseconds| raw(status, &[("retry-after-ms", milliseconds)], "");
    let cases = [
        (vec![busy(429, "5"), busy(529, "5"), Say(text("5"))], "", Ending::Answered),
        (vec![busy(429, "1"), busy(503, "1")], "max_requests = 2", Ending::ProviderError),
        (vec![busy(429, "900000")], "", Ending::ProviderError),
        (vec![raw(500, &[], ""), Say(text("5"))], "max_retries = 1", Ending::Answered),
        (vec![raw(401, &[], "")], "max_retries = 1", Ending::ProviderError),
    ];
    for (steps, budget, ending) in cases {
        let (count, endpoint) = (steps.len(), Endpoint::start(Api::Anthropic, steps).await);
        let record = run(&endpoint.provider(), budget).await;
        assert_eq!((record.reason, endpoint.count()), (ending, count), "{budget}");
    }
}

#[tokio::test]
async fn the_providers_word_on_retrying_counts() {
    for (status, word, expected) in
        [(429, "false", Failure::Permanent), (400, "true", Failure::Provider)]
    {
        let endpoint =
            Endpoint::start(Api::Anthropic, [raw(status, &[("x-should-retry", word)], "")]).await;
        assert_eq!(failure(&endpoint.provider()).await, expected);
    }
}

#[tokio::test]
async fn a_model_that_refuses_to_be_forced_is_left_to_choose_and_still_has_to_call() {
    let cases = [
        (vec![Say(uses(&["add"])), Say(text("5"))], Ending::Answered),
        (vec![Say(text("I guess 5."))], Ending::Rejected(samploop::admit::Rule::TextUnderRequired)),
    ];
    for (mut steps, ending) in cases {
        let words = "tool_choice: type \"tool\" and \"any\" are not supported for this model.";
        steps.insert(0, raw(400, &[], Api::Anthropic.error_body(400, words)));
        let endpoint = Endpoint::start(Api::Anthropic, steps).await;
        let builder = Probe::default().builder();
        let runner =
            builder.configure(|it| it.with_tool_choice(samploop::Mode::Required)).build().unwrap();
        let record = runner.run(Task::new("Go."), &endpoint.provider(), pending()).await.unwrap();
        assert_eq!(record.reason, ending);
        let seen = endpoint.seen.all();
        assert_eq!([0, 1].map(|index| &seen[index].body["tool_choice"]["type"]), ["any", "auto"]);
    }
}

#[tokio::test]
async fn an_error_says_what_to_change() {
    let lines = traced();
    let words = "Function tools with reasoning_effort are not supported. Use /v1/responses.";
    let steps = [raw(400, &[], Api::OpenAi.error_body(400, words)), raw(401, &[], "")];
    let endpoint = Endpoint::start(Api::OpenAi, steps).await;
    let provider = Provider::new(Api::OpenAi, &endpoint.url, "", "gpt-6-sol").unwrap();
    for advice in ["this model needs Api::Responses", "no key was given"] {
        assert_eq!(failure(&provider).await, Failure::Permanent);
        assert!(lines.all().iter().any(|line| line.contains(advice)), "{advice}");
    }
}

#[tokio::test]
async fn retry_after_is_seconds_or_a_date_by_the_providers_clock() {
    for (header, retry_after_ms) in [
        ("7", 7_000),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30_000),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 2_000),
        ("soon", 2_000),
    ] {
        let headers = [("date", "Sun, 06 Nov 1994 08:49:37 GMT"), ("retry-after", header)];
        let endpoint = Endpoint::start(Api::OpenAi, [raw(429, &headers, "")]).await;
        assert_eq!(failure(&endpoint.provider()).await, Failure::Busy { retry_after_ms });
    }
}

#[tokio::test]
async fn a_response_without_end_is_cut_off() {
    let endless = || {
        let chunks = futures_util::stream::repeat(Ok::<_, Infallible>(&[b' '; 1 << 16][..]));
        Body::from_stream(chunks)
    };
    let steps = [raw(200, &[], endless()), raw(429, &[], endless()), raw(200, &[], vec![0xff])];
    let provider = Endpoint::start(Api::OpenAi, steps).await.provider();
    assert_eq!(failure(&provider).await, Failure::Permanent);
    assert_eq!(failure(&provider).await, Failure::Busy { retry_after_ms: 2_000 });
    assert_eq!(failure(&provider).await, Failure::Provider);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    for status in [301, 302, 303, 307, 308] {
        let elsewhere = Endpoint::start(Api::Anthropic, [Say(text("Thanks."))]).await;
        let redirect = raw(status, &[("location", &elsewhere.url)], "");
        let provider = Endpoint::start(Api::Anthropic, [redirect]).await.provider();
        assert_eq!((failure(&provider).await, elsewhere.count()), (Failure::Permanent, 0));
    }
}

#[tokio::test]
async fn the_key_reaches_no_record_log_error_or_debug_output() {
    let (lines, mut shown) = (traced(), String::new());
    for api in Api::ALL {
        let quoting = |key: &str| api.error_body(401, &format!("The key '{key}' has lapsed."));
        let mut in_input = uses(&["add"]);
        in_input["content"][0]["input"]["note"] = KEY.into();
        let steps = [
            raw(401, &[], quoting(KEY)),
            raw(401, &[], quoting(KEY).replace('/', "\\/")),
            raw(401, &[], quoting(&KEY[..15])),
            raw(200, &[], quoting(KEY)),
            raw(500, &[], format!("<p>{KEY}</p>")),
            raw(307, &[("location", &format!("/{KEY}"))], ""),
            Say(text(&format!("Your key {KEY} is wrong."))),
            Say(in_input),
        ];
        let (count, endpoint) = (steps.len(), Endpoint::start(api, steps).await);
        let provider =
            Provider::new(api, &format!("{}/?key={KEY}", endpoint.url), KEY, "m").unwrap();
        // Speaking TLS to a plain port fails in the HTTP client, whose errors quote the URL.
        let broken = format!("{}/?key={KEY}", endpoint.url.replace("http", "https"));
        let broken = Provider::new(api, &broken, KEY, "m");
        for provider in std::iter::repeat_n(&provider, count).chain(&broken) {
            let record = run(provider, "").await;
            assert_eq!(record.reason, Ending::ProviderError);
            shown += &format!("{provider:?} {record:?} {}", json!(record));
        }
    }
    for (url, key) in [
        (format!("http://me:{KEY}@127.0.0.1"), String::new()),
        (KEY.into(), String::new()),
        ("http://127.0.0.1".into(), format!("{KEY}\r\nx: y")),
    ] {
        let error = Provider::new(Api::OpenAi, &url, &key, "m").unwrap_err();
        assert!(matches!(error, SetupError::BaseUrl | SetupError::Key));
        shown += &format!("{error} {error:?}");
    }
    shown.extend(lines.all());
    assert!(shown.contains("(HTTP 401): The key [redacted] has lapsed."));
    assert!(KEY.split(['/', '-']).all(|part| !shown.contains(part)));
}

#[tokio::test]
async fn a_stand_in_key_may_be_said_and_an_empty_one_is_not_sent() {
    for key in ["ollama", ""] {
        let endpoint = Endpoint::start(Api::Compatible, [Say(text("Run ollama."))]).await;
        let record =
            run(&Provider::new(Api::Compatible, &endpoint.url, key, "m").unwrap(), "").await;
        assert_eq!(record.answer.unwrap().text(), "Run ollama.");
        assert_eq!(endpoint.seen.all()[0].headers.contains_key("authorization"), !key.is_empty());
    }
}
