//! Shrinking and explaining, on targets with a fault planted.

use std::path::Path;

use samploop_sim::fuzz::{self, Input, MACHINE, Target, Violation};

fn violation(code: &'static str) -> fuzz::Verdict {
    Err(Violation { code, detail: String::new(), explanation: "planted".into() })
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
    assert_eq!(
        replay.to_string(),
        "first, in the fuzz target planted\n  planted\n\nShrunk from 80 bytes to 30:\n   1  {\"messages\":[{\"role\":\"tool\"}]}\n"
    );
}

#[test]
fn a_panic_is_a_violation_with_its_place_and_bytes_stay_text() {
    let check = |bytes: &[u8]| {
        assert!(!bytes.contains(&0x1b), "an escape");
        Ok(())
    };
    let replay = Target { name: "planted", input: Input::Bytes, check }
        .replay(b"one\n\xff\x1b[2Jtwo")
        .unwrap();
    assert!(replay.violation.signature().starts_with(&format!("panic {}:", file!())));
    assert_eq!((&*replay.violation.explanation, &*replay.input), ("an escape", &b"\x1b"[..]));
    assert!(!replay.to_string().contains('\x1b'));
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
    let replay = inputs.find_map(|input| planted.replay(&input)).unwrap();
    assert!(replay.input.len() < replay.original_bytes && replay.steps.len() <= 12, "{replay}");
}

#[test]
fn an_artifact_that_breaks_nothing_has_no_replay() {
    for path in ["fuzz/artifacts/machine/crash-1", "state-2", "unknown"] {
        assert!(fuzz::replay(Path::new(path), b"{}").is_none());
    }
}
