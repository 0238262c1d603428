//! Shrinking and explaining, on targets with a fault planted.

use samploop_sim::fuzz::{self, Input, MACHINE, Target, Violation};

fn violation(code: &'static str) -> fuzz::Verdict {
    Err(Violation::new(code, samploop::admit::Level::Policy, "planted"))
}

#[test]
fn json_shrinks_by_its_structure_and_keeps_its_violation() {
    let check = |bytes: &[u8]| match serde_json::from_slice::<serde_json::Value>(bytes) {
        Ok(json)
            if json["messages"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|message| message["role"] == "tool") =>
        {
            violation("first")
        }
        _ => violation("second"),
    };
    let input =
        br#"{"a":[1,2],"messages":[{"role":"user"},{"content":{"b":1},"role":"tool"}],"z":0}"#;
    let replay = Target { name: "planted", input: Input::Json, check }.replay(input).unwrap();
    assert_eq!(replay.violation.code, "first");
    assert_eq!(replay.steps, [r#" 1  {"messages":[{"role":"tool"}]}"#]);
}

#[test]
fn a_panic_is_a_violation_with_its_place() {
    let check = |bytes: &[u8]| {
        assert!(!bytes.contains(&0x1b), "an escape");
        Ok(())
    };
    let replay = Target { name: "planted", input: Input::Bytes, check }
        .replay(b"one\n\xff\x1b[2Jtwo")
        .unwrap();
    assert!(replay.violation.code.starts_with(&format!("panic {}:", file!())));
    assert_eq!((&*replay.violation.message, &*replay.input), ("an escape", &b"\x1b"[..]));
}

#[test]
fn choices_shrink_to_the_few_steps_that_matter() {
    let check = |bytes: &[u8]| {
        let (Input::Choices(narrate), mut steps) = (MACHINE.input, Vec::new()) else {
            return Ok(());
        };
        narrate(bytes, &mut steps);
        if steps.iter().any(|step| step.contains("Abort")) { violation("aborted") } else { Ok(()) }
    };
    let planted = Target { check, ..MACHINE };
    let mut inputs = crate::corpus::inputs(&MACHINE).into_iter().map(|(_, input)| input);
    let input = inputs.find(|input| planted.run(input).is_err()).unwrap();
    let replay = planted.replay(&input).unwrap();
    assert!(replay.input.len() < input.len() && replay.steps.len() <= 12, "{replay:?}");
}

#[test]
fn an_artifact_that_breaks_nothing_has_no_replay() {
    assert!(fuzz::TARGETS.iter().all(|target| target.replay(b"{}").is_none()));
}
