//! A job that was not done does not pass.

use samploop::{Catalog, Loop, Policy, Tool};
use samploop_sim::Sim;

fn orders() -> Loop {
    let schema = serde_json::json!({ "type": "object" });
    let tools = ["list_orders", "refund"].map(|name| Tool::new(name, "", &schema).unwrap());
    Loop::new(Catalog::new(tools).unwrap())
}

#[test]
fn a_simulation_that_tested_too_little_fails_and_says_why() {
    let mut policy = Policy::default();
    policy.budget.max_bytes_out = 1;
    let refusing = || orders().with_authorizer(|call| call.tool() != "refund");
    for (sim, cause) in [
        (Sim::new(orders()).seeds(0), "no seed ran"),
        (Sim::new(orders().with_policy(policy)).seeds(30), "no sampling request"),
        (Sim::new(refusing()).seeds(100), "refund never ran"),
    ] {
        let failed = sim.run().unwrap_err();
        assert!(failed.violations().is_empty() && failed.to_string().contains(cause), "{failed}");
    }
    assert_eq!(Sim::new(orders()).seeds(100).assert().runs, 100);
}

#[test]
#[cfg(all(feature = "cli", target_os = "linux"))]
#[allow(clippy::disallowed_methods)]
fn a_signal_cuts_a_search_short() {
    use std::process::{Command, Stdio};

    use nix::{sys::signal, unistd::Pid};

    for extent in ["--seeds 9000000000", "--exhaustive --scope 9,9,9"] {
        let mut sim = Command::new(env!("CARGO_BIN_EXE_samploop"));
        sim.args(["sim", "--jobs", "1", "--format", "junit"]).args(extent.split(' '));
        let sim = sim.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The handler has a thread of its own.
        while std::fs::read_dir(format!("/proc/{}/task", sim.id())).unwrap().count() < 2 {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        signal::kill(Pid::from_raw(sim.id() as i32), signal::SIGTERM).unwrap();
        let output = sim.wait_with_output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(report.contains(r#"errors="1""#) && report.contains("a signal ended"), "{report}");
    }
}
