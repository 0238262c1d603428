//! Pages, JUnit, the terminal and `explain`, through the real binary.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use samploop::admit::Rule;
use samploop_sim::audit::Example;
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_samploop");
const HOSTILE: &str = "<script>\"'$(x) `y` \\ !&]]>\u{1b}[2J\n\u{9b}\u{202e}\u{ffff}";
const PLANTED: [&str; 3] = ["sim", "--plant", "drop-failed-result"];

fn command(folder: &Path, words: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(words).current_dir(folder).env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
    command
}

/// Standard output followed by standard error.
fn run(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

fn samploop(folder: &Path, words: &[&str], status: i32) -> String {
    run(&mut command(folder, words), status)
}

fn page(folder: &Path, words: &[&str], status: i32) -> String {
    samploop(folder, &[words, &["--html", "new/page.html"]].concat(), status);
    let page = fs::read_to_string(folder.join("new/page.html")).unwrap();
    assert_is_text(&page);
    assert_holds(&page, &["<!DOCTYPE html>", "default-src 'none'"]);
    assert!(!["<script", "src=", "url("].iter().any(|part| page.contains(part)), "{page}");
    page
}

#[track_caller]
fn assert_is_text(text: &str) {
    let acts = |it: char| it != '\n' && it.is_control() || ['\u{202e}', '\u{ffff}'].contains(&it);
    assert_eq!(text.chars().find(|&it| acts(it)), None, "{text}");
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part} in {text}"));
}

fn request(id: usize, messages: Value) -> String {
    let params = json!({"messages": messages, "maxTokens": 9});
    json!({"jsonrpc": "2.0", "id": id, "method": "sampling/createMessage", "params": params})
        .to_string()
        + "\n"
}

fn unanswered(id: &str) -> Value {
    let input = json!({"name": "hunter2"});
    json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": id, "input": input}]})
}

#[test]
fn a_page_shows_a_failure_a_passing_replay_or_what_was_reached() {
    let folder = tempfile::tempdir().unwrap();
    let file = crate::corpus_dir("regressions/drop-failed-result.json");
    let failed = page(folder.path(), &["replay", file.to_str().unwrap()], 1);
    assert_holds(&failed, &["missing-tool-result", "injected: ", "<meter", "samploop replay "]);
    assert_eq!(failed.matches(r#"<details class="faulty""#).count(), 1);

    let passed = page(folder.path(), &["replay", "0", "--profile", "baseline"], 0);
    assert_holds(&passed, &["sampling/createMessage", "<code>answered</code>", "<b>2</b>"]);
    assert!(!passed.contains(r#"class="faulty""#));

    assert_holds(&page(folder.path(), &["sim", "--seeds", "5"], 0), &["Endings", ">never<"]);
}

#[test]
fn the_page_of_a_log_is_bounded_and_holds_no_content() {
    let folder = tempfile::tempdir().unwrap();
    let said = json!({"role": "user", "content": {"type": "text", "text": "hunter2 ".repeat(9)}});
    let mut long = vec![said.clone(); 2_000];
    long.insert(1, unanswered(&format!("ghp_{}", "Z".repeat(36))));
    let mut log = request(0, json!([said])) + &request(1, long.into());
    log.extend((2..500).map(|id| request(id, json!([said, unanswered(HOSTILE)]))));
    let form = json!({"jsonrpc": "2.0", "id": "f", "result": {"action": "accept", "content": {"name": "hunter2"}}});
    fs::write(folder.path().join("log"), format!("{form}\n{log}")).unwrap();

    let page = page(folder.path(), &["check", "log"], 1);
    assert_holds(
        &page,
        &["log:3<", "<i>1</i>", "[redacted]", "&lt;script&gt;", "out 494 findings"],
    );
    assert!(!page.contains("hunter2") && !page.contains("ZZZZ"), "{page}");
    assert!(page.len() < 100_000, "{}", page.len());
}

#[test]
fn a_page_never_replaces_a_log_and_a_bad_place_is_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("log"), "{}").unwrap();
    for (place, cause) in [("log", "not a page"), (".", "not a folder"), ("log/x", "is a file")] {
        let words = ["sim", "--seeds", "1", "--html", place];
        assert_holds(&samploop(folder.path(), &words, 2), &[cause]);
    }
    assert_eq!(fs::read_to_string(folder.path().join("log")).unwrap(), "{}");
}

#[cfg(unix)]
#[test]
fn junit_is_well_formed_whatever_it_quotes() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(HOSTILE), request(1, json!([unanswered(HOSTILE)]))).unwrap();
    let out = format!("out {HOSTILE}");
    for words in [&["check", HOSTILE][..], &[&PLANTED[..], &["--out", &out]].concat()] {
        let xml = samploop(folder.path(), &[words, &["--format", "junit"]].concat(), 1);
        assert_is_text(&xml);
        let report = quick_junit::Report::deserialize_from_str(&xml).unwrap();
        assert_eq!((report.tests, report.failures), (1, 1));
        assert_holds(&xml, &[r#"type="missing-tool-result""#]);
    }
}

#[cfg(unix)]
#[test]
fn the_printed_command_replays_from_any_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display());
    for out in ["-it's \"$HOME\" `x` \\ !* é", &format!("100%\t{HOSTILE}")] {
        let text = samploop(folder.path(), &[&PLANTED[..], &[&format!("--out={out}")]].concat(), 1);
        assert_is_text(&text);
        let printed = text.lines().find_map(|line| line.strip_prefix("  replay: ")).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", printed]).env("PATH", &path).current_dir(&folder);
        assert_holds(&run(&mut shell, 1), &["missing-tool-result", printed]);
    }
}

