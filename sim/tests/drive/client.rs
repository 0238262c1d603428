//! What is reported of a client.

use crate::{CLIENT, Folder};

const DRIVE: &str = "drive client --format json --jobs 1 --seeds 100 --timeout 30s";
const BALANCE: [&str; 3] = ["missing-tool-result", "mixed-tool-result", "unexpected-tool-result"];

#[test]
fn sampling_an_unbalanced_history_is_a_fault_and_a_denial_is_not() {
    let folder = Folder::new();
    let report = folder.run(DRIVE, &["sh", CLIENT, "{command}", "wary"]).finds(&BALANCE);
    let [code, file] = ["code", "file"].map(|key| report["failures"][0][key].as_str().unwrap());
    folder.run(&format!("replay {file} --format json"), &[]).finds(&[code]);
}

#[test]
fn undeclared_tools_refused_input_and_altered_state_are_faults() {
    let drive = format!("{DRIVE} --allow {}", BALANCE.join(" --allow "));
    for (habit, code) in [
        ("no-tools", "missing-tools-capability"),
        ("picky", "legal-input-refused"),
        ("forgetful", "altered-state"),
    ] {
        Folder::new().run(&drive, &["sh", CLIENT, "{command}", habit]).finds(&[code]);
    }
}

#[test]
fn a_client_has_to_retry_when_it_is_given_only_a_state() {
    let drive = format!("{DRIVE} --allow {}", BALANCE.join(" --allow "));
    let run = |habit| Folder::new().run(&drive, &["sh", CLIENT, "{command}", habit]);
    let report = run("hasty").finds(&["legal-input-refused"]);
    assert_eq!(report["failures"][0]["faults"], serde_json::json!(["state-only"]));
    assert_ne!(run("patient").finds(&[])["reached"]["state-only"], 0);
}

#[test]
fn a_client_that_never_calls_does_not_pass() {
    Folder::new().run(DRIVE, &["true"]).gives_up("put either {url} or {command}");
    Folder::new().run(DRIVE, &["echo", "{url}"]).gives_up("before it called a tool");
    Folder::new()
        .run("drive client --timeout 50ms", &["sh", "-c", "sleep 600", "{url}"])
        .gives_up("called no tool within 300ms");
}
