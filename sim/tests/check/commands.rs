//! The commands around `check` neither ignore an option nor pass for nothing.

use samploop_sim::audit::Stop;

use crate::samploop;

#[track_caller]
fn refused(args: &[&str], cause: &str) {
    let ran = samploop(args, "");
    assert!(
        ran.status == 2 && ran.stderr.contains(cause),
        "{args:?}: {}{}",
        ran.stdout,
        ran.stderr
    );
}

fn file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn a_search_that_tests_nothing_does_not_pass() {
    refused(&["sim", "--seeds", "1", "--shard", "1/2"], "nothing was tested");
    let policy = file("[budget]\nmax_spend = 100");
    let policy = policy.path().to_str().unwrap();
    refused(&["sim", "--seeds", "20", "--policy", policy], "no sampling request");
}

#[test]
fn an_option_that_would_be_ignored_is_refused() {
    refused(&["sim", "--scope", "1,1,0", "--seeds", "1"], "--scope");
    refused(&["sim", "--scope", "1,1,0", "--for", "1ms"], "--exhaustive");
    let saved = file("{}");
    for (option, value) in
        [("--policy", "drill/policy.toml"), ("--revision", "2025-11-25"), ("--profile", "swarm")]
    {
        refused(&["replay", saved.path().to_str().unwrap(), option, value], option);
    }
}

#[test]
fn a_failure_file_that_is_cut_gives_its_json_error() {
    let saved = file("{\n  \"kind\": \"sim\",\n  \"se");
    refused(&["replay", saved.path().to_str().unwrap()], "EOF while parsing a string at line 3");
}

#[test]
fn a_scope_of_one_is_singular() {
    let ran = samploop(&["sim", "--exhaustive", "--scope", "1,1,1"], "");
    assert!(ran.stdout.contains("1 request, 1 parallel call and 1 fault,"), "{}", ran.stdout);
}

#[test]
fn every_reason_to_stop_is_explained() {
    use Stop::*;
    for stop in [Denied, Cancelled, ProviderError, Abandoned, NoSampling] {
        let ran = samploop(&["explain", &stop.to_string()], "");
        assert!(ran.status == 0 && ran.stdout.contains("No rule is broken"), "{stop}");
    }
}
