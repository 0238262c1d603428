//! The targets' bodies, on inputs that proptest makes and shrinks.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use samploop_sim::fuzz::{
    MACHINE, PARSERS, PROVIDER, SESSION, SIM, STATE, TRANSCRIPT, Target, mutate,
};
use serde_json::{Value, json};

fn text() -> Value {
    json!({ "type": "text", "text": "t" })
}

fn tool_use(id: &str) -> Value {
    json!({ "type": "tool_use", "id": id, "name": "sum", "input": {} })
}

fn tool_result(id: &str) -> Value {
    json!({ "type": "tool_result", "toolUseId": id, "content": [text()] })
}

fn id() -> impl Strategy<Value = &'static str> {
    select(&["a", "b", "c", "d", "e", ""])
}

/// Any blocks under either role.
fn message() -> impl Strategy<Value = Value> {
    let block = prop_oneof![Just(text()), id().prop_map(tool_use), id().prop_map(tool_result)];
    (select(&["assistant", "user"]), vec(block, 0..3))
        .prop_map(|(role, content)| json!({ "role": role, "model": "m", "content": content }))
}

/// Uses, and their results.
fn round() -> impl Strategy<Value = Vec<Value>> {
    vec(id(), 1..3).prop_map(|ids| {
        let (uses, results): (Vec<_>, Vec<_>) =
            ids.iter().map(|id| (tool_use(id), tool_result(id))).unzip();
        vec![
            json!({ "role": "assistant", "model": "m", "content": uses }),
            json!({ "role": "user", "content": results }),
        ]
    })
}

fn history() -> impl Strategy<Value = Vec<Value>> {
    vec(prop_oneof![3 => round(), 1 => vec(message(), 1)], 0..4).prop_map(|rounds| rounds.concat())
}

fn params(messages: &[Value], mode: &str) -> Value {
    let tools = json!([{ "name": "sum", "inputSchema": { "type": "object" } }]);
    json!({ "maxTokens": 100, "messages": messages, "tools": tools, "toolChoice": { "mode": mode } })
}

fn mode() -> impl Strategy<Value = &'static str> {
    select(&["auto", "required", "none"])
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map_into(),
        any::<i64>().prop_map_into(),
        any::<f64>().prop_map_into(),
        any::<String>().prop_map_into()
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map_into(),
            vec((any::<String>(), inner), 0..4).prop_map(Value::from_iter)
        ]
    })
}

/// The choices of a few mutations.
fn mutations() -> impl Strategy<Value = Vec<[u8; 8]>> {
    vec(any::<[u8; 8]>(), 0..4)
}

fn mutated(value: &Value, mutations: &[[u8; 8]]) -> String {
    mutations.iter().fold(value.to_string(), |json, choices| {
        let mut choices = choices.iter();
        mutate::once(&json, &mut |_, options| {
            choices.next().map_or(0, |&choice| usize::from(choice) % options)
        })
        .unwrap_or(json)
    })
}

fn holds(target: Target, input: impl AsRef<[u8]>) -> Result<(), TestCaseError> {
    target.run(input.as_ref()).map_err(|violation| TestCaseError::fail(violation.to_string()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn admission_and_the_gate_agree_with_the_reference(
        (messages, mode, result) in (history(), mode(), message()),
        version in select(&["2025-11-25", "2026-07-28", "2025-06-18"]),
        (strict, cut) in (any::<bool>(), 0..5),
        mutations in mutations(),
    ) {
        let transcript = json!({
            "protocolVersion": version, "capabilities": { "sampling": { "tools": {} } },
            "params": params(&messages, mode), "result": result, "strict": strict, "cut": cut,
        });
        holds(TRANSCRIPT, mutated(&transcript, &mutations))?;
    }

    #[test]
    fn the_audit_agrees_with_itself_and_the_reference(
        (history, mode) in (history(), mode()),
        prompt in select(&[1, 1100]),
        mutations in mutations(),
    ) {
        let prompt = json!({ "role": "user", "content": { "type": "text", "text": "p".repeat(prompt) } });
        let messages = [vec![prompt], history].concat();
        let mut session = vec![json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call" })];
        for end in (1..=messages.len()).step_by(2) {
            session.push(json!({ "jsonrpc": "2.0", "id": end, "method": "sampling/createMessage", "params": params(&messages[..end], mode) }));
            session.extend(messages.get(end).map(|reply| json!({ "jsonrpc": "2.0", "id": end, "result": reply })));
        }
        let session: Value = serde_json::from_str(&mutated(&session.into(), &mutations))?;
        holds(SESSION, session.as_array().into_iter().flatten().map(Value::to_string).collect::<Vec<_>>().join("\n"))?;
    }

    #[test]
    fn adapters_lose_nothing((messages, mode) in (history(), mode()), mutations in mutations()) {
        let prompt = json!({ "role": "user", "content": text() });
        holds(PROVIDER, mutated(&params(&[vec![prompt], messages].concat(), mode), &mutations))?;
    }

    #[test]
    fn parsers_agree_on_json_with_a_byte_changed(value in any_json(), change in any::<Option<(Index, u8)>>()) {
        let mut text = format!("{value:#}").into_bytes();
        if let Some((place, byte)) = change {
            *place.get_mut(&mut text) = byte % 128;
        }
        holds(PARSERS, text)?;
    }

    #[test]
    fn any_events_keep_the_machine_within_its_promises(choices in events()) {
        holds(MACHINE, choices)?;
    }

    #[test]
    fn damaged_state_does_no_harm(choices in events()) {
        holds(STATE, choices)?;
    }

    #[test]
    fn any_choices_pass_the_simulator(choices in events()) {
        holds(SIM, choices)?;
    }
}

/// Low choices are the harmless ones, so favouring them makes runs last.
fn events() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![0..3u8, any::<u8>()], 0..200)
}
