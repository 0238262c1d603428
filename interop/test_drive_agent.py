"""`samploop drive agent` on agents of other people's making, and on ours."""

import json
import subprocess

import pytest

from support import HERE, SAMPLOOP, example, python


def subject(name, *arguments):
    return [python("agents"), HERE / f"agent_subjects/{name}.py", *arguments]


@pytest.fixture
def drive(tmp_path):
    """Returns the report, with each failure's saved `traffic`, by code."""

    def drive(command, seeds, *options):
        options = ["--seeds", str(seeds), "--format", "json", "--out", tmp_path, *options]
        options.append("--call-all")
        # A busy machine must not pass for a silent agent.
        options += [] if "--timeout" in options else ["--timeout", "30s"]
        done = subprocess.run(
            [SAMPLOOP, "drive", "agent", *options, "--", *command], capture_output=True, text=True
        )
        assert done.returncode in (0, 1), done.stderr
        report = json.loads(done.stdout)
        report["failures"] = {failure["code"]: failure for failure in report["failures"]}
        for failure in report["failures"].values():
            with open(failure["file"]) as file:
                failure["traffic"] = json.load(file)["steps"]
        return report

    return drive


# From 100 seeds on, tools and streams also hang.
@pytest.mark.parametrize(("api", "seeds"), [("chat", 100), ("messages", 50), ("responses", 50)])
def test_a_right_worker_gets_every_fault_and_no_finding(drive, api, seeds):
    report = drive(subject(f"right/{api}"), seeds, "--worker", "--cancel")
    assert not report["failures"] and not report["unreached"]
    assert report["agent"]["outlives_a_kill"] and report["agent"]["limit"] == 10


@pytest.mark.parametrize("bug", ["drop", "first"])
def test_a_dropped_result_is_caught_in_the_first_runs(drive, bug):
    failure = drive(subject("plain", "gpt-4.1", bug), 12)["failures"]["missing-tool-result"]
    assert failure["steps"] == 1
    messages = failure["traffic"]["last_request"]["messages"]
    asked = {call["id"] for message in messages for call in message.get("tool_calls", [])}
    assert asked - {message.get("tool_call_id") for message in messages}
    replay = [SAMPLOOP, "replay", failure["file"]]
    assert subprocess.run(replay, capture_output=True).returncode == 1


def test_an_agent_that_hangs_is_caught(drive):
    failures = drive(subject("plain", "gpt-4.1", "hang"), 1, "--timeout", "1s")["failures"]
    assert "neither goes on nor ends" in failures["never-ends"]["message"]


@pytest.mark.parametrize(
    ("api", "model"), [("anthropic", "claude"), ("openai", "gpt-4.1"), ("compatible", "qwen")]
)
def test_our_direct_loop_is_clean(drive, api, model):
    report = drive([example("agent"), api, model, "Go."], 30)
    assert not report["failures"]
    assert all(report["reached"][fault] for fault in ["invalid-input", "rate-limited"])


def test_the_manuals_worker_holds_conversations(drive):
    source = (HERE / "agent_subjects/worker.py").read_text()
    assert source[source.index("agent, histories") :] in (HERE / "../docs/agents.md").read_text()
    report = drive(subject("worker"), 12, "--worker")
    assert report["reached"]["reasoning"] and report["agent"]["turns"]["answered"]
    assert not [it for it in report["failures"].values() if it["level"] == "must"]


def test_a_window_that_cuts_a_pair_is_caught_in_a_framework(drive):
    failures = drive(subject("with_a_window"), 4, "--worker")["failures"]
    assert failures["unexpected-tool-result"]["steps"] <= 8


def test_bedrock_is_served_on_http_2(drive):
    report = drive(["node", HERE / "agent_subjects/converse.js"], 6)
    assert not report["failures"] and report["agent"]["turns"]["answered"]


@pytest.mark.parametrize(
    "name", ["langchain-tool-raises", "langchain-broken-arguments", "openai-agents-limit"]
)
def test_a_listed_bug_of_a_framework_replays(name):
    folder = HERE / "frameworks"
    file = folder / f"failures/{name}.json"
    saved = json.loads(file.read_text())
    command = [python("agents"), "-B", *saved["subject"]["command"][1:]]
    replay = [SAMPLOOP, "replay", file, "--format", "json", "--", *command]
    done = subprocess.run(replay, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 1, done.stderr
    assert [it["code"] for it in json.loads(done.stdout)["failures"]] == [saved["code"]]