#[test]
fn colour_is_for_terminals_and_a_closed_pipe_keeps_the_verdict() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("log"), request(1, json!([unanswered("a")]))).unwrap();
    for (words, status) in
        [(["check", "log"], 1), (["replay", "0"], 0), (["explain", "wrong-role"], 0)]
    {
        let mut command = command(folder.path(), &words);
        assert_is_text(&run(&mut command, status));
        assert_holds(&run(command.env("CLICOLOR_FORCE", "1"), status), &["\u{1b}["]);
        assert_is_text(&run(command.env("NO_COLOR", "1"), status));

        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(status));
    }
}

#[cfg(unix)]
#[test]
fn a_long_search_saves_as_it_goes_and_survives_ctrl_c() {
    use nix::{sys::signal, unistd::Pid};

    let folder = tempfile::tempdir().unwrap();
    let more = ["--for", "8h", "--start", "7", "--jobs", "1", "--format", "json"];
    let mut search = command(folder.path(), &[&PLANTED[..], &more].concat());
    let mut child = search.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let was_saved =
        said.split_once(": saved ").is_some_and(|(_, file)| folder.path().join(file).is_file());
    signal::kill(Pid::from_raw(child.id() as i32), signal::SIGINT).unwrap();

    let output = child.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(was_saved, "{said}");
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(report["next_start"], 7 + report["runs"].as_u64().unwrap());
}

#[test]
fn a_timeline_names_every_use_and_gives_the_handshake_one_line() {
    let words = ["replay", "0", "--profile", "baseline", "--revision", "2025-11-25"];
    let text = samploop(Path::new("."), &words, 0);
    assert_holds(text.lines().next().unwrap(), &["1-2 client ↔ server  initialize 2025-11-25"]);
    let words: Vec<_> = text.split_whitespace().collect();
    let ids = words.windows(2).filter(|pair| pair[0] == "as" && pair[1].matches('"').count() == 2);
    assert_eq!(ids.count(), 2, "{text}");
}

#[test]
fn an_injected_fault_is_explained_too() {
    let text = samploop(Path::new("."), &["explain", "bad-arguments"], 0);
    assert!(text.contains("injects on purpose"), "{text}");
}

#[test]
fn every_code_is_explained_within_eighty_columns() {
    let here = Path::new(".");
    for line in samploop(here, &["list", "rules"], 0).lines() {
        let code = line.split(' ').next().unwrap();
        let text = samploop(here, &["explain", code], 0);
        assert_holds(&text, &[code, "cause:", "fix:", "clause:"]);
        let is_wide = |line: &&str| line.chars().count() > 80 && !line.ends_with('"');
        assert_eq!(text.lines().filter(is_wide).find(|line| !line.contains("://")), None);
        let rule = Rule::ALL.iter().find(|rule| rule.code() == code);
        if rule.is_some_and(|&rule| Example::of(rule).is_some()) {
            assert_holds(&text, &["✗", "finding:"]);
        } else if rule.is_some() {
            assert_holds(&text, &["example:"]);
        }
    }
    for (typo, nearest) in
        [("wrong-roll", "wrong-role"), ("MISSING_TOOL_RES", "missing-tool-result")]
    {
        let text = samploop(here, &["explain", typo], 2);
        assert_holds(&text, &[&format!("the nearest is {nearest},")]);
    }
}

#[test]
fn the_page_of_rules_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let made = samploop(&root, &["explain", "--markdown"], 0);
    assert!(
        fs::read_to_string(root.join("docs/rules.md")).unwrap().lines().eq(made.lines()),
        "run: cargo run --all-features -- explain --markdown > docs/rules.md"
    );
}
